"""The Markov smoother against dense Gaussian algebra."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from torch.distributions import MultivariateNormal

from sktensor_neural.kernels.cpu.banded import MEAN, PRECISION, SHIFT, VARIANCE
from sktensor_neural.models.temporal.chains import Bank, waves


def dense_covariance(times, hyper, features):
    duration, damping, amplitude, *_ = hyper.exp()
    zero = torch.zeros_like(damping)
    drift = torch.stack([zero, zero + 1, zero - 1, -2 * damping]).reshape(2, 2)
    lags = torch.tensor(np.abs(times[:, None] - times))[..., None, None]
    oscillator = torch.linalg.matrix_exp(lags * drift * 2 * damping / duration)[..., 0, 0]
    scaled = torch.tensor(features) * hyper[3:].exp()
    return amplitude**2 * oscillator + scaled @ scaled.T


def random_bank(damping, cycles, n_knots=17):
    rng = np.random.default_rng(0)
    hyper = rng.normal(-0.5, 0.3, (2, 4 + 2 * len(cycles)))
    hyper[:, 0], hyper[:, 1] = np.log([0.1, 0.4]), np.log(damping)
    state = rng.normal(size=(4, n_knots, 3, 2)).astype(np.float32)
    state[PRECISION] = np.exp(2 * state[PRECISION])
    state[PRECISION:, 5:9] = 0
    knots, levels = np.sort(rng.random(n_knots)), np.array([0.5, -1.0])
    return Bank(knots, False, 0.05, True, np.array(cycles), hyper, levels, state)


@pytest.mark.parametrize("damping", [0.6, 1, 30])
@pytest.mark.parametrize("cycles", [[], [3.3, 5]])
@pytest.mark.parametrize("n_knots", [1, 17])
def test_posterior_and_evidence_gradient(damping, cycles, n_knots):
    bank = random_bank(damping, cycles, n_knots)
    before = torch.tensor(bank.state).double()
    _, gradient = bank.smooth()
    hyper = torch.tensor(bank.hyper, requires_grad=True)
    features = np.c_[np.ones(n_knots), waves(bank.knots, bank.cycles)]
    for chain, r in np.ndindex(3, 2):
        mean, _, precision, shift = before[:, :, chain, r]
        seen = precision > 0
        prior = dense_covariance(bank.knots, hyper[r], features)
        readings = (mean + shift / precision - bank.levels[r])[seen]
        noisy = prior[seen][:, seen] + torch.diag(1 / precision[seen])
        MultivariateNormal(0 * readings, noisy).log_prob(readings).backward()
        gain = torch.linalg.solve(noisy, prior[seen]).T.detach()
        got = bank.state[:, :, chain, r]
        assert_allclose(got[MEAN], bank.levels[r] + gain @ readings, atol=1e-5)
        assert_allclose(got[VARIANCE], (prior - gain @ prior[seen]).detach().diag(), rtol=1e-5)
        assert_allclose(
            got[SHIFT, seen.numpy()], torch.linalg.solve(noisy.detach(), readings), atol=1e-4
        )
    assert_allclose(gradient, hyper.grad, rtol=1e-3, atol=1e-3)


def test_a_traced_bank_is_the_posterior_in_gaps_and_far_away():
    bank = random_bank(2, [])
    bank.knots[9:] += 1
    times = np.array([-0.3, 0.9, 1.3, 2.02, 2.2, 100])
    exact = bank.with_knots(times)
    exact.smooth()
    out = np.zeros((2, len(times), 1, 2))
    bank.traced(0)[0].add_to(
        out, 0, np.array([[[1.0]] * 3, [[0]] * 3]), np.ones(len(times), np.intp), times
    )
    assert_allclose(
        out[:, :, 0], exact.state[:2, np.searchsorted(exact.knots, times), 1], atol=0.03
    )
