"""Teach a trained temporal model further entries, or only some new ids.

Both take the same few steps on all the new entries at once, without random draws.
"""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from ...models.temporal.network import Network
from ...models.temporal.parts import Cells, Layout
from ..batches import Observations
from ..fold_in import with_non_links
from ..links import NonLinkSampler
from ..settings import History
from ..trainer import diverged
from .learner import Learner, derivatives
from .model import TemporalModel, cells_of
from .trainer import mean_scores

Array = NDArray[Any]

_STEPS, _RATE = 60, 0.1
_CHUNK = 8192
_NON_LINKS = 4  # per link, drawn once


@torch.no_grad()
def _start_biases(model: TemporalModel, cells: Cells, data: Observations, is_new: Array) -> None:
    """Give the new rows' biases Newton steps, which reach further than Adam's, and variances."""
    network, priors = model.network, model.network.row_priors().numpy()
    assert data.weights is not None
    biases, scores = network.biases.numpy(), mean_scores(network, cells)
    weights = data.weights / (
        network.noise(cells.ids).numpy() if model.likelihood.has_dispersion else 1
    )
    for ids in np.tile(cells.ids[is_new[cells.ids].any(axis=1)], (4, 1)):
        _, slopes, bends = derivatives(model.likelihood, scores, data.targets)
        slope, bend = (np.bincount(ids, weights * term, len(biases)) for term in (slopes, bends))
        step = is_new * (priors * slope + biases) / (priors * bend + 1)
        biases -= step
        scores -= step[ids]
        moved = is_new & (bend > 0)
        network.bias_variances.numpy()[moved] = (priors / (priors * bend + 1))[moved]


def _learn(
    model: TemporalModel, layout: Layout, data: Observations, frozen: bool
) -> tuple[TemporalModel, History]:
    """Return a model with ``layout``'s rows. If ``frozen``, only the new ones learn."""
    cells, n_old = cells_of(data.rows, model.time_mode), len(model.evidence)
    is_new = np.arange(len(layout.row_modes)) >= n_old
    colds = np.array([pool[0] for pool in layout.pools])
    sources = np.where(is_new, colds[layout.row_modes], np.arange(len(is_new)))
    weights = np.ones(len(data.rows)) if data.weights is None else data.weights.astype(float)
    if model.likelihood.name == "gaussian":
        units = model.units.grown(layout, sources, cells.ids, data.targets, weights)
    else:
        units = model.units.uniform(layout)
    data = Observations(data.rows, units.standard(cells.ids, data.targets), weights)

    # In float64, so that the other entries leave no trace in a row's rounding.
    network = Network(layout, *model.network.choices).double()
    network.carry(model.network, sources)
    network.trajectories.reach(np.unique(cells.times))
    evidence = np.bincount(cells.ids.ravel(), np.tile(weights, len(cells.ids)), len(is_new))
    evidence = np.pad(model.evidence, (0, int(is_new.sum()))) + evidence * (is_new | (not frozen))
    model = replace(model, network=network, units=units, evidence=evidence.astype(np.float32))
    _start_biases(model, cells, data, is_new)
    share = 0.0 if frozen else min(weights.sum() / evidence[layout.pools[0]].sum(), 1 - 1e-9)
    learner, history = Learner(network, model.likelihood, 0.0, share, is_new), History()
    size = _CHUNK - _CHUNK % model.likelihood.group
    chunks = [slice(start, start + size) for start in range(0, len(weights), size)]
    for pace in np.minimum(np.linspace(2, 0, _STEPS, endpoint=False), 1).tolist():
        with np.errstate(over="ignore", invalid="ignore"):
            loss = sum(
                learner.gather(cells.take(c), data.targets[c], weights[c], None) for c in chunks
            )
        if not np.isfinite(loss):
            raise diverged(_RATE)
        learner.step(1, _RATE * pace, pace)
        learner.end_epoch(_RATE * pace, pace)
        history.record(loss / weights.sum())
    # Back to the precision that is saved.
    single = Network(layout, *network.choices)
    single.load(network.to_arrays())
    return replace(model, network=single), history


def _with_links(model: TemporalModel, data: Observations) -> TemporalModel:
    known = model.known and model.known.union(data.rows[data.targets == 1])
    links = replace(model.links, known=known) if model.links and known else None
    return replace(model, known=known, links=links)


def with_new_rows(
    model: TemporalModel, layout: Layout, pools: list[Array], mode: int, data: Observations
) -> TemporalModel:
    """Return a model that also has the rows in ``data.rows[:, mode]``, all else being frozen."""
    data = data.take(np.lexsort((*data.rows.T[::-1], data.rows[:, mode])))
    model = _with_links(model, data)
    if model.links and len(data.rows):
        data = with_non_links(model.links, pools, mode, data, model.likelihood.group)
    return _learn(model, layout, data, frozen=True)[0]


def train_further(
    model: TemporalModel, layout: Layout, pools: list[Array], data: Observations, seed: int
) -> tuple[TemporalModel, History]:
    """Return the model after learning from ``data``. The earlier entries are not needed."""
    model = _with_links(model, data)
    if links := model.links:
        # The earlier times have had their share of non-links.
        pools = [*pools]
        pools[model.time_mode] = np.unique(data.rows[:, model.time_mode])
        n = model.likelihood.group - 1 or _NON_LINKS
        cells, found = NonLinkSampler(links.known, pools, links.negative_modes).draw(
            data.rows, n, seed
        )
        data = Observations(cells.reshape(found.size, -1), *links.weigh(found, data.weights))
    return _learn(model, layout, data, frozen=False)
