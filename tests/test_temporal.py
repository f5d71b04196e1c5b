"""What users can count on from the temporal estimators."""

import pickle
from functools import partial

import numpy as np
import pandas as pd
import pytest
import sparse
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from scipy.stats import norm
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import r2_score
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sktensor_neural import CPDecomposer, NonfatTrajectory, TemporalDecomposer, datasets
from sktensor_neural.inspection import (
    ForecastDisplay,
    TrajectoryDisplay,
    factor_match,
    nearest_neighbors,
)
from sktensor_neural.metrics import interval_coverage, mean_log_likelihood
from sktensor_neural.model_selection import ForecastSplit, split_entries, to_table

WITH_GP = {
    "fourier": NonfatTrajectory,
    "laguerre": partial(NonfatTrajectory, spectrum="laguerre"),
    "gpct": TemporalDecomposer,
}
BASELINES = {
    f"{decoder}-{dynamics}": partial(TemporalDecomposer, decoder=decoder, dynamics=dynamics)
    for decoder in ("cp", "gp", "mlp")
    for dynamics in ("continuous", "linear", "nonlinear")
}
KINDS = WITH_GP | {name: BASELINES[name] for name in ("cp-continuous", "mlp-nonlinear")}
nonfat = partial(NonfatTrajectory, random_state=0)


@pytest.fixture(params=KINDS)
def quick(request):
    return partial(KINDS[request.param], rank=2, max_iter=4, random_state=0)


@pytest.fixture(params=WITH_GP)
def quick_gp(request):
    return partial(WITH_GP[request.param], rank=2, max_iter=4, random_state=0)


def waves(n=1500, sizes=(6, 3), n_times=60, noise=0.1, seed=0):
    """Return (station, variable, day) rows whose values no model without time explains."""
    rng = np.random.default_rng(seed)
    X = rng.integers([*sizes, n_times], size=(n, 3))
    gains, phases = rng.uniform(0.5, 1.5, sizes[0]), rng.uniform(0, 2, sizes[1])
    y = gains[X[:, 0]] * np.sin(X[:, 2] / 6 + phases[X[:, 1]]) + gains[X[:, 0]]
    return X, y + rng.normal(0, noise, n)


@pytest.fixture(scope="module")
def small():
    return waves(300)


@pytest.fixture(scope="module")
def air():
    """A model of nine days of readings in three units, and three kinds of held-out rows."""
    made = datasets.make_readings(6, 3, 12, random_state=0)
    X, y = made.data, made.target
    day = ((X["time"] - X["time"].min()) / pd.Timedelta(days=1)).to_numpy()
    future, gap = day >= 9, (X["station"] == "station 0").to_numpy() & (day > 4) & (day < 6)
    scattered = (np.arange(len(y)) % 4 == 0) & ~future & ~gap
    train = ~(future | gap | scattered)
    made.update(future=future, gap=gap, scattered=scattered, train=train)
    made.model = nonfat().fit(X[train], y[train])
    return made


@pytest.mark.parametrize("name", [*BASELINES, "laguerre"])
def test_every_model_uses_the_time(name):
    X, y = waves()
    model = (BASELINES | WITH_GP)[name](max_iter=25, random_state=0).fit(X[:1200], y[:1200])
    assert model.score(X[1200:], y[1200:]) > 0.6  # the per-cell mean scores about 0.1


def test_each_variable_is_fitted_and_covered_in_its_own_unit(air):
    for variable in air.data["variable"].unique():
        rows = air.scattered & (air.data["variable"] == variable)
        assert air.model.score(air.data[rows], air.target[rows]) > 0.9
        assert 0.84 < interval_coverage(air.model, air.data[rows], air.target[rows]) < 0.96


def test_a_variables_unit_changes_nothing(air):
    X, y = air.data[air.train], air.target[air.train]
    factors = X["variable"].map({"variable 0": 2.0**-30, "variable 1": 1, "variable 2": 2.0**40})
    plain, scaled = (
        nonfat(max_iter=6).fit(X, y * f).predict(X, return_std=True) for f in (1, factors)
    )
    assert_allclose(np.divide(scaled, factors.to_numpy()), plain, rtol=0.05)


