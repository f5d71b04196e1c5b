"""Fit CP by alternating updates: choose among starts, run the loop, and make the model."""

import math
from collections.abc import Callable
from dataclasses import replace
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
from ..additive import LEAST_DISPERSION
from ..batches import Batches, Observations, cold_mean, permutation
from ..links import LinkSet, tally
from ..loop import run
from ..model import Model
from ..priors import HOTTEST, Prior
from ..settings import History, Settings
from ..split import split_off
from ..start import Given
from .complete import CompleteSweeper
from .observed import ObservedSweeper
from .starts import normalized
from .sweeps import Sweeper, spans_of

Array = NDArray[Any]
Starts = Callable[[Likelihood], Given | None]

# Starts race on this many entries per parameter, or all. After the heats, the best with biases and
# the best without go on to the final.
_RACED_PER_PARAMETER, _HEAT_SWEEPS, _FINAL_SWEEPS = 20, 6, 24
_FAR_FROM_ZERO = 1e3  # in spreads; past it, single precision needs an intercept
_BIAS_GAIN = 0.98  # biases must bring the expected loss down to this share


def _check_memory(interaction: CP, rows: Array, pools: list[Array]) -> None:
    require_memory(
        count_rows(pools) * row_width(interaction.rank) * 96 + 4 * rows.size * (len(pools) + 1),
        f"ALS of rank {interaction.rank:,} on {len(rows):,} entries of {count_rows(pools):,} ids",
        "Lower rank, or for observed entries pass solver='adam'.",
    )


def _start(
    interaction: CP, pools: list[Array], given: Given | None, rng: np.random.Generator, level: float
) -> Array:
    """Return a table, whose rows carry the weights. Random rows lie around ``level``."""
    table, rank = aligned_zeros((count_rows(pools), row_width(interaction.rank))), interaction.rank
    rows = table[len(pools) :, :rank]
    if given:
        rows[:] = given.components[len(pools) :]
    elif interaction.non_negative:
        rows[:] = rng.uniform(0.2, 1.6, rows.shape)
    else:
        rows[:] = rng.normal(level, math.sqrt(1 - level**2), rows.shape)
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


def _race(entrants: list[ObservedSweeper], batches: Batches, most_sweeps: int) -> ObservedSweeper:
    """Return the start that promises the least loss on other entries."""
    data, first = batches.data, entrants[0]
    if len(entrants) == 1:
        return first
    if (n := _RACED_PER_PARAMETER * len(first.table) * (first.rank + 1)) < len(data.rows):
        data = data.take(permutation(batches.seed, len(data.rows), 0, n))
    evidence = sum(tally(column, len(first.table), data.weights) for column in data.rows.T)
    shared = (first.group(data), np.asarray(evidence), float(np.sum(evidence)) / len(first.spans))

    def promise(entrant: ObservedSweeper, sweeps: int) -> float:
        entrant.adopt(*shared)
        while entrant.sweeps < min(sweeps, most_sweeps) and not entrant.has_converged:
            entrant.run_epoch()
        return entrant.expected_loss() / (_BIAS_GAIN if entrant.has_biases else 1)

    kinds = [[e for e in entrants if e.has_biases == kind] for kind in (False, True)]
    finalists = [min(kind, key=lambda e: promise(e, _HEAT_SWEEPS)) for kind in kinds if kind]
    return min(finalists, key=lambda e: promise(e, _FINAL_SWEEPS))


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
    for has_biases in kinds:
        for number in range(1 if given else n_init):
            table = _start(interaction, pools, given, rng, 0.7 * (1 - number % 2))
            if given and given.weights is not None and has_biases and len(kinds) > 1:
                table[0, interaction.rank] = table[pools[0], interaction.rank] = origin
            problem = (likelihood, table, spans_of(pools), settings.tol, alpha, has_biases)
            entrants.append(ObservedSweeper(interaction, *problem, 0.0 if has_biases else origin))
    data = Observations.of(likelihood, rows, targets.values, weights)
    with split_off(data, None, pools, len(rows), settings) as split:
        sweeper = _race(entrants, split.batches, settings.max_iter)
        history = run(sweeper, split, None, settings)[0]
    if not sweeper.has_biases:
        sweeper.likelihood = replace(likelihood, offset=0.0)
    return _model(sweeper, interaction, pools, alpha), history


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
    table = _start(
        interaction, pools, starts(likelihood), np.random.default_rng(settings.seed), 0.7
    )
    sweeper = CompleteSweeper(interaction, likelihood, table, spans_of(pools), settings.tol, alpha)
    data = Observations.of(likelihood, rows, targets.values, None)
    settings = replace(settings, early_stopping=False)
    with split_off(data, None, pools, len(rows), settings) as split:
        history = run(sweeper, split, None, settings)[0]
    model = _model(sweeper, interaction, pools, alpha)
    model.table[: len(pools)] = 0  # an id without entries has nothing but zeros
    known = LinkSet.of(rows) if np.all(targets.values == 1) else None
    return replace(model, known=known, unstored_zero=True), history
