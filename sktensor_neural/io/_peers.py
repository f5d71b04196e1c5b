"""Convert CP and Tucker models to and from TensorLy's and pyttb's. Each is imported when used."""

from typing import Any

import numpy as np
import pandas as pd

from ..entries.columns import Array
from ..entries.encoding import Encoder, IdMap
from ..entries.reading import check_order
from ..entries.targets import Targets
from ..estimators.cp import CPDecomposer
from ..estimators.fitted import decomposer_of
from ..estimators.tucker import TuckerDecomposer
from ..kernels.cpu.simd import aligned_zeros
from ..models.interaction import row_width
from ..models.likelihoods import Gaussian
from ..training.model import Model
from ..training.priors import HOTTEST, Prior
from ..training.settings import History

# A converted model does not say how well it fitted. Fold-in takes this share of the variance for
# noise.
_ASSUMED_NOISE = 1e-4


def _kruskal(model: CPDecomposer) -> tuple[Array, list[Array]]:
    """Return weights and factors, with the intercept and each mode's biases as more terms."""
    weights, factors = list(model.weights_), [[factor] for factor in model.factors_]
    terms = [(model.intercept_, -1), *((float(b.any()), k) for k, b in enumerate(model.biases_))]
    for weight, mode in terms:
        if weight:
            weights.append(weight)
            for k, (columns, biases) in enumerate(zip(factors, model.biases_, strict=True)):
                columns.append(biases if k == mode else np.ones(len(biases)))
    return np.array(weights), list(map(np.column_stack, factors))


def _tucker(model: TuckerDecomposer) -> tuple[Array, list[Array]]:
    """Return a core and factors, whose last columns are ones and biases if they are needed."""
    fitted, order = model._fitted.model, len(model.factors_)
    if not (model.intercept_ or any(map(np.any, model.biases_)) or fitted.interaction.norms):
        return model.core_, [factor.copy() for factor in model.factors_]
    core = fitted.interaction.affine_core(fitted.weights[1:].astype(np.float64))
    core = np.pad(core * fitted.likelihood.scale, (0, 1))
    core[(-2,) * order] += model.intercept_
    core[tuple(np.eye(order, dtype=int) - 2)] = 1
    pairs = zip(model.factors_, model.biases_, strict=True)
    return core, [np.column_stack([factor, np.ones(len(factor)), bias]) for factor, bias in pairs]


def _export(model: Any) -> tuple[Array, list[Array]]:
    if isinstance(model := decomposer_of(model), CPDecomposer):
        return _kruskal(model)
    if isinstance(model, TuckerDecomposer):
        return _tucker(model)
    raise TypeError(f"Only CP and Tucker models have a counterpart, not a {type(model).__name__}.")


def _import(core: Any, matrices: Any) -> Any:
    """Return the estimator with these factors, and a core or, if it is 1-D or None, weights."""
    factors = [np.array(matrix, np.float64) for matrix in matrices]
    check_order(order := len(factors), tuple(map(len, factors)))
    ranks = [factor.shape[1] if factor.ndim == 2 else 0 for factor in factors]
    core = np.ones(ranks[0]) if core is None else np.array(core, np.float64)
    is_cp = core.ndim == 1
    if list(core.shape * (order if is_cp else 1)) != ranks:
        shapes = [factor.shape for factor in factors]
        raise ValueError(
            f"Weights or a core of shape {core.shape} do not fit the factors {shapes}."
        )
    if not all(np.isfinite(array).all() for array in (core, *factors)):
        raise ValueError("The decomposition holds NaN or infinite values.")
    model: Any = CPDecomposer(rank=ranks[0]) if is_cp else TuckerDecomposer(rank=tuple(ranks))
    model.set_params(loss="gaussian", fit_bias=False)
    interaction = model._interaction_class(order, **model._interaction_options(order, False))
    table = aligned_zeros((order + sum(map(len, factors)), row_width(interaction.rank)))
    maps, first = [], order
    for mode, factor in enumerate(factors):
        sizes = np.sqrt(np.square(factor).mean(axis=0))
        core = core * sizes.reshape(-1, *[1] * (0 if is_cp else order - 1 - mode))
        rows = np.arange(first, first := first + len(factor), dtype=np.int32)
        table[rows, : len(sizes)] = factor / np.where(sizes > 0, sizes, 1)
        table[mode] = table[rows].mean(axis=0)
        maps.append(IdMap(pd.RangeIndex(len(factor)), rows))
    scale = float(np.linalg.norm(core)) or 1.0
    weights = np.append(0, (core if is_cp else np.moveaxis(core, 0, -2)) / scale).astype(np.float32)
    fisher = np.full(table[:order].shape, 1 / interaction.rank)
    prior = Prior(
        None,
        interaction.rank,
        table[:order].astype(float),
        np.ones(order),
        fisher,
        HOTTEST,
        _ASSUMED_NOISE,
    )
    evidence = np.ones(len(table), np.float32)
    fitted = Model(
        interaction,
        Gaussian(0.0, scale),
        table,
        weights,
        prior,
        evidence,
        float(first),
        0,
        None,
        None,
    )
    encoder = Encoder(tuple(maps), None, True, first, len(factors[0]), [[k] for k in range(order)])
    return model._adopt(encoder, fitted, Targets("gaussian", None), History(), 1.0)


def to_tensorly(model: Any) -> Any:
    """Return a fitted CP or Tucker model as a TensorLy decomposition of its raw score.

    Parameters
    ----------
    model : CPDecomposer or TuckerDecomposer
        The intercept and the biases become further rank-one terms. Rows are in the order of
        ``ids_``.

    Returns
    -------
    CPTensor or TuckerTensor
    """
    import tensorly

    core, factors = _export(model)
    kind = tensorly.cp_tensor.CPTensor if core.ndim == 1 else tensorly.tucker_tensor.TuckerTensor
    return kind((tensorly.tensor(core), list(map(tensorly.tensor, factors))))


def to_pyttb(model: Any) -> Any:
    """Return a fitted CP or Tucker model as a pyttb decomposition of its raw score.

    Parameters
    ----------
    model : CPDecomposer or TuckerDecomposer
        As for `to_tensorly`.

    Returns
    -------
    ktensor or ttensor
    """
    import pyttb

    core, factors = _export(model)
    return (
        pyttb.ktensor(factors, core)
        if core.ndim == 1
        else pyttb.ttensor(pyttb.tensor(core), factors)
    )


def from_tensorly(decomposition: Any) -> Any:
    """Return a fitted estimator that predicts a TensorLy decomposition, in single precision.

    Parameters
    ----------
    decomposition : CPTensor or TuckerTensor
        Or the pair ``(weights, factors)`` or ``(core, factors)``.

    Returns
    -------
    CPDecomposer or TuckerDecomposer
    """
    try:
        core, factors = decomposition
    except TypeError, ValueError:
        kind = type(decomposition).__name__
        raise TypeError(f"Expected a CPTensor or a TuckerTensor, but got a {kind}.") from None
    return _import(core, factors)


def from_pyttb(decomposition: Any) -> Any:
    """Return a fitted estimator that predicts a pyttb decomposition, in single precision.

    Parameters
    ----------
    decomposition : ktensor or ttensor

    Returns
    -------
    CPDecomposer or TuckerDecomposer
    """
    if not hasattr(decomposition, "factor_matrices"):
        raise TypeError(
            f"Expected a ktensor or a ttensor, but got a {type(decomposition).__name__}."
        )
    core = decomposition.core.double() if hasattr(decomposition, "core") else decomposition.weights
    return _import(core, decomposition.factor_matrices)
