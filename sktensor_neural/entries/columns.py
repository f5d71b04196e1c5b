"""One mode's ids, as they arrive."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas.api.types import infer_dtype

Array = NDArray[Any]

NUMBERS, STRINGS = "integers", "strings"
_FEW = 256
_NUMERIC = {"integer", "boolean", "floating", "mixed-integer-float", "decimal"}
_KINDS = dict.fromkeys(_NUMERIC, NUMBERS) | {
    "string": STRINGS,
    "bytes": "bytes",
    "datetime64": "dates",
    "timedelta64": "durations",
    "period": "periods",
    "interval": "intervals",
    "time": "times of day",
}


@dataclass(frozen=True)
class Column:
    """The id of each entry along one mode.

    Entry ``i`` has the id ``ids[codes[i]]``, or ``ids[i]`` if there are no codes. ``declared``
    says that ``ids`` is the mode's full list, in the user's order. Either way, some may not occur.
    """

    title: str  # how messages name it
    ids: pd.Index
    codes: Array | None = None
    declared: bool = False

    def __len__(self) -> int:
        return len(self.ids if self.codes is None else self.codes)

    def id_at(self, row: int) -> Any:
        """Return one entry's id, as a plain Python value."""
        place = row if self.codes is None else int(self.codes[row])
        return self.ids[place : place + 1].tolist()[0]

    def take(self, keep: Array) -> Column:
        """Return some of the entries."""
        if self.codes is None:
            return Column(self.title, self.ids[keep])
        return Column(self.title, self.ids, self.codes[keep], self.declared)

    def factorize(self) -> tuple[Array, pd.Index]:
        """Return codes into the ids that occur, numbered by first appearance, and those ids."""
        if self.codes is None:
            return self.ids.factorize()
        codes, places = pd.factorize(self.codes, size_hint=min(len(self.ids), len(self.codes)))
        return codes, self.ids.take(places)


def kind_of(ids: pd.Index) -> str:
    """Name the kind of the ids. Ids of different kinds never match."""
    if getattr(ids, "tz", None) is not None:
        return "dates with a time zone"
    return _KINDS.get(ids.inferred_type, "")


def _first_row(bad: Array, codes: Array | None) -> tuple[int, int]:
    """Return the first entry whose id is bad, and that id's place."""
    row = int(np.argmax(bad if codes is None else bad[codes]))
    return row, row if codes is None else int(codes[row])


def refuse_missing(title: str, missing: Array, what: str = "id") -> None:
    """Raise if any entry's id or time is missing."""
    if missing.any():
        raise ValueError(
            f"{title} has a missing {what} (NaN) in row {np.argmax(missing)}. "
            f"Drop such rows{', or give them an id of their own' * (what == 'id')}."
        )


def _whole(title: str, numbers: Array, codes: Array | None) -> Array:
    """Convert floats to integers, or say why they cannot be ids."""
    if codes is None:
        refuse_missing(title, np.isnan(numbers))
    exact = 2.0 ** (min(np.finfo(numbers.dtype).nmant, 52) + 1)
    problems = (
        (np.isinf(numbers), "an infinite id", "Drop such rows."),
        (
            numbers != np.floor(numbers),
            "a fractional id",
            "A table has one column of ids per mode. If this column holds the values, pass it as "
            "y instead. If X is a dense matrix of values, wrap it: sparse.COO.from_numpy(X, "
            "fill_value=np.nan).",
        ),
        (
            np.abs(numbers) > exact,
            f"an id too large for {numbers.dtype} to hold exactly",
            "Distinct ids may have merged. Read the column as integers or strings.",
        ),
    )
    for bad, problem, cure in problems:
        if bad.any():
            row, place = _first_row(bad, codes)
            raise ValueError(f"{title} has {problem}, {numbers[place]}, in row {row}. {cure}")
    return numbers.astype(np.int64)


def as_index(ids: Any) -> pd.Index:
    """Return distinct ids in the one pandas type that their kind has here."""
    ids = np.asarray(ids)
    if ids.dtype.kind in "biu":
        wide = ids.dtype == np.uint64 and ids.max(initial=0) >= 2**63
        return pd.Index(ids if wide else ids.astype(np.int64, copy=False), copy=False)
    if ids.dtype.kind not in "OUST":
        return pd.Index(ids)
    ids = ids.astype(object, copy=False)
    inferred = infer_dtype(ids, skipna=False)
    if inferred == "string":
        return pd.Index(ids, dtype=object, copy=False)
    if inferred in ("date", "datetime", "datetime64"):
        zoned = {getattr(date, "tzinfo", None) is not None for date in ids}
        if len(zoned) == 1:
            return pd.DatetimeIndex(pd.to_datetime(ids, utc=zoned.pop()))
    index: pd.Index = pd.Index(ids.tolist(), tupleize_cols=False)
    return as_index(index) if index.dtype == bool else index


def _refuse_mixed(title: str, values: Array) -> None:
    kinds = (kind_of(as_index(values[row : row + 1])) for row in range(len(values)))
    first = next(kinds)
    row = next((row for row, kind in enumerate(kinds, 1) if kind != first), 0) if first else 0
    beside = f" beside {values[0]!r} in row 0" if row else ""
    raise TypeError(
        f"{title} holds {values[row]!r} ({type(values[row]).__name__}) in row {row}{beside}. "
        "Each id in the argument must be a string, a whole number or a date, of one kind per "
        "column. Convert the column, for example with astype(str)."
    )


def _are_indices(numbers: Array) -> bool:
    """Say whether many ids can serve as their own codes, which spares a copy and a hash table."""
    is_fit = numbers.dtype.kind in "iu" and numbers.dtype != np.uint64 and numbers.dtype.isnative
    return (
        is_fit and len(numbers) > _FEW and bool(0 <= numbers.min() <= numbers.max() < len(numbers))
    )


def read_column(title: str, values: Any, whole: bool = True) -> Column:
    """Check a 1-D array or Series of ids. Unless ``whole``, they may be fractions."""
    dtype = values.dtype
    if isinstance(dtype, np.dtype) and dtype.kind in "biufc":
        numbers = np.asarray(values)
        if dtype.kind == "c":
            raise ValueError(f"Complex data not supported: {title} cannot be ids.")
        if whole and _are_indices(numbers):
            return Column(title, pd.Index(np.arange(int(numbers.max()) + 1)), numbers)
        if dtype.kind == "f":
            numbers = _whole(title, numbers, None) if whole else numbers.astype(np.float64)
        return Column(title, as_index(numbers))

    declared = isinstance(dtype, pd.CategoricalDtype)
    if declared:
        categorical = pd.Categorical(values)
        codes, distinct = categorical.codes, categorical.categories
    else:
        try:
            codes, distinct = pd.factorize(values)
        except TypeError:  # an unhashable id
            _refuse_mixed(title, np.asarray(values))
    refuse_missing(title, codes < 0)
    ids = as_index(distinct)
    if whole and (ids.dtype.kind == "f" or ids.inferred_type == "decimal"):
        numbers = np.asarray(ids, ids.dtype if ids.dtype.kind == "f" else float)
        # Declaring fractional categories is deliberate, so they are let through.
        if not declared or (numbers == np.floor(numbers)).all():
            ids = as_index(_whole(title, numbers, codes))
    if len(codes) and not kind_of(ids):
        _refuse_mixed(title, np.asarray(values))
    return Column(title, ids, codes, declared)
