"""Early stopping: the search for the best state on held-out entries."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..checks import is_auto
from ..entries.encoding import with_cold_rows
from .additive import Additive, trust
from .batches import Batch
from .priors import HOTTEST
from .settings import History, Settings
from .start import Snapshot
from .trainer import Trainer

Array = NDArray[Any]

_WARMING = 1.2  # the temperature's rise after an epoch without progress
_STEPS_PER_PATIENCE = 150
# Annealing lasts this share of the epochs up to the best one, but if possible this many steps.
_ANNEAL_SHARE, _ANNEAL_STEPS = 0.6, 3000
# While nothing is trusted every blend is the same, so the model's own loss counts a little.
_OWN_SHARE = 0.05
_FLEETING = 0.2  # losing this share of the gain over a constant ends a state's good run
# The evidence, in nats, that an interaction needs. The best of a hundred epochs of pure noise can
# gain about 4. Links need less: an additive model says little about them, so little is at stake.
_DOUBT, _LINK_DOUBT = 6.0, 2.0


class Validation:
    """Held-out entries, with non-links that are drawn once."""

    def __init__(self, trainer: Trainer, held_out: Batch, additive: Additive | None) -> None:
        batches, self.likelihood = trainer.batches, trainer.likelihood
        rows, self.targets, self.weights, _ = held_out
        self.rows = with_cold_rows(rows, batches.evidence[rows] > 0)
        self.doubt = _LINK_DOUBT if batches.links else _DOUBT
        self.base = None if additive is None else additive.scores(self.rows)
        constant = self.likelihood.link(float(np.average(self.targets, weights=self.weights)))
        self.null_loss = self.loss(np.full(len(rows), constant))

    def loss(self, scores: Array) -> float:
        """Return the mean loss of some scores."""
        losses = self.likelihood.half_deviance(scores, self.targets)
        return float(np.average(losses, weights=self.weights))

    def assess(self, scores: Array) -> tuple[float, float, float]:
        """Return the loss of some scores, how far to trust them, and the loss of that blend."""
        with np.errstate(over="ignore", invalid="ignore"):
            own = self.loss(scores)
            if self.base is None:
                return own, 1.0, own
            share = trust(
                self.likelihood, self.base, scores, self.targets, self.weights, self.doubt
            )
            return (
                own,
                share,
                own if share == 1 else self.loss(self.base + share * (scores - self.base)),
            )


class _Best(NamedTuple):
    criterion: float
    state: Snapshot
    share: float
    epoch: int
    anneal: int


def _anneal_length(epoch: int, steps_per_epoch: int, max_iter: int) -> int:
    least = min(max(math.ceil(_ANNEAL_STEPS / steps_per_epoch), 2), 10, max_iter // 3)
    return max(least, round(_ANNEAL_SHARE * epoch), 1)


def search(
    trainer: Trainer, validation: Validation, settings: Settings, history: History
) -> tuple[int, float]:
    """Leave the trainer at its best state. Return the epochs to anneal for, and the trust."""
    rate, patience, needed = settings.learning_rate, settings.n_iter_no_change, 1 - settings.tol
    best: _Best | None = None
    best_own, epoch, improved_at = math.inf, 0, 0
    while best is None or epoch + best.anneal < settings.max_iter:
        loss, epoch = trainer.run_epoch(rate, rate), epoch + 1
        own, share, blended = validation.assess(trainer.scores(validation.rows))
        history.record(
            loss, 1 - blended / validation.null_loss if validation.null_loss > 0 else 0.0
        )
        criterion = blended + _OWN_SHARE * (own - blended)
        if best is None or criterion < best.criterion * needed:
            improved_at = epoch
        if best is None or criterion < best.criterion:
            anneal = _anneal_length(epoch, trainer.batches.steps, settings.max_iter)
            best = _Best(criterion, trainer.snapshot(), share, epoch, anneal)
        elif criterion - best.criterion > _FLEETING * abs(validation.null_loss - best.criterion):
            # The best state did not last, and annealing must not outlast it. An epoch of that
            # goes half as far as one of these.
            best = best._replace(anneal=min(best.anneal, 2 * (epoch - best.epoch) - 1))
        if own < best_own * needed:
            best_own = own
        else:
            trainer.prior.temperature = min(trainer.prior.temperature * _WARMING, HOTTEST)
        if epoch - improved_at >= patience and trainer.steps >= _STEPS_PER_PATIENCE * patience:
            break
    trainer.restore(best.state)
    # Popularity ends up in the biases, so a model that draws by it needs them.
    links = trainer.batches.links
    if is_auto(settings.fit_bias) and best.share == 1 and not (links and links.follow_popularity):
        _drop_idle_biases(trainer, validation, best.state)
    return min(best.anneal, settings.max_iter - epoch), best.share


def _drop_idle_biases(trainer: Trainer, validation: Validation, state: Snapshot) -> None:
    """Leave the biases out from now on, if the held-out entries are predicted as well without."""
    rank, scores = trainer.interaction.rank, trainer.scores(validation.rows)
    biases = state.table[validation.rows, rank].sum(axis=1)
    if validation.loss(scores - biases + biases.mean()) <= validation.loss(scores):
        state.weights[0] += biases.mean()
        state.table[:, rank] = state.prior.mean[:, rank] = 0
        trainer.fit_biases = False
        trainer.restore(state)