def test_intervals_widen_in_gaps_in_the_future_and_for_unseen_entities(air):
    X = air.data[air.data["variable"] == "variable 0"]
    std = air.model.predict(X, return_std=True)[1]
    usual, gap, future = (std[rows[X.index]].mean() for rows in (air.train, air.gap, air.future))
    with pytest.warns(UserWarning, match="no training entry"):
        unseen = air.model.predict(X[air.train[X.index]].assign(station="new"), return_std=True)[1]
    assert 1.2 * usual < gap < future
    assert unseen.mean() > gap


def test_the_daily_cycle_is_forecast_and_then_forgotten(air):
    rows = (air.data["variable"] == "variable 1").to_numpy()
    X, y = air.data[rows & air.future], air.target[rows & air.future]
    past = air.target[rows & air.train]
    assert np.mean((air.model.predict(X) - y) ** 2) < 0.7 * np.mean((past.mean() - y) ** 2)
    for days in (100, 100_000):
        far = X.assign(time=X["time"] + np.timedelta64(days, "D"))
        mean, std = air.model.predict(far, return_std=True)
        assert pd.Series(mean).groupby(X["station"].to_numpy()).std().max() < 0.01 * past.std()
        assert abs(mean.mean() - past.mean()) < 0.5 * past.std()
        assert 0.7 < std.mean() / past.std() < 1.6


@pytest.mark.parametrize("smooth", [False, True])
def test_coverage_on_known_processes(smooth):
    rng, times = np.random.default_rng(0), np.linspace(0, 1, 80)
    lags = np.abs(times[:, None] - times)
    kernel = np.exp(-((lags / 0.04) ** 2) / 2) if smooth else np.exp(-lags / 0.08)
    rows, columns = (
        rng.multivariate_normal(0 * times, kernel, n, check_valid="ignore") for n in (30, 30)
    )
    i, j, k = rng.integers([30, 30, 80], size=(9000, 3)).T
    X, y = np.c_[i, j, times[k]], rows[i, k] + columns[j, k] + rng.normal(0, 0.2, 9000)
    train, future = (np.arange(9000) < 6000) & (k < 60), k >= 60
    model = nonfat().fit(X[train], y[train])
    assert 0.87 < interval_coverage(model, X[~train & ~future], y[~train & ~future]) < 0.93
    assert 0.84 < interval_coverage(model, X[future], y[future]) < 0.96


def test_the_calls_describe_one_distribution(air):
    model, X, y = air.model, air.data[air.gap], air.target[air.gap]
    mean, std = model.predict(X, return_std=True)
    assert_array_equal(model.predict(X), mean)
    assert_allclose(model.predict_interval(X, 0.8), norm.interval(0.8, mean, std))
    assert_allclose(model.log_likelihood(X, y), norm.logpdf(y, mean, std))
    draws = (model.sample_y(X, 500) - mean[:, None]) / std[:, None]
    assert (draws.mean(), draws.std()) == pytest.approx((0, 1), abs=0.02)
    assert np.abs(np.corrcoef(draws) - np.eye(len(X))).max() < 0.25
    assert not np.allclose(model.sample_y(X, random_state=1), model.sample_y(X))


def test_a_row_does_not_depend_on_the_others(quick_gp, small):
    model, X = quick_gp().fit(*small), small[0][:70] * [1, 1, 1.3]
    calls = (
        model.transform,
        partial(model.sample_y, n_samples=2),
        lambda X: np.transpose(model.predict(X, return_std=True)),
    )
    for call in calls:
        assert_array_equal(call(X), call(X))
        assert_allclose(call(X[::-1])[::-1], call(X), rtol=1e-9)
        assert_allclose(call(X[66:67]), call(X)[66:67], rtol=1e-9)


