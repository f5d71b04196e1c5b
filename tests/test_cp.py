"""CP's solvers, constraints and starts."""

import numpy as np
import pandas as pd
import pytest
import sparse
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import nnls
from scipy.special import xlogy
from sklearn.metrics import d2_tweedie_score, r2_score

from sktensor_neural import CPDecomposer
from sktensor_neural.datasets import make_low_rank_tensor
from sktensor_neural.inspection import factor_match
from sktensor_neural.kernels.cpu import als, newton
from sktensor_neural.kernels.cpu.simd import aligned_zeros
from sktensor_neural.model_selection import split_entries, to_table
from sktensor_neural.models.interaction import row_width
from sktensor_neural.training.als.sweeps import Fibres
from sktensor_neural.training.batches import Observations


def dense_of(model):
    return np.einsum("r,ir,jr,kr->ijk", model.weights_, *model.factors_)


def planted(kind, shape=(40, 50, 60), rank=5, seed=0):
    rng = np.random.default_rng(seed)
    factors = [getattr(rng, kind)(size=(size, rank)) for size in shape]
    return factors, np.einsum("ir,jr,kr->ijk", *factors)


@pytest.fixture(scope="module")
def counts():
    rng = np.random.default_rng(0)
    factors = [rng.gamma(0.3, size=(size, 3)) for size in (30, 25, 20)]
    dense = rng.poisson(3 * np.einsum("ir,jr,kr->ijk", *factors)).astype(float)
    return factors, dense, sparse.COO.from_numpy(dense)


@pytest.mark.parametrize("rank", [1, 15, 18])
@pytest.mark.parametrize("parts", [1, 3])
def test_kernels_match_numpy(rank, parts):
    rng = np.random.default_rng(0)
    table = aligned_zeros((30, row_width(rank)))
    table[:, : rank + 1] = rng.uniform(0.2, 1, (30, rank + 1))
    rows = rng.integers([0, 10, 14, 22], [10, 13, 22, 30], (500, 4)).astype(np.int32)
    y, w = rng.random((2, 500), np.float32)
    fibres = Fibres.of(Observations(rows, y, w), 1, slice(10, 14))  # the last row has no entry
    others, before = table[np.delete(rows, 1, axis=1)].astype(float), table.astype(float)
    x = np.column_stack([others[:, :, :rank].prod(axis=1), np.ones(500)])

    out, logs = np.empty((4, 32 if rank > 16 else 16)), np.empty(4)
    unbiased = table * (np.arange(table.shape[1]) < rank)
    als.project(parts, unbiased, *fibres[:4], True, out, logs)
    rates = (x[:, :rank] * before[rows[:, 1], :rank]).sum(axis=1)
    owner = rows[:, 1] == np.arange(10, 14)[:, None]
    assert_allclose(out[:, :rank], owner * (y / rates) @ x[:, :rank], rtol=1e-5)
    assert_allclose(logs, owner @ (y * np.log(rates)), rtol=1e-4)

    rules = aligned_zeros((5, table.shape[1]))
    rules[als.IS_COMPONENT, :rank] = rules[als.IS_BIAS, rank] = 1
    rules[als.CENTRE], rules[als.RIDGE], rules[als.BLUR] = 0.3, 2, 0.01
    scratch = [
        aligned_zeros((parts, *s, table.shape[1])) for s in ((4, als.BLOCK), table.shape[1:])
    ]
    outputs = (np.zeros_like(table), np.zeros(30))
    als.solve_rows(parts, table, *fibres, 0.5, rules, rank + 1, 0, *scratch, *outputs)
    left = y - 0.5 - others[:, :, rank].sum(axis=1)
    for row, weights in enumerate(owner * w, 10):
        gram = x.T * weights @ x + np.eye(rank + 1) * (2 + 0.01 * weights.sum())
        assert_allclose(
            table[row, : rank + 1], np.linalg.solve(gram, x.T * weights @ left + 0.6), atol=2e-3
        )
        assert_allclose(
            outputs[1][row], weights @ (x @ before[row, : rank + 1] - left) ** 2, rtol=1e-4
        )


