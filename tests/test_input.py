"""Tensors and tables in all their forms, and the errors for bad ones."""

import datetime

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import sparse
import torch
from numpy.testing import assert_array_equal

from sktensor_neural import CPDecomposer


def model(**options):
    return CPDecomposer(rank=2, max_iter=3, random_state=0, **options)


@pytest.fixture(scope="module")
def tensor():
    """A 5x4x3 tensor that stores some zeros."""
    rng = np.random.default_rng(0)
    coords = np.nonzero(rng.random((5, 4, 3)) < 0.7)
    return sparse.COO(coords, rng.integers(4, size=len(coords[0])).astype(float), (5, 4, 3))


def dense_of(X):
    dense = np.full(X.shape, np.nan)
    dense[tuple(X.coords)] = X.data
    return dense


def read_only(X):
    X = X.copy()
    X.coords.flags.writeable = X.data.flags.writeable = False
    return X


TENSOR_FORMS = {
    "gcxs": lambda X: sparse.GCXS.from_coo(X, compressed_axes=(1,)),
    "uint8": lambda X: sparse.COO(X.coords.astype(np.uint8), X.data.astype(np.uint8), X.shape),
    "read-only": read_only,
    "torch": lambda X: torch.sparse_coo_tensor(
        X.coords[:, ::-1].copy(), X.data[::-1].copy(), X.shape, check_invariants=True
    ),
    "dense": dense_of,
    "dense torch": lambda X: torch.tensor(dense_of(X), requires_grad=True),
    "masked": lambda X: np.ma.array(np.nan_to_num(dense_of(X), nan=9), mask=np.isnan(dense_of(X))),
    "lists": lambda X: dense_of(X).tolist(),
}


@pytest.mark.parametrize("convert", TENSOR_FORMS.values(), ids=TENSOR_FORMS)
def test_every_form_of_a_tensor_gives_the_same_fit(tensor, convert):
    X = convert(tensor)
    assert_array_equal(model().fit(X, "ignored").predict(X), model().fit(tensor).predict(tensor))


@pytest.mark.parametrize("layout", ["coo", "csr", "csc"])
def test_a_scipy_matrix_is_a_tensor(tensor, layout):
    flat = tensor.reshape((5, 12))
    X = scipy.sparse.coo_array((flat.data, tuple(flat.coords)), flat.shape).asformat(layout)
    assert_array_equal(model().fit(X).predict(X), model().fit(flat).predict(flat))


DAYS = pd.date_range("2024-03-29", periods=5)
ID_FORMS = {
    "negative": lambda i: 7 - 1000 * i,
    "whole floats": lambda i: i.astype(np.float32),
    "unsigned": lambda i: np.uint64(2**64 - 9) + i.astype(np.uint64),
    "beyond 64 bits": lambda i: pd.Series([2**70 + int(k) for k in i], dtype=object),
    "nullable": lambda i: pd.array(i, "Int16"),
    "object integers": lambda i: i.astype(object),
    "strings": lambda i: np.array(["007", "7", "é", "e", ""])[i],
    "nullable strings": lambda i: pd.array(i.astype(str), "string"),
    "categories": lambda i: pd.Categorical.from_codes(i, list("zyxwv")),
    "dates": lambda i: DAYS[i],
    "zoned dates": lambda i: DAYS.tz_localize("Europe/Paris")[i],
    "date objects": lambda i: DAYS.date[i],
    "periods": lambda i: DAYS.to_period("D")[i],
    "bins": lambda i: pd.cut(i, 5),
}


@pytest.mark.parametrize("rename", ID_FORMS.values(), ids=ID_FORMS)
def test_a_table_fits_like_its_tensor_whatever_the_ids(tensor, rename):
    table = pd.DataFrame(
        {"a": rename(tensor.coords[0]), "b": tensor.coords[1], "c": tensor.coords[2]}
    )
    fitted, want = model().fit(table, tensor.data), model().fit(tensor).predict(tensor)
    assert_array_equal(fitted.predict(table), want)
    assert_array_equal(fitted.predict(table[-1:]), want[-1:])
    assert_array_equal(fitted.embeddings("a", fitted.ids_[0]), fitted.factors_[0])
    state = model()
    state.__setstate__(fitted.__getstate__())
    assert_array_equal(state.predict(table), want)


def test_lists_keep_the_kind_of_each_column():
    fitted = model().fit([["a", 1], ["b", 2]], [1.0, 2.0])
    assert [ids.tolist() for ids in fitted.ids_] == [["a", "b"], [1, 2]]


