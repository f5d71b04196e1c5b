"""``top_k``, the softmax loss and the ranking metrics."""

import pickle

import numpy as np
import pandas as pd
import pytest
import sparse
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import is_classifier, is_regressor
from sklearn.metrics import ndcg_score
from sklearn.model_selection import GridSearchCV, KFold

from conftest import every_static
from sktensor_neural import CPDecomposer, NeATDecomposer, metrics
from sktensor_neural.datasets import fetch_movielens
from sktensor_neural.model_selection import to_table
from sktensor_neural.training import candidates, engines, trainer

MODELS = {
    "cp": lambda: CPDecomposer(rank=19),
    "neat": lambda: NeATDecomposer(rank=5, hidden_layer_sizes=7),
    "normalized": lambda: NeATDecomposer(rank=3, normalize=True),
    "deep": lambda: NeATDecomposer(rank=3, hidden_layer_sizes=(4, 4)),
}


def all_scores(model, shape):
    return model._raw_scores(np.argwhere(np.ones(shape))).reshape(shape)


@pytest.mark.parametrize("name", MODELS)
def test_top_k_is_the_best_of_all_cells(name, values, monkeypatch):
    monkeypatch.setattr(candidates, "_MOST_QUERIES", 50)
    monkeypatch.setattr(candidates, "_CELLS", 17)
    train = values[0]
    model = MODELS[name]().set_params(max_iter=4, early_stopping=False, random_state=0).fit(train)
    scores = all_scores(model, train.shape)
    scores[tuple(train.coords)] = -np.inf
    for mode in range(3):
        by_query = np.moveaxis(scores, mode, -1)
        queries = np.argwhere(np.ones(by_query.shape[:2]))[::3]
        by_query = by_query[tuple(queries.T)]
        order = np.argsort(-by_query, kind="stable")[:, :9]
        best = np.take_along_axis(by_query, order, 1)
        top = model.top_k(queries, mode, k=9, exclude=train)
        assert list(top) == ["query", "id", "score"]
        assert_array_equal(top["query"], np.nonzero(np.isfinite(best))[0])
        assert_array_equal(top["id"], order[np.isfinite(best)])
        assert_allclose(top["score"], best[np.isfinite(best)], rtol=1e-12)


@every_static
def test_top_k_among_many_candidates(make, links):
    model = make(max_iter=5).fit(links[0])
    scores = model.decision_function([[7, paper, 3] for paper in range(1000)])
    for k in (1, 70, 5000):
        top = model.top_k([[7, 3]], 1, k)
        assert_allclose(top["score"], np.sort(scores)[::-1][:k], atol=1e-5)
        assert_array_equal(top["score"], scores[top["id"]])


@pytest.fixture
def shop(quick):
    rows = [(u, i, d) for u in "abc" for i in "vwxyz" for d in (1, 2)]
    table = pd.DataFrame(rows, columns=["user", "item", "day"])
    return quick().fit(table, np.random.default_rng(0).normal(size=len(table)))


def listed(top):
    return ["".join(sorted(ids)) for _, ids in top.groupby("query")["id"]]


def test_exclusions_match_on_the_columns_they_have(shop):
    queries = pd.DataFrame({"day": [1, 2, 1, 1, 1], "user": list("aabpq")}, index=[9, 9, 4, 1, 0])
    known = pd.DataFrame({"item": list("vvwx?"), "day": [1, 1, 2, 1, 1], "user": list("aaapa")})
    for exclude, want in [
        (None, ["vwxyz"] * 5),
        (known[:0], ["vwxyz"] * 5),
        (known.assign(stars=3), ["wxyz", "vxyz", "vwxyz", "vwyz", "vwxyz"]),
        (known[["user", "item", "day"]].to_numpy(), ["wxyz", "vxyz", "vwxyz", "vwyz", "vwxyz"]),
        (known[["item", "user"]].astype("category"), ["xyz", "xyz", "vwxyz", "vwyz", "vwxyz"]),
        (known[["item"]], ["yz"] * 5),
    ]:
        assert listed(shop.top_k(queries, "item", exclude=exclude)) == want
    assert shop.top_k(queries, "item", exclude=pd.DataFrame({"item": list("vwxyz")})).empty
    assert shop.top_k(queries[:0], "item", exclude=known).empty


