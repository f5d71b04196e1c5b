"""The additive model: an intercept and a bias per id, with learned ridge penalties.

It is where a fit starts, and what it falls back on where the interaction does not help.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..models.likelihoods import Likelihood
from .batches import Batches, cold_mean, permutation

Array = NDArray[Any]

_MAX_SWEEPS = 20
_TOLERANCE = 5e-4
_ENOUGH_ENTRIES, _ENOUGH_PER_ROW = 1 << 22, 6  # past both, a sample is fitted
# The hyper-prior: each mode counts one more id, whose bias has this variance.
START_VARIANCE = 0.1
LEAST_DISPERSION = 1e-14  # the square of float32's resolution
# Annealing removes the jitter that makes the best fraction fall just short of 1.
_NEARLY_ALL = 0.95


@dataclass
class Additive:
    """A fitted additive model, in standard units."""

    intercept: float
    biases: Array  # one per table row
    variances: Array  # of each mode's prior
    dispersion: float

    def scores(self, rows: Array) -> Array:
        """Return the score of each entry."""
        return np.asarray(self.intercept + sum(self.biases.take(column) for column in rows.T))


def fit_additive(likelihood: Likelihood, batches: Batches) -> Additive:
    """Fit by Newton steps on one mode at a time, and the priors by MacKay's evidence updates."""
    pools, n_rows, team, data = batches.pools, len(batches.evidence), batches.team, batches.data
    most = max(_ENOUGH_ENTRIES, _ENOUGH_PER_ROW * n_rows) // batches.group
    if len(data.rows) > most:
        data = data.take(permutation(batches.seed, len(data.rows), 0, most))
    rows, targets, weights, _ = batches.fixed(data)
    columns = np.ascontiguousarray(rows.T, np.intp)
    targets, weights = targets.astype(np.float64), weights.astype(np.float64)
    total = team.sum(weights.sum())
    intercept = likelihood.link(float(team.sum((weights * targets).sum()) / total))
    model = Additive(intercept, np.zeros(n_rows), np.full(len(columns), START_VARIANCE), 1.0)
    scores = np.full(len(targets), intercept)
    # Quadratic losses need no damping; elsewhere a Newton step from far away overshoots.
    reach = np.inf if likelihood.name == "gaussian" else 1.0
    previous = np.inf
    for _ in range(_MAX_SWEEPS):
        freedom = 1.0
        for modes in batches.sharing:
            mode, pool, means = modes[0], pools[modes[0]], likelihood.mean(scores)
            slope, bend = (
                team.sum(sum(np.bincount(columns[k], terms, pool[-1] + 1)[pool] for k in modes))
                for terms in (weights * (means - targets), weights * likelihood.curvature(means))
            )
            ridge, old = model.dispersion / model.variances[mode], model.biases[pool]
            determined = bend / (bend + ridge)
            # The intercept moves with the biases; one after the other, they converge slowly.
            shift = (slope * (determined - 1) + ridge * old * determined).sum()
            shift = np.clip(shift / (ridge * determined.sum() + 1e-300), -reach, reach)
            step = np.clip(-(slope + bend * shift + ridge * old) / (bend + ridge), -reach, reach)
            # Where modes share rows, an entry's biases all move at once, so each does its share.
            change, step = np.zeros(pool[-1] + 1), step / len(modes)
            change[pool] = step + shift / len(modes)
            for k in modes:
                scores += change.take(columns[k])
            model.biases[pool] += step
            model.intercept += float(shift)
            squares = np.square(old + step).sum()
            model.variances[modes] = (squares + START_VARIANCE * model.dispersion) / (
                determined.sum() + 1
            )
            freedom += determined.sum()
        loss = 2 * float(team.sum((weights * likelihood.half_deviance(scores, targets)).sum()))
        if likelihood.has_dispersion:
            model.dispersion = max(loss / max(total - freedom, total / 10), LEAST_DISPERSION)
        if abs(previous - loss) <= _TOLERANCE * loss:
            break
        previous = loss
    for mode, pool in enumerate(pools):
        model.biases[mode] = cold_mean(model.biases[pool], batches.evidence[pool])
    return model


def trust(
    likelihood: Likelihood, base: Array, full: Array, targets: Array, weights: Array, doubt: float
) -> float:
    """Return how far to go from the ``base`` scores towards the ``full`` ones, from 0 to 1.

    This is the best fraction on held-out entries, shrunk as the evidence nears ``doubt``, so that
    a lucky few cannot vouch for a model that has learned noise.
    """
    gap, fraction = full - base, 1.0
    for _ in range(1 if likelihood.name == "gaussian" else 8):
        means = likelihood.mean(base + fraction * gap)
        slopes = weights * (means - targets) * gap
        bend = (weights * likelihood.curvature(means) * gap**2).sum() + 1e-300
        step = slopes.sum() / bend
        fraction, before = float(np.clip(fraction - step, 0, 1.5)), fraction
        if abs(fraction - before) < 0.02:
            break
    if not fraction > 0:  # or NaN
        return 0.0
    # The evidence for it is the fall in loss, in nats.
    before = float((weights * likelihood.half_deviance(base, targets)).sum())
    after = (weights * likelihood.half_deviance(base + fraction * gap, targets)).sum()
    evidence = before - after
    if likelihood.has_dispersion:
        evidence = weights.sum() / 2 * np.log((before + 1e-300) / (after + 1e-300))
    # Uneven weights make for fewer entries than they add up to (Kish's effective sample size).
    evidence *= min(1, weights.sum() / np.square(weights, dtype=np.float64).sum())
    if not evidence > doubt:
        return 0.0
    return float(min(fraction * (1 - (doubt / evidence) ** 2) / _NEARLY_ALL, 1))
