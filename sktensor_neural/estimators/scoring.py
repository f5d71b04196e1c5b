"""What ``score`` measures: held-out entries of fitted entities, or of folded-in slices."""

import math
import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
lazy from sklearn.metrics import d2_tweedie_score, r2_score, roc_auc_score

from ..entries.columns import Array, Column
from ..entries.encoding import UNSEEN, Rows, with_cold_rows
from ..entries.reading import Entries
from ..entries.targets import align, are_counts, as_binary, as_numbers, name_of, read_y
from ..training.als.complete import explained
from ..training.batches import Observations
from ..training.fold_in import fold_in
from ..training.links import LinkSet, NonLinkSampler, even_odds, hash_cells
from ..training.model import Model
from .fitted import Fitted, or_cold, warn_if_mostly_unseen

# The rule for non-links is fixed, so that scores compare: every mode is redrawn uniformly, and
# each link gets enough non-links, up to ten, to make about this many.
_NON_LINKS, _SEED = 10_000, 0
_SHUFFLES, _SHUFFLED_ENTRIES = 20, 4000
_NO_VALUES = "Scoring a table needs its values, but y is None."

# From entries of the slices 0 to n - 1, and n, to what scores rows that have them past the table.
SliceScorer = Callable[[Observations, int], Callable[[Rows], Array]]


def observed_values(
    model: Model, classes: Array | None, entries: Entries, values: Array | None, name: str = "y"
) -> Array | None:
    """Convert held-out values as the fitted loss reads them. Links give None."""
    source = name if entries.shape is None else "X"
    if model.likelihood.name == "softmax":
        classes = np.array([0, 1])
    if classes is None:
        if model.unstored_zero and (values is None or (model.known and np.all(values == 1))):
            return None
        if values is None:
            raise ValueError(_NO_VALUES)
        return as_numbers(values, source, model.likelihood.name.replace("rate", "poisson"))
    if values is None or (entries.shape and classes.tolist() == [0, 1] and are_counts(values)):
        return None
    return as_binary(values, classes, source)


def _metric(
    model: Model, scores: Array, values: Array, weights: Array | None, are_links: bool
) -> float:
    likelihood = model.likelihood
    if are_links or likelihood.name in ("bernoulli", "softmax"):
        return float(roc_auc_score(values, scores, sample_weight=weights))
    means = likelihood.mean(likelihood.raw(scores))
    if likelihood.name == "gaussian":
        return float(r2_score(values, means, sample_weight=weights))
    return float(d2_tweedie_score(values, means, sample_weight=weights, power=1))


def _name_unseen(fitted: Fitted, entries: Entries, rows: Rows) -> tuple[Rows, list[Array]]:
    """Number the unseen ids past the table's end, in sorted order, and add them to the pools.

    The pool of times is the entries' own, or a forecast's non-links would mostly lie in the past.
    """
    rows, pools, end = rows.copy(), [], fitted.encoder.n_rows
    for mode, column in enumerate(entries.columns):
        if mode == fitted.encoder.time_mode:
            pools.append(np.unique(rows[:, mode]))
            continue
        unseen = rows[:, mode] == UNSEEN
        codes, ids = column.take(unseen).factorize()
        rows[unseen, mode] = end + ids.argsort().argsort()[codes]
        pools.append(np.append(fitted.encoder.pools[mode], end + np.arange(len(ids))))
        end += len(ids)
    return rows, pools


def _forget_unseen(fitted: Fitted, rows: Rows, but: int | None = None) -> Rows:
    """Undo `_name_unseen`, for cold-start rows."""
    kept = [mode in (but, fitted.encoder.time_mode) for mode in range(rows.shape[1])]
    return with_cold_rows(rows, (rows < fitted.encoder.n_rows) | kept)