def test_the_bounded_solver_matches_scipy():
    rng = np.random.default_rng(0)
    a, b = rng.normal(size=(60, 18)), rng.normal(size=60)
    hessians, gradients, rows = (aligned_zeros(s) for s in ((1, 32, 32), (1, 32), (1, 32)))
    hessians[0, :18, :18], gradients[0, :18] = np.triu(a.T @ a), -a.T @ b
    newton.solve(1, 18, 18, hessians, gradients, rows)
    assert_allclose(rows[0, :18], nnls(a, b)[0], atol=3e-3)


@pytest.mark.parametrize("kind", ["normal", "uniform"])
@pytest.mark.parametrize("seed", range(3))
def test_defaults_recover_a_noiseless_tensor_from_a_tenth(kind, seed):
    factors, X = planted(kind, seed=seed)
    held = np.random.default_rng(9).random(X.shape) > 0.1
    model = CPDecomposer(rank=5, random_state=seed).fit(np.where(held, np.nan, X))
    assert model.solver_ == "als"
    assert np.linalg.norm(model.predict(np.argwhere(held)) - X[held]) < 1e-3 * np.linalg.norm(
        X[held]
    )
    assert factor_match(model, factors).score > 0.99
    assert model.n_iter_ < 200


def test_auto_takes_adam_for_sparse_values_and_other_losses(links):
    X = make_low_rank_tensor((200, 150, 100), 3000, random_state=0).data
    assert [CPDecomposer(max_iter=2).fit(data).solver_ for data in (X, links[0])] == ["adam"] * 2


def test_als_on_scarce_entries_is_no_worse_than_the_biases():
    X = make_low_rank_tensor((100, 80, 60), 2500, 3, bias=1, noise=1, random_state=0).data
    train, test = split_entries(X, 0.2, random_state=0)
    als_score, adam_score = (
        CPDecomposer(solver=solver, random_state=0).fit(train).score(*to_table(test))
        for solver in ("als", "adam")
    )
    assert als_score > adam_score - 0.02


@pytest.mark.parametrize("options", [{}, {"non_negative": True}, {"unstored": "zero"}])
def test_threads_leave_no_trace_in_als(options, set_threads):
    X, results = planted("uniform", (30, 30, 30))[1], []
    for threads in (1, 2):
        set_threads(threads)
        results.append(
            CPDecomposer(rank=4, max_iter=9, random_state=0, **options).fit(X).predict(X)
        )
    assert_array_equal(*results)


@pytest.mark.parametrize("solver", ["als", "adam"])
def test_case_06_the_error_is_that_of_predict_on_the_observed_cells(solver):
    X = np.random.default_rng(0).normal(size=(6, 5, 4))
    X.flat[::2] = np.nan
    model = CPDecomposer(rank=2, solver=solver, random_state=0).fit(X)
    assert model.reconstruction_err_ == pytest.approx(
        np.linalg.norm(model.predict(X) - X[~np.isnan(X)])
    )


@pytest.mark.parametrize("options", [{}, {"solver": "adam"}, {"unstored": "zero"}])
def test_case_15_non_negative_factors_rebuild_predict(options):
    X = planted("uniform", (5, 5, 5), 3)[1]
    model = CPDecomposer(rank=3, non_negative=True, random_state=0, **options).fit(X)
    assert min(array.min() for array in (*model.factors_, model.weights_, model.transform(X))) >= 0
    assert_allclose(dense_of(model).ravel(), model.predict(X), atol=1e-9)
    assert_allclose([np.linalg.norm(factor, axis=0) for factor in model.factors_], 1)
    assert model.score(X) > 0.95


