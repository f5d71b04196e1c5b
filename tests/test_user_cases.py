"""Traps that users of other tensor and recommender libraries have fallen into."""

import random
import tracemalloc
from functools import partial

import numpy as np
import pandas as pd
import pytest
import sparse
import torch
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import r2_score
from sklearn.model_selection import GridSearchCV, ShuffleSplit

from conftest import every_static
from sktensor_neural import CPDecomposer
from sktensor_neural.datasets import make_low_rank_tensor
from sktensor_neural.metrics import hits_at_k, rank_entries
from sktensor_neural.model_selection import sample_negatives, split_entries, to_table

pytestmark = every_static


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_01_unstored_cells_are_not_zeros(make, rng):
    stored = rng.random((10, 10, 10)) < 0.3
    X = sparse.COO(np.nonzero(stored), rng.normal(5, 0.1, stored.sum()), stored.shape)
    assert_allclose(make().fit(X).predict(np.argwhere(~stored)), 5, atol=0.2)


def test_02_nan_is_missing(make, rng):
    dense = rng.normal(size=(4, 3, 2))
    dense.flat[rng.choice(24, 5, replace=False)] = np.nan
    cells = np.argwhere(np.ones(dense.shape))
    observed = sparse.COO.from_numpy(dense, fill_value=np.nan)
    with_nans = sparse.COO(cells.T, dense.ravel(), dense.shape)
    assert (observed.nnz, with_nans.nnz) == (19, 24)
    want = make().fit(observed).predict(cells)
    assert np.isfinite(want).all()
    assert_array_equal(make().fit(dense).predict(cells), want)
    assert_array_equal(make().fit(with_nans).predict(with_nans), want)


def test_03_stored_zeros_are_observations(make, rng):
    coords = np.unravel_index(np.sort(rng.choice(36, 12, replace=False)), (4, 3, 3))
    labels = rng.permutation([0.0, 1.0] * 6)
    X = sparse.COO(coords, labels, (4, 3, 3))
    chances = make().fit(X).predict_proba(X)[:, 1]
    assert chances[labels == 0].mean() < chances[labels == 1].mean() - 0.05
    changed = labels.copy()
    changed[np.argmin(labels)] = 1
    after = make().fit(sparse.COO(coords, changed, X.shape)).predict_proba(X)[:, 1]
    assert after[np.argmin(labels)] > chances[np.argmin(labels)]


def test_04_repeated_rows_are_not_summed(make):
    X = [[0, 0], [0, 0], [0, 1], [1, 0], [1, 1]]
    assert make().fit(X, [0.5, 0.5, 0.4, 0.6, 0.5]).predict([[0, 0]]) == pytest.approx(
        0.5, abs=0.05
    )
    assert make().fit(X[:2], [0.5, 0.5]).predict([[0, 0]]) == pytest.approx(0.5)


def test_05_only_ones_means_links(make):
    inside = np.kron(np.eye(2), np.ones((10, 10)))[:, :, None].repeat(2, axis=2)
    X = sparse.COO.from_numpy(inside)
    assert not inside[tuple(sample_negatives(X, random_state=0).coords)].any()
    train, test = split_entries(X, 0.1, random_state=0)
    model = make().fit(train)
    outside = model.decision_function(np.argwhere(inside == 0))
    assert model.decision_function(test).min() > outside.max()
    # The model is perfect, so no link, from training or held out, may be drawn against it.
    assert model.score(test) == 1.0


def test_06_score_counts_observed_cells_only(make, rng):
    dense = rng.normal(size=(6, 5, 4)) + 3 * rng.normal(size=(6, 1, 1))
    dense.flat[rng.choice(120, 60, replace=False)] = np.nan
    model = make().fit(dense)
    want = r2_score(dense[~np.isnan(dense)], model.predict(dense))
    assert model.score(dense) == pytest.approx(want)


