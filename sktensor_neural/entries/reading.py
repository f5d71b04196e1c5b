"""Turn any tensor or table into `Entries`."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse
import sparse
import torch

from ..checks import is_auto
from .columns import Array, Column, read_column
from .times import guess_time_mode, read_times

MIN_ORDER, MAX_ORDER = 2, 16
MAX_MODE_SIZE = 2**31 - 1


@dataclass(frozen=True)
class Entries:
    """A list of entries: a column of ids per mode."""

    columns: tuple[Column, ...]
    names: tuple[Hashable, ...] | None = None  # a DataFrame's column labels
    shape: tuple[int, ...] | None = None  # a tensor's shape
    values: Array | None = None  # a tensor's stored values, NaN included
    time_mode: int | None = None  # the column that holds times, not ids

    def __len__(self) -> int:
        return len(self.columns[0])

    @property
    def coords(self) -> Array:
        """A tensor's indices, ``(modes, entries)``."""
        return np.stack([np.asarray(column.codes) for column in self.columns])

    def take(self, keep: Array | None) -> Entries:
        """Return some of the entries; None is all of them."""
        if keep is None:
            return self
        values = None if self.values is None else self.values[keep]
        return replace(self, columns=tuple(c.take(keep) for c in self.columns), values=values)

    def observed(self) -> Entries:
        """Drop a tensor's stored NaNs."""
        if self.values is None or not (missing := np.isnan(self.values)).any():
            return self
        return self.take(~missing)


def as_container(X: Any) -> Any:
    """Return X as a sparse tensor, a DataFrame or a NumPy array."""
    if isinstance(X, np.ndarray | pd.DataFrame) or _is_sparse(X):
        return X
    if isinstance(X, torch.Tensor):
        return _from_torch(X)
    if type(X).__module__.startswith("pyttb."):
        return _from_pyttb(X)
    if hasattr(X, "columns") and hasattr(X, "to_pandas"):  # polars, pyarrow
        return X.to_pandas()
    if isinstance(X, list | tuple):
        # Left to itself, NumPy would turn the integers of a mixed row into strings.
        return np.array(X, dtype=object)
    return np.asarray(X)


def _from_torch(X: torch.Tensor) -> Array:
    X = X.detach().cpu()
    return (X.float() if X.dtype == torch.bfloat16 else X).numpy()


def _from_pyttb(X: Any) -> Any:
    if not hasattr(X, "subs"):
        return sparse.COO.from_numpy(X.double(), fill_value=np.nan)
    coords = X.subs.reshape(-1, len(X.shape)).T.astype(np.intp)
    order = np.lexsort(coords[::-1])
    return make_coo(coords[:, order], X.vals.ravel()[order], tuple(map(int, X.shape)))


def _is_sparse(X: Any) -> bool:
    if isinstance(X, torch.Tensor):
        return X.layout != torch.strided
    return isinstance(X, sparse.SparseArray) or bool(scipy.sparse.issparse(X))


def is_tensor(X: Any) -> bool:
    """Tell a tensor from a table, given the result of `as_container`."""
    return _is_sparse(X) or X.ndim >= 3


def check_order(order: int, shape: tuple[int, ...]) -> None:
    """Refuse too few or too many modes."""
    if order < MIN_ORDER:
        raise ValueError(
            f"X has {order} feature(s) (shape={shape}) while a minimum of {MIN_ORDER} is "
            "required. A tensor has an axis per mode, and a table a column per mode."
        )
    if order > MAX_ORDER:
        raise ValueError(
            f"X has {order} modes (shape={shape}), but at most {MAX_ORDER} are supported. A 2-D "
            "array is read as a table with a column of ids per mode. If X is a dense matrix of "
            "values, wrap it: sparse.COO.from_numpy(X, fill_value=np.nan)."
        )


def _stored(X: Any) -> tuple[Any, Array]:
    """Return the indices and values that a tensor stores, in the order of a COO's."""
    if isinstance(X, sparse.SparseArray):
        X = X.asformat("coo")
        return X.coords, X.data
    if isinstance(X, torch.Tensor):
        X = X.detach().to_sparse_coo().coalesce()
        if X.dense_dim():
            raise ValueError("X is a hybrid sparse tensor. Make every dimension sparse.")
        return _from_torch(X.indices()), _from_torch(X.values())
    if scipy.sparse.issparse(X):
        X = X.tocoo(copy=True)
        X.sum_duplicates()
        return X.coords, X.data
    values = _numeric(np.ma.getdata(X))
    coords = np.nonzero(~(np.isnan(values) | np.ma.getmaskarray(X)))
    return coords, values[coords]


