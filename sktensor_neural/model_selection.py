"""Split entries at random or by time, convert between tensors and tables, and sample non-links."""

import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import sparse
from numpy.typing import NDArray
from sklearn.model_selection import BaseCrossValidator, train_test_split

from .checks import check_integer, draw_seed
from .entries.encoding import find_modes, mode_ids, positions
from .entries.reading import (
    Entries,
    as_container,
    find_time_mode,
    is_tensor,
    make_coo,
    read_entries,
    table_columns,
)
from .entries.targets import align, are_counts, as_numbers, name_of, read_y
from .entries.times import read_times
from .training.links import LinkSet, NonLinkSampler, hash_cells

__all__ = ["ForecastSplit", "sample_negatives", "split_entries", "to_table", "to_tensor"]

Array = NDArray[Any]


def split_entries(X: Any, test_size: float = 0.1, *, random_state: Any = None) -> tuple[Any, Any]:
    """Split the entries at random, where ``train_test_split`` would split the slices.

    Parameters
    ----------
    X : tensor or table
    test_size : float or int, default=0.1
        The share or the number of entries to hold out.
    random_state : int, RandomState, Generator or None, default=None

    Returns
    -------
    train, test : sparse.COO
        Both have the shape of ``X``. A table gives two tables of its own type.

    Examples
    --------
    >>> train, test = split_entries(np.ones((4, 5, 6)), test_size=0.25, random_state=0)
    >>> train.shape, train.nnz, test.nnz
    ((4, 5, 6), 90, 30)
    """
    seed = draw_seed(random_state)
    if not is_tensor(container := as_container(X)):
        train, test = train_test_split(X, test_size=test_size, random_state=seed)
        return train, test
    entries = read_entries(container).observed()
    assert entries.shape is not None
    assert entries.values is not None
    held_out = np.zeros(len(entries), bool)
    places = np.arange(len(entries))
    held_out[train_test_split(places, test_size=test_size, random_state=seed)[1]] = True
    fill = X.fill_value if isinstance(X, sparse.SparseArray) else None
    coords, values = entries.coords, entries.values
    train, test = (
        make_coo(coords[:, part], values[part], entries.shape, fill)
        for part in (~held_out, held_out)
    )
    return train, test


class ForecastSplit(BaseCrossValidator):
    """Cross-validation that always tests on later times than it trains on.

    The distinct times are cut into consecutive blocks. Each fold tests on one block, and trains on
    all before it. Rows may come in any order, and those of one time are never parted.

    Parameters
    ----------
    n_splits : int, default=5
    time_mode : int, str or "auto", default="auto"
        The column of times, as for `NonfatTrajectory`.
    test_size : int, default=None
        The distinct times in a test block. By default, a share of ``1 / (n_splits + 1)``.
    gap : int, default=0
        The distinct times to leave out before each test block.

    Examples
    --------
    >>> X = [[0, 3.5], [1, 1.5], [0, 1.5], [1, 2.5]]
    >>> [(train.tolist(), test.tolist()) for train, test in ForecastSplit(2).split(X)]
    [([1, 2], [3]), ([1, 2, 3], [0])]
    """

    def __init__(
        self,
        n_splits: int = 5,
        *,
        time_mode: int | str = "auto",
        test_size: int | None = None,
        gap: int = 0,
    ) -> None:
        self.n_splits, self.time_mode, self.test_size, self.gap = (
            n_splits,
            time_mode,
            test_size,
            gap,
        )

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        """Return the number of folds."""
        return self.n_splits

    def split(self, X: Any, y: Any = None, groups: Any = None) -> Iterator[tuple[Array, Array]]:
        """Yield the positions of each fold's training and test rows. ``X`` is a table."""
        check_integer("n_splits", self.n_splits, 1)
        check_integer("gap", self.gap, 0)
        if self.test_size is not None:
            check_integer("test_size", self.test_size, 1)
        if is_tensor(X := as_container(X)):
            raise ValueError(
                "scikit-learn splits a tensor by its slices, not by time. Search over "
                "model_selection.to_table(X) instead."
            )
        columns, names = table_columns(X)
        mode = find_time_mode(self.time_mode, columns, names)
        column = read_times(f"Column {names[mode] if names else mode!r}", columns[mode])
        ranks, times = column.ids.factorize(sort=True)
        size = self.test_size or len(times) // (self.n_splits + 1)
        first = len(times) - self.n_splits * size
        if not size or first <= self.gap:
            raise ValueError(
                f"{column.title} has {len(times)} distinct times, too few for {self!r}."
            )
        for start in range(first, len(times), size):
            tested = (start <= ranks) & (ranks < start + size)
            yield np.flatnonzero(ranks < start - self.gap), np.flatnonzero(tested)


