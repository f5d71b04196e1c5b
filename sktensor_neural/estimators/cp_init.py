"""CP's parameter ``init``."""

from typing import Any

import numpy as np

from ..checks import refuse
from ..entries.columns import Array
from ..entries.encoding import UNSEEN, Encoder, Rows
from ..entries.targets import Targets
from ..models.cp import CP
from ..models.likelihoods import Likelihood
from ..training.als.starts import from_svd, normalized
from ..training.start import Given, WarmStart

_EXPECTED = "'auto', 'random', 'svd', a list with a matrix per mode, or (weights, such a list)"


def _factors(init: Any) -> list[Array]:
    """Return the given matrices, with any weights in the first."""
    try:
        parts, weights = list(init), None
        if len(parts) == 2 and np.ndim(parts[0]) < 2:
            weights, parts = parts[0], list(parts[1])
        factors = [np.array(part, np.float64) for part in parts]
        factors[0] *= 1 if weights is None else np.asarray(weights)
    except TypeError, ValueError, IndexError:
        refuse("init", init, _EXPECTED)
    if not all(factor.ndim == 2 and np.isfinite(factor).all() for factor in factors):
        refuse("init", init, _EXPECTED + ", of finite numbers")
    return factors


def check_init(init: Any) -> None:
    """Refuse what cannot be a start for any data."""
    if not isinstance(init, str):
        _factors(init)
    elif init not in ("auto", "random", "svd"):
        refuse("init", init, _EXPECTED)


def _as_table(factors: list[Array], interaction: CP, encoder: Encoder) -> Array:
    wanted = [(len(id_map.ids), interaction.rank) for id_map in encoder.maps]
    if (shapes := [factor.shape for factor in factors]) != wanted:
        raise ValueError(f"init has matrices of the shapes {shapes}, but X and rank need {wanted}.")
    if interaction.non_negative and min(factor.min() for factor in factors) < 0:
        raise ValueError("init has negative elements, but the factors are to be non-negative.")
    table = np.zeros((encoder.n_rows, interaction.rank))
    for factor, id_map in zip(factors, encoder.maps, strict=True):
        table[id_map.rows[id_map.rows != UNSEEN]] = factor[id_map.rows != UNSEEN]
    return table


def _from_earlier(warm: WarmStart, interaction: CP, encoder: Encoder) -> Array:
    old, rank = warm.model.unblended, interaction.rank
    table = old.table[warm.sources, :rank].astype(np.float64)
    for mode, pool in enumerate(encoder.pools):
        is_new = warm.sources[pool] == UNSEEN
        table[pool[is_new]] = old.prior.mean[mode, :rank]
    table[encoder.pools[0]] *= old.weights[1:] * old.likelihood.scale
    return table


def starting_factors(
    init: Any,
    interaction: CP,
    encoder: Encoder,
    targets: Targets,
    rows: Rows,
    warm: WarmStart | None,
    seed: int,
    likelihood: Likelihood,
) -> Given | None:
    """Return the components to start from, or None for random ones."""
    if warm:
        table = _from_earlier(warm, interaction, encoder)
    elif not isinstance(init, str):
        table = _as_table(_factors(init), interaction, encoder)
    elif init == "svd" or (init == "auto" and likelihood.name == "rate"):
        values = (
            np.ones(len(rows)) if targets.values is None else likelihood.targets(targets.values)
        )
        return from_svd(interaction, rows, values, encoder.pools, seed)
    else:
        return None
    components, weights = normalized(table, encoder.pools)
    assert weights is not None
    return Given(components, weights / (likelihood.scale or 1))
