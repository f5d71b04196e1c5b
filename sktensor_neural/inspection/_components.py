"""How much each component matters, and which entities it stands for."""

from typing import Any

import numpy as np
import pandas as pd

from ..checks import check_choice, check_integer
from ..entries.columns import Array
from ..entries.encoding import Rows
from ..estimators.contributions import ContributionsMixin
from ..estimators.fitted import decomposer_of
from ._entities import per_id, trained_places

_CHUNK = 1 << 14
_CONTEXTS, _LEVELS = 512, 33


def additive_of(estimator: Any) -> Any:
    """Return a fitted decomposer whose score is a sum over components."""
    if not isinstance(estimator := decomposer_of(estimator), ContributionsMixin):
        raise TypeError(
            f"A {type(estimator).__name__} mixes its components, so none can be read alone. "
            "NeATDecomposer and CPDecomposer keep them apart."
        )
    return estimator


def typical_rows(estimator: Any, n: int) -> Rows:
    """Return seeded cells whose ids are drawn independently, each as often as it was trained."""
    rng, evidence = np.random.default_rng(0), estimator._fitted.model.evidence
    pools = estimator._fitted.encoder.pools
    chances = (evidence[pool] / evidence[pool].sum(dtype=np.float64) for pool in pools)
    columns = [
        rng.choice(pool, n, p=p / p.sum(dtype=np.float64))
        for pool, p in zip(pools, chances, strict=True)
    ]
    return np.column_stack(columns)


def terms_at(estimator: Any, contexts: Rows, levels: dict[int, Array]) -> Array:
    """Return the components' terms, ``(points, contexts, rank)``, with some modes' rows replaced.

    ``levels`` maps a mode to its table row at each point.
    """
    table, points = estimator._fitted.model.table, len(next(iter(levels.values())))
    table = np.concatenate([table[contexts.ravel()], *levels.values()], dtype=np.float32)
    rows = np.tile(np.arange(contexts.size, dtype=np.int32).reshape(contexts.shape), (points, 1, 1))
    for i, mode in enumerate(levels):
        rows[:, :, mode] = contexts.size + i * points + np.arange(points)[:, None]
    terms: Array = estimator._terms(table, rows.reshape(-1, contexts.shape[1]))
    return terms.reshape(points, len(contexts), -1)


def component_importance(estimator: Any, X: Any = None) -> pd.DataFrame:
    """Return how much each component moves the score.

    Parameters
    ----------
    estimator : fitted NeATDecomposer or CPDecomposer, or a search over one
    X : tensor or table, default=None
        The entries to measure on. By default, seeded cells whose ids are drawn independently.
        Links all score high, so on links alone the spread understates a component.

    Returns
    -------
    DataFrame
        Indexed by component, the most important first. ``importance`` is the standard deviation
        of the component's term, in the units of the raw score, and ``share`` is its part of the
        sum of those.
    """
    estimator = additive_of(estimator)
    rows = typical_rows(estimator, _CHUNK) if X is None else estimator._rows_to_predict(X)
    if not len(rows):
        raise ValueError("X has no entries to measure on.")
    table = estimator._fitted.model.table
    origin, moments = estimator._terms(table, rows[:1]), np.zeros((2, 1))
    for start in range(0, len(rows), _CHUNK):
        terms = estimator._terms(table, rows[start : start + _CHUNK]) - origin
        moments = moments + np.array([terms.sum(axis=0), np.square(terms).sum(axis=0)]) / len(rows)
    spread = np.sqrt(np.maximum(moments[1] - np.square(moments[0]), 0))
    result = pd.DataFrame({"importance": spread, "share": spread / (spread.sum() or 1)})
    return result.rename_axis("component").sort_values("importance", ascending=False, kind="stable")


