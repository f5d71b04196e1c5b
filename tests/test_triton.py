"""The Triton kernels against torch and the CPU kernels: on a GPU, or else under the interpreter."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from test_kernels import problem

from sktensor_neural import CPDecomposer, NCFDecomposer, NeATDecomposer, datasets
from sktensor_neural.estimators import parameters
from sktensor_neural.kernels import constants
from sktensor_neural.kernels.cpu.simd import aligned_copy
from sktensor_neural.models.cp import CP
from sktensor_neural.models.likelihoods import LIKELIHOODS
from sktensor_neural.models.neat import NeAT
from sktensor_neural.models.tucker import Tucker
from sktensor_neural.training import gpu_batches, model
from sktensor_neural.training.batches import Batch, Batches, Observations
from sktensor_neural.training.candidates import candidate_scorer
from sktensor_neural.training.decoders import EagerDecoder, TritonDecoder, make_decoder
from sktensor_neural.training.devices import HOST, Device, gpu
from sktensor_neural.training.engines import TorchEngine
from sktensor_neural.training.gpu_engines import FusedGpuEngine, GpuEngine
from sktensor_neural.training.links import Links, LinkSet
from sktensor_neural.training.team import ALONE
from sktensor_neural.training.trainer import engine_for

pytest.importorskip("triton")

DEVICE = Device(torch.device("cuda" if torch.cuda.is_available() else "cpu"), triton=True)
INTERACTIONS = {
    "cp": CP(3, 17),
    "cp-non-negative": CP(2, 1, non_negative=True),
    "neat-plain": NeAT(3, 16, [2], 0.0, 0.0, False),
    "neat-published": NeAT(5, 19, [3], 0.4, 0.2, True),
}
each_interaction = pytest.mark.parametrize("module", INTERACTIONS.values(), ids=INTERACTIONS)


@each_interaction
@pytest.mark.parametrize("n", [0, 1, 67])
def test_scores_and_jacobian_match_torch(module, n):
    table, weights, batch = problem(module, n)
    decoder, eager = make_decoder(module, weights, DEVICE), EagerDecoder(module)
    eager.load(weights)
    assert isinstance(decoder, TritonDecoder)
    pairs = zip(decoder.jacobian(table, batch.rows), eager.jacobian(table, batch.rows), strict=True)
    for got, want in pairs:
        assert_allclose(got, want, rtol=1e-4, atol=1e-5)


def engine_of(kind, place, module, likelihood, table, weights, anchored):
    rng = np.random.default_rng(1)
    engine = kind(module, likelihood, aligned_copy(table), weights, True, place)
    state = engine.state

    def fill(target, low, high):
        target[:] = engine.upload(rng.uniform(low, high, target.shape).astype(np.float32))

    fill(state.stats[:, : constants.MASS], 0.5, 2)
    fill(state.columns[: constants.FLOOR], 0.5, 2)
    state.columns[constants.PRECISION] *= 30
    state.columns[constants.STEP, :, module.rank + 1 :] = 0
    state.dense_steps[engine.layout] = state.dense_penalty[engine.layout] = 0.5
    if anchored:
        state.anchors = torch.empty_like(state.moments)
        fill(state.anchors, 0, 1)
    return engine


def assert_steps_match(module, likelihood, anchored=False, size=75, steps=5):
    """Mode 0 has three rows, so each runs over several blocks of the sorted places."""
    table, weights, batch = problem(module, steps * size)
    kinds = ((engine_for(module, DEVICE), DEVICE.place), (TorchEngine, HOST.place))
    engines = [engine_of(*k, module, likelihood, table, weights, anchored) for k in kinds]
    rates = np.linspace(0.02, 0.005, steps)
    losses = [engine.run([Batch(*map(engine.upload, batch))], size, rates) for engine in engines]
    got, want = (engine.state.map(engine.download) for engine in engines)
    used, (own, plain) = module.rank + 1, (engine.layout for engine in engines)
    assert_allclose(*losses, rtol=1e-4)
    # The first moments are sums of the gradients, whose scale Adam's steps would hide.
    assert_allclose(got.moments[:, 0, :used], want.moments[:, 0, :used], rtol=2e-3, atol=1e-4)
    assert_allclose(got.dense_moments[0, own], want.dense_moments[0, plain], rtol=2e-3, atol=1e-4)
    assert_allclose(got.table, want.table, atol=2e-4)
    assert_allclose(got.dense[own], want.dense[plain], atol=2e-4)
    assert_allclose(got.stats, want.stats, rtol=1e-5)
    return engines[0]


@each_interaction
def test_steps_match_torch(module):
    assert isinstance(assert_steps_match(module, LIKELIHOODS["bernoulli"]()), FusedGpuEngine)


@pytest.mark.parametrize(("loss", "group"), [("gaussian", 1), ("poisson", 1), ("softmax", 3)])
def test_other_losses_and_anchored_rows(loss, group):
    assert_steps_match(CP(2, 3), LIKELIHOODS[loss](group=group), True, size=201, steps=2)


@pytest.mark.parametrize("module", [CP(2, 30), NeAT(2, 32, [2], 0.2, 0.0, False)])
def test_a_chunk_of_several_tiles_and_a_row_in_many_blocks(module, monkeypatch):
    monkeypatch.setattr(gpu().fused, "_MOST_CHUNKS", 7)
    monkeypatch.setattr(gpu().rows, "_PLACES", 16)
    assert_steps_match(module, LIKELIHOODS["gaussian"](), size=1101, steps=1)


def test_row_kernels_serve_a_model_without_a_kernel():
    module = Tucker(3, [2, 3, 4], False, [0.1, 0.2, 0.1])
    assert type(assert_steps_match(module, LIKELIHOODS["gaussian"](), steps=2)) is GpuEngine


@pytest.mark.parametrize("name", ["cp", "neat-plain"])
def test_candidate_scores_match_the_cpu(name):
    table, weights, batch = problem(module := INTERACTIONS[name], 19)
    candidates = np.append(np.arange(20, 171), 20)
    got, want = (
        candidate_scorer(module, weights, table, None, 2, candidates, device)(batch.rows)
        for device in (DEVICE, HOST)
    )
    assert_allclose(got, want, rtol=1e-4, atol=1e-5)
    assert_array_equal(got[:, 0], got[:, 151])


@pytest.mark.parametrize(
    ("shape", "share", "modes", "compete"),
    [
        ((9, 8, 7), 0.1, None, False),
        ((6, 7), 0.97, None, False),  # rejection fails, and the free cells are listed
        ((5, 4), 0.9, (1,), False),  # some links have no non-link
        ((5, 4), 0.9, (1,), True),
        ((9, 8, 7), 0.1, "values", False),
    ],
)
def test_batches_are_those_of_the_host(shape, share, modes, compete):
    rng = np.random.default_rng(0)
    cells = rng.permutation(np.argwhere(np.ones(shape)))[: int(share * np.prod(shape))]
    rows = (cells + len(shape) + np.cumsum(shape) - shape).astype(np.int32)
    pools, links = [np.unique(column) for column in rows.T], None
    if modes != "values":
        known = LinkSet.of(rows[3:]).union(rows[:3])
        links = Links.plan(known, rows, pools, 3, modes, True, compete, ALONE)
    data = Observations(rows, *rng.random((2, len(rows)), np.float32))
    batches = Batches(data, links, rows.max() + 1, 28, seed=5)
    blocks = gpu_batches.ResidentBatches(batches, DEVICE.place).epoch(2, 120)
    [want] = batches.epoch(2)
    for got, array in zip(zip(*blocks, strict=True), want, strict=True):
        assert_allclose(torch.cat(got).cpu(), array, rtol=1e-6 * (array.dtype.kind == "f"))


@pytest.fixture
def on_triton(monkeypatch):
    def choose(wanted, work, required=True):
        return DEVICE if wanted == "cuda" else HOST

    for module in (parameters, model):
        monkeypatch.setattr(module, "choose_device", choose)


@pytest.mark.parametrize(
    ("estimator", "streamed"),
    [
        (NeATDecomposer(hidden_layer_sizes=3), False),
        (CPDecomposer(), True),
        (NCFDecomposer(), False),
    ],
)
def test_a_whole_fit_matches_the_cpu(on_triton, monkeypatch, estimator, streamed):
    if streamed:
        monkeypatch.setattr(gpu_batches, "free_memory", lambda place: 100)
    X = datasets.make_bibliography(12, 25, 4, 2, random_state=0).data
    options = {"rank": 3, "max_iter": 3, "batch_size": 64, "early_stopping": True}
    results = []
    for device in ("cuda", "cpu"):
        fitted = estimator.set_params(**options, device=device, random_state=0).fit(X)
        results.append(
            [
                fitted.loss_curve_,
                fitted.validation_scores_,
                fitted.decision_function(X),
                fitted.transform(X[:2]),
                fitted.top_k([[0, 1]], 0, k=3)["score"],
                fitted.set_params(max_iter=1).partial_fit([[12, 0, 0]]).factors_[0],
            ]
        )
    for got, want in zip(*results, strict=True):
        assert_allclose(got, want, atol=5e-3)


def test_every_kernel_compiles_for_ampere_and_hopper():
    env = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    script = Path(__file__).with_name("compile_kernels.py")
    result = subprocess.run([sys.executable, script], env=env, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr[-3000:]
    names = "_gather _sum_blocks _update_rows _update_dense _score _shuffle _entry_keys _draw"
    kernels = [*names.split(), "cp.forward", "cp.backward", "neat.forward", "neat.backward"]
    for kernel in kernels:
        assert all(f"{kernel} sm_{arch}" in result.stdout for arch in (80, 90))
