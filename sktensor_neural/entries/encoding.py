"""The maps from ids to the rows of a model's table.

Row ``k`` of the table is mode ``k``'s cold-start row. The ids that have a training entry follow,
numbered by first appearance, so that renaming ids does not change a fit. Ids that come later get
the rows after those. A mode of times has no rows: its `Clock` gives ticks in their place.
"""

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ..checks import refuse
from .clock import Clock
from .columns import NUMBERS, STRINGS, Array, Column, as_index, kind_of
from .reading import Entries, find_mode

UNSEEN = -1
Rows = NDArray[np.int32]
# A tensor's mode grows to hold an index from a table, unless it is this far past twice its size.
_FAR = 1 << 20


def mode_ids(column: Column) -> pd.Index:
    """Return a mode's ids: the declared ones in their order, or else those that occur, sorted."""
    return column.ids if column.declared else column.factorize()[1].sort_values()


def positions(ids: pd.Index, column: Column) -> Array:
    """Return where in ``ids`` each of a column's ids is, or -1."""
    fitted, given = kind_of(ids), kind_of(column.ids)
    if fitted != given and len(column):
        cure = {NUMBERS: " with astype(int)", STRINGS: " with astype(str)"}.get(fitted, "")
        example = Column("", ids).id_at(0)
        raise ValueError(
            f"{column.title} holds {given} ({column.id_at(0)!r} in row 0), but was fitted on "
            f"{fitted} such as {example!r}. Convert it{cure}."
        )
    if column.codes is None:
        return _find(ids, column.ids)
    if len(column.codes) < len(column.ids):
        return _find(ids, column.ids.take(column.codes))
    return _find(ids, column.ids).take(column.codes)


def _find(ids: pd.Index, wanted: pd.Index) -> Array:
    if isinstance(ids, pd.RangeIndex) and wanted.dtype == np.int64:
        values = wanted.to_numpy()
        return np.where(values.view(np.uint64) < len(ids), values, -1)
    if isinstance(ids, pd.IntervalIndex):  # match equal intervals, not overlapping ones
        ids, wanted = ids.astype(object), wanted.astype(object)
    return np.asarray(ids.get_indexer(wanted))


def _joined(ids: pd.Index, more: pd.Index) -> pd.Index:
    if ids.dtype == more.dtype == object:  # `append` would inspect each one
        return pd.Index(np.concatenate([ids, more]), dtype=object, copy=False)
    if ids.dtype != more.dtype and ids.dtype.kind in "iu":  # `append` would round them to floats
        return as_index(np.concatenate([ids.astype(object), more.astype(object)]))
    return ids.append(more)


def _pooled(parts: list[tuple[Column, pd.Index | None]]) -> tuple[pd.Index, pd.Index]:
    """Return the ids that occur in some columns, by first appearance, and the mode's ids.

    Each part has a column's distinct ids, and its declared ones if any.
    """
    first, lists = parts[0][0], [ids for _, ids in parts if ids is not None]
    seen = first.ids
    for column, _ in parts[1:]:
        seen = _joined(seen, column.ids[positions(seen, column) < 0])
    if not lists:
        return seen, seen.sort_values()
    ids = max(lists, key=len)
    for more in [*lists, seen] * (len(parts) > 1):
        if len(more := more[_find(ids, more) < 0]):
            ids = _joined(ids, more)
    return seen, ids


