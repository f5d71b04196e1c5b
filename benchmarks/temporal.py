"""The temporal models' accuracy and calibration, beside simple baselines.

Usage: temporal.py [section ...], from: filling units forecasting far processes seasons links.
The published sets must be in the cache; Enron is read from its folder ``enron``, if it is there.
"""

import sys
import time
import warnings
from functools import cache

import numpy as np
import pandas as pd
from baselines import SEEDS, print_machine, report
from defaults import enron
from scipy.stats import norm
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.exceptions import ConvergenceWarning
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import Matern, WhiteKernel
from sklearn.metrics import roc_auc_score

from sktensor_neural import NeATDecomposer, NonfatTrajectory, datasets
from sktensor_neural.model_selection import sample_negatives, split_entries

SETS = {
    "Beijing": datasets.fetch_beijing_air,
    "Server room": datasets.fetch_server_room,
    "CA weather": datasets.fetch_ca_weather,
    "Ad clicks": datasets.fetch_ad_clicks,
    "Temporal DBLP": datasets.fetch_dblp_temporal,
}


def rmse(y, predicted):
    return np.sqrt(np.mean((y - predicted) ** 2))


def measures(y, mean, std):
    return {
        "RMSE": rmse(y, mean),
        "nRMSE": rmse(y, mean) / rmse(y, 0),
        "log-likelihood": norm.logpdf(y, mean, std).mean(),
        "coverage of 90%": np.mean(np.abs(y - mean) <= norm.ppf(0.95) * std),
    }


def report_all(name, runs, keys=None):
    for key in keys or runs[0]:
        report(f"{name}, {key}", [run[key] for run in runs])


def cell_means(X, y, queries):
    """Predict each cell's training mean, or else the overall one."""
    modes = list(X.columns[:-1])
    means = X.assign(y=y).groupby(modes)["y"].mean()
    return queries.join(means, on=modes)["y"].fillna(y.mean()).to_numpy()


def fit_seeds(X, y=None, **options):
    return [NonfatTrajectory(random_state=seed, **options).fit(X, y) for seed in SEEDS]


@cache
def default_fits(title):
    data, start = SETS[title](), time.perf_counter()
    models = fit_seeds(data.train, data.train_target)
    return data, models, (time.perf_counter() - start) / len(SEEDS)


def evaluate(models, X, y):
    return [measures(y, *model.predict(X, return_std=True)) for model in models]


def filling():
    for title in SETS:
        data, models, seconds = default_fits(title)
        print(f"{title}, first published split")
        X, y, errors = data.train, data.train_target, ("RMSE", "nRMSE")
        boosted = (
            HistGradientBoostingRegressor(max_iter=1000, early_stopping=True, random_state=s)
            for s in SEEDS
        )
        for name, predictions in {
            "overall mean": [y.mean()],
            "per-cell mean": [cell_means(X, y, data.test)],
            "gradient boosting": [model.fit(X, y).predict(data.test) for model in boosted],
        }.items():
            report_all(name, [measures(data.test_target, p, 1) for p in predictions], errors)
        report_all("NONFAT", evaluate(models, data.test, data.test_target))
        report("NONFAT, seconds per fit", seconds, 1)
        if title == "Beijing":
            models = fit_seeds(X, y, spectrum="laguerre", time_scale=1)
            report_all("Laguerre", evaluate(models, data.test, data.test_target))


def units():
    print("Beijing, each pollutant times a different power of ten")
    data, before, _ = default_fits("Beijing")
    factors = 10.0 ** np.array([0, 3, -2, 1, -4, 6])
    after = fit_seeds(data.train, data.train_target * factors[data.train["pollutant"]])
    for pollutant, factor in enumerate(factors):
        rows = (data.test["pollutant"] == pollutant).to_numpy()
        X, y = data.test[rows], data.test_target[rows]
        old, new = evaluate(before, X, y), evaluate(after, X, y * factor)
        ratios = [b["RMSE"] / factor / a["RMSE"] for a, b in zip(old, new, strict=True)]
        report(f"pollutant {pollutant}, error after / before", ratios, 3)
        report_all(f"pollutant {pollutant}", new, ["coverage of 90%"])


