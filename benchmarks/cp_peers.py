"""CP beside TensorLy and pyttb: ``cp_peers.py [section ...]``, from: exact masked zeros counts.

Needs MovieLens and the ``benchmark`` extra. Run it on an idle machine.
"""

import sys
import time
from functools import partial

import numpy as np
import pyttb
import tensorly
from baselines import SEEDS, print_machine, report
from tensorly.decomposition import parafac

from sktensor_neural import CPDecomposer, datasets
from sktensor_neural.inspection import factor_match


def clocked(function, *args, **options):
    start = time.perf_counter()
    return function(*args, **options), time.perf_counter() - start


def relative_error(truth, guess):
    return np.linalg.norm(truth - guess) / np.linalg.norm(truth)


def exact(seeds=range(100, 120)):
    print(f"A noiseless rank-5 40 x 50 x 60 tensor, 10% observed, {len(seeds)} draws")
    for kind in ("normal", "uniform"):
        runs = []
        for seed in seeds:
            rng = np.random.default_rng(seed)
            factors = [getattr(rng, kind)(size=(size, 5)) for size in (40, 50, 60)]
            X = np.einsum("ir,jr,kr->ijk", *factors)
            held = rng.random(X.shape) > 0.1
            model = CPDecomposer(rank=5, random_state=seed)
            seconds = clocked(model.fit, np.where(held, np.nan, X))[1]
            error = relative_error(X[held], model.predict(np.argwhere(held)))
            constant = relative_error(X[held], X[~held].mean())
            runs.append((constant, error, factor_match(model, factors).score, 1000 * seconds))
        labels = ("the mean's error", "held-out error", "factor match", "ms")
        for label, column, digits in zip(labels, np.transpose(runs), (2, 6, 4, 0), strict=True):
            report(f"{kind} factors, {label}", column, digits)


def masked(seeds=SEEDS):
    loaders = tensorly.datasets
    kinetic = loaders.load_kinetic()
    tensors = {
        "Kinetic": np.where(kinetic.missing_values_position, np.nan, kinetic.tensor),
        "IL-2": loaders.load_IL2data().tensor,
        "COVID-19": loaders.load_covid19_serology().tensor,
    }
    CPDecomposer(rank=3).fit(tensors["COVID-19"])  # loads the kernels
    for title, X in tensors.items():
        print(f"{title} {X.shape}, 20% held out: relative error, and ms")
        for rank in (3, 6):
            runs = []
            for seed in seeds:
                held = ~np.isnan(X) & (np.random.default_rng(seed).random(X.shape) < 0.2)
                train = np.where(held, np.nan, X)
                model, ours = clocked(CPDecomposer(rank=rank, random_state=seed).fit, train)
                mask = 1.0 - np.isnan(train)
                peer, theirs = clocked(
                    parafac, np.nan_to_num(train), rank, mask=mask, random_state=seed
                )
                guesses = (
                    np.nanmean(train),
                    peer.to_tensor()[held],
                    model.predict(np.argwhere(held)),
                )
                runs.append([*(relative_error(X[held], g) for g in guesses), theirs, ours])
            mean, peer, own, theirs, ours = np.transpose(runs)
            for name, errors in {"the mean": mean, "TensorLy": peer, "ours": own}.items():
                report(f"rank {rank}, {name}", errors)
            report(f"rank {rank}, our time", 1000 * ours, 0)
            report(f"rank {rank}, TensorLy's time / ours", theirs / ours, 1)


def against_pyttb(X, solve, measure, **options):
    """Report both qualities, higher being better, and how soon we reach pyttb's."""
    theirs, runs = pyttb.sptensor(X.coords.T, X.data[:, None], X.shape), []
    CPDecomposer(unstored="zero", max_iter=1, **options).fit(X)  # loads the kernels
    for seed in SEEDS:
        np.random.seed(seed)  # noqa: NPY002 (pyttb draws its start from the global state)
        (peer, *_), slow = clocked(solve, theirs, options["rank"], printitn=0)
        model = CPDecomposer(unstored="zero", random_state=seed, **options)
        quick = clocked(model.fit, X)[1]
        qualities = (
            measure(peer.weights, peer.factor_matrices),
            measure(model.weights_, model.factors_),
        )
        runs.append((*qualities, slow, quick, slow / quick))
    labels = ("pyttb", "ours", "pyttb, seconds", "ours, seconds", "pyttb's time / ours")
    for label, column, digits in zip(labels, np.transpose(runs), (4, 4, 1, 2, 1), strict=True):
        report(label, column, digits)


def at_entries(X, weights, factors):
    return np.prod([f[index] for f, index in zip(factors, X.coords, strict=True)], axis=0) @ weights


def zeros():
    print("MovieLens ratings with unstored zeros, rank 32: fit, which is 0 for predicting 0")
    X = datasets.fetch_movielens(ratings=True).data

    def fit(weights, factors):
        own = weights @ np.prod([f.T @ f for f in factors], axis=0) @ weights
        return 1 - np.sqrt(
            1 + (own - 2 * X.data @ at_entries(X, weights, factors)) / (X.data @ X.data)
        )

    against_pyttb(X, pyttb.cp_als, fit, rank=32)


def counts():
    print("MovieLens links as counts, rank 10: Poisson log-likelihood per link")
    X = datasets.fetch_movielens().data
    report("one constant rate", np.log(X.nnz / np.prod(X.shape, dtype=float)) - 1)

    def likelihood(weights, factors):
        mass = np.prod([f.sum(axis=0) for f in factors], axis=0) @ weights
        return np.log(at_entries(X, weights, factors)).mean() - mass / X.nnz

    # Left alone, one run of it takes over ten minutes.
    against_pyttb(X, partial(pyttb.cp_apr, stoptime=60), likelihood, rank=10, loss="poisson")


if __name__ == "__main__":
    print_machine()
    for section in (exact, masked, zeros, counts):
        if section.__name__ in sys.argv[1:] or len(sys.argv) == 1:
            section()
