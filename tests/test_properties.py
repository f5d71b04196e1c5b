"""Properties that hold for any small tensor."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import sparse
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from conftest import STATIC, TEMPORAL
from sktensor_neural import io

settings.register_profile("quick", derandomize=True, max_examples=25, deadline=None, database=None)
settings.load_profile("quick")

static = st.sampled_from(list(STATIC.values()))
estimators = st.sampled_from([*STATIC.values(), *TEMPORAL.values()])
moderate = st.floats(-1e6, 1e6)


@st.composite
def tensors(draw, values=moderate, orders=(3, 3), largest=5):
    shape = draw(st.lists(st.integers(1, largest), min_size=orders[0], max_size=orders[1]))
    cells = sorted(draw(st.sets(st.tuples(*(st.integers(0, n - 1) for n in shape)), min_size=1)))
    data = draw(st.lists(values, min_size=len(cells), max_size=len(cells)))
    return sparse.COO(
        np.array(cells).T, np.array(data), tuple(shape), has_duplicates=False, sorted=True
    )


def small(estimator):
    return estimator(rank=2, loss="gaussian", max_iter=2, random_state=0)


@given(estimators, tensors())
def test_a_tensor_and_its_table_agree(estimator, X):
    from_tensor, from_table = small(estimator).fit(X), small(estimator).fit(X.coords.T, X.data)
    want = from_tensor.predict(X)
    assert np.isfinite(want).all()
    assert_array_equal(from_table.predict(X.coords.T), want)


@given(static, tensors(), st.lists(st.text(), min_size=5, max_size=5, unique=True), st.randoms())
def test_renaming_ids_and_reordering_queries_changes_nothing(estimator, X, names, random):
    table = pd.DataFrame(X.coords.T)
    renamed = table.apply(lambda column: pd.Series(np.array(names, object)[column], dtype=object))
    order = random.sample(range(X.nnz), X.nnz)
    want = small(estimator).fit(table, X.data).predict(table)
    got = small(estimator).fit(renamed, X.data).predict(renamed.iloc[order])
    assert_allclose(got, want[order], rtol=1e-12, atol=1e-9)


@given(estimators, tensors())
def test_save_and_load_are_exact(estimator, X):
    model = small(estimator).fit(X)
    with tempfile.TemporaryDirectory() as folder:
        io.save(model, path := Path(folder, "model"))
        loaded = io.load(path)
    assert loaded.get_params() == model.get_params()
    assert_array_equal(loaded.predict(X), model.predict(X))
    assert_array_equal(loaded.factors_[0], model.factors_[0])


@given(tensors(st.floats(allow_infinity=False), (2, 6), 2**31 - 1), st.sampled_from(["", ".gz"]))
def test_tns_round_trips_are_exact(X, suffix):
    with tempfile.TemporaryDirectory() as folder:
        io.write_tns(X, path := Path(folder, f"x.tns{suffix}"))
        loaded = io.read_tns(path)
    assert loaded.shape == X.shape
    assert_array_equal(loaded.coords, X.coords)
    assert_array_equal(loaded.data, X.data)


nonsense = st.one_of(
    st.floats(max_value=-1e-9),
    st.sampled_from([np.nan, np.inf, -99, 1j, b"auto", object(), {"a": 1}, [[]], [None], [-9, -9]]),
    st.text("xyz", min_size=1),
)


@pytest.mark.parametrize("estimator", [*STATIC.values(), *TEMPORAL.values()])
@given(value=nonsense)
def test_any_bad_parameter_is_named(estimator, value):
    X = np.arange(8.0).reshape(2, 2, 2)
    for name in estimator().get_params():
        if not (name == "checkpoint" and isinstance(value, str)):
            with pytest.raises(ValueError, match=name):
                estimator(**{name: value}).fit(X)
