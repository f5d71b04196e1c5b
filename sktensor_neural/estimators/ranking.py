"""``top_k``, and the ranks that `metrics` summarises."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ..checks import check_integer
from ..entries.columns import Array, Column
from ..entries.encoding import UNSEEN, Rows
from ..entries.queries import Columns, Exclusions, distinct_rows, read_exclude, read_queries
from ..entries.reading import Entries
from ..kernels.cpu import ranking
from ..kernels.cpu.launch import count_parts
from ..training.candidates import chunk_size
from .fitted import FittedMixin, or_cold, warn_if_mostly_unseen

_GRAIN = 1 << 16  # scores per thread below which starting one costs more than it saves


class _Candidates(NamedTuple):
    """The ids of a mode that may be ranked."""

    places: Array  # in ``ids_``
    numbers: Array  # for each place, its candidate or -1; and a last -1, which place -1 finds
    rows: Rows
    score: Any  # see `training.candidates`


class RankingMixin(FittedMixin):
    """Ranks one mode's ids. The model's ``candidate_scorer`` and ``scores`` do the arithmetic."""

    def _candidates(self, mode: int) -> _Candidates:
        fitted, key = self._fitted, f"candidates {mode} {self._strict}"
        if key not in fitted.derived:
            rows = fitted.encoder.maps[mode].rows
            places = np.flatnonzero(rows != UNSEEN) if self._strict else np.arange(len(rows))
            numbers = np.full(len(rows) + 1, -1, np.int32)
            numbers[places] = np.arange(len(places))
            rows = np.where(rows == UNSEEN, np.int32(mode), rows)[places]
            score = fitted.model.candidate_scorer(mode, rows)
            fitted.derived[key] = _Candidates(places, numbers, rows, score)
        candidates: _Candidates = fitted.derived[key]
        return candidates

    def _numbers(self, mode: int, column: Column) -> Array:
        """Return each id's number among the candidates, or -1."""
        return self._candidates(mode).numbers.take(self._fitted.encoder.maps[mode].places(column))

    def _query_rows(self, queries: Columns) -> Rows:
        """Return rows for every mode; the one to rank gets row 0."""
        fitted, columns = self._fitted, tuple(queries.values())
        rows = np.zeros((len(columns[0]), fitted.encoder.order), np.int32)
        for mode, column in queries.items():
            rows[:, mode] = fitted.lookup(mode, column, self._strict)
        warn_if_mostly_unseen(Entries(columns), rows[:, list(queries)])
        return or_cold(rows)

    def _exclusions(self, exclude: Any, queries: Columns, mode: int) -> Exclusions:
        if exclude is None:
            return Exclusions.none(len(next(iter(queries.values()))))
        known = read_exclude(exclude, self._fitted.encoder, mode, self._fitted.read_column)
        return Exclusions.match(queries, known, self._numbers(mode, known.pop(mode)))

    def _scored(
        self, mode: int, rows: Rows, exclusions: Exclusions
    ) -> Iterator[tuple[slice, tuple[Any, ...]]]:
        """Yield a few queries at a time, and the first arguments of a ranking kernel for them."""
        candidates = self._candidates(mode)
        n = len(candidates.rows)
        for start in range(0, len(rows), stride := chunk_size(n)):
            chunk = slice(start, start + stride)
            scores = candidates.score(rows[chunk])
            if not self._fitted.model.likelihood.scale:  # fitted on a constant
                scores[:] = 0
            left_out = (exclusions.firsts[chunk], exclusions.lasts[chunk], exclusions.candidates)
            yield chunk, (count_parts(scores.size // _GRAIN), scores, n, *left_out)

    def top_k(
        self, queries: Any, mode: int | str, k: int = 10, exclude: Any = None
    ) -> pd.DataFrame:
        """Return the best-scored ids of one mode, for each query.

        The candidates are ``ids_[mode]``; with ``handle_unknown="error"``, only those that have a
        training entry. A tie goes to the earlier one.

        Parameters
        ----------
        queries : table
            A column of ids for each of the other modes, in their order or by their names. If
            there is only one other mode, a list of its ids will do.
        mode : int or str
            The mode to rank: a position or a column name.
        k : int, default=10
            A query gets fewer only if fewer are left.
        exclude : tensor or table, default=None
            Known entries, which are not returned. A DataFrame with fewer columns matches on those
            it has: with ``user`` and ``movie``, a user's movies are left out on every day.

        Returns
        -------
        DataFrame
            ``query`` is the row number in ``queries``, ``id`` the candidate, and ``score`` its
            raw score: a logit, a mean or a log rate. Each query's rows come best first.
        """
        mode, fitted = self._mode(mode), self._fitted
        check_integer("k", k, 1)
        columns = read_queries(queries, fitted.encoder, mode, fitted.read_column)
        rows, exclusions = self._query_rows(columns), self._exclusions(exclude, columns, mode)
        candidates = self._candidates(mode)
        best = np.empty((len(rows), min(k, len(candidates.rows))), np.int32)
        scores = np.empty(best.shape)
        for chunk, arguments in self._scored(mode, rows, exclusions):
            ranking.pick_best(*arguments, np.empty(best[chunk].shape, np.float32), best[chunk])
        # The winners are scored again as `predict` scores them, which settles their order.
        for start in range(0, len(rows), stride := max(1, _GRAIN // best.shape[1])):
            chunk = slice(start, start + stride)
            chosen, cells = np.sort(best[chunk]), rows[chunk].repeat(best.shape[1], axis=0)
            cells[:, mode] = candidates.rows.take(chosen.ravel())
            raw = fitted.model.likelihood.raw(fitted.model.scores(cells)).reshape(chosen.shape)
            order = np.argsort(-raw, kind="stable")
            best[chunk], scores[chunk] = (np.take_along_axis(a, order, 1) for a in (chosen, raw))
        found = best >= 0
        result = {
            "query": np.arange(len(rows)).repeat(found.sum(axis=1)),
            "id": fitted.encoder.maps[mode].ids.take(candidates.places[best[found]]),
            "score": scores[found],
        }
        return pd.DataFrame(result, copy=False)

    def _count_rivals(
        self, entries: Entries, mode: int, exclude: Any, spare_targets: bool
    ) -> tuple[Array, Array]:
        """Return each entry's query, and how many candidates score higher and as high.

        An id that is no candidate has infinitely many above it. With ``spare_targets``, the
        entries of one query are rivals even if ``exclude`` lists them.
        """
        self._fitted.check_slices(entries)
        columns = dict(enumerate(entries.columns))
        targets = self._numbers(mode, columns.pop(mode))
        query, examples = distinct_rows(columns)
        columns = {k: column.take(examples) for k, column in columns.items()}
        rows, exclusions = self._query_rows(columns), self._exclusions(exclude, columns, mode)
        order = np.flatnonzero(targets >= 0)
        order = order[np.argsort(query[order], kind="stable")]
        bounds = np.searchsorted(query[order], np.arange(len(rows) + 1))
        own, counts = np.empty(len(order), np.float32), np.empty((len(order), 2), np.int64)
        wanted = (targets[order], spare_targets, own, counts)
        for chunk, arguments in self._scored(mode, rows, exclusions):
            ranking.count_rivals(*arguments, bounds[chunk.start : chunk.stop + 1], *wanted)
        rivals = np.tile([np.inf, 0], (len(entries), 1))
        rivals[order] = counts
        return query, rivals
