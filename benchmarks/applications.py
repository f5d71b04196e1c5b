"""What fitted models are used for, beside baselines: ``applications.py [section ...]``.

Needs MovieLens, DBLP and the ``benchmark`` extra. Run ``speed`` on an idle machine.
"""

import argparse
import copy
import warnings
from functools import partial

import implicit
import numpy as np
import pandas as pd
import scipy.sparse
import torch
from baselines import SEEDS, EagerNeAT, additive, ease, print_machine, report, timed
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import root_mean_squared_error
from sklearn.model_selection import ParameterGrid, StratifiedKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

from sktensor_neural import CPDecomposer, NeATDecomposer, datasets, inspection, metrics

ESTIMATORS = {"NeAT": NeATDecomposer, "CP": CPDecomposer}
# The recipes of docs/recommending.rst and docs/inspection.rst.
RECOMMENDER = {
    "loss": "softmax",
    "negative_modes": [1],
    "n_negatives": 8,
    "hidden_layer_sizes": 16,
    "dropout": 0.4,
    "learning_rate": 0.005,
}
PATTERNS = {
    "loss": "softmax",
    "negative_modes": [0],
    "hidden_layer_sizes": 8,
    "dropout": 0.5,
    "learning_rate": 0.008,
    "early_stopping": False,
    "max_iter": 40,
}


def authors():
    print("DBLP research areas, all defaults: five-fold Micro-F1")
    data = datasets.fetch_dblp_four_area()

    def f1(X, seed, *steps):
        pipeline = make_pipeline(*steps, LogisticRegression(max_iter=1000))
        folds = StratifiedKFold(shuffle=True, random_state=seed)
        return cross_val_score(pipeline, X, data.target, cv=folds, scoring="f1_micro").mean()

    report("counting venues", [f1(data.data.sum(axis=1).todense(), seed) for seed in SEEDS])
    for name, make in ESTIMATORS.items():
        rows = [make(random_state=seed).fit(data.data).factors_[0] for seed in SEEDS]
        report(f"{name}, transductive", [f1(rows[s], s, StandardScaler()) for s in SEEDS])
        scores = [f1(data.data, s, make(random_state=s), StandardScaler()) for s in SEEDS]
        report(f"{name}, inductive", scores)


def patterns():
    print("DBLP at rank 8: an area's best share of a component's top 20 authors")
    data = datasets.fetch_dblp_four_area()

    def best(tops):
        areas = data.target[np.asarray(tops)].reshape(-1, 20)
        return np.max([np.bincount(row, minlength=4) / 20 for row in areas], axis=0)

    def show(label, shares):
        for area, column in zip(data.target_names, np.transpose(shares), strict=True):
            report(f"{label}, {area}", column, 2)
        report(f"{label}, the worst area", np.min(shares, axis=1), 2)

    draws = (np.random.default_rng(seed).choice(len(data.target), 160, False) for seed in SEEDS)
    show("random lists", list(map(best, draws)))
    for label, make in {
        "non-negative CP": partial(CPDecomposer, non_negative=True),
        "NeAT": NeATDecomposer,
        "NeAT's recipe": partial(NeATDecomposer, **PATTERNS),
    }.items():
        models = [make(rank=8, random_state=s).fit(data.data) for s in SEEDS]
        main, other = (
            [best(inspection.top_entities(m, n=20, opposite=end)["id"]) for m in models]
            for end in (False, True)
        )
        show(label, main)
        report(
            f"{label}, the worst area, with opposite=True too", np.maximum(main, other).min(1), 2
        )


def user_by_movie(X):
    return scipy.sparse.csr_matrix((np.ones(X.nnz, np.float32), X.coords[:2]), X.shape[:2])


def implicit_scores(kind, seen, seed, **options):
    # One thread, because BPR's threads race and would not repeat.
    model = kind(random_state=seed, num_threads=1, **options)
    model.fit(seen, show_progress=False)
    return model.user_factors @ model.item_factors.T


