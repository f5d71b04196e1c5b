"""FROSTT's text format: a line per entry, with its 1-based indices and then its value."""

import gzip
import re
import warnings
import zlib
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np
import pandas as pd

from ..archive import FilePath, atomic
from ..entries.columns import Array
from ..entries.reading import MAX_MODE_SIZE, as_container, is_tensor, make_coo, read_entries

_SHAPE = re.compile(r"#\s*shape:((?:\s+\d+)+)\s*")


def _is_compressed(path: FilePath) -> bool:
    return str(path).lower().endswith(".gz")


def _read_numbers(path: FilePath) -> tuple[Array, tuple[int, ...] | None]:
    opener: Any = gzip.open if _is_compressed(path) else open
    try:
        with opener(path, "rt", encoding="utf-8-sig") as file, warnings.catch_warnings():
            warnings.filterwarnings("ignore", "loadtxt: input contained no data")
            header = _SHAPE.fullmatch(file.readline())
            file.seek(0)
            return np.loadtxt(file, ndmin=2), header and tuple(map(int, header[1].split()))
    except (ValueError, EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise ValueError(
            f"{path} is not a whole .tns file, which is UTF-8 text with indices and a value on "
            f"each line, between spaces: {str(error).split('; use')[0]}"
        ) from None


def _refuse(path: FilePath, numbers: Array, bad: Array, problem: str) -> None:
    if bad.any():
        line = " ".join(f"{number:.15g}" for number in numbers[np.argmax(bad)])
        raise ValueError(f"Entry {np.argmax(bad) + 1} of {path}, '{line}', {problem}.")


def read_tns(path: FilePath, shape: Sequence[int] | None = None) -> Any:
    """Read a FROSTT ``.tns`` file, or with the suffix ``.gz`` a compressed one.

    Parameters
    ----------
    path : path
        Lines that start with ``#`` are comments.
    shape : sequence of int, default=None
        By default that in a first line ``# shape: 3 4 5``, or else each mode's largest index.

    Returns
    -------
    sparse.COO
        With 0-based indices and float64 values. Stored zeros are kept.
    """
    numbers, declared = _read_numbers(path)
    shape = declared if shape is None else tuple(map(int, shape))
    if not len(numbers):
        if shape is None:
            raise ValueError(f"{path} has no entries.")
        numbers = np.empty((0, len(shape) + 1))
    indices = numbers[:, :-1]
    if indices.shape[1] < 2 or (shape and len(shape) != indices.shape[1]):
        raise ValueError(
            f"{path} has {numbers.shape[1]} numbers on a line, but needs "
            f"{len(shape) if shape else 'two or more'} indices and a value."
        )
    for bad, problem in (
        (indices != np.floor(indices), "has an index that is no whole number"),
        (indices < 1, "has an index below 1, but the format counts from 1"),
        (indices > (shape or MAX_MODE_SIZE), f"has an index past {shape or MAX_MODE_SIZE}"),
    ):
        _refuse(path, numbers, np.asarray(bad.any(axis=1)), problem)
    coords = indices.T.astype(np.intp) - 1
    order = np.lexsort(coords[::-1])
    coords, repeats = coords.take(order, axis=1), np.zeros(len(order), bool)
    repeats[order[1:]] = (coords[:, 1:] == coords[:, :-1]).all(axis=0)
    _refuse(path, numbers, repeats, "repeats a cell. To keep both, read it as a table, with pandas")
    return make_coo(coords, numbers[order, -1], shape or tuple((coords.max(axis=1) + 1).tolist()))


def write_tns(X: Any, path: FilePath) -> None:
    """Write a tensor's stored entries as a FROSTT ``.tns`` file, which reads back exactly.

    A first comment line keeps the shape. The file replaces ``path`` only once it is whole.

    Parameters
    ----------
    X : tensor
    path : path
        The suffix ``.gz`` compresses it.
    """
    if not is_tensor(X := as_container(X)):
        raise ValueError("write_tns takes a tensor, then a path. Convert a table with to_tensor.")
    entries = read_entries(X)
    assert entries.shape is not None
    assert entries.values is not None
    values = entries.values.astype(np.float64 if entries.values.dtype.kind == "f" else np.int64)
    if (
        entries.values.dtype.kind in "iu"
        and np.abs(entries.values, dtype=float).max(initial=0) >= 2**53
    ):
        raise ValueError("X holds integers of 2**53 or more, which would not read back exactly.")
    table = pd.DataFrame(entries.coords.T.astype(np.int64) + 1).assign(value=values)
    with atomic(path) as raw:
        packer: Any = (
            gzip.GzipFile("", "wb", 6, raw, 0) if _is_compressed(path) else nullcontext(raw)
        )
        with packer as file:
            file.write(f"# shape: {' '.join(map(str, entries.shape))}\n".encode())
            table.to_csv(
                file, sep=" ", na_rep="nan", header=False, index=False, lineterminator="\n"
            )
