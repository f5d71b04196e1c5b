"""The one training loop.

With early stopping, a fit has three phases:

1. Search: train at a constant rate on most entries, until the held-out loss has stalled.
2. Anneal: go back to the best state, and train on all entries while the rate falls to 0.
3. Blend: move towards the additive model as far as the held-out entries advised.

Without it, there is only the second phase, from the start.
"""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from .additive import Additive
from .checkpoint import Checkpoint
from .settings import History, Settings
from .split import Split
from .stopping import Search, Trainee, Validation


def anneal(
    trainer: Any,
    epochs: int,
    rate: float,
    history: History,
    done: int = 0,
    after_epoch: Callable[[], None] = lambda: None,
) -> None:
    """Run what is not ``done`` of some epochs, while the rate falls to 0."""
    for left in range(epochs - done, 0, -1):
        if trainer.has_converged:
            break
        history.record(trainer.run_epoch(rate * left / epochs, rate * (left - 1) / epochs))
        after_epoch()


@dataclass
class _Fit:
    """How far a fit has come. Between epochs, this is all that it needs to go on."""

    trainer: Trainee
    split: Split
    settings: Settings
    history: History
    search: Search
    annealing: int | None = None  # its length, once it has begun

    def identity(self) -> Any:
        data = self.split.everything.data
        return data.rows, data.targets, data.weights, self.trainer.state()

    def state(self) -> Any:
        curves = (self.history.losses, self.history.validation_scores)
        return self.annealing, curves, self.search, self.trainer.state()

    def resume(self, state: Any) -> None:
        self.annealing, curves, search, trainer = state
        self.history.losses, self.history.validation_scores = curves
        self.search = Search(**search)
        if self.annealing is not None:
            self.trainer.use(self.split.everything)
        self.trainer.resume(trainer)

    def run(self, additive: Additive | None, after_epoch: Callable[[], None]) -> None:
        trainer, split, settings, search = self.trainer, self.split, self.settings, self.search
        if self.annealing is None:
            epochs = settings.max_iter
            if split.held_out:
                validation = Validation(trainer, split.everything.fixed(split.held_out), additive)
                while search.goes_on(trainer, settings):
                    search.run_epoch(trainer, validation, settings, self.history)
                    after_epoch()
                search.go_back(trainer)
                trainer.end_search(validation, search.share)
                trainer.use(split.everything)
                epochs = min(search.anneal, settings.max_iter - search.epoch)
            self.annealing = trainer.plan_annealing(epochs, settings.max_iter - search.epoch)
        done = len(self.history.losses) - search.epoch
        anneal(trainer, self.annealing, settings.learning_rate, self.history, done, after_epoch)


def run(
    trainer: Trainee, split: Split, additive: Additive | None, settings: Settings
) -> tuple[History, float]:
    """Search and anneal. Return the history, and the share of the scores that blending keeps."""
    trainer.use(split.batches)
    fit = _Fit(trainer, split, settings, History(), Search())
    checkpoint = Checkpoint(settings, fit.identity)
    if saved := checkpoint.load():
        fit.resume(saved)
    del saved  # as large as the model
    try:
        with fit.history.progress(settings):
            fit.run(additive, lambda: checkpoint.offer(fit.state))
        checkpoint.discard()
    except KeyboardInterrupt:
        if settings.team.size > 1:  # the others may be at another step
            raise
        fit.search.go_back(trainer)
        fit.history.was_interrupted = True
        warnings.warn(
            f"Training was interrupted after {len(fit.history.losses)} epochs. The model is "
            "usable, but unfinished.",
            stacklevel=2,
        )
    return fit.history, fit.search.share