def test_dates_match_across_units_and_zones():
    table = pd.DataFrame({"day": DAYS.tz_localize("UTC"), "b": 0})
    fitted = model(handle_unknown="error").fit(table, np.arange(5.0))
    moved = table.assign(day=table["day"].dt.tz_convert("Asia/Tokyo").dt.as_unit("s"))
    assert_array_equal(fitted.predict(moved), fitted.predict(table))
    with pytest.raises(ValueError, match=r"holds dates .* fitted on dates with a time zone"):
        fitted.predict(table.assign(day=DAYS))
    naive = model(handle_unknown="error").fit(table.assign(day=DAYS), np.arange(5.0))
    assert_array_equal(naive.embeddings(0, [datetime.date(2024, 3, 30)]), naive.factors_[0][1:2])


def test_declared_categories_fix_the_ids_and_unused_ones_are_cold():
    X = pd.DataFrame({"a": pd.Categorical(list("xzx"), list("zyx")), "b": [2, 1, 1]})
    fitted = model().fit(X, [1.0, 2.0, 3.0])
    assert [ids.tolist() for ids in fitted.ids_] == [["z", "y", "x"], [1, 2]]
    assert_array_equal(fitted.embeddings("a", ["never seen"]), fitted.factors_[0][1:2])
    with pytest.raises(ValueError, match="the id 'y'"):
        fitted.set_params(handle_unknown="error").embeddings("a", ["y"])


def test_either_kind_predicts_when_ids_are_integers(tensor):
    on_tensor, on_table = model().fit(tensor), model().fit(tensor.coords.T, tensor.data)
    assert_array_equal(on_tensor.predict(tensor.coords.T), on_table.predict(tensor))
    assert on_tensor.predict([[-1, 0, 0]]) == on_tensor.predict([[5, 0, 0]])
    assert on_tensor.predict(np.empty((0, 3))).shape == (0,)
    with pytest.raises(ValueError, match="kind of input that was fitted, a tensor"):
        on_tensor.transform(tensor.coords.T)
    with pytest.raises(ValueError, match="kind of input that was fitted, a table"):
        on_table.transform(tensor)
    with pytest.raises(ValueError, match="mode 0 was fitted with size 5"):
        on_tensor.predict(tensor[:3])
    with pytest.raises(ValueError, match=r"Mode 0 holds integers .* fitted on strings"):
        model().fit(tensor.coords.T.astype(str), tensor.data).predict(tensor)


@pytest.mark.parametrize("columns", [["b", "a"], ["a", "c"], [0, 1]])
def test_reordered_or_renamed_columns_are_refused(columns):
    X = pd.DataFrame({"a": [0, 1], "b": [1, 0]})
    with pytest.raises(ValueError, match=r"rename them to \['a', 'b'\]"):
        model().fit(X).predict(X.set_axis(columns, axis=1))


def frame(b):
    return pd.DataFrame({"a": [0, 1, 2], "b": b})


def log(*counts):
    return sparse.COO([range(len(counts))] * 2, np.array(counts), (len(counts),) * 2)


GOOD, Y = frame([0, 1, 0]), [1.0, 2.0, 3.0]
BAD_INPUT = [
    (frame([1, np.nan, 2]), Y, r"'b' has a missing id \(NaN\) in row 1"),
    (frame(["x", "y", None]), Y, r"'b' has a missing id \(NaN\) in row 2"),
    (frame(pd.array([1, None, 2])), Y, r"'b' has a missing id \(NaN\) in row 1"),
    (frame(pd.to_datetime([None, "2020", "2021"])), Y, r"'b' has a missing id \(NaN\) in row 0"),
    (frame([1, 2, np.inf]), Y, "'b' has an infinite id, inf, in row 2"),
    (frame([1, 2, 3.5]), Y, r"'b' has a fractional id, 3.5, in row 2.* as y .*COO"),
    ([[0, 1], [0, 1], [1, 0.5]], Y, "Column 1 has a fractional id, 0.5, in row 2"),
    (frame([1, 2, 1e18]), Y, "'b' has an id too large for float64"),
    (GOOD, [1, np.nan, 2], r"y is missing \(NaN\) in row 1"),
    (GOOD, pd.Series([1, 2, np.inf], name="stars"), "'stars'.* is infinite in row 2"),
    (GOOD, ["1", "n/a", "3"], "y holds 'n/a' in row 1, but a gaussian loss needs numbers"),
    (GOOD, [1, 1, 1], "only one class.*y=None"),
    (GOOD, ["yes"] * 3, "only one class"),
    (GOOD, [1, 2], "X has 3 rows, but y has 2"),
    (GOOD.set_axis(["a", "a"], axis=1), Y, "distinct names"),
    (np.zeros((3, 17)), Y, "17 modes .* at most 16"),
    (np.ones((1,) * 17), None, "17 modes .* at most 16"),
    (np.zeros((3, 1)), Y, "minimum of 2"),
    ([[0, 1], [0]], None, "equally long"),
    (np.full((2, 2, 2), np.nan), None, "no observed entries"),
    (log(1.0, np.inf), None, r"infinite value at \(1, 1\)"),
    (log(1, 1, 1, 2), None, "event log.*'bernoulli'.*'poisson'.*'gaussian'"),
    (np.ones((3, 3, 3)), None, "no non-links to learn from"),
    (sparse.COO([[0], [0]], 1.0, (2**31, 2)), None, "a mode holds at most"),
]


