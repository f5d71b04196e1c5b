"""The six static models side by side: ``family.py [section ...] [--seeds N] [--figures DIR]``.

Needs MovieLens, DBLP, Foursquare and UMLS.
"""

import argparse
import warnings
from itertools import product
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from baselines import (
    MODELS,
    PUBLISHED,
    SEEDS,
    additive,
    labelled,
    pair_lookup,
    print_machine,
    timed,
)
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import root_mean_squared_error
from sklearn.model_selection import StratifiedKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sktensor_neural import datasets, metrics
from sktensor_neural.model_selection import split_entries

RANKS = (8, 16, 32, 64, 128)
SETS = {title: entry[:3] for title, entry in PUBLISHED.items()}
SETS["Foursquare"] = (datasets.fetch_foursquare_nyc, (0, 1), (0, 1))
# The NeAT paper's Table 2, in thousandths.
PAPER = {
    "MovieLens": {
        "CP": (911, 918, 923, 923, 916),
        "Tucker": (902, 919, 934, 941, 944),
        "NCF": (981, 985, 987, 989, 988),
        "CoSTCo": (978, 983, 986, 989, 990),
        "NTM": (953, 948, 954, 958, 959),
        "NeAT": (981, 984, 988, 990, 991),
    },
    "DBLP": {
        "CP": (918, 926, 925, 917, 903),
        "Tucker": (834, 837, 946, 966, 965),
        "NCF": (834, 836, 821, 937, 879),
        "CoSTCo": (933, 948, 956, 939, 932),
        "NTM": (885, 911, 887, 882, 828),
        "NeAT": (942, 960, 969, 973, 976),
    },
}
# The sizes of the paper's sets that are not public.
ABSENT = {
    "Yelp": ((70_818, 15_580, 109), 335_022),
    "Foursquare Tokyo": ((2_294, 61_859, 7_641), 570_743),
    "Yahoo": ((82_309, 82_308, 168), 785_749),
}


def fixed_length(name, rank, epochs=20, **options):
    """Return a model that runs a set number of epochs: fewer where a Tucker core is large."""
    epochs = {64: 8, 128: 4}.get(rank, epochs) if name == "Tucker" else epochs
    return MODELS[name](rank=rank, n_negatives=1, early_stopping=False, max_iter=epochs, **options)


def show(runs, columns, values, digits=4):
    table = pd.DataFrame(runs).pivot_table(values, "model", columns, sort=False)
    print(table.round(digits).to_string(), flush=True)
    return table


def accuracy(model, data):
    cells, truth = labelled(data.test, data.test_negatives)
    return np.mean(model.predict(cells) == truth)


def links(seeds, figures):
    for title, (fetch, modes, pair) in SETS.items():
        data, runs = fetch(), []
        cells, truth = labelled(data.test, data.test_negatives)
        lookup = np.mean(pair_lookup(data.train, cells, pair) == truth)
        print(f"{title} links, negative_modes={modes}; the pair lookup's accuracy is {lookup:.4f}")
        for name, rank, seed in product(MODELS, RANKS, seeds):
            model = fixed_length(name, rank, negative_modes=modes, random_state=seed)
            run = {"model": name, "rank": rank, "seconds": timed(model.fit, data.train)}
            fitted = model._fitted.model
            size = len(fitted.table) * (fitted.interaction.rank + 1) + len(fitted.weights)
            runs.append(
                run | {"accuracy": accuracy(model, data), "thousand parameters": size / 1000}
            )
        table = show(runs, "rank", "accuracy")
        show(runs, "rank", ["seconds", "thousand parameters"], 0)
        if title in PAPER:
            margins = table - pd.DataFrame(PAPER[title], RANKS).T / 1000
            print("below the paper:", margins.stack()[lambda m: m < 0].round(4).to_dict())


def ratings(seeds, figures):
    data, runs = datasets.fetch_movielens(ratings=True), []
    X, y = data.test.coords.T, data.test.data
    ridge = additive("gaussian", data.train.coords.T, data.train.data).predict(X)
    print(
        f"MovieLens ratings, all defaults; ridge's RMSE is {root_mean_squared_error(y, ridge):.4f}"
    )
    for name, seed in product(MODELS, seeds):
        seconds = timed((model := MODELS[name](random_state=seed)).fit, data.train)
        error = root_mean_squared_error(y, model.predict(X))
        runs.append({"model": name, "RMSE": error, "seconds": seconds})
    show(runs, None, ["RMSE", "seconds"])


