"""Times as users have them, and the integer *ticks* that stand for them in a model's rows.

The training times span 2**23 ticks, whatever their origin and unit. Rounding to a tick is why
shifting or rescaling time changes nothing at all.
"""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from .columns import NUMBERS, Array, Column, kind_of

_RANGE, _ORIGIN = 1 << 23, 1 << 30
MOST_RANGES = _ORIGIN // _RANGE - 1  # how far from the start ticks reach


def to_times(ticks: Array) -> Array:
    """Convert ticks to times in which the training times span [0, 1]."""
    return np.asarray((ticks - float(_ORIGIN)) / _RANGE)


def _split(times: pd.Index) -> tuple[Array, Any]:
    """Return whole units and fractions, so that differences lose nothing. Dates count seconds."""
    if times.dtype.kind not in "mM":
        return times.to_numpy(np.int64 if times.dtype.kind == "i" else np.float64), 0
    per_second = 1000 ** ["s", "ms", "us", "ns"].index(times.unit)
    whole, rest = np.divmod(times.asi8, per_second)
    return whole, rest / per_second


def _since(times: pd.Index, origin: pd.Index) -> Array:
    (whole, rest), (whole_origin, rest_origin) = _split(times), _split(origin)
    return np.asarray((whole - whole_origin) + (rest - rest_origin), np.float64)


def _kind(times: pd.Index) -> str:
    return "numbers" if kind_of(times) == NUMBERS else kind_of(times)


@dataclass(frozen=True)
class Clock:
    """The time mode's `IdMap`. Every time has a tick, so none is ever unseen."""

    ends: pd.Index  # the first and the last time of the last fit
    ids: pd.Index  # the distinct training times, in increasing order

    @classmethod
    def fit(cls, column: Column) -> Self:
        """Return the clock of some training times."""
        times = column.factorize()[1].sort_values()
        return cls(times[[0, -1]], times)

    @property
    def span(self) -> float:
        """The range of the training times, in their own unit or in seconds."""
        return float(_since(self.ends[1:], self.ends[:1])[0])

    @property
    def rows(self) -> NDArray[np.int32]:
        """The tick of each of `ids`."""
        return self.lookup(Column("", self.ids))

    def _ranges(self, column: Column) -> Array:
        if len(column) and (given := _kind(column.ids)) != (fitted := _kind(self.ends)):
            raise ValueError(
                f"{column.title} holds {given} ({column.id_at(0)!r} in row 0), but was fitted on "
                f"{fitted} such as {Column('', self.ends).id_at(0)!r}. Convert it."
            )
        times = column.ids if column.codes is None else column.ids.take(column.codes)
        elapsed = _since(times, self.ends[:1]) if len(times) else np.empty(0)
        # A single training time gives no unit, so every other time is far away.
        return elapsed / span if (span := self.span) else np.sign(elapsed) * _ORIGIN

    def lookup(self, column: Column) -> NDArray[np.int32]:
        """Return each time's tick. Times out of reach get the furthest one."""
        ranges = np.clip(self._ranges(column), -MOST_RANGES, MOST_RANGES)
        return np.asarray(np.floor(ranges * _RANGE + (_ORIGIN + 0.5001)), np.int32)

    def places(self, column: Column) -> Array:
        """Return where in `ids` each time is, or -1."""
        ticks, wanted = self.rows, self.lookup(column)
        places = np.minimum(np.searchsorted(ticks, wanted), len(ticks) - 1)
        return np.where(ticks[places] == wanted, places, -1)

    @property
    def is_outgrown(self) -> bool:
        """Whether some training time is too far from `ends` to have a tick of its own."""
        return bool(np.abs(self._ranges(Column("", self.ids[[0, -1]]))).max() > MOST_RANGES)

    def check_reach(self) -> None:
        """Refuse to learn from such times."""
        if self.is_outgrown:
            raise ValueError(
                "The times would span {!r} to {!r}, but a model learns only within {} times the "
                "range of its last fit, {!r} to {!r}. Call fit on a longer stretch of time.".format(
                    *self.ids[[0, -1]].tolist(), MOST_RANGES, *self.ends.tolist()
                )
            )

    def grown(self, column: Column, size: int, first_row: int) -> tuple[Self, int]:
        """Note further training times, which take no rows."""
        return replace(self, ids=self.ids.union(column.factorize()[1]).sort_values()), 0

    def to_state(self) -> dict[str, Any]:
        """Return plain values and arrays. Dates with a time zone are stored in UTC."""
        zoned = getattr(self.ids, "tz", None) is not None
        plain = (times.tz_convert(None) if zoned else times for times in (self.ends, self.ids))
        return {"times": [times.to_numpy() for times in plain], "zoned": zoned}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        """Undo `to_state`."""
        both = map(pd.Index, state["times"])
        return cls(*(times.tz_localize("UTC") if state["zoned"] else times for times in both))
