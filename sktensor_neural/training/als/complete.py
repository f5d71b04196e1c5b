"""Classical sparse CP, in which an unstored cell is a zero.

The zeros are never visited. Their share of the loss comes from the factors alone: from their Gram
matrices under Gaussian loss, and from their column sums under Poisson.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import xlogy

from ...kernels.cpu import als
from ...kernels.cpu.simd import aligned_zeros, padded
from ...models.cp import CP
from ...models.likelihoods import Likelihood, Poisson
from ..batches import Batches, Observations
from ..model import Model
from .sweeps import Fibres, Sweeper

Array = NDArray[Any]

_PASSES = 2  # over the columns, in a non-negative update
_FOLD_IN_UPDATES = 60
# A multiplicative update cannot revive a zero. So an element never falls below the first share of
# its column's mean, and one that should grow is first raised to the second.
_LEAST, _REVIVED = 1e-9, 1e-2


def summary(rows: Array, is_poisson: bool) -> Array:
    """Return all that the zeros' loss needs of a mode: its column sums, or its Gram matrix."""
    rows = rows.astype(np.float64)
    return np.asarray(rows.sum(axis=0) if is_poisson else rows.T @ rows)


def _project(table: Array, fibres: Fibres, rank: int, as_ratios: bool, logs: Array) -> Array:
    out = np.empty((len(fibres.starts) - 1, padded(rank)))
    als.project(fibres.parts, table, *fibres[:4], as_ratios, out, logs)
    return out[:, :rank]


def _least_squares(rows: Array, projected: Array, gram: Array, non_negative: bool) -> None:
    if not non_negative:
        # Scaling first keeps a light component from being taken for rounding error.
        scales = 1 / np.sqrt(np.maximum(np.diag(gram), 1e-100))
        scales = np.outer(scales, scales)
        rows[:] = projected @ (np.linalg.pinv(gram * scales, 1e-10, hermitian=True) * scales)
        return
    columns, targets = rows.T.astype(np.float64, order="C"), np.ascontiguousarray(projected.T)
    for r in np.tile(np.arange(len(gram)), _PASSES):
        step = (targets[r] - gram[r] @ columns) / max(gram[r, r], 1e-100)
        np.maximum(columns[r] + step, _LEAST, out=columns[r])
    rows[:] = columns.T


class CompleteSweeper(Sweeper):
    """Alternating least squares, or under Poisson loss, multiplicative updates."""

    def __init__(
        self,
        interaction: CP,
        likelihood: Likelihood,
        table: Array,
        spans: list[slice],
        tol: float,
        alpha: float | None,
    ) -> None:
        super().__init__(likelihood, table, interaction.rank, spans, tol)
        self._is_poisson, self._non_negative = likelihood.name == "rate", interaction.non_negative
        self._alpha = alpha or 0.0

    def use(self, batches: Batches) -> None:
        super().use(batches)
        if self._is_poisson:  # the loss of the best constant, and the least loss
            mass = batches.total(np.asarray)
            cells = np.log([span.stop - span.start for span in self.spans]).sum()
            self._floor = batches.total(Poisson.floor)
            self._null = mass * (1 + cells - np.log(mass)) - self._floor
        else:
            self._null = batches.total(np.square) / 2

    def _extrapolate(self, momentum: float) -> Array:
        table = super()._extrapolate(momentum)
        return np.maximum(table, self.table / 10) if self._non_negative else table

    def _stake(self) -> float:
        return min(self.loss, abs(self._null / self.batches.weight - self.loss))

    def _sweep(self) -> float:
        factors = [self.table[span, : self.rank] for span in self.spans]
        summaries = [summary(rows, self._is_poisson) for rows in factors]
        ridge, none = self._alpha * self.batches.weight, np.empty(0)
        for mode, (rows, fibres) in enumerate(zip(factors, self.fibres, strict=True)):
            others = np.prod(summaries[:mode] + summaries[mode + 1 :], axis=0)
            is_last = self._is_poisson and mode == len(factors) - 1
            logs = np.empty(len(rows)) if is_last else none
            projected = _project(self.table, fibres, self.rank, self._is_poisson, logs)
            if self._is_poisson:  # The loss is that before the last mode's update.
                loss = others @ summaries[mode] - logs.sum() - self._floor
                gains = projected / (others + ridge * rows if ridge else others)
                means = summaries[mode] / len(rows)
                rows[:] = np.maximum(rows, np.where(gains > 1, _REVIVED, 0) * means) * gains
                np.maximum(rows, (_LEAST * means).clip(1e-20).astype(np.float32), out=rows)
            else:
                gram = others + ridge * np.eye(self.rank)
                _least_squares(rows, projected, gram, self._non_negative)
            summaries[mode] = summary(rows, self._is_poisson)
        if not self._is_poisson:
            loss = self._null - (rows * projected).sum() + (others * summaries[-1]).sum() / 2
        return max(float(loss), 0) / self.batches.weight


