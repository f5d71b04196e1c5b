"""FROSTT files, TensorLy and pyttb, and frames as they arrive."""

import gzip
from io import StringIO

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from sktensor_neural import CPDecomposer, NeATDecomposer, NonfatTrajectory, TuckerDecomposer, io

TEXT = "# a comment\n2 1 3 0.1\n\n1\t1  1 0  # a stored zero\r\n1 2 1 -2e3\n"


@pytest.mark.parametrize("name", ["x.tns", "x.tns.gz"])
def test_a_file_is_read_one_based_with_its_zeros(tmp_path, name):
    path = tmp_path / name
    path.write_bytes((gzip.compress if name.endswith("gz") else bytes)(TEXT.encode("utf-8-sig")))
    X = io.read_tns(path)
    assert (X.shape, X.data.tolist()) == ((2, 2, 3), [0, -2000, 0.1])
    assert X.coords.T.tolist() == [[0, 0, 0], [0, 1, 0], [1, 0, 2]]
    io.write_tns(io.read_tns(path, shape=(4, 2, 3)), path)
    written = (gzip.decompress if name.endswith("gz") else bytes)(path.read_bytes())
    assert written == b"# shape: 4 2 3\n1 1 1 0.0\n1 2 1 -2000.0\n2 1 3 0.1\n"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1 1 1\n0 1 2\n", r"Entry 2 of .*x.tns, '0 1 2', has an index below 1"),
        ("1 1.5 1\n", "no whole number"),
        ("1 1 1\n2 2 2\n1 1 3\n", "Entry 3 of .* repeats a cell"),
        ("1 1 1\n2 2\n", "number of columns changed from 3 to 2"),
        ("1 1 1,5\n", "'1,5'"),
        ("i j value\n1 1 1\n", "'i'"),
        ("# shape: 2 2\n3 1 1\n", r"past \(2, 2\)"),
        ("# shape: 2 2 2\n1 1 1\n", "needs 3 indices"),
        ("1 1\n", "two or more indices"),
        ("# nothing\n", "has no entries"),
    ],
)
def test_a_bad_file_is_named(tmp_path, text, message):
    (tmp_path / "x.tns").write_text(text)
    with pytest.raises(ValueError, match=message):
        io.read_tns(tmp_path / "x.tns")


def test_a_cut_off_compressed_file_is_named(tmp_path):
    (tmp_path / "x.tns.gz").write_bytes(gzip.compress(TEXT.encode())[:-12])
    with pytest.raises(ValueError, match=r"not a whole \.tns file"):
        io.read_tns(tmp_path / "x.tns.gz")


@pytest.fixture(params=["tensorly", "pyttb"])
def peer(request):
    pytest.importorskip(request.param)
    if request.param == "pyttb":
        return io.to_pyttb, io.from_pyttb, lambda theirs: theirs.full().double()
    return io.to_tensorly, io.from_tensorly, lambda theirs: theirs.to_tensor()


@pytest.mark.parametrize(
    "model",
    [
        CPDecomposer(rank=3),
        CPDecomposer(rank=3, fit_bias=False),
        TuckerDecomposer(rank=(2, 4, 3)),
        TuckerDecomposer(rank=(2, 4, 3), fit_bias=False),
        TuckerDecomposer(rank=(2, 4, 3), batch_norm=True),
    ],
    ids=repr,
)
def test_reconstructions_are_equal_both_ways(peer, model, values):
    export, adopt, rebuild = peer
    model.set_params(max_iter=3, early_stopping=False, random_state=0).fit(values[0])
    cells = np.argwhere(np.ones(values[0].shape))
    theirs, want = export(model), model.predict(cells)
    assert_allclose(rebuild(theirs).ravel(), want, atol=1e-9)
    back = adopt(theirs)
    assert type(back) is type(model)
    assert_allclose(back.predict(cells), want, atol=1e-5)
    assert_allclose(rebuild(export(back)).ravel(), want, atol=1e-5)


