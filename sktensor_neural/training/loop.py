"""The one training loop.

With early stopping, a fit has three phases:

1. Search: train at a constant rate on most entries, until the held-out loss has stalled.
2. Anneal: go back to the best state, and train on all entries while the rate falls to 0.
3. Blend: move towards the additive model as far as the held-out entries advised.

Without it, there is only the second phase, from the start.
"""

from dataclasses import replace
from typing import Any, NamedTuple, Self

from numpy.typing import NDArray

from ..entries.targets import Targets
from ..models.likelihoods import Likelihood
from .additive import Additive
from .batches import Batches, Observations, permutation
from .links import Links, LinkSet
from .settings import History, Settings
from .stopping import Trainee, Validation, search

Array = NDArray[Any]


def plan_links(
    targets: Targets,
    likelihood: Likelihood,
    rows: Array,
    pools: list[Array],
    settings: Settings,
    popular: bool,
) -> tuple[LinkSet | None, Links | None, Likelihood]:
    """Return the positive entries, how to draw non-links, and the likelihood that goes with them.

    ``popular`` lets non-links follow popularity, which a model needs biases to make up for.
    """
    compete, n_negatives = targets.loss == "softmax", int(settings.n_negatives)
    if targets.values is not None:
        known = LinkSet.of(rows[targets.values == 1]) if targets.loss == "bernoulli" else None
        return known, None, likelihood
    known = LinkSet.of(rows)
    links = Links.plan(known, rows, pools, n_negatives, settings.negative_modes, popular, compete)
    return known, links, replace(likelihood, group=1 + n_negatives * compete)


class Split(NamedTuple):
    """The entries to search on, all entries, and the difference, if any."""

    batches: Batches
    everything: Batches
    held_out: Observations | None

    @classmethod
    def of(
        cls,
        data: Observations,
        links: Links | None,
        pools: list[Array],
        batch_size: int,
        settings: Settings,
    ) -> Self:
        """Hold out as many entries as the settings ask for."""
        n, shape = len(data.rows), (len(pools) + sum(map(len, pools)), batch_size, settings.seed)
        everything = Batches(data, links, *shape)
        if (
            links
            and not everything.sample(0, 4096).weights.reshape(-1, everything.group)[:, 1:].any()
        ):
            raise ValueError(
                "There are no non-links to learn from: redrawing negative_modes among the ids that "
                "have entries gives only links. If the ones are values, pass loss='gaussian'."
            )
        if not (n_held := settings.count_held_out(n)):
            return cls(everything, everything, None)
        order = permutation(settings.seed, n, 0, n)
        rest = data.take(order[n_held:])
        # Held-out links must be as unknown as future ones. If the sampler avoided them, they
        # could not show the model learning by heart that every unseen cell is a non-link.
        links = links and replace(links, known=LinkSet.of(rest.rows))
        return cls(Batches(rest, links, *shape), everything, data.take(order[:n_held]))


def anneal(trainer: Any, epochs: int, rate: float, history: History) -> None:
    """Run some epochs, while the rate falls to 0."""
    for left in range(epochs, 0, -1):
        history.record(trainer.run_epoch(rate * left / epochs, rate * (left - 1) / epochs))


def run(
    trainer: Trainee, split: Split, additive: Additive | None, settings: Settings
) -> tuple[History, float]:
    """Search and anneal. Return the history, and the share of the scores that blending keeps."""
    history, epochs, share = History(), settings.max_iter, 1.0
    trainer.use(split.batches)
    with history.progress(settings):
        if split.held_out:
            validation = Validation(trainer, split.everything.fixed(split.held_out), additive)
            epochs, share = search(trainer, validation, settings, history)
            trainer.use(split.everything)
        epochs = trainer.plan_annealing(epochs, settings.max_iter - len(history.losses))
        anneal(trainer, epochs, settings.learning_rate, history)
    return history, share