def _add_non_links(
    sampler: NonLinkSampler, links: Rows, weights: Array | None
) -> tuple[Rows, Array, Array]:
    n = min(max(_NON_LINKS // len(links), 1), 10)
    cells, found = sampler.draw(links, n, _SEED, hash_cells(links).view(np.int64))
    if not found[:, 1:].any():
        raise ValueError("There are no non-links to score against: every cell is a known link.")
    return cells.reshape(-1, links.shape[1]), *even_odds(found, weights)


def _misfit(model: Model, rows: Rows, targets: Array) -> float:
    scores = model.scores(rows)
    if model.likelihood.name == "softmax":  # an entry has no loss of its own; this is a perplexity
        return float(np.exp(np.clip(-((2 * targets - 1) * scores).mean(), -600, 600)))
    return float(model.likelihood.half_deviance(scores, targets).mean())


def _are_fitted_slices(model: Model, data: Observations) -> bool:
    """Say whether the fitted mode-0 rows explain the entries clearly better than shuffled ones."""
    rng = np.random.default_rng(_SEED)
    data = data.take(rng.permutation(len(data.rows))[:_SHUFFLED_ENTRIES])
    slices, places = np.unique(data.rows[:, 0], return_inverse=True)
    rows, losses = data.rows.copy(), []
    for shuffle in range(1 + _SHUFFLES):
        # Each slice takes the row of the next one round a random cycle, so none keeps its own.
        cycle = rng.permutation(len(slices))
        rows[:, 0] = slices[np.roll(cycle, bool(shuffle))[np.argsort(cycle)]][places]
        losses.append(_misfit(model, rows, data.targets))
    own, shuffled = losses[0], np.array(losses[1:])
    if len(slices) == 1:  # one slice is no fold of a cross-validation
        return True
    # Logs tame the heavy tail of the losses. With few slices, only a large gap can tell.
    logs = np.log(shuffled + 1e-300)
    return bool(np.log(own + 1e-300) < logs.mean() - min(2.5 * logs.std(), np.log(2)))


def _score_entries(
    fitted: Fitted, entries: Entries, rows: Rows, values: Array | None, weights: Array | None
) -> float:
    model = fitted.model
    if are_links := values is None:
        assert model.known is not None
        links, pools = _name_unseen(fitted, entries, rows)
        sampler = NonLinkSampler(model.known.union(links, lasting=False), pools, range(len(pools)))
        rows, values, weights = _add_non_links(sampler, links, weights)
        rows = _forget_unseen(fitted, rows)
    assert values is not None
    return _metric(model, model.scores(or_cold(rows)), values, weights, are_links)


def number_slices(data: Observations) -> tuple[Array, Observations]:
    """Return the slices that have entries, and the entries with those numbered from 0."""
    rows = data.rows.copy()
    slices, rows[:, 0] = np.unique(rows[:, 0], return_inverse=True)
    return slices, Observations(rows, data.targets, data.weights)


def _score_slices(
    fitted: Fitted,
    entries: Entries,
    rows: Rows,
    values: Array | None,
    weights: Array | None,
    fold: SliceScorer,
) -> float:
    """Fold each slice in on half of its entries, chosen by their content, and score the rest."""
    model, n_rows = fitted.model, fitted.encoder.n_rows
    order = np.lexsort((hash_cells(entries.coords.T[:, 1:] + len(entries)), rows[:, 0]))
    _, starts, sizes = np.unique(rows[order, 0], return_index=True, return_counts=True)
    in_first_half = np.arange(len(order)) < np.repeat(starts + sizes // 2, sizes)
    given, scored = order[in_first_half], order[~in_first_half]

    data = model.observe(or_cold(rows), values, weights)
    slices, half = number_slices(data.take(given))
    scores = fold(half, len(slices))

    weights, are_links = None if weights is None else weights[scored], values is None
    if values is None:
        links, pools = _name_unseen(fitted, entries, rows)
        sampler = NonLinkSampler(LinkSet.of(links), pools, range(len(pools)), keep=0)
        rows, values, weights = _add_non_links(sampler, links[scored], weights)
        rows = _forget_unseen(fitted, rows, but=0)
    else:
        rows, values = data.rows[scored], values[scored]
    places = pd.Index(slices).get_indexer(rows[:, 0])
    rows[:, 0] = np.where(places < 0, 0, n_rows + places)
    return _metric(model, scores(rows), values, weights, are_links)


def _score_cells(
    fitted: Fitted, entries: Entries, rows: Rows, values: Array, new_slices: bool
) -> float:
    """Score every cell of a tensor, the unstored ones as zeros. New slices are folded in whole."""
    assert entries.shape is not None
    model, data = fitted.model, fitted.model.observe(rows, values, None)
    whole = (Column("", pd.RangeIndex(size)) for size in entries.shape)
    pools: list[Array] = [fitted.lookup(mode, ids, strict=False) for mode, ids in enumerate(whole)]
    pools = [pool[pool != UNSEEN] for pool in pools]
    if new_slices:
        data = number_slices(data)[1]
        table = np.concatenate([model.table, fold_in(model, fitted.encoder.pools, {0: data})[1]])
        data.rows[:, 0] += len(model.table)
        pools[0], model = np.arange(len(model.table), len(table)), replace(model, table=table)
    return explained(model, pools, data, math.prod(entries.shape))


def score(
    fitted: Fitted,
    classes: Array | None,
    entries: Entries,
    y: Any,
    sample_weight: Any,
    strict: bool,
    fold: SliceScorer,
) -> float:
    """Return ROC AUC, R² or D² on a tensor or a table."""
    source, y = name_of(y), None if y is None or entries.shape else read_y(y)
    entries, values, weights = align(entries, y, sample_weight)
    values = observed_values(fitted.model, classes, entries, values, source)
    if values is None and fitted.model.known is None:
        raise ValueError(_NO_VALUES)
    new_slices = fitted.has_other_slices(entries)
    if (
        entries.shape
        and fitted.encoder.from_tensor
        and fitted.encoder.time_mode != 0
        and not new_slices
    ):
        rows = or_cold(fitted.encode(entries, strict=False))
        new_slices = not _are_fitted_slices(fitted.model, fitted.model.observe(rows, values, None))
        if new_slices:
            warnings.warn(
                "X has the fitted shape, but the fitted mode-0 rows explain it no better than "
                "shuffled ones, as happens when cv=2 cuts a tensor into equal halves. Its slices "
                "were folded in as new entities. To score it as entries of the fitted entities, "
                "pass model_selection.to_table(X).",
                stacklevel=3,
            )
    rows = fitted.encode(entries, strict, first_mode=int(new_slices))
    warn_if_mostly_unseen(entries, rows, least=1)
    if fitted.model.unstored_zero and entries.shape and values is not None:
        return _score_cells(fitted, entries, or_cold(rows), values, new_slices)
    if new_slices:
        return _score_slices(fitted, entries, rows, values, weights, fold)
    return _score_entries(fitted, entries, rows, values, weights)
