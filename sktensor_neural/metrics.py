"""Metrics of ranking and of uncertainty.

Ranking asks where a model puts held-out entries among all of one mode's ids.
Ties are fair: an entry that ties with other candidates gets the mean over every order of them.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse
from scipy.special import digamma

from .checks import check_choice, check_integer
from .entries.columns import Array
from .entries.queries import distinct_rows
from .entries.targets import align, read_y
from .estimators.fitted import decomposer_of
from .estimators.scoring import observed_values

__all__ = [
    "hits_at_k",
    "interval_coverage",
    "make_ranking_scorer",
    "mean_log_likelihood",
    "mean_reciprocal_rank",
    "ndcg_at_k",
    "rank_entries",
    "ranking_metrics",
    "ranking_metrics_from_scores",
]

_CELLS = 1 << 22  # compared at a time


def _ranks(query: Array, rivals: Array) -> pd.DataFrame:
    best = 1.0 + rivals[:, 0]
    return pd.DataFrame({"query": query, "best": best, "worst": best + rivals[:, 1]})


def _rank(
    estimator: Any, X: Any, y: Any, mode: Any, exclude: Any, spare_targets: bool
) -> pd.DataFrame:
    estimator = decomposer_of(estimator)
    entries, model = estimator._read(X), estimator._fitted.model
    entries, values, _ = align(entries, None if y is None or entries.shape else read_y(y), None)
    kept = np.arange(len(entries))
    if values is not None and model.known is not None:
        labels = observed_values(model, getattr(estimator, "classes_", None), entries, values)
        if labels is not None and not len(kept := np.flatnonzero(labels)):
            raise ValueError(
                "There is nothing to rank: no entry is a link or has a positive label."
            )
    if spare_targets:  # a repeated entry is one relevant id
        kept = kept[distinct_rows(dict(enumerate(entries.take(kept).columns)))[1]]
    counted = estimator._count_rivals(
        entries.take(kept), estimator._mode(mode), exclude, spare_targets
    )
    return _ranks(*counted).set_axis(kept)


def _mean_gain(ranks: pd.DataFrame, total_up_to: Callable[[Array], Array]) -> Array:
    """Return each entry's gain, averaged over its ranks, given the sum of the gains to a rank."""
    ranked = np.isfinite(ranks["best"].to_numpy())
    best, worst = (np.where(ranked, ranks[end], 1) for end in ("best", "worst"))
    return np.asarray(ranked * (total_up_to(worst) - total_up_to(best - 1)) / (worst - best + 1))


def _mean(values: Array) -> float:
    return float(values[0] + np.mean(values - values[0]))  # exact if they are all equal


def _mrr(ranks: pd.DataFrame) -> float:
    means = _mean_gain(ranks, lambda rank: digamma(rank + 1))
    return _mean(np.where(ranks["best"] == ranks["worst"], 1 / ranks["best"], means))


def _hits(ranks: pd.DataFrame, k: int) -> float:
    return _mean(_mean_gain(ranks, partial(np.minimum, k)))


def _ndcg(ranks: pd.DataFrame, k: int) -> float:
    query = ranks["query"].to_numpy()
    k = int(min(k, max(ranks["worst"].replace(np.inf, 1).max(), len(ranks))))
    totals = np.append(0, np.cumsum(1 / np.log2(np.arange(k) + 2)))
    gains = _mean_gain(ranks, lambda rank: totals[np.minimum(rank, k).astype(np.intp)])
    sizes = np.bincount(query)
    asked = sizes > 0
    return _mean(np.bincount(query, gains)[asked] / totals[np.minimum(sizes[asked], k)])


def rank_entries(estimator: Any, X: Any, y: Any = None, *, mode: Any, exclude: Any) -> pd.DataFrame:
    """Rank each entry's id in one mode among all of that mode's ids, given its other ids.

    Parameters
    ----------
    estimator : fitted decomposer, or a search over one
    X : tensor or table
        Held-out entries.
    y : array-like, default=None
        With binary labels, only the positive entries are ranked. Other values are ignored.
    mode : int or str
        The mode to rank: a position or a column name.
    exclude : tensor, table or None
        Known entries that are not to count as rivals, as for ``top_k``. An entry never excludes
        itself, so the *filtered* protocol passes all entries, held-out ones included.

    Returns
    -------
    DataFrame
        Indexed by the entry's position. ``best`` and ``worst`` are its ranks from 1, if it wins
        and if it loses its ties; both are infinite for an id that ``top_k`` could not return.
        Entries that share their other ids share a number in ``query``.
    """
    return _rank(estimator, X, y, mode, exclude, False)


def mean_reciprocal_rank(
    estimator: Any, X: Any, y: Any = None, *, mode: Any, exclude: Any
) -> float:
    """Return the mean over entries of 1 / rank. The parameters are those of `rank_entries`.

    Examples
    --------
    >>> from sktensor_neural import CPDecomposer
    >>> train = [["al", "tea"], ["al", "jam"], ["bo", "tea"], ["bo", "ham"]]
    >>> model = CPDecomposer(random_state=0).fit(train)
    >>> mean_reciprocal_rank(model, [["al", "ham"]], mode=1, exclude=train)
    1.0
    """
    return _mrr(_rank(estimator, X, y, mode, exclude, False))


def hits_at_k(
    estimator: Any, X: Any, y: Any = None, *, mode: Any, exclude: Any, k: int = 10
) -> float:
    """Return the share of the entries that rank in the first ``k``; see `rank_entries`."""
    check_integer("k", k, 1)
    return _hits(_rank(estimator, X, y, mode, exclude, False), k)


