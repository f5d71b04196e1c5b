"""What the static estimators share."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar

import numpy as np

from ..checks import check_choice
from ..entries.columns import Array
from ..entries.encoding import Encoder, Rows, find_sharing
from ..entries.reading import Entries
from ..entries.targets import Targets
from ..kernels.cpu.simd import aligned_copy
from ..models.interaction import Interaction
from ..training.batches import Observations
from ..training.fold_in import fold_in, with_new_rows
from ..training.further import train_further
from ..training.model import Model
from ..training.settings import History, Settings, batch_size_for
from ..training.start import WarmStart
from ..training.static import train
from ..training.team import ALONE, Cluster, Team
from .interface import Decomposer

_KERNEL_SPEED = 4  # how much faster a CPU kernel is than plain torch

STATIC_DOC = """shared_modes : modes, default=None
        Modes that hold the same entities, such as ``("sender", "receiver")``, or a list of such
        groups. An entity then has one row and one bias in all of them.
    distributed : bool, default=False
        Whether `fit` is one fit across the processes of ``torch.distributed``. Each passes its own
        share of the entries, and all get the same model.
    {shared}"""


@dataclass(kw_only=True, repr=False, eq=False)
class BaseDecomposer(Decomposer):
    """Embeddings, an interaction and a likelihood. A subclass names its interaction."""

    shared_modes: Any = None
    distributed: bool = False

    _interaction_class: ClassVar[type[Interaction]]

    def _interaction_options(self, order: int, on_links: bool) -> dict[str, Any]:
        """Return the interaction's arguments, besides the order."""
        return {"rank": int(self.rank)}

    def _check_parameters(self) -> None:
        super()._check_parameters()
        check_choice("distributed", self.distributed, [True, False])

    def _team(self) -> Team:
        return Cluster() if self.distributed else ALONE

    def _sharing(self, entries: Entries) -> list[list[int]]:
        return find_sharing(self.shared_modes, entries)

    def _resolved_bias(self, loss: str) -> Any:
        return self.fit_bias

    def _prepare(
        self, encoder: Encoder, loss: str, on_links: bool, n: int, team: Team, continuing: str = ""
    ) -> tuple[Interaction, Settings]:
        """Return the interaction and the settings. ``continuing`` names what relies on them."""
        options = self._interaction_options(encoder.order, on_links)
        interaction = self._interaction_class(encoder.order, **options)
        if continuing and interaction.structure() != self._fitted.model.interaction.structure():
            raise ValueError(
                f"{continuing} needs the same rank, layer sizes and constraints as the previous "
                "fit. To change them, call fit with warm_start=False."
            )
        size = batch_size_for(self.batch_size, n * (1 + self.n_negatives * on_links))
        speed = _KERNEL_SPEED if interaction.fused(training=True) else 1
        settings = self._settings(encoder, size * interaction.count_weights() / speed, team)
        return interaction, replace(settings, fit_bias=self._resolved_bias(loss))

    def _optimize(
        self,
        interaction: Any,
        encoder: Encoder,
        targets: Targets,
        rows: Rows,
        weights: Array | None,
        settings: Settings,
        warm: WarmStart | None,
    ) -> tuple[Model, History]:
        return train(interaction, targets, rows, weights, encoder.pools, settings, warm)

    def _train(
        self,
        encoder: Encoder,
        targets: Targets,
        rows: Rows,
        weights: Array | None,
        sources: Array | None,
        continuing: str = "",
    ) -> tuple[Model, History]:
        warm = None if sources is None else WarmStart(self._fitted.model, sources)
        problem = (encoder, targets.loss, targets.values is None, len(rows), self._team())
        interaction, settings = self._prepare(*problem, "warm_start=True" if warm else continuing)
        model, history = self._optimize(
            interaction, encoder, targets, rows, weights, settings, warm
        )
        return replace(model, device=self.device), history

    def _load_model(self, state: dict[str, Any]) -> Model:
        return Model.from_state(state, self._interaction_class, self.device)

    def _with_new_rows(self, encoder: Encoder, mode: int, data: Observations) -> Model:
        return with_new_rows(self._fitted.model, encoder.pools, encoder.sharers(mode), data)

    def _check_streaming(self) -> None:
        if self.distributed:
            raise ValueError("partial_fit runs in one process. Set distributed=False first.")

    def _trained_further(self, encoder: Encoder, data: Observations) -> tuple[Model, History]:
        self._check_parameters()
        model = self._fitted.model
        problem = (encoder, self.loss_, model.links is not None, len(data.rows), ALONE)
        return train_further(model, encoder.pools, data, self._prepare(*problem, "partial_fit")[1])

    def _trained_anew(
        self, encoder: Encoder, targets: Targets, rows: Array, weights: Array | None
    ) -> tuple[Model, History]:
        self._check_parameters()
        return self._train(encoder, targets, rows, weights, None, "partial_fit")

    def _present(self, mode: int, rows: Array) -> Array:
        """Convert table rows to the embeddings that users see."""
        return rows[:, : self._width(mode)].astype(np.float64)

    def _embed(self, mode: int, rows: Array) -> Array:
        return self._present(mode, self._fitted.model.table[rows])

    def _embed_slices(self, data: Observations, n: int) -> Array:
        fitted = self._fitted
        rows = fold_in(fitted.model.unblended, fitted.encoder.pools, {0: data}, embed=True)[1]
        return self._present(0, rows)

    def _slice_scorer(self, data: Observations, n: int) -> Callable[[Rows], Array]:
        model = self._fitted.model
        table = np.concatenate(
            [model.table, fold_in(model, self._fitted.encoder.pools, {0: data})[1]]
        )
        return partial(model.decoder(len(data.rows)).scores, aligned_copy(table))

    def _offsets(self) -> tuple[float, Array]:
        model = self._fitted.model
        intercept = model.likelihood.raw(model.weights[:1].astype(np.float64))[0]
        biases = model.table[:, model.interaction.rank].astype(np.float64)
        return float(intercept), biases * model.likelihood.scale

    def _width(self, mode: int) -> int:
        return int(self._fitted.model.interaction.shown[mode])
