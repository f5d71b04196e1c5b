"""Each CPU kernel against its torch twin."""

import copy
import multiprocessing
import sys
from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

from sktensor_neural import CPDecomposer
from sktensor_neural.kernels import constants
from sktensor_neural.kernels.cpu import newton, sampling
from sktensor_neural.kernels.cpu.simd import aligned_zeros
from sktensor_neural.models.cp import CP
from sktensor_neural.models.interaction import bind, raw_scores, row_width
from sktensor_neural.models.likelihoods import LIKELIHOODS
from sktensor_neural.models.neat import NeAT
from sktensor_neural.models.noise import drop, salts
from sktensor_neural.training.batches import Batch, permutation
from sktensor_neural.training.decoders import EagerDecoder, FusedDecoder, make_decoder
from sktensor_neural.training.engines import CpuEngine, FusedEngine, TorchEngine

CPU = torch.device("cpu")
INTERACTIONS = {
    "cp-rank-1": CP(2, 1),
    "cp-rank-33": CP(3, 33),
    "cp-non-negative": CP(3, 4, non_negative=True),
    "cp-order-16": CP(16, 16),
    "neat-rank-1": NeAT(2, 1, [1], 0.0, 0.0, False),
    "neat-plain": NeAT(3, 32, [32], 0.0, 0.0, False),
    "neat-published": NeAT(3, 17, [7], 0.8, 0.2, True),
    "neat-order-5": NeAT(5, 15, [9], 0.3, 0.5, False),
    "neat-order-16": NeAT(16, 3, [4], 0.1, 0.0, True),
}
each_interaction = pytest.mark.parametrize("module", INTERACTIONS.values(), ids=INTERACTIONS)


def problem(module, n):
    """Return a table, weights and a batch. Small modes force rows to collide."""
    rng = np.random.default_rng(0)
    sizes = np.resize([3, 17, 500], module.order)
    table = aligned_zeros((sizes.sum(), row_width(module.rank)))
    table[:, : module.rank + 1] = rng.normal(0, 0.6, (len(table), module.rank + 1))
    table[:, module.rank] /= module.order
    weights = rng.normal(0, 0.2, 1 + sum(p.numel() for p in module.parameters()))
    batch = Batch(
        (rng.integers(sizes, size=(n, module.order)) + sizes.cumsum() - sizes).astype(np.int32),
        rng.integers(2, size=n).astype(np.float32),
        (rng.random(n) * (rng.random(n) < 0.9)).astype(np.float32),
        rng.integers(-(2**31), 2**31, n).astype(np.int32) | 1,
    )
    return table, weights.astype(np.float32), batch


def engine_of(kind, module, loss, table, weights, noisy):
    rng = np.random.default_rng(1)
    own = aligned_zeros(table.shape)
    own[:] = table
    engine = kind(module, LIKELIHOODS[loss](), own, weights, noisy, CPU)
    state = engine.state.map(engine.download)
    state.stats[:, : constants.MASS] = rng.uniform(0.5, 2, (len(table), 3))
    state.columns[: constants.FLOOR] = rng.uniform(0.5, 2, state.columns[: constants.FLOOR].shape)
    state.columns[constants.PRECISION] *= 30
    state.columns[constants.STEP, :, module.rank + 1 :] = 0
    state.dense_penalty[engine.layout] = rng.random(len(weights))
    state.dense_steps[engine.layout] = rng.random(len(weights))
    return engine


@each_interaction
@pytest.mark.parametrize("n", [0, 1, 4099])
def test_scores_and_jacobian_match_torch(module, n):
    table, weights, batch = problem(module, n)
    fused, eager = make_decoder(module, weights), EagerDecoder(module)
    eager.load(weights)
    assert isinstance(fused, FusedDecoder)
    want, want_jacobian = eager.jacobian(table, batch.rows)
    scores, jacobian = fused.jacobian(table, batch.rows)
    assert_allclose(scores, want, rtol=1e-4, atol=1e-5)
    assert_array_equal(fused.scores(table, batch.rows), scores)
    # A unit that is exactly at its kink may round to either side.
    assert np.count_nonzero(~np.isclose(jacobian, want_jacobian, 1e-3, 1e-4)) <= module.order