@pytest.mark.parametrize(("X", "y", "message"), BAD_INPUT, ids=[case[2] for case in BAD_INPUT])
def test_bad_input_is_named_and_leaves_the_model_alone(X, y, message):
    fitted = model().fit(GOOD, Y)
    before = fitted.predict(GOOD)
    with pytest.raises(ValueError, match=message):
        fitted.fit(X, y)
    assert_array_equal(fitted.predict(GOOD), before)


def test_mixed_ids_are_refused():
    with pytest.raises(TypeError, match=r"'b' holds '1' \(str\) in row 2 beside 1 in row 0"):
        model().fit(frame([1, 2, "1"]), Y)


@pytest.mark.parametrize(
    ("loss", "X", "y", "resolved", "classes"),
    [
        ("auto", GOOD, None, "bernoulli", [0, 1]),
        ("auto", GOOD, [0.0, 1.0, 1.0], "bernoulli", [0, 1]),
        ("auto", GOOD, [True, False, True], "bernoulli", [False, True]),
        (
            "auto",
            GOOD,
            pd.Series(["yes", "no", "no"], dtype="category"),
            "bernoulli",
            ["no", "yes"],
        ),
        ("auto", GOOD, [1, 2, 2], "gaussian", None),
        ("bernoulli", GOOD, [-1, 1, 1], "bernoulli", [-1, 1]),
        ("gaussian", GOOD, [1, 1, 1], "gaussian", None),
        ("auto", log(True, True), None, "bernoulli", [0, 1]),
        ("auto", log(1, 4, 5), None, "gaussian", None),
        ("bernoulli", log(1, 1, 1, 2), None, "bernoulli", [0, 1]),
        ("poisson", log(1, 1, 1, 2), None, "poisson", None),
    ],
)
def test_loss_resolution(loss, X, y, resolved, classes):
    fitted = model(loss=loss).fit(X, y)
    assert fitted.loss_ == resolved
    if classes:
        assert fitted.classes_.tolist() == classes
        assert set(fitted.predict(X)) <= set(classes)


def test_counts_under_bernoulli_loss_are_links():
    counts, ones = log(1, 3, 1, 2), log(1, 1, 1, 1)
    got = model(loss="bernoulli").fit(counts).predict_proba(counts)
    assert_array_equal(got, model().fit(ones).predict_proba(ones))


@pytest.mark.parametrize(
    ("loss", "y", "weights", "message"),
    [
        ("poisson", [1, -2, 3], None, "holds -2.0 in row 1"),
        ("poisson", [0, 0, 0], None, "only zeros"),
        ("gaussian", None, None, "requires y"),
        ("auto", Y, [1, -1, 1], "sample_weight .* -1.0 in row 1"),
        ("auto", Y, [1, 1, np.nan], "sample_weight .* nan in row 2"),
        ("auto", Y, [1, 1], "sample_weight has 2 values"),
    ],
)
def test_bad_values_and_weights(loss, y, weights, message):
    with pytest.raises(ValueError, match=message):
        model(loss=loss).fit(GOOD, y, sample_weight=weights)


def test_mostly_unseen_ids_warn_with_the_column_and_the_cure():
    X = pd.DataFrame({"user": np.arange(40) % 4, "time": np.arange(40)})
    fitted = model().fit(X[:20], np.arange(20.0))
    with pytest.warns(UserWarning, match="Column 'time'.*shuffle.*bin"):
        fitted.predict(X[20:])