def authors(seeds, figures):
    data, runs = datasets.fetch_dblp_four_area(), []

    def f1(X, seed, *steps):
        pipeline = make_pipeline(*steps, LogisticRegression(max_iter=1000))
        folds = StratifiedKFold(shuffle=True, random_state=seed)
        return cross_val_score(pipeline, X, data.target, cv=folds, scoring="f1_micro").mean()

    counting = np.mean([f1(data.data.sum(axis=1).todense(), seed) for seed in seeds])
    print(f"DBLP research areas at rank 32, five-fold Micro-F1; counting venues: {counting:.4f}")
    for name, seed in product(MODELS, seeds):
        model = MODELS[name](rank=32, random_state=seed)
        inductive = f1(data.data, seed, model, StandardScaler())
        transductive = f1(model.fit(data.data).factors_[0], seed, StandardScaler())
        runs.append({"model": name, "transductive": transductive, "inductive": inductive})
    ax = show(runs, None, ["transductive", "inductive"]).plot(style="o", ylabel="Micro-F1")
    ax.axhline(counting, color="gray", linestyle="--", label="counting venues")
    ax.legend()
    plt.savefig(figures / "author_classification.png", dpi=70)


def shares(seeds, figures):
    axes = plt.subplots(1, 2, figsize=(10, 4), layout="tight")[1]
    for ax, title in zip(axes, PAPER, strict=True):
        print(f"{title} links at rank 32, from a percentage of the training entries: accuracy")
        fetch, modes, pair = SETS[title]
        data, runs = fetch(), []
        cells, truth = labelled(data.test, data.test_negatives)
        for percent, seed in product((10, 30, 50), seeds):
            train = split_entries(data.train, percent / 100, random_state=seed)[1]
            scores = {"pair lookup": np.mean(pair_lookup(train, cells, pair) == truth)}
            for name in MODELS:
                model = fixed_length(name, 32, negative_modes=modes, random_state=seed)
                scores[name] = accuracy(model.fit(train), data)
            runs += [{"model": k, "percent": percent, "accuracy": v} for k, v in scores.items()]
        show(runs, "percent", "accuracy").T.plot(ax=ax, marker="o", title=title, ylabel="accuracy")
    plt.savefig(figures / "training_share.png", dpi=70)


def umls(seeds, figures):
    data, runs, ends = datasets.fetch_umls(), [], ("head", "tail")

    def frequency(end):
        """Rank by how often an entity is at this end of the relation."""
        counts = pd.crosstab(data.train["relation"], data.train[end])
        others = [mode for mode in data.mode_names if mode != end]
        entities = pd.unique(data.data[list(ends)].to_numpy().ravel())
        known = pd.crosstab([data.data[mode] for mode in others], data.data[end])
        known = known.reindex(pd.MultiIndex.from_frame(data.test[others]), columns=entities).fillna(
            0
        )
        scores = counts.reindex(data.test["relation"], columns=entities).fillna(0).to_numpy()
        wanted = data.test[end].to_numpy()[:, None] == entities
        return metrics.ranking_metrics_from_scores(scores, wanted, exclude=known.to_numpy() > 0)[
            "mrr"
        ]

    simple = np.mean(list(map(frequency, ends)))
    print(f"UMLS, filtered MRR over heads and tails; frequency per relation: {simple:.4f}")
    for name, seed in product(MODELS, seeds):
        model = MODELS[name](
            rank=64 if name in ("CP", "NeAT") else 32,
            loss="softmax",
            n_negatives=8,
            shared_modes=None if name == "CP" else ends,  # which would make CP symmetric
            early_stopping=False,
            max_iter=100,
            random_state=seed,
        )
        seconds = timed(model.fit, data.train)
        mrr = [
            metrics.mean_reciprocal_rank(model, data.test, mode=k, exclude=data.data) for k in ends
        ]
        runs.append({"model": name, "MRR": np.mean(mrr), "seconds": seconds})
    show(runs, None, ["MRR", "seconds"])


def sizes(seeds, figures):
    print("Random links of the sizes of the sets that are not public, rank 32: seconds per epoch")
    runs = []
    for (title, (shape, n)), seed in product(ABSENT.items(), seeds):
        X = np.random.default_rng(seed).integers(shape, size=(n, 3))
        for name in MODELS:
            seconds = timed(fixed_length(name, 32, epochs=2, random_state=seed).fit, X) / 2
            runs.append({"model": name, "set": title, "seconds": seconds})
    show(runs, "set", "seconds", 2)


if __name__ == "__main__":
    warnings.filterwarnings("ignore", message=".*id with no training entry")
    sections = {s.__name__: s for s in (links, ratings, authors, shares, umls, sizes)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", help=f"of {list(sections)}; by default all")
    parser.add_argument("--seeds", type=int, default=len(SEEDS))
    parser.add_argument("--figures", type=Path, default=Path())
    arguments = parser.parse_args()
    print_machine()
    for section in arguments.sections or sections:
        sections[section](range(arguments.seeds), arguments.figures)
