"""Early stopping: the search for the best state on held-out entries."""

import math
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from ..entries.encoding import with_cold_rows
from ..models.likelihoods import Likelihood
from .additive import Additive, trust
from .batches import Batch, Batches
from .settings import History, Settings

Array = NDArray[Any]

_ANNEAL_SHARE = 0.6  # annealing lasts this share of the epochs up to the best one
# While nothing is trusted every blend is the same, so the model's own loss counts a little.
_OWN_SHARE = 0.05
_FLEETING = 0.2  # losing this share of the gain over a constant ends a state's good run
# The evidence, in nats, that an interaction needs. The best of a hundred epochs of pure noise can
# gain about 4. Links need less: an additive model says little about them, so little is at stake.
_DOUBT, _LINK_DOUBT = 6.0, 2.0


class Trainee(Protocol):
    """A model under training, as the loop sees it."""

    likelihood: Likelihood
    batches: Batches

    def use(self, batches: Batches) -> None:
        """Train on these entries from now on."""

    def run_epoch(self, first_rate: float, last_rate: float) -> float:
        """Train for an epoch, and return its mean loss."""

    def scores(self, rows: Array) -> Array:
        """Return standard scores."""

    def snapshot(self) -> Any:
        """Copy the parameters."""

    def restore(self, snapshot: Any) -> None:
        """Go back to a snapshot."""

    def least_epochs(self) -> tuple[float, float]:
        """Return the least length of a search per unit of patience, and of annealing."""

    def stall(self) -> None:
        """Respond to an epoch that did not lower the held-out loss."""

    def end_search(self, validation: "Validation", share: float) -> None:
        """Look over the best state, which is trusted this far."""

    def plan_annealing(self, epochs: int, most: int) -> int:
        """Prepare to anneal, and return for how long, given what the search advised."""


class Validation:
    """Held-out entries, with non-links that are drawn once."""

    def __init__(self, trainer: Trainee, held_out: Batch, additive: Additive | None) -> None:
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
    state: Any
    share: float
    epoch: int
    anneal: int


def _anneal_length(epoch: int, least: float, max_iter: int) -> int:
    return max(min(max(math.ceil(least), 2), max_iter // 3), round(_ANNEAL_SHARE * epoch), 1)


def search(
    trainer: Trainee, validation: Validation, settings: Settings, history: History
) -> tuple[int, float]:
    """Leave the trainer at its best state. Return the epochs to anneal for, and the trust."""
    rate, patience, needed = settings.learning_rate, settings.n_iter_no_change, 1 - settings.tol
    least_search, least_anneal = trainer.least_epochs()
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
            anneal = _anneal_length(epoch, least_anneal, settings.max_iter)
            best = _Best(criterion, trainer.snapshot(), share, epoch, anneal)
        elif criterion - best.criterion > _FLEETING * abs(validation.null_loss - best.criterion):
            # The best state did not last, and annealing must not outlast it. An epoch of that
            # goes half as far as one of these.
            best = best._replace(anneal=min(best.anneal, 2 * (epoch - best.epoch) - 1))
        if own < best_own * needed:
            best_own = own
        else:
            trainer.stall()
        if epoch - improved_at >= patience and epoch >= least_search * patience:
            break
    trainer.restore(best.state)
    trainer.end_search(validation, best.share)
    return min(best.anneal, settings.max_iter - epoch), best.share
