"""The set of known links, and the sampler of non-links."""

import copy
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from ..entries.encoding import count_rows, sharing_groups
from ..kernels.cpu import sampling
from ..kernels.cpu.launch import count_parts
from .team import Team

Cells = NDArray[np.int32]
Keys = NDArray[np.uint32]

# Links per thread below which starting one costs more than it saves.
_GRAIN = 4096
# A third of the default draws are uniform, and two thirds follow popularity.
_BASE_COPIES, _EARNED_COPIES = 4, 8
# Adding to a set of n rebuilds only its recent part, until that holds this many times sqrt(n).
_RECENT = 16


def hash_cells(cells: Cells) -> NDArray[np.uint64]:
    """Return a 64-bit hash of each row."""
    hashes = np.empty(len(cells), np.uint64)
    sampling.hash_cells(np.ascontiguousarray(cells, np.int32), hashes)
    return hashes


def _keys(cells: Cells) -> Keys:
    keys = np.empty(len(cells), np.uint32)
    sampling.cell_keys(np.ascontiguousarray(cells, np.int32), keys)
    return keys


def _members(slots: Keys) -> Keys:
    return slots[slots != 0]


class LinkSet:
    """A set of cells, kept as 32-bit hashes in a main table and a small recent one.

    A collision can only make a non-link look like a link, never the reverse. So with n links, a
    random n / 2**32 of the non-links are never drawn.
    """

    def __init__(self, room: int) -> None:
        self.slots, self.recent = np.zeros(2 * room + 1, np.uint32), np.zeros(1, np.uint32)

    @classmethod
    def of_hashes(cls, hashes: Keys) -> Self:
        """Undo `hashes`."""
        links = cls(len(hashes))
        sampling.insert(links.slots, np.require(hashes, requirements=["C", "W"]))
        return links

    @classmethod
    def of(cls, cells: Cells) -> Self:
        """Return the set of the rows of ``cells``."""
        return cls.of_hashes(_keys(cells))

    def add(self, cells: Cells, team: Team) -> None:
        """Put every process's cells into the main table, which must have room."""
        for keys in team.gather(_keys(cells)):
            sampling.insert(self.slots, keys)

    def add_apart(self, cells: Cells) -> None:
        """Add cells, but not to copies of this set, which share only the main table."""
        self.recent = self.of_hashes(np.concatenate([_members(self.recent), _keys(cells)])).slots

    def merge(self) -> None:
        """Move the recent cells into the main table, which must have room."""
        sampling.insert(self.slots, _members(self.recent))
        self.recent = np.zeros(1, np.uint32)

    def hashes(self) -> Keys:
        """Return the members, sorted."""
        return np.sort(np.concatenate([_members(self.slots), _members(self.recent)]))

    def union(self, cells: Cells, lasting: bool = True) -> LinkSet:
        """Return a new set that also holds ``cells``. A ``lasting`` one may be added to again."""
        union = copy.copy(self)
        union.add_apart(cells[~self.contains(cells)])
        if lasting and len(union.recent) // 2 > _RECENT * math.isqrt(len(self.slots) // 2):
            return self.of_hashes(union.hashes())
        return union

    def contains(self, cells: Cells) -> NDArray[np.bool_]:
        """Return which rows of ``cells`` are members."""
        found = np.empty(len(cells), np.bool_)
        sampling.contains(self.slots, self.recent, _keys(cells), found)
        return found


def tally(
    cells: Cells, n_rows: int, weights: NDArray[Any] | None = None, modes: Any = None
) -> NDArray[Any]:
    """Return how often, or with what weight, each row is in some modes, or in all."""
    total, stride = np.zeros(n_rows), max(1 << 20, 4 * n_rows)  # bincount makes a wide copy
    for start in range(0, len(cells), stride):
        chunk = slice(start, start + stride)
        for mode in modes or range(cells.shape[1]):
            own = None if weights is None else weights[chunk]
            total += np.bincount(cells[chunk, mode], own, n_rows)
    return total