@pytest.mark.parametrize("loss", ["bernoulli", "poisson", "softmax"])
def test_non_negative_under_the_other_losses(loss, links, counts):
    train, test = split_entries(counts[1], 0.2, random_state=0) if loss == "poisson" else links
    model = CPDecomposer(rank=8, loss=loss, non_negative=True, random_state=0).fit(train)
    assert model.score(test) > (0.5 if loss == "poisson" else 0.8)
    assert not any(map(np.any, model.biases_))
    folded = model.transform(test[:10])
    model.partial_fit(test)
    assert min(array.min() for array in (*model.factors_, model.weights_, folded)) >= 0


@pytest.mark.parametrize("non_negative", [False, True])
def test_unstored_zeros_are_least_squares_on_every_cell(counts, non_negative):
    _, dense, X = counts
    model = CPDecomposer(
        rank=3, unstored="zero", non_negative=non_negative, tol=1e-6, random_state=0
    )
    residual = dense - dense_of(model.fit(X))
    assert model.reconstruction_err_ == pytest.approx(np.linalg.norm(residual), rel=1e-5)
    stored = CPDecomposer(
        rank=3, fit_bias=False, non_negative=non_negative, alpha=0, random_state=0
    )
    assert model.reconstruction_err_ == pytest.approx(
        stored.fit(dense).reconstruction_err_, rel=2e-3
    )
    assert_allclose(model.transform(X), model.factors_[0], atol=2e-3)
    for part in (slice(None), slice(9)):  # the second is folded in
        want = r2_score(dense[part].ravel(), dense_of(model)[part].ravel())
        assert model.score(X[part]) == pytest.approx(want, abs=1e-3)
    assert (model.intercept_, model.predict([[99, 0, 0]])[0]) == (0, 0)


def test_unstored_zeros_under_poisson(counts):
    factors, dense, X = counts
    model = CPDecomposer(rank=3, loss="poisson", unstored="zero", random_state=0).fit(X)
    rates = dense_of(model)
    assert factor_match(model, factors).score > 0.97
    assert rates.sum() == pytest.approx(dense.sum(), rel=1e-4)
    assert_allclose(model.predict(X), rates[tuple(X.coords)])
    deviance = (rates - dense + xlogy(dense, dense) - xlogy(dense, rates)).sum()
    assert model.loss_curve_[-1] == pytest.approx(deviance / dense.sum(), rel=1e-3)
    assert_allclose(model.transform(X), model.factors_[0], atol=5e-3)
    want = d2_tweedie_score(dense.ravel(), rates.ravel() + 1e-30, power=1)
    assert model.score(X) == pytest.approx(want, abs=1e-5)

    events = pd.DataFrame(X.coords.T.repeat(X.data.astype(int), axis=0))
    counted = CPDecomposer(rank=3, loss="poisson", unstored="zero", random_state=0).fit(events)
    assert_array_equal(counted.predict(X), model.predict(X))
    twin = model.fold_in(events[events[0] == 7].replace({0: {7: 30}})).factors_[0]
    assert_allclose(twin[30], twin[7], atol=5e-3)


def test_links_as_zeros_and_ones_are_scored_by_auc(links):
    model = CPDecomposer(rank=8, unstored="zero", random_state=0).fit(links[0])
    assert model.loss_ == "gaussian"
    assert 0.7 < model.score(links[1]) == model.score(to_table(links[1])[0])


@pytest.mark.parametrize(
    ("options", "X", "arguments", "message"),
    [
        ({"solver": "adam"}, None, {}, "does not go with solver='adam'"),
        ({"loss": "bernoulli"}, None, {}, "does not go with loss='bernoulli'"),
        ({"fit_bias": True}, None, {}, "does not go with fit_bias=True"),
        ({"shared_modes": (0, 1)}, None, {}, "does not go with shared_modes"),
        ({}, None, {"sample_weight": [1, 2]}, "sample_weight does not go with"),
        ({}, np.array([[[1, np.nan]]]), {}, "X holds NaN"),
        ({}, sparse.COO([[0, 1], [0, 1]], [1, np.nan], (2, 2)), {}, "NaN in its entry 1"),
        ({}, [[0, 1], [1, 1], [0, 1]], {"y": [1, 2, 3]}, "Rows 0 and 2 are the same cell"),
        ({"unstored": "missing", "solver": "als"}, None, {}, "under Gaussian loss only"),
    ],
)
def test_what_does_not_go_together_is_named(options, X, arguments, message):
    with pytest.raises(ValueError, match=message):
        CPDecomposer(**{"unstored": "zero"} | options).fit(
            np.ones((2, 2, 2)) if X is None else X, **arguments
        )