@dataclass(frozen=True)
class IdMap:
    """One mode's ids, and the table row of each, or `UNSEEN`."""

    ids: pd.Index
    rows: Rows
    # ``ids`` in two pieces, so that adding a few ids does not hash the many earlier ones again.
    pieces: tuple[pd.Index, pd.Index] | None = None

    def places(self, column: Column) -> Array:
        """Return where in ``ids`` each of a column's ids is, or -1."""
        if self.pieces is None:
            return positions(self.ids, column)
        early, late = (positions(piece, column) for piece in self.pieces)
        return np.where(late < 0, early, late + len(self.pieces[0]))

    def lookup(self, column: Column) -> Rows:
        """Return the row of each of a column's ids, or `UNSEEN`."""
        places = self.places(column)
        rows: Rows = self.rows.take(places)
        rows[places < 0] = UNSEEN
        return rows

    def grown(self, column: Column, size: int, first_row: int) -> tuple[IdMap, int]:
        """Give rows to a column's unseen ids, and say how many. Old ids keep their places.

        ``size`` is the mode's size in the tensor that the column comes from, or 0.
        """
        unseen = Column(column.title, column.take(self.lookup(column) == UNSEEN).factorize()[1])
        grown = self._with_ids(unseen.ids[self.places(unseen) < 0].sort_values(), size)
        if len(unseen):
            grown = replace(grown, rows=grown.rows.copy())
            grown.rows[grown.places(unseen)] = first_row + np.arange(len(unseen))
        return grown, len(unseen)

    def _with_ids(self, new: pd.Index, size: int) -> IdMap:
        ids, pieces = self.ids, self.pieces
        if isinstance(ids, pd.RangeIndex):
            size = max(size, len(ids))
            if len(new) and new[0] >= 0 and new[-1] < 2 * size + _FAR:
                size = max(size, int(new[-1]) + 1)
            ids, new = pd.RangeIndex(size), new[(new < 0) | (new >= size)]
        if len(new):
            early, late = (pieces[0], _joined(pieces[1], new)) if pieces else (ids, new)
            ids = _joined(ids, new)
            pieces = (early, late) if 16 * len(late) < len(early) else None
        if len(ids) == len(self.ids):
            return self
        return IdMap(
            ids, np.pad(self.rows, (0, len(ids) - len(self.ids)), constant_values=UNSEEN), pieces
        )

    def to_state(self) -> dict[str, Any]:
        """Return plain arrays. Ids that are 0, 1, ... are stored as None."""
        ids = None if isinstance(self.ids, pd.RangeIndex) else self.ids.to_numpy()
        return {"ids": ids, "rows": self.rows}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        """Undo `to_state`."""
        ids, rows = state["ids"], np.array(state["rows"])
        return cls(pd.RangeIndex(len(rows)) if ids is None else as_index(ids), rows)


@dataclass(frozen=True)
class Encoder:
    """The id maps of all modes, and what kind of input they came from."""

    maps: tuple[IdMap | Clock, ...]
    names: tuple[Hashable, ...] | None
    from_tensor: bool
    n_rows: int
    first_size: int  # mode 0's, before it grew
    sharing: list[list[int]]  # the modes, grouped by the rows that they share

    @classmethod
    def fit(
        cls, entries: Entries, sharing: list[list[int]], gather: Callable[[Any], list[Any]]
    ) -> tuple[Self, Rows]:
        """Return the encoder of some training entries, and their rows, ``(entries, modes)``.

        ``sharing`` groups the modes. ``gather`` lists a value from each process of the fit.
        """
        n_rows, order = len(entries.columns), len(entries.columns)
        maps: dict[int, IdMap | Clock] = {}
        rows = np.empty((len(entries), order), np.int32)
        for modes in sharing:
            if modes == [entries.time_mode]:
                maps[modes[0]] = clock = Clock.fit(column := entries.columns[modes[0]])
                rows[:, modes[0]] = clock.lookup(column)
                continue
            own = []
            for mode in modes:
                column = entries.columns[mode]
                rows[:, mode], seen = column.factorize()
                own.append((Column(column.title, seen), column.ids if column.declared else None))
            parts = [part for process in gather(own) for part in process]
            seen, ids = _pooled(parts)
            for mode, (column, _) in zip(modes, own, strict=True):
                if len(parts) > 1:
                    rows[:, mode] = _find(seen, column.ids).astype(np.int32)[rows[:, mode]]
                rows[:, mode] += n_rows
            row_of = np.full(len(ids), UNSEEN, np.int32)
            row_of[_find(ids, seen)] = np.arange(n_rows, n_rows + len(seen))
            n_rows += len(seen)
            maps |= dict.fromkeys(modes, IdMap(ids, row_of))
        listed, from_tensor = tuple(maps[mode] for mode in range(order)), entries.shape is not None
        return cls(listed, entries.names, from_tensor, n_rows, len(maps[0].ids), sharing), rows

    def sharers(self, mode: int) -> list[int]:
        """Return the modes that have this one's rows, itself included."""
        return next(modes for modes in self.sharing if mode in modes)

    def grown(self, entries: Entries, modes: Iterable[int]) -> Self:
        """Return an encoder that also has rows for the entries' ids in some modes."""
        maps, pools, n_rows = list(self.maps), list(self.pools), self.n_rows
        for mode in modes:
            size, pool = entries.shape[mode] if entries.shape else 0, pools[mode]
            id_map, added = maps[mode].grown(entries.columns[mode], size, n_rows)
            if mode == self.time_mode:
                pool = np.unique(id_map.rows)
            elif added:
                pool = np.append(pool, np.arange(added, dtype=np.int32) + n_rows)
            for k in self.sharers(mode):
                maps[k], pools[k] = id_map, pool
            n_rows += added
        grown = replace(self, maps=tuple(maps), n_rows=n_rows)
        vars(grown)["pools"] = pools  # spares the sort
        return grown

    @property
    def order(self) -> int:
        """The number of modes."""
        return len(self.maps)

    @cached_property
    def time_mode(self) -> int | None:
        """The position of the time, if there is one."""
        return next((k for k, m in enumerate(self.maps) if isinstance(m, Clock)), None)

    @property
    def clock(self) -> Clock:
        """The time's map."""
        return next(m for m in self.maps if isinstance(m, Clock))

    def retimed(self, earlier: Encoder, rows: Rows) -> tuple[Self, Rows]:
        """Return an encoder whose clock spans all its times, and an earlier one's rows under it."""
        if (mode := self.time_mode) is None:
            return self, rows
        clock, rows = Clock.fit(Column("", self.clock.ids)), rows.copy()
        ticks = clock.lookup(Column("", earlier.clock.ids))
        rows[:, mode] = ticks[np.searchsorted(earlier.clock.rows, rows[:, mode])]
        return replace(self, maps=(*self.maps[:mode], clock, *self.maps[mode + 1 :])), rows

    @cached_property
    def pools(self) -> list[Rows]:
        """The rows of each mode's ids, in increasing order."""
        return [
            np.unique(m.rows) if isinstance(m, Clock) else np.sort(m.rows[m.rows != UNSEEN])
            for m in self.maps
        ]

    def check_names(self, names: tuple[Hashable, ...] | None) -> None:
        """Refuse a DataFrame whose columns are not the fitted ones, in the fitted order."""
        if self.names is not None and names is not None and names != self.names:
            raise ValueError(
                "The feature names should match those that were passed during fit. X has the "
                f"columns {list(names)}; select or rename them to {list(self.names)}."
            )

    def to_state(self) -> dict[str, Any]:
        """Return plain values and arrays."""
        return {
            "maps": [id_map.to_state() for id_map in self.maps],
            "names": self.names,
            "from_tensor": self.from_tensor,
            "n_rows": self.n_rows,
            "first_size": self.first_size,
            "sharing": self.sharing,
        }

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        """Undo `to_state`."""
        maps = tuple((Clock if "times" in m else IdMap).from_state(m) for m in state["maps"])
        fields: dict[str, Any] = state | {"maps": maps}
        return cls(**fields)


