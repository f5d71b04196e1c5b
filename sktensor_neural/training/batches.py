"""Turn entries into an epoch's batches."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from ..kernels.cpu import sampling
from ..kernels.cpu.launch import count_parts
from ..models.likelihoods import Likelihood
from .links import Links, tally
from .team import ALONE, Team

# Entries prepared at a time: enough to hide Python's overhead, few enough to stay in cache.
_BLOCK = 1 << 16


class Batch(NamedTuple):
    """Entries ready for a step. For links, each is followed by its non-links."""

    rows: Any  # (entries, modes) int32
    targets: Any  # float32
    weights: Any  # float32; 0 masks an entry
    keys: Any  # int32; see `models.noise`


@dataclass(frozen=True)
class Observations:
    """Entries as table rows, with targets in standard units and weights that average 1."""

    rows: NDArray[np.int32]
    targets: NDArray[Any]
    weights: NDArray[Any] | None

    @classmethod
    def of(cls, likelihood: Likelihood, rows: NDArray[np.int32], values: Any, weights: Any) -> Self:
        """Convert values, or None for links, whose ones take no memory; and weights or None."""
        targets = np.broadcast_to(np.float32(1), len(rows))
        if values is not None:
            targets = likelihood.targets(values).astype(np.float32)
        return cls(rows, targets, None if weights is None else weights.astype(np.float32))

    def total(self, function: Callable[[Any], Any]) -> float:
        """Return the weighted sum of a function of the targets."""
        total, are_equal = 0.0, self.targets.strides == (0,)
        for start in range(0, len(self.rows), 16 * _BLOCK):
            part = self.part(slice(start, start + 16 * _BLOCK))
            terms = function(part.targets[: 1 if are_equal else None].astype(np.float64))
            terms = np.broadcast_to(terms, len(part.rows))
            total += float((terms if part.weights is None else terms * part.weights).sum())
        return total

    def _map(self, function: Callable[[Any], Any]) -> Observations:
        weights = None if self.weights is None else function(self.weights)
        return Observations(function(self.rows), function(self.targets), weights)

    def take(self, index: Any) -> Observations:
        """Return a copy of some of the entries."""
        return self._map(lambda array: array.take(index, 0) if array.ndim > 1 else array[index])

    def part(self, span: slice) -> Observations:
        """Return a view of some of the entries."""
        return self._map(lambda array: array[span])

    def joined(self, team: Team) -> Observations:
        """Return a copy of every process's entries."""
        return self._map(lambda array: team.join(array.copy()))

    def swap(self, some: Any, others: Any) -> None:
        """Exchange two lists of entries, in place."""
        for array in (self.rows, self.targets, self.weights):
            if array is not None and array.flags.writeable:
                array[some], array[others] = array[others], array[some]


def derive_seed(*words: int) -> int:
    """Return an independent 63-bit seed for each tuple of words."""
    return int(np.random.SeedSequence(words).generate_state(1, np.uint64)[0]) >> 1


