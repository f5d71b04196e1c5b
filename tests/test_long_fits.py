"""Interrupts, checkpoints, and requests that are too large."""

import signal
import subprocess
import sys
import time
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from sktensor_neural import (
    CPDecomposer,
    NeATDecomposer,
    NonfatTrajectory,
    TemporalDecomposer,
    TuckerDecomposer,
    datasets,
    io,
)
from sktensor_neural.training import checkpoint, settings

X = datasets.make_low_rank_tensor((12, 10, 9), 700, 2, bias=1, random_state=0).data
MODELS = {
    "neat": NeATDecomposer(rank=4),
    "links": NeATDecomposer(rank=4, loss="softmax"),
    "tucker": TuckerDecomposer(rank=3, batch_norm=True, batch_size=200),
    "als": CPDecomposer(rank=3, tol=0),
    "zeros": CPDecomposer(rank=3, unstored="zero", tol=0),
    "nonfat": NonfatTrajectory(),
    "laguerre": NonfatTrajectory(spectrum="laguerre"),
    "gpdtl": TemporalDecomposer(dynamics="linear"),
}
each_model = pytest.mark.parametrize("name", MODELS)


def fit(name, **options):
    model = type(MODELS[name])(
        **MODELS[name].get_params() | {"max_iter": 9, "random_state": 0} | options
    )
    return model.fit(X > 0 if name == "links" else X)


def break_at(monkeypatch, epoch, error):
    """Raise when an epoch is recorded, and count the epochs."""
    record, calls = settings.History.record, []

    def breaking(history, *scores):
        calls.append(1)
        if len(calls) == epoch:
            raise error
        record(history, *scores)

    monkeypatch.setattr(settings.History, "record", breaking)
    return calls


@each_model
@pytest.mark.parametrize("epoch", [3, 9])  # in the search, and in the finish
def test_a_broken_fit_resumes_to_the_same_result(name, epoch, tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoint, "_THRIFT", -1)
    want = fit(name)
    calls = break_at(monkeypatch, min(epoch, want.n_iter_), OSError)
    with pytest.raises(OSError):  # noqa: PT011
        fit(name, checkpoint=tmp_path)
    got = fit(name, checkpoint=tmp_path, verbose=1)
    assert len(calls) == want.n_iter_ + 1
    assert (got.loss_curve_, got.validation_scores_) == (want.loss_curve_, want.validation_scores_)
    assert_array_equal(got.predict(X), want.predict(X))
    assert not list(tmp_path.iterdir())


def test_a_checkpoint_serves_only_its_own_fit(tmp_path, monkeypatch):
    calls = break_at(monkeypatch, 4, OSError)
    with pytest.raises(OSError):  # noqa: PT011
        fit("neat", checkpoint=tmp_path, random_state=None)
    [path] = tmp_path.iterdir()
    calls.append(1)
    assert (
        fit("neat", checkpoint=tmp_path, dropout=0.3).loss_curve_
        == fit("neat", dropout=0.3).loss_curve_
    )
    path.write_bytes(path.read_bytes()[:-50])
    with pytest.raises(ValueError, match="not a whole sktensor_neural checkpoint"):
        fit("neat", checkpoint=tmp_path, random_state=None)


