"""Which entities are alike, and how alike two fits are."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment
from sklearn.preprocessing import normalize
from sklearn.utils import Bunch

from ..checks import check_choice, check_integer
from ..entries.columns import Array, Column, read_column
from ..entries.encoding import UNSEEN, positions
from ..estimators.fitted import decomposer_of
from ..kernels.cpu import ranking
from ..kernels.cpu.launch import count_parts
from ..training.candidates import chunk_size, tiles_of
from ._entities import per_id, trained_places


def _closest(points: Array, asked: Array, k: int, lengths: Array) -> Array:
    """Return the ``k`` other points with the largest product less half their squared length."""
    tiles = tiles_of(np.column_stack([points, -lengths / 2]))
    best, itself = np.empty((len(asked), k), np.int32), np.arange(len(asked) + 1)
    for start in range(0, len(asked), stride := chunk_size(len(points))):
        chunk, out = slice(start, start + stride), best[start : start + stride]
        terms = points[np.resize(asked[chunk], ranking.whole_teams(len(out)))].astype(np.float32)
        scores = np.empty((len(terms), tiles.size // tiles.shape[1]), np.float32)
        parts = count_parts(scores.size >> 16)
        ranking.products(parts, terms, tiles, scores)
        left_out = (itself[:-1][chunk], itself[1:][chunk], asked.astype(np.int32))
        scratch = np.empty(out.shape, np.float32)
        ranking.pick_best(parts, scores[: len(out)], len(points), *left_out, scratch, out)
    return np.sort(best)


def nearest_neighbors(
    estimator: Any,
    mode: Any = 0,
    ids: Any = None,
    k: int = 10,
    *,
    metric: str = "cosine",
    names: Any = None,
) -> pd.DataFrame:
    """List the ids whose embeddings are closest to those of some ids.

    Embeddings are centred on their mean first. CP's are also scaled by the square root of each
    component's weight, so that idle components do not count.

    Parameters
    ----------
    estimator : fitted decomposer, or a search over one
    mode : int or str, default=0
    ids : one id or array-like, default=None
        By default all that have a training entry. Only those can be asked for, or be neighbours.
    k : int, default=10
        Neighbours per id, which is never its own.
    metric : {"cosine", "euclidean"}, default="cosine"
    names : array-like, dict or Series, default=None
        A name for each of ``ids_[mode]``, in that order or by id.

    Returns
    -------
    DataFrame
        ``id``, ``neighbor`` and ``distance``, the nearest first; with ``names``, also ``name``
        and ``neighbor_name``.
    """
    estimator = decomposer_of(estimator)
    mode = estimator._entity_mode(mode)
    check_integer("k", k, 1)
    check_choice("metric", metric, ["cosine", "euclidean"])
    trained, id_map = trained_places(estimator, mode), estimator._fitted.encoder.maps[mode]
    asked = np.arange(len(trained))
    if ids is not None:
        column = read_column("ids", pd.Series(ids))
        if (unseen := id_map.lookup(column) == UNSEEN).any():
            raise ValueError(
                f"The id {column.id_at(int(np.argmax(unseen)))!r} has no training entry, and so "
                "no embedding of its own. Add it with fold_in."
            )
        asked = np.searchsorted(trained, id_map.places(column))
    if len(trained) < 2:
        raise ValueError("The mode has only one id with a training entry, so it has no neighbour.")
    points, weights = estimator.factors_[mode][trained], getattr(estimator, "weights_", np.ones(1))
    points = (points - points.mean(axis=0)) * (
        np.sqrt(weights / weights.max()) if weights.any() else 1
    )
    points = normalize(points) if metric == "cosine" else points
    lengths = np.square(points).sum(axis=1) * (metric == "euclidean")
    best = _closest(points, asked, min(k, len(points) - 1), lengths)
    distances = np.empty(best.shape)
    for j, column in enumerate(best.T):
        if metric == "cosine":
            distances[:, j] = np.maximum(
                1 - np.einsum("nr,nr->n", points[asked], points[column]), 0
            )
        else:
            distances[:, j] = np.linalg.norm(points[asked] - points[column], axis=1)
    order = np.argsort(distances, kind="stable")
    own, others = (
        trained[asked].repeat(best.shape[1]),
        trained[np.take_along_axis(best, order, 1)].ravel(),
    )
    result = {"id": estimator.ids_[mode][own], "neighbor": estimator.ids_[mode][others]}
    if names is not None:
        names = per_id(estimator, mode, names, "names")
        result |= {"name": names[own].tolist(), "neighbor_name": names[others].tolist()}
    return pd.DataFrame(result | {"distance": np.take_along_axis(distances, order, 1).ravel()})


def _factors(fit: Any) -> tuple[list[Array], list[Column]]:
    """Return each mode's rows that were trained, and their ids."""
    if isinstance(fit, list | tuple):
        factors = [np.asarray(factor, np.float64) for factor in fit]
        if len({factor.shape[1:] for factor in factors}) != 1 or factors[0].ndim != 2:
            raise ValueError("A list of factors needs a matrix per mode, all equally wide.")
        return factors, [Column(f"Mode {k}", pd.RangeIndex(len(f))) for k, f in enumerate(factors)]
    fit = decomposer_of(fit)
    modes = [k for k in range(len(fit.factors_)) if k != fit._fitted.encoder.time_mode]
    places = {mode: trained_places(fit, mode) for mode in modes}
    maps = fit._fitted.encoder.maps
    return (
        [fit.factors_[k][kept] for k, kept in places.items()],
        [Column(f"Mode {k}", maps[k].ids[kept]) for k, kept in places.items()],
    )