def _cells(entries: Entries, ids: list[pd.Index]) -> NDArray[np.int32]:
    """Return each entry's position in each mode's ids, or -1."""
    pairs = zip(ids, entries.columns, strict=True)
    return np.stack([positions(*pair) for pair in pairs], axis=1, dtype=np.int32)


def _sorted_order(cells: Array) -> Array:
    return np.lexsort(cells.T[::-1])


def _frame(cells: Array, ids: list[pd.Index], names: Any) -> pd.DataFrame:
    columns = map(pd.Categorical.from_codes, cells.T, ids, strict=True)
    return pd.DataFrame(dict(zip(names, columns, strict=True)))


def _non_links(
    links: Array, known: Array, sizes: list[int], n: int, modes: tuple[int, ...] | None, seed: int
) -> Array:
    """Return ``n`` distinct cells per link that are not ``known``, or as many as can be found."""
    pools = [np.arange(size) for size in sizes]
    taken, waiting = LinkSet.of(known), links.repeat(n, axis=0)
    found: list[Array] = []
    # Every round but the last serves at least one link, and nearly always most of them.
    while len(waiting):
        sampler = NonLinkSampler(taken, pools, modes or range(len(sizes)))
        drawn, exists = sampler.draw(waiting, 1, seed + len(found))
        cells = drawn[:, 1]
        served = exists[:, 1] & ~pd.Index(hash_cells(cells)).duplicated()
        if not served.any():
            break
        found.append(cells[served])
        taken, waiting = taken.union(cells[served]), waiting[~served]
    if not found:
        raise ValueError("There are no non-links to sample: every cell within reach is a link.")
    if len(waiting):
        warnings.warn(
            f"Found only {len(links) * n - len(waiting)} of {len(links) * n} distinct non-links: "
            "the other cells within reach are links.",
            stacklevel=3,
        )
    return np.concatenate(found)


def _read_links(X: Any) -> Entries:
    entries, values, _ = align(read_entries(X), None, None)
    if values is not None and not are_counts(values):
        raise ValueError(
            "Only links have non-links, but X holds values other than ones or positive counts."
        )
    return entries


def sample_negatives(
    X: Any,
    n_negatives: int = 1,
    *,
    negative_modes: Any = None,
    exclude: Any = None,
    random_state: Any = None,
) -> Any:
    """Sample distinct cells that are not links.

    Parameters
    ----------
    X : tensor or table
        The links.
    n_negatives : int, default=1
        Non-links per link. If too few exist, those found are returned with a warning.
    negative_modes : modes, default=None
        The modes to redraw, uniformly over their ids, while the link's others are kept.
        None redraws all.
    exclude : tensor or table, default=None
        Further links to avoid, such as the training links.
    random_state : int, RandomState, Generator or None, default=None

    Returns
    -------
    sparse.COO, DataFrame or ndarray
        For a tensor, a COO of the same shape that stores a zero at each non-link. For a
        table, a table of the same kind.

    Examples
    --------
    >>> sorted(sample_negatives([[0, 0], [1, 1]], random_state=0).tolist())
    [[0, 1], [1, 0]]
    """
    check_integer("n_negatives", n_negatives, 1)
    entries = _read_links(X)
    ids = [mode_ids(column) for column in entries.columns]
    known = links = _cells(entries, ids)
    if exclude is not None:
        others = read_entries(exclude).observed()
        names = (entries.names, others.names)
        if len(others.columns) != len(ids) or (None not in names and names[0] != names[1]):
            raise ValueError("exclude must have the same modes as X, in the same order.")
        extra = _cells(others, ids)
        known = np.concatenate([links, extra[(extra >= 0).all(axis=1)]])
    modes = find_modes(negative_modes, len(ids), entries.names)
    cells = _non_links(
        links, known, list(map(len, ids)), n_negatives, modes, draw_seed(random_state)
    )
    if entries.shape is not None:
        coords = cells[_sorted_order(cells)].T.astype(np.intp, order="C")
        return make_coo(coords, np.zeros(len(cells)), entries.shape)
    table = _frame(cells, ids, entries.names or range(len(ids)))
    columns = zip(table.columns, entries.columns, strict=True)
    table = table.astype({name: c.ids.dtype for name, c in columns if not c.declared})
    return table.to_numpy() if entries.names is None else table


