"""A trained temporal model, apart from the ids."""

from collections.abc import Callable, Iterator
from dataclasses import asdict, astuple, dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
lazy from scipy import stats

from ...entries.clock import to_times
from ...models.likelihoods import LIKELIHOODS, Likelihood
from ...models.temporal.network import Network
from ...models.temporal.parts import Cells, Layout
from ..batches import Observations
from ..candidates import cell_by_cell
from ..links import Links, LinkSet
from .units import Units

Array = NDArray[Any]

# Entries at a time, so that the decoder's activations stay in cache: for one input each, and for
# many draws of it.
_CHUNK, _DRAWN_CHUNK = 4096, 64


def cells_of(rows: Array, time_mode: int) -> Cells:
    """Split rows whose time is a tick."""
    ids = np.delete(rows.T, time_mode, axis=0).astype(np.intp, order="C")
    return Cells(ids, to_times(rows[:, time_mode]))


def layout_of(rank: int, pools: list[Array], time_mode: int) -> Layout:
    """Return the layout of an encoder's table. The time has no rows but its unused cold one."""
    modes = [mode for mode in range(len(pools)) if mode != time_mode]
    row_modes = np.full(len(pools) + sum(len(pools[mode]) for mode in modes), -1, np.int8)
    for k, mode in enumerate(modes):
        row_modes[mode] = row_modes[pools[mode]] = k
    return Layout(rank, row_modes)


@dataclass(frozen=True)
class TemporalModel:
    """A network and its units. Rows hold a tick for the time. Scores are in the data's units."""

    network: Network
    likelihood: Likelihood
    units: Units
    time_mode: int
    evidence: Array  # the weight of the entries that each row has learned from
    known: LinkSet | None  # the positive training entries, under Bernoulli loss
    links: Links | None  # set if its non-links were sampled

    unstored_zero = False

    @cached_property
    def frozen(self) -> Network:
        """The network that predicts: in float64, so that a batch leaves no trace on its rows."""
        network = Network(self.network.layout, *self.network.choices).double()
        network.load(self.network.to_arrays())
        network.trajectories.freeze()
        return network.requires_grad_(False)

    def observe(self, rows: Array, values: Array | None, weights: Array | None) -> Observations:
        """Pair rows with values, which stay in their own units until their ids' are known."""
        return Observations(rows, np.ones(len(rows)) if values is None else values, weights)

    def _chunks(self, function: Callable[[Cells], Tensor], cells: Cells, size: int) -> Array:
        out = np.empty(len(cells.times))
        for start in range(0, len(out), size):
            out[start : start + size] = function(cells.take(slice(start, start + size))).numpy()
        return out

    def _moments(self, cells: Cells) -> Iterator[Array]:
        """Yield the standard scores' posterior means, and if asked again, their variances."""
        yield self._chunks(self.frozen.mean, cells, _CHUNK)
        yield self._chunks(self.frozen.variance, cells, _DRAWN_CHUNK)

    def scores(self, rows: Array) -> Array:
        """Return the score of each entry's predictive mean: a value, a logit or a log rate."""
        moments = self._moments(cells := cells_of(rows, self.time_mode))
        means, (offsets, scales) = next(moments), self.units.of(cells.ids)
        if self.likelihood.name == "poisson":
            return np.asarray(means + next(moments) / 2)
        if self.likelihood.name == "bernoulli":  # MacKay's approximation of a mean sigmoid
            return np.asarray(means / np.sqrt(1 + next(moments) * np.pi / 8))
        return np.asarray(offsets + scales * means)

    def distribution(self, rows: Array) -> Any:
        """Return each entry's predictive distribution, from `scipy.stats`, noise included.

        It has the mean and variance of the exact mixture: normal for values, and negative
        binomial for counts.
        """
        if self.likelihood.name == "bernoulli":
            return stats.bernoulli(self.likelihood.mean(self.scores(rows)))
        means, variances = self._moments(cells := cells_of(rows, self.time_mode))
        noise = self.frozen.noise(cells.ids).numpy()
        if self.likelihood.name == "gaussian":
            offsets, scales = self.units.of(cells.ids)
            least = np.maximum(np.spacing(np.abs(offsets)), 1e-150)  # for a constant
            spreads = np.maximum(scales * np.sqrt(variances + noise), least)
            return stats.norm(offsets + scales * means, spreads)
        rates = np.exp(np.clip(means + variances / 2, -60, 60))
        excess = np.maximum(noise - 1 + rates * np.expm1(np.minimum(variances, 20)), 1e-7)
        return stats.nbinom(rates / excess, 1 / (1 + excess))

    def candidate_scorer(self, mode: int, candidates: Array) -> Callable[[Array], Array]:
        """Return a function that scores every candidate for some queries; see `candidates`."""
        return cell_by_cell(self.scores, mode, candidates)

    def trajectories(self, mode: int, rows: Array, ticks: Array) -> tuple[Array, Array]:
        """Return the mean and variance of some of a mode's rows, each at its time."""
        out = np.empty((2, len(rows), self.network.layout.rank))
        for start in range(0, len(rows), _CHUNK):
            chunk = slice(start, start + _CHUNK)
            ids, times = rows[chunk].astype(np.intp), to_times(ticks[chunk])
            moments = self.frozen.trajectories.entity(mode - (mode > self.time_mode), ids, times)
            out[:, chunk] = torch.stack(moments).numpy()
        return out[0], out[1]

    def averages(self, ticks: Array) -> Array:
        """Return every row's mean over some times."""
        layout, times = self.network.layout, to_times(ticks)
        table = np.zeros((len(layout.row_modes), layout.rank))
        for mode, pool in enumerate(layout.pools):
            table[pool] = self.frozen.trajectories.averages(mode, times).numpy()
        return table

    def to_state(self) -> dict[str, Any]:
        """Return plain values and arrays."""
        return {
            "layout": asdict(self.network.layout),
            "choices": self.network.choices,
            "network": self.network.to_arrays(),
            "likelihood": (self.likelihood.name, *astuple(self.likelihood)),
            "units": asdict(self.units),
            "time_mode": self.time_mode,
            "evidence": self.evidence,
            "known": None if self.known is None else self.known.hashes(),
            "links": self.links and {k: v for k, v in vars(self.links).items() if k != "known"},
        }

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        """Undo `to_state`."""
        network = Network(Layout(**state["layout"]), *state["choices"])
        network.load(state["network"])
        name, *arguments = state["likelihood"]
        known = None if state["known"] is None else LinkSet.of_hashes(state["known"])
        return cls(
            network,
            LIKELIHOODS[name](*arguments),
            Units(**state["units"]),
            state["time_mode"],
            state["evidence"],
            known,
            Links(known, **state["links"]) if known and state["links"] else None,
        )