@pytest.mark.filterwarnings("ignore:X has the fitted shape")
@pytest.mark.parametrize("as_links", [False, True])
def test_07_large_shapes_are_never_densified(make, rng, as_links):
    shape = (15_000, 15_000, 10_000)
    X = sparse.COO(
        rng.integers(shape, size=(1000, 3)).T, 1.0 if as_links else rng.random(1000), shape
    )

    def run():
        model = make(rank=8, max_iter=10).fit(X)
        assert model.transform(X).shape == (15_000, 8)
        assert model.predict(X).shape == (1000,)

    run()
    tracemalloc.start()
    run()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 200e6


def test_08_more_cells_than_int64_holds(quick, rng):
    table = pd.DataFrame({name: rng.permutation(10_000) for name in "abcde"})
    train, test = split_entries(table, 0.2, random_state=0)
    assert (len(train), len(test)) == (8000, 2000)
    non_links = sample_negatives(table, random_state=0)
    assert len(non_links) == 10_000
    assert non_links.merge(table).empty
    assert np.isfinite(quick().fit(table).predict_proba(non_links)).all()


def test_09_ids_of_another_kind_and_unknown_ids(make):
    X = pd.DataFrame({"user": list("112233"), "item": list("ababab")})
    model = make().fit(X, [1.0, 1.2, 2.0, 2.2, 6.0, 6.2])
    with pytest.raises(ValueError, match=r"'user' holds integers .* fitted on strings"):
        model.predict(pd.DataFrame({"user": [1], "item": ["a"]}))
    queries = pd.DataFrame({"user": list("12398"), "item": "a"})
    *known, nine, eight = model.predict(queries)
    assert nine == eight
    assert min(known) < nine < max(known)
    assert nine not in known
    with pytest.raises(ValueError, match=r"'user' has the id '9' in row 3"):
        model.set_params(handle_unknown="error").predict(queries)


def test_10_ids_are_mapped_once(make):
    X = pd.DataFrame({"user": list("abc"), "item": [1, 2, 1]})
    model = make().fit(X, [1.0, 2.0, 4.0])
    assert model.predict(X[2:])[0] == model.predict(X)[2] == model.predict(X[::-1])[0]


def _rank_two_slices(rng):
    dense = np.einsum("ir,jr,kr->ijk", *(rng.normal(size=(n, 2)) for n in (22, 6, 5)))
    return dense[:20], dense[[20, 4, 21]]


def test_11_transform_changes_nothing(make, rng):
    dense, new = _rank_two_slices(rng)
    model = make(rank=2).fit(dense)
    factors, before = [model.embeddings(mode) for mode in range(3)], new.copy()
    assert model.transform(new).shape == (3, 2)
    assert_array_equal(new, before)
    for mode, factor in enumerate(factors):
        assert_array_equal(model.embeddings(mode), factor)


@pytest.mark.parametrize("fit_bias", ["auto", False])
def test_11_folded_in_slices_reconstruct(rng, fit_bias):
    dense, new = _rank_two_slices(rng)
    model = CPDecomposer(rank=2, fit_bias=fit_bias, random_state=0).fit(dense)
    rebuilt = np.einsum(
        "r,ir,jr,kr->ijk", model.weights_, model.transform(new), *model.factors_[1:]
    )
    assert np.linalg.norm(rebuilt - new) < 0.02 * np.linalg.norm(new)


def test_12_partial_fit_grows_the_modes(make):
    model = make().fit([["b", 1], ["c", 2], ["d", 1], ["b", 2]], [1.0, 2.0, 3.0, 4.0])
    model.partial_fit([["a", 1], ["c", 0]], [5.0, 2.5])
    assert [ids.tolist() for ids in model.ids_] == [["b", "c", "d", "a"], [1, 2, 0]]
    assert [len(factor) for factor in model.factors_] == [4, 3]
    assert np.isfinite(model.set_params(handle_unknown="error").predict([["a", 0]])).all()


@pytest.mark.parametrize("y", [None, np.arange(20.0)])
def test_13_no_entity_occurs_twice(make, y):
    table = pd.DataFrame({name: [f"{name}{i}" for i in range(20)] for name in "hrt"})
    train, test = split_entries(table, 0.2, random_state=0)
    y_train, y_test = (None, None) if y is None else (y[train.index], y[test.index])
    model = make().fit(train, y_train)
    with pytest.warns(UserWarning, match="100% of the rows have an id with no training entry"):
        assert np.isfinite(model.score(test, y_test))
    assert np.ptp(model._raw_scores(test)) == 0