def factor_match(first: Any, second: Any, *, center: bool = False) -> Bunch:
    """Pair up the components of two fits, and say how alike they are.

    Two components' congruence is the product over the modes of the absolute cosine between their
    columns, on the ids that both fits trained. Order, scale and signs do not matter.

    Parameters
    ----------
    first, second : fitted decomposer, or list of arrays of shape (n_ids, rank)
        Such as the true factors of a generated tensor. Their ranks may differ.
    center : bool, default=False
        Whether to subtract each column's mean. Do so for NeAT, whose networks absorb any shift.

    Returns
    -------
    Bunch
        ``score`` is the mean congruence of the best one-to-one pairing, from 0 to 1. ``pairs`` is
        a DataFrame of ``first``, ``second`` and ``congruence``, the most alike first.

    Examples
    --------
    >>> factors = list(np.random.default_rng(0).normal(size=(3, 20, 4)))
    >>> round(factor_match(factors, [-2 * factor[:, ::-1] for factor in factors]).score, 6)
    1.0
    """
    (ours, our_ids), (theirs, their_ids) = _factors(first), _factors(second)
    if len(ours) != len(theirs):
        raise ValueError(f"The fits have {len(ours)} and {len(theirs)} modes, and cannot match.")
    congruence = np.ones((ours[0].shape[1], theirs[0].shape[1]))
    for mode, (a, b) in enumerate(zip(ours, theirs, strict=True)):
        places = positions(our_ids[mode].ids, their_ids[mode])
        if not (shared := places >= 0).any():
            raise ValueError(f"The fits have no id of mode {mode} in common.")
        a, b = (
            normalize(f - center * f.mean(axis=0), axis=0) for f in (a[places[shared]], b[shared])
        )
        congruence *= np.minimum(np.abs(a.T @ b), 1)
    i, j = linear_sum_assignment(congruence, maximize=True)
    pairs = pd.DataFrame({"first": i, "second": j, "congruence": congruence[i, j]})
    pairs = pairs.sort_values("congruence", ascending=False, kind="stable", ignore_index=True)
    return Bunch(score=float(congruence[i, j].mean()), pairs=pairs)
