"""Turn entries into an epoch's batches."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from ..kernels.cpu import sampling
from ..kernels.cpu.launch import count_parts
from ..models.likelihoods import Likelihood
from .links import Links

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
        """Convert values, or None for links, and weights or None."""
        targets = np.ones(len(rows)) if values is None else likelihood.targets(values)
        return cls(
            rows,
            targets.astype(np.float32),
            None if weights is None else weights.astype(np.float32),
        )

    def total(self, function: Callable[[Any], Any]) -> float:
        """Return the weighted sum of a function of the targets."""
        terms = function(self.targets.astype(np.float64))
        return float((terms if self.weights is None else terms * self.weights).sum())

    def take(self, index: Any) -> "Observations":
        """Return some of the entries."""
        weights = None if self.weights is None else self.weights.take(index)
        return Observations(self.rows.take(index, axis=0), self.targets.take(index), weights)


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
    """The batches of one set of entries, and how often they touch each row.

    Attributes
    ----------
    size : int
        Entries per batch, non-links and padding included.
    steps : int
        Batches per epoch.
    pools : list of arrays
        The rows of each mode that have an entry.
    evidence, touches : arrays, one value per table row
        The expected weight of its entries in an epoch, and the number of batches it is in.
    """

    def __init__(
        self, data: Observations, links: Links | None, n_rows: int, batch_size: int, seed: int
    ) -> None:
        self.data, self.links, self.seed = data, links, seed
        n = len(data.rows)
        self.group = 1 + links.n_negatives if links else 1
        self.steps = -(-n // max(1, batch_size // self.group))
        self._per_step = -(-n // self.steps)
        self.size = self._per_step * self.group

        counts, self.evidence, self.pools = np.zeros(n_rows), np.zeros(n_rows), []
        for column in data.rows.T:
            count = np.bincount(column, minlength=n_rows)
            self.pools.append(np.flatnonzero(count))
            counts += count
            self.evidence += (
                count if data.weights is None else np.bincount(column, data.weights, n_rows)
            )
        self.weight = float(self.evidence[self.pools[0]].sum())

        self.sampler = None
        if links:
            self.sampler = links.sampler(self.pools)
            for mode, rate in enumerate(self.sampler.redraw_rates()):
                pool = self.sampler.pools[mode]
                drawn = rate * links.chances(pool)
                counts[pool] += n * links.n_negatives * drawn
                self.evidence[self.pools[mode]] *= 2 - rate
                self.evidence[pool] += self.weight * drawn
            self.weight *= 2
        self.touches = np.maximum(self.steps * (1 - (1 - 1 / self.steps) ** counts), 1)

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
        """Return a random batch of about ``size`` entries."""
        n = len(self.data.rows)
        entries = permutation(seed, n, 0, min(n, -(-size // self.group)))
        return self.expand(self.data.take(entries), seed, entries)

    def epoch(self, epoch: int) -> Iterator[Batch]:
        """Yield blocks of whole batches."""
        seed, n = derive_seed(self.seed, epoch), len(self.data.rows)
        stride = self._per_step * max(1, _BLOCK // self.size)
        for start in range(0, n, stride):
            entries = permutation(seed ^ 2, n, start, min(start + stride, n))
            padding = -len(entries) % self._per_step
            entries = np.concatenate([entries, np.zeros(padding, np.int64)])
            block = self.expand(self.data.take(entries), seed, entries)
            block.weights[len(block.weights) - padding * self.group :] = 0
            yield block
