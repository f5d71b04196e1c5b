"""What the static estimators share."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

import numpy as np

from ..entries.columns import Array
from ..entries.encoding import Encoder, Rows
from ..entries.targets import Targets
from ..kernels.cpu.simd import aligned_copy
from ..models.interaction import Interaction
from ..training.batches import Observations
from ..training.fold_in import fold_in, with_new_rows
from ..training.further import train_further
from ..training.model import Model
from ..training.settings import History, Settings
from ..training.start import WarmStart
from ..training.static import train
from .interface import Decomposer


@dataclass(kw_only=True, repr=False, eq=False)
class BaseDecomposer(Decomposer):
    """Embeddings, an interaction and a likelihood. A subclass names its interaction."""

    _interaction_class: ClassVar[type[Interaction]]

    def _interaction_options(self, on_links: bool) -> dict[str, Any]:
        """Return the interaction's arguments, besides the order and the rank."""
        return {}

    def _settings_for(self, encoder: Encoder, interaction: Interaction) -> Settings:
        # A step of plain torch is about a hundred launches, which a CPU kernel outruns.
        return self._settings(encoder, gains_from_gpu=interaction.fused(training=True) is None)

    def _train(
        self,
        encoder: Encoder,
        targets: Targets,
        rows: Rows,
        weights: Array | None,
        sources: Array | None,
    ) -> tuple[Model, History]:
        options = self._interaction_options(targets.values is None)
        interaction, warm = self._interaction_class(encoder.order, int(self.rank), **options), None
        if sources is not None:
            warm = WarmStart(self._fitted.model, sources)
            if warm.model.interaction.structure() != interaction.structure():
                raise ValueError(
                    "warm_start=True needs the same rank and layer sizes as the previous fit. Set "
                    "warm_start=False to change them."
                )
        settings = self._settings_for(encoder, interaction)
        return train(interaction, targets, rows, weights, encoder.pools, settings, warm)

    def _load_model(self, state: dict[str, Any]) -> Model:
        return Model.from_state(state, self._interaction_class)

    def _with_new_rows(self, encoder: Encoder, mode: int, data: Observations) -> Model:
        return with_new_rows(self._fitted.model, encoder.pools, mode, data)

    def _same_interaction(self, encoder: Encoder) -> Interaction:
        self._check_parameters()
        model = self._fitted.model
        options = self._interaction_options(model.links is not None)
        interaction = self._interaction_class(encoder.order, int(self.rank), **options)
        if interaction.structure() != model.interaction.structure():
            raise ValueError(
                "partial_fit needs the rank and layer sizes of the previous fit. Call fit to "
                "change them."
            )
        return interaction

    def _trained_further(self, encoder: Encoder, data: Observations) -> tuple[Model, History]:
        settings = self._settings_for(encoder, self._same_interaction(encoder))
        return train_further(self._fitted.model, encoder.pools, data, settings)

    def _trained_anew(
        self, encoder: Encoder, targets: Targets, rows: Array, weights: Array | None
    ) -> tuple[Model, History]:
        interaction = self._same_interaction(encoder)
        settings = self._settings_for(encoder, interaction)
        return train(interaction, targets, rows, weights, encoder.pools, settings, None)

    def _present(self, mode: int, rows: Array) -> Array:
        """Convert table rows to the embeddings that users see."""
        return rows[:, : self._fitted.model.interaction.rank].astype(np.float64)

    def _embed(self, mode: int, rows: Array) -> Array:
        return self._present(mode, self._fitted.model.table[rows])

    def _embed_slices(self, data: Observations, n: int) -> Array:
        fitted = self._fitted
        rows = fold_in(fitted.model.unblended, fitted.encoder.pools, data, embed=True)[1]
        return self._present(0, rows)

    def _slice_scorer(self, data: Observations, n: int) -> Callable[[Rows], Array]:
        model = self._fitted.model
        rows = fold_in(model, self._fitted.encoder.pools, data)[1]
        return partial(model.decoder.scores, aligned_copy(np.concatenate([model.table, rows])))

    def _offsets(self) -> tuple[float, Array]:
        model = self._fitted.model
        intercept = model.likelihood.raw(model.weights[:1].astype(np.float64))[0]
        return float(intercept), model.table[:, self._rank].astype(
            np.float64
        ) * model.likelihood.scale

    @property
    def _rank(self) -> int:
        return int(self._fitted.model.interaction.rank)