def find_modes(
    modes: Any, order: int, names: tuple[Hashable, ...] | None
) -> tuple[int, ...] | None:
    """Resolve ``negative_modes``: None, one mode, or several."""
    if modes is None:
        return None
    listed = [modes] if np.ndim(modes) == 0 else list(modes)
    if not listed:
        raise ValueError("negative_modes is empty. Name at least one mode to redraw, or pass None.")
    return tuple(sorted({find_mode(mode, order, names, "negative_modes") for mode in listed}))


def find_sharing(shared_modes: Any, entries: Entries) -> list[list[int]]:
    """Resolve ``shared_modes``, None or one or several groups, into groups of all the modes."""
    order, groups = len(entries.columns), []
    if shared_modes is not None:
        listed = list(shared_modes) if isinstance(shared_modes, list | tuple | np.ndarray) else []
        for group in listed if listed and all(map(np.ndim, listed)) else [listed]:
            groups.append(sorted(find_mode(k, order, entries.names, "shared_modes") for k in group))
    named = [mode for group in groups for mode in group]
    if len(set(named)) < len(named) or any(len(group) < 2 for group in groups):
        refuse("shared_modes", shared_modes, "two or more distinct modes, or several such groups")
    for group in groups:
        if entries.shape and len(sizes := {entries.shape[mode] for mode in group}) > 1:
            raise ValueError(
                f"shared_modes joins the modes {group}, but their sizes differ: {sorted(sizes)}. "
                "Cross-validation cuts a tensor's mode 0, so search over to_table(X) instead."
            )
        columns = [entries.columns[mode] for mode in group]
        if len(kinds := {kind_of(column.ids) for column in columns}) > 1:
            titles = " and ".join(column.title for column in columns)
            raise ValueError(f"shared_modes joins {titles}, whose ids differ: {sorted(kinds)}.")
    return sorted(groups + [[mode] for mode in range(order) if mode not in named])


def sharing_groups(pools: Sequence[Array]) -> list[list[int]]:
    """Group the modes by the rows that they share, given each mode's rows."""
    groups: dict[int, list[int]] = {}
    for mode, pool in enumerate(pools):
        groups.setdefault(int(pool[0]), []).append(mode)
    return list(groups.values())


def count_rows(pools: Sequence[Array]) -> int:
    """Return the length of the table, given each mode's rows."""
    return 1 + max(int(pool[-1]) for pool in pools)


def with_cold_rows(rows: Rows, seen: Array) -> Rows:
    """Replace the rows that are not ``seen`` by their mode's cold-start row."""
    return np.where(seen, rows, np.arange(rows.shape[1], dtype=np.int32))
