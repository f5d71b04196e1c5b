"""A trained model, apart from the ids: what every call after `fit` works from."""

from collections.abc import Callable
from dataclasses import asdict, astuple, dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from ..entries.encoding import count_rows
from ..kernels.cpu.simd import aligned_copy
from ..models.interaction import Interaction, row_width
from ..models.likelihoods import LIKELIHOODS, Likelihood
from .additive import Additive
from .batches import Observations
from .candidates import candidate_scorer
from .decoders import Decoder, make_decoder
from .devices import Device, choose_device
from .links import Links, LinkSet
from .priors import Prior
from .shelf import Shelf

Array = NDArray[Any]


@dataclass(frozen=True)
class Model:
    """Rows, weights and likelihood, in standard units."""

    interaction: Interaction
    likelihood: Likelihood
    table: Array  # (rows, width) float32; row k is mode k's cold-start row
    weights: Array  # the intercept, then the interaction's parameters
    prior: Prior
    evidence: Array  # the weight of the entries that each row has learned from, and
    weight: float  # of all entries, and
    epochs: int  # the counter of the random draws: where further training goes on from
    known: LinkSet | None  # the positive training entries, under Bernoulli loss
    links: Links | None  # set if its non-links were sampled
    # What blending took from the weights and from the biases, and `weight` at that time.
    blended_away: tuple[Array, Array, float] | None = None
    shelf: Shelf | None = None  # where `table` lies
    unstored_zero: bool = False  # whether it was fitted to every cell, the unstored ones as zeros
    device: Any = "cpu"  # the estimator's parameter, which is not saved with the model
    _decoders: dict[Device, Decoder] = field(default_factory=dict, init=False)

    def blend(self, additive: Additive, share: float) -> Self:
        """Return the model whose scores are ``share`` of these and the rest of ``additive``'s."""
        own = self.table[:, self.interaction.rank]
        weights = self.weights.copy()
        weights[1:] *= self.interaction.output_scales(share)
        weights[0] = share * weights[0] + (1 - share) * additive.intercept
        biases = share * own + (1 - share) * (
            additive.biases + (self.links.offsets if self.links else 0)
        )
        away = (self.weights - weights, (own - biases).astype(np.float32), self.weight)
        return replace(self._with(weights, biases), blended_away=away)

    def _with(self, weights: Array, biases: Array) -> Self:
        table = aligned_copy(self.table)
        table[:, self.interaction.rank] = biases
        return replace(self, table=table, weights=weights, blended_away=None, shelf=None)

    @cached_property
    def unblended(self) -> Model:
        """The model that the rows were fitted under, and that comparable rows come from."""
        if self.blended_away is None:
            # Never self: the cycle would keep a large table alive until the next collection.
            return replace(self)
        weights, biases, weight = self.blended_away
        # Further training is under the blended model, so the difference fades.
        fade = np.float32(weight / self.weight)
        biases = np.pad(biases, (0, len(self.table) - len(biases)))
        own = self.table[:, self.interaction.rank]
        return self._with(self.weights + fade * weights, own + fade * biases)

    def with_room(self, n_rows: int, to_write: bool = False) -> Self:
        """Return a model whose table has ``n_rows`` rows, the added ones yet to be written.

        It shares the other rows with this model. With ``to_write``, no third model does.
        """
        shelf, table = Shelf.extend(self.shelf, self.table, n_rows, to_write)
        return replace(self, table=table, shelf=shelf)

    def with_entries(self, rows: Array, targets: Array, pools: list[Array]) -> Self:
        """Return a model that knows the links among some entries, whose rows may be new."""
        known = self.known and self.known.union(rows[(targets == 1) & (rows >= len(pools)).all(1)])
        links = self.links.grown(known, rows, pools) if self.links and known else None
        added = count_rows(pools) - len(self.evidence)
        return replace(self, known=known, links=links, evidence=np.pad(self.evidence, (0, added)))

    @cached_property
    def _cost(self) -> float:
        # Sending entries to a GPU takes longer than a CPU kernel takes to score them.
        return 0 if self.interaction.fused(training=False) else len(self.weights)

    def _device_for(self, n_entries: int) -> Device:
        return choose_device(self.device, n_entries * self._cost, required=False)

    def decoder(self, n_entries: int) -> Decoder:
        """Return the frozen interaction, on the device that suits this many entries."""
        if (device := self._device_for(n_entries)) not in self._decoders:
            self._decoders[device] = make_decoder(self.interaction, self.weights, device)
        return self._decoders[device]

    def scores(self, rows: Array) -> Array:
        """Return the standard score of each entry."""
        return self.decoder(len(rows)).scores(self.table, rows)

    def observe(self, rows: Array, values: Array | None, weights: Array | None) -> Observations:
        """Pair rows with values, in standard units."""
        if values is None and self.unstored_zero:  # each row is an event to count
            values = np.ones(len(rows))
        return Observations.of(self.likelihood, rows, values, weights)

    def candidate_scorer(self, mode: int, candidates: Array) -> Callable[[Array], Array]:
        """Return a function that scores every candidate for some queries; see `candidates`."""
        model = (self.interaction, self.weights, self.table, self.scores)
        return candidate_scorer(*model, mode, candidates, self._device_for(0))

    def training_rows(self, rows: Any) -> Array:
        """Return some rows as training saw them, before the offsets of `Links` were added."""
        values: Array = self.table[rows].copy()
        if self.links:
            values[:, self.interaction.rank] -= self.links.offsets[rows]
        return values

    def to_state(self) -> dict[str, Any]:
        """Return plain values and arrays, free of the kernels' layouts."""
        return {
            "interaction": self.interaction.config,
            "likelihood": (self.likelihood.name, *astuple(self.likelihood)),
            "table": self.table[:, : self.interaction.rank + 1].copy(),
            "weights": self.weights,
            "prior": asdict(self.prior),
            "evidence": self.evidence,
            "weight": self.weight,
            "epochs": self.epochs,
            "known": None if self.known is None else self.known.hashes(),
            "blended_away": self.blended_away,
            "unstored_zero": self.unstored_zero,
            "links": self.links and {k: v for k, v in vars(self.links).items() if k != "known"},
        }

    @classmethod
    def from_state(cls, state: dict[str, Any], interaction: type[Interaction], device: Any) -> Self:
        """Undo `to_state`."""
        n_rows, columns = state["table"].shape
        shelf = Shelf(n_rows, row_width(columns - 1))
        table = shelf.lend(n_rows)
        table[:, :columns] = state["table"]
        name, *units = state["likelihood"]
        known = None if state["known"] is None else LinkSet.of_hashes(state["known"])
        return cls(
            interaction(**state["interaction"]),
            LIKELIHOODS[name](*units),
            table,
            np.array(state["weights"]),
            Prior(**state["prior"]),
            state["evidence"],
            state["weight"],
            state["epochs"],
            known,
            Links(known, **state["links"]) if known and state["links"] else None,
            state["blended_away"],
            shelf,
            state["unstored_zero"],
            device,
        )
