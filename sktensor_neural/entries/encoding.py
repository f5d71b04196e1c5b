"""The maps from ids to the rows of a model's table.

Row ``k`` of the table is mode ``k``'s cold-start row. The ids that have a training entry follow,
numbered by first appearance, so that renaming ids does not change a fit.
"""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from .columns import NUMBERS, STRINGS, Array, Column, as_index, kind_of
from .reading import Entries

UNSEEN = -1
Rows = NDArray[np.int32]


def mode_ids(column: Column) -> pd.Index:
    """Return a mode's ids: the declared ones in their order, or else those that occur, sorted."""
    return column.ids if column.declared else column.ids.unique().sort_values()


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


@dataclass(frozen=True)
class IdMap:
    """One mode's ids, and the table row of each, or `UNSEEN`."""

    ids: pd.Index
    rows: Rows

    def lookup(self, column: Column) -> Rows:
        """Return the row of each of a column's ids, or `UNSEEN`."""
        places = positions(self.ids, column)
        rows: Rows = self.rows.take(places)
        rows[places < 0] = UNSEEN
        return rows


@dataclass(frozen=True)
class Encoder:
    """The id maps of all modes, and what kind of input they came from."""

    maps: tuple[IdMap, ...]
    names: tuple[Hashable, ...] | None
    from_tensor: bool
    n_rows: int

    @classmethod
    def fit(cls, entries: Entries) -> tuple[Self, Rows]:
        """Return the encoder of some training entries, and their rows, ``(entries, modes)``."""
        n_rows = len(entries.columns)
        maps, rows = [], np.empty((len(entries), n_rows), np.int32)
        for mode, column in enumerate(entries.columns):
            codes, seen = column.factorize()
            ids = column.ids if column.declared else seen.sort_values()
            row_of = np.full(len(ids), UNSEEN, np.int32)
            row_of[_find(ids, seen)] = np.arange(n_rows, n_rows + len(seen))
            rows[:, mode] = codes + n_rows
            n_rows += len(seen)
            maps.append(IdMap(ids, row_of))
        return cls(tuple(maps), entries.names, entries.shape is not None, n_rows), rows

    @property
    def order(self) -> int:
        """The number of modes."""
        return len(self.maps)

    @cached_property
    def pools(self) -> list[Rows]:
        """The rows of each mode's ids, in increasing order."""
        return [np.sort(m.rows[m.rows != UNSEEN]) for m in self.maps]

    def check_names(self, entries: Entries) -> None:
        """Refuse a DataFrame whose columns are not the fitted ones, in the fitted order."""
        if self.names is not None and entries.names is not None and entries.names != self.names:
            raise ValueError(
                "The feature names should match those that were passed during fit. X has the "
                f"columns {list(entries.names)}; select or rename them to {list(self.names)}."
            )

    def to_state(self) -> dict[str, Any]:
        """Return plain values and arrays. A mode whose ids are 0, 1, ... stores None for them."""
        return {
            "ids": [
                None if isinstance(m.ids, pd.RangeIndex) else m.ids.to_numpy() for m in self.maps
            ],
            "rows": [m.rows for m in self.maps],
            "names": self.names,
            "from_tensor": self.from_tensor,
            "n_rows": self.n_rows,
        }

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        """Undo `to_state`."""
        maps = tuple(
            IdMap(pd.RangeIndex(len(rows)) if ids is None else as_index(ids), np.array(rows))
            for ids, rows in zip(state["ids"], state["rows"], strict=True)
        )
        return cls(maps, state["names"], state["from_tensor"], state["n_rows"])


def find_mode(mode: Any, order: int, names: tuple[Hashable, ...] | None, parameter: str) -> int:
    """Return the position of a mode given by position or by column name."""
    if isinstance(mode, Integral) and not isinstance(mode, bool) and -order <= int(mode) < order:
        return int(mode) % order
    if isinstance(mode, str) and mode in (names or ()):
        return (names or ()).index(mode)
    by_name = f" or one of {list(names)}" if names else ""
    raise ValueError(f"{parameter} takes a position from 0 to {order - 1}{by_name}, not {mode!r}.")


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


def with_cold_rows(rows: Rows, seen: Array) -> Rows:
    """Replace the rows that are not ``seen`` by their mode's cold-start row."""
    return np.where(seen, rows, np.arange(rows.shape[1], dtype=np.int32))
