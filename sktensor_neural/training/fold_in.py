"""Fit rows for new slices along one mode, with everything else frozen.

Each slice gets the most probable row under a Gaussian prior that matches the fitted rows, found
by damped Gauss-Newton steps. Its non-links, its damping and its stopping are its own, so the
result depends on neither the other slices nor their order.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ..kernels.cpu import newton
from ..kernels.cpu.launch import count_parts
from ..kernels.cpu.simd import aligned_zeros
from .batches import Observations
from .links import Links, LinkSet, NonLinkSampler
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
_PRIOR_ROWS = 2048
_NON_LINKS = 128  # per slice, within limits per link
_HALF_TRUSTED = 16  # the evidence, of about two per link, at which an embedding heeds an id by half
_LEAST_RIVALS = 8  # per link, under softmax
_POOL = 1 << 14  # the most rows of a mode that non-links are drawn from


def _thinned(pool: Array, most: int) -> Array:
    return pool[:: -(-len(pool) // most)]


def _row_prior(rows: Array) -> tuple[Array, Array]:
    """Return the mean and precision of the fitted rows.

    Correlations are shrunk as if there were a tenth more rows that had none.
    """
    mean = rows.mean(axis=0, dtype=np.float64)
    (n, size), offsets = rows.shape, rows - mean
    scatter = np.einsum("ni,nj->ij", offsets, offsets)
    variances = np.diag(scatter) / n + 1e-10
    extra = 1 + 0.1 * (size + n)
    return mean, np.linalg.inv((scatter + np.diag(extra * variances)) / (n + extra))


def _counters(slices: Array) -> Array:
    """Number each slice's entries from 0. Slices that share their draws differ less by chance."""
    sizes = np.unique(slices, return_counts=True)[1]
    return np.asarray(np.arange(len(slices)) - np.repeat(np.cumsum(sizes) - sizes, sizes), np.int64)


