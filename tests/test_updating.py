"""``fold_in``, ``partial_fit`` and ``impute``."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import sparse
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import NotFittedError

from sktensor_neural import CPDecomposer, NeATDecomposer
from sktensor_neural.datasets import fetch_movielens
from sktensor_neural.model_selection import split_entries, to_table
from sktensor_neural.training import batches, engines, further, trainer

MODES = ["user", "item", "place"]


def named(X):
    """Return a tensor's entries with string ids and a shuffled index, and its values."""
    order = np.random.default_rng(0).permutation(X.nnz)
    table = pd.DataFrame(X.coords.T, columns=MODES).astype(str).radd("#")
    return table.iloc[order], X.data[order]


def error(model, X, y):
    return np.sqrt(np.mean((model.predict(X) - y) ** 2))


@pytest.mark.parametrize("mode", MODES)
def test_fold_in_learns_new_ids_of_any_mode(make, values, mode):
    (X, y), (test, truth) = map(named, values)
    new, asked = (table[mode].isin(["#1", "#12", "#7"]).to_numpy() for table in (X, test))
    model = make().fit(X[~new], y[~new])
    saved, k = pickle.dumps(model), MODES.index(mode)
    grown = model.fold_in(X, y, mode=mode)

    assert pickle.dumps(model) == saved
    assert grown.ids_[k].tolist() == [*model.ids_[k], "#1", "#12", "#7"]
    assert error(grown, test[asked], truth[asked]) < 0.4 * truth.std()
    assert_allclose(grown.predict(test[~asked]), model.predict(test[~asked]), rtol=0, atol=0)
    for old, now in zip(model.factors_, grown.factors_, strict=True):
        assert_array_equal(now[: len(old)], old)
    alone = (X[mode] == "#7").to_numpy()
    for other in (model.fold_in(X[alone], y[alone], k), pickle.loads(pickle.dumps(grown))):
        assert_array_equal(other.embeddings(mode, ["#7"]), grown.embeddings(mode, ["#7"]))


