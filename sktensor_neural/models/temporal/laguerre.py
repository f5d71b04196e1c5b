r"""NONFAT's first level as published.

The inverse Fourier transform is a Gauss-Laguerre sum over the nodes :math:`\omega_c`,

.. math:: u(e, t) = \sum_c 2 w_c \cos(\omega_c t) f(e, \omega_c),

and the values of :math:`f` at the inducing embeddings are matrix normal. Whitened on both sides,
their prior is MN(0, I, I) and their posterior MN(A, S S', T T').
"""

import numpy as np
import torch
from torch import Tensor

from .parts import Array, Cells, Layout, Part, Trajectories, fill, like, parameter, zeros
from .sparse_gp import InducingPoints, gram_root

NODES, WEIGHTS = np.polynomial.laguerre.laggauss(10)
_MOST_POINTS, _SAMPLED_ROWS = 100, 1024


def _factor(raw: Tensor) -> Tensor:
    """Read a lower-triangular factor, whose diagonal is stored as logs and scales its row."""
    eye = torch.eye(raw.shape[-1], dtype=raw.dtype, device=raw.device)
    return (raw.tril(-1) / raw.shape[-1] + eye) * raw.diagonal(0, 1, 2).exp()[:, :, None]


class MatrixNormalGP(Part):
    """One mode's Gaussian processes over embedding and frequency, one per component."""

    cold: Tensor

    def __init__(self, rank: int, n_points: int) -> None:
        super().__init__()
        self.steps = {"means": 2, "over_points": 3, "over_nodes": 3}
        self.inducing = InducingPoints(n_points, rank, 1, step=2)
        self.log_frequency_scale = parameter()
        self.means = parameter(rank, n_points, len(NODES))
        self.over_points = parameter(rank, n_points, n_points)
        self.over_nodes = parameter(rank, len(NODES), len(NODES))
        self.register_buffer("cold", zeros(n_points))  # an unseen entity's loadings

    def forward(self, loadings: Tensor, places: Tensor, cosines: Tensor) -> tuple[Tensor, Tensor]:
        """Return means and variances. Entry ``i`` is of the entity ``loadings[places[i]]``."""
        nodes = like((NODES[:, None] - NODES.mean()) / NODES.std(), cosines)
        basis = cosines @ gram_root(nodes / self.log_frequency_scale.exp()).to(cosines.dtype)
        means = ((loadings @ self.means).index_select(1, places) * basis).sum(2)
        by_entity = (loadings @ _factor(self.over_points)).square().sum(2).index_select(1, places)
        by_time = (basis @ _factor(self.over_nodes)).square().sum(2)
        residual = (1 - loadings.square().sum(1)).clamp(min=0)[places] * basis.square().sum(1)
        return means.T, (residual + by_entity * by_time).T

    def penalty(self) -> Tensor:
        _, n_points, n_nodes = self.means.shape
        raw = (self.over_points, self.over_nodes)
        first, second = (_factor(factor).square().sum((1, 2)) for factor in raw)
        left, right = (factor.diagonal(0, 1, 2).sum() for factor in raw)
        squares = first @ second + self.means.square().sum() - self.means.numel()
        return squares / 2 - n_nodes * left - n_points * right


class LaguerreTrajectories(Trajectories):
    """All modes' trajectories. ``span`` is the range of the training times, in model units."""

    tables = ("embeddings",)

    def __init__(self, layout: Layout, n_points: list[int], span: float) -> None:
        super().__init__(layout)
        self.span, self.embeddings = span, parameter(len(layout.row_modes), layout.rank)
        self.modes = [MatrixNormalGP(layout.rank, n) for n in n_points]
        for k, mode in enumerate(self.modes):
            self.add_module(f"mode_{k}", mode)

    @staticmethod
    def count_points(n_entities: int) -> int:
        """Return how many inducing embeddings a mode should have."""
        return min(n_entities, _MOST_POINTS)

    def start(self, rng: np.random.Generator, cells: Cells, cycles: Array) -> None:
        embeddings = rng.random(self.embeddings.shape)
        fill(self.embeddings, embeddings)
        for mode, pool in zip(self.modes, self.layout.pools, strict=True):
            # Entities and frequencies start nearly independent, and the posterior narrow: from
            # the paper's start, the prior itself, learning is far slower.
            mode.inducing.start(rng, embeddings[pool[1:]], np.full(1, 0.4))
            fill(mode.log_frequency_scale, -2)
            fill(mode.means, rng.normal(0, 0.5, mode.means.shape))
            fill(mode.over_points.diagonal(0, 1, 2), -3.5)
            fill(mode.over_nodes.diagonal(0, 1, 2), -1)
        self.refresh()

    def _cosines(self, times: Array) -> Tensor:
        phases = like(np.outer(times * self.span, NODES), self.embeddings)
        return phases.cos() * like(2 * WEIGHTS, phases)

    def _moments(self, mode: int, ids: Array, cosines: Tensor) -> tuple[Tensor, Tensor]:
        process, (rows, places) = self.modes[mode], np.unique(ids, return_inverse=True)
        loadings = process.inducing(self.embeddings[like(rows, self.embeddings)])
        if rows[0] == self.layout.pools[mode][0]:
            loadings = torch.cat([process.cold[None], loadings[1:]])
        moments: tuple[Tensor, Tensor] = process(loadings, like(places, loadings), cosines)
        return moments

    def entity(self, mode: int, ids: Array, times: Array) -> tuple[Tensor, Tensor]:
        return self._moments(mode, ids, self._cosines(times))

    def averages(self, mode: int, times: Array) -> Tensor:
        pool = self.layout.pools[mode]
        return self._moments(mode, pool, self._cosines(times).mean(0).expand(len(pool), -1))[0]

    @torch.no_grad()
    def refresh(self) -> None:
        for mode, pool in zip(self.modes, self.layout.pools, strict=True):
            sample = like(pool[1 :: -(-len(pool) // _SAMPLED_ROWS)], self.embeddings)
            mode.cold.copy_(mode.inducing(self.embeddings[sample]).mean(0))
            self.embeddings[pool[0]] = self.embeddings[sample].mean(0)

    def penalty(self) -> Tensor:
        return torch.stack([mode.penalty() for mode in self.modes]).sum()