def test_embeddings_are_the_trajectories_means(quick, small):
    model = quick().fit(*small)
    assert [len(each) for each in (model.factors_, model.biases_, model.ids_)] == [2, 2, 2]
    mean, _ = model.trajectories(0, model.times_)
    assert_allclose(model.factors_[0], mean.mean(axis=1), atol=1e-6)
    assert_array_equal(model.embeddings(0, [3, 1]), model.factors_[0][[3, 1]])
    both = [model.trajectories(k, [2.5], [i])[0].ravel() for k, i in enumerate((4, 1))]
    assert_allclose(model.transform([[4, 1, 2.5]]), [np.concatenate(both)])
    assert model.get_feature_names_out().tolist() == ["x0_0", "x0_1", "x1_0", "x1_1"]
    with pytest.raises(ValueError, match="is the time"):
        model.embeddings(2)
    assert len(nearest_neighbors(model, 0, k=2)) == 12
    assert factor_match(model, model).score == pytest.approx(1)


def test_19_nearly_equal_times(quick_gp):
    X = np.c_[np.arange(30) % 2, np.arange(30) % 5, np.repeat([0.1, 0.5, 0.500001], 10)]
    y = np.random.default_rng(0).normal(size=30)
    model = quick_gp(max_iter=60).fit(X.astype(np.float32), y.astype(np.float32))
    assert np.isfinite(model.predict(X, return_std=True)).all()


DAY, START = pd.Timedelta(days=1), pd.Timestamp("2024-03-20")
FORMS = {
    "epoch seconds": lambda days: 1.7e9 + 86400.0 * days,
    "epoch nanoseconds": lambda days: 1_700_000_000 * 10**9 + days,
    "tiny floats": lambda days: (days - 40) * 1e-12,
    "naive": lambda days: START + days * DAY,
    "zoned": lambda days: (START + days * DAY).dt.tz_localize("UTC").dt.tz_convert("Europe/Paris"),
    "seconds": lambda days: (START + days * DAY).dt.as_unit("s"),
    "dates": lambda days: (START + days * DAY).dt.date,
    "periods": lambda days: (START + days * DAY).dt.to_period("D"),
    "durations": lambda days: days * DAY,
    "categorical": lambda days: (START + days * DAY).astype("category"),
    "nullable": lambda days: days.astype("Int64"),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("spectrum", ["fourier", "laguerre"])
def test_20_the_form_of_the_times_changes_nothing(small, spectrum, form):
    X, y = pd.DataFrame(small[0], columns=["a", "b", "t"]), small[1]
    later, model = X.assign(t=X["t"] + 17), nonfat(spectrum=spectrum, time_mode="t", max_iter=3)
    want = model.fit(X, y).predict(later, return_std=True)
    X, later = (table.assign(t=FORMS[form](table["t"])) for table in (X, later))
    model = pickle.loads(pickle.dumps(model.fit(X, y)))
    assert_array_equal(model.predict(later, return_std=True), want)


def test_21_trajectories_at_any_times(quick, small):
    model = quick().fit(*small)
    times = np.r_[0, 7, 59, np.linspace(-30, 90.5, 14), 1e4, -1e9, 1e300]
    mean, std = together = model.trajectories(0, times, [1, 99])
    assert mean.shape == std.shape == (2, 20, 2)
    assert np.isfinite(together).all()
    singly = [model.trajectories(0, [time], [1, 99]) for time in times]
    assert_allclose(np.concatenate(singly, axis=2), together, atol=1e-12)
    assert_allclose(np.flip(model.trajectories(0, times[::-1], [1, 99]), 2), together, atol=1e-12)


def test_the_time_may_be_any_column_or_axis(quick, small):
    X, first = np.unique(small[0], axis=0, return_index=True)
    y = small[1][first]
    want = quick().fit(X, y).predict(X)
    tensor = sparse.COO(X.T, y, (6, 3, 60))
    assert_array_equal(quick().fit(tensor).predict(tensor), want)
    frame = pd.DataFrame({"when": START + pd.Series(X[:, 2]) * DAY, "a": X[:, 0], "b": X[:, 1]})
    model = quick().fit(frame, y)
    assert (model.time_mode_, [len(f) for f in model.factors_]) == (0, [0, 6, 3])
    assert model.get_feature_names_out().tolist() == ["a_0", "a_1", "b_0", "b_1"]
    assert r2_score(want, model.predict(frame)) > 0.5
    assert np.isfinite(quick(time_mode=0).fit(tensor).score(tensor[:4]))


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({"t": [1, 2, 3]}, {}, "Set time_mode to one of"),
        ({"a": [0.5, 1, 1]}, {}, r"\['a', 't'\] all hold"),
        ({"t": ["2024-01-01"] * 3}, {"time_mode": "t"}, "'t' is the time, but holds strings"),
        ({"t": [0.5, np.nan, 1]}, {}, r"'t' has a missing time \(NaN\) in row 1"),
        ({"t": [START, START, pd.NaT]}, {}, "missing time .* in row 2"),
        ({"t": [0.5, np.inf, 1]}, {}, "infinite time in row 1"),
        ({}, {"time_mode": "day"}, "time_mode takes a position"),
        ({}, {"time_mode": None}, "time_mode takes a position"),
        ({}, {"time_scale": DAY}, "'time_scale' parameter must be a number"),
        ({"t": [START] * 3}, {"time_scale": 1}, "'time_scale' parameter must be a timedelta"),
        ({}, {"time_scale": 0}, "'time_scale'"),
        ({}, {"spectrum": "flat"}, "'spectrum'"),
    ],
)
def test_bad_times_and_parameters_are_named(change, options, message):
    X = pd.DataFrame({"a": [0, 1, 1], "t": [0.5, 1, 2]} | change)
    with pytest.raises(ValueError, match=message):
        nonfat(**options).fit(X, [1, 2, 3])


