"""The temporal modules against literal, dense forms of their formulas."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from scipy.interpolate import BSpline
from torch.distributions import MultivariateNormal, kl_divergence

from sktensor_neural.kernels.cpu import banded
from sktensor_neural.models.temporal import dynamics, laguerre
from sktensor_neural.models.temporal.chains import Bank
from sktensor_neural.models.temporal.decoders import GPDecoder
from sktensor_neural.models.temporal.parts import Cells, Layout
from sktensor_neural.models.temporal.sparse_gp import JITTER, KernelSum, squared_exponential
from sktensor_neural.training.temporal.cycles import find_cycles


def randomize(module, scale=0.5):
    torch.manual_seed(0)
    for parameter in module.double().parameters():
        parameter.data.normal_(0, scale)
    return module


def kernel(x, z, scales):
    return torch.exp(-(((x[:, None] - z) / scales) ** 2).sum(2) / 2)


def gram(z, scales):
    return kernel(z, z, scales) + JITTER * torch.eye(len(z))


def test_the_first_level_is_the_papers_matrix_normal_process():
    layout = Layout(2, np.array([0, -1, 0, 0, 0, 0, 0]))
    model = randomize(laguerre.LaguerreTrajectories(layout, [3], span=7))
    process, ids, times = model.modes[0], np.array([2, 6, 2, 4]), np.array([0, 0.3, 0.9, 1.4])
    mean, variance = model(Cells(ids[None], times))

    points, scales = process.inducing.points, process.inducing.log_scales.exp()
    nodes = torch.tensor((laguerre.NODES - laguerre.NODES.mean()) / laguerre.NODES.std())[:, None]
    Kz, Kw = gram(points, scales), gram(nodes, process.log_frequency_scale.exp())
    Lz, Lw = torch.linalg.cholesky(Kz), torch.linalg.cholesky(Kw)
    kz = kernel(points, model.embeddings[ids], scales)
    a = torch.linalg.solve(Kz, kz)
    beta = torch.tensor(2 * laguerre.WEIGHTS * np.cos(np.outer(7 * times, laguerre.NODES)))
    divergence = 0
    for r in range(2):
        A = Lz @ process.means[r] @ Lw.T
        S, T = (
            Lz @ laguerre._factor(process.over_points)[r],
            Lw @ laguerre._factor(process.over_nodes)[r],
        )
        S, T = S @ S.T, T @ T.T
        prior = MultivariateNormal(0 * A.flatten(), torch.kron(Kz, Kw))
        divergence += kl_divergence(MultivariateNormal(A.flatten(), torch.kron(S, T)), prior)
        for i in range(4):
            V = (1 - a[:, i] @ kz[:, i]) * Kw + (a[:, i] @ S @ a[:, i]) * T
            torch.testing.assert_close(mean[i, r], beta[i] @ A.T @ a[:, i])
            torch.testing.assert_close(variance[i, r], beta[i] @ V @ beta[i])
    torch.testing.assert_close(model.penalty(), divergence)


@pytest.fixture
def decoder():
    decoder = randomize(GPDecoder(4, 2, n_points=6, trend=True))
    decoder.weights.normal_()
    decoder.root.normal_().mul_(0.2)
    return decoder


def features_of(decoder, x):
    points, scales = decoder.inducing.points, decoder.inducing.log_scales.exp()
    root = torch.linalg.cholesky(gram(points, scales))
    loadings = torch.linalg.solve(root, kernel(points, x, scales)).T * decoder.log_amplitude.exp()
    return torch.cat([loadings, torch.ones(len(x), 1), x, x[:, :2] * x[:, 2:]], 1)


def test_the_second_level_has_the_sparse_conditional(decoder):
    x = torch.randn(9, 4, dtype=torch.float64, requires_grad=True)
    decoded, features = decoder(x), features_of(decoder, x)
    torch.testing.assert_close(decoded.mean, mean := features @ decoder.weights)
    torch.testing.assert_close(decoded.jacobian, torch.autograd.grad(mean.sum(), x)[0])
    residual = decoder.log_amplitude.exp() ** 2 - features[:, :6].square().sum(1)
    spread = (features @ decoder.root @ decoder.root.T @ features.T).diag()
    torch.testing.assert_close(decoded.variance, residual + spread)


def test_a_whole_natural_step_reaches_the_exact_posterior(decoder):
    x, y = torch.randn(30, 4, dtype=torch.float64, requires_grad=True), torch.randn(30).double()
    decoded, eye = decoder(x), torch.eye(len(decoder.weights))
    sums = decoder.normal_equations(decoded, (decoded.mean - y) / 0.1, torch.full_like(y, 10))
    decoder.ascend(sums[-1] + decoder.weights, sums[:-1] + eye, length=1, renewal=1)
    features = features_of(decoder, x).detach()
    gain = torch.linalg.solve(features @ features.T + 0.1 * torch.eye(30).double(), features).T
    exact = MultivariateNormal(gain @ y, eye - gain @ features)
    assert (
        kl_divergence(MultivariateNormal(decoder.weights, decoder.root @ decoder.root.T), exact)
        < 1e-9
    )


@torch.no_grad()
def test_uncertain_inputs_pass_through_the_second_level(decoder):
    mean, variance = decoder.inducing.points[:1], torch.rand(1, 4).double()
    draws = mean + variance.sqrt() * torch.randn(200_000, 4).double()
    scores = features_of(decoder, draws) @ decoder.weights
    assert decoder.expected(mean, variance).item() == pytest.approx(scores.mean().item(), abs=0.02)
    assert abs(decoder.expected(mean, 0 * variance) - scores.mean()) > 0.04


def test_the_kernel_sum_has_autograds_gradients():
    torch.manual_seed(0)
    inputs = [torch.randn(shape).double().requires_grad_() for shape in ((7, 3), (5, 3), (5,))]
    upstream = torch.randn(7).double()
    got = torch.autograd.grad(KernelSum.apply(*inputs)[0], inputs, upstream)
    want = torch.autograd.grad(kernel(*inputs[:2], 1) @ inputs[2], inputs, upstream)
    torch.testing.assert_close(got, want)
    assert squared_exponential(100 * inputs[0].float(), inputs[1].float()).min() > 1e-30


def test_accumulate_is_the_gradient_of_interpolate():
    rng = np.random.default_rng(0)
    knots, times, ids = np.sort(rng.random(9)), rng.uniform(-0.1, 1.1, 50), rng.integers(4, size=50)
    state, loadings = rng.random((4, 9, 3, 2)).astype(np.float32), rng.random((2, 4, 3))
    bank = Bank(knots, True, 0.1, False, np.empty(0), np.zeros((2, 4)), np.zeros(2), state)
    out, terms = np.zeros((2, 50, 1, 2)), rng.random((2, 50, 1, 2))
    bank.add_to(out, 0, loadings, ids, times)
    sums, slopes = np.zeros_like(state[:2]), np.zeros_like(loadings)
    banded.accumulate(knots, bank.guesses, state, 0, loadings, ids, times, 0, terms, sums, slopes)

    chains, mix = (torch.tensor(a).double().requires_grad_() for a in (state[:2], loadings))
    hats = torch.tensor(np.stack([np.interp(times, knots, row) for row in np.eye(9)], 1))

    def mixed(weights, values):
        return torch.einsum("ng,nm,gmr->nr", hats, weights[ids], values)

    mean = mixed(mix[0], chains[0])
    variance = mixed(mix[0] ** 2 + mix[1], chains[1]) + mixed(mix[1], chains[0] ** 2)
    assert_allclose(out[:, :, 0], torch.stack([mean, variance]).detach(), rtol=1e-5)
    slope, bend = torch.tensor(terms[:, :, 0])
    (slope * mean + bend * variance / 2).sum().backward()
    assert_allclose(sums, chains.grad.numpy() * np.reshape([1, 2], (2, 1, 1, 1)), rtol=1e-4)
    assert_allclose(slopes, mix.grad, rtol=1e-5)


def test_the_time_spline_is_a_cubic_b_spline():
    spline, times = randomize(dynamics.TimeSpline(2)), np.linspace(0, 1, 37)
    want = BSpline(np.arange(-3, 104) / 100, spline.heights.detach().numpy(), 3)(times)
    assert_allclose(spline(times, spline.heights).detach(), np.c_[want, want], atol=1e-12)


@pytest.mark.parametrize(
    ("kind", "squash"), [("linear", torch.positive), ("nonlinear", torch.sigmoid)]
)
def test_time_bins_have_the_transition_prior(kind, squash):
    bins = randomize(dynamics.TIME_FACTORS[kind](2))
    means = squash(bins.rows[:-1] @ bins.transition[:2] + bins.transition[2])
    prior = torch.distributions.Normal(means, (bins.log_variance.exp() + 0.01).sqrt())
    torch.testing.assert_close(
        bins.penalty() + 49 * np.log(2 * np.pi), -prior.log_prob(bins.rows[1:]).sum()
    )
    got = bins(np.array([-1, 0, 0.03, 1, 1.01]), bins.rows)
    torch.testing.assert_close(got[:4], bins.rows[[0, 0, 1, 49]])
    torch.testing.assert_close(
        got[4], squash(bins.rows[49] @ bins.transition[:2] + bins.transition[2])
    )


@pytest.mark.parametrize("regular", [True, False])
def test_cycles_are_found_though_entities_cancel_out(regular):
    rng = np.random.default_rng(0)
    times = np.linspace(0, 1, 1000).repeat(2) if regular else rng.random(2000)
    ids, noise = np.arange(2000) % 2, rng.normal(size=2000)
    signal = (2 * ids - 1) * np.sin(2 * np.pi * 41.3 * times) + np.cos(2 * np.pi * 9.7 * times)
    assert_allclose(find_cycles(Cells(ids[None], times), signal + noise), [9.7, 41.3], atol=0.1)
    walk = np.cumsum(noise)[times.argsort().argsort()]
    for acyclic in (noise, walk - walk.mean()):
        assert not len(find_cycles(Cells(ids[None], times), acyclic))
