"""Early stopping: the search for the best state on held-out entries."""

import math
from dataclasses import dataclass
from typing import Any, Protocol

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
_LONG_EPOCH = 10**7  # towards the patience, a longer one counts once per this many entries


class Trainee(Protocol):
    """A model under training, as the loop sees it."""

    likelihood: Likelihood
    batches: Batches

    @property
    def has_converged(self) -> bool:
        """Whether further epochs on these entries would change nothing."""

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

    def state(self) -> Any:
        """Return all that later epochs depend on, as plain values and arrays, without a copy."""

    def resume(self, state: Any) -> None:
        """Undo `state`."""

    def least_epochs(self) -> tuple[float, float]:
        """Return the least length of a search per unit of patience, and of annealing."""

    def stall(self) -> None:
        """Respond to an epoch that did not lower the held-out loss."""

    def end_search(self, validation: Validation, share: float) -> None:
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


def _anneal_length(epoch: int, least: float, max_iter: int) -> int:
    return max(min(max(math.ceil(least), 2), max_iter // 3), round(_ANNEAL_SHARE * epoch), 1)


@dataclass
class Search:
    """The best state so far, and when it came."""

    epoch: int = 0
    improved_at: int = 0
    least_loss: float = math.inf  # the model's own, unblended
    # The rest describes the best state.
    state: Any = None
    criterion: float = math.inf
    found_at: int = 0
    share: float = 1.0  # how far it is trusted
    anneal: int = 0  # how long to anneal from it

    def goes_on(self, trainer: Trainee, settings: Settings) -> bool:
        """Say whether another epoch is worth trying."""
        patience, stalled = settings.n_iter_no_change, self.epoch - self.improved_at
        length = max(trainer.batches.steps * trainer.batches.size / _LONG_EPOCH, 1)
        is_early = self.epoch < trainer.least_epochs()[0] * patience
        has_time = self.epoch + self.anneal < settings.max_iter
        return has_time and not trainer.has_converged and (stalled * length < patience or is_early)

    def run_epoch(
        self, trainer: Trainee, validation: Validation, settings: Settings, history: History
    ) -> None:
        """Train for an epoch, and assess the result."""
        loss = trainer.run_epoch(settings.learning_rate, settings.learning_rate)
        own, share, blended = validation.assess(trainer.scores(validation.rows))
        null, needed = validation.null_loss, 1 - settings.tol
        history.record(loss, 1 - blended / null if null > 0 else 0.0)
        self.epoch += 1
        criterion = blended + _OWN_SHARE * (own - blended)
        if self.state is None or criterion < self.criterion * needed:
            self.improved_at = self.epoch
        if self.state is None or criterion < self.criterion:
            self.state = None  # frees its memory first
            self.state, self.criterion, self.share = trainer.snapshot(), criterion, share
            self.anneal = _anneal_length(self.epoch, trainer.least_epochs()[1], settings.max_iter)
            self.found_at = self.epoch
        elif (self.share and not share) or (
            criterion - self.criterion > _FLEETING * abs(null - self.criterion)
        ):
            # The best state did not last, and annealing must not outlast it. An epoch of that
            # goes half as far as one of these.
            self.anneal = min(self.anneal, 2 * (self.epoch - self.found_at) - 1)
        if own < self.least_loss * needed:
            self.least_loss = own
        else:
            trainer.stall()

    def go_back(self, trainer: Trainee) -> None:
        """Leave the trainer at the best state, if one is kept, and let go of that."""
        if self.state is not None:
            trainer.restore(self.state)
            self.state = None