def per_cell_gp(X, y, queries):
    """Fit an exact Matérn-1/2 process to each cell."""
    mean, std = np.empty((2, len(queries)))
    cells = X.groupby(["station", "pollutant"]).indices
    for cell, rows in queries.groupby(["station", "pollutant"]).indices.items():
        kernel = 1.0 * Matern(1.0, (1e-2, 1e2), nu=0.5) + WhiteKernel(0.05, (1e-5, 10))
        process = GaussianProcessRegressor(kernel, normalize_y=True)
        process.fit(X[["time"]].iloc[cells[cell]], y[cells[cell]])
        mean[rows], std[rows] = process.predict(queries[["time"]].iloc[rows], return_std=True)
    return mean, std


def forecasting():
    print("Beijing, the next tenth from 50%, 60%, 70%, 80% and 90% of the range: mean of the five")
    data, ours, exact = datasets.fetch_beijing_air(), [], []
    X, y, times = data.data, data.target, data.data["time"].to_numpy()
    tenths = 10 * (times - times.min()) / np.ptp(times)
    for origin in range(5, 10):
        past, ahead = tenths <= origin, (tenths > origin) & (tenths <= origin + 1)
        ours.append(pd.DataFrame(evaluate(fit_seeds(X[past], y[past]), X[ahead], y[ahead])))
        exact.append(measures(y[ahead], *per_cell_gp(X[past], y[past], X[ahead])))
    keys = ("RMSE", "nRMSE", "log-likelihood", "coverage of 90%")
    report_all("Matérn-1/2 GP per cell", [pd.DataFrame(exact).mean()], keys)
    report_all("NONFAT", (sum(ours) / len(ours)).to_dict("records"), keys)


def far():
    print("Beijing, whole ranges past the data, in units of each cell's spread")
    data, models, _ = default_fits("Beijing")
    X, y = data.train, data.train_target
    cells = X.assign(y=y).groupby(["station", "pollutant"])["y"]
    levels, spreads = (cells.transform(name).to_numpy()[:2000] for name in ("mean", "std"))
    span, X = np.ptp(X["time"]), X[:2000]
    for ranges in (1, 2, 5, 100):
        later = X.assign(time=X["time"] + (1 + ranges) * span)
        moments = [model.predict(later, return_std=True) for model in models]
        report(
            f"{ranges}: mean's distance from the level",
            [rmse((m - levels) / spreads, 0) for m, _ in moments],
            2,
        )
        report(f"{ranges}: median std", [np.median(std / spreads) for _, std in moments], 2)
        swings = [pd.Series(m / spreads).groupby(levels).std().mean() for m, _ in moments]
        report(f"{ranges}: the mean's own swing over a range", swings, 2)


def known_process(kernel, seed, sizes=(30, 20), n_times=150, n=12_000):
    """Draw a rank-2 CP model whose factors are constants plus Gaussian processes."""
    rng, times = np.random.default_rng(seed), np.linspace(0, 1, n_times)
    covariance = kernel(np.abs(times[:, None] - times))
    first, second = (
        0.6 * rng.multivariate_normal(0 * times, covariance, (size, 2), check_valid="ignore")
        + rng.normal(size=(size, 2, 1))
        for size in sizes
    )
    i, j, k = rng.integers([*sizes, n_times], size=(n, 3)).T
    y = (first[i, :, k] * second[j, :, k]).sum(axis=1) + rng.normal(0, 0.2, n)
    return pd.DataFrame({"i": i, "j": j, "time": times[k]}), y