@each_interaction
@pytest.mark.parametrize("loss", ["bernoulli", "gaussian", "poisson"])
@pytest.mark.parametrize(("n", "noisy"), [(1, False), (601, True)])
def test_training_gradients_match_autograd(module, loss, n, noisy):
    table, weights, batch = problem(module, n)
    engine = engine_of(FusedEngine, module, loss, table, weights, noisy)
    engine._allocate(n)
    _, dz, dense = engine._gradient(batch)

    z = engine_of(TorchEngine, module, loss, table, weights, noisy).blur(batch)
    assert_allclose(engine.blur(batch), z, atol=1e-5)
    z = torch.from_numpy(engine.blur(batch)).double().requires_grad_()
    reference = copy.deepcopy(module).double()
    leaves = bind(reference, torch.from_numpy(weights).double())
    _, targets, shares, keys = map(torch.from_numpy, batch)
    scores = raw_scores(reference, leaves[0], z, keys)
    total = (LIKELIHOODS[loss]().loss(scores, targets.double()) * shares).sum()
    want_dz, *want_dense = torch.autograd.grad(total, [z, *leaves])
    want_dense = torch.cat([part.flatten() for part in want_dense])

    assert_allclose(engine._losses.sum(), total.item(), rtol=1e-4)
    assert_allclose(dz, want_dz, rtol=1e-3, atol=1e-5 * want_dz.abs().max().item())
    got_dense = dense.sum(axis=0)[engine.layout]
    assert_allclose(got_dense, want_dense, rtol=1e-3, atol=1e-5 * want_dense.abs().max().item())


@pytest.mark.parametrize("kind", [FusedEngine, CpuEngine])
@pytest.mark.parametrize("name", ["cp-rank-33", "cp-non-negative", "neat-published"])
def test_steps_match_the_torch_engine(kind, name):
    module = INTERACTIONS[name]
    table, weights, batch = problem(module, 4 * 601)
    engines = [engine_of(k, module, "bernoulli", table, weights, True) for k in (kind, TorchEngine)]
    rates = np.array([0.01, 0.02, 0.01, 0.005])
    losses = [engine.run([Batch(*map(engine.upload, batch))], 601, rates) for engine in engines]
    got, want = (engine.state.map(engine.download) for engine in engines)
    assert_allclose(*losses, rtol=1e-4)
    assert_allclose(got.table, want.table, atol=2e-4)
    assert_allclose(got.stats, want.stats, rtol=1e-5)
    assert_allclose(got.dense[engines[0].layout], want.dense[engines[1].layout], atol=2e-4)
    touched = np.isin(np.arange(len(table)), batch.rows[batch.weights > 0])
    assert_array_equal((got.table != table).any(axis=1), touched)
    assert not touched.all()


def test_dense_update_is_torchs_adam():
    module = INTERACTIONS["cp-rank-33"]
    table, weights, batch = problem(module, 50)
    engine = FusedEngine(module, LIKELIHOODS["gaussian"](), table, weights, False, CPU)
    engine.state.dense_steps[engine.layout] = 1
    reference = copy.deepcopy(module)
    leaves = bind(reference, torch.tensor(weights))
    adam = torch.optim.Adam(leaves, lr=0.05)
    rows, targets, shares, _ = map(torch.from_numpy, batch)
    for _ in range(5):
        engine.run([batch], 50, np.array([0.05]))
        adam.zero_grad()
        scores = raw_scores(reference, leaves[0], torch.from_numpy(table)[rows], None)
        ((scores - targets) ** 2 / 2 * shares).sum().backward()
        adam.step()
    want = torch.cat([leaf.detach().flatten() for leaf in leaves])
    assert_allclose(engine.state.dense[engine.layout], want, atol=1e-4)