def test_top_k_names_bad_input(shop):
    queries = pd.DataFrame({"user": ["a"], "day": [1]})
    for arguments, message in [
        ((queries, "film"), "mode takes a position"),
        ((queries, "item", 0), "'k'"),
        ((queries[["user"]], "item"), r"needs the columns \['user', 'day'\]"),
        (([["a"]], "item"), "a column for each"),
        ((queries.assign(day="1"), "item"), "holds strings"),
        ((queries, "item", 3, queries), "needs the column 'item'"),
        ((queries, "item", 3, pd.DataFrame({"usr": ["a"], "item": ["v"]})), "but has"),
        ((queries, "item", 3, pd.DataFrame({"user": [1], "item": ["v"]})), "holds integers"),
        ((queries, "item", 3, [["a", "v"]]), "needs all 3 modes"),
    ]:
        with pytest.raises(ValueError, match=message):
            shop.top_k(*arguments)
    with pytest.raises(ValueError, match="no training entry"):
        shop.set_params(handle_unknown="error").top_k([["new", 1]], "item")


def test_ids_without_entries_tie_in_their_order(quick):
    X = sparse.COO([[0, 0, 1], [3, 20, 3]], [1.0, 2.5, 4.0], (2, 40))
    model = quick().fit(X)
    assert model.top_k([0], 1, k=3, exclude=X)["id"].tolist() == [0, 1, 2]
    assert set(model.set_params(handle_unknown="error").top_k([0], 1)["id"]) == {3, 20}


def test_top_k_sees_later_ids(shop):
    shop.top_k([["a", 1]], "item")
    shop.partial_fit([["a", "new", 1]] * 9, [50.0] * 9)
    assert shop.top_k([["a", 1]], "item", k=1)["id"].tolist() == ["new"]


def test_softmax_ranks_and_gives_no_probabilities(make, links):
    train, test = links
    model = make(loss="softmax", negative_modes=[0], n_negatives=5).fit(train)
    assert not hasattr(model, "predict_proba")
    assert not is_classifier(model)
    assert not is_regressor(model)
    assert_array_equal(model.predict(test), model.decision_function(test))
    counts = np.bincount(train.coords[0], minlength=240)
    popular = metrics.ranking_metrics_from_scores(
        np.tile(counts, (test.nnz, 1)), np.eye(240)[test.coords[0]], exclude=None
    )
    assert metrics.mean_reciprocal_rank(model, test, mode=0, exclude=train) > 2 * popular["mrr"]
    loaded = pickle.loads(pickle.dumps(model))
    assert_array_equal(loaded.transform(train[[5, 2]]), model.transform(train[:6])[[5, 2]])
    assert loaded.score(test) == model.score(test) > 0.6
    with pytest.raises(ValueError, match="ranks links"):
        model.fit([[0, 0], [1, 1]], [0, 1])


def test_the_softmax_kernel_trains_like_torch(make, links, monkeypatch):
    options = {"rank": 4, "max_iter": 3, "batch_size": 700, "learning_rate": 0.002}
    want = make(loss="softmax", n_negatives=6, **options).fit(links[0])
    monkeypatch.setattr(trainer, "engine_for", lambda *_: engines.TorchEngine)
    got = make(loss="softmax", n_negatives=6, **options).fit(links[0])
    assert_allclose(got.loss_curve_, want.loss_curve_, rtol=1e-3)
    assert_allclose(got.predict(links[1]), want.predict(links[1]), atol=0.03)


