"""Write the saved models of the current format, and what they predict.

Run this once, when a format is added. The files of earlier formats must never be written again.
"""

from pathlib import Path

import numpy as np
import pandas as pd

import sktensor_neural as library
from sktensor_neural import io
from sktensor_neural.estimators.interface import FORMAT_VERSION

NUMBERS = np.arange(120)
TABLE = pd.DataFrame(
    {
        "who": np.array(["ana", "bo", "007", "zoë", "dee", "eli", "fay"])[NUMBERS % 7],
        "what": NUMBERS * NUMBERS // 7 % 5,
        "when": pd.Timestamp("2024-01-01") + pd.to_timedelta(NUMBERS // 10, unit="D"),
    }
)
VALUES = np.sin(NUMBERS // 10 / 2) * (NUMBERS % 7) + TABLE["what"].to_numpy() + 7
COUNTS, LABELS = VALUES.round(), np.where(VALUES > 9, "yes", "no")
MODELS = {
    "neat": (library.NeATDecomposer(hidden_layer_sizes=4), None),
    "neat_deep": (library.NeATDecomposer(hidden_layer_sizes=(3, 3), normalize=True), LABELS),
    "cp": (library.CPDecomposer(), VALUES),
    "cp_counts": (library.CPDecomposer(loss="poisson", unstored="zero"), None),
    "tucker": (library.TuckerDecomposer(batch_norm=True), VALUES),
    "ncf": (library.NCFDecomposer(loss="softmax"), None),
    "costco": (library.CoSTCoDecomposer(loss="poisson", n_channels=6), COUNTS),
    "ntm": (library.NTMDecomposer(hidden_layer_sizes=2), VALUES),
    "nonfat": (library.NonfatTrajectory(), VALUES),
    "nonfat_laguerre": (library.NonfatTrajectory(spectrum="laguerre"), None),
    "cpct": (library.TemporalDecomposer(decoder="cp"), VALUES),
    "nndtl": (library.TemporalDecomposer(decoder="mlp", dynamics="linear"), VALUES),
}


def outputs(model, y):
    """Return what a model says of its training rows and of an unseen id."""
    queries = pd.concat([TABLE[::6], TABLE[:2].assign(who="new")])
    said = {"embeddings": model.transform(queries), "score": model.score(TABLE, y)}
    said["scores"] = getattr(model, "decision_function", model.predict)(queries)
    if hasattr(model, "log_likelihood") and y is not None:
        said["std"] = model.predict(queries, return_std=True)[1]
    return said


if __name__ == "__main__":
    folder = Path(__file__).with_name(f"format_{FORMAT_VERSION}")
    folder.mkdir()
    expected = {}
    for name, (model, y) in MODELS.items():
        model.set_params(rank=2, max_iter=10, early_stopping=False, random_state=0).fit(TABLE, y)
        io.save(model, folder / f"{name}.sktn")
        expected |= {f"{name} {key}": value for key, value in outputs(model, y).items()}
    np.savez_compressed(folder / "expected.npz", **expected)
