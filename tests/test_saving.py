"""Saved models: the file, pickles, and the formats of earlier releases."""

import copy
import datetime
import json
import pickle
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from saved.write import MODELS, TABLE, VALUES, outputs
from sklearn.base import clone
from sklearn.pipeline import make_pipeline

from conftest import every_estimator
from sktensor_neural import CPDecomposer, NeATDecomposer, NonfatTrajectory, io
from sktensor_neural.estimators.interface import FORMAT_VERSION


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.sktn"


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_every_format_opens_whole(name, version):
    folder, y = Path(__file__).with_name("saved") / f"format_{version}", MODELS[name][1]
    model = io.load(folder / f"{name}.sktn")
    with np.load(folder / "expected.npz") as expected:
        for key, value in outputs(model, y).items():
            assert_allclose(value, expected[f"{name} {key}"], rtol=1e-4, atol=1e-5)
    assert model.ids_[0].tolist() == ["007", "ana", "bo", "dee", "eli", "fay", "zoë"]
    assert (model.feature_names_in_.tolist(), model.n_iter_ > 0) == (list(TABLE), True)
    assert model.fold_in(TABLE.assign(who="new"), y).ids_[0][-1] == "new"
    if getattr(model, "unstored", None) != "zero":
        assert len(model.partial_fit(TABLE.assign(what=9), y).ids_[1]) == 6


@every_estimator
def test_every_copy_works_at_any_point_in_a_models_life(quick, path):
    def copies(model):
        io.save(model, path)
        return io.load(path), pickle.loads(pickle.dumps(model)), copy.deepcopy(model)

    model, newcomer = quick(max_iter=2), (TABLE[:20].assign(who="new"), VALUES[:20])
    assert all(twin.get_params() == model.get_params() for twin in copies(model))
    for stage in (
        model.fit(TABLE, VALUES),
        model.fold_in(*newcomer),
        copy.deepcopy(model).partial_fit(*newcomer),
        clone(model).partial_fit(TABLE, VALUES),
    ):
        for twin in copies(stage):
            assert_array_equal(twin.predict(TABLE), stage.predict(TABLE))
            assert_array_equal(twin.factors_[0], stage.factors_[0])
            assert twin.loss_curve_ == stage.loss_curve_
            assert twin._early is None  # the entries that a young stream keeps
    assert_array_equal(
        copies(model)[0].partial_fit(*newcomer).factors_[0],
        model.partial_fit(*newcomer).factors_[0],
    )


def test_the_links_can_be_left_out(path, links):
    model = NeATDecomposer(rank=2, max_iter=3).fit(links[0])
    io.save(model, path)
    whole = path.stat().st_size
    io.save(model, path, links=False)
    assert whole - path.stat().st_size == 4 * links[0].nnz
    loaded, rows = io.load(path), model._rows_to_predict(links[0])
    assert not loaded._fitted.model.known.contains(rows).any()
    assert model._fitted.model.known.contains(rows).all()
    assert_array_equal(loaded.predict_proba(links[1]), model.predict_proba(links[1]))
    assert loaded.score(links[1]) == pytest.approx(model.score(links[1]), abs=0.01)


@pytest.mark.parametrize(
    "ids",
    [
        ["", "a\0", "\ud800"],
        [2**70, 2**70 + 1, -1],
        np.array([2**63, 1, 2], np.uint64),
        [b"a", b"\xff", b""],
        pd.date_range("2024-03-30", periods=3, tz="Europe/Paris"),
        pd.period_range("2024-01", periods=3, freq="M"),
        pd.interval_range(0.0, 1.5, 3),
        pd.to_timedelta([1, 2, 3], unit="h"),
        [datetime.time(hour) for hour in (1, 2, 3)],
        pd.Categorical([0.5, 1.5, 2.5]),
    ],
    ids=range(10),
)
def test_every_kind_of_id_is_kept(ids, path):
    column = pd.Series(ids, dtype=object if isinstance(ids, list) else None)
    X = pd.DataFrame({"id": column, 7: [0, 1, 0]})
    model = CPDecomposer(rank=1, handle_unknown="error", max_iter=3).fit(X, [1.0, 2.0, 4.0])
    io.save(model, path)
    assert_array_equal(io.load(path).predict(X), model.predict(X))


def test_parameters_keep_their_meaning(path):
    for stream in (np.random.RandomState(1), np.random.default_rng(1)):
        init = [np.ones((n, 2)) for n in (7, 5, 12)]
        model = CPDecomposer(
            rank=2, random_state=stream, device=torch.device("cpu"), init=init, solver="adam"
        )
        io.save(
            model.set_params(max_iter=2, checkpoint=path.parent).set_output(transform="pandas"),
            path,
        )
        got, want = (m.fit_transform(TABLE, VALUES) for m in (io.load(path), model))
        pd.testing.assert_frame_equal(got, want)
    io.save(NonfatTrajectory(time_scale=datetime.timedelta(days=2)), path)
    assert io.load(path).time_scale == datetime.timedelta(days=2)


def test_bad_files_are_named(path):
    io.save(CPDecomposer(rank=2, max_iter=2).fit(TABLE, VALUES), path)
    whole = path.read_bytes()
    with zipfile.ZipFile(path) as archive:
        tree, member = json.loads(archive.read("tree.json")), archive.read("0.npy")
        assert all(name.endswith((".json", ".npy")) for name in archive.namelist())
    at = whole.index(member) + len(member) - 1
    flipped = whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :]
    for content in (
        b"",
        whole[: len(whole) // 2],
        whole[:-5],
        flipped,
        pickle.dumps([1]),
        b"a,b\n",
    ):
        path.write_bytes(content)
        with pytest.raises(ValueError, match=r"model\.sktn is not a whole sktensor_neural model"):
            io.load(path)
    with path.open("wb") as file:
        np.savez(file, [1])
    with pytest.raises(ValueError, match="another kind of file"):
        io.load(path)
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("tree.json", json.dumps(tree | {"format": FORMAT_VERSION + 1}))
    with pytest.raises(ValueError, match=rf"has format {FORMAT_VERSION + 1}, .* Upgrade it"):
        io.load(path)


def test_a_failed_save_leaves_the_old_file(path, monkeypatch):
    model = CPDecomposer(rank=2, max_iter=2).fit(TABLE, VALUES)
    io.save(model, path)
    before = path.read_bytes()

    def full_disk(*args, **options):
        raise OSError("No space left")

    monkeypatch.setattr(np.lib.format, "write_array", full_disk)
    with pytest.raises(OSError, match="No space left"):
        io.save(model, path)
    with pytest.raises(TypeError, match="got a Pipeline"):
        io.save(make_pipeline(model), path)
    assert (path.read_bytes(), list(path.parent.iterdir())) == (before, [path])
