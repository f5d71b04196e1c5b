"""Fit rows for new slices along one mode, with everything else frozen.

Each slice gets the most probable row under a Gaussian prior that matches the fitted rows, found
by damped Gauss-Newton steps. Its non-links, its damping and its stopping are its own, so the
result depends on neither the other slices nor their order.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ..entries.encoding import with_cold_rows
from ..kernels.cpu import newton
from ..kernels.cpu.launch import count_parts
from ..kernels.cpu.simd import aligned_zeros
from .als.complete import fold_in_complete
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


class _Entries(NamedTuple):
    """Entries in the order of their slices, and the mode that holds the slice in each."""

    data: Observations
    roles: Array

    @property
    def slices(self) -> Array:
        return self.data.rows[np.arange(len(self.roles)), self.roles]

    def take(self, index: Array) -> _Entries:
        return _Entries(self.data.take(index), self.roles[index])

    @classmethod
    def of(cls, by_role: dict[int, Observations]) -> _Entries:
        """Merge lists that are each in the order of their slices."""
        parts = by_role.values()
        weights = [
            np.ones(len(p.rows), np.float32) if p.weights is None else p.weights for p in parts
        ]
        arrays: Any = ([p.rows for p in parts], [p.targets for p in parts], weights)
        roles = np.repeat(list(by_role), [len(part.rows) for part in parts])
        merged = cls(Observations(*map(np.concatenate, arrays)), roles)
        return merged.take(np.argsort(merged.slices, kind="stable")) if len(parts) > 1 else merged


class _Group:
    """Some slices that are solved side by side, over a small table of their own."""

    def __init__(self, model: Model, entries: _Entries, mean: Array, precision: Array) -> None:
        self.model, self.mean, self.size = model, mean, len(mean)
        self.precision = precision * model.prior.dispersion
        rows = entries.data.rows
        is_own = np.arange(rows.shape[1]) == entries.roles[:, None]
        slices, self.ids = pd.factorize(rows[is_own])
        others, used = pd.factorize(rows[~is_own])
        n, self._used = len(self.ids), used
        self.table = aligned_zeros((n + len(used), model.table.shape[1]))
        self.table[n:] = model.training_rows(used)
        self.table[:n, : self.size] = mean
        rows[is_own], rows[~is_own] = slices, n + others
        self.entries, self._decoder = entries, model.decoder(len(rows))

    def discount_rare_ids(self) -> None:
        """Move the other modes' rows towards the cold-start rows, the more the rarer they are."""
        n, order = len(self.ids), self.entries.data.rows.shape[1]
        modes = np.empty(len(self.table), np.intp)
        modes[self.entries.data.rows] = np.arange(order)
        cold = self.model.training_rows(modes[n:])
        evidence = self.model.evidence[self._used, None]
        self.table[n:] = cold + (self.table[n:] - cold) * evidence / (evidence + _HALF_TRUSTED)

    def _pull(self, slices: Array) -> tuple[Array, Array]:
        """Return the prior's loss and gradient."""
        offsets = self.table[slices, : self.size] - self.mean
        # einsum, unlike BLAS, rounds a row the same way wherever it stands.
        gradient = np.einsum("si,ij->sj", offsets, self.precision)
        return np.einsum("si,si->s", offsets, gradient) / 2, gradient

    def _linearize(self, slices: Array, entries: _Entries) -> tuple[Array, Array, Array]:
        """Return the loss, Hessian and gradient of some slices, given their entries."""
        data, roles = entries
        assert data.weights is not None
        likelihood, width = self.model.likelihood, self.table.shape[1]
        hessians, gradients = (
            aligned_zeros((len(slices), width, width)),
            aligned_zeros((len(slices), width)),
        )
        group = likelihood.group
        places, losses = np.searchsorted(slices, entries.slices), np.empty(len(data.rows))
        stride = group * max(1, _JACOBIAN_BUDGET // (group * width * data.rows.shape[1]))
        for start in range(0, len(places), stride):
            chunk = slice(start, start + stride)
            targets, weights = data.targets[chunk], data.weights[chunk]
            scores, jacobian = self._decoder.jacobian(self.table, data.rows[chunk])
            own = np.arange(len(scores)) * jacobian.shape[1] + roles[chunk]
            jacobian = jacobian.reshape(-1, width).take(own, axis=0)
            losses[chunk] = weights * likelihood.half_deviance(scores, targets)
            means = likelihood.mean(scores)
            curvature = likelihood.curvature(means)
            if group > 1:  # The Hessian of a softmax is the covariance of the Jacobian under it.
                own = jacobian.reshape(-1, group, width)
                chances = means.reshape(-1, group).astype(np.float32)
                own -= np.einsum("lg,lgw->lw", chances, own)[:, None]
                curvature = means
            terms = (weights * (means - targets), weights * curvature)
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
        n, entries, diagonal = len(self.ids), self.entries, np.arange(self.size)
        bounded = self.model.interaction.rank * self.model.interaction.non_negative
        active, damping = np.arange(n), np.full(n, _FIRST_DAMPING, np.float32)
        losses, hessians, gradients = self._linearize(active, entries)
        for _ in range(_MAX_STEPS):
            matrices, before, after = hessians[active], self.table[active], self.table[active]
            matrices[:, diagonal, diagonal] *= 1 + damping[active, None]
            parts = count_parts(len(active) // 64)
            newton.solve(parts, self.size, bounded, matrices, gradients[active], after)
            promised = np.einsum("si,si->s", gradients[active], before - after) / 2
            self.table[active] = after
            trial, new_hessians, new_gradients = self._linearize(active, entries)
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
            entries = entries.take(np.flatnonzero(np.isin(entries.slices, active, kind="table")))
        return self.table[:n]


def fold_in(
    model: Model, pools: Sequence[Array], by_role: dict[int, Observations], embed: bool = False
) -> tuple[Array, Array]:
    """Return the slices that have entries, in increasing order, and a table row for each.

    ``by_role`` maps a mode to entries that have their slice in that column, and rows of the model
    in the others. It has several modes only if they share rows. ``pools`` lists the fitted rows.

    With ``embed``, the rows are to be compared with each other, not to predict. A rare id's row
    has learned its few links by heart, which would set fitted slices apart from new ones, so in
    a model of links it counts for less.
    """
    mode = next(iter(by_role))
    if model.unstored_zero:
        return fold_in_complete(model, pools, by_role[mode], mode)
    if model.likelihood.group > 1:
        group_size = max(model.likelihood.group, 1 + _LEAST_RIVALS)
        model = replace(model, likelihood=replace(model.likelihood, group=group_size))
    fitted = model.training_rows(_thinned(pools[mode], _PRIOR_ROWS))
    rank, width = model.interaction.rank, model.table.shape[1]
    mean, precision = _row_prior(fitted[:, : rank + bool(fitted[:, rank].any())])
    by_role = {k: d.take(np.lexsort((*d.rows.T[::-1], d.rows[:, k]))) for k, d in by_role.items()}
    slices = np.unique(np.concatenate([d.rows[:, k] for k, d in by_role.items()]))
    starts = {
        k: np.append(np.searchsorted(d.rows[:, k], slices), len(d.rows)) for k, d in by_role.items()
    }
    before = np.sum(list(starts.values()), axis=0)
    rows, first = np.empty((len(slices), width), np.float32), 0
    while first < len(slices):
        last = min(
            first + _HESSIAN_BUDGET // width**2,
            np.searchsorted(before, before[first] + _GROUP_ENTRIES // model.likelihood.group),
        )
        last, group = min(max(last, first + 1), len(slices)), {}
        for k, data in by_role.items():
            if len((part := data.part(slice(starts[k][first], starts[k][last]))).rows):
                links, size = model.links, model.likelihood.group
                group[k] = with_non_links(links, pools, k, part, size) if links else part
        problem = _Group(model, _Entries.of(group), mean, precision)
        if embed and model.links:
            problem.discount_rare_ids()
        with np.errstate(over="ignore", invalid="ignore"):  # a wild step is simply rejected
            rows[first:last] = problem.solve()
        first = last
    return slices, rows


def old_pools(model: Model, pools: Sequence[Array]) -> list[Array]:
    """Return the part of some grown pools that the model has rows for."""
    return [pool[: np.searchsorted(pool, np.int32(len(model.table)))] for pool in pools]


def by_role(data: Observations, modes: list[int], n_old: int) -> dict[int, Observations]:
    """Sort entries for `fold_in` by which of ``modes`` has a new row. Other new rows are cold."""
    parts = {}
    for mode in modes:
        part = data.take(np.flatnonzero(data.rows[:, mode] >= n_old))
        kept = (part.rows < n_old) | (np.arange(part.rows.shape[1]) == mode)
        parts[mode] = replace(part, rows=with_cold_rows(part.rows, kept))
    return parts


def with_new_rows(model: Model, pools: list[Array], modes: list[int], data: Observations) -> Model:
    """Return a model that also has the new rows of ``modes``, which are the last of ``pools``."""
    old, grown = len(model.table), model.with_entries(data.rows, data.targets, pools)
    parts = by_role(data, modes, old)
    rows = fold_in(model, old_pools(model, pools), parts)[1]
    if grown.links:
        rows[:, model.interaction.rank] += grown.links.offsets[old:]
    evidence = sum(np.bincount(d.rows[:, k] - old, d.weights, len(rows)) for k, d in parts.items())
    grown = grown.with_room(old + len(rows))
    # A link brings as much weight again in non-links.
    grown.table[old:], grown.evidence[old:] = rows, evidence * (2 if model.links else 1)
    return grown
