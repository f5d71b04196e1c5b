"""What the alternating solvers share: entries grouped by row, momentum, and convergence."""

import copy
import math
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from ...kernels.cpu import als
from ...kernels.cpu.launch import count_parts
from ...kernels.cpu.simd import aligned_copy
from ...models.likelihoods import Likelihood
from ..batches import Batches, Observations
from ..links import tally

Array = NDArray[Any]

_GRAIN = 4096  # entries per thread below which starting one costs more than it saves
_CALM_SWEEPS = 3
_EXACT = 1e-13  # a mean loss that single precision cannot tell from 0
_MOST_MOMENTUM = 0.9


class Fibres(NamedTuple):
    """One mode's entries, grouped by row; see `kernels.cpu.als`."""

    first: int
    starts: Array
    others: Array
    values: Array
    weights: Array  # empty if all are 1

    @classmethod
    def of(cls, data: Observations, mode: int, span: slice) -> Self:
        """Group entries by ``mode``, whose rows are ``span``."""
        (n, order), first = data.rows.shape, int(span.start)
        starts = np.append(
            0, tally(data.rows, span.stop, None, [mode])[span].astype(np.int64).cumsum()
        )
        others, places = np.empty((n, order - 1), np.int32), np.empty(n, np.int64)
        als.group_by_row(data.rows, mode, first, starts.copy(), others, places)
        weights = np.empty(0, np.float32) if data.weights is None else data.weights[places]
        return cls(first, starts, others, data.targets[places], weights)

    @property
    def parts(self) -> int:
        """How many threads to use."""
        return count_parts(len(self.values) // _GRAIN)


def spans_of(pools: list[Array]) -> list[slice]:
    """Return each mode's rows, which after a fit are consecutive."""
    return [slice(int(pool[0]), int(pool[-1]) + 1) for pool in pools]


class Sweeper:
    """A `Trainee` whose epoch updates each mode in turn. The rows carry the components' weights.

    Before a sweep, the rows go on in the direction of the last one. That momentum grows as
    Nesterov's does, and starts again from 0 when the loss rises.
    """

    batches: Batches
    fibres: list[Fibres]

    def __init__(
        self, likelihood: Likelihood, table: Array, rank: int, spans: list[slice], tol: float
    ) -> None:
        self.likelihood, self.rank, self.spans, self._tol = likelihood, rank, spans, tol
        self.table, self.previous = aligned_copy(table), table.copy()
        self.loss, self.sweeps, self.streak, self.calm = math.inf, 0, 0, 0

    def _sweep(self) -> float:
        """Update every mode, and return the mean loss."""
        raise NotImplementedError

    def _extrapolate(self, momentum: float) -> Array:
        """Return the table that a sweep starts from."""
        return np.asarray(self.table + np.float32(momentum) * (self.table - self.previous))

    def _stake(self) -> float:
        """Return what a change of the loss is compared with, or NaN if it is too early to."""
        return self.loss

    def group(self, data: Observations) -> list[Fibres]:
        """Group some entries by each mode."""
        return [Fibres.of(data, mode, span) for mode, span in enumerate(self.spans)]

    def use(self, batches: Batches) -> None:
        """Train on these entries from now on."""
        self.batches, self.fibres = batches, []  # frees the earlier ones first
        self.fibres = self.group(batches.data)
        self.loss, self.streak, self.calm = math.inf, 0, 0

    @property
    def has_converged(self) -> bool:
        """Whether the loss has stopped falling."""
        return self.calm >= _CALM_SWEEPS or self.loss < _EXACT

    def run_epoch(self, first_rate: float = 0, last_rate: float = 0) -> float:
        """Sweep once, and return the mean loss. There is no step size."""
        ahead = self._extrapolate(min(self.streak / (self.streak + 3), _MOST_MOMENTUM))
        self.previous[:], self.table[:] = self.table, ahead
        before, self.loss = self.loss, self._sweep()
        self.sweeps, self.streak = self.sweeps + 1, self.streak + 1 if self.loss <= before else 0
        self.calm = self.calm + 1 if abs(before - self.loss) < self._tol / 10 * self._stake() else 0
        return self.loss

    def state(self) -> dict[str, Any]:
        """Return all that later sweeps depend on: the public arrays and numbers."""
        fields = vars(self).items()
        return {k: v for k, v in fields if isinstance(v, np.ndarray | float | int) and k[0] != "_"}

    def resume(self, state: dict[str, Any]) -> None:
        """Undo `state`."""
        vars(self).update(copy.deepcopy(state), table=aligned_copy(state["table"]))

    def snapshot(self) -> dict[str, Any]:
        """Copy the state."""
        return {name: copy.copy(value) for name, value in self.state().items()}

    restore = resume

    def scores(self, rows: Array) -> Array:
        """Return standard scores. Only a solver that holds entries out needs them."""
        raise NotImplementedError

    def least_epochs(self) -> tuple[float, float]:
        """Return the least length of a search per unit of patience, and of the finish."""
        return 0, 10

    def stall(self) -> None:
        """Do nothing: the priors learn their own strength."""

    def end_search(self, validation: Any, share: float) -> None:
        """Do nothing: the best state is kept as it is."""

    def plan_annealing(self, epochs: int, most: int) -> int:
        """Take the search's advice."""
        return epochs