def processes():
    kernels = {
        "rough (Matérn-1/2)": lambda lags: np.exp(-lags / 0.1),
        "smooth (squared exponential)": lambda lags: np.exp(-((lags / 0.05) ** 2) / 2),
    }
    for title, kernel in kernels.items():
        print(f"Factors from a {title} process; a new draw for each seed")
        runs, simple = {"filling in": [], "forecast": []}, {"filling in": [], "forecast": []}
        for seed in SEEDS:
            X, y = known_process(kernel, 100 + seed)
            future = (X["time"] > 0.8).to_numpy()
            train = ~future & (np.arange(len(y)) % 5 > 0)
            model = NonfatTrajectory(random_state=seed).fit(X[train], y[train])
            for name, rows in zip(runs, (~train & ~future, future), strict=True):
                runs[name] += evaluate([model], X[rows], y[rows])
                simple[name].append(rmse(y[rows], cell_means(X[train], y[train], X[rows])))
        for name in runs:
            report(f"{name}, per-cell mean, RMSE", simple[name])
            report_all(f"{name}, NONFAT", runs[name], ("RMSE", "coverage of 90%"))


def seasons():
    print(
        "A generated year of hourly readings, 4 stations and 2 variables; a new draw for each seed"
    )
    ours, naive = {"a station's week out": [], "the next week": []}, {}
    for seed in SEEDS:
        made = datasets.make_readings(4, 2, 372, observed=1, random_state=100 + seed)
        X, y = made.data, made.target
        day = ((X["time"] - X["time"].min()) / pd.Timedelta(days=1)).to_numpy()
        gap, future = (X["station"] == "station 0").to_numpy() & (day // 7 == 26), day >= 365
        model = NonfatTrajectory(random_state=seed).fit(X[~gap & ~future], y[~gap & ~future])
        spreads = X.assign(y=y).groupby("variable")["y"].transform("std").to_numpy()
        last_week = X.assign(y=y).groupby(["station", "variable"])["y"].shift(168).to_numpy()
        for name, rows in zip(ours, (gap, future), strict=True):
            moments = np.divide(model.predict(X[rows], return_std=True), spreads[rows])
            ours[name].append(measures((y / spreads)[rows], *moments))
            naive.setdefault(name, []).append(rmse(((y - last_week) / spreads)[rows], 0))
    for name, runs in ours.items():
        report(f"{name}, seasonal naive, RMSE / spread", naive[name])
        report_all(f"{name}, NONFAT", runs, ("RMSE", "coverage of 90%"))


def links():
    train, test = split_entries(datasets.make_drifting_links(random_state=100).data, random_state=0)
    non_links = sample_negatives(test, 2, exclude=train, random_state=0)
    cells = np.concatenate([test.coords.T, non_links.coords.T])
    sets = {"Drifting communities": [(train, None, cells, np.arange(len(cells)) < test.nnz)]}
    if (folder := datasets.get_data_home() / "enron").is_dir():
        sets["Enron, five folds"] = [(*train, *test) for train, _, test in enron(folder)]
    for title, folds in sets.items():
        print(f"{title}: AUC")
        for name, estimator, options in (
            ("NeAT", NeATDecomposer, {}),
            ("NeAT at rank 3", NeATDecomposer, {"rank": 3}),
            ("NONFAT", NonfatTrajectory, {}),
        ):
            scores = [
                [
                    roc_auc_score(
                        truth,
                        estimator(random_state=seed, **options)
                        .fit(X, y)
                        .decision_function(queries),
                    )
                    for X, y, queries, truth in folds
                ]
                for seed in SEEDS
            ]
            report(name, np.mean(scores, axis=1))


if __name__ == "__main__":
    warnings.filterwarnings("ignore", category=ConvergenceWarning)  # the per-cell GPs' bounds
    print_machine()
    sections = (filling, units, forecasting, far, processes, seasons, links)
    for section in sections:
        if section.__name__ in sys.argv[1:] or len(sys.argv) == 1:
            section()
