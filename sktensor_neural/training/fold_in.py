"""Fit rows for new slices along mode 0, with everything else frozen.

Each slice gets the most probable row under a Gaussian prior that matches the fitted rows, found
by damped Gauss-Newton steps. Its non-links, its damping and its stopping are its own, so the
result depends on neither the other slices nor their order.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ..kernels.cpu import newton
from ..kernels.cpu.launch import count_parts
from ..kernels.cpu.simd import aligned_zeros
from .batches import Observations
from .links import Links, LinkSet, NonLinkSampler, hash_cells
from .model import Model

Array = NDArray[Any]

_MAX_STEPS = 20
# A slice is done when a step promises less than this, in nats, or in this share of its loss.
_GAIN, _RELATIVE_GAIN = 5e-2, 3e-3
# Damping, as a share of the diagonal. The least keeps single-precision elimination stable.
_FIRST_DAMPING, _LEAST_DAMPING = 0.5, 1e-5
# Floats held at a time for the Hessians, and for the Jacobian.
_HESSIAN_BUDGET, _JACOBIAN_BUDGET = 1 << 21, 1 << 20
_GROUP_ENTRIES = 1 << 18
_PRIOR_ROWS = 4096
_NON_LINKS = 128  # per slice, within limits per link


def _row_prior(rows: Array) -> tuple[Array, Array]:
    """Return the mean and precision of the fitted rows.

    Correlations are shrunk as if there were a tenth more rows that had none.
    """
    rows = rows.astype(np.float64)
    mean = rows.mean(axis=0)
    n, size = rows.shape
    scatter = np.einsum("ni,nj->ij", rows - mean, rows - mean)
    variances = np.diag(scatter) / n + 1e-10
    extra = 1 + 0.1 * (size + n)
    return mean, np.linalg.inv((scatter + np.diag(extra * variances)) / (n + extra))


def _with_non_links(links: Links, pools: Sequence[Array], data: Observations) -> Observations:
    """Add each slice's non-links, at even odds. Small slices get more per link."""
    sizes = np.bincount(data.rows[:, 0])[data.rows[:, 0]]
    repeats = np.clip(_NON_LINKS // sizes, 2, 32)
    source = np.repeat(np.arange(len(sizes)), repeats)
    copy = np.arange(len(source)) - (np.cumsum(repeats) - repeats)[source]
    counters = hash_cells(data.rows[:, 1:]).view(np.int64)[source] + copy
    sampler = NonLinkSampler(LinkSet.of(data.rows), pools, links.negative_modes, 0, links.copies)
    cells, found = (drawn[:, 1] for drawn in sampler.draw(data.rows[source], 1, 0, counters))
    weights = np.ones(len(sizes), np.float32) if data.weights is None else data.weights
    both = Observations(
        np.concatenate([data.rows, cells]),
        np.repeat(np.array([1, 0], np.float32), [len(sizes), len(cells)]),
        np.concatenate([weights, ((weights / repeats)[source] * found).astype(np.float32)]),
    )
    return both.take(np.argsort(both.rows[:, 0], kind="stable"))


class _Group:
    """Some slices that are solved side by side, over a small table of their own."""

    def __init__(self, model: Model, data: Observations, mean: Array, precision: Array) -> None:
        self.model, self.mean, self.size = model, mean, len(mean)
        self.precision = precision * model.dispersion
        slices, self.ids = pd.factorize(data.rows[:, 0])
        others, used = pd.factorize(data.rows[:, 1:].ravel())
        n = len(self.ids)
        self.table = aligned_zeros((n + len(used), model.table.shape[1]))
        self.table[n:] = model.training_rows(used)
        self.table[:n, : self.size] = mean
        rows = np.column_stack([slices, n + others.reshape(len(slices), -1)]).astype(np.int32)
        weights = np.ones(len(rows), np.float32) if data.weights is None else data.weights
        self.data = Observations(rows, data.targets, weights)

    def _pull(self, slices: Array) -> tuple[Array, Array]:
        """Return the prior's loss and gradient."""
        offsets = self.table[slices, : self.size] - self.mean
        # einsum, unlike BLAS, rounds a row the same way wherever it stands.
        gradient = np.einsum("si,ij->sj", offsets, self.precision)
        return np.einsum("si,si->s", offsets, gradient) / 2, gradient

    def _linearize(self, slices: Array, data: Observations) -> tuple[Array, Array, Array]:
        """Return the loss, Hessian and gradient of ``slices``, whose entries are ``data``."""
        assert data.weights is not None
        likelihood, width = self.model.likelihood, self.table.shape[1]
        hessians, gradients = (
            aligned_zeros((len(slices), width, width)),
            aligned_zeros((len(slices), width)),
        )
        places, losses = np.searchsorted(slices, data.rows[:, 0]), np.empty(len(data.rows))
        stride = max(1, _JACOBIAN_BUDGET // (width * data.rows.shape[1]))
        for start in range(0, len(places), stride):
            chunk = slice(start, start + stride)
            targets, weights = data.targets[chunk], data.weights[chunk]
            scores, jacobian = self.model.decoder.jacobian(self.table, data.rows[chunk])
            losses[chunk] = weights * likelihood.half_deviance(scores, targets)
            means = likelihood.mean(scores)
            terms = (weights * (means - targets), weights * likelihood.curvature(means))
            slopes, bends = (term.astype(np.float32) for term in terms)
            parts = count_parts(len(scores) // 1024)
            newton.accumulate(
                parts, places[chunk], jacobian, slopes, bends, self.size, hessians, gradients
            )
        penalty, pull = self._pull(slices)
        hessians[:, : self.size, : self.size] += self.precision.astype(np.float32)
        gradients[:, : self.size] += pull
        return np.bincount(places, losses) + penalty, hessians, gradients

    def solve(self) -> Array:
        """Return the slices' rows."""
        n, data, diagonal = len(self.ids), self.data, np.arange(self.size)
        active, damping = np.arange(n), np.full(n, _FIRST_DAMPING, np.float32)
        losses, hessians, gradients = self._linearize(active, data)
        for _ in range(_MAX_STEPS):
            matrices, steps = hessians[active], gradients[active]
            matrices[:, diagonal, diagonal] *= 1 + damping[active, None]
            newton.solve(count_parts(len(active) // 64), self.size, matrices, steps)
            promised = (
                np.einsum("si,si->s", gradients[active, : self.size], steps[:, : self.size]) / 2
            )
            before = self.table[active]
            self.table[active, : self.size] -= steps[:, : self.size]
            trial, new_hessians, new_gradients = self._linearize(active, data)
            gain = losses[active] - trial
            better = gain >= 0  # False for NaN
            taken = active[better]
            losses[taken] = trial[better]
            hessians[taken], gradients[taken] = new_hessians[better], new_gradients[better]
            self.table[active[~better]] = before[~better]
            # Damp less while the quadratic model holds, and more when it fails.
            change = np.select([gain > 0.75 * promised, gain > 0.25 * promised], [0.1, 0.7], 5)
            least = np.where(better, _LEAST_DAMPING, _FIRST_DAMPING / 10)
            damping[active] = np.maximum(damping[active] * change, least)
            enough = np.maximum(_GAIN * self.model.dispersion, _RELATIVE_GAIN * losses[active])
            active = active[promised > enough]
            if not len(active):
                break
            data = data.take(np.flatnonzero(np.isin(data.rows[:, 0], active, kind="table")))
        return self.table[:n]


def fold_in(model: Model, pools: Sequence[Array], data: Observations) -> tuple[Array, Array]:
    """Return the slices that have entries, in increasing order, and a table row for each.

    ``data.rows[:, 0]`` holds each entry's slice; the other columns hold rows of the model.
    ``pools`` lists the fitted rows of each mode.
    """
    fitted = model.training_rows(pools[0][:: -(-len(pools[0]) // _PRIOR_ROWS)])
    rank, width = model.interaction.rank, model.table.shape[1]
    mean, precision = _row_prior(fitted[:, : rank + bool(fitted[:, rank].any())])
    data = data.take(np.lexsort(data.rows.T[::-1]))
    slices, starts = np.unique(data.rows[:, 0], return_index=True)
    starts = np.append(starts, len(data.rows))
    rows, first = np.empty((len(slices), width), np.float32), 0
    while first < len(slices):
        last = min(
            first + _HESSIAN_BUDGET // width**2,
            np.searchsorted(starts, starts[first] + _GROUP_ENTRIES),
        )
        last = min(max(last, first + 1), len(slices))
        group = data.take(np.arange(starts[first], starts[last]))
        if model.links:
            group = _with_non_links(model.links, pools, group)
        with np.errstate(over="ignore", invalid="ignore"):  # a wild step is simply rejected
            rows[first:last] = _Group(model, group, mean, precision).solve()
        first = last
    return slices, rows