@pytest.mark.parametrize("normalize", [False, True])
def test_neat_module_is_the_formula(normalize):
    module = NeAT(3, 4, [5, 6], 0.0, 0.0, normalize)
    _, weights, _ = problem(module, 1)
    bind(module, torch.from_numpy(weights))
    rows = np.random.default_rng(0).normal(size=(7, 3, 4)).astype(np.float32)
    want = np.zeros(7)
    for i, r in np.ndindex(7, 4):
        x = rows[i, :, r] / (np.linalg.norm(rows[i, :, r]) if normalize else 1)
        for depth, layer in enumerate(layer[r].detach().numpy() for layer in module.layers):
            x = x @ layer[:-1] + layer[-1]
            x = np.maximum(x, 0) if depth < 2 else x
        want[i] += x[0]
    assert_allclose(module(torch.from_numpy(rows)).detach(), want, atol=1e-5)


def test_dropout_has_its_rate_and_is_uncorrelated():
    keys = np.empty((20_000, 2), np.int32)
    sampling.entry_keys(3, np.arange(20_000), keys)
    draws = torch.from_numpy(keys.reshape(-1, 1) * salts(1, 40))
    kept = drop(torch.ones(draws.shape), draws, 0.3).numpy()
    assert_allclose((kept == 0).mean(axis=0), 0.3, atol=0.01)
    assert_allclose(kept.mean(), 1, atol=0.005)
    assert np.abs(np.corrcoef(kept.T) - np.eye(40)).max() < 0.025


@pytest.mark.parametrize("n", [1, 2, 5, 1024, 50_001])
def test_shuffle_is_a_permutation_that_can_be_sliced(n):
    whole = permutation(7, n, 0, n)
    assert_array_equal(np.sort(whole), np.arange(n))
    assert_array_equal(permutation(7, n, n // 3, n), whole[n // 3 :])
    if n > 1000:
        assert abs(np.corrcoef(whole[1:], whole[:-1])[0, 1]) < 0.1
        assert (whole == permutation(8, n, 0, n)).mean() < 0.01


@pytest.mark.parametrize("size", [1, 17, 33])
@pytest.mark.parametrize("parts", [1, 2])
def test_normal_equations_match_numpy(size, parts):
    rng, width = np.random.default_rng(0), row_width(size - 1)
    slices = np.sort(rng.integers(3, size=600))
    jacobian = rng.normal(size=(600, width)).astype(np.float32)
    slopes, bends = rng.random((2, 600), np.float32)
    hessians, gradients = aligned_zeros((3, width, width)), aligned_zeros((3, width))
    newton.accumulate(parts, slices, jacobian, slopes, bends, size, hessians, gradients)
    rows = aligned_zeros((3, width))
    newton.solve(parts, size, 0, hessians, gradients, rows)
    for s in range(3):
        j = jacobian[slices == s, :size].astype(float)
        want = np.linalg.solve(j.T * bends[slices == s] @ j, j.T @ slopes[slices == s])
        assert_allclose(-rows[s, :size], want, atol=1e-5)


def _fit_and_predict(X):
    return CPDecomposer(max_iter=2, batch_size=1024, random_state=0).fit(X).predict(X)


def test_python_threads_can_fit_at_once(values, set_threads):
    set_threads(2)
    want = _fit_and_predict(values[0])
    with ThreadPoolExecutor(3) as pool:
        for got in pool.map(_fit_and_predict, [values[0]] * 6):
            assert_array_equal(got, want)
    assert torch.get_num_threads() == 2


def test_numbas_own_thread_count_is_left_alone(values, set_threads):
    before = numba.get_num_threads()
    numba.set_num_threads(1)
    set_threads(2)
    _fit_and_predict(values[0])
    after = numba.get_num_threads()
    numba.set_num_threads(before)
    assert after == 1


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
def test_a_forked_child_can_fit(values, set_threads):
    set_threads(2)
    want = _fit_and_predict(values[0])
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert_array_equal(pool.apply_async(_fit_and_predict, [values[0]]).get(120), want)