def _weighted_summary(model: Model, pools: Sequence[Array], is_poisson: bool) -> Array:
    parts = [
        model.weights[None, 1:],
        *(model.table[pool, : model.interaction.rank] for pool in pools),
    ]
    return np.asarray(np.prod([summary(part, is_poisson) for part in parts], axis=0))


def squared_norm(model: Model, pools: Sequence[Array]) -> float:
    """Return the sum over all cells of the squared standard score."""
    return float(_weighted_summary(model, pools, is_poisson=False).sum())


def explained(model: Model, pools: Sequence[Array], data: Observations, n_cells: int) -> float:
    """Return R² or D² over ``n_cells`` cells, which are 0 but for ``data``."""
    y, scores = data.targets.astype(np.float64), model.scores(data.rows)
    is_poisson = model.likelihood.name == "rate"
    whole = _weighted_summary(model, pools, is_poisson).sum()
    if is_poisson:
        loss = whole + (model.likelihood.half_deviance(scores, y) - scores).sum()
        null = xlogy(y, y * (n_cells / (y.sum() or 1))).sum()
    else:
        loss, null = whole + y @ (y - 2 * scores), y @ y - y.sum() ** 2 / n_cells
    return float(1 - loss / null) if null > 0 else 0.0


def fold_in_complete(
    model: Model, pools: Sequence[Array], data: Observations, mode: int
) -> tuple[Array, Array]:
    """Do as `training.fold_in.fold_in` does, but count each slice's unstored cells as zeros."""
    rank, is_poisson, rows = (
        model.interaction.rank,
        model.likelihood.name == "rate",
        data.rows.copy(),
    )
    others = [k for k in range(len(pools)) if k != mode]
    slices, own = np.unique(rows[:, mode], return_inverse=True)
    used, places = np.unique(rows[:, others], return_inverse=True)
    rows[:, mode], rows[:, others] = own, len(slices) + places.reshape(len(rows), -1)
    table = aligned_zeros((len(slices) + len(used), model.table.shape[1]))
    table[len(slices) :] = model.table[used]
    fibres = Fibres.of(replace(data, rows=rows), mode, slice(0, len(slices)))
    # The new rows are solved for with the components' weights in them.
    fixed = np.prod([summary(model.table[pools[k], :rank], is_poisson) for k in others], axis=0)
    solved, is_bounded = table[: len(slices), :rank], model.interaction.non_negative
    solved[:] = weights = model.weights[1:]
    projected = _project(table, fibres, rank, is_poisson, np.empty(0))
    for _ in range(_FOLD_IN_UPDATES if is_bounded else 1):
        if is_poisson:
            solved *= projected / fixed
            projected = _project(table, fibres, rank, True, np.empty(0))
        else:
            _least_squares(
                solved, projected, fixed * np.outer(weights > 0, weights > 0), is_bounded
            )
    solved /= np.where(weights > 0, weights, np.inf)
    return slices, table[: len(slices)]
