"""The one training loop.

With early stopping, a fit has three phases:

1. Search: train at a constant rate on most entries, raising the prior's temperature whenever the
   held-out loss fails to fall, until it has stalled.
2. Anneal: go back to the best state, and train on all entries while the rate falls to 0.
3. Blend: move towards the additive model as far as the held-out entries advised.

Without it, there is only the second phase, from the start.
"""

import math
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..checks import is_auto
from ..entries.targets import Targets
from ..models.interaction import Interaction
from ..models.likelihoods import LIKELIHOODS
from .additive import fit_additive
from .batches import Batches, Observations, permutation
from .links import Links, LinkSet
from .model import Model
from .settings import History, Settings
from .start import Snapshot, WarmStart, initial_state
from .stopping import Validation, search
from .trainer import Trainer, diverged

Array = NDArray[Any]

_RAMP_STEPS = 300
# The temperatures to reach when nothing is held out. Fresh non-links regularise by themselves.
_BLIND_LINKS, _BLIND_VALUES = 0.1, 0.3
# Against popular non-links, the held-out loss is least within a few epochs: before the prior has
# warmed, and while rare rows are still mostly their random start. A longer, warmer finish ranks
# and embeds better. It lasts this many epochs or steps, whichever is less.
_WARM_FINISH, _FINISH_EPOCHS, _FINISH_STEPS = 0.25, 40, 3000


def anneal(
    trainer: Trainer, epochs: int, rate: float, temperature: float, history: History
) -> None:
    """Lower the rate to 0. The prior reaches ``temperature`` half way."""
    prior = trainer.prior
    warming = (temperature / prior.temperature) ** (1 / math.ceil(epochs / 2))
    for left in range(epochs, 0, -1):
        history.record(trainer.run_epoch(rate * left / epochs, rate * (left - 1) / epochs))
        prior.temperature = min(prior.temperature * warming, temperature)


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
    n, values, fit_bias = len(rows), targets.values, bool(settings.fit_bias)
    known = links = None
    compete, n_negatives = targets.loss == "softmax", int(settings.n_negatives)
    if targets.loss == "bernoulli" or compete:
        known = LinkSet.of(rows if values is None else rows[values == 1])
        if values is None:
            links = Links.plan(
                known, rows, pools, n_negatives, settings.negative_modes, fit_bias, compete
            )
    likelihood = LIKELIHOODS[targets.loss].for_values(values, weights, centre=fit_bias)
    if warm and warm.model.likelihood.scale:
        likelihood = warm.model.likelihood
    if compete:
        likelihood = replace(likelihood, group=1 + n_negatives)
    data = Observations.of(likelihood, rows, values, weights)

    batches_of = partial(
        Batches,
        n_rows=len(pools) + sum(map(len, pools)),
        batch_size=settings.batch_size_for(n * (1 + links.n_negatives if links else 1)),
        seed=settings.seed,
    )
    n_held = settings.count_held_out(n)
    batches = everything = batches_of(data, links)
    if links and not batches.sample(0, 4096).weights.reshape(-1, batches.group)[:, 1:].any():
        raise ValueError(
            "There are no non-links to learn from: redrawing negative_modes among the ids that "
            "have entries gives only links. If the ones are values, pass loss='gaussian'."
        )

    if n_held:
        order = permutation(settings.seed, n, 0, n)
        rest = data.take(order[n_held:])
        # Held-out links must be as unknown as future ones. If the sampler avoided them, they
        # could not show the model learning by heart that every unseen cell is a non-link.
        batches = batches_of(rest, links and replace(links, known=LinkSet.of(rest.rows)))

    # Under softmax the offsets of `Links` are the additive model already.
    has_additive = fit_bias and not compete and (n_held or not links)
    additive = fit_additive(likelihood, batches) if has_additive else None
    alpha = None if is_auto(settings.alpha) else float(settings.alpha)
    trainer = Trainer(
        interaction,
        likelihood,
        initial_state(interaction, batches, pools, alpha, fit_bias, additive, warm),
        settings.device,
        fit_bias,
        ramp=1 if warm else min(_RAMP_STEPS, batches.steps * settings.max_iter / 4),
        epochs=warm.model.epochs if warm else 0,
    )
    trainer.use(batches)

    history, epochs, share = History(), settings.max_iter, 1.0
    temperature = _BLIND_LINKS if links else _BLIND_VALUES
    with history.progress(settings):
        if n_held:
            validation = Validation(trainer, everything.fixed(data.take(order[:n_held])), additive)
            epochs, share = search(trainer, validation, settings, history)
            trainer.use(everything)
            temperature = trainer.prior.temperature
        if links and links.follow_popularity:
            left = settings.max_iter - len(history.losses)
            epochs = max(epochs, min(_FINISH_EPOCHS, _FINISH_STEPS // everything.steps, left))
            temperature = max(temperature, _WARM_FINISH)
        anneal(trainer, epochs, settings.learning_rate, temperature, history)
    return _finish(trainer, known, share, settings), history