def _numeric(values: Array) -> Array:
    if values.dtype.kind == "c":
        raise ValueError("Complex data not supported: X must hold real values.")
    try:
        return values if values.dtype.kind in "biuf" else values.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"A tensor must hold numbers: {error}.") from None


def _read_tensor(X: Any) -> Entries:
    shape = tuple(map(int, X.shape))
    check_order(len(shape), shape)
    if max(shape) > MAX_MODE_SIZE:
        raise ValueError(
            f"X has shape {shape}, but a mode holds at most {MAX_MODE_SIZE:,} ids. "
            "Pass the entries as a table, whose ids may be any integers."
        )
    coords, values = _stored(X)
    values = _numeric(values)
    if (infinite := np.isinf(values)).any():
        row = int(np.argmax(infinite))
        cell = tuple(int(index[row]) for index in coords)
        raise ValueError(
            f"X holds an infinite value at {cell}, its entry {row}. Use NaN to mark it as missing."
        )
    columns = []
    for mode, (index, size) in enumerate(zip(coords, shape, strict=True)):
        if len(index) and not 0 <= index.min() <= index.max() < size:
            raise ValueError(f"Mode {mode} of X has an index outside its size, {size}.")
        columns.append(Column(f"Mode {mode}", pd.RangeIndex(size), index, declared=True))
    return Entries(tuple(columns), shape=shape, values=values)


def count_modes(X: Any) -> int:
    """Return the order of the result of `as_container`."""
    if is_tensor(X):
        return len(X.shape)
    if X.ndim != 2:
        raise ValueError(
            f"Expected a tensor, or a table with a row per entry and a column per mode, but got "
            f"an array of shape {X.shape}. Reshape your data: a single entry is [[i, j, k]], "
            "and all rows must be equally long."
        )
    return int(X.shape[1])


def find_mode(mode: Any, order: int, names: tuple[Hashable, ...] | None, parameter: str) -> int:
    """Return the position of a mode given by position or by column name."""
    if isinstance(mode, Integral) and not isinstance(mode, bool) and -order <= int(mode) < order:
        return int(mode) % order
    if isinstance(mode, str) and mode in (names or ()):
        return (names or ()).index(mode)
    by_name = f" or one of {list(names)}" if names else ""
    raise ValueError(f"{parameter} takes a position from 0 to {order - 1}{by_name}, not {mode!r}.")


def table_columns(X: Any) -> tuple[list[Any], tuple[Hashable, ...] | None]:
    """Return the columns of a DataFrame or a 2-D array, and a DataFrame's labels."""
    check_order(count_modes(X), X.shape)
    if isinstance(X, pd.DataFrame):
        if not X.columns.is_unique:
            raise ValueError(f"The columns of X need distinct names, but are {list(X.columns)}.")
        return [series for _, series in X.items()], tuple(X.columns)
    if np.ma.is_masked(X):
        X = np.where(X.mask, np.array(None), X.data)
    return list(np.asarray(X).T), None


def find_time_mode(time_mode: Any, columns: list[Any], names: tuple[Hashable, ...] | None) -> int:
    """Resolve the parameter ``time_mode`` for the result of `table_columns`."""
    if is_auto(time_mode):
        return guess_time_mode(columns, names)
    return find_mode(time_mode, len(columns), names, "time_mode")


def read_entries(X: Any, time_mode: Any = None) -> Entries:
    """Check a tensor or a table, without changing it. ``time_mode`` may name a mode of times."""
    X = as_container(X)
    if is_tensor(X):
        entries = _read_tensor(X)
        if time_mode is None:
            return entries
        mode = find_mode(-1 if is_auto(time_mode) else time_mode, len(X.shape), None, "time_mode")
        return replace(entries, time_mode=mode)
    columns, names = table_columns(X)
    timed = None if time_mode is None else find_time_mode(time_mode, columns, names)
    read = tuple(
        (read_times if k == timed else read_column)(f"Column {names[k] if names else k!r}", values)
        for k, values in enumerate(columns)
    )
    return Entries(read, names=names, time_mode=timed)


def make_coo(coords: Array, values: Array, shape: tuple[int, ...], fill_value: Any = None) -> Any:
    """Build a COO from distinct, sorted indices, even if its size overflows int64.

    If zeros are stored, the default fill value is NaN, so that `astype` does not drop them.
    """
    if fill_value is None and not values.all():
        values, fill_value = values.astype(np.float64), np.nan
    return sparse.COO(
        coords, values, shape, has_duplicates=False, sorted=True, fill_value=fill_value
    )
