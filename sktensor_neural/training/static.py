"""Fit a static model: where it starts, how its prior warms up, and what is done after the loop."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..checks import is_auto
from ..entries.targets import Targets
from ..models.interaction import Interaction
from ..models.likelihoods import LIKELIHOODS
from .additive import fit_additive
from .batches import Observations
from .links import LinkSet
from .loop import Split, plan_links, run
from .model import Model
from .priors import HOTTEST
from .settings import History, Settings
from .start import Snapshot, WarmStart, initial_state
from .stopping import Validation
from .trainer import Trainer, diverged

Array = NDArray[Any]

_RAMP_STEPS = 300
_WARMING = 1.2  # the temperature's rise after an epoch without progress
# The temperatures to reach when nothing is held out. Fresh non-links regularise by themselves.
_BLIND_LINKS, _BLIND_VALUES = 0.1, 0.3
# Against popular non-links, the held-out loss is least within a few epochs: before the prior has
# warmed, and while rare rows are still mostly their random start. A longer, warmer finish ranks
# and embeds better. It lasts this many epochs or steps, whichever is less.
_WARM_FINISH, _FINISH_EPOCHS, _FINISH_STEPS = 0.25, 40, 3000
_STEPS_PER_PATIENCE = 150
_ANNEAL_STEPS, _ANNEAL_EPOCHS = 3000, 10  # either is enough


class _Tempered(Trainer):
    """Raises the prior's temperature when the held-out loss stalls, or else on a schedule."""

    may_drop_biases = False
    _schedule: tuple[float, float] | None = None  # the rise per epoch, and where it ends

    def _warm(self, rise: float, most: float) -> None:
        self.prior.temperature = min(self.prior.temperature * rise, most)

    def run_epoch(self, first_rate: float, last_rate: float) -> float:
        loss = super().run_epoch(first_rate, last_rate)
        if self._schedule:
            self._warm(*self._schedule)
        return loss

    def stall(self) -> None:
        self._warm(_WARMING, HOTTEST)

    def least_epochs(self) -> tuple[float, float]:
        steps = self.batches.steps
        return _STEPS_PER_PATIENCE / steps, min(_ANNEAL_STEPS / steps, _ANNEAL_EPOCHS)

    def plan_annealing(self, epochs: int, most: int) -> int:
        """Schedule the temperature, which reaches its end half way."""
        links, end = self.batches.links, self.prior.temperature
        if not self.steps:
            end = _BLIND_LINKS if links else _BLIND_VALUES
        if links and links.follow_popularity:
            epochs = max(epochs, min(_FINISH_EPOCHS, _FINISH_STEPS // self.batches.steps, most))
            end = max(end, _WARM_FINISH)
        self._schedule = ((end / self.prior.temperature) ** (1 / math.ceil(epochs / 2)), end)
        return epochs

    def end_search(self, validation: Validation, share: float) -> None:
        """Leave the biases out, if the held-out entries are predicted as well without."""
        if not self.may_drop_biases or share < 1:
            return
        rank, scores, state = self.interaction.rank, self.scores(validation.rows), self.snapshot()
        biases = state.table[validation.rows, rank].sum(axis=1)
        if validation.loss(scores - biases + biases.mean()) <= validation.loss(scores):
            state.weights[0] += biases.mean()
            state.table[:, rank] = state.prior.mean[:, rank] = 0
            self.fit_biases = False
            self.restore(state)


def result(trainer: Trainer, settings: Settings) -> Snapshot:
    """Return the parameters as they are to predict."""
    table, weights, prior = trainer.snapshot()
    if not (np.isfinite(table).all() and np.isfinite(weights).all()):
        raise diverged(settings.learning_rate)
    weights[0] += prior.gap
    if links := trainer.batches.links:
        table[:, trainer.interaction.rank] += links.offsets
    return Snapshot(table, weights, prior)


def _finish(trainer: Trainer, known: LinkSet | None, share: float, settings: Settings) -> Model:
    model = Model(
        trainer.interaction,
        trainer.likelihood,
        *result(trainer, settings),
        trainer.evidence.astype(np.float32),
        trainer.weight,
        trainer.epochs,
        known,
        trainer.batches.links,
    )
    if share < 1:
        model = model.blend(fit_additive(model.likelihood, trainer.batches), share)
    return model.with_room(len(model.table))


def train(
    interaction: Interaction,
    targets: Targets,
    rows: Array,
    weights: Array | None,
    pools: list[Array],
    settings: Settings,
    warm: WarmStart | None,
) -> tuple[Model, History]:
    """Fit a model to entries given as rows of a table. ``pools`` lists each mode's rows."""
    values, fit_bias = targets.values, bool(settings.fit_bias)
    likelihood = LIKELIHOODS[targets.loss].for_values(values, weights, centre=fit_bias)
    if warm and warm.model.likelihood.scale:
        likelihood = warm.model.likelihood
    known, links, likelihood = plan_links(targets, likelihood, rows, pools, settings, fit_bias)
    size = settings.batch_size_for(len(rows) * (1 + links.n_negatives if links else 1))
    split = Split.of(
        Observations.of(likelihood, rows, values, weights), links, pools, size, settings
    )

    # Under softmax the offsets of `Links` are the additive model already.
    has_additive = fit_bias and targets.loss != "softmax" and (split.held_out or not links)
    additive = fit_additive(likelihood, split.batches) if has_additive else None
    alpha = None if is_auto(settings.alpha) else float(settings.alpha)
    trainer = _Tempered(
        interaction,
        likelihood,
        initial_state(interaction, split.batches, pools, alpha, fit_bias, additive, warm),
        settings.device,
        fit_bias,
        ramp=1 if warm else min(_RAMP_STEPS, split.batches.steps * settings.max_iter / 4),
        epochs=warm.model.epochs if warm else 0,
    )
    # Popularity ends up in the biases, so a model that draws by it needs them.
    trainer.may_drop_biases = is_auto(settings.fit_bias) and not (links and links.follow_popularity)
    history, share = run(trainer, split, additive, settings)
    return _finish(trainer, known, share, settings), history
