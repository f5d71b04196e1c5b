"""What fitted estimators promise."""

import copy
import pickle
import pickletools
from functools import partial

import joblib
import numpy as np
import pandas as pd
import pytest
import scipy.stats
import sparse
import torch
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression, PoissonRegressor, Ridge
from sklearn.metrics import d2_tweedie_score, roc_auc_score
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from conftest import every_static
from sktensor_neural import CPDecomposer, NeATDecomposer
from sktensor_neural.datasets import make_low_rank_tensor
from sktensor_neural.model_selection import sample_negatives, split_entries, to_table
from sktensor_neural.training import engines, trainer


def with_values(X, data):
    return sparse.COO(X.coords, data, X.shape)


def generated(loss, n=4000, shape=(20, 20, 20), **options):
    X = make_low_rank_tensor(shape, n, 2, loss=loss, random_state=1, **options).data
    return split_entries(X, 0.25, random_state=0)


def additive_score(loss, train, test):
    final = {"gaussian": Ridge(3), "bernoulli": LogisticRegression(alpha=1 / 0.3)}
    final["poisson"] = PoissonRegressor(alpha=3 / train.nnz)
    baseline = make_pipeline(OneHotEncoder(handle_unknown="ignore"), final[loss])
    baseline.fit(train.coords.T, train.data)
    if loss == "bernoulli":
        return roc_auc_score(test.data, baseline.decision_function(test.coords.T))
    return baseline.score(test.coords.T, test.data)


@pytest.mark.parametrize(("loss", "signal"), [("gaussian", 1), ("bernoulli", 5), ("poisson", 0.8)])
@every_static
def test_defaults_find_an_interaction(make, loss, signal):
    train, test = generated(loss, 6000, signal=signal, bias=0.5)
    assert make(loss=loss).fit(train).score(test) > additive_score(loss, train, test) + 0.1


@pytest.mark.filterwarnings("ignore:X has the fitted shape")
@pytest.mark.parametrize("loss", ["gaussian", "bernoulli", "poisson"])
@pytest.mark.parametrize(("n", "shape"), [(270, (15, 12, 10)), (4000, (400, 300, 20))])
def test_defaults_do_not_invent_one(make, loss, n, shape):
    train, test = generated(loss, n, shape, signal=0, bias=1, noise=1)
    score = make(loss=loss).fit(train).score(*to_table(test))
    assert score > additive_score(loss, train, test) - 0.04


@pytest.mark.parametrize(("scale", "shift"), [(1e-6, 0), (1e9, 0), (1, 1e9), (1e-200, 0)])
def test_the_unit_of_the_values_does_not_matter(make, values, scale, shift):
    train, test = values
    plain = make().fit(train).predict(test)
    scaled = make().fit(with_values(train, train.data * scale + shift)).predict(test)
    errors = [np.std(p - test.data) for p in (plain, (scaled - shift) / scale)]
    assert errors[1] == pytest.approx(errors[0], rel=0.3)
    assert errors[1] < 0.25 * test.data.std()


def test_the_unit_of_counts_does_not_matter(make):
    train, test = generated("poisson", bias=1, signal=0.5)
    plain = make(loss="poisson").fit(train)
    scaled = make(loss="poisson").fit(with_values(train, train.data * 1e9))
    assert scaled.score(with_values(test, test.data * 1e9)) == pytest.approx(
        plain.score(test), abs=0.03
    )
    assert plain.score(test) == pytest.approx(
        d2_tweedie_score(test.data, plain.predict(test), power=1)
    )


@pytest.mark.parametrize("loss", ["gaussian", "poisson"])
def test_an_interaction_is_found_under_far_larger_effects(make, loss):
    train, test = generated("gaussian", 6000)

    def dwarfed(X):
        return with_values(X, X.data + (1e4 if loss == "poisson" else 100 * X.coords[0]))

    error = make(loss=loss).fit(dwarfed(train)).predict(test) - dwarfed(test).data
    assert error.std() < 0.4 * test.data.std()


