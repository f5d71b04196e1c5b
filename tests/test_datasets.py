"""Generators, the download cache, and the published data where they are cached."""

import hashlib
import pickle
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import root_mean_squared_error

from sktensor_neural import NeATDecomposer, NonfatTrajectory, datasets
from sktensor_neural.datasets import _cache, _temporal


def test_bibliography_has_one_venue_per_paper_and_areas(bibliography):
    author, paper, venue = bibliography.data.coords
    assert len(set(zip(paper, venue, strict=True))) == len(set(paper)) == 1000
    assert len(set(author)) == 240
    assert 0.8 < np.mean(bibliography.target[author] == bibliography.venue_target[venue]) < 0.95
    assert np.bincount(author).max() > 5 * np.median(np.bincount(author))
    assert len(bibliography.frame) == len(author)


@pytest.mark.parametrize("shape", [(9, 8, 7), (10_000,) * 5])
def test_low_rank_tensor_is_its_factors(shape):
    made = datasets.make_low_rank_tensor(shape, 300, bias=1, noise=0, random_state=0)
    parts = list(zip(made.factors, made.biases, made.data.coords, strict=True))
    want = np.prod([u[i] for u, _, i in parts], 0).sum(1) + sum(b[i] for _, b, i in parts)
    assert_allclose(made.data.data, want)
    assert made.data.nnz == 300


@pytest.fixture
def served(tmp_path, monkeypatch):
    """Serve one registered file from a loopback server, and return its path there."""
    source = tmp_path / "file.txt"
    source.write_bytes(b"genuine")
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        digest = hashlib.sha256(b"genuine").hexdigest()
        registry = tmp_path / "registry.txt"
        registry.write_text(f"set/file.txt {digest} http://127.0.0.1:{server.server_port}/file.txt")
        monkeypatch.setattr(_cache, "REGISTRY", registry)
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        monkeypatch.setenv("SKTENSOR_NEURAL_DATA", str(tmp_path / "cache"))
        yield source
        server.shutdown()


def test_a_file_is_downloaded_once_and_repaired(served, tmp_path):
    offline, online = (_cache.Cache(None, download, "terms") for download in (False, True))
    with pytest.raises(FileNotFoundError, match="is missing"):
        offline("set/file.txt")
    path = online("set/file.txt")
    assert (path, path.read_bytes()) == (tmp_path / "cache/set/file.txt", b"genuine")
    path.write_bytes(b"damaged")
    with pytest.raises(OSError, match="fails its checksum"):
        offline("set/file.txt")
    assert online("set/file.txt").read_bytes() == b"genuine"
    served.unlink()
    assert online("set/file.txt") == path
    with pytest.raises(OSError, match=r"could not be downloaded .* 404"):
        _cache.Cache(tmp_path / "elsewhere", True, "terms")("set/file.txt")


def test_a_wrong_download_is_not_kept(served, tmp_path):
    served.write_bytes(b"tampered")
    with pytest.raises(OSError, match="SHA256"):
        _cache.Cache(None, True, "terms")("set/file.txt")
    assert not list((tmp_path / "cache/set").iterdir())


@pytest.mark.parametrize(
    ("fetch", "shape", "sizes"),
    [
        (datasets.fetch_movielens, (610, 9724, 4110), (80_668, 10_084, 10_084)),
        (datasets.fetch_foursquare_nyc, (1084, 38_334, 7641), (180_560, 22_570, 22_571)),
        (datasets.fetch_dblp_terms, (4057, 14_328, 7723), (94_556, 11_819, 11_820)),
    ],
)
def test_published_splits(real, fetch, shape, sizes):
    data = real(fetch)
    assert data.data.shape == data.test_negatives.shape == tuple(map(len, data.names)) == shape
    assert (data.train.nnz, data.valid.nnz, data.test.nnz) == sizes
    assert (data.train + data.valid + data.test != data.data).nnz == 0
    assert data.test_negatives.nnz == data.test.nnz
    flat = [np.ravel_multi_index(X.coords, shape) for X in (data.data, data.test_negatives)]
    assert not np.isin(flat[1], flat[0]).any()
    assert data.terms


def test_dblp_names_and_labels(real):
    data = real(datasets.fetch_dblp_four_area)
    assert (data.data.shape, data.data.nnz) == ((4057, 14_328, 20), 19_645)
    assert_array_equal(np.bincount(data.target), [1197, 745, 1109, 1006])
    votes = data.data.sum(axis=1).todense() @ np.eye(4)[data.conference_target]
    assert np.mean(votes.argmax(axis=1) == data.target) > 0.9
    terms = real(datasets.fetch_dblp_terms).names[2]
    assert terms[[0, 1, 7722]].tolist() == ["automatic", "acquisition", "fractures"]
    assert np.count_nonzero(terms == "") < 20


def test_neat_beats_the_paper_on_movielens_links(real):
    data = real(datasets.fetch_movielens)
    model = NeATDecomposer(negative_modes=(0, 1), random_state=0).fit(data.train)
    right = model.predict(data.valid).mean() + 1 - model.predict(data.valid_negatives).mean()
    assert right / 2 > 0.99


def test_movielens_ratings(real, make):
    data = real(datasets.fetch_movielens, ratings=True)
    assert (data.names[1][0], data.data[0, 0, 341]) == ("Toy Story (1995)", 4.0)
    model = make().fit(data.train)
    error = root_mean_squared_error(data.valid.data, model.predict(data.valid))
    assert error < 0.83 * data.valid.data.std()


@pytest.mark.parametrize(
    ("fetch", "sizes", "n_times"),
    [
        (datasets.fetch_beijing_air, (8000, 2000, 3), 158),
        (datasets.fetch_beijing_air_20k, (16_000, 4000, 3), 315),
        (datasets.fetch_server_room, (8000, 2000, 4), 3831),
        (datasets.fetch_ca_weather, (12_000, 3000, 5), 52),
        (datasets.fetch_ad_clicks, (8000, 2000, 4), 178),
        (datasets.fetch_dblp_temporal, (40_000, 10_000, 4), 11),
    ],
)
def test_temporal_splits(real, fetch, sizes, n_times):
    data = real(fetch)
    assert (len(data.train_target), *data.test.shape) == sizes
    assert data.data["time"].nunique() == n_times
    assert data.test.merge(data.train).empty


def test_a_data_file_cannot_run_code(tmp_path):
    path = tmp_path / "file.npy"
    np.save(path, {"values": np.arange(3), "call": print}, allow_pickle=True)
    with pytest.raises(pickle.UnpicklingError, match="may hold only arrays"):
        _temporal.read_pickled(path)


def test_nonfat_beats_the_paper_on_beijing(real):
    data = real(datasets.fetch_beijing_air)
    X, y = data.train, data.train_target
    model = NonfatTrajectory(random_state=0).fit(X[:7000], y[:7000])
    assert root_mean_squared_error(y[7000:], model.predict(X[7000:])) < 0.27  # the paper: 0.315
