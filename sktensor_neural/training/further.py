"""Train a fitted model further, on new entries alone.

Only the rows that the entries touch are trained, in a small table of their own. The earlier
entries are gone, so each row is anchored where it stands, as firmly as they had determined it:
their posterior is the new prior. What all entries share moves by the new entries' share of the
total weight.
"""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..entries.encoding import sharing_groups
from ..kernels.constants import CENTRE, GRIP, PULL
from ..kernels.cpu.simd import aligned_copy, aligned_zeros
from .batches import Batches, Observations, derive_seed
from .fold_in import by_role, fold_in, old_pools
from .links import Cells, Links, NonLinkSampler
from .loop import anneal
from .model import Model
from .settings import STEPS_PER_EPOCH, History, Settings, batch_size_for
from .start import Snapshot, scatter
from .static import result
from .trainer import Trainer

Array = NDArray[Any]

_EPOCHS = 10
_LEAST_POOL = 256  # the rows of a mode that non-links are drawn from, at least
_SHARED = ("mean", "bias_variances", "fisher", "dispersion", "gap")  # what the prior learns


class _Sampler(NonLinkSampler):
    """Draws among the model's rows, which the known links name, for the small table."""

    def __init__(self, links: _Links) -> None:
        whole = links.whole
        super().__init__(whole.known, links.urns, whole.negative_modes, copies=whole.copies)
        self._rows, self._places = links.rows, links.places
        self.pools = [links.places[urn] for urn in links.urns]

    def draw(
        self, links: Cells, n: int, seed: int, counters: NDArray[np.int64] | None = None
    ) -> tuple[Cells, NDArray[np.bool_]]:
        cells, found = super().draw(self._rows.take(links), n, seed, counters)
        return self._places.take(cells), found


@dataclass(frozen=True)
class _Links(Links):
    """A model's `Links`, as the small table sees them."""

    whole: Links
    urns: Sequence[Array]  # the model's rows to draw from
    rows: Array  # the model's row for each of the small table's, and
    places: Array  # the reverse

    def sampler(self, pools: Sequence[Array]) -> NonLinkSampler:
        return _Sampler(self)


class _Trainer(Trainer):
    """Trains rows of the modes ``modes`` that have ``evidence``, out of ``weight`` in all."""

    def begin(self, batches: Batches, modes: Array, evidence: Array, weight: float) -> None:
        """Train on these entries, from where the parameters stand."""
        self._start, self._modes = self.snapshot(), modes
        self._old_evidence, self._old_weight = evidence, weight
        self._share = batches.weight / (weight + batches.weight)
        self.use(batches)

    @property
    def evidence(self) -> Array:
        return np.asarray(self._old_evidence + self.batches.evidence)

    @property
    def weight(self) -> float:
        return self._old_weight + self.batches.weight

    def _strides(self, steps: int) -> Array:
        shares = self.batches.evidence / np.maximum(self.evidence, 1e-30)
        return np.asarray(super()._strides(max(steps, STEPS_PER_EPOCH)) * np.sqrt(shares))

    def _refresh(self, learn: bool) -> None:
        super()._refresh(learn)
        engine, start, order = self._engine, self._start, self.interaction.order
        for name in _SHARED:
            old, new = getattr(start.prior, name), getattr(self.prior, name)
            setattr(self.prior, name, old + self._share * (new - old))
        old, new = start.table[:order], engine.download(engine.state.table[:order])
        engine.state.table[:order] = engine.upload(old + np.float32(self._share) * (new - old))

    def _configure(self) -> None:
        super()._configure()
        engine, state = self._engine, self._engine.state
        # The weights have no anchor, and left alone would fit the new entries at the others' cost.
        state.dense_steps[0] *= self._share
        state.dense_steps[1:] *= self._share**3
        state.dense_penalty *= self._share  # the earlier entries balance the rest
        if not len(state.anchors):
            anchors = aligned_zeros((len(self._modes), 2, self._start.table.shape[1]))
            anchors[:, CENTRE] = self._start.table
            anchors[:, GRIP] = engine.download(state.columns)[PULL, self._modes]
            anchors[:, GRIP] += self._old_evidence[:, None] * self.prior.fisher[self._modes]
            state.anchors = engine.upload(anchors)