def ndcg_at_k(
    estimator: Any, X: Any, y: Any = None, *, mode: Any, exclude: Any, k: int = 10
) -> float:
    """Return the mean over queries of the normalised discounted gain; see `rank_entries`.

    A query's distinct entries in ``X`` are its relevant ids. They share one list, so ``exclude``
    never takes them out of it.
    """
    check_integer("k", k, 1)
    return _ndcg(_rank(estimator, X, y, mode, exclude, True), k)


def ranking_metrics(
    estimator: Any, X: Any, y: Any = None, *, mode: Any, exclude: Any, k: int = 10
) -> dict[str, float]:
    """Return ``mrr``, ``hits`` and ``ndcg``, as the three functions do."""
    check_integer("k", k, 1)
    apart, together = (_rank(estimator, X, y, mode, exclude, spare) for spare in (False, True))
    return {"mrr": _mrr(apart), "hits": _hits(apart, k), "ndcg": _ndcg(together, k)}


def make_ranking_scorer(
    metric: str = "mrr", *, mode: Any, exclude: Any, k: int = 10
) -> Callable[..., Any]:
    """Return a scorer for ``GridSearchCV`` or ``cross_validate`` over a table.

    Parameters
    ----------
    metric : {"mrr", "hits", "ndcg", "all"}, default="mrr"
        With "all" the scorer returns the three, and a search needs ``refit`` to name one.
    mode, exclude, k
        As for `hits_at_k`. A scorer does not see its training fold, so pass the whole table as
        ``exclude``.
    """
    check_choice("metric", metric, ["mrr", "hits", "ndcg", "all"])
    check_integer("k", k, 1)
    if metric == "mrr":
        return partial(mean_reciprocal_rank, mode=mode, exclude=exclude)
    functions: dict[str, Any] = {"hits": hits_at_k, "ndcg": ndcg_at_k, "all": ranking_metrics}
    return partial(functions[metric], mode=mode, exclude=exclude, k=k)


def _as_mask(name: str, mask: Any, shape: tuple[int, ...]) -> Any:
    mask = scipy.sparse.csr_array(mask if scipy.sparse.issparse(mask) else np.asarray(mask)) != 0
    if mask.shape != shape:
        raise ValueError(f"{name} has shape {mask.shape}, but scores has shape {shape}.")
    return mask


def ranking_metrics_from_scores(
    scores: Any, relevant: Any, *, exclude: Any, k: int = 10
) -> dict[str, float]:
    """Return `ranking_metrics` for scores from anywhere, such as a baseline.

    Parameters
    ----------
    scores : array-like of shape (n_queries, n_candidates)
    relevant : array-like or sparse matrix of that shape
        Nonzero at the held-out entries.
    exclude : array-like or sparse matrix of that shape, or None
        Nonzero at the known entries.
    k : int, default=10

    Examples
    --------
    >>> ranking_metrics_from_scores([[3, 2, 1]], [[0, 0, 1]], exclude=[[1, 0, 0]], k=1)
    {'mrr': 0.5, 'hits': 0.0, 'ndcg': 0.0}
    """
    check_integer("k", k, 1)
    scores = np.asarray(scores)
    if scores.ndim != 2 or scores.dtype.kind not in "biuf" or np.isnan(scores).any():
        raise ValueError("scores must be a matrix of numbers without NaN, with a row per query.")
    relevant = _as_mask("relevant", relevant, scores.shape)
    exclude = relevant * 0 if exclude is None else _as_mask("exclude", exclude, scores.shape)
    queries, targets = relevant.nonzero()
    if not len(queries):
        raise ValueError("There is nothing to rank: relevant is all zeros.")
    rivals = np.empty((2, len(queries), 2))
    for start in range(0, len(queries), stride := max(1, _CELLS // scores.shape[1])):
        chunk = slice(start, start + stride)
        rows, own = scores[queries[chunk]], (np.arange(len(queries[chunk])), targets[chunk])
        higher, level = rows > rows[own][:, None], rows == rows[own][:, None]
        level[own] = False
        allowed = exclude[queries[chunk]].toarray() == 0
        for counts, mask in zip(
            rivals, (allowed, allowed | relevant[queries[chunk]].toarray()), strict=True
        ):
            counts[chunk] = np.count_nonzero([higher & mask, level & mask], axis=2).T
    apart, together = (_ranks(queries, counts) for counts in rivals)
    return {"mrr": _mrr(apart), "hits": _hits(apart, k), "ndcg": _ndcg(together, k)}


def _with_uncertainty(estimator: Any) -> Any:
    if not hasattr(estimator := decomposer_of(estimator), "log_likelihood"):
        raise TypeError(
            f"{estimator!r} has no predictive distribution. NonfatTrajectory has one, and so has "
            "TemporalDecomposer with decoder='gp'."
        )
    return estimator


def mean_log_likelihood(estimator: Any, X: Any, y: Any = None) -> float:
    """Return the mean of ``estimator.log_likelihood``. This is a scorer: higher is better.

    Unlike an error, it also rewards intervals of the right width.
    """
    return float(_with_uncertainty(estimator).log_likelihood(X, y).mean())


def interval_coverage(estimator: Any, X: Any, y: Any = None, *, coverage: float = 0.9) -> float:
    """Return the share of the values that lie in ``estimator.predict_interval(X, coverage)``."""
    estimator = _with_uncertainty(estimator)
    entries = estimator._read(X)
    values = entries.values if entries.shape or y is None else read_y(y)
    lower, upper = estimator.predict_interval(X, coverage)
    values = observed_values(estimator._fitted.model, None, entries, values)
    assert values is not None
    if len(values) != len(lower):
        raise ValueError(f"X has {len(lower)} rows, but y has {len(values)}.")
    return float(((lower <= values) & (values <= upper))[~np.isnan(values)].mean())