def test_calls_that_make_no_sense_are_refused(air, small):
    X = air.data[:3]
    for times in (1.5, X["time"].dt.tz_localize("UTC")):
        with pytest.raises(ValueError, match="but was fitted on dates such as"):
            air.model.predict(X.assign(time=times))
    with pytest.raises(ValueError, match="feature names should match"):
        air.model.predict(X[["time", "station", "variable"]])
    network = TemporalDecomposer(decoder="mlp", max_iter=2).fit(*small)
    assert not hasattr(network, "predict_interval")
    with pytest.raises(ValueError, match="needs a Gaussian-process decoder"):
        network.predict(small[0], return_std=True)
    with pytest.raises(TypeError, match="no predictive distribution"):
        mean_log_likelihood(network, *small)
    links = nonfat(max_iter=2).fit(small[0])
    with pytest.raises(ValueError, match="Use predict_proba"):
        links.predict(small[0], return_std=True)
    with pytest.raises(ValueError, match="Add non-links"):
        links.log_likelihood(small[0])


@pytest.mark.parametrize("case", ["constant", "one time", "one entity", "one row", "huge", "wild"])
def test_degenerate_data_give_finite_results_or_a_cure(quick_gp, small, case):
    (X, y), options = small, {"max_iter": 30}
    if case == "constant":
        y = np.full(len(y), 7.0)
    elif case in ("one time", "one entity"):
        X = X * ([1, 1, 0] if case == "one time" else [0, 0, 1])
    elif case == "one row":
        X, y = X[:1], y[:1]
    elif case == "huge":
        y = y * 1e150 + 1e155
    else:
        options["learning_rate"] = 1e6
    try:
        model = quick_gp(**options).fit(X[:90], y[:90])
    except ValueError as error:
        assert (case, "Lower learning_rate" in str(error)) == ("wild", True)  # noqa: PT017
        return
    mean, std = model.predict(np.r_[X[:5], X[:5] + np.array([0, 0, 1000])], return_std=True)
    assert np.isfinite([mean, std]).all()
    assert std.min() > 0
    if case == "constant":
        assert_array_equal(mean, 7)