def test_14_degenerate_problems_stay_finite(make):
    few = make_low_rank_tensor((10, 10, 2), 10, random_state=0).data
    model = make(rank=15).fit(few)
    assert all(np.isfinite(part).all() for part in (*model.factors_, model.predict(few)))
    assert np.isfinite(model.transform(few)).all()
    constant = np.full((5, 5, 5), 3.7)
    model = make(rank=2).fit(constant)
    assert_allclose(model.predict(constant), 3.7)
    assert all(np.isfinite(part).all() for part in (*model.factors_, model.transform(constant)))


@pytest.mark.parametrize("loss", ["gaussian", "poisson", "bernoulli"])
@pytest.mark.parametrize("early_stopping", [False, True])
def test_14_a_huge_learning_rate_is_named(make, loss, early_stopping):
    if make.func is CPDecomposer:
        make = partial(make, solver="adam")
    X = make_low_rank_tensor(n_entries=500, loss=loss, random_state=0).data
    with pytest.raises(ValueError, match="Lower learning_rate"):
        make(loss=loss, learning_rate=1e6, early_stopping=early_stopping).fit(X)


def test_16_global_seeds_neither_matter_nor_move(quick, links):
    results = []
    for seed in (1, 2):
        for set_seed in (random.seed, np.random.seed, torch.manual_seed):
            set_seed(seed)
        state = torch.get_rng_state()
        results.append(quick().fit(links[0]).factors_[0])
        assert torch.equal(torch.get_rng_state(), state)
    assert_array_equal(*results)
    assert not np.allclose(quick(random_state=1).fit(links[0]).factors_[0], results[0])


def _rank_search(make, n_jobs):
    table, y = to_table(make_low_rank_tensor((20, 20, 20), 4000, 3, random_state=0).data)
    folds = ShuffleSplit(1, test_size=0.25, random_state=0)
    search = GridSearchCV(
        make(max_iter=100, batch_size=256),
        {"rank": [1, 3, 8]},
        cv=folds,
        refit=False,
        n_jobs=n_jobs,
        error_score="raise",
    )
    return search.fit(table, y).cv_results_["mean_test_score"]


def test_17_top_k_leaves_out_what_was_seen(make, rng):
    cells = np.argwhere(np.ones((6, 10)))
    model = make().fit(cells, rng.normal(size=60))
    scores = model.predict(cells[:10])
    order = np.argsort(-scores)
    top = model.top_k([0], 1, k=4, exclude=cells[order[[0, 1, 2, 5]]])
    assert_array_equal(top["id"], order[[3, 4, 6, 7]])
    assert_array_equal(top["score"], scores[top["id"]])


def test_18_ties_give_no_free_hit_and_known_links_no_penalty(make, rng):
    cells = np.argwhere(np.ones((3, 100)))
    flat = make().fit(cells, np.full(300, 2.0))
    assert hits_at_k(flat, cells, mode=1, exclude=None, k=1) == 0.01
    model = make(max_iter=5).fit(cells, rng.normal(size=300))
    order = np.argsort(-model.predict(cells[:100]))
    for exclude, rank in ((None, 4), (cells[order[:3]], 1)):
        ranks = rank_entries(model, cells[order[3:4]], mode=1, exclude=exclude)
        assert ranks[["best", "worst"]].to_numpy().tolist() == [[rank, rank]]


def test_22_23_searches_find_the_rank_and_repeat(make):
    scores = _rank_search(make, n_jobs=2)
    assert scores[1] > scores[0] + 0.1
    torch.set_default_dtype(torch.float64)
    try:
        assert_array_equal(_rank_search(make, n_jobs=1), scores)
        assert torch.get_default_dtype() == torch.float64
    finally:
        torch.set_default_dtype(torch.float32)