def ranking():
    print("MovieLens: all movies ranked for each test (user, day), training movies excluded")
    data = datasets.fetch_movielens()
    seen = user_by_movie(data.train)

    def measure(scores, X):
        pairs, query = np.unique(X.coords[[0, 2]], axis=1, return_inverse=True)
        relevant = scipy.sparse.csr_array(
            (np.ones(X.nnz), (query, X.coords[1])), (pairs.shape[1], X.shape[1])
        )
        return metrics.ranking_metrics_from_scores(
            scores[pairs[0]], relevant, exclude=seen[pairs[0]]
        )

    def show(label, runs):
        for key, title in {"mrr": "MRR", "hits": "Hits@10", "ndcg": "NDCG@10"}.items():
            report(f"{label}, {title}", [run[key] for run in runs])

    show("popularity", [measure(np.tile(seen.sum(axis=0).A1, (seen.shape[0], 1)), data.test)])
    peers = {
        "EASE": (
            lambda seen, seed, penalty: ease(seen, penalty),
            {"penalty": [30, 100, 200, 400, 800, 1600]},
        ),
        "ALS": (
            partial(implicit_scores, implicit.cpu.als.AlternatingLeastSquares),
            {"factors": [16, 32, 64, 128], "regularization": [10, 30, 100], "alpha": [2, 4, 10]},
        ),
        "BPR": (
            partial(implicit_scores, implicit.cpu.bpr.BayesianPersonalizedRanking),
            {
                "factors": [32, 128],
                "regularization": [0.003, 0.01, 0.03],
                "learning_rate": [0.003, 0.01, 0.03],
            },
        ),
    }
    for name, (fit, grid) in peers.items():
        best = max(ParameterGrid(grid), key=lambda p: measure(fit(seen, 0, **p), data.valid)["mrr"])
        print(f"  {name} tuned on the validation split: {best}")
        show(name, [measure(fit(seen, seed, **best), data.test) for seed in SEEDS])
    known = pd.DataFrame(data.train.coords[:2].T)
    for name, make in (ESTIMATORS | {"recipe": partial(NeATDecomposer, **RECOMMENDER)}).items():
        models = [make(random_state=seed) for seed in SEEDS]
        report(f"{name}, seconds per fit", [timed(model.fit, data.train) for model in models], 1)
        show(name, [metrics.ranking_metrics(m, data.test, mode=1, exclude=known) for m in models])


def rmse(model, X, y):
    return root_mean_squared_error(y, model.predict(X))


def streaming():
    print("MovieLens ratings in ten pieces, after a fit on the first half: test RMSE")
    data = datasets.fetch_movielens(ratings=True)
    X, y, test = data.train.coords.T, data.train.data, (data.test.coords.T, data.test.data)
    report("ridge on one-hot ids, everything", rmse(additive("gaussian", X, y), *test))
    for name, make in ESTIMATORS.items():
        whole = np.array([rmse(make(random_state=s).fit(X, y), *test) for s in SEEDS])
        report(f"{name}, one fit on everything", whole)
        for title in ("shuffled", "by day"):
            runs = []
            for seed in SEEDS:
                order = np.random.default_rng(seed).permutation(len(y))
                if title == "by day":
                    order = order[np.argsort(X[order, 2], kind="stable")]
                first, rest = np.array_split(order, 2)
                model = make(random_state=seed).fit(X[first], y[first])
                half = rmse(model, *test)
                for piece in np.array_split(rest, 10):
                    model.partial_fit(X[piece], y[piece])
                runs.append((half, rmse(model, *test)))
            half, streamed = np.transpose(runs)
            report(f"{name}, {title}, the first half alone", half)
            report(f"{name}, {title}, after partial_fit", streamed)
            report(f"{name}, {title}, after partial_fit / one fit", streamed / whole)