def test_many_entities_at_distinct_times():
    rng = np.random.default_rng(0)
    ids, times = rng.integers([1500, 5], size=(15_000, 2)), rng.random(15_000)
    y = np.where(ids[:, 0] % 2, 1, -1) * np.sin(5 * times) + rng.normal(0, 0.3, 15_000)
    X = np.c_[ids, times]
    assert nonfat(max_iter=60).fit(X[1000:], y[1000:]).score(X[:1000], y[:1000]) > 0.6


@pytest.mark.parametrize("overdispersion", [0, 0.5])
def test_counts(overdispersion):
    X, scores = waves(3000, noise=overdispersion)
    y = np.random.default_rng(0).poisson(np.exp(2 + scores))
    model = nonfat(loss="poisson", max_iter=80).fit(X[:2000], y[:2000])
    X, y = X[2000:], y[2000:]
    assert model.score(X, y) > 0.6
    assert model.predict(X).mean() == pytest.approx(y.mean(), rel=0.07)
    assert 0.85 < interval_coverage(model, X, y) < 0.97
    chances = np.exp(model.log_likelihood(X[[0] * 2000], np.arange(2000)))
    assert (chances.sum(), chances @ np.arange(2000)) == pytest.approx((1, model.predict(X[:1])[0]))
    assert (model.sample_y(X[:9], 5) % 1 == 0).all()


def test_binary_labels():
    X, scores = waves(3000)
    chances = expit(3 * (scores - 1))
    y = np.where(np.random.default_rng(0).random(3000) < chances, "on", "off")
    model = nonfat(max_iter=80).fit(X[:2000], y[:2000])
    predicted = model.predict_proba(X[2000:])
    assert np.abs(predicted[:, 1] - chances[2000:]).mean() < 0.08
    assert_allclose(np.exp(model.log_likelihood(X[2000:], ["off"] * 1000)), predicted[:, 0])
    assert set(model.sample_y(X[:50]).ravel()) == {"on", "off"}


@pytest.mark.parametrize("loss", ["auto", "softmax"])
def test_links_learn_their_timing(loss):
    rng = np.random.default_rng(0)
    user, item = rng.integers([20, 10], size=(2500, 2)).T
    times = (item / 10 + rng.normal(0, 0.05, 2500)) % 1  # each item has its season
    X = np.c_[user, item, times]
    model = nonfat(loss=loss, max_iter=40).fit(X[500:])
    assert model.score(X[:500]) > 0.85
    assert model.top_k([[3, 0.2], [3, 0.7]], mode=1, k=1)["id"].tolist() == [2, 7]


def test_a_pipeline_classifies_folded_in_slices():
    rng = np.random.default_rng(0)
    kinds = np.arange(60) % 2
    dense = (2 * kinds - 1)[:, None, None] * np.sin(np.arange(20) / 3 + np.arange(4)[:, None])
    dense = np.where(rng.random(dense.shape) < 0.5, dense + rng.normal(0, 0.3, dense.shape), np.nan)
    pipeline = make_pipeline(nonfat(max_iter=40), StandardScaler(), LogisticRegression())
    assert cross_val_score(pipeline, dense, kinds, cv=3, error_score="raise").mean() > 0.9
    model = nonfat(max_iter=40).fit(dense[:40])
    assert model.score(dense[40:]) > 0.6
    rows = model.transform(dense[40:])
    assert_allclose(model.transform(dense[[57, 41]]), rows[[17, 1]], atol=1e-5)
    assert_array_equal(model.transform(dense[:1] * np.nan), model.embeddings(0, [99]))
    filled = model.impute(dense[:40])
    assert_array_equal(filled[~np.isnan(dense[:40])], dense[:40][~np.isnan(dense[:40])])
    assert np.isfinite(filled).all()


@pytest.mark.parametrize("name", KINDS)
def test_fold_in_learns_a_new_entity_and_freezes_the_rest(name):
    X, y = waves(sizes=(8, 3))
    y[new := X[:, 0] == 7] += 1
    model = KINDS[name](max_iter=25, random_state=0).fit(X[~new], y[~new])
    grown = model.fold_in(X[new][::2], y[new][::2])
    assert (len(model.ids_[0]), len(grown.ids_[0])) == (7, 8)
    assert_allclose(grown.predict(X[~new]), model.predict(X[~new]), atol=1e-5)
    assert grown.score(X[new][1::2], y[new][1::2]) > 0.5


