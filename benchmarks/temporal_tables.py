"""The NONFAT paper's tables of error and log-likelihood, and its figure of forecast bands.

Usage: temporal_tables.py [--seeds N] [--figure PATH]. Needs the published sets in the cache.
"""

import argparse
from functools import partial

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from baselines import SEEDS, print_machine
from temporal import SETS, cell_means, rmse

from sktensor_neural import NonfatTrajectory, TemporalDecomposer
from sktensor_neural.inspection import ForecastDisplay

RANKS = (2, 3, 5, 7)
MODELS = {"NONFAT": NonfatTrajectory} | {
    name: partial(TemporalDecomposer, decoder=decoder, dynamics=dynamics)
    for name, decoder, dynamics in (
        ("CPCT", "cp", "continuous"),
        ("GPCT", "gp", "continuous"),
        ("NNCT", "mlp", "continuous"),
        ("GPDTL", "gp", "linear"),
        ("NNDTL", "mlp", "linear"),
        ("GPDTN", "gp", "nonlinear"),
        ("NNDTN", "mlp", "nonlinear"),
    )
}


def table(title, seeds):
    data = SETS[title]()
    X, y, runs = data.test, data.test_target, []
    for name, make in MODELS.items():
        for rank in RANKS:
            for seed in seeds:
                model = make(rank=rank, random_state=seed).fit(data.train, data.train_target)
                has_density = hasattr(model, "log_likelihood")
                density = model.log_likelihood(X, y).mean() if has_density else np.nan
                runs.append((name, rank, rmse(y, model.predict(X)) / rmse(y, 0), density))
    runs = pd.DataFrame(runs, columns=["model", "rank", "nRMSE", "log-likelihood"])
    simple = (cell_means(data.train, data.train_target, X), data.train_target.mean())
    errors = [rmse(y, guess) / rmse(y, 0) for guess in simple]
    print(
        "{}: nRMSE of the per-cell mean {:.3f}, of the overall mean {:.3f}".format(title, *errors)
    )
    print(runs.pivot_table(index="model", columns="rank", sort=False).round(3), flush=True)


def bands(path):
    data = SETS["Beijing"]()
    X, y, past = data.data, data.target, (data.data["time"] < 8).to_numpy()
    names = ("NONFAT", "GPCT", "GPDTL", "GPDTN")
    figure, axes = plt.subplots(
        2, 2, figsize=(10, 6), sharex=True, sharey=True, layout="constrained"
    )
    for name, ax in zip(names, axes.flat, strict=True):
        model = MODELS[name](random_state=0).fit(X[past], y[past])
        ForecastDisplay.from_estimator(model, {"station": 0, "pollutant": 0}, X, y, ax=ax)
        ax.set(title=name, ylabel="value")
        ax.get_legend().remove()
    figure.legend(*ax.get_legend_handles_labels(), loc="outside upper center", ncols=4)
    figure.savefig(path, dpi=80)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=len(SEEDS))
    parser.add_argument("--figure", default="forecast_bands.png")
    arguments = parser.parse_args()
    print_machine()
    pd.set_option("display.width", 200, "display.max_columns", 20)
    bands(arguments.figure)
    for title in ("Beijing", "Ad clicks", "Temporal DBLP"):
        table(title, range(arguments.seeds))