def with_non_links(
    links: Links, pools: Sequence[Array], mode: int, data: Observations, group: int
) -> Observations:
    """Add each slice's non-links: ``group - 1`` after each link, or else at even odds."""
    pools = [_thinned(pool, 1 if k == mode else _POOL) for k, pool in enumerate(pools)]
    # Redrawing one mode alone asks whether the other modes suit each other, not the slice.
    modes = links.negative_modes or range(len(pools))
    sampler = NonLinkSampler(LinkSet.of(data.rows), pools, modes, mode, links.copies)
    if group > 1:
        cells, found = sampler.draw(data.rows, group - 1, 0, _counters(data.rows[:, mode]))
        return Observations(cells.reshape(found.size, -1), *links.weigh(found, data.weights))
    # Small slices get more per link.
    sizes = np.unique(data.rows[:, mode], return_counts=True)[1]
    sizes = sizes.repeat(sizes)
    repeats = np.clip(_NON_LINKS // sizes, 2, 32)
    source = np.repeat(np.arange(len(sizes)), repeats)
    counters = _counters(data.rows[source, mode])
    cells, found = sampler.draw(data.rows[source], 1, 0, counters)
    cells, found = cells[:, 1], found[:, 1]
    weights = np.ones(len(sizes), np.float32) if data.weights is None else data.weights
    both = Observations(
        np.concatenate([data.rows, cells]),
        np.repeat(np.array([1, 0], np.float32), [len(sizes), len(cells)]),
        np.concatenate([weights, ((weights / repeats)[source] * found).astype(np.float32)]),
    )
    return both.take(np.argsort(both.rows[:, mode], kind="stable"))


class _Group:
    """Some slices that are solved side by side, over a small table of their own."""

    def __init__(
        self, model: Model, mode: int, data: Observations, mean: Array, precision: Array
    ) -> None:
        self.model, self.mode, self.mean, self.size = model, mode, mean, len(mean)
        self.precision = precision * model.prior.dispersion
        slices, self.ids = pd.factorize(data.rows[:, mode])
        others, used = pd.factorize(np.delete(data.rows, mode, axis=1).ravel())
        n, self._used = len(self.ids), used
        self.table = aligned_zeros((n + len(used), model.table.shape[1]))
        self.table[n:] = model.training_rows(used)
        self.table[:n, : self.size] = mean
        rows = np.insert(n + others.reshape(len(slices), -1), mode, slices, axis=1).astype(np.int32)
        weights = np.ones(len(rows), np.float32) if data.weights is None else data.weights
        self.data = Observations(rows, data.targets, weights)

    def discount_rare_ids(self) -> None:
        """Move the other modes' rows towards the cold-start rows, the more the rarer they are."""
        n, order = len(self.ids), self.data.rows.shape[1]
        modes = np.empty(len(self.table), np.intp)
        modes[self.data.rows] = np.arange(order)
        cold = self.model.training_rows(modes[n:])
        evidence = self.model.evidence[self._used, None]
        self.table[n:] = cold + (self.table[n:] - cold) * evidence / (evidence + _HALF_TRUSTED)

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
        mode, group = self.mode, likelihood.group
        places, losses = np.searchsorted(slices, data.rows[:, mode]), np.empty(len(data.rows))
        stride = group * max(1, _JACOBIAN_BUDGET // (group * width * data.rows.shape[1]))
        for start in range(0, len(places), stride):
            chunk = slice(start, start + stride)
            targets, weights = data.targets[chunk], data.weights[chunk]
            scores, jacobian = self.model.decoder.jacobian(self.table, data.rows[chunk])
            losses[chunk] = weights * likelihood.half_deviance(scores, targets)
            means = likelihood.mean(scores)
            curvature = likelihood.curvature(means)
            if group > 1:  # The Hessian of a softmax is the covariance of the Jacobian under it.
                own = jacobian.reshape(-1, group, *jacobian.shape[1:])[:, :, mode]
                chances = means.reshape(-1, group).astype(np.float32)
                own -= np.einsum("lg,lgw->lw", chances, own)[:, None]
                curvature = means
            terms = (weights * (means - targets), weights * curvature)
            slopes, bends = (term.astype(np.float32) for term in terms)
            parts = count_parts(len(scores) // 1024)
            newton.accumulate(
                parts, places[chunk], jacobian, mode, slopes, bends, self.size, hessians, gradients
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
            enough = np.maximum(
                _GAIN * self.model.prior.dispersion, _RELATIVE_GAIN * losses[active]
            )
            active = active[promised > enough]
            if not len(active):
                break
            data = data.take(np.flatnonzero(np.isin(data.rows[:, self.mode], active, kind="table")))
        return self.table[:n]


def fold_in(
    model: Model, pools: Sequence[Array], data: Observations, mode: int = 0, embed: bool = False
) -> tuple[Array, Array]:
    """Return the slices that have entries, in increasing order, and a table row for each.

    ``data.rows[:, mode]`` holds each entry's slice; the other columns hold rows of the model.
    ``pools`` lists the fitted rows of each mode.

    With ``embed``, the rows are to be compared with each other, not to predict. A rare id's row
    has learned its few links by heart, which would set fitted slices apart from new ones, so in
    a model of links it counts for less.
    """
    if model.likelihood.group > 1:
        group_size = max(model.likelihood.group, 1 + _LEAST_RIVALS)
        model = replace(model, likelihood=replace(model.likelihood, group=group_size))
    fitted = model.training_rows(_thinned(pools[mode], _PRIOR_ROWS))
    rank, width = model.interaction.rank, model.table.shape[1]
    mean, precision = _row_prior(fitted[:, : rank + bool(fitted[:, rank].any())])
    data = data.take(np.lexsort((*data.rows.T[::-1], data.rows[:, mode])))
    slices, starts = np.unique(data.rows[:, mode], return_index=True)
    starts = np.append(starts, len(data.rows))
    rows, first = np.empty((len(slices), width), np.float32), 0
    while first < len(slices):
        last = min(
            first + _HESSIAN_BUDGET // width**2,
            np.searchsorted(starts, starts[first] + _GROUP_ENTRIES // model.likelihood.group),
        )
        last = min(max(last, first + 1), len(slices))
        group = data.take(np.arange(starts[first], starts[last]))
        if model.links:
            group = with_non_links(model.links, pools, mode, group, model.likelihood.group)
        problem = _Group(model, mode, group, mean, precision)
        if embed and model.links:
            problem.discount_rare_ids()
        with np.errstate(over="ignore", invalid="ignore"):  # a wild step is simply rejected
            rows[first:last] = problem.solve()
        first = last
    return slices, rows


def old_pools(model: Model, pools: Sequence[Array]) -> list[Array]:
    """Return the part of some grown pools that the model has rows for."""
    return [pool[: np.searchsorted(pool, np.int32(len(model.table)))] for pool in pools]


def with_new_rows(model: Model, pools: list[Array], mode: int, data: Observations) -> Model:
    """Return a model that also has the rows in ``data.rows[:, mode]``, the last of ``pools``."""
    old, grown = len(model.table), model.with_entries(data.rows, data.targets, pools)
    rows = fold_in(model, old_pools(model, pools), data, mode)[1]
    if grown.links:
        rows[:, model.interaction.rank] += grown.links.offsets[old:]
    # A link brings as much weight again in non-links.
    evidence = np.bincount(data.rows[:, mode] - old, data.weights) * (2 if model.links else 1)
    grown = grown.with_room(old + len(rows))
    grown.table[old:], grown.evidence[old:] = rows, evidence
    return grown
