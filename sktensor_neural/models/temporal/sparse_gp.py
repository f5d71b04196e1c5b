"""Sparse Gaussian processes, in whitened form.

With the inducing points' Gram matrix ``K = L L'``, an input has the *loadings* ``a = L^-1 k``.
The process is ``a . w`` plus an independent residual of variance ``1 - a . a``, and ``w`` has a
standard normal prior.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from .parts import Part, fill, parameter

# Gram matrices are factored in float64, where this is enough even if all points coincide.
JITTER = 1e-4
# Far-off points would have denormal, and therefore slow, kernel values.
_LEAST_EXPONENT = -30.0


def squared_exponential(x: Tensor, z: Tensor) -> Tensor:
    """Return ``exp(-|x - z|² / 2)`` for all pairs of rows."""
    own, other = ((v * v).sum(1, keepdim=True) * -0.5 for v in (x, z))
    left = torch.cat([x, own, torch.ones_like(own)], 1)
    right = torch.cat([z, torch.ones_like(other), other], 1)
    return (left @ right.T).clamp_min_(_LEAST_EXPONENT).exp_()


class KernelSum(torch.autograd.Function):
    """``squared_exponential(x, z) @ weights``, its Jacobian in ``x``, and the kernel itself.

    Autograd would make a dozen passes over the kernel, where two thin products are enough.
    """

    @staticmethod
    def forward(context: Any, x: Tensor, z: Tensor, weights: Tensor) -> tuple[Tensor, ...]:
        kernel = squared_exponential(x, z)
        sums = kernel @ torch.cat([z * weights[:, None], weights[:, None]], 1)
        jacobian = torch.addcmul(sums[:, :-1], x, sums[:, -1:], value=-1)
        context.save_for_backward(x, z, weights, kernel, jacobian)
        context.mark_non_differentiable(jacobian, kernel)
        context.set_materialize_grads(False)
        return sums[:, -1], jacobian, kernel

    @staticmethod
    def backward(context: Any, *upstream: Tensor) -> tuple[Tensor, ...]:
        (x, z, weights, kernel, jacobian), slopes = context.saved_tensors, upstream[0][:, None]
        sums = (torch.cat([x * slopes, slopes], 1).T @ kernel).T
        return jacobian * slopes, (sums[:, :-1] - z * sums[:, -1:]) * weights[:, None], sums[:, -1]


def gram_root(z: Tensor) -> Tensor:
    """Return the Cholesky factor of some points' Gram matrix, in float64."""
    z = z.double()
    eye = torch.eye(len(z), dtype=z.dtype, device=z.device)
    root: Tensor = torch.linalg.cholesky_ex(squared_exponential(z, z) + JITTER * eye).L
    return root


class InducingPoints(Part):
    """Inducing points under a squared-exponential kernel, with ``n_scales`` length scales."""

    def __init__(self, n_points: int, width: int, n_scales: int, step: float = 1) -> None:
        super().__init__()
        self.steps = {"points": step, "log_scales": step}
        self.points, self.log_scales = parameter(n_points, width), parameter(n_scales)

    def start(self, rng: np.random.Generator, inputs: Any, scales: Any) -> None:
        """Put the points near some of the inputs."""
        chosen = inputs[np.resize(rng.permutation(len(inputs)), len(self.points))]
        fill(self.points, chosen + rng.normal(size=chosen.shape) * 0.1 * scales)
        fill(self.log_scales, np.log(scales))

    def whitener(self) -> Tensor:
        """Return ``L^-1``."""
        root = gram_root(self.points / self.log_scales.exp())
        eye = torch.eye(len(root), dtype=root.dtype, device=root.device)
        inverse: Tensor = torch.linalg.solve_triangular(root, eye, upper=False)
        return inverse.to(self.points.dtype)

    def kernel(self, x: Tensor) -> Tensor:
        """Return the kernel between inputs and points."""
        scales = self.log_scales.exp()
        return squared_exponential(x / scales, self.points / scales)

    def expected_kernel(self, mean: Tensor, variance: Tensor) -> Tensor:
        """Return the kernel's expectation over independent Gaussian inputs."""
        squares = (2 * self.log_scales).exp()
        inverse, z = 1 / (squares + variance), self.points
        own = (mean.square() * inverse - (squares * inverse).log()).sum(1, keepdim=True)
        exponents = (mean * inverse) @ z.T - (inverse @ z.square().T + own) / 2
        return exponents.clamp(_LEAST_EXPONENT, 0).exp()

    def forward(self, x: Tensor) -> Tensor:
        """Return the loadings."""
        return self.kernel(x) @ self.whitener().T
