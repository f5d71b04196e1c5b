r"""NONFAT's first level under a full spectrum.

Each component of a mode is a Gaussian process over (embedding, frequency). Transformed to time,

.. math:: u(e_i, t) = a(e_i)^\top G(t) + d_i(t),

where the inducing values :math:`G` are matrix normal, and :math:`a` are the loadings of the
entity's embedding. The paper leaves the residual :math:`d_i` at its prior. Here it has a
posterior too, so an entity can depart from its like, and its own gaps widen its own bands.
"""

from dataclasses import asdict, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from ...kernels.cpu.banded import AMPLITUDE, DAMPING, DURATION, MEAN, PRECISION, SPREADS, VARIANCE
from .chains import Bank, waves
from .parts import Array, Cells, Layout, Part, Trajectories, fill, like, parameter, starting_means
from .sparse_gp import InducingPoints

# Inducing values and the entities' own chains are independent in the posterior, which costs
# evidence. So they pay only where there are far more entities.
_ENTITIES_PER_POINT, _MOST_POINTS = 8, 8
_MOST_DIMENSIONS = 3  # of an embedding; a few points cannot span more
# A chain has a knot for every distinct time, or else for every other entry, within limits.
_ENTRIES_PER_KNOT, _LEAST_KNOTS, _MOST_KNOTS = 2, 8, 1 << 15
_KNOTS_PER_CYCLE = 8
# Frequencies are known only so well: a cycle's phase is forgotten over this many ranges.
_COHERENCE = 2.0
# The spectrum is a point estimate and the chains' posteriors are independent. On draws from known
# rough and smooth processes, that understates a forecast's variance by about this share.
_WIDENING = 0.25
_STARTING_PRECISION = 100  # holds a chain near its start, until the data take over
_LEANING, _LEAN_SIZE = 0.8, 0.7  # the rest of the random start tells like ids apart


def _choose_knots(times: Array, entries_per_chain: float) -> Array:
    """Return all the distinct times if a chain can afford them, and otherwise quantiles."""
    if len(times) <= np.clip(1.5 * entries_per_chain, 1.5 * _LEAST_KNOTS, _MOST_KNOTS):
        return times
    n = int(np.clip(entries_per_chain / _ENTRIES_PER_KNOT, _LEAST_KNOTS, _MOST_KNOTS))
    return times[np.linspace(0, len(times) - 1, n).round().astype(np.intp)]


