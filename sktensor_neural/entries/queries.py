"""Read the queries of a ranking, and match them with the entries to leave out."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
import scipy.sparse

from .columns import Array, Column
from .encoding import Encoder, positions
from .reading import as_container, is_tensor, read_entries

Columns = dict[int, Column]  # by mode
Reader = Callable[[int, str, Any], Column]  # from a mode, a title and the values


def _labels(encoder: Encoder, table: pd.DataFrame) -> list[Any]:
    """Return what a DataFrame would call each mode. Unnamed modes go by position or `to_table`."""
    if encoder.names is not None:
        return list(encoder.names)
    as_listed = [f"mode_{mode}" for mode in range(encoder.order)]
    return as_listed if table.columns.isin(as_listed).any() else list(range(encoder.order))


def _by_name(table: pd.DataFrame, labels: list[Any], modes: Sequence[int], read: Reader) -> Columns:
    if not table.columns.is_unique:
        raise ValueError(f"The columns need distinct names, but are {list(table.columns)}.")
    return {mode: read(mode, f"Column {labels[mode]!r}", table[labels[mode]]) for mode in modes}


def _by_position(table: Any, modes: Sequence[int], read: Reader) -> Columns:
    items = table.items() if isinstance(table, pd.DataFrame) else enumerate(table.T)
    pairs = zip(modes, items, strict=True)
    return {mode: read(mode, f"Column {name!r}", values) for mode, (name, values) in pairs}


def read_queries(queries: Any, encoder: Encoder, mode: int, read: Reader) -> Columns:
    """Return the ids of every mode but ``mode``."""
    others = [k for k in range(encoder.order) if k != mode]
    table = as_container(queries)
    if is_tensor(table):
        raise ValueError("queries must be a table, with a column of ids for each other mode.")
    if table.ndim == 1 and len(others) == 1:
        table = table[:, None]
    if isinstance(table, pd.DataFrame):
        labels = _labels(encoder, table)
        wanted = [labels[k] for k in others]
        if all(label in table.columns for label in wanted):
            return _by_name(table, labels, others, read)
        if isinstance(labels[0], str) and not isinstance(table.columns, pd.RangeIndex):
            raise ValueError(f"queries needs the columns {wanted}, but has {list(table.columns)}.")
    if table.ndim != 2 or table.shape[1] != len(others):
        raise ValueError(
            f"queries needs a row per query and a column for each of the modes {others}, but has "
            f"shape {table.shape}."
        )
    return _by_position(table, others, read)


def read_exclude(exclude: Any, encoder: Encoder, mode: int, read: Reader) -> Columns:
    """Return the ids of the modes that ``exclude`` has, which must include ``mode``."""
    table, modes = as_container(exclude), range(encoder.order)
    if is_tensor(table):
        if len(table.shape) == len(modes):
            return dict(enumerate(read_entries(table, encoder.time_mode).observed().columns))
    elif isinstance(table, pd.DataFrame) and (encoder.names or table.shape[1] != len(modes)):
        labels = _labels(encoder, table)
        present = [k for k in modes if labels[k] in table.columns]
        # Beside missing modes, a column of another name is more likely misspelt than extra.
        if mode not in present or len(present) < min(len(modes), table.shape[1]):
            raise ValueError(
                f"exclude needs the column {labels[mode]!r}, and may have the others of {labels}, "
                f"but has {list(table.columns)}."
            )
        return _by_name(table, labels, present, read)
    elif table.ndim == 2 and table.shape[1] == len(modes):
        return _by_position(table, modes, read)
    raise ValueError(
        f"exclude has shape {table.shape}, but needs all {len(modes)} modes. To match on fewer, "
        "pass a DataFrame whose columns are named after the modes, or after their positions."
    )


def _keys(queries: Columns, known: Columns, n_known: int) -> tuple[Array, Array]:
    """Number the queries by their ids in the modes of ``known``, and its entries alike, or -1."""
    keys = np.zeros(len(next(iter(queries.values()))), np.intp)
    known_keys = np.zeros(n_known, np.intp)
    for step, (mode, column) in enumerate(known.items()):
        codes, ids = queries[mode].factorize()
        places = positions(ids, column)
        if step:
            keys, pairs = pd.factorize(keys * len(ids) + codes)
            matched = np.flatnonzero((known_keys >= 0) & (places >= 0))
            wanted, known_keys = (known_keys * len(ids) + places)[matched], np.full(n_known, -1)
            known_keys[matched] = pd.Index(pairs).get_indexer(wanted)
        else:
            keys, known_keys = codes, places
    return keys, known_keys


def distinct_rows(columns: Columns) -> tuple[Array, Array]:
    """Return a number for each row that equal rows share, and a row for each number."""
    keys = _keys(columns, {mode: c.take(np.arange(0)) for mode, c in columns.items()}, 0)[0]
    examples = np.empty(keys.max(initial=-1) + 1, np.intp)
    examples[keys] = np.arange(len(keys))
    return keys, examples


class Exclusions(NamedTuple):
    """Query q leaves out ``candidates[firsts[q]:lasts[q]]``."""

    firsts: Array
    lasts: Array
    candidates: Array

    @classmethod
    def none(cls, n_queries: int) -> Self:
        """Leave nothing out."""
        zeros = np.zeros(n_queries, np.int64)
        return cls(zeros, zeros, np.empty(0, np.int32))

    @classmethod
    def match(cls, queries: Columns, known: Columns, candidates: Array) -> Self:
        """Match by id, not by row, so that two unseen ids do not share their exclusions."""
        if not len(next(iter(queries.values()))):
            return cls.none(0)
        keys, known_keys = _keys(queries, known, len(candidates))
        if not (matched := (known_keys >= 0) & (candidates >= 0)).all():
            known_keys, candidates = known_keys[matched], candidates[matched]
        # A counting sort. With a column of its own for each entry, nothing is merged.
        entries = (candidates, known_keys, np.arange(len(candidates) + 1))
        lists = scipy.sparse.csc_array(entries, (keys.max() + 1, len(candidates))).tocsr()
        bounds = lists.indptr.astype(np.int64)
        return cls(bounds[keys], bounds[keys + 1], lists.data)
