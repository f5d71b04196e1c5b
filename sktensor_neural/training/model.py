"""A trained model, apart from the ids: what every call after `fit` works from."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from ..kernels.cpu.simd import aligned_copy, aligned_zeros
from ..models.interaction import Interaction, row_width
from ..models.likelihoods import LIKELIHOODS, Likelihood
from .additive import Additive
from .decoders import Decoder, make_decoder
from .links import Links, LinkSet

Array = NDArray[Any]


@dataclass(frozen=True)
class Model:
    """Rows, weights and likelihood, in standard units."""

    interaction: Interaction
    likelihood: Likelihood
    table: Array  # (rows, width) float32; row k is mode k's cold-start row
    weights: Array  # the intercept, then the interaction's parameters
    dispersion: float  # the noise variance, or its Poisson counterpart
    temperature: float  # the prior's, and
    epochs: int  # the counter of the random draws: where a warm start goes on from
    known: LinkSet | None  # the positive training entries, under Bernoulli loss
    links: Links | None  # set if its non-links were sampled
    before_blend: tuple[Array, Array] | None = None  # the weights and the biases

    def blend(self, additive: Additive, share: float) -> Self:
        """Return the model whose scores are ``share`` of these and the rest of ``additive``'s."""
        own = self.table[:, self.interaction.rank]
        weights = self.weights.copy()
        weights[1:] *= self.interaction.output_scales(share)
        weights[0] = share * weights[0] + (1 - share) * additive.intercept
        biases = share * own + (1 - share) * (
            additive.biases + (self.links.offsets if self.links else 0)
        )
        return replace(self._with(weights, biases), before_blend=(self.weights, own.copy()))

    def _with(self, weights: Array, biases: Array) -> Self:
        table = aligned_copy(self.table)
        table[:, self.interaction.rank] = biases
        return replace(self, table=table, weights=weights, before_blend=None)

    @cached_property
    def unblended(self) -> "Model":
        """The model that the rows were fitted under, and that comparable rows come from."""
        # Never self: the cycle would keep a large table alive until the next collection.
        return self._with(*self.before_blend) if self.before_blend else replace(self)

    @cached_property
    def decoder(self) -> Decoder:
        """The frozen interaction."""
        return make_decoder(self.interaction, self.weights)

    def scores(self, rows: Array) -> Array:
        """Return the standard score of each entry."""
        return self.decoder.scores(self.table, rows)

    def training_rows(self, rows: Any) -> Array:
        """Return some rows as training saw them, before the offsets of `Links` were added."""
        values: Array = self.table[rows].copy()
        if self.links:
            values[:, self.interaction.rank] -= self.links.offsets[rows]
        return values

    def to_state(self) -> dict[str, Any]:
        """Return plain values and arrays, free of the kernels' layouts."""
        likelihood = self.likelihood
        return {
            "interaction": self.interaction.config,
            "likelihood": (likelihood.name, likelihood.offset, likelihood.scale),
            "table": self.table[:, : self.interaction.rank + 1].copy(),
            "weights": self.weights,
            "dispersion": self.dispersion,
            "temperature": self.temperature,
            "epochs": self.epochs,
            "known": None if self.known is None else np.sort(self.known.hashes()),
            "before_blend": self.before_blend,
            "links": self.links and {k: v for k, v in vars(self.links).items() if k != "known"},
        }

    @classmethod
    def from_state(cls, state: dict[str, Any], interaction: type[Interaction]) -> Self:
        """Undo `to_state`."""
        n_rows, columns = state["table"].shape
        table = aligned_zeros((n_rows, row_width(columns - 1)))
        table[:, :columns] = state["table"]
        name, offset, scale = state["likelihood"]
        known = None if state["known"] is None else LinkSet(state["known"])
        return cls(
            interaction(**state["interaction"]),
            LIKELIHOODS[name](offset, scale),
            table,
            np.array(state["weights"]),
            state["dispersion"],
            state["temperature"],
            state["epochs"],
            known,
            Links(known, **state["links"]) if known and state["links"] else None,
            state["before_blend"],
        )