def test_a_converted_model_folds_in_and_is_saved(tmp_path, values):
    rng = np.random.default_rng(0)
    factors = [rng.normal(size=(n, 2)) for n in (30, 8, 7)]
    dense = np.einsum("r,ir,jr,kr->ijk", [1e6, -2e6], *factors)
    io.save(io.from_tensorly(([1e6, -2e6], factors)), tmp_path / "model")
    model = io.load(tmp_path / "model")
    assert_allclose(model.transform(dense), model.factors_[0], atol=1e-3)
    assert model.partial_fit(dense).score(dense) > 0.99
    with pytest.raises(ValueError, match="do not fit the factors"):
        io.from_tensorly(([1, 2, 3], factors))
    with pytest.raises(TypeError, match="not a NeATDecomposer"):
        io.to_tensorly(NeATDecomposer(max_iter=1).fit(values[0]))


def test_pyttb_tensors_are_input(values):
    pyttb, X = pytest.importorskip("pyttb"), values[0]
    model = CPDecomposer(rank=2, max_iter=3, random_state=0)
    want = model.fit(X).predict(X)
    theirs = pyttb.sptensor(X.coords.T[::-1], X.data[::-1, None], X.shape)
    assert_array_equal(model.fit(theirs).predict(X), want)
    assert model.predict(theirs.full()).shape == (X.size,)


CSV = "zip,name,time,stars\n" + "".join(
    f"{['007', '7', '070'][i % 3]},{['Zoë', 'Zoe', 'Ünal', 'NA '][i % 4]},"
    f"2024-01-{1 + i // 5:02},{i % 5}.5\n"
    for i in range(60)
)


def frames():
    pa, pl = pytest.importorskip("pyarrow"), pytest.importorskip("polars")
    options = {"dtype": {"zip": "string"}, "parse_dates": ["time"]}
    plain = pd.read_csv(StringIO(CSV), **options).astype({"zip": object, "name": object})
    polars = pl.read_csv(StringIO(CSV), schema_overrides={"zip": pl.String}, try_parse_dates=True)
    return plain, [
        pd.read_csv(StringIO(CSV), dtype_backend="numpy_nullable", **options),
        pa.Table.from_pandas(plain).to_pandas(types_mapper=pd.ArrowDtype),
        polars.to_pandas(use_pyarrow_extension_array=True),
        plain.astype({"zip": "category", "name": "category", "time": "category"}),
        plain.set_axis(np.random.default_rng(0).permutation(60)),
        polars,
        polars.cast({"zip": pl.Categorical, "name": pl.Categorical}),
    ]


@pytest.mark.parametrize("estimator", [CPDecomposer, NonfatTrajectory])
def test_frames_of_every_type_give_the_same_model(estimator):
    (plain, others), modes = frames(), ["zip", "name", "time"]
    model = estimator(rank=2, max_iter=3, random_state=0, handle_unknown="error")
    want = model.fit(plain[modes], plain["stars"]).predict(plain[modes])
    assert model.ids_[0].tolist() == ["007", "070", "7"]
    for frame in others:
        assert_array_equal(model.predict(frame[modes]), want)
        assert_array_equal(model.fit(frame[modes], frame["stars"]).predict(plain[modes]), want)


def test_numbers_that_arrived_as_text_and_moved_columns_are_named():
    frame = pd.read_csv(StringIO(CSV.replace("3.5", "three", 1)))
    X, model = frame[["zip", "name"]], CPDecomposer(max_iter=2)
    message = r"y \(column 'stars'\) holds 'three' in row 3"
    with pytest.raises(ValueError, match=message):
        model.fit(X, frame["stars"])
    model.fit(X, np.arange(60.0))
    for call in (model.score, model.partial_fit, model.fold_in):
        with pytest.raises(ValueError, match=message):
            call(X, frame["stars"])
    for wrong in (X[["name", "zip"]], X.rename(columns={"zip": "code"})):
        with pytest.raises(ValueError, match=r"select or rename them to \['zip', 'name'\]"):
            model.predict(wrong)
