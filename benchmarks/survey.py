"""Time every public call: ``survey.py [--sizes N ...] [--models NAME ...] [--full] [--csv PATH]``.

Each line is one call on one kind of input, with its seconds and peak memory at each size, and their
growth per tenfold size. A fit is one epoch of the search and one of the finish. By default, the
input's form, the order and the ids vary one at a time: for CP all three, and for the other models
array against COO. ``--full`` crosses them all.
"""

import argparse
import pickle
import tempfile
import threading
import time
import warnings
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
from baselines import MODELS, print_machine
from sklearn.base import clone

from sktensor_neural import NonfatTrajectory, TemporalDecomposer, io, metrics
from sktensor_neural import model_selection as selection
from sktensor_neural.entries.reading import make_coo

ESTIMATORS = MODELS | {
    "deep NeAT": partial(MODELS["NeAT"], rank=16, hidden_layer_sizes=(16, 16)),
    "CP ALS": partial(MODELS["CP"], solver="als"),
    "CP zeros": partial(MODELS["CP"], unstored="zero"),
    "NONFAT": NonfatTrajectory,
    "GPCT": TemporalDecomposer,
}
FORMS, ORDERS, IDS = ("array", "COO", "strings"), (3, 2, 4, 5, 6), ("uniform", "heavy")


def generate(n, form, order, ids):
    """Return about ``n`` distinct cells with values. The first two modes grow with ``n``."""
    rng, shape = np.random.default_rng(n), (n // 20 + 50, n // 50 + 50, 100, 30, 20, 10)[:order]
    cells = (rng.random((n, order)) ** (4 if ids == "heavy" else 1) * shape).astype(np.int64)
    keys = pd.DataFrame(cells).drop_duplicates()
    cells = (
        keys.to_numpy()[np.lexsort(keys.to_numpy().T[::-1])] if form == "COO" else keys.to_numpy()
    )
    y = np.sin(cells[:, 0]) * np.cos(cells[:, 1]) + rng.normal(0, 0.3, len(cells))
    if form == "COO":
        return make_coo(np.ascontiguousarray(cells.T), y, shape), None, cells
    if form == "array":
        return np.ascontiguousarray(cells), y, cells
    names = np.array([f"id {i}" for i in range(max(shape))], object)
    return pd.DataFrame({f"mode {k}": names[cells[:, k]] for k in range(order)}), y, cells


def measure(call):
    """Return the seconds of a call, at best of three if it is quick, and its peak MB of memory."""
    process, done = psutil.Process(), threading.Event()
    sizes = [process.memory_info().rss]

    def watch():
        while not done.wait(0.02):
            sizes.append(process.memory_info().rss)

    (watcher := threading.Thread(target=watch)).start()
    times = []
    try:
        while not times or (len(times) < 3 and sum(times) < 0.2):
            start = time.perf_counter()
            call()
            times.append(time.perf_counter() - start)
    finally:
        done.set()
        watcher.join()
    return min(times), (max(sizes) - sizes[0]) / 1e6


def calls(name, X, y, cells, folder):
    """Yield each call's name and function. The calls on a piece take a hundredth of the entries."""
    model, is_timed = ESTIMATORS[name](max_iter=2, random_state=0), name in ("NONFAT", "GPCT")
    if is_frame := isinstance(X, pd.DataFrame):
        X = X.assign(**{X.columns[-1]: cells[:, -1]}) if is_timed else X
        model.set_params(**{"time_mode": X.columns[-1]} if is_timed else {})
    table, values = (cells, X.data) if y is None else (X, y)
    piece, part = table[::100].copy(), values[::100]
    if is_frame:
        queries, piece["mode 0"] = table[:100].drop(columns="mode 1"), "new " + piece["mode 0"]
    else:
        queries, piece[:, 0] = (
            np.delete(table[:100], 1, axis=1),
            piece[:, 0] + cells[:, 0].max() + 99,
        )
    if name not in ("CP ALS", "CP zeros") and y is not None:
        yield "fit links", partial(clone(model).fit, X)
    yield "fit", partial(model.fit, X, y)
    yield "predict", partial(model.predict, X)
    yield "predict one row", partial(model.predict, table[:1])
    yield "score", partial(model.score, X, y)
    yield "transform", partial(model.transform, X)
    yield "embeddings", partial(model.embeddings, 0)
    yield "top_k, 100 queries", partial(model.top_k, queries, 1, exclude=X)
    yield (
        "MRR, 100 entries",
        partial(metrics.mean_reciprocal_rank, model, table[:100], mode=1, exclude=X),
    )
    if hasattr(model, "contributions"):
        yield "contributions", partial(model.contributions, X)
    if is_timed:
        yield "std of a piece", partial(model.predict, table[::100], return_std=True)
    yield "save", partial(io.save, model, folder / "model")
    yield "load", partial(io.load, folder / "model")
    yield "pickle", partial(pickle.dumps, model)
    yield "fold_in a piece", partial(model.fold_in, piece, part)
    if name != "CP zeros":
        yield "partial_fit a piece", partial(model.partial_fit, piece, part)
    if name == "CP":
        yield "split_entries", partial(selection.split_entries, X)
        yield "sample_negatives", partial(selection.sample_negatives, table)
        if y is None:
            yield "to_table", partial(selection.to_table, X)
            yield "write_tns", partial(io.write_tns, X, folder / "x.tns")
            yield "read_tns", partial(io.read_tns, folder / "x.tns")
        else:
            yield "to_tensor", partial(selection.to_tensor, X, y)


def cases(names, full):
    for name, form, order, ids in product(names, FORMS, ORDERS, IDS):
        changes = (form != "array") + (order != 3) + (ids != "uniform")
        if full or not changes or (changes == 1 and (name == "CP" or form == "COO")):
            yield name, form, order, ids


def survey(case, sizes, folder):
    results = {}
    for n in (300, *sizes):  # the first loads the kernels
        for call, function in calls(case[0], *generate(n, *case[1:]), folder):
            results.setdefault(call, []).append(measure(function))
    print("{}, {}, order {}, {} ids".format(*case))
    for call, (_, *measured) in results.items():
        (seconds, memory), decades = np.transpose(measured), np.diff(np.log10(sizes))
        growth = [np.exp(np.diff(np.log(v)) / decades) for v in (seconds, np.maximum(memory, 10))]
        columns = "".join(f"{s:10.4f} s{m:6.0f} MB" for s, m in measured)
        print(
            f"  {call:20}{columns}",
            *(f"  x{t:.1f} x{m:.1f}" for t, m in zip(*growth, strict=True)),
            flush=True,
        )
        yield from ((*case, call, n, *pair) for n, pair in zip(sizes, measured, strict=True))


if __name__ == "__main__":
    warnings.simplefilter("ignore", UserWarning)
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=int, nargs="+", default=[10**3, 10**5, 10**7])
    parser.add_argument("--models", nargs="+", default=list(ESTIMATORS), choices=list(ESTIMATORS))
    parser.add_argument("--full", action="store_true")
    parser.add_argument("--csv")
    arguments = parser.parse_args()
    print_machine()
    with tempfile.TemporaryDirectory() as scratch:
        rows = [
            row
            for case in cases(arguments.models, arguments.full)
            for row in survey(case, arguments.sizes, Path(scratch))
        ]
    if arguments.csv:
        names = ["model", "form", "order", "ids", "call", "entries", "seconds", "MB"]
        pd.DataFrame(rows, columns=names).to_csv(arguments.csv, index=False)
