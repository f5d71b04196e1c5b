"""The maps from an entry's trajectories to its score."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..cp import product
from .parts import Array, Part, fill, parameter, zeros
from .sparse_gp import InducingPoints, KernelSum

# A Gaussian process's own variance is small and costly, so it is averaged over only so many
# entries of a batch, and over so many draws of an entry.
SAMPLED_ENTRIES, _SAMPLED_DRAWS = 256, 4
HESSIAN_ENTRIES = 4096  # enough to estimate the weights' Hessian


class Decoded(NamedTuple):
    """Scores. A Gaussian process adds the rest."""

    mean: Tensor
    variance: Tensor | None = None  # given the inputs, of the first `SAMPLED_ENTRIES`
    jacobian: Tensor | None = None  # the scores' derivatives in the inputs
    basis: tuple[Tensor, ...] = ()  # what `GPDecoder.normal_equations` needs


class Decoder(Part):
    """Scores inputs of ``width`` columns, which come in groups of ``rank``."""

    def start(self, rng: np.random.Generator, inputs: Array, unit: float) -> None:
        """Choose starting values, given some inputs and the size of the scores."""
        raise NotImplementedError

    def keep_products(self) -> None:
        """Keep the weight of a CP term, if there is one beside others, from shrinking."""

    def expected(self, mean: Tensor, variance: Tensor) -> Tensor:
        """Return the score of Gaussian inputs."""
        scores: Tensor = self(mean).mean
        return scores

    def spread(self, draws: Tensor) -> Tensor:
        """Return the variance of each entry's score, from its ``(draws, entries, width)``."""
        scores: Tensor = self(draws.flatten(0, 1)).mean
        return scores.view(draws.shape[:2]).var(0, correction=0)


def _products(x: Tensor, rank: int) -> Tensor:
    return product(x.split(rank, 1))


class CPDecoder(Decoder):
    """The sum over components of the product over groups."""

    def __init__(self, width: int, rank: int) -> None:
        super().__init__()
        self.rank, self.weights = rank, parameter(rank)

    def start(self, rng: np.random.Generator, inputs: Array, unit: float) -> None:
        fill(self.weights, unit / np.sqrt(self.rank))

    def forward(self, x: Tensor) -> Decoded:
        return Decoded(_products(x, self.rank) @ self.weights)

    def penalty(self) -> Tensor:
        return self.weights.square().sum() / 2


class MLPDecoder(Decoder):
    """One layer of tanh units."""

    UNITS = 51

    def __init__(self, width: int, rank: int) -> None:
        super().__init__()
        self.steps = {"outer": 0.3}
        self.inner, self.outer = parameter(width + 1, self.UNITS), parameter(self.UNITS)

    def start(self, rng: np.random.Generator, inputs: Array, unit: float) -> None:
        weights = rng.normal(size=(inputs.shape[1], self.UNITS)) / np.sqrt(inputs.shape[1])
        centres = inputs[rng.integers(len(inputs), size=self.UNITS)]
        fill(self.inner, np.vstack([weights, -(centres * weights.T).sum(axis=1)]))
        fill(self.outer, rng.normal(0, unit / np.sqrt(self.UNITS), self.UNITS))

    def forward(self, x: Tensor) -> Decoded:
        return Decoded(torch.addmm(self.inner[-1], x, self.inner[:-1]).tanh() @ self.outer)

    def penalty(self) -> Tensor:
        return (self.inner.square().sum() + self.outer.square().sum()) / 2


