"""The baselines' inputs: a fixed row per entity, and a factor that depends on the time alone."""

import numpy as np
import torch
from torch import Tensor

from .parts import (
    Array,
    Cells,
    Layout,
    Part,
    Trajectories,
    fill,
    like,
    parameter,
    starting_means,
    zeros,
)

_SPAN = 10  # the range of a time that is itself an input
_INTERVALS, _BINS = 100, 50
_ROUGHNESS = 0.1  # the prior's spread of a spline's second differences
_LEAST_STEP_VARIANCE = 0.01  # without a floor, the transition prior is unbounded
_SPLINE = np.array([[1, 4, 1, 0], [-3, 0, 3, 0], [3, -6, 3, 0], [-1, 3, -3, 1]]) / 6


class TimeInput(Part):
    """The time itself."""

    def __init__(self, rank: int) -> None:
        super().__init__()
        self.width = 1

    def start(self, rng: np.random.Generator) -> None:
        """Choose starting values."""

    def forward(self, times: Array, rows: Tensor) -> Tensor:
        """Return the factor, in the type of ``rows``."""
        return like((times[:, None] - 0.5) * _SPAN, rows)


class TimeSpline(TimeInput):
    """One cubic spline that scales every component. It is constant beyond the training times."""

    def __init__(self, rank: int) -> None:
        super().__init__(rank)
        self.width, self.heights = rank, parameter(_INTERVALS + 3)

    def start(self, rng: np.random.Generator) -> None:
        fill(self.heights, 0.3)

    def forward(self, times: Array, rows: Tensor) -> Tensor:
        scaled = np.clip(times, 0, 1)[:, None] * _INTERVALS
        first = np.minimum(scaled, _INTERVALS - 1).astype(np.intp)
        weights = like(np.vander((scaled - first)[:, 0], 4, increasing=True) @ _SPLINE, rows)
        heights = self.heights[like(first + np.arange(4), rows)]
        return (heights * weights).sum(1, keepdim=True).expand(-1, self.width)

    def penalty(self) -> Tensor:
        return (self.heights.diff(2) / _ROUGHNESS).square().sum() / 2


class TimeBins(TimeInput):
    """A row per bin of time, each drawn around a linear function of the one before.

    Past the training times the function is iterated, for at most one more range.
    """

    def __init__(self, rank: int) -> None:
        super().__init__(rank)
        self.width, self.rows = rank, parameter(_BINS, rank)
        self.transition, self.log_variance = parameter(rank + 1, rank), parameter()

    def start(self, rng: np.random.Generator) -> None:
        fill(self.rows, rng.normal(0.5, 0.1, self.rows.shape))
        fill(self.transition, np.eye(self.width + 1, self.width))

    def _advance(self, rows: Tensor) -> Tensor:
        return torch.addmm(self.transition[-1], rows, self.transition[:-1])

    def forward(self, times: Array, rows: Tensor) -> Tensor:
        bins = np.clip(np.ceil(times * _BINS) - 1, 0, 2 * _BINS - 1).astype(np.intp)
        table: list[Tensor] = [self.rows]
        for _ in range(_BINS, bins.max(initial=0) + 1):  # an unstable transition is held in bounds
            table.append(self._advance(table[-1][-1:]).clamp(*self.rows.aminmax(dim=0)))
        return torch.cat(table).index_select(0, like(bins, rows))

    def penalty(self) -> Tensor:
        variance = self.log_variance.exp() + _LEAST_STEP_VARIANCE
        errors = self.rows[1:] - self._advance(self.rows[:-1])
        return (errors.square().sum() / variance + errors.numel() * variance.log()) / 2


class SigmoidTimeBins(TimeBins):
    """The same, with a sigmoid after the linear function."""

    def start(self, rng: np.random.Generator) -> None:
        super().start(rng)
        fill(self.transition, np.vstack([4 * np.eye(self.width), np.full(self.width, -2)]))

    def _advance(self, rows: Tensor) -> Tensor:
        return super()._advance(rows).sigmoid()


TIME_FACTORS = {
    "input": TimeInput,
    "spline": TimeSpline,
    "linear": TimeBins,
    "nonlinear": SigmoidTimeBins,
}


class FixedRows(Trajectories):
    """Point estimates under a standard normal prior, followed by one of `TIME_FACTORS`."""

    tables = ("rows",)
    variances: Tensor

    def __init__(self, layout: Layout, time_factor: str) -> None:
        super().__init__(layout)
        self.rows = parameter(len(layout.row_modes), layout.rank)
        self.time = TIME_FACTORS[time_factor](layout.rank)
        self.width += self.time.width
        self.register_buffer("variances", zeros(len(layout.pools), layout.rank))  # of unseen rows

    def start(self, rng: np.random.Generator, cells: Cells, cycles: Array) -> None:
        means = starting_means(rng, self.layout)[self.layout.row_modes]
        fill(self.rows, means + rng.uniform(-0.6, 0.6, means.shape))
        self.time.start(rng)
        self.refresh()

    def entity(self, mode: int, ids: Array, times: Array) -> tuple[Tensor, Tensor]:
        unseen = like(ids[:, None] == self.layout.pools[mode][0], self.rows)
        return self.rows.index_select(0, like(ids, self.rows)), unseen * self.variances[mode]

    def averages(self, mode: int, times: Array) -> Tensor:
        return self.entity(mode, self.layout.pools[mode], times)[0]

    def forward(self, cells: Cells) -> tuple[Tensor, Tensor]:
        means, variances = super().forward(cells)
        time = self.time(cells.times, means)
        return torch.cat([means, time], 1), torch.cat([variances, torch.zeros_like(time)], 1)

    @torch.no_grad()
    def refresh(self) -> None:
        for mode, pool in enumerate(self.layout.pools):
            rows = self.rows[like(pool[1:], self.rows)]
            self.variances[mode], self.rows[pool[0]] = torch.var_mean(rows, 0, correction=0)

    def penalty(self) -> Tensor:
        return self.rows.square().sum() / 2 + self.time.penalty()