def to_table(
    X: Any, n_negatives: int = 0, *, random_state: Any = 0
) -> tuple[pd.DataFrame, Array | None]:
    """List a tensor's entries, shuffled, so that cross-validation holds out entries.

    Parameters
    ----------
    X : tensor
    n_negatives : int, default=0
        Non-links to add per link, as `sample_negatives` draws them. String scorers need them.
    random_state : int, RandomState, Generator or None, default=0

    Returns
    -------
    table : DataFrame
        The columns ``mode_0``, ``mode_1``, ..., categorical over each mode's full range.
    y : ndarray or None
        The values. For links, None, or 1 and 0 once non-links are added.

    Examples
    --------
    >>> table, y = to_table(sparse.COO([[0, 1], [2, 0]], [4.0, 5.0], shape=(2, 3)))
    >>> table.shape, sorted(y.tolist())
    ((2, 2), [4.0, 5.0])
    """
    check_integer("n_negatives", n_negatives, 0)
    if not is_tensor(X := as_container(X)):
        raise ValueError("to_table takes a tensor, but X is a table already.")
    entries = _read_links(X) if n_negatives else read_entries(X).observed()
    seed, ids = draw_seed(random_state), [column.ids for column in entries.columns]
    cells, y = _cells(entries, ids), entries.values
    if n_negatives:
        non_links = _non_links(cells, cells, list(map(len, ids)), n_negatives, None, seed)
        y = np.repeat([1, 0], [len(cells), len(non_links)])
        cells = np.concatenate([cells, non_links])
    elif np.all(y == 1):
        y = None
    order = np.random.default_rng(seed).permutation(len(cells))
    table = _frame(cells[order], ids, [f"mode_{mode}" for mode in range(len(ids))])
    return table, None if y is None else y[order]


def to_tensor(table: Any, y: Any = None) -> tuple[Any, list[Array]]:
    """Build a tensor from a table, so that the first column's entities become the samples.

    Parameters
    ----------
    table : DataFrame or array-like of shape (n_entries, n_modes)
    y : array-like of shape (n_entries,), default=None
        The values. With None the rows are links, and a repeated link is stored once. A tensor
        has one value per cell, so with ``y`` a repeated row raises.

    Returns
    -------
    X : sparse.COO
    ids : list of ndarray
        The id at each index of each mode: declared categories, or else the sorted ids.

    Examples
    --------
    >>> X, ids = to_tensor([["bo", "KDD"], ["al", "ICML"], ["bo", "ICML"]])
    >>> X.shape, ids[0].tolist()
    ((2, 2), ['al', 'bo'])
    """
    if is_tensor(table := as_container(table)):
        raise ValueError("to_tensor takes a table, but this is a tensor already.")
    entries, values, _ = align(read_entries(table), None if y is None else read_y(y), None)
    ids = [mode_ids(column) for column in entries.columns]
    cells = _cells(entries, ids)
    order = _sorted_order(cells)
    cells = cells[order]
    repeated = np.append(False, (cells[1:] == cells[:-1]).all(axis=1))
    if values is None:
        cells, values = cells[~repeated], np.ones(len(cells) - repeated.sum())
    elif repeated.any():
        at = int(np.argmax(repeated))
        raise ValueError(
            f"Rows {order[at - 1]} and {order[at]} are the same cell, and a tensor holds one value "
            "per cell. Aggregate repeated rows first, for example with groupby(...).mean(), or "
            "fit the table itself, which keeps them all."
        )
    else:
        values = as_numbers(values, name_of(y), "tensor's")[order]
    tensor = make_coo(cells.T.astype(np.intp, order="C"), values, tuple(map(len, ids)))
    return tensor, [index.to_numpy(copy=True) for index in ids]