@pytest.mark.parametrize("data", ["gaussian", "poisson", "links"])
@pytest.mark.parametrize("fit_bias", [True, False])
def test_cp_attributes_rebuild_the_raw_score(links, data, fit_bias):
    X = links[0] if data == "links" else generated(data, 1000, (20, 20, 300), bias=1)[0]
    loss = "auto" if data == "links" else data
    model = CPDecomposer(rank=5, loss=loss, fit_bias=fit_bias, max_iter=12, random_state=0).fit(X)
    cells = np.random.default_rng(0).integers(X.shape, size=(500, 3))
    products = np.prod([factor[i] for factor, i in zip(model.factors_, cells.T, strict=True)], 0)
    biases = sum(bias[i] for bias, i in zip(model.biases_, cells.T, strict=True))
    rebuilt = model.intercept_ + biases + products @ model.weights_
    assert_allclose(rebuilt, model._raw_scores(cells), atol=1e-12)
    assert_allclose([np.linalg.norm(factor, axis=0) for factor in model.factors_], 1)
    assert_array_equal(model.weights_, np.sort(np.abs(model.weights_))[::-1])
    assert bool(np.any(biases) or model.intercept_) == fit_bias


def test_auto_leaves_out_biases_that_do_not_help(values):
    plain = generated("gaussian", noise=0.3)[0]
    assert not any(b.any() for b in CPDecomposer(rank=2, random_state=0).fit(plain).biases_)
    assert all(b.any() for b in CPDecomposer(rank=2, random_state=0).fit(values[0]).biases_)


@pytest.mark.parametrize("order", [2, 5, 16])
def test_every_model_takes_any_order(quick, order):
    X = np.random.default_rng(0).integers(4, size=(300, order))
    y = X[:, 0] + (X[:, 1] - 1.5) * (X[:, -1] - 1.5)
    assert quick(rank=2).fit(X, y).score(X, y) > 0.2


@pytest.mark.parametrize("order", [2, 4, 16])
def test_any_order(make, order):
    rng = np.random.default_rng(0)
    X = rng.integers(4, size=(1500, order))
    y = (X[:, 0] - 1.5) * (X[:, -1] - 1.5)
    score = make().fit(X[:1200], y[:1200]).score(X[1200:], y[1200:])
    if order == 16 and make.func is CPDecomposer and -0.1 < score <= 0.9:
        pytest.xfail("CP seldom finds the one pair of 120 that interacts, and stays additive")
    assert score > 0.9


@pytest.mark.parametrize(
    "options",
    [
        {"hidden_layer_sizes": (8, 8), "hidden_dropout": 0.1, "max_iter": 40},
        {"hidden_layer_sizes": 16},
        {
            "normalize": True,
            "dropout": 0.8,
            "hidden_dropout": 0.2,
            "alpha": 1e-4,
            "fit_bias": False,
        },
    ],
)
def test_neat_variants_learn(links, options):
    model = NeATDecomposer(rank=16, random_state=0, **options).fit(links[0])
    assert model.score(links[1]) > 0.8
    assert np.isfinite(model.transform(links[0][:5])).all()


@pytest.mark.parametrize(
    "options", [{}, {"hidden_layer_sizes": (8, 8)}, None], ids=["neat", "deep", "cp"]
)
def test_the_thread_count_leaves_no_trace(options, set_threads):
    X = make_low_rank_tensor((300, 200, 50), 20_000, random_state=0).data
    X, results = with_values(X, 1.0), []
    for threads in (1, 2):
        set_threads(threads)
        model = CPDecomposer() if options is None else NeATDecomposer(**options)
        model.set_params(max_iter=3, random_state=0).fit(X)
        results.append((model.decision_function(X), model.transform(X[:60]), model.loss_curve_))
        assert torch.get_num_threads() == threads
    for one, two in zip(*results, strict=True):
        assert_array_equal(one, two)