def test_metrics_agree_with_plain_ones(make, links):
    train, test = links
    model = make(max_iter=5).fit(train)
    pairs, query = np.unique(test.coords[[0, 2]].T, axis=0, return_inverse=True)
    cells = np.insert(pairs.repeat(1000, axis=0), 1, np.tile(np.arange(1000), len(pairs)), axis=1)
    scores = model.decision_function(cells).reshape(-1, 1000)
    relevant = np.zeros(scores.shape, bool)
    relevant[query, test.coords[1]] = True
    for known in (None, train, train + test):
        mask = None if known is None else known.todense()[pairs[:, 0], :, pairs[:, 1]]
        want = metrics.ranking_metrics_from_scores(scores, relevant, exclude=mask, k=50)
        got = metrics.ranking_metrics(model, test, mode=1, exclude=known, k=50)
        assert got == pytest.approx(want, rel=1e-3)
    allowed = np.where((mask == 0) | relevant, scores, -1e9)
    assert metrics.ndcg_at_k(model, test, mode=1, exclude=known, k=50) == pytest.approx(
        ndcg_score(relevant, allowed, k=50), rel=1e-3
    )


def test_ties_get_the_mean_over_their_orders():
    scores, relevant = [[2, 1, 1, 1, 0]], [[0, 1, 0, 0, 0]]
    assert metrics.ranking_metrics_from_scores(
        scores, relevant, exclude=None, k=3
    ) == pytest.approx(
        {
            "mrr": (1 / 2 + 1 / 3 + 1 / 4) / 3,
            "hits": 2 / 3,
            "ndcg": ndcg_score(relevant, scores, k=3),
        }
    )


def test_an_id_that_cannot_be_returned_is_a_miss(shop):
    best = shop.top_k([["a", 1]], "item", k=1)["id"][0]
    X = [["a", best, 1], ["a", "new", 1]]
    assert metrics.rank_entries(shop, X, mode="item", exclude=X)["best"].tolist() == [1, np.inf]
    assert metrics.ranking_metrics(shop, X + X, mode="item", exclude=None) == pytest.approx(
        {"mrr": 0.5, "hits": 0.5, "ndcg": 1 / (1 + 1 / np.log2(3))}
    )


def test_only_positive_labels_are_ranked(quick, links):
    table, y = to_table(links[1], n_negatives=1)
    model = quick().fit(links[0])
    ranks = metrics.rank_entries(model, table, y, mode=0, exclude=None)
    assert_array_equal(ranks.index, np.flatnonzero(y))
    with pytest.raises(ValueError, match="nothing to rank"):
        metrics.hits_at_k(model, table[y == 0], y[y == 0], mode=0, exclude=None)


def test_scorers_drive_a_search(bibliography):
    table = bibliography.frame
    scoring = metrics.make_ranking_scorer("all", mode="author", exclude=table[["author", "paper"]])
    search = GridSearchCV(
        NeATDecomposer(early_stopping=False, random_state=0),
        {"max_iter": [1, 20]},
        scoring=pickle.loads(pickle.dumps(scoring)),
        refit="mrr",
        cv=KFold(3, shuffle=True, random_state=0),
        error_score="raise",
    ).fit(table)
    assert search.best_params_ == {"max_iter": 20}
    for name in ("mrr", "hits", "ndcg"):
        scorer = metrics.make_ranking_scorer(
            name, mode="author", exclude=table[["author", "paper"]]
        )
        assert scorer(search, table[:50]) == scoring(search, table[:50])[name]


def test_movielens_is_ranked_better_than_by_popularity(real):
    data = real(fetch_movielens)
    model, seen = (
        CPDecomposer(random_state=0).fit(data.train),
        pd.DataFrame(data.train.coords[:2].T),
    )
    assert metrics.mean_reciprocal_rank(model, data.test, mode=1, exclude=seen) > 1.2 * 0.0235