KILLED = """
import sys
from sktensor_neural import CPDecomposer, datasets, io
X = datasets.make_bibliography(300, 3000, random_state=0).data
model = CPDecomposer(early_stopping=False, max_iter=150, random_state=0, checkpoint=sys.argv[1])
io.save(model.fit(X), sys.argv[2])
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs signals")
def test_real_signals(tmp_path):
    folder, saved = tmp_path / "state", tmp_path / "model"

    def run_until_a_new_checkpoint(sent):
        def stamps():
            return [path.stat().st_mtime_ns for path in folder.glob("*.checkpoint")]

        before = stamps()
        command = [sys.executable, "-c", KILLED, folder, saved]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
            while stamps() == before and process.poll() is None:
                time.sleep(0.002)
            process.send_signal(sent)
            return process.communicate()[1], process.returncode

    assert run_until_a_new_checkpoint(signal.SIGKILL)[1] == -signal.SIGKILL
    message, code = run_until_a_new_checkpoint(signal.SIGINT)
    assert (code, "Training was interrupted" in message) == (0, True)
    unfinished = io.load(saved)
    assert 1 < unfinished.n_iter_ < 150
    links = datasets.make_bibliography(300, 3000, random_state=0).data
    resumed = unfinished.fit(links).decision_function(links)
    assert not list(folder.iterdir())
    assert_array_equal(
        resumed, unfinished.set_params(checkpoint=None).fit(links).decision_function(links)
    )


@each_model
@pytest.mark.parametrize("epoch", [1, 4])
def test_ctrl_c_keeps_a_usable_model(name, epoch, monkeypatch):
    break_at(monkeypatch, epoch, KeyboardInterrupt)
    with pytest.warns(UserWarning, match=f"interrupted after {epoch - 1} epochs"):
        model = fit(name)
    assert model.n_iter_ == epoch - 1
    assert np.isfinite(model.predict(X)).all()
    assert np.isfinite(model.transform(X[:2] > 0 if name == "links" else X[:2])).all()


CAPPED = """
import resource, numpy as np, psutil
from sktensor_neural import *
X = np.random.default_rng(0).integers(100_000, size=(200_000, 3))
y = np.arange(len(X)) % 7.0
resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 2**30, -1))
before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
for model in (
    NeATDecomposer(rank=1024), CPDecomposer(rank=1024, solver="als"), TuckerDecomposer(rank=300),
    NonfatTrajectory(rank=300),
):
    try:
        model.fit(X, y)
    except MemoryError as error:
        print(error)
print((resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) // 1024)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs an address-space limit")
def test_what_cannot_fit_under_a_memory_cap_is_refused_before_it_is_allocated():
    result = subprocess.run(
        [sys.executable, "-c", CAPPED], capture_output=True, text=True, check=True
    )
    *messages, megabytes = result.stdout.splitlines()
    assert len(messages) == 4
    assert all(" GB of memory, but 1." in m or " GB of memory, but 0." in m for m in messages)
    assert int(megabytes) < 100


def test_a_memory_map_is_read_in_place(tmp_path):
    cells = np.random.default_rng(0).integers(300, size=(400_000, 3), dtype=np.int16)
    np.save(tmp_path / "cells.npy", cells)
    model = CPDecomposer(rank=2, max_iter=1, n_negatives=1, random_state=0)
    want = model.fit(cells.astype(np.int64)).factors_[0]
    tracemalloc.start()
    model.fit(np.load(tmp_path / "cells.npy", mmap_mode="r"))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert_array_equal(model.factors_[0], want)
    assert peak < 60 * len(cells)  # the rows take 12 bytes an entry, and the set of links 8


@pytest.mark.parametrize("on_links", [True, False])
def test_a_large_fit_starts_from_the_ids_that_go_together(make, monkeypatch, on_links):
    rng = np.random.default_rng(0)
    X = rng.integers((8000, 4000, 20), size=(250_000, 3))
    if on_links:
        X[:, 1] += X[:, 0] % 4 - X[:, 1] % 4
    y = None if on_links else (X[:, 0] % 4 == X[:, 1] % 4) + rng.normal(0, 0.1, len(X))
    train, test = ([X[rows], y if on_links else y[rows]] for rows in np.s_[5000:, :5000])
    scores = []
    for many in (len(X), 100_000):
        monkeypatch.setattr("sktensor_neural.training.start._MANY_ENTRIES", many)
        options = {"solver": "adam"} if "solver" in make().get_params() else {}
        model = make(rank=8, max_iter=1, early_stopping=False, **options)
        scores.append(model.fit(*train).score(*test))
    assert scores[1] > max(scores[0] + 0.1, 0.6)