class GPDecoder(Decoder):
    """A sparse Gaussian process, whose weights have the posterior N(weights, root root').

    Its kernel is a squared exponential plus a constant. With ``trend`` it also has a linear and a
    CP term, so that it goes on beyond the inputs it has seen, instead of falling back.
    """

    weights: Tensor
    root: Tensor
    precision: Tensor

    def __init__(self, width: int, rank: int, n_points: int, trend: bool) -> None:
        super().__init__()
        self.rank, self.trend = rank, trend
        # Without a trend, the process has all the work to do, and starts finer and moves faster.
        self.inducing = InducingPoints(n_points, width, width, step=1 if trend else 2)
        self.log_amplitude = parameter()
        size = n_points + 1 + trend * (width + rank)
        self.register_buffer("weights", zeros(size))
        self.register_buffer("root", zeros(size, size))
        self.register_buffer("precision", zeros(size, size).double())

    def start(self, rng: np.random.Generator, inputs: Array, unit: float) -> None:
        width = inputs.shape[1]
        self.inducing.start(
            rng, inputs, np.full(width, (0.7 if self.trend else 0.25) * np.sqrt(width))
        )
        fill(self.log_amplitude, np.log(unit / 2))
        fill(self.precision, np.eye(len(self.weights)))
        # The inputs get no gradient from a flat function.
        if self.trend:
            self.weights[-width - self.rank : -self.rank] = unit / 2 / np.sqrt(width)
            self.weights[-self.rank :] = unit / np.sqrt(self.rank)
        else:
            fill(self.weights[:-1], rng.normal(size=len(self.weights) - 1))

    def keep_products(self) -> None:
        if self.trend:
            self.weights[-self.rank :].clamp_(min=1.0)

    def _trend(self, x: Tensor) -> Tensor:
        ones = x.new_ones(len(x), 1)
        return torch.cat([ones, x, _products(x, self.rank)], 1) if self.trend else ones

    def _whitener(self) -> Tensor:
        return self.inducing.whitener() * self.log_amplitude.exp()

    def _mean(self, kernel: Tensor, x: Tensor, whitener: Tensor) -> Tensor:
        n = len(whitener)
        return kernel @ (self.weights[:n] @ whitener) + self._trend(x) @ self.weights[n:]

    def _variance(self, x: Tensor, whitener: Tensor) -> Tensor:
        loadings = self.inducing.kernel(x) @ whitener.T
        spread = torch.cat([loadings, self._trend(x)], 1) @ self.root
        residual = (2 * self.log_amplitude).exp() - (loadings * loadings).sum(1)
        return residual.clamp(min=0) + (spread * spread).sum(1)

    def forward(self, x: Tensor) -> Decoded:
        whitener, trend, scales = self._whitener(), self._trend(x), self.inducing.log_scales.exp()
        own, rest = self.weights[: len(whitener)], self.weights[len(whitener) :]
        points = self.inducing.points / scales
        mean, jacobian, kernel = KernelSum.apply(x / scales, points, own @ whitener)
        jacobian, mean_of_trend = jacobian / scales.detach(), trend @ rest
        if self.trend:
            jacobian += torch.autograd.grad(mean_of_trend.sum(), x, retain_graph=True)[0]
        variance = self._variance(x[:SAMPLED_ENTRIES], whitener)
        return Decoded(mean + mean_of_trend, variance, jacobian, (kernel, whitener, trend))

    def expected(self, mean: Tensor, variance: Tensor) -> Tensor:
        return self._mean(self.inducing.expected_kernel(mean, variance), mean, self._whitener())

    def spread(self, draws: Tensor) -> Tensor:
        x, whitener, n = draws.flatten(0, 1), self._whitener(), draws.shape[1]
        means = self._mean(self.inducing.kernel(x), x, whitener).view(len(draws), n)
        own = self._variance(x[: _SAMPLED_DRAWS * n], whitener).view(_SAMPLED_DRAWS, n)
        return means.var(0, correction=0) + own.mean(0)

    @torch.no_grad()
    def normal_equations(self, decoded: Decoded, slopes: Tensor, bends: Tensor) -> Tensor:
        """Return the loss's Hessian in the weights, and below it the gradient."""
        (kernel, whitener, trend), some = decoded.basis, slice(HESSIAN_ENTRIES)
        features = torch.cat([kernel[some] @ whitener.T, trend[some]], 1)
        hessian = (features * bends[some, None]).T @ features * (len(kernel) / len(features))
        gradient = torch.cat([whitener @ (slopes @ kernel), slopes @ trend])
        return torch.cat([hessian, gradient[None]])

    def ascend(self, gradient: Tensor, precision: Tensor, length: float, renewal: float) -> None:
        """Take a natural-gradient step, given the gradient and Hessian of the loss and the prior.

        The posterior's precision moves the share ``renewal`` of the way to that Hessian.
        """
        self.precision.lerp_(precision, renewal)
        factor = torch.linalg.cholesky_ex(self.precision).L
        eye = torch.eye(len(factor), dtype=factor.dtype, device=factor.device)
        root = torch.linalg.solve_triangular(factor, eye, upper=False).T
        self.weights -= length * (root @ (gradient @ root))
        self.root.copy_(root)

    def penalty(self) -> Tensor:
        return (self.inducing.log_scales.square().sum() + self.log_amplitude.square()) / 8
