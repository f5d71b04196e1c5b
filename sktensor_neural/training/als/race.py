"""Choose among some starts of ALS, and with that whether to have biases, on a sample.

At exactly the true rank, one fit in twenty ends in a local minimum. So a start's heat has a few
spare components, and then lose the lightest. The best with biases and the best without go on.
"""

import numpy as np

from ...models.cp import CP
from ..additive import LEAST_DISPERSION
from ..batches import Batches, permutation
from ..links import tally
from .observed import ObservedSweeper

_ENTRIES_PER_PARAMETER, _LEAST_ENTRIES = 8, 1 << 15  # a weak component fades on too few
_HEAT, _LAP, _MOST_LAPS = 7, 2, 16  # sweeps, sweeps, laps
_LAPS_TO_CATCH_UP = 6  # the final ends when the gap is this many times its change in a lap
_BIAS_GAIN = 0.98  # biases must bring the expected loss down to this share


def _log_loss_after(sweeps: int, entrant: ObservedSweeper) -> float:
    for _ in range(sweeps):
        entrant.run_epoch()
    # Components can mimic biases, but only by large terms that cancel, which nobody could read.
    energy = entrant.squares[:, : entrant.rank].prod(axis=0).sum() / (1 + entrant.intercept**2)
    handicap = _BIAS_GAIN if entrant.has_biases else _BIAS_GAIN ** (3 * (energy > 2))
    return float(np.log((entrant.expected_loss() + LEAST_DISPERSION) / handicap))


def race(entrants: list[ObservedSweeper], interaction: CP, batches: Batches) -> ObservedSweeper:
    """Return the start that promises the least loss on other entries, at the interaction's rank."""
    data, first = batches.data, entrants[0]
    if len(entrants) == 1 and first.rank == interaction.rank:
        return first
    if (n := max(_ENTRIES_PER_PARAMETER * len(first.table) * first.rank, _LEAST_ENTRIES)) < len(
        data.rows
    ):
        data = data.take(permutation(batches.seed, len(data.rows), 0, n))
    evidence = tally(data.rows, len(first.table), data.weights)
    sample = (first.group(data), evidence, float(evidence.sum()) / len(first.spans))
    for entrant in entrants:
        entrant.adopt(*sample)
        if entrant.has_biases and entrant.rank > interaction.rank:
            entrant.fit_biases()
    finalists = []
    for has_biases in (False, True):
        if heat := [entrant for entrant in entrants if entrant.has_biases == has_biases]:
            finalists.append(min(heat, key=lambda e: _log_loss_after(_HEAT, e)).cut(interaction))
    gap = np.inf
    for _ in range(_MOST_LAPS * (len(finalists) - 1)):
        without, with_biases = (_log_loss_after(_LAP, finalist) for finalist in finalists)
        before, gap = gap, without - with_biases
        if abs(gap) > _LAPS_TO_CATCH_UP * abs(gap - before):
            break
    return finalists[0 if gap <= 0 else -1]
