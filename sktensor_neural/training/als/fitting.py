"""Fit CP by alternating updates: choose among starts, run the loop, and make the model."""

from collections.abc import Callable
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...checks import is_auto
from ...entries.encoding import count_rows
from ...entries.targets import Targets
from ...kernels.cpu.simd import aligned_zeros
from ...memory import require_memory
from ...models.cp import CP
from ...models.interaction import row_width
from ...models.likelihoods import Gaussian, Likelihood, Rate
from ..additive import LEAST_DISPERSION, fit_additive
from ..batches import Observations, cold_mean
from ..links import LinkSet
from ..loop import run
from ..model import Model
from ..priors import HOTTEST, Prior
from ..settings import History, Settings
from ..split import split_off
from ..start import Given
from .complete import CompleteSweeper
from .observed import ObservedSweeper
from .race import race
from .starts import normalized
from .sweeps import Sweeper, spans_of

Array = NDArray[Any]
Starts = Callable[[Likelihood], Given | None]

_FAR_FROM_ZERO = 1e3  # in spreads; past it, single precision needs an intercept
_PLENTY = 6  # entries per parameter; with fewer, the result is blended with the additive model
_HEAT_SWEEPS = 5
_SPARE = 3  # components that a random start has beyond the rank; see `race`


def _check_memory(interaction: CP, rows: Array, pools: list[Array]) -> None:
    require_memory(
        count_rows(pools) * row_width(interaction.rank) * 96 + 4 * rows.size * (len(pools) + 1),
        f"ALS of rank {interaction.rank:,} on {len(rows):,} entries of {count_rows(pools):,} ids",
        "Lower rank, or for observed entries pass solver='adam'.",
    )


def _start(
    interaction: CP,
    pools: list[Array],
    given: Given | None,
    rng: np.random.Generator,
    is_positive: bool,
) -> Array:
    """Return a table, whose rows carry the weights."""
    table, rank = aligned_zeros((count_rows(pools), row_width(interaction.rank))), interaction.rank
    rows = table[len(pools) :, :rank]
    if given:
        rows[:] = given.components[len(pools) :]
    elif is_positive or interaction.non_negative:
        rows[:] = rng.uniform(0.05, 1.7, rows.shape)
    else:
        # Data far from 0 are found sooner from columns of one sign, and others from centred ones.
        levels = np.resize([0.7, 0], rank)
        rows[:] = rng.normal(levels, np.sqrt(1 - levels**2), rows.shape)
    weights = given.weights if given and given.weights is not None else np.full(rank, 1 / rank)
    rows *= weights ** (1 / len(pools))
    return table


def _model(sweeper: Sweeper, interaction: CP, pools: list[Array], alpha: float | None) -> Model:
    """Move the scales into the weights, and the biases' means into the intercept."""
    table, rank, batches = sweeper.table, interaction.rank, sweeper.batches
    table[:, :rank], weights = normalized(table[:, :rank], pools)
    assert weights is not None
    mean, intercept = np.zeros((len(pools), table.shape[1])), 0.0
    for mode, pool in enumerate(pools):
        intercept += (level := float(table[pool, rank].mean(dtype=np.float64)))
        table[pool, rank] -= level
        mean[mode], table[mode] = (
            table[pool].mean(axis=0),
            cold_mean(table[pool], batches.evidence[pool]),
        )
    fisher = np.zeros_like(mean)
    fisher[:, : rank + 1] = np.append(np.square(weights), 1)
    variances = np.array([table[pool, rank].var(dtype=np.float64) + 1e-6 for pool in pools])
    dispersion = max(2 * min(sweeper.loss, 0.5), LEAST_DISPERSION)
    return Model(
        interaction,
        sweeper.likelihood,
        table,
        np.append(intercept, weights).astype(np.float32),
        Prior(alpha, rank, mean, variances, fisher, HOTTEST, dispersion),
        batches.evidence.astype(np.float32),
        batches.weight,
        sweeper.sweeps,
        None,
        None,
    ).with_room(len(table))