def test_fold_in_of_a_variable_in_a_new_unit_after_the_end(air):
    rows = air.future & (air.data["variable"] == "variable 0")
    X, y = air.data[rows].assign(variable="ozone"), air.target[rows] * 1e-6
    assert air.model.fold_in(X[::2], y[::2], mode="variable").score(X[1::2], y[1::2]) > 0.7


def test_partial_fit_follows_a_stream_and_forgets_nothing(air):
    model, X, y = pickle.loads(pickle.dumps(air.model)), air.data, air.target
    X = X.assign(station=X["station"].mask(air.future & (X["station"] == "station 5"), "new"))
    later = np.flatnonzero(air.future)
    for piece in np.array_split(later[later % 4 > 0], 3):
        model.partial_fit(X.iloc[piece], y[piece])
    assert model.ids_[0].tolist() == [*air.model.ids_[0], "new"]
    assert model.times_[-1] == X["time"].max()
    later = later[later % 4 == 0]
    assert model.score(X.iloc[later], y[later]) > 0.99 > air.model.score(X.iloc[later], y[later])
    assert 0.8 < interval_coverage(model, X.iloc[later], y[later]) < 0.97
    before, after = (m.score(X[air.scattered], y[air.scattered]) for m in (air.model, model))
    assert 1 - after < 1.1 * (1 - before)


def test_12_a_stream_may_start_at_one_instant(quick, small):
    X, y = small
    model = quick().partial_fit(X[X[:, 2] == 0], y[X[:, 2] == 0])
    for first, last in ((1, 2), (2, 50), (50, 55)):
        rows = (first <= X[:, 2]) & (X[:, 2] < last)
        model.partial_fit(X[rows], y[rows])
    assert_array_equal(model.times_, np.unique(X[X[:, 2] < 55, 2]))
    assert np.isfinite(model.predict(X)).all()
    before = model.fit(X, y).predict(X)
    with pytest.raises(ValueError, match="Call fit on a longer stretch"):
        model.partial_fit([[0, 0, 1e9]], [1.0])
    assert_array_equal(model.predict(X), before)


def test_links_can_be_added(quick):
    links = datasets.make_drifting_links(12, 10, 300, random_state=0).data.coords.T
    model = quick().fit(links[links[:, 0] < 10])
    grown = model.fold_in(links[links[:, 0] == 10]).partial_fit(links[links[:, 0] == 11])
    assert grown._fitted.model.known.contains(grown._rows_to_predict(links)).all()
    assert np.isfinite(grown.predict_proba(links)).all()


def test_seeds_threads_pickles_and_warm_starts(quick, small, set_threads):
    model = quick(early_stopping=False, max_iter=10).fit(*small)
    want = model.predict(small[0])
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict(small[0]), want)
    set_threads(1)
    assert_allclose(
        quick(early_stopping=False, max_iter=10).fit(*small).predict(small[0]), want, atol=1e-3
    )
    cold = model.loss_curve_[0]
    model.set_params(warm_start=True).fit(np.r_[small[0], [[9, 0, 5]]], np.r_[small[1], 1])
    assert model.loss_curve_[0] < cold
    with pytest.raises(ValueError, match="need the rank"):
        model.set_params(rank=3).fit(*small)


def test_weights_alpha_and_biases(small):
    X, y = small
    spoilt = np.where(np.arange(300) % 2, y, -y)
    fit = partial(nonfat, max_iter=40)
    weighted = fit().fit(X, spoilt, sample_weight=np.where(np.arange(300) % 2, 1, 1e-4))
    assert weighted.score(X, y) > 0.5 > fit().fit(X, spoilt).score(X, y)
    free, shrunk = (np.abs(fit(alpha=a).fit(X, y).transform(X)).mean() for a in ("auto", 10))
    assert shrunk < free / 3
    plain = fit(fit_bias=False).fit(X, y)
    assert not np.concatenate(plain.biases_).any()
    assert plain.score(X, y) > 0.8


