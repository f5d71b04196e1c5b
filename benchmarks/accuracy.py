"""Accuracy on the published test splits, beside simple baselines. Needs MovieLens and DBLP."""

import time

import numpy as np
from baselines import (
    PUBLISHED,
    SEEDS,
    additive,
    labelled,
    pair_lookup,
    print_machine,
    report,
)
from sklearn.metrics import roc_auc_score, root_mean_squared_error

from sktensor_neural import CPDecomposer, NeATDecomposer, datasets

ESTIMATORS = {"NeAT": NeATDecomposer, "CP": CPDecomposer}


def fit_seeds(name, X, **options):
    start = time.perf_counter()
    models = [ESTIMATORS[name](random_state=seed, **options).fit(X) for seed in SEEDS]
    report(f"{name}, seconds per fit", (time.perf_counter() - start) / len(SEEDS), 1)
    return models


def published_links():
    for title, (fetch, modes, pair, paper) in PUBLISHED.items():
        print(f"{title} links, negative_modes={modes}, rank 32: accuracy (paper's NeAT: {paper})")
        data = fetch()
        cells, truth = labelled(data.test, data.test_negatives)
        report("pair lookup", np.mean(pair_lookup(data.train, cells, pair) == truth))
        for name in ESTIMATORS:
            models = fit_seeds(name, data.train, rank=32, negative_modes=modes)
            report(name, [np.mean(model.predict(cells) == truth) for model in models])


def default_links():
    print("MovieLens links, all defaults")
    data = datasets.fetch_movielens()
    cells, truth = labelled(data.test, data.test_negatives)
    report("pair lookup, AUC", roc_auc_score(truth, pair_lookup(data.train, cells, (0, 2))))
    for name in ESTIMATORS:
        scorers = [model.decision_function for model in fit_seeds(name, data.train)]
        report(f"{name}, AUC", [roc_auc_score(truth, score(cells)) for score in scorers])


def ratings():
    print("MovieLens ratings, all defaults: RMSE")
    data = datasets.fetch_movielens(ratings=True)

    def error(model):
        return root_mean_squared_error(data.test.data, model.predict(data.test.coords.T))

    report(
        "ridge on one-hot ids", error(additive("gaussian", data.train.coords.T, data.train.data))
    )
    for name in ESTIMATORS:
        report(name, [error(model) for model in fit_seeds(name, data.train)])


if __name__ == "__main__":
    print_machine()
    published_links()
    default_links()
    ratings()
