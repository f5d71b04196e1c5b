"""What only a GPU can show, and how a device is chosen."""

import os
import pickle
import subprocess
import sys

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import GridSearchCV

from conftest import every_estimator, every_static
from sktensor_neural import NeATDecomposer
from sktensor_neural.training import devices, gpu_engines

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.mark.parametrize("has_triton", [False, True])
def test_auto_keeps_small_work_on_the_cpu_and_takes_no_unproven_kernel(monkeypatch, has_triton):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(devices.importlib.util, "find_spec", lambda name: has_triton or None)
    assert devices.choose_device("auto", 1e6) == devices.choose_device("cpu", 1e12) == devices.HOST
    assert devices.choose_device("auto", 1e12) == (torch.device("cuda"), False)
    assert devices.choose_device("cuda", 1) == (torch.device("cuda"), has_triton)
    assert devices.choose_device("cuda:1", 1, required=False) == devices.HOST


@every_estimator
def test_a_model_whose_gpu_is_gone_predicts_on_the_cpu(quick, values):
    model = quick(max_iter=2).fit(values[0])
    want = model.predict(values[1])
    moved = pickle.loads(pickle.dumps(model.set_params(device="cuda:99")))
    assert_allclose(moved.predict(values[1]), want, atol=1e-4)


LOAD = """
import pickle, sys, torch
assert not torch.cuda.is_available()
model, X = pickle.load(sys.stdin.buffer)
pickle.dump(model.predict(X), sys.stdout.buffer)
"""


@needs_gpu
@every_estimator
def test_case_24_a_model_fitted_on_a_gpu_loads_without_one(make, values):
    model = make(device="cuda", max_iter=20).fit(values[0])
    env, sent = os.environ | {"CUDA_VISIBLE_DEVICES": ""}, pickle.dumps((model, values[1]))
    result = subprocess.run(
        [sys.executable, "-c", LOAD], input=sent, env=env, capture_output=True, check=True
    )
    want = model.predict(values[1])
    assert isinstance(want, np.ndarray)
    assert_allclose(pickle.loads(result.stdout), want, atol=1e-4)


@needs_gpu
@pytest.mark.parametrize("has_triton", [False, True])
@every_static
def test_a_seed_gives_the_same_model(make, links, monkeypatch, has_triton):
    if not has_triton:
        monkeypatch.setattr(devices.importlib.util, "find_spec", lambda name: None)
    first, second = (make(device="cuda", max_iter=8).fit(links[0]) for _ in range(2))
    assert_array_equal(first.factors_[0], second.factors_[0])
    assert_allclose(
        first.loss_curve_, make(device="cpu", max_iter=8).fit(links[0]).loss_curve_, rtol=0.05
    )


@needs_gpu
def test_the_host_never_waits_inside_an_epoch(links, monkeypatch):
    blocks = gpu_engines.GpuEngine.blocks

    def watched(engine, batches, epoch):
        own = blocks(engine, batches, epoch)
        torch.cuda.set_sync_debug_mode("error" if epoch else "default")  # the first one captures
        try:
            yield from own
        finally:
            torch.cuda.set_sync_debug_mode("default")

    monkeypatch.setattr(gpu_engines.GpuEngine, "blocks", watched)
    assert (
        NeATDecomposer(device="cuda", max_iter=3, early_stopping=False).fit(links[0]).n_iter_ == 3
    )


@needs_gpu
def test_two_jobs_share_a_gpu(bibliography):
    model = NeATDecomposer(device="cuda", max_iter=20, random_state=0)
    search = GridSearchCV(model, {"rank": [8, 16]}, cv=3, n_jobs=2, error_score="raise")
    assert search.fit(bibliography.data).best_score_ > 0.75