@every_static
def test_the_engine_for_gpus_fits_like_the_kernels(make, links, monkeypatch):
    options = {"rank": 4, "max_iter": 4, "batch_size": 512, "learning_rate": 0.002}
    want = make(**options).fit(links[0])
    monkeypatch.setattr(trainer, "engine_for", lambda *_: engines.TorchEngine)
    with torch.device("meta"):  # a tensor that is not given the engine's device now fails
        got = make(**options).fit(links[0])
    assert_allclose(got.loss_curve_, want.loss_curve_, rtol=1e-3)
    assert_allclose(got.predict_proba(links[1]), want.predict_proba(links[1]), atol=0.01)


def test_a_missing_gpu_is_an_error(quick, values):
    with pytest.raises(ValueError, match=r"torch sees \d+ CUDA devices"):
        quick(device="cuda:99").fit(values[0])


@every_static
def test_epochs_are_counted(make, values):
    if make.func is CPDecomposer:
        make = partial(make, solver="adam")
    exact = make(early_stopping=False, max_iter=7).fit(values[0])
    assert (exact.n_iter_, len(exact.loss_curve_), exact.validation_scores_) == (7, 7, None)
    assert exact.loss_curve_[-1] < exact.loss_curve_[0]
    for limit in (1, 2, 3, 10):
        assert make(max_iter=limit).fit(values[0]).n_iter_ <= limit
    hasty, patient = (make(n_iter_no_change=n, tol=0.05).fit(values[0]) for n in (1, 20))
    assert len(hasty.validation_scores_) < hasty.n_iter_ < patient.n_iter_ < patient.max_iter