def new_users():
    print("A tenth of MovieLens's users, from half of their ratings: RMSE on the other half")
    data = datasets.fetch_movielens(ratings=True).data
    X, y = data.coords.T, data.data
    for name, make in ESTIMATORS.items():
        runs = []
        for seed in SEEDS:
            rng = np.random.default_rng(seed)
            new = np.isin(X[:, 0], rng.choice(data.shape[0], data.shape[0] // 10, replace=False))
            places = pd.Series(rng.random(len(y))).groupby(X[:, 0]).rank(pct=True).to_numpy()
            given, asked = new & (places <= 0.5), new & (places > 0.5)
            base, refit = make(random_state=seed).fit(X[~new], y[~new]), make(random_state=seed)
            grown = base.fold_in(X[given], y[given])
            times = (
                timed(base.fold_in, X[given], y[given]),
                timed(refit.fit, X[~asked], y[~asked]),
            )
            runs.append([*(rmse(m, X[asked], y[asked]) for m in (base, grown, refit)), *times])
        cold, folded, refitted, quick, slow = np.transpose(runs)
        report(f"{name}, cold start", cold)
        report(f"{name}, fold_in", folded)
        report(f"{name}, full refit", refitted)
        report(f"{name}, fold_in / full refit", folded / refitted)
        report(f"{name}, fold_in, ms", 1000 * quick, 1)
        report(f"{name}, time of the refit / of fold_in", slow / quick, 0)


def milliseconds(function, *args, repeats=5):
    """Return the best of some calls, once per seed."""
    function(*args)
    return 1000 * np.array([min(timed(function, *args) for _ in range(repeats)) for _ in SEEDS])


@torch.no_grad()
def eager_top_k(model, queries, seen):
    cells = torch.stack([torch.arange(seen.shape[1])] * 3, dim=1)
    for (user, day), known in zip(queries.tolist(), seen, strict=True):
        cells[:, 0], cells[:, 2] = user, day
        scores = torch.cat([model(part) for part in cells.split(1024)])
        scores[known.indices] = -torch.inf
        scores.topk(10)


def speed():
    threads = torch.get_num_threads()
    print(f"Top 10 of 9,724 movies for 610 users, seen ones excluded, {threads} thread(s): ms")
    train = datasets.fetch_movielens().train
    seen, known = user_by_movie(train), pd.DataFrame(train.coords[:2].T)
    queries = train.coords.T[np.unique(train.coords[0], return_index=True)[1]][:, [0, 2]]
    short = {"rank": 32, "max_iter": 3, "early_stopping": False, "random_state": 0}
    neat, cp = (make(**short).fit(train) for make in ESTIMATORS.values())
    ours = [milliseconds(model.top_k, queries, 1, 10, known) for model in (cp, neat)]
    als = implicit.cpu.als.AlternatingLeastSquares(32, num_threads=threads, random_state=0)
    als.fit(seen, show_progress=False)
    with threadpool_limits(threads, "blas"):
        peer = milliseconds(als.recommend, queries[:, 0], seen)
    module = EagerNeAT(train.shape).eval()
    eager = 1000 * np.array([timed(eager_top_k, module, queries, seen) for _ in SEEDS])
    for name, times, rival, theirs in zip(
        ("CP", "NeAT"), ours, ("implicit's recommend", "eager torch"), (peer, eager), strict=True
    ):
        report(f"{name}, rank 32", times, 1)
        report(rival, theirs, 1)
        report(f"{rival} / {name}", theirs / times, 1)

    print("Other calls, rank 32: ms")
    rng = np.random.default_rng(0)
    for name, model in (("CP", cp), ("NeAT", neat)):
        report(f"{name}, top_k, one query", milliseconds(model.top_k, queries[:1], 1), 2)
        report(
            f"{name}, contributions, 80,668 entries", milliseconds(model.contributions, train), 1
        )
    many = rng.integers(train.shape[1:], size=(10**6, 2))
    report("CP, top_k, a million queries over 610 users", timed(cp.top_k, many, 0) * 1000, 0)
    for size in (10**3, 10**6):
        cells = rng.integers([size, size, 100], size=(2 * size, 3))
        model = NeATDecomposer(**short | {"max_iter": 1}).fit(cells, rng.normal(size=len(cells)))
        ids = iter(range(size, 2 * size))

        def newcomer(cells=cells, ids=ids):
            return np.column_stack([np.full(100, next(ids)), cells[:100, 1:]]), rng.normal(size=100)

        for method in ("fold_in", "partial_fit"):
            call = getattr(copy.copy(model), method)
            times = milliseconds(lambda call=call, newcomer=newcomer: call(*newcomer()))
            report(f"NeAT, {method}, 100 entries, modes of {size:,}", times, 1)


if __name__ == "__main__":
    warnings.filterwarnings("ignore", message=".*(id with no training entry|OpenBLAS)")
    sections = {s.__name__: s for s in (authors, patterns, ranking, streaming, new_users, speed)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", help=f"of {list(sections)}; by default all")
    print_machine()
    for name in parser.parse_args().sections or sections:
        sections[name]()