def test_unstored_zeros_cannot_come_in_pieces(counts):
    with pytest.raises(ValueError, match="partial_fit does not go with"):
        CPDecomposer(unstored="zero").partial_fit(counts[2])


@pytest.mark.parametrize(
    "options", [{}, {"solver": "adam", "learning_rate": 1e-4}, {"unstored": "zero"}]
)
def test_given_factors_are_where_a_fit_starts(options):
    factors, X = planted("normal", (9, 8, 7), 3)
    for init in (factors, (np.full(3, 2.0), [factors[0] / 2, *factors[1:]])):
        model = CPDecomposer(rank=3, init=init, max_iter=1, fit_bias=False, **options).fit(X)
        assert model.score(X) > 0.999
    with pytest.raises(ValueError, match=r"init has matrices of the shapes .* need \[\(9, 4\)"):
        CPDecomposer(rank=4, init=factors, **options).fit(X)
    with pytest.raises(ValueError, match="init has negative elements"):
        CPDecomposer(rank=3, init=factors, non_negative=True, **options).fit(X)


@pytest.mark.parametrize("options", [{}, {"solver": "adam"}, {"unstored": "zero"}])
def test_an_svd_start_works_past_a_modes_size(options):
    X = planted("normal", (12, 11, 2), 3)[1]
    first, second = (
        CPDecomposer(rank=4, init="svd", random_state=0, **options).fit(X) for _ in "ab"
    )
    assert first.score(X) > 0.95
    assert_array_equal(first.factors_[0], second.factors_[0])


@pytest.mark.parametrize(
    "options", [{"solver": "adam", "early_stopping": False}, {"unstored": "zero"}]
)
def test_restarts_keep_the_least_loss(options, counts):
    def loss(seed, n_init):
        model = CPDecomposer(
            rank=2, loss="gaussian", max_iter=2, n_init=n_init, random_state=seed, **options
        )
        return model.fit(counts[2]).loss_curve_[-1]

    gains = [loss(seed, 1) - loss(seed, 4) for seed in range(4)]
    assert min(gains) >= 0 < max(gains)


@pytest.mark.parametrize(
    "options", [{}, {"unstored": "zero"}, {"unstored": "zero", "loss": "poisson"}]
)
def test_als_goes_on_from_a_warm_start(options, counts):
    model = CPDecomposer(rank=3, random_state=0, warm_start=True, **options).fit(counts[1])
    before = model.reconstruction_err_
    assert model.set_params(max_iter=2).fit(counts[1]).reconstruction_err_ < 1.02 * before


@pytest.mark.parametrize(
    "options", [{"solver": "als"}, {"unstored": "zero"}, {"unstored": "zero", "non_negative": True}]
)
@pytest.mark.parametrize("init", ["random", "svd"])
def test_case_14_degenerate_problems_stay_finite_under_als(options, init):
    few = make_low_rank_tensor((10, 10, 2), 10, random_state=0).data
    for rank, X in ((15, few), (2, np.full((5, 5, 5), 3.7)), (2, np.zeros((3, 3, 3)))):
        model = CPDecomposer(rank=rank, init=init, loss="gaussian", random_state=0, **options).fit(
            X
        )
        assert all(
            np.isfinite(a).all() for a in (*model.factors_, model.predict(X), model.transform(X))
        )
        if rank == 2:
            assert_allclose(model.predict(X), X.ravel(), atol=1e-3)