def _new_bank(
    times: Array,
    n_entries: int,
    n_chains: int,
    is_own: bool,
    cycles: Array,
    levels: Array,
    duration: float,
) -> Bank:
    knots = _choose_knots(times, n_entries / (n_chains - is_own))
    widths = np.sort(np.diff(knots)) if len(knots) > 1 else np.ones(1)
    # Averaging the widths near the median cancels the rounding of evenly spaced times.
    spacing = float(widths[np.abs(widths / widths[len(widths) // 2] - 1) < 0.1].mean())
    if is_coarse := len(knots) < len(times):
        cycles = cycles[cycles * spacing * _KNOTS_PER_CYCLE <= 1]
    hyper = np.full((len(levels), SPREADS + 1 + 2 * len(cycles)), np.log(0.2))
    hyper[:, DURATION], hyper[:, DAMPING] = np.log(duration), np.log(3)
    hyper[:, [AMPLITUDE, SPREADS]] = np.log([0.2, 0.7] if is_own else 0.4)
    state = np.zeros((4, len(knots), n_chains, len(levels)), np.float32)
    state[MEAN], state[VARIANCE] = levels, 0.001
    state[PRECISION, :, int(is_own) :] = _STARTING_PRECISION / len(knots)
    return Bank(knots, is_coarse, spacing, is_own, cycles, hyper, levels, state)


class FourierMode(Part):
    """One mode's embeddings and chains. Entity 0 is the unseen one, and keeps the prior."""

    tables = ("embeddings", "log_spreads")

    def __init__(self, n_entities: int, rank: int, n_points: int) -> None:
        super().__init__()
        self.steps = {"log_spreads": 3}
        self.rank, width = rank, min(rank, _MOST_DIMENSIONS)
        # An embedding has a Gaussian posterior. As a point estimate it overfits rare entities.
        self.embeddings, self.log_spreads = (parameter(n_entities, width) for _ in range(2))
        self.inducing = InducingPoints(n_points, width, 1)
        self.double()
        self.banks: list[Bank] = []  # the entities' own, then the inducing values
        self.loadings: list[Array] = []  # for each bank, as `kernels.cpu.banded` reads them
        self._lines = np.zeros((n_entities, rank, 0))  # once frozen, the cycles' coefficients
        self._span = (0.0, 1.0)

    def start(
        self,
        rng: np.random.Generator,
        times: Array,
        n_entries: int,
        cycles: Array,
        levels: Array,
        duration: float,
    ) -> None:
        """Lay out the banks for the distinct ``times``."""
        n_entities, n_points = len(self.embeddings), len(self.inducing.points)
        embeddings = rng.normal(0, 0.3, self.embeddings[1:].shape)
        fill(self.embeddings[1:], embeddings)
        fill(self.log_spreads[1:], np.log(0.2))
        self.inducing.start(rng, embeddings, np.ones(1))
        self.banks = [_new_bank(times, n_entries, n_entities, True, cycles, levels, duration)]
        self.banks[0].state[MEAN, :, 1:] += rng.uniform(-0.6, 0.6, (n_entities - 1, self.rank))
        if n_points:
            self.banks.append(
                _new_bank(times, n_entries, n_points, False, cycles, 0 * levels, duration)
            )
        self.relink()

    def forward(self) -> Tensor:
        """Return the means and variances of the entities' loadings, from sigma points."""
        width = self.embeddings.shape[1]
        axes = like(np.vstack([np.eye(width), -np.eye(width)]) * np.sqrt(width), self.embeddings)
        points = self.embeddings + axes[:, None] * self.log_spreads.exp()
        loadings = self.inducing(points.flatten(0, 1)).unflatten(0, points.shape[:2])
        mean = loadings.mean(0)
        return torch.stack([mean, (loadings - mean).square().mean(0)])

    def relink(self) -> Tensor:
        """Bring `loadings` up to date, and return those on the inducing values."""
        shared: Tensor = self()
        own = np.repeat([1.0, 0.0], len(self.embeddings)).reshape(2, -1, 1)
        self.loadings = [own, shared.detach().numpy()][: len(self.banks)]
        return shared

    def penalty(self) -> Tensor:
        squares = self.embeddings.square() + (2 * self.log_spreads).exp() - 1
        return (squares / 2 - self.log_spreads).sum() + self.inducing.log_scales.square().sum() / 2

    def freeze(self) -> None:
        """Trace the posterior at all times."""
        self._span = (self.banks[0].knots[0], self.banks[0].knots[-1])
        traced = [bank.traced(_WIDENING) for bank in self.banks]
        self.banks = [bank for bank, _ in traced]
        self._lines = np.zeros((len(self.embeddings), self.rank, 2 * len(self._cycles())))
        for (bank, lines), loadings in zip(traced, self.loadings, strict=True):
            mixed = lines if bank.is_own else np.tensordot(loadings[0], lines, 1)
            self._lines[:, :, : mixed.shape[2]] += mixed

    def _cycles(self) -> Array:
        return max((bank.cycles for bank in self.banks), key=len)

    def add_to(self, out: Array, mode: int, places: Array, times: Array) -> None:
        """Add each entry's mean and variance to ``out``, ``(2, entries, modes, rank)``."""
        for bank, loadings in zip(self.banks, self.loadings, strict=True):
            bank.add_to(out, mode, loadings, places, times)
        if self._lines.shape[2]:
            beyond = np.abs(times - np.clip(times, *self._span))[:, None]
            kept, lines = (
                np.exp(-np.square(np.minimum(beyond / _COHERENCE, 10))),
                self._lines[places],
            )
            out[0, :, mode] += kept * np.einsum("nrc,nc->nr", lines, waves(times, self._cycles()))
            out[1, :, mode] += (1 - kept**2) * np.square(lines).sum(axis=2) / 2

    def averages(self, times: Array) -> Array:
        """Return each entity's mean over some of the training times, once frozen."""
        total = self._lines @ waves(times, self._cycles()).mean(axis=0)
        for bank, loadings in zip(self.banks, self.loadings, strict=True):
            means = bank.averages(times)
            total += means if bank.is_own else np.einsum("im,mr->ir", loadings[0], means)
        return np.asarray(total)

    def to_arrays(self) -> dict[str, Any]:
        return super().to_arrays() | {"banks": [asdict(bank) for bank in self.banks]}

    def load(self, arrays: dict[str, Any]) -> None:
        super().load(arrays)
        self.banks = [Bank(**bank).copy() for bank in arrays["banks"]]
        self.relink()

    def carry(self, old: Self, sources: Array) -> None:
        """A mode that has been started keeps its knots, and takes the old means as a start."""
        super().carry(old, sources)
        chains = [sources, np.arange(len(self.inducing.points))]
        if self.banks:
            for bank, source, chosen in zip(self.banks, old.banks, chains, strict=False):
                bank.resume(source, chosen)
        else:
            pairs = zip(old.banks, chains, strict=False)
            self.banks = [replace(b, state=b.state[:, :, chosen]).copy() for b, chosen in pairs]
        self.relink()


class FourierTrajectories(Trajectories):
    """All modes' trajectories. At first, correlations last ``1 / span`` of the training range.

    The modes are no submodules: they stay on the CPU, and have an optimiser of their own.
    """

    def __init__(self, layout: Layout, n_points: list[int], span: float) -> None:
        super().__init__(layout)
        self.duration = 1 / min(max(span, 2), 1e6)
        sizes = zip(map(len, layout.pools), n_points, strict=True)
        self.modes = [FourierMode(n_entities, layout.rank, n) for n_entities, n in sizes]

    @staticmethod
    def count_points(n_entities: int) -> int:
        """Return how many inducing embeddings a mode should have."""
        return min(max(n_entities // _ENTITIES_PER_POINT, int(n_entities > 1)), _MOST_POINTS)

    def parts(self) -> dict[str, Part]:
        return {f"mode_{k}": mode for k, mode in enumerate(self.modes)}

    def start(self, rng: np.random.Generator, cells: Cells, cycles: Array) -> None:
        times = np.unique(cells.times)
        for mode, levels in zip(self.modes, starting_means(rng, self.layout), strict=True):
            mode.start(rng, times, len(cells.times), cycles, levels, self.duration)

    def lean(self, values: Array) -> None:
        """Replace most of each row's random start by its ``values``."""
        for mode, pool in zip(self.modes, self.layout.pools, strict=True):
            means = mode.banks[0].state[MEAN, :, 1:]
            means += _LEANING * (mode.banks[0].levels + _LEAN_SIZE * values[pool[1:]] - means)

    def carry(self, old: Self, sources: Array) -> None:
        places = np.where(sources < 0, -1, old.layout.places[sources])
        for mode, source, pool in zip(self.modes, old.modes, self.layout.pools, strict=True):
            mode.carry(source, places[pool])

    def reach(self, times: Array) -> None:
        for mode in self.modes:
            for j, bank in enumerate(mode.banks):
                if len(more := bank.knots_around(times)):
                    mode.banks[j] = bank.with_knots(more)
                    mode.banks[j].smooth()

    def freeze(self) -> None:
        for mode in self.modes:
            mode.freeze()

    def _moments(self, modes: list[FourierMode], ids: Any, times: Array) -> tuple[Tensor, Tensor]:
        out = np.zeros((2, len(times), len(modes), self.layout.rank))
        for k, (mode, rows) in enumerate(zip(modes, ids, strict=True)):
            mode.add_to(out, k, self.layout.places.take(rows), np.ascontiguousarray(times))
        mean, variance = torch.from_numpy(out).flatten(2)
        return mean, variance

    def entity(self, mode: int, ids: Array, times: Array) -> tuple[Tensor, Tensor]:
        return self._moments([self.modes[mode]], [ids], times)

    def averages(self, mode: int, times: Array) -> Tensor:
        return torch.from_numpy(self.modes[mode].averages(times))

    def forward(self, cells: Cells) -> tuple[Tensor, Tensor]:
        return self._moments(self.modes, *cells)
