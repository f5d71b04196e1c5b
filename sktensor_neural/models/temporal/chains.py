r"""Banks of Gaussian processes in time, each the inverse Fourier transform of a random spectrum.

The spectrum has a continuous part, a constant, and lines at the frequencies of known cycles:

.. math:: S(\omega) \propto \frac{a^2}{(\omega^2 - \omega_0^2)^2 + (2 \zeta \omega_0 \omega)^2}
          + s_0^2 \delta(\omega) + \sum_h s_h^2 \delta(|\omega| - \omega_h)

The damping :math:`\zeta` is the roughness: 1 is Matérn-3/2, and large values tend to Matérn-1/2.
The continuous part is a Markov process, so the transform is exact at any times, and never repeats.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from ...kernels.cpu import banded
from ...kernels.cpu.banded import MEAN, PRECISION, SPREADS, VARIANCE
from ...kernels.cpu.launch import count_parts

Array = NDArray[Any]

_GRAIN = 4096  # knots or entries per thread below which starting one costs more than it saves
_WIDE = 3  # a gap is this many times the usual spacing
_SLACK = 0.01  # a time within this share of the spacing from a lattice point needs no other
_HORIZON = 8.0  # no correlation lasts this long
_GROWTH = 1.4  # the ratio of one filler's distance from the data to the next one's


def waves(times: Array, cycles: Array) -> Array:
    """Return the cosine and the sine of each cycle, ``(times, 2 * cycles)``."""
    phases = 2 * np.pi * np.outer(times, cycles)
    return np.stack([np.cos(phases), np.sin(phases)], 2).reshape(len(times), 2 * len(cycles))


@dataclass
class Bank:
    """Chains that share knots and a prior; `kernels.cpu.banded` has the layouts.

    Between knots a chain is linear. Its posterior is its prior times a Gaussian site per knot,
    which is the form of the best Gaussian posterior.
    """

    knots: Array
    is_coarse: bool  # whether some entries fall between knots
    spacing: float  # the usual distance between knots
    is_own: bool  # whether each entity has a chain, or all mix the same ones
    cycles: Array
    hyper: Array  # (rank, 3 + features)
    levels: Array  # (rank,), the prior's mean
    state: Array  # (4, knots, chains, rank) float32

    def copy(self) -> Self:
        """Return a bank that shares no learned array with this one."""
        return replace(
            self, hyper=self.hyper.copy(), levels=self.levels.copy(), state=self.state.copy()
        )

    def resume(self, old: Bank, sources: Array) -> None:
        """Start from another bank: chain ``i`` from its chain ``sources[i]``, unless -1."""
        shared, known = SPREADS + 1, np.flatnonzero(sources >= 0)
        self.hyper[:, :shared], self.levels[:] = old.hyper[:, :shared], old.levels
        nearest = np.interp(self.knots, old.knots, np.arange(len(old.knots))).round().astype(int)
        self.state[:, :, known] = old.state[:, nearest][:, :, sources[known]]

    @cached_property
    def guesses(self) -> Array:
        """What `kernels.cpu.banded` starts its search for a time's knot from."""
        edges = np.r_[-np.inf, np.linspace(0, 1, 2 * len(self.knots) + 1), np.inf]
        return np.maximum(np.searchsorted(self.knots, edges, "right") - 1, 0)

    def smooth(self, first: int = 0) -> tuple[Array, Array]:
        """Update the posteriors from chain ``first`` on.

        Return the features' coefficients, and the gradient of the evidence in ``hyper``.
        """
        n_knots, n_chains, rank = self.state.shape[1:]
        chains = np.arange(first, n_chains)
        features = np.column_stack([np.ones(n_knots), waves(self.knots, self.cycles)])
        moves, size = np.empty((rank, n_knots, 3, 3)), 1 + features.shape[1]
        banded.transitions(np.diff(self.knots, append=self.knots[-1]), self.hyper, moves)
        parts = count_parts(len(chains) * rank * n_knots // _GRAIN)
        coefficients = np.zeros((n_chains, rank, size - 1))
        gradients = np.zeros((n_chains, *self.hyper.shape))
        scratch = (
            np.empty((parts, 2, n_knots, 4)),
            np.empty((parts, n_knots, 4, size)),
            np.empty((parts, 3, size + 1, size + 1)),
        )
        prior = (moves, self.hyper, self.levels, features)
        banded.smooth(parts, chains, *prior, self.state, coefficients, gradients, *scratch)
        return coefficients, gradients.sum(axis=0)

    def add_to(self, out: Array, mode: int, loadings: Array, ids: Array, times: Array) -> None:
        """Add each entry's mean and variance to ``out``, ``(2, entries, modes, rank)``."""
        bank = (self.knots, self.guesses, self.state, int(self.is_own), loadings)
        banded.interpolate(count_parts(len(ids) // _GRAIN), *bank, ids, times, mode, out)

    def averages(self, times: Array) -> Array:
        """Return each chain's mean over some times."""
        places = np.interp(times, self.knots, np.arange(len(self.knots)))
        early, n = places.astype(np.intp), len(self.knots)
        weights = np.bincount(early, early + 1 - places, n)
        weights[1:] += np.bincount(early, places - early, n)[:-1]
        return np.asarray(np.einsum("g,gcr->cr", weights / len(times), self.state[MEAN]))

    def with_knots(self, more: Array) -> Self:
        """Return a copy with further knots, which have no sites, and wait for `smooth`."""
        knots = np.union1d(self.knots, more)
        state = np.zeros((4, len(knots), *self.state.shape[2:]), np.float32)
        state[MEAN] = self.levels
        state[:, np.searchsorted(knots, self.knots)] = self.state
        return replace(self, knots=knots, state=state)

    def knots_around(self, times: Array) -> Array:
        """Return the knots that entries at some times need: a lattice, in gaps and past the ends.

        No time's knots come between another's, so each is treated as if it were alone.
        """
        after = np.searchsorted(self.knots, times)
        bounded = np.r_[-np.inf, self.knots, np.inf]
        left, right = bounded[after], bounded[after + 1]
        lonely = (right - left > _WIDE * self.spacing) & (right != times)
        anchors = np.where(after == 0, right, left)[lonely, None]
        steps = np.floor(
            (times[lonely, None] - anchors) / self.spacing + _SLACK * np.array([1, -1])
        )
        lattice = anchors + (steps + np.array([0, 1])) * self.spacing
        return np.unique(lattice[lattice < right[lonely, None]])

    def fillers(self) -> Array:
        """Return the further knots that trace the posterior through gaps and past both ends."""
        widths, usual = np.diff(self.knots), self.spacing
        first = min(usual, 0.1) / 2
        reach = first * _GROWTH ** np.arange(np.log(_HORIZON / first) / np.log(_GROWTH) + 1)
        wide = widths > _WIDE * usual
        left, right = self.knots[:-1][wide, None], self.knots[1:][wide, None]
        inside = reach < widths[wide, None] / 2
        middles = (self.knots[:-1] + widths / 2)[wide | (not self.is_coarse)]
        ends = (self.knots[0] - reach, self.knots[-1] + reach)
        return np.concatenate([(left + reach)[inside], (right - reach)[inside], middles, *ends])

    def traced(self, widening: float) -> tuple[Self, Array]:
        """Return the posterior at all times without its cycles, and their coefficients.

        Variance beyond what a chain has where its data are is raised by the share ``widening``.
        """
        bank = self.with_knots(self.fillers())
        coefficients = bank.smooth()[0][:, :, 1:]
        variances, precisions = bank.state[VARIANCE], bank.state[PRECISION]
        usual = (variances * precisions).sum(axis=0) / (precisions.sum(axis=0) + 1e-30)
        variances += widening * np.maximum(variances - usual, 0)
        if len(self.cycles):
            bank.state[MEAN] -= np.tensordot(waves(bank.knots, self.cycles), coefficients, (1, 2))
        return replace(bank, state=bank.state[:PRECISION].copy()), coefficients