def test_the_final_model_has_learned_from_the_held_out_entries(make):
    rng = np.random.default_rng(0)
    X = np.column_stack([np.arange(900) // 3, rng.integers(5, size=900)])
    y = rng.normal(size=300)[X[:, 0]]
    assert make(validation_fraction=0.7).fit(X, y).score(X, y) > 0.9


def test_warm_start_goes_on_from_the_last_fit(make, values):
    table, y = to_table(values[0])
    model = make(early_stopping=False, max_iter=30, warm_start=True)
    if make.func is CPDecomposer:
        model.set_params(solver="adam")
    first = model.fit(table, y).loss_curve_[0]
    # In another order, ids have other rows.
    assert model.set_params(max_iter=1).fit(table[::-1], y[::-1]).loss_curve_[0] < first / 2
    with pytest.raises(ValueError, match="warm_start=True needs the same"):
        model.set_params(rank=2).fit(table, y)


def test_progress_bar(quick, values, capsys):
    quick().fit(values[0])
    assert capsys.readouterr() == ("", "")
    quick(verbose=1).fit(values[0])
    assert "validation=" in capsys.readouterr().err


def test_sample_weights(make, quick, values):
    X = [[0, 0], [0, 0], [1, 1], [1, 0], [0, 1]] * 10
    got = make().fit(X, [0, 4, 9, 5, 6] * 10, sample_weight=[3, 1, 1, 1, 1] * 10).predict(X[:1])
    assert got == pytest.approx(1, abs=0.3)
    train, test = values
    weights = np.arange(train.nnz) % 3
    want = quick().fit(train.coords.T[weights > 0], train.data[weights > 0], weights[weights > 0])
    assert_array_equal(
        quick().fit(train, sample_weight=weights * 2.0**30).predict(test), want.predict(test)
    )
    by_slice = np.arange(20) + 1.0
    want = quick().fit(train, sample_weight=by_slice[train.coords[0]])
    assert_array_equal(quick().fit(train, sample_weight=by_slice).predict(test), want.predict(test))


@every_static
def test_alpha_shrinks(make, values):
    weak, strong = (
        make(alpha=a, early_stopping=False, max_iter=30).fit(values[0]) for a in (1e-6, 10)
    )
    assert strong.predict(values[1]).std() < 0.1 * weak.predict(values[1]).std()


@pytest.mark.parametrize("n_negatives", [1, 8])
@pytest.mark.parametrize("modes", [None, (0, 1, 2)])
def test_probabilities_are_for_even_odds(make, n_negatives, modes):
    X = with_values(make_low_rank_tensor((60, 60, 60), 6000, random_state=0).data, 1.0)
    train, test = split_entries(X, 0.2, random_state=0)
    model = make(n_negatives=n_negatives, negative_modes=modes).fit(train)
    assert model.predict_proba(test)[:, 1].mean() == pytest.approx(0.5, abs=0.03)


def test_popularity_survives_being_drawn_against(make):
    rng = np.random.default_rng(0)
    chances = rng.dirichlet(np.full(300, 0.5))
    cells = np.unique(
        np.column_stack([rng.integers(2000, size=6000), rng.choice(300, 6000, p=chances)]), axis=0
    )
    scores = (
        make().fit(cells).decision_function(np.column_stack([np.zeros(300, int), np.arange(300)]))
    )
    assert scipy.stats.spearmanr(scores, chances)[0] > 0.8


def test_an_interaction_without_evidence_is_dropped_but_still_embeds():
    train, test = generated("gaussian", 600, signal=0, bias=1, noise=1)
    model = CPDecomposer(random_state=0).fit(train)
    assert not model.weights_.any()
    assert model.score(*to_table(test)) > 0.2
    for fitted in (model, pickle.loads(pickle.dumps(model))):
        assert len(np.unique(fitted.transform(train), axis=0)) == 20


def test_negative_modes_by_name(quick, bibliography):
    by_name = quick(negative_modes=["venue", "paper"]).fit(bibliography.frame)
    by_position = quick(negative_modes=(1, -1)).fit(bibliography.frame)
    assert_array_equal(by_name.factors_[0], by_position.factors_[0])
    assert not np.allclose(by_name.factors_[0], quick().fit(bibliography.frame).factors_[0])


def test_an_unseen_id_is_predicted_as_well_as_the_other_modes_allow(make):
    rng = np.random.default_rng(0)
    X = rng.integers([200, 12, 12], size=(6000, 3))
    shared = (
        rng.normal(size=12)[X[:, 1]] * rng.normal(size=12)[X[:, 2]] + rng.normal(size=12)[X[:, 1]]
    )
    y = shared + 0.5 * rng.normal(size=200)[X[:, 0]]
    new = X[:, 0] >= 150
    with pytest.warns(UserWarning, match="no training entry"):
        predicted = make().fit(X[~new], y[~new]).predict(X[new])
    assert np.mean((predicted - y[new]) ** 2) < 1.2 * np.mean((shared[new] - y[new]) ** 2)


def test_links_are_scored_by_one_rule(make, links):
    train, test = links
    model = make().fit(train)
    non_links = sample_negatives(test, 10, exclude=train, random_state=0)
    scores = np.concatenate([model.decision_function(X) for X in (test, non_links)])
    score = model.score(test)
    assert score == pytest.approx(
        roc_auc_score(np.arange(len(scores)) < test.nnz, scores), abs=0.015
    )
    assert score == model.score(to_table(test)[0])
    assert score == model.set_params(n_negatives=5, negative_modes=[0], random_state=9).score(test)


@pytest.mark.parametrize("data", ["values", "links"])
def test_equal_halves_are_folded_in(make, data, bibliography):
    X = bibliography.data if data == "links" else generated("gaussian", 6000, (40, 15, 15))[0]
    with pytest.warns(UserWarning, match="cv=2"):
        scores = cross_val_score(make(), X, cv=2, error_score="raise")
    assert scores.min() > 0.7


@pytest.mark.parametrize("data", ["values", "links"])
def test_fold_in_treats_each_slice_alone(make, data, request):
    X = request.getfixturevalue(data)[0]
    model = make().fit(X)
    whole = model.transform(X)
    assert_array_equal(model.transform(X), whole)
    for picked in ([7], [11, 3, 7, 0]):
        assert_array_equal(model.transform(X[picked]), whole[picked])
    empty = sparse.zeros((2, *X.shape[1:]))
    assert_array_equal(model.transform(empty), model.embeddings(0, [-1, -1]))
    assert_array_equal(make().fit_transform(X), whole)


def test_fold_in_recovers_the_fitted_rows(values):
    model = CPDecomposer(rank=2, random_state=0).fit(values[0])
    assert_allclose(model.transform(values[0]), model.factors_[0], atol=0.01)


@pytest.mark.parametrize("data", ["values", "links"])
def test_saved_models_are_whole(quick, data, request, tmp_path):
    train, test = request.getfixturevalue(data)
    model = quick().fit(train)
    assert model.factors_
    joblib.dump(model, tmp_path / "model")
    saved = pickle.dumps(model)
    for loaded in (pickle.loads(saved), copy.deepcopy(model), joblib.load(tmp_path / "model", "r")):
        assert_array_equal(loaded._raw_scores(test), model._raw_scores(test))
        assert_array_equal(loaded.transform(train[:9]), model.transform(train[:9]))
        assert_array_equal(loaded.factors_[1], model.factors_[1])
        assert loaded.score(*to_table(test)) == model.score(*to_table(test))
    words = [arg for _, arg, _ in pickletools.genops(saved) if isinstance(arg, str)]
    assert [word for word in words if word.startswith(("sktensor", "torch", "pandas"))] == [
        type(model).__module__
    ]
    with pytest.raises(ValueError, match="saved in format 2"):
        quick().__setstate__({**model.__getstate__(), "format_version": 2})


def test_a_refit_replaces_everything_learned(quick, values):
    model = quick().fit(pd.DataFrame({"a": [0, 1], "b": [1, 0]}))
    assert len(model.factors_) == len(model.ids_) == len(model.biases_) == 2
    model.fit(values[0])
    assert [len(part) for part in (*model.factors_, *model.ids_, *model.biases_)] == [
        20,
        18,
        16,
    ] * 3
    assert not hasattr(model, "feature_names_in_")
    with pytest.raises(NotFittedError):
        quick().embeddings(0)


BAD_PARAMETERS = {
    "rank": [0, 2.0, True],
    "loss": ["hinge", None],
    "fit_bias": ["yes", 1],
    "alpha": [-1, np.nan, "large"],
    "learning_rate": [0, np.inf],
    "batch_size": [0, None],
    "max_iter": [0],
    "early_stopping": [None],
    "validation_fraction": [0, 1],
    "n_iter_no_change": [0],
    "tol": [-1],
    "n_negatives": [0, 1.5],
    "negative_modes": [(), (3,), "user", [0.5]],
    "handle_unknown": ["skip"],
    "warm_start": ["no"],
    "device": ["gpu", None],
    "random_state": ["seed", -1],
    "verbose": [-1],
    "hidden_layer_sizes": [(), (4, 0), None, "32"],
    "dropout": [1, -0.1],
    "hidden_dropout": [1],
    "normalize": ["l2"],
    "solver": ["sgd"],
    "checkpoint": [3],
    "shared_modes": [(0,), (0, 0), 1, [(0, 1), (1, 2)]],
    "distributed": [2],
    "non_negative": [None],
    "unstored": [0],
    "init": ["nndsvd", None, [[1]]],
    "n_init": [0],
    "batch_norm": [None],
    "n_channels": [0],
}


@every_static
def test_every_bad_parameter_is_named(make, values):
    for name in make().get_params():
        assert f"\n{name} : " in type(make()).__doc__
        for value in BAD_PARAMETERS[name]:
            with pytest.raises(ValueError, match=name):
                make(**{name: value}).fit(values[0])


def test_annealing_does_not_outlast_a_state_that_was_trusted_for_one_epoch():
    options = {"loss": "poisson", "signal": 0.4, "bias": 1, "noise": 1, "random_state": 102}
    X = make_low_rank_tensor((18, 16, 14), 4032, **options).data
    train, test = split_entries(X, 1032, random_state=2)
    model = CPDecomposer(loss="poisson", random_state=2, device="cpu").fit(train)
    assert model.score(test) > 0.4  # the additive model scores 0.42
