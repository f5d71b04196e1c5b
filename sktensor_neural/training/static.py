"""Fit a static model: where it starts, how its prior warms up, and what is done after the loop."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..checks import is_auto
from ..entries.encoding import count_rows
from ..entries.targets import Targets
from ..memory import require_memory
from ..models.interaction import Interaction, row_width
from ..models.likelihoods import LIKELIHOODS, Likelihood
from .additive import fit_additive
from .batches import Observations
from .links import LinkSet
from .loop import run
from .model import Model
from .priors import HOTTEST
from .settings import History, Settings, batch_size_for
from .split import plan_links, split_off
from .start import Given, Snapshot, WarmStart, initial_state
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
_SHARED_VALUES = 1 << 16  # per process, to agree on the units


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

    def state(self) -> dict[str, Any]:
        return super().state() | {"warming": self._schedule}

    def resume(self, state: dict[str, Any]) -> None:
        super().resume(state)
        self._schedule = state["warming"]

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
        rank, scores, state = self.interaction.rank, self.scores(validation.rows), self.parameters()
        biases = state.table[validation.rows, rank].sum(axis=1)
        if validation.loss(scores - biases + biases.mean()) <= validation.loss(scores):
            state.weights[0] += biases.mean()
            state.table[:, rank] = state.prior.mean[:, rank] = 0
            self.fit_biases = False
            self.restore(state)


def result(trainer: Trainer, settings: Settings) -> Snapshot:
    """Return the parameters as they are to predict. The trainer must not be used again."""
    table, weights, prior = trainer.parameters()
    if not (np.isfinite(table.sum(dtype=np.float64)) and np.isfinite(weights).all()):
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
    batches = trainer.batches
    vars(trainer).clear()  # frees the moments
    if share < 1:
        model = model.blend(fit_additive(model.likelihood, batches), share)
    return model.with_room(len(model.table))


def _check_memory(
    interaction: Interaction, n_rows: int, n_entries: int, batch_size: int, n_processes: int
) -> None:
    """Count the table, its moments and a snapshot; the entries' arrays; and one batch's."""
    width, order = row_width(interaction.rank), interaction.order
    needed = (
        n_rows * (16 * width + 100) + 16 * n_entries + 8 * batch_size * order * width * n_processes
    )
    require_memory(
        needed,
        f"Fitting {n_rows - order:,} ids with {interaction.rank:,} columns each, in batches of "
        f"{batch_size:,},",
        "Lower rank or batch_size, or drop the rarest ids.",
    )


def standard_units(
    loss: str, values: Array | None, weights: Array | None, settings: Settings
) -> Likelihood:
    """Return the likelihood, with the same units in every process."""
    if values is not None and settings.team.size > 1:
        spaced = np.arange(0, len(values), -(-len(values) // _SHARED_VALUES))
        some = np.union1d(spaced, [values.argmin(), values.argmax()])
        values = settings.team.join(values[some])
        weights = None if weights is None else settings.team.join(weights[some])
    return LIKELIHOODS[loss].for_values(values, weights, centre=settings.has_intercept)


def train(
    interaction: Interaction,
    targets: Targets,
    rows: Array,
    weights: Array | None,
    pools: list[Array],
    settings: Settings,
    warm: WarmStart | None,
    given: Callable[[Likelihood], Given | None] = lambda likelihood: None,
) -> tuple[Model, History]:
    """Fit a model to entries given as rows of a table. ``pools`` lists each mode's rows."""
    values, has_biases, team = targets.values, settings.has_biases, settings.team
    n_entries = max(team.gather(len(rows))) * (1 + settings.n_negatives * (values is None))
    size = batch_size_for(settings.batch_size, n_entries)
    _check_memory(interaction, count_rows(pools), len(rows), min(size, n_entries), team.size)
    likelihood = standard_units(targets.loss, values, weights, settings)
    if warm and warm.model.likelihood.scale:
        likelihood = warm.model.likelihood
    start = None if warm else given(likelihood)
    known, links, likelihood = plan_links(targets, likelihood, rows, pools, settings, has_biases)
    data = Observations.of(likelihood, rows, values, weights)
    with split_off(data, links, pools, size, settings) as split:
        # Under softmax the offsets of `Links` are the additive model already.
        has_additive = has_biases and targets.loss != "softmax" and (split.held_out or not links)
        additive = fit_additive(likelihood, split.batches) if has_additive else None
        alpha = None if is_auto(settings.alpha) else float(settings.alpha)
        trainer = _Tempered(
            interaction,
            likelihood,
            initial_state(
                interaction,
                likelihood,
                split.batches,
                pools,
                alpha,
                settings,
                additive,
                warm,
                start,
            ),
            settings,
            ramp=1 if warm else min(_RAMP_STEPS, split.batches.steps * settings.max_iter / 4),
            epochs=warm.model.epochs if warm else 0,
        )
        # Popularity ends up in the biases, so a model that draws by it needs them.
        is_free = not (links and links.follow_popularity)
        trainer.may_drop_biases = is_auto(settings.fit_bias) and is_free
        history, share = run(trainer, split, additive, settings)
        return _finish(trainer, known, share, settings), history