def test_forecast_split_never_looks_ahead(air):
    X = air.data.sample(frac=1, random_state=0)
    folds = list(ForecastSplit(3, test_size=24, gap=2).split(X))
    assert len(folds) == 3
    for train, test in folds:
        past, future = X["time"].iloc[train], X["time"].iloc[test]
        assert future.min() - past.max() == pd.Timedelta(hours=3)
        assert len(past) == (X["time"] <= past.max()).sum()
        assert future.nunique() == 24
    assert future.max() == X["time"].max()
    with pytest.raises(ValueError, match="288 distinct times, too few"):
        next(ForecastSplit(3, test_size=96).split(X))
    with pytest.raises(ValueError, match="to_table"):
        next(ForecastSplit().split(np.ones((3, 3, 9))))


@pytest.mark.parametrize("n_jobs", [1, 2])
def test_a_search_by_forecast_likelihood(n_jobs):
    X, first = np.unique(waves()[0], axis=0, return_index=True)
    table, y = to_table(sparse.COO(X.T, waves()[1][first], (6, 3, 60)))
    options = {
        "cv": ForecastSplit(2, test_size=2),
        "scoring": mean_log_likelihood,
        "n_jobs": n_jobs,
    }
    search = GridSearchCV(nonfat(), {"max_iter": [1, 40]}, error_score="raise", **options).fit(
        table, y
    )
    assert search.best_params_ == {"max_iter": 40}
    assert search.score(table, y) == search.best_estimator_.log_likelihood(table, y).mean()


def test_displays(air):
    plt = pytest.importorskip("matplotlib.pyplot")
    plt.switch_backend("agg")
    X = air.data.replace("station 0", "_$a^{$")
    model = nonfat(max_iter=3).fit(X, air.target)
    shown = ForecastDisplay.from_estimator(model, ("_$a^{$", "variable 1"), X, air.target)
    rows = (X["station"] == "_$a^{$") & (X["variable"] == "variable 1")
    assert_array_equal(shown.scatter_.get_offsets()[:, 1], air.target[rows])
    assert shown.curve.index[-1] > X["time"].max()
    assert_allclose(
        shown.line_.get_ydata()[0], model.predict(X[rows][:1].assign(time=X["time"].min()))
    )
    shown.figure_.canvas.draw()
    shown = TrajectoryDisplay.from_estimator(model, "station", times=model.times_)
    assert_allclose(shown.lines_[2, 1].get_ydata(), model.trajectories(0, model.times_)[0][2, :, 1])
    assert shown.axes_[0].get_legend().get_texts()[0].get_text() == r"_\$a^{\$"
    shown.figure_.canvas.draw()
    train, _ = split_entries(
        datasets.make_drifting_links(8, 9, 200, random_state=0).data, random_state=0
    )
    shown = ForecastDisplay.from_estimator(nonfat(max_iter=2).fit(train), (1, 2), train)
    assert (shown.band_, len(shown.observations)) == (None, train[1, 2].nnz)
    with pytest.raises(ValueError, match="needs an id for each of"):
        ForecastDisplay.from_estimator(model, {"station": "station 1"})
    with pytest.raises(TypeError, match="has no time"):
        TrajectoryDisplay.from_estimator(CPDecomposer(max_iter=1).fit(train), 0)
    plt.close("all")


@pytest.mark.parametrize("seed", range(3))
def test_communities_are_found_where_no_id_is_more_popular(seed):
    links = datasets.make_drifting_links(60, 20, 5000, random_state=1).data
    train, test = split_entries(links, random_state=0)
    assert NonfatTrajectory(random_state=seed, max_iter=80).fit(train).score(test) > 0.75


def test_the_start_has_not_seen_the_held_out_labels():
    rng = np.random.default_rng(0)
    X, y = rng.integers(200, size=(1000, 3)), rng.integers(2, size=1000)
    model = NonfatTrajectory(max_iter=6, random_state=0).fit(X, y)
    assert max(model.validation_scores_) < 0.03