def _mask(modes: Sequence[int]) -> int:
    return sum(1 << mode for mode in modes)


class NonLinkSampler:
    """Draw cells that are not in ``known`` by redrawing some of a link's modes.

    Parameters
    ----------
    known : LinkSet
    pools : sequence of arrays
        The values to draw from, for each mode.
    modes : sequence of int or None
        The modes to redraw together. None is the default mixture.
    keep : int, optional
        A mode that is never redrawn.
    copies : array, optional
        Each value's relative chance, indexed by the value. By default draws are uniform.
    """

    def __init__(
        self,
        known: LinkSet,
        pools: Sequence[NDArray[Any]],
        modes: Sequence[int] | None = None,
        keep: int | None = None,
        copies: NDArray[np.int32] | None = None,
    ) -> None:
        self.known, self.pools = known, pools
        order = len(pools)
        allowed = [k for k in (range(order) if modes is None else modes) if k != keep]
        allowed = allowed or [k for k in range(order) if k != keep]
        self._widest = _mask(allowed)
        patterns = [self._widest]
        if modes is None:
            singles = [1 << k for k in allowed if len(pools[k]) > 1]
            patterns += singles
        self._patterns = np.array(patterns, np.int64)
        urns = pools if copies is None else [pool.repeat(copies[pool]) for pool in pools]
        self._pool = np.concatenate(urns, dtype=np.int32)
        self._bounds = np.cumsum([0, *map(len, urns)], dtype=np.int64)
        self._free = np.empty((0, order), np.int32)
        # Rejection can fail where half the cells are links, but then they are few enough to list.
        few = len(known.slots) + len(known.recent) - 1
        if len(allowed) == order and math.prod(map(len, pools)) <= few:
            grid = np.meshgrid(*pools, indexing="ij", copy=False)
            cells = np.stack(grid, axis=-1, dtype=np.int32).reshape(-1, order)
            self._free = cells[~known.contains(cells)]

    def redraw_rates(self) -> NDArray[np.float64]:
        """Return the share of the non-links in which each mode is redrawn."""
        return (self._patterns[:, None] >> np.arange(self._free.shape[1]) & 1).mean(axis=0)

    @property
    def tables(self) -> tuple[Any, ...]:
        """What a kernel's ``draw_non_links`` needs of this sampler."""
        sets = (self.known.slots, self.known.recent)
        return self._patterns, self._widest, self._pool, self._bounds, *sets, self._free

    def draw(
        self, links: Cells, n: int, seed: int, counters: NDArray[np.int64] | None = None
    ) -> tuple[Cells, NDArray[np.bool_]]:
        """Return each link followed by ``n`` non-links, and whether each could be found.

        The shapes are ``(links, 1 + n, modes)`` and ``(links, 1 + n)``. A link's draws depend
        only on the link, the seed and its counter, by default its position.
        """
        cells = np.empty((len(links), 1 + n, links.shape[1]), np.int32)
        found = np.empty(cells.shape[:2], np.bool_)
        sampling.draw_non_links(
            count_parts(len(links) // _GRAIN),
            seed,
            np.ascontiguousarray(links, np.int32),
            np.arange(len(links), dtype=np.int64) if counters is None else counters,
            *self.tables,
            cells.reshape(-1, links.shape[1]),
            found,
        )
        return cells, found


def _copies(counts: NDArray[Any], mean_count: float) -> NDArray[np.int32]:
    return np.asarray(_BASE_COPIES + np.round(_EARNED_COPIES * counts / mean_count), np.int32)


@dataclass(frozen=True)
class Links:
    """How a model of links draws its non-links.

    The default mixture and the softmax loss draw popular ids more often. Against uniform draws,
    telling popular ids from rare ones is nearly all that a model learns, and it ranks the popular
    ones badly. The model then learns log-odds against these non-links; adding the log of each id's
    relative chance, its offset, to its bias turns them into log-odds against uniform ones.
    """

    known: LinkSet
    n_negatives: int
    negative_modes: tuple[int, ...] | None
    copies: NDArray[np.int32] | None  # each table row's relative chance; None for uniform draws
    offsets: NDArray[np.float32]
    mean_counts: tuple[float, ...]  # each mode's links per id, when the chances were settled
    compete: bool  # whether a link and its non-links are one term of the loss

    @classmethod
    def plan(
        cls,
        known: LinkSet,
        rows: Cells,
        pools: Sequence[NDArray[Any]],
        n_negatives: int,
        negative_modes: tuple[int, ...] | None,
        has_biases: bool,
        compete: bool,
        team: Team,
    ) -> Self:
        """Settle the chances for some training links."""
        offsets, copies, n = np.zeros(count_rows(pools), np.float32), None, team.sum(len(rows))
        roles = {mode: len(group) for group in sharing_groups(pools) for mode in group}
        mean_counts = tuple(roles[mode] * n / len(pool) for mode, pool in enumerate(pools))
        if (negative_modes is None or compete) and has_biases:
            copies = np.full(len(offsets), _BASE_COPIES, np.int32)
            counts = team.sum(tally(rows, len(offsets)))
            for mode, pool in enumerate(pools):
                copies[pool] = _copies(counts[pool], mean_counts[mode])
                offsets[pool] = np.log(copies[pool] / copies[pool].mean())
                offsets[mode] = offsets[pool].min()
        return cls(known, n_negatives, negative_modes, copies, offsets, mean_counts, compete)

    @property
    def follow_popularity(self) -> bool:
        """Whether popular ids are drawn more often."""
        return self.copies is not None

    def grown(self, known: LinkSet, rows: Cells, pools: Sequence[NDArray[Any]]) -> Self:
        """Settle the chances of the new rows among some further links. The others keep theirs."""
        old, new = len(self.offsets), count_rows(pools)
        offsets = np.append(self.offsets, np.zeros(new - old, np.float32))
        if self.copies is None:
            return replace(self, known=known, offsets=offsets)
        copies = np.append(self.copies, np.zeros(new - old, np.int32))
        for group in sharing_groups(pools):
            mode, pool, columns = group[0], pools[group[0]], rows[:, group]
            added, counts = np.unique(columns[columns >= old], return_counts=True)
            copies[added] = _copies(counts, self.mean_counts[mode])
            offsets[added] = offsets[pool[0]] + np.log(copies[added] / copies[pool[0]])
        return replace(self, known=known, copies=copies, offsets=offsets)

    def weigh(
        self, found: NDArray[np.bool_], weights: NDArray[Any] | None
    ) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        """Return targets and weights for `NonLinkSampler.draw`'s cells, flattened.

        Cells that compete all carry their link's weight, or 0 if one of them is missing.
        """
        targets, shares = even_odds(found, weights)
        if self.compete:
            shares = np.repeat(shares[:: found.shape[1]] * found.all(axis=1), found.shape[1])
        return targets, shares

    def sampler(self, pools: Sequence[NDArray[Any]]) -> NonLinkSampler:
        """Return the sampler over some of each mode's rows."""
        return NonLinkSampler(self.known, pools, self.negative_modes, copies=self.copies)

    def chances(self, pool: NDArray[Any]) -> NDArray[Any]:
        """Return the chance that redrawing a mode gives each row of its pool."""
        copies = np.ones(len(pool)) if self.copies is None else self.copies[pool]
        return np.asarray(copies / copies.sum())


def even_odds(
    found: NDArray[np.bool_], weights: NDArray[Any] | None
) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """Return targets and weights for `NonLinkSampler.draw`'s cells, flattened.

    A link's non-links together weigh as much as it does.
    """
    targets = np.zeros(found.shape, np.float32)
    targets[:, 0] = 1
    if found.all():
        shares = np.full(found.shape, 1 / (found.shape[1] - 1), np.float32)
    else:
        shares = (found / np.maximum(found[:, 1:].sum(1, keepdims=True), 1)).astype(np.float32)
    shares[:, 0] = 1
    if weights is not None:
        shares *= weights[:, None]
    return targets.ravel(), shares.ravel()
