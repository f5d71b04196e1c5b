"""Alternating least squares over the observed entries.

With ``alpha="auto"`` this is mean-field variational Bayes. Each column of each mode has a Gaussian
prior, whose mean and variance are learned, as is the noise. So the ridge vanishes on noiseless
data, and spare components fade. As with Adam, the prior starts cold, or components would fade
before they had found anything.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...kernels.cpu import als
from ...kernels.cpu.simd import aligned_zeros
from ...models.cp import CP
from ...models.interaction import row_width
from ...models.likelihoods import Likelihood
from ..additive import LEAST_DISPERSION
from ..decoders import make_decoder
from .sweeps import Fibres, Sweeper

Array = NDArray[Any]

_COLDEST, _WARMING = 0.02, 1.4
_BIAS_SWEEPS = 2
_LEAST_VARIANCE = 1e-9
_MEAN_DOUBT = 0.02  # a column's variance is at least this share of its squared mean


class ObservedSweeper(Sweeper):
    """Fits ``intercept`` + biases, if it has them, + components. The biases hold their own mean."""

    def __init__(
        self,
        interaction: CP,
        likelihood: Likelihood,
        table: Array,
        spans: list[slice],
        tol: float,
        alpha: float | None,
        has_biases: bool,
        intercept: float,
    ) -> None:
        super().__init__(likelihood, table, interaction.rank, spans, tol)
        (n_rows, width), rank = table.shape, self.rank
        self._alpha, self.has_biases, self.intercept = alpha, has_biases, intercept
        self._size, self._bounded = rank + has_biases, rank * interaction.non_negative
        self._decoder = make_decoder(interaction, np.append(intercept, np.ones(rank)))
        self._firsts = [span.start for span in spans]
        self._counts = np.array([[span.stop - span.start] for span in spans])
        self._diagonals, self._losses = np.ones(table.shape, np.float32), np.zeros(n_rows)
        self._rules = aligned_zeros((len(spans), 5, width))
        self._rules[:, als.IS_COMPONENT, :rank], self._rules[:, als.IS_BIAS, rank] = 1, has_biases
        # Each mode's columns: the prior's variance, and the mean square without and with the
        # posterior's. The prior's means are the cold-start rows.
        self.variances, self.squares, self.moments = np.ones((3, len(spans), self._size))
        self.dispersion, self.freedom = 1.0, 0.0

    @property
    def _temperature(self) -> float:
        return min(_COLDEST * _WARMING ** min(self.sweeps, 100), 1)

    def _extrapolate(self, momentum: float) -> Array:
        table = super()._extrapolate(momentum)
        np.maximum(table[:, : self._bounded], 0, out=table[:, : self._bounded])
        table[: len(self.spans)] = self.table[: len(self.spans)]
        return table

    def _stake(self) -> float:
        return self.loss if self._alpha is not None or self._temperature == 1 else math.nan

    def _set_rules(self, weight: float, noise: float) -> None:
        rules, rank, order = self._rules[:, :, : self._size], self.rank, len(self.spans)
        if self._alpha is not None:
            rules[:, als.RIDGE] = self._alpha * weight
            return
        rules[:, als.CENTRE, self._bounded :] = self.table[:order, self._bounded : self._size]
        rules[:, als.RIDGE] = noise / self.variances
        blurred, sharp = (m[:, :rank] + 1e-18 for m in (self.moments, self.squares))
        rules[:, als.BLUR, :rank] = blurred.prod(axis=0) / blurred - sharp.prod(axis=0) / sharp

    def _learn_priors(self, noise: float) -> None:
        order, size, weights = len(self.spans), self._size, self._evidence[:, None]
        rows, doubts = self.table[:, :size].astype(np.float64), 1 / self._diagonals[:, :size]
        squares = rows * rows
        columns = np.array([rows, squares, doubts, squares * weights, doubts * weights])
        sums = np.add.reduceat(columns, self._firsts, axis=1)
        means, squares, doubts = sums[:3] / self._counts
        self.table[:order, :size] = means
        explained = 1 - self._rules[:, als.RIDGE, :size] * doubts
        self.freedom = float((np.maximum(explained, 0) * self._counts).sum())
        means[:, : self._bounded] = 0
        spread = squares - (1 - _MEAN_DOUBT) * means * means + noise * doubts
        self.variances = np.maximum(spread, _LEAST_VARIANCE)
        self.squares, self.moments = (
            sums[3] / self._weight,
            (sums[3] + noise * sums[4]) / self._weight,
        )

    def adopt(self, fibres: list[Fibres], evidence: Array, weight: float) -> None:
        """Train on these entries, given each row's weight and the total."""
        self.fibres, self._evidence, self._weight = fibres, evidence, weight
        self._parts, width = fibres[0].parts, self.table.shape[1]
        shapes = ((self._parts, 4, als.BLOCK, width), (self._parts, width, width))
        self._scratch = tuple(map(aligned_zeros, shapes))

    def use(self, batches: Any) -> None:
        super().use(batches)
        self.adopt(self.fibres, batches.evidence, batches.weight)

    def _sweep(self) -> float:
        self._set_rules(self._weight, noise := self.dispersion * self._temperature)
        out = (self._size, self._bounded, *self._scratch, self._diagonals, self._losses)
        for fibres, rules in zip(self.fibres, self._rules, strict=True):
            als.solve_rows(self._parts, self.table, *fibres, self.intercept, rules, *out)
        error = float(self._losses[self.spans[-1]].sum())
        if not math.isfinite(error):
            raise ValueError("ALS overflowed. Lower rank, raise alpha, or pass solver='adam'.")
        self._learn_priors(noise)
        left = max(self._weight - self.freedom, self._weight / 10)
        self.dispersion = min(max(error / left, LEAST_DISPERSION), 1.0)
        return error / self._weight / 2

    def fit_biases(self) -> None:
        """Fit the biases alone, or random components would take on what they explain."""
        components = self.table[:, : self.rank].copy()
        self.table[:, : self.rank] = self._rules[:, als.IS_COMPONENT] = 0
        for _ in range(_BIAS_SWEEPS):
            self._sweep()
        self.table[:, : self.rank] = components * self.dispersion ** (0.5 / len(self.spans))
        self._rules[:, als.IS_COMPONENT, : self.rank] = 1
        self.previous[:], self.variances[:, : self.rank] = self.table, 1
        self.moments[:] = self.squares[:] = 1

    def cut(self, interaction: CP) -> ObservedSweeper:
        """Return a solver that goes on with only the heaviest components."""
        heaviest = np.argsort(-self.squares[:, : self.rank].prod(axis=0), kind="stable")
        kept = np.append(heaviest[: interaction.rank], [self.rank] * self.has_biases).astype(
            np.intp
        )
        table = np.zeros((len(self.table), row_width(interaction.rank)), np.float32)
        table[:, : len(kept)] = self.table[:, kept]
        problem = (self.likelihood, table, self.spans, self._tol, self._alpha, self.has_biases)
        cut = ObservedSweeper(interaction, *problem, self.intercept)
        for name in ("variances", "squares", "moments"):
            setattr(cut, name, getattr(self, name)[:, kept])
        cut.sweeps, cut.dispersion = self.sweeps, self.dispersion
        cut.adopt(self.fibres, self._evidence, self._weight)
        return cut

    def expected_loss(self) -> float:
        """Estimate the loss on other entries, by generalised cross-validation."""
        return self.loss / max(1 - self.freedom / self._weight, 0.1) ** 2

    def scores(self, rows: Array) -> Array:
        return self._decoder.scores(self.table, rows)
