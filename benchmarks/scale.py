"""Large inputs and small calls: ``scale.py [section ...]``. Run it on an idle machine.

The sections are encoding, one_row, threads, processes and huge. The last needs MovieLens and 8 GB.
"""

import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import torch
from baselines import MODELS, SEEDS, print_machine, report, timed
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from sktensor_neural import NeATDecomposer, NonfatTrajectory, datasets
from sktensor_neural.entries.encoding import Encoder
from sktensor_neural.entries.targets import read_training
from sktensor_neural.model_selection import split_entries
from sktensor_neural.training import team

HUGE = (1_000_000, 500_000, 1000)


def best_of(function, *args, repeats=3):
    return min(timed(function, *args) for _ in range(repeats))


def fill_with_links(out, shape, seed, groups=20):
    """Write links whose first two ids are mostly of one group. All ids are equally popular."""
    rng = np.random.default_rng(seed)
    for start in range(0, len(out), 1 << 20):
        cells = rng.integers(shape, size=out[start : start + (1 << 20)].shape)
        loyal = cells[:, 1] // groups * groups + cells[:, 0] % groups
        cells[:, 1] = np.where(rng.random(len(cells)) < 0.9, loyal, cells[:, 1])
        out[start : start + len(cells)] = cells
    return out


def links(n, shape, seed=0):
    return fill_with_links(np.empty((n, 3), np.int32), shape, seed)


def encoding():
    print("Checking and encoding 5 million rows / pandas.factorize on the same columns")
    cells = links(5_000_000, (200_000, 50_000, 100)).astype(np.int64)
    names = np.array([f"id {i}" for i in range(200_000)], object)
    frames = {
        "small integers": pd.DataFrame(cells),
        "scattered integers": pd.DataFrame(cells * 982_451_653),
        "strings as objects": pd.DataFrame(names[cells], dtype=object),
        "strings as pandas reads them": pd.DataFrame(names[cells]).astype(str),
    }
    for title, X in frames.items():
        ours = best_of(
            lambda X: Encoder.fit(
                read_training(X, None, None, "auto")[0], [[0], [1], [2]], team.ALONE.gather
            ),
            X,
        )
        report(title, ours / best_of(lambda X: [pd.factorize(X[k]) for k in X], X), 2)


def one_row():
    print("predict on one row: microseconds")
    cells = links(20_000, (2000, 1000, 20))
    y = np.arange(len(cells)) % 2
    frame = pd.DataFrame(
        {"a": cells[:, 0].astype(str), "b": cells[:, 1].astype(str), "time": cells[:, 2] / 3}
    )
    for title, X in (("array", cells), ("DataFrame", frame)):
        models = {"MLPClassifier": make_pipeline(OneHotEncoder(), MLPClassifier(max_iter=1))}
        for name, make in (MODELS | {"NONFAT": NonfatTrajectory}).items():
            models[name] = make(max_iter=2)
        for name, model in models.items():
            own = X.astype({"time": str}) if title == "DataFrame" and name != "NONFAT" else X
            report(
                f"{title}, {name}",
                1e6 * best_of(model.fit(own, y).predict, own[:1], repeats=300),
                0,
            )


def threads():
    print("A whole NeAT fit: one thread's time / two threads'")
    before = torch.get_num_threads()
    for n, shape in ((100_000, (1000, 10_000, 4000)), (3_000_000, (100_000, 50_000, 1000))):
        X, times = links(n, shape), {1: [], 2: []}
        model = NeATDecomposer(early_stopping=False, max_iter=2 if n > 10**6 else 20)
        for count in (2, *[1, 2] * len(SEEDS)):  # the first loads the kernels
            torch.set_num_threads(count)
            times[count].append(timed(model.fit, X))
        report(f"{n:,} links, {model.max_iter} epochs", np.divide(times[1], times[2][1:]), 2)
    torch.set_num_threads(before)


def fit_together():
    """Run in each process of `processes`."""
    size, rank = int(os.environ["WORLD_SIZE"]), int(os.environ["RANK"])
    X = datasets.make_bibliography(5000, 20_000, random_state=100).data
    train, test = (part.coords.T for part in split_entries(X, random_state=0))
    runs, marks, exchange = [], [], team.Cluster.exchange

    def counted(cluster, touched, dense):
        marks.append((touched.nbytes, dense.nbytes))
        return exchange(cluster, touched, dense)

    def traffic():
        return psutil.net_io_counters(pernic=True)["lo"].bytes_sent

    team.Cluster.exchange = counted
    for seed in SEEDS:
        model = NeATDecomposer(distributed=size > 1, batch_size=1024 // size, random_state=seed)
        marks.clear()
        before, seconds = traffic(), timed(model.fit, train[rank::size])
        runs.append((model.score(test), seconds, (traffic() - before) / size / max(len(marks), 1)))
    if not rank:
        scores, seconds, sent = np.transpose(runs)
        report(f"{size} process(es), held-out AUC", scores)
        report("  seconds", seconds, 1)
        if marks:
            report("  bytes on loopback per step and process, all messages", sent, 0)
            print("  a step's message: {:,} bytes of rows, {:,} of weights".format(*marks[-1]))


def processes():
    print("Generated bibliography, 1,024 entries a step in all, one thread per process", flush=True)
    env = os.environ | {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"}
    for size in (1, 2):
        options = [f"--nproc-per-node={size}", "--master-addr=127.0.0.1", __file__, "fit_together"]
        subprocess.run(
            [sys.executable, "-m", "torch.distributed.run", *options], env=env, check=True
        )


def huge(n=10**8, epochs=3):
    print(f"NeAT on {n:,} links over modes of {HUGE}, memory-mapped, max_iter={epochs}")
    small = datasets.fetch_movielens().train
    model = NeATDecomposer(early_stopping=False, max_iter=20, random_state=0).fit(small)
    usual = 3 * small.nnz * 20 / timed(model.fit, small)
    with tempfile.TemporaryDirectory() as folder:
        X = np.lib.format.open_memmap(Path(folder, "links.npy"), "w+", np.int32, (n, 3))
        fill_with_links(X, HUGE, 0).flush()
        before, start = psutil.Process().memory_info().rss, time.perf_counter()
        model = NeATDecomposer(max_iter=epochs, random_state=0).fit(X)
        seconds = time.perf_counter() - start
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    report("seconds", seconds, 0)
    report("peak GB above the input", (peak - before) / 1e9, 2)
    report(
        "million entries a second, non-links and set-up counted",
        3e-6 * n * model.n_iter_ / seconds,
        2,
    )
    report("the same on MovieLens", usual / 1e6, 2)
    report(
        "AUC on fresh links; by popularity it is 0.5, at best 0.93",
        model.score(links(10**5, HUGE, 1)),
    )


if __name__ == "__main__":
    if sys.argv[1:] == ["fit_together"]:
        sys.exit(fit_together())
    print_machine()
    for section in (huge, encoding, one_row, threads, processes):
        if section.__name__ in sys.argv[1:] or len(sys.argv) == 1:
            section()