def permutation(seed: int, n: int, start: int, stop: int) -> NDArray[np.int64]:
    """Return a slice of a seeded permutation of ``range(n)``."""
    out = np.empty(stop - start, np.int64)
    sampling.shuffle(count_parts(len(out) // 8192), seed, n, start, out)
    return out


def cold_mean(values: NDArray[Any], evidence: NDArray[Any]) -> NDArray[Any]:
    """Average what some ids have learned, for an unseen id. It is most like the rarest."""
    return np.asarray(np.average(values, axis=0, weights=1 / np.maximum(evidence, 1)))


class Batches:
    """The batches of one process's entries, and how often all processes' touch each row.

    Attributes
    ----------
    size : int
        Entries per batch, non-links and padding included.
    steps : int
        Batches per epoch.
    pools : list of arrays
        The rows of each mode that have an entry.
    sharing : list of lists
        The modes, grouped by the rows that they share.
    evidence, touches : arrays, one value per table row
        The expected weight of its entries in an epoch, and the number of batches it is in.
    """

    def __init__(
        self,
        data: Observations,
        links: Links | None,
        n_rows: int,
        batch_size: int,
        seed: int,
        sharing: list[list[int]] | None = None,
        team: Team = ALONE,
    ) -> None:
        self.data, self.links, self.seed, self.team = data, links, seed, team
        self.sharing = sharing or [[mode] for mode in range(data.rows.shape[1])]
        shares = team.gather(len(data.rows))
        self.group = 1 + links.n_negatives if links else 1
        self.steps = -(-max(shares) // max(1, batch_size // self.group))
        self.per_step = -(-max(shares) // self.steps)
        self.size = self.per_step * self.group

        counts, self.pools = np.zeros(n_rows), [np.empty(0, np.intp)] * data.rows.shape[1]
        for modes in self.sharing:
            count = team.sum(tally(data.rows, n_rows, None, modes))
            counts += count
            for mode in modes:
                self.pools[mode] = np.flatnonzero(count)
        self.evidence, self.weight = counts.copy(), float(sum(shares))
        if data.weights is not None:
            self.evidence = team.sum(tally(data.rows, n_rows, data.weights))
            self.weight = float(self.evidence.sum()) / len(self.pools)

        self.sampler = None
        if links:
            self.sampler = links.sampler(self.pools)
            rates = self.sampler.redraw_rates()
            for modes in self.sharing:
                pool = self.sampler.pools[modes[0]]
                drawn = rates[modes].sum() * links.chances(pool)
                counts[pool] += sum(shares) * links.n_negatives * drawn
                self.evidence[self.pools[modes[0]]] *= 2 - rates[modes].mean()
                self.evidence[pool] += self.weight * drawn
            self.weight *= 2
        self.touches = np.maximum(self.steps * (1 - (1 - 1 / self.steps) ** counts), 1)

    def total(self, function: Callable[[Any], Any]) -> float:
        """Return the weighted sum of a function of the targets, over all processes."""
        return float(self.team.sum(self.data.total(function)))

    def expand(self, data: Observations, seed: int, counters: NDArray[np.int64]) -> Batch:
        """Add non-links, weights and keys to some entries."""
        keys = np.empty((len(counters), self.group), np.int32)
        sampling.entry_keys(seed, counters, keys)
        if self.sampler is None or self.links is None:
            weights = np.ones(len(counters), np.float32) if data.weights is None else data.weights
            return Batch(data.rows, data.targets, weights, keys.ravel())
        cells, found = self.sampler.draw(data.rows, self.group - 1, seed ^ 1, counters)
        targets, weights = self.links.weigh(found, data.weights)
        return Batch(cells.reshape(keys.size, -1), targets, weights, keys.ravel())

    def fixed(self, data: Observations) -> Batch:
        """Expand all of ``data``, with non-links that no epoch shares."""
        return self.expand(
            data, derive_seed(self.seed, 0, 1), np.arange(len(data.rows), dtype=np.int64)
        )

    def sample(self, seed: int, size: int) -> Batch:
        """Return a random batch of about ``size`` entries, the same in every process."""
        n = len(self.data.rows)
        entries = permutation(seed, n, 0, min(n, -(-size // self.group // self.team.size)))
        return self.expand(self.data.take(entries).joined(self.team), seed, self.team.join(entries))

    def blocks(self, epoch: int, size: int) -> Iterator[tuple[int, int, int, int]]:
        """Cut an epoch into blocks of whole batches, of about ``size`` entries.

        Yield the seed, where the block starts and stops in the shuffled entries, and its padding.
        """
        seed, n = derive_seed(self.seed, epoch, 0, self.team.rank), len(self.data.rows)
        stride, end = self.per_step * max(1, size // self.size), self.steps * self.per_step
        for start in range(0, end, stride):
            first, last = min(start, n), min(start + stride, n)
            yield seed, first, last, min(stride, end - start) - (last - first)

    def epoch(self, epoch: int) -> Iterator[Batch]:
        """Yield an epoch's blocks."""
        for seed, start, stop, padding in self.blocks(epoch, _BLOCK):
            entries = permutation(seed ^ 2, len(self.data.rows), start, stop)
            entries = np.concatenate([entries, np.zeros(padding, np.int64)])
            block = self.expand(self.data.take(entries), seed, entries)
            block.weights[len(block.weights) - padding * self.group :] = 0
            yield block
