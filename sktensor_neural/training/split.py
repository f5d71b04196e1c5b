"""Prepare the entries for the loop: the plan for non-links, and the entries to hold out."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..entries.encoding import count_rows, sharing_groups
from ..entries.targets import Targets
from ..models.likelihoods import Likelihood
from .batches import Batches, Observations, permutation
from .links import Links, LinkSet
from .settings import Settings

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

    ``popular`` lets non-links follow popularity, which a model needs biases to make up for. For
    links the set is still empty: `split_off` fills it.
    """
    compete, n_negatives, team = targets.loss == "softmax", int(settings.n_negatives), settings.team
    if targets.values is not None:
        is_binary = targets.loss == "bernoulli"
        known = LinkSet.of(team.join(rows[targets.values == 1])) if is_binary else None
        return known, None, likelihood
    known, modes = LinkSet(team.sum(len(rows))), settings.negative_modes
    links = Links.plan(known, rows, pools, n_negatives, modes, popular, compete, team)
    return known, links, replace(likelihood, group=1 + n_negatives * compete)


class Split(NamedTuple):
    """The entries to search on, all entries, and the difference, if any."""

    batches: Batches
    everything: Batches
    held_out: Observations | None


def _check_non_links(batches: Batches) -> None:
    if not batches.sample(0, 4096).weights.reshape(-1, batches.group)[:, 1:].any():
        raise ValueError(
            "There are no non-links to learn from: redrawing negative_modes among the ids that "
            "have entries gives only links. If the ones are values, pass loss='gaussian'."
        )


@contextmanager
def split_off(
    data: Observations, links: Links | None, pools: list[Array], batch_size: int, settings: Settings
) -> Iterator[Split]:
    """Hold out as many entries as the settings ask for.

    They are moved to the end of ``data`` for the time being, which spares a copy of the rest.
    """
    team, n = settings.team, len(data.rows)
    n_held = min(round(settings.count_held_out(total := team.sum(n)) * n / total), n - 1)
    chosen, first = permutation(settings.seed, n, 0, n_held), n - n_held
    pairs = (chosen[chosen < first], np.setdiff1d(np.arange(first, n), chosen, assume_unique=True))
    data.swap(*pairs)
    try:
        rest, last, unaware = data.part(slice(first)), data.part(slice(first, n)), links
        if links:
            # Held-out links must be as unknown as future ones. If the sampler avoided them, they
            # could not show the model learning by heart that every unseen cell is a non-link.
            links.known.add(rest.rows, team)
            unaware = replace(links, known=copy.copy(links.known))
            links.known.add_apart(team.join(last.rows))
        shape = (count_rows(pools), batch_size, settings.seed, sharing_groups(pools), team)
        everything = Batches(data, links, *shape)
        if links:
            _check_non_links(everything)
        if team.sum(n_held):
            yield Split(Batches(rest, unaware, *shape), everything, last.joined(team))
        else:
            yield Split(everything, everything, None)
        if links:
            links.known.merge()
    finally:
        data.swap(*pairs)
