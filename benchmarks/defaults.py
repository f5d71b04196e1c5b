"""Default settings against the additive baseline, on data that they were not tuned on.

Needs Foursquare. Enron is read from the folder ``enron`` of the cache, if it is there.
"""

import warnings

import numpy as np
from baselines import SEEDS, additive, labelled, pair_lookup, print_machine, report
from sklearn.metrics import d2_tweedie_score, r2_score, roc_auc_score

from sktensor_neural import CPDecomposer, NeATDecomposer, datasets
from sktensor_neural.model_selection import sample_negatives, split_entries

# Training entries and shape: for each size, from very sparse to nearly dense.
SIZES = [
    (200, (100, 80, 60)),
    (200, (8, 7, 6)),
    (3000, (1500, 1000, 40)),
    (3000, (18, 16, 14)),
    (50_000, (20_000, 5000, 100)),
    (50_000, (45, 40, 35)),
    (1_000_000, (100_000, 30_000, 500)),
    (1_000_000, (120, 100, 90)),
]
# The interaction's standard deviation; the biases' is 1, as is the Gaussian noise's.
SIGNALS = {"gaussian": 1.0, "bernoulli": 2.0, "poisson": 0.4}


def quality(loss, model, X, y):
    if loss == "bernoulli":
        return roc_auc_score(y, model.decision_function(X))
    predicted = model.predict(X)
    return r2_score(y, predicted) if loss == "gaussian" else d2_tweedie_score(y, predicted, power=1)


def compare(label, loss, problems):
    """Print mean scores over (fit arguments, the baseline's, test data), one problem per seed."""
    scores = []
    for seed, (ours, theirs, test) in enumerate(problems):
        models = [additive(loss, *theirs)]
        models += [
            e(loss=loss, random_state=seed).fit(*ours) for e in (NeATDecomposer, CPDecomposer)
        ]
        scores.append([quality(loss, model, *test) for model in models])
    scores = np.array(scores)
    worst = (scores[:, 1:] - scores[:, :1]).min()
    columns = "".join(f"{score:10.3f}" for score in scores.mean(axis=0))
    print(f"  {label:52}{columns}{worst:+12.3f}", flush=True)


def generated_values(loss, n, shape):
    for seed in SEEDS:
        n_test = min(20_000, np.prod(shape) - n)
        X = datasets.make_low_rank_tensor(
            shape,
            n + n_test,
            loss=loss,
            signal=SIGNALS[loss],
            bias=1,
            noise=1,
            random_state=100 + seed,
        ).data
        train, test = (
            (part.coords.T, part.data) for part in split_entries(X, int(n_test), random_state=seed)
        )
        yield train, train, test


def link_problem(train, test, non_links, seed):
    drawn = sample_negatives(train, random_state=seed)
    return (train,), labelled(train, drawn), labelled(test, non_links)


def generated_links(n_papers):
    for seed in SEEDS:
        X = datasets.make_bibliography(
            max(n_papers // 4, 30), n_papers, random_state=100 + seed
        ).data
        train, test = split_entries(X, 0.2, random_state=seed)
        yield link_problem(
            train, test, sample_negatives(test, 5, exclude=train, random_state=seed), seed
        )


def enron(folder):
    for fold in range(1, 6):
        parts = (
            np.loadtxt(folder / f"{part}-fold-{fold}.txt", delimiter=",")
            for part in ("train", "test")
        )
        train, test = ((rows[:, :3], rows[:, 3]) for rows in parts)
        yield train, train, test


if __name__ == "__main__":
    warnings.filterwarnings("ignore", message=".*id with no training entry")
    print_machine()
    print(f"{'R², AUC or D²':54}{'additive':>10}{'NeAT':>10}{'CP':>10}{'worst run':>12}")
    if (folder := datasets.get_data_home() / "enron").is_dir():
        compare("Enron, five folds", "bernoulli", enron(folder))
    data = datasets.fetch_foursquare_nyc()
    problems = (link_problem(data.train, data.test, data.test_negatives, seed) for seed in SEEDS)
    compare("Foursquare NYC links", "bernoulli", problems)
    cells, truth = labelled(data.test, data.test_negatives)
    report(
        "Foursquare NYC, pair lookup",
        roc_auc_score(truth, pair_lookup(data.train, cells, (0, 1))),
        3,
    )
    for n_papers in (100, 4000, 100_000):
        compare(f"links of {n_papers:,} generated papers", "bernoulli", generated_links(n_papers))
    for n, shape in SIZES:
        for loss in SIGNALS:
            compare(f"{loss}, {n:,} of {shape}", loss, generated_values(loss, n, shape))
