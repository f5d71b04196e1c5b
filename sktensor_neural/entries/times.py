"""Find the column of times, and read it."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from .columns import NUMBERS, Column, as_index, kind_of, read_column, refuse_missing

_DATED = ("dates", "dates with a time zone", "durations")


def read_times(title: str, values: Any) -> Column:
    """Check a 1-D array or Series of numbers, dates or durations. Time zones become UTC."""
    refuse_missing(title, np.asarray(pd.isna(values)), "time")
    if values.dtype.kind in "mM":
        times = pd.Index(values)
        if not isinstance(times, pd.DatetimeIndex | pd.TimedeltaIndex):  # an Arrow type
            times = as_index(np.array(values.tolist(), object))
    else:
        column = read_column(title, values, whole=False)
        times = column.ids if column.codes is None else column.ids.take(column.codes)
    if isinstance(times, pd.PeriodIndex):
        times = times.to_timestamp()
    if getattr(times, "tz", None) is not None:
        times = times.tz_convert("UTC")
    if kind_of(times) == NUMBERS and times.dtype.kind != "i":
        times = times.astype(np.float64)
        if (infinite := np.isinf(times)).any():
            raise ValueError(f"{title} has an infinite time in row {np.argmax(infinite)}.")
    elif len(times) and kind_of(times) not in (NUMBERS, *_DATED):
        raise ValueError(
            f"{title} is the time, but holds {kind_of(times)} ({times[:1].tolist()[0]!r} in row "
            "0). Convert it with pandas.to_datetime or pandas.to_numeric, or set time_mode to the "
            "column of times."
        )
    return Column(title, times)


def _looks_like_times(values: Any) -> bool:
    if isinstance(values.dtype, pd.CategoricalDtype):
        values = values.cat.categories
    elif values.dtype == object:
        values = pd.Series(values).infer_objects()
    if values.dtype.kind == "f":
        return bool((np.asarray(values, float) % 1 > 0).any())
    dated = ("date", "datetime", "period")
    return values.dtype.kind in "mM" or pd.api.types.infer_dtype(values[:1]) in dated


def guess_time_mode(columns: Sequence[Any], names: tuple[Hashable, ...] | None) -> int:
    """Return the only column of dates or fractions; failing that, the last of unnamed ones."""
    with np.errstate(invalid="ignore"):
        likely = [mode for mode, values in enumerate(columns) if _looks_like_times(values)]
    if len(likely) == 1:
        return likely[0]
    if names is None or all(name in (k, f"mode_{k}") for k, name in enumerate(names)):
        return len(columns) - 1
    found = f"the columns {[names[k] for k in likely]} all hold" if likely else "no column holds"
    raise ValueError(
        f"Cannot tell which column is the time: {found} dates or fractions. Set time_mode to one "
        f"of {list(names)}. Dates that are still text need pandas.to_datetime first."
    )