def train_observed(
    interaction: CP,
    targets: Targets,
    rows: Array,
    weights: Array | None,
    pools: list[Array],
    settings: Settings,
    starts: Starts,
    n_init: int,
) -> tuple[Model, History]:
    """Fit real values at the observed entries."""
    _check_memory(interaction, rows, pools)
    likelihood = Gaussian.for_values(targets.values, weights, centre=settings.has_intercept)
    alpha = None if is_auto(settings.alpha) else float(settings.alpha)
    # Without biases there is no intercept either: this constant undoes the centring.
    origin, kinds = float(likelihood.targets(np.zeros(1))[0]), [settings.has_biases]
    if is_auto(settings.fit_bias) and likelihood.scale and abs(origin) < _FAR_FROM_ZERO:
        kinds.append(False)
    given, rng, entrants = starts(likelihood), np.random.default_rng(settings.seed), []
    wider = CP(len(pools), interaction.rank + _SPARE, interaction.non_negative)
    for has_biases, start in product(kinds, [given, *[None] * (n_init - 1)]):
        table = _start(cp := interaction if start else wider, pools, start, rng, is_positive=False)
        if start and start.weights is not None and has_biases and len(kinds) > 1:
            table[0, cp.rank] = table[pools[0], cp.rank] = origin
        problem = (likelihood, table, spans_of(pools), settings.tol, alpha, has_biases)
        entrants.append(ObservedSweeper(cp, *problem, 0.0 if has_biases else origin))
    data = Observations.of(likelihood, rows, targets.values, weights)
    with split_off(data, None, pools, len(rows), settings) as split:
        sweeper = race(entrants, interaction, split.batches)
        is_scarce = len(rows) < _PLENTY * count_rows(pools) * interaction.rank
        may_blend = is_scarce and settings.has_biases and split.held_out
        additive = fit_additive(likelihood, split.batches) if may_blend else None
        history, share = run(sweeper, split, additive, settings)
        model = _model(sweeper, interaction, pools, alpha)
        if share < 1:
            model.weights[0] += sweeper.intercept
            model = model.blend(fit_additive(likelihood, split.everything), share)
        elif not sweeper.has_biases:
            model = replace(model, likelihood=replace(likelihood, offset=0.0))
    return model, history


def train_complete(
    interaction: CP,
    targets: Targets,
    rows: Array,
    pools: list[Array],
    settings: Settings,
    starts: Starts,
) -> tuple[Model, History]:
    """Fit every cell, given the distinct ones that are stored."""
    _check_memory(interaction, rows, pools)
    likelihood = (Rate if targets.loss == "poisson" else Gaussian).for_values(
        targets.values, None, False
    )
    alpha = None if is_auto(settings.alpha) else float(settings.alpha)
    given, rng, rank = starts(likelihood), np.random.default_rng(settings.seed), interaction.rank
    data = Observations.of(likelihood, rows, targets.values, None)
    settings = replace(settings, early_stopping=False)

    def solver(cp: CP, start: Given | None) -> CompleteSweeper:
        table = _start(cp, pools, start, rng, is_positive=True)
        return CompleteSweeper(cp, likelihood, table, spans_of(pools), settings.tol, alpha)

    with split_off(data, None, pools, len(rows), settings) as split:
        if not given and targets.loss == "gaussian":
            # A component settles on some block of a sparse tensor, and stays there. So start more
            # than are wanted, and keep those that found the most.
            heat = solver(CP(len(pools), rank + max(rank // 2, 1), interaction.non_negative), None)
            heat.use(split.batches)
            for _ in range(_HEAT_SWEEPS):
                heat.run_epoch()
            components, weights = normalized(heat.table[:, : heat.rank], pools)
            assert weights is not None
            kept = np.argsort(-weights, kind="stable")[:rank]
            given = Given(components[:, kept], weights[kept])
        history = run(sweeper := solver(interaction, given), split, None, settings)[0]
    model = _model(sweeper, interaction, pools, alpha)
    model.table[: len(pools)] = 0  # an id without entries has nothing but zeros
    known = LinkSet.of(rows) if np.all(targets.values == 1) else None
    return replace(model, known=known, unstored_zero=True), history
