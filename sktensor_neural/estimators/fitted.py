"""A model together with its ids: reads what users pass to a fitted estimator."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import wraps
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from ..entries.columns import Array, Column, read_column
from ..entries.encoding import UNSEEN, Encoder, Rows, with_cold_rows
from ..entries.reading import Entries, as_container, count_modes, find_mode, read_entries
from ..entries.times import read_times

# Fewer rows than this are a look-up, in which an unseen id is no sign of a mistake.
_LEAST_ROWS_TO_WARN = 10


@dataclass(frozen=True)
class Fitted:
    """The result of ``fit``."""

    encoder: Encoder
    model: Any  # a `Model` or a `TemporalModel`
    basis: Any = None  # how rows are presented, if `fold_in` has frozen that
    derived: dict[str, Any] = field(default_factory=dict)  # see `per_fit`; never saved

    def read(self, X: Any, owner: str) -> Entries:
        """Read a tensor or table that must have the fitted modes."""
        X = as_container(X)
        if (order := count_modes(X)) != self.encoder.order:
            raise ValueError(
                f"X has {order} features, but {owner} is expecting {self.encoder.order} features "
                "as input: a table's columns, or a tensor's axes, are the modes."
            )
        self.encoder.check_names(tuple(X.columns) if isinstance(X, pd.DataFrame) else None)
        return read_entries(X, self.encoder.time_mode)

    def read_column(self, mode: int, title: str, values: Any) -> Column:
        """Read one mode's column of a table."""
        return (read_times if mode == self.encoder.time_mode else read_column)(title, values)

    def has_other_slices(self, entries: Entries) -> bool:
        """Say whether this is a tensor whose number of slices the model has never had."""
        if entries.shape is None or not self.encoder.from_tensor or self.encoder.time_mode == 0:
            return False
        return not self.encoder.first_size <= entries.shape[0] <= len(self.encoder.maps[0].ids)

    def check_slices(self, entries: Entries) -> None:
        """Refuse a tensor whose slices cannot be the fitted entities."""
        if self.has_other_slices(entries):
            raise ValueError(
                f"X has shape {entries.shape}, but mode 0 was fitted with size "
                f"{len(self.encoder.maps[0].ids)}. To predict for fitted entities, keep the shape, "
                "as split_entries does. For new slices, use transform, score or fold_in."
            )

    def lookup(self, mode: int, column: Column, strict: bool) -> Rows:
        """Return the rows of some ids, or `UNSEEN`, which raises if ``strict``."""
        rows = self.encoder.maps[mode].lookup(column)
        if strict and (unseen := rows == UNSEEN).any():
            row = int(np.argmax(unseen))
            raise ValueError(
                f"{column.title} has the id {column.id_at(row)!r} in row {row}, which has no "
                "training entry. With handle_unknown='ignore' it gets the cold-start embedding."
            )
        return rows

    def encode(self, entries: Entries, strict: bool, first_mode: int = 0) -> Rows:
        """Return ``(entries, modes)`` rows, or `UNSEEN`. Earlier modes keep their indices."""
        rows = np.empty((len(entries), self.encoder.order), np.int32)
        for mode, column in enumerate(entries.columns):
            kept = mode < first_mode
            rows[:, mode] = np.asarray(column.codes) if kept else self.lookup(mode, column, strict)
        return rows


class FittedMixin:
    """What the methods of a fitted estimator share."""

    _fitted: Fitted
    handle_unknown: str

    @property
    def _strict(self) -> bool:
        return self.handle_unknown == "error"

    def _read(self, X: Any) -> Entries:
        check_is_fitted(self)
        return self._fitted.read(X, type(self).__name__)

    def _mode(self, mode: Any) -> int:
        check_is_fitted(self)
        return find_mode(mode, self._fitted.encoder.order, self._fitted.encoder.names, "mode")

    def _entity_mode(self, mode: Any) -> int:
        if (k := self._mode(mode)) == self._fitted.encoder.time_mode:
            raise ValueError(
                f"Mode {mode!r} is the time, which has no entities. Any time can be predicted as "
                "it is, and partial_fit learns from new ones."
            )
        return k

    def _rows_to_predict(self, X: Any) -> Rows:
        return self._encode_to_predict(self._read(X))

    def _encode_to_predict(self, entries: Entries) -> Rows:
        self._fitted.check_slices(entries)
        rows = self._fitted.encode(entries, self._strict)
        warn_if_mostly_unseen(entries, rows, stacklevel=6)
        return or_cold(rows)


def decomposer_of(estimator: Any) -> Any:
    """Return a fitted decomposer, given it or a search that has refitted it."""
    estimator = getattr(estimator, "best_estimator_", estimator)
    if not isinstance(estimator, FittedMixin):
        raise TypeError(
            f"Expected a fitted decomposer or a fitted search over one, but got a "
            f"{type(estimator).__name__}. From a Pipeline, take its step: pipeline[0]."
        )
    check_is_fitted(estimator)
    return estimator


def per_fit[T](compute: Callable[[Any], T]) -> Callable[[Any], T]:
    """Make an estimator's method compute its result on first use, and keep it until a refit."""

    @wraps(compute)
    def cached(estimator: Any) -> Any:
        if "_fitted" not in vars(estimator):
            check_is_fitted(estimator)
        derived = estimator._fitted.derived
        if compute.__name__ not in derived:
            derived[compute.__name__] = compute(estimator)
        return derived[compute.__name__]

    return cached


def or_cold(rows: Rows) -> Rows:
    """Replace `UNSEEN` by each mode's cold-start row."""
    return rows if rows.min(initial=0) != UNSEEN else with_cold_rows(rows, rows != UNSEEN)


def warn_if_mostly_unseen(
    entries: Entries, rows: Array, least: int = _LEAST_ROWS_TO_WARN, stacklevel: int = 4
) -> None:
    """Warn when most entries have an unseen id, which usually comes of how they were split."""
    if len(rows) < least or 2 * np.count_nonzero(unseen := rows == UNSEEN) <= len(rows):
        return
    if (share := unseen.any(axis=1).mean()) > 0.5:
        column = entries.columns[int(np.argmax(unseen.sum(axis=0)))]
        warnings.warn(
            f"{share:.0%} of the rows have an id with no training entry, and get cold-start "
            f"predictions. {column.title} has the most. If the entries are sorted, shuffle the "
            "folds, as in KFold(shuffle=True); if it holds timestamps, bin them.",
            stacklevel=stacklevel,
        )