def _most_excited(curves: Array, counts: Array) -> Array:
    # A level counts as far as ids reach it, so that one outlier does not orient the component.
    excitement = counts @ np.maximum(curves, 0) ** 2
    return np.asarray(curves[:, np.argsort(excitement)[-_CONTEXTS // 10 :]].mean(axis=1))


def lifts(estimator: Any, mode: int, opposite: bool) -> Array:
    """Return by how much each id raises each component's term, ``(ids, rank)``.

    The term depends on the other modes too. A component is read where it is most excited: in the
    tenth of the contexts that let some id of this mode raise it furthest above the typical id.
    This does not depend on the factors' signs. With ``opposite``, only the contexts count that
    order the ids the other way.
    """
    fitted = estimator._fitted
    table, contexts = fitted.model.table, typical_rows(estimator, _CONTEXTS)
    rows = table[fitted.encoder.pools[mode]]
    levels = np.linspace(rows.min(axis=0), rows.max(axis=0), _LEVELS)
    terms = terms_at(estimator, contexts, {mode: levels})
    # Presenting the levels as embeddings puts them in the order and the units of `factors_`.
    levels, factors = estimator._present(mode, levels), estimator.factors_[mode]
    trained, result = trained_places(estimator, mode), np.empty(factors.shape)
    for r in range(factors.shape[1]):
        order = np.argsort(levels[:, r])
        grid, curves = levels[order, r], terms[order, :, r]
        counts = np.bincount(
            np.searchsorted((grid[1:] + grid[:-1]) / 2, factors[trained, r]), minlength=_LEVELS
        )
        curves = curves - counts @ curves / len(trained)
        curve = _most_excited(curves, counts)
        if opposite:
            curve = _most_excited(curves * ((counts * curve) @ curves < 0), counts)
        result[:, r] = np.interp(factors[:, r], grid, curve)
    return result


def _best(scores: Array, n: int) -> Array:
    """Return the rows of each column's ``n`` largest, ``(columns, n)``, the largest first."""
    best = np.sort(np.argpartition(-scores.T, n - 1)[:, :n])
    order = np.argsort(-np.take_along_axis(scores.T, best, 1), kind="stable")
    return np.take_along_axis(best, order, 1)


def top_places(
    estimator: Any, mode: int, n: int, weighting: str, opposite: bool
) -> tuple[Array, Array]:
    """Return where in ``ids_[mode]`` each component's top ids are, and their scores."""
    check_integer("n", n, 1)
    check_choice("weighting", weighting, ["plain", "idf"])
    trained = trained_places(estimator, mode)
    scores, n = lifts(estimator, mode, opposite)[trained], min(n, len(trained))
    if not scores.any() and not opposite:
        raise ValueError(
            "No component moves the score: held-out entries showed no gain from the interaction, "
            "so the fit kept only the biases. Read biases_, or fit with early_stopping=False."
        )
    best = _best(scores, n)
    if weighting == "idf":
        lists = np.bincount(best.ravel(), minlength=len(scores))
        scores = np.maximum(scores, 0) * np.log((1 + scores.shape[1]) / (1 + lists))[:, None]
        best = _best(scores, n)
    return trained[best], np.take_along_axis(scores.T, best, 1)


def top_entities(
    estimator: Any,
    mode: Any = 0,
    n: int = 10,
    *,
    weighting: str = "plain",
    opposite: bool = False,
    names: Any = None,
) -> pd.DataFrame:
    """List the ids that raise each component's term the most.

    The signs of a factor are arbitrary, and NeAT's networks need not be monotone, so ids are
    ordered by their effect on the score, not by their factor values.

    Parameters
    ----------
    estimator : fitted NeATDecomposer or CPDecomposer, or a search over one
    mode : int or str, default=0
    n : int, default=10
        Ids per component. Those without a training entry are never listed.
    weighting : {"plain", "idf"}, default="plain"
        "idf" favours ids that are special to a component: it multiplies a positive score by
        ``log((1 + rank) / (1 + lists))``, where ``lists`` counts the id's plain top lists.
    opposite : bool, default=False
        A component can hold two patterns, as a product is positive for two positive or two
        negative factors. This lists the weaker one, with scores of 0 if there is none.
    names : array-like, dict or Series, default=None
        A name for each of ``ids_[mode]``, in that order or by id.

    Returns
    -------
    DataFrame
        ``component``, ``rank`` from 1, ``id``, ``name`` if given, ``score`` and ``factor``. The
        plain score is how far the id lifts the term above the average id's, in the units of the
        raw score, where the other modes excite the component most.

    Examples
    --------
    >>> from sktensor_neural import CPDecomposer
    >>> from sktensor_neural.datasets import make_bibliography
    >>> links = make_bibliography(n_authors=100, n_papers=400, random_state=0).frame
    >>> model = CPDecomposer(rank=4, random_state=0).fit(links)
    >>> top_entities(model, "venue", n=3).shape
    (12, 5)
    """
    estimator = additive_of(estimator)
    mode = estimator._mode(mode)
    names = None if names is None else per_id(estimator, mode, names, "names")
    places, scores = top_places(estimator, mode, n, weighting, opposite)
    components, ranks = np.indices(places.shape).reshape(2, -1)
    places = places.ravel()
    return pd.DataFrame(
        {
            "component": components,
            "rank": ranks + 1,
            "id": estimator.ids_[mode][places],
            **({} if names is None else {"name": names[places].tolist()}),
            "score": scores.ravel(),
            "factor": estimator.factors_[mode][places, components],
        }
    )
