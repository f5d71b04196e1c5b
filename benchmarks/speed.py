"""Speed, beside plain torch. Run it on an idle machine: ``speed.py [section ...]``.

The sections ``movielens`` and ``dblp`` run the published recipe, which takes about an hour.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from functools import partial

import numpy as np
import sparse
import torch
from baselines import PUBLISHED, SEEDS, EagerTrainer, labelled, print_machine, report, timed

from sktensor_neural import CPDecomposer, NeATDecomposer, datasets

EPOCHS = 20


def epoch_of_fit(X, seed):
    """Time a whole fit, from reading the input on, and divide by its epochs."""
    model = NeATDecomposer(n_negatives=1, batch_size=1024, early_stopping=False, random_state=seed)
    model.set_params(max_iter=1).fit(X)  # loads the kernels
    return timed(model.set_params(max_iter=EPOCHS).fit, X) / EPOCHS


def epoch_of_torch(data, seed, compiled):
    trainer = EagerTrainer(data, seed, compiled)
    trainer.epoch()
    return min(timed(trainer.epoch) for _ in range(3))


def epoch():
    data, threads_before = datasets.fetch_movielens(), torch.get_num_threads()
    for threads in (1, 2):
        torch.set_num_threads(threads)
        print(f"A MovieLens epoch on {threads} thread(s): ms")
        rivals = {"eager torch": False} | ({"torch.compile": True} if threads == 1 else {})
        runs = [
            [
                epoch_of_fit(data.train, seed),
                *(epoch_of_torch(data, seed, c) for c in rivals.values()),
            ]
            for seed in SEEDS
        ]
        ours, *theirs = 1000 * np.array(runs).T
        report("NeATDecomposer.fit", ours, 1)
        for name, times in zip(rivals, theirs, strict=True):
            report(name, times, 1)
            report(f"{name} / ours", times / ours, 1)
    torch.set_num_threads(threads_before)


def scaling():
    print("An epoch with MovieLens's number of links, spread uniformly: ms")
    train = datasets.fetch_movielens().train

    def spread(factor, seed):
        shape = tuple(factor * size for size in train.shape)
        coords = np.random.default_rng(seed).integers(shape, size=(train.nnz, 3)).T
        return sparse.COO(coords, 1.0, shape) > 0

    runs = [[epoch_of_fit(X, s) for X in (train, spread(1, s), spread(50, s))] for s in SEEDS]
    real, small, large = 1000 * np.array(runs).T
    report("MovieLens itself", real, 1)
    report("over modes of its sizes", small, 1)
    report("over modes 50 times larger", large, 1)
    report("larger / MovieLens itself", large / real, 2)


def accuracy(model, links, non_links):
    cells, truth = labelled(links, non_links)
    return np.mean(model.predict(cells) == truth)


def recipe(title, most_epochs):
    fetch, modes, _, target = PUBLISHED[title]
    print(f"{title}: seconds until validation accuracy reaches the paper's {target}")
    data, runs = fetch(), []
    valid, test = (data.valid, data.valid_negatives), (data.test, data.test_negatives)
    for seed in SEEDS:
        theirs = EagerTrainer(data, seed, weight_decay=1e-4, p=0.8, q=0.2, normalize=True)
        seconds = []
        while len(seconds) < most_epochs and accuracy(theirs, *valid) < target:
            seconds.append(timed(theirs.epoch))
        model = partial(NeATDecomposer, negative_modes=modes, random_state=seed)
        model(max_iter=2).fit(data.train)  # loads the kernels
        for epochs in range(1, 50):
            short = model(early_stopping=False, max_iter=epochs)
            ours = timed(short.fit, data.train)
            if accuracy(short, *valid) >= target:
                break
        default = timed(model().fit, data.train)
        tested = [accuracy(m, *test) for m in (theirs, short)]
        runs.append([sum(seconds), len(seconds), ours, epochs, default, *tested])
    theirs, their_epochs, ours, epochs, default, their_test, our_test = np.array(runs).T
    report("published recipe in eager torch", theirs, 1)
    report(f"  its epochs (stopped at {most_epochs})", their_epochs, 0)
    report("  its test accuracy", their_test)
    report("the shortest fit of ours that does", ours, 2)
    report("  its epochs", epochs, 0)
    report("  its test accuracy", our_test)
    report("recipe / shortest fit", theirs / ours, 0)
    report("a whole default fit", default, 2)
    report("recipe / default fit", theirs / default, 0)


def calls():
    print("Other calls on MovieLens links, all defaults: ms")
    data = datasets.fetch_movielens()
    jobs = {
        f"predict, {data.data.nnz:,} entries": ("predict", data.data),
        "predict, one row": ("predict", data.test.coords.T[:1]),
        f"score, {data.test.nnz:,} links": ("score", data.test),
        "transform, 610 users": ("transform", data.train),
    }
    for estimator in (NeATDecomposer, CPDecomposer):
        model = estimator(random_state=0).fit(data.train)
        for label, (method, X) in jobs.items():
            times = [timed(getattr(model, method), X) for _ in range(1 + len(SEEDS))]
            report(f"{estimator.__name__}.{label}", 1000 * np.array(times[1:]), 2)


FIRST_FIT = """
import numpy as np
from sktensor_neural import NeATDecomposer
X = np.random.default_rng(0).integers(30, size=(1000, 3))
NeATDecomposer(random_state=0).fit(X).predict(X)
"""


def startup():
    print("A new process: seconds")
    with tempfile.TemporaryDirectory() as cache:

        def run(code):
            env = {**os.environ, "NUMBA_CACHE_DIR": cache}
            return timed(partial(subprocess.run, [sys.executable, "-c", code], env=env, check=True))

        report("import, fit 1,000 links and predict; nothing cached", run(FIRST_FIT), 1)
        imports = "import torch, sklearn, pandas, sparse"
        bare, ours = np.array([[run(imports), run(FIRST_FIT)] for _ in range(5)]).T
    report("the same with the kernels cached", ours, 2)
    report(imports, bare, 2)
    report("ratio", ours / bare, 2)


if __name__ == "__main__":
    # Weight decay breeds denormals, which would slow the rivals. Later threads inherit this.
    torch.set_flush_denormal(True)
    sections = {section.__name__: section for section in (epoch, scaling, calls, startup)}
    for title in PUBLISHED:
        sections[title.lower()] = lambda title=title: recipe(title, arguments.most_epochs)
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", help=f"of {list(sections)}; by default all")
    parser.add_argument("--most-epochs", type=int, default=400, help="of the published recipe")
    arguments = parser.parse_args()
    print_machine()
    for name in arguments.sections or sections:
        sections[name]()