def _with_spread(model: Model, data: Observations) -> tuple[Model, Observations]:
    """Choose the unit of the values, if all the earlier ones were equal and so gave none."""
    spread = float(np.sqrt(data.total(np.square) / len(data.rows)))
    if model.likelihood.scale or not spread:
        return model, data
    return (
        replace(
            model,
            likelihood=replace(model.likelihood, scale=spread),
            prior=replace(model.prior, dispersion=1.0, unit=1.0),
        ),
        replace(data, targets=data.targets / np.float32(spread)),
    )


def _small_table(
    model: Model, pools: list[Array], data: Observations, rng: np.random.Generator
) -> tuple[Array, Array, Array, Links | None]:
    """Return the rows that training will touch, their modes, each row's place, and the links."""
    links, touched, urns, sharing = model.links, [], list(pools), sharing_groups(pools)
    for group in sharing:
        own, pool = np.unique(data.rows[:, group]), pools[group[0]]
        if links:
            size = max(len(data.rows) * links.n_negatives, _LEAST_POOL)
            urn = pool if len(pool) <= size else rng.choice(pool, size, replace=False)
            own = np.union1d(own, urn)
            for mode in group:
                urns[mode] = urn
        touched.append(own)
    order = np.arange(len(pools), dtype=np.int32)
    rows = np.concatenate([order, *touched])
    modes = np.repeat([group[0] for group in sharing], list(map(len, touched)))
    places = np.zeros(len(model.evidence), np.int32)
    places[rows] = np.arange(len(rows))
    if links:
        copies = None if links.copies is None else links.copies[rows]
        fields: dict[str, Any] = vars(links) | {"copies": copies, "offsets": links.offsets[rows]}
        links = _Links(**fields, whole=links, urns=urns, rows=rows, places=places)
    return rows, np.append(order, modes), places, links


def _fold_in_new_rows(
    model: Model, pools: list[Array], data: Observations, table: Array, places: Array
) -> None:
    """Start each new row of the small table at its best fit to its entries with old ids."""
    old, fitted = len(model.table), old_pools(model, pools)
    alone = data.take(np.flatnonzero((data.rows >= old).sum(axis=1) == 1))
    for modes in sharing_groups(pools):
        if (alone.rows[:, modes] >= old).any():
            rows, values = fold_in(model, fitted, by_role(alone, modes, old))
            table[places[rows]] = values


def train_further(
    model: Model, pools: list[Array], data: Observations, settings: Settings
) -> tuple[Model, History]:
    """Return the model after learning from ``data``. ``pools`` lists its rows and the new ones.

    The last step writes into the table, which ``model`` may share: it must not be used again.
    Until then nothing is changed.
    """
    model, data = _with_spread(model.with_entries(data.rows, data.targets, pools), data)
    seed, rank = derive_seed(settings.seed, model.epochs), model.interaction.rank
    rng = np.random.default_rng(seed)
    rows, modes, places, links = _small_table(model, pools, data, rng)
    size = batch_size_for(
        settings.batch_size, len(data.rows) * (1 + links.n_negatives if links else 1)
    )
    local = replace(data, rows=places[data.rows])
    batches = Batches(local, links, len(rows), size, seed, sharing_groups(pools))

    is_new = rows >= len(model.table)
    table = aligned_copy(model.training_rows(np.where(is_new, modes, rows)))
    weights, prior = model.weights.copy(), copy.deepcopy(model.prior)
    weights[0] -= prior.gap
    trainer = _Trainer(
        model.interaction,
        model.likelihood,
        Snapshot(table, weights, prior),
        settings,
        ramp=1,
        epochs=model.epochs,
    )
    trainer.begin(batches, modes, model.evidence[rows], model.weight)
    start = trainer.snapshot()
    _fold_in_new_rows(model, pools, data, start.table, places)
    # New rows that mostly meet each other need noise to tell them apart.
    noise = scatter(rng, int(is_new.sum()), rank)
    start.table[is_new, :rank] += noise * batches.weight / trainer.weight
    trainer.restore(start)

    history, epochs = History(), min(_EPOCHS, settings.max_iter)
    with history.progress(replace(settings, max_iter=epochs)):
        anneal(trainer, epochs, settings.learning_rate, history)
    table, weights, prior = result(trainer, settings)
    model = model.with_room(len(model.evidence), to_write=True)
    model = replace(
        model, weights=weights, prior=prior, weight=trainer.weight, epochs=trainer.epochs
    )
    model.evidence[rows], model.table[rows] = trainer.evidence, table
    return model, history