@pytest.mark.parametrize("loss", ["bernoulli", "softmax"])
def test_fold_in_of_links(make, links, loss):
    train, test = (X.coords.T for X in links)
    model = make(loss=loss).fit(train[train[:, 0] >= 40])
    grown, asked = model.fold_in(train), test[test[:, 0] < 40]
    others = np.column_stack([np.roll(asked[:, 0], len(asked) // 2), asked[:, 1:]])
    assert np.mean(grown.decision_function(asked) > grown.decision_function(others)) > 0.7


def test_a_tensors_indices_are_ids(quick, values):
    train, test = values
    model = quick().fit(train[:15])
    for grown in (model.fold_in(train), quick().fit(train[:15]).partial_fit(train)):
        assert_array_equal(grown.ids_[0], np.arange(20))
        assert_array_equal(grown.predict(test[:15]), grown.predict(test)[test.coords[0] < 15])
        assert len(np.unique(grown.factors_[0], axis=0)) == 20
    assert_array_equal(model.fold_in([[17, 0, 0]], [1.0]).ids_[0], np.arange(18))
    assert model.fold_in([[10**12, 0, 0]], [1.0]).ids_[0].tolist() == [*range(15), 10**12]
    with pytest.warns(UserWarning, match="no new id"):
        assert_array_equal(model.fold_in(train[15:]).factors_[0], model.factors_[0])


def test_copies_do_not_disturb_each_other(quick, values):
    X, y = named(values[0])
    model = quick().fit(X, y)
    family = [model, *(model.fold_in(X[:9].assign(user=u), y[:9] + i) for i, u in enumerate("ab"))]
    family.append(family[1].fold_in(X[:9].assign(user="c"), y[:9]))
    for member in family:
        saved = [pickle.dumps(other) for other in family]
        member.partial_fit(X[:50].assign(item="z"), y[:50] + 5)
        changed = [pickle.dumps(other) != s for other, s in zip(family, saved, strict=True)]
        assert changed == [other is member for other in family]
    assert family[1].predict([["a", "#0", "#0"]]) != family[2].predict([["b", "#0", "#0"]])


@pytest.mark.parametrize("order", ["shuffled", "sorted"])
def test_partial_fit_keeps_up_with_one_fit(make, values, order):
    train, test = values
    X, y = to_table(train) if order == "shuffled" else (train.coords.T, train.data)
    X, half = np.asarray(X), len(y) * 2 // 3
    model = make().fit(X[:half], y[:half])
    for piece in np.array_split(np.arange(half, len(y)), 5):
        assert model.partial_fit(X[piece], y[piece]) is model
    cells = test.coords.T
    assert error(model, cells, test.data) < 1.5 * error(make().fit(X, y), cells, test.data)
    assert model.n_iter_ == len(model.loss_curve_)


@pytest.mark.parametrize("loss", ["bernoulli", "softmax"])
def test_partial_fit_of_links_never_draws_a_known_one(make, links, loss, monkeypatch):
    train, test = links[0].coords.T, links[1].coords.T
    train = np.random.default_rng(0).permutation(train)
    model = make(loss=loss).fit(train[:1200])
    before, drawn, expand = model.score(test), [], batches.Batches.expand

    def spy(self, *args):
        batch = expand(self, *args)
        drawn.append(self.links.rows[batch.rows[(batch.targets == 0) & (batch.weights > 0)]])
        return batch

    monkeypatch.setattr(batches.Batches, "expand", spy)
    for stop in (1250, 1300, len(train)):
        drawn.clear()
        model.partial_fit(train[:stop][-50 if stop < 2000 else 1300 :])
        known = set(map(tuple, model._rows_to_predict(train[:stop])))
        assert known.isdisjoint(map(tuple, np.concatenate(drawn)))
    assert model.score(test) > before + 0.02


def test_a_few_entries_do_not_upset_the_rest(make, values):
    X, y = named(values[0])
    model = make().fit(X, y)
    before = model.predict(X)
    own = (X["user"] == "#3").to_numpy()
    entries, truth = X[own].assign(user="new"), y[own]
    model.partial_fit(entries[:16], truth[:16])
    assert np.std(model.predict(X) - before) < 0.05 * y.std()
    assert error(model, entries[16:], truth[16:]) < 0.5 * truth.std()


def test_the_first_partial_fit_is_fit(quick, values):
    train, test = values
    assert_array_equal(quick().partial_fit(train).predict(test), quick().fit(train).predict(test))
    model = quick().partial_fit([[0, 0], [1, 1]], ["no", "no"], classes=["yes", "no"])
    for _ in range(5):
        model.partial_fit([[2, 2], [2, 3], [3, 2]] * 5, ["yes"] * 15)
    assert model.predict([[2, 2]]).tolist() == ["yes"]
    with pytest.raises(ValueError, match="fitted classes"):
        model.partial_fit([[0, 0]], ["no"], classes=["no", "maybe"])


def test_a_stream_can_start_small(make, values):
    X, y = named(values[0])
    test, truth = named(values[1])
    model, pieces = make(), np.array_split(np.arange(len(y)), 20)
    first_ids = model.partial_fit(X.iloc[pieces[0]], y[pieces[0]]).ids_[0]
    for piece in pieces[1:]:
        model.partial_fit(X.iloc[piece], y[piece])
    assert_array_equal(model.ids_[0][: len(first_ids)], first_ids)
    assert model.score(test, truth) > 0.9
    for piece in pieces[::-1]:
        model.partial_fit(X.iloc[piece], y[piece])
    assert len(model._early[0]) == len(y)
    assert model.score(test, truth) > 0.9
    assert model.fit(X[:99], y[:99])._early is None


def test_values_can_follow_a_constant(make):
    X = np.random.default_rng(0).integers(10, size=(500, 2))
    model = make().fit([[0, 0]], [300.0]).partial_fit(X, 100.0 * X[:, 0])
    assert model.score(X, 100.0 * X[:, 0]) > 0.9


def test_later_weights_are_on_the_first_scale(quick, values):
    X, y = named(values[0])

    def moved(first, later):
        model = quick().fit(X, y, np.full(len(y), first))
        before = model.predict(X[:1])
        return model.partial_fit(X[:1], y[:1] + 3, sample_weight=[later]).predict(X[:1]) - before

    assert moved(1, 1) == moved(8, 8)
    assert moved(1, 100) > 3 * moved(1, 1) > 0


@pytest.mark.parametrize("method", ["fold_in", "partial_fit"])
def test_a_failed_call_changes_nothing(quick, values, links, method, monkeypatch):
    X, y = named(values[0])
    model, linked = quick().fit(X, y), quick().fit(links[0])
    saved, new = pickle.dumps(model), X[:20].assign(user="new")
    for arguments, message in [
        ((new,), "needs y"),
        ((new, y[:5]), "20 rows"),
        ((new.assign(item=3), y[:20]), "holds integers"),
        ((new, np.full(20, np.nan)), "missing"),
        ((new[MODES[:2]], y[:20]), "2 features"),
    ]:
        with pytest.raises(ValueError, match=message):
            getattr(model, method)(*arguments)
    with pytest.raises(ValueError, match="fitted on links"):
        getattr(linked, method)([[999, 0, 0]], [0])

    def interrupt(*args):
        raise KeyboardInterrupt

    monkeypatch.setattr(further, "result", interrupt)
    monkeypatch.setattr("sktensor_neural.training.fold_in.fold_in", interrupt)
    with pytest.raises(KeyboardInterrupt):
        getattr(model, method)(new, y[:20])
    assert pickle.dumps(model) == saved


def test_partial_fit_refuses_another_rank(quick, values):
    with pytest.raises(ValueError, match="the same rank, layer sizes"):
        quick().fit(values[0]).set_params(rank=4).partial_fit(values[1])
    with pytest.raises(NotFittedError):
        quick().fold_in(values[0])


def test_further_training_on_the_engine_for_gpus(quick, values, monkeypatch):
    want, got = (quick(learning_rate=0.002).fit(values[0]) for _ in range(2))
    want.partial_fit(values[1])
    monkeypatch.setattr(trainer, "engine_for", lambda *_: engines.TorchEngine)
    assert_allclose(
        got.partial_fit(values[1]).predict(values[1]), want.predict(values[1]), atol=1e-3
    )


@pytest.mark.parametrize("method", ["fold_in", "partial_fit"])
def test_a_small_call_does_not_copy_the_table(method):
    X = np.random.default_rng(0).integers(200_000, size=(100_000, 2))
    model = CPDecomposer(rank=64, max_iter=1, random_state=0).fit(X)
    for new in (-1, -2):
        tracemalloc.start()
        model = getattr(model, method)([[new, X[0, 1]]])
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < model._fitted.model.table.nbytes / 5
    assert model.ids_[0][-2:].tolist() == [-1, -2]
    assert_array_equal(model.embeddings(0, model.ids_[0]), model.factors_[0])


@pytest.mark.filterwarnings("ignore:.*no training entry")
def test_movielens_in_pieces_and_folded_in(real):
    data = real(fetch_movielens, ratings=True)
    X, y = to_table(data.train)
    X, test, truth = np.asarray(X), data.test.coords.T, data.test.data
    whole = NeATDecomposer(random_state=0).fit(X, y)
    new, asked = X[:, 0] % 10 == 0, test[:, 0] % 10 == 0
    model = NeATDecomposer(random_state=0).fit(X[~new], y[~new])
    errors = [error(m, test[asked], truth[asked]) for m in (model.fold_in(X[new], y[new]), whole)]
    assert errors[0] < 1.03 * errors[1]
    for piece in np.array_split(np.flatnonzero(new), 10):
        model.partial_fit(X[piece], y[piece])
    assert error(model, test, truth) < 1.02 * error(whole, test, truth)


def test_impute(make, values):
    train, test = values
    model = make().fit(train)
    dense = np.full(train.shape, np.nan)
    dense[tuple(train.coords)] = train.data
    given = dense.copy()
    filled = model.impute(dense)
    assert_array_equal(dense, given)
    assert_array_equal(filled[tuple(train.coords)], train.data)
    assert_array_equal(filled[np.isnan(dense)], model.predict(np.argwhere(np.isnan(dense))))
    assert_array_equal(model.impute(train), filled)
    assert_array_equal(model.impute(np.asfortranarray(dense)), filled)
    with pytest.raises(ValueError, match="use predict"):
        model.impute(test.coords.T)


def test_impute_a_matrix_of_labels(quick):
    matrix = np.array([[1, 0, np.nan], [np.nan, 1, 0]])
    model = quick().fit(sparse.COO.from_numpy(matrix, fill_value=np.nan))
    want = matrix.copy()
    want[np.isnan(matrix)] = model.predict_proba([[0, 2], [1, 0]])[:, 1]
    assert_allclose(model.impute(matrix), want)


def test_impute_refuses_what_it_cannot_do(quick, links):
    huge = sparse.COO([[0, 1], [0, 1], [0, 1]], [1.5, 2.5], (1000, 1000, 101))
    with pytest.raises(ValueError, match="at most 100,000,000"):
        quick().fit(huge).impute(huge)
    train = split_entries(links[0][:20], 0.5, random_state=0)[0]
    with pytest.raises(ValueError, match="only ranks"):
        quick(loss="softmax").fit(train).impute(train)
