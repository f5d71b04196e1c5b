"""From table rows to scores and gradients: by a fused kernel, or by the torch module."""

import copy
from typing import Any, Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ..kernels.constants import LINEAR
from ..kernels.cpu import fused
from ..kernels.cpu.launch import count_parts
from ..kernels.cpu.simd import aligned_zeros, padded
from ..models.interaction import Fused, Interaction, raw_scores, row_width

Array = NDArray[Any]

# Entries per thread below which starting one costs more than it saves.
_GRAIN = 2048
# Entries per call of a torch module, which stores its activations.
_EAGER_CHUNK = 1024


class Decoder(Protocol):
    """A frozen interaction. An entry's result does not depend on the other entries."""

    def scores(self, table: Array, rows: Array) -> Array:
        """Return standard scores, in float64."""

    def jacobian(self, table: Array, rows: Array) -> tuple[Array, Array]:
        """Return the scores and their derivatives in the rows, ``(entries, modes, width)``."""

    def components(self, table: Array, rows: Array) -> Array:
        """Return each component's term of the interaction, ``(entries, rank)`` float64."""

    def load(self, weights: Array) -> None:
        """Take the intercept and the interaction's parameters."""


def make_decoder(interaction: Interaction, weights: Array) -> Decoder:
    """Return the fastest decoder for an interaction."""
    kernel = interaction.fused(training=False)
    decoder: Decoder = FusedDecoder(interaction, kernel) if kernel else EagerDecoder(interaction)
    decoder.load(weights)
    return decoder


def bind(module: Interaction, weights: Tensor) -> list[Tensor]:
    """Make the module's parameters views of ``weights[1:]``, and return all the leaves."""
    torch.nn.utils.vector_to_parameters(weights[1:], module.parameters())
    return [weights[0].detach().requires_grad_(), *module.parameters()]


class FusedDecoder:
    """Runs `kernels.cpu.fused`."""

    def __init__(self, interaction: Interaction, kernel: Fused) -> None:
        self._net, self._rank = kernel.net, interaction.rank
        self._shape = (interaction.order, row_width(interaction.rank))
        self._layout = np.append(0, kernel.layout)
        self._dense = aligned_zeros((kernel.size,))

    def load(self, weights: Array) -> None:
        self._dense[self._layout] = weights

    def _buffers(self, n: int) -> tuple[int, Array, Array, Array]:
        parts = count_parts(n // _GRAIN)
        tiles = aligned_zeros((parts * fused.TILE, *self._shape))
        return parts, tiles, np.zeros(n, np.int32), np.empty(n)

    def scores(self, table: Array, rows: Array) -> Array:
        parts, tiles, keys, out = self._buffers(len(rows))
        fused.score(parts, self._net, self._rank, self._dense, table, rows, keys, tiles, out)
        return out

    def jacobian(self, table: Array, rows: Array) -> tuple[Array, Array]:
        n = len(rows)
        parts, tiles, keys, out = self._buffers(n)
        ones, dz = np.ones(n, np.float32), aligned_zeros((n, *self._shape))
        no_noise = (False, table, tiles, keys.reshape(1, n))
        batch = (rows, ones, ones, keys)
        scratch = (aligned_zeros((parts, len(self._dense))), np.zeros(parts))
        model = (self._net, self._rank, LINEAR, 1, self._dense, table)
        fused.gradient(parts, *model, *no_noise, *batch, tiles, out, ones.copy(), dz, *scratch)
        return out, dz

    def components(self, table: Array, rows: Array) -> Array:
        parts, tiles, keys, _ = self._buffers(len(rows))
        out = np.empty((len(rows), padded(self._rank)))
        fused.components(parts, self._net, self._dense, table, rows, keys, tiles, out)
        return out[:, : self._rank]


class EagerDecoder:
    """Runs the torch module, in float64 so that the batch's size leaves no trace."""

    def __init__(self, interaction: Interaction) -> None:
        self._module = copy.deepcopy(interaction).double().requires_grad_(False)

    def load(self, weights: Array) -> None:
        self._intercept = bind(self._module, torch.from_numpy(weights.astype(np.float64)))[
            0
        ].detach()

    def _run(self, table: Array, rows: Array, dz: Array | None) -> Array:
        out = np.empty(len(rows))
        for start in range(0, len(rows), _EAGER_CHUNK):
            chunk = slice(start, start + _EAGER_CHUNK)
            with torch.set_grad_enabled(dz is not None):
                z = torch.from_numpy(table[rows[chunk]]).double().requires_grad_(dz is not None)
                scores = raw_scores(self._module, self._intercept, z, None)
                if dz is not None:
                    dz[chunk] = torch.autograd.grad(scores.sum(), z)[0].numpy()
            out[chunk] = scores.detach().numpy()
        return out

    def scores(self, table: Array, rows: Array) -> Array:
        return self._run(table, rows, None)

    def jacobian(self, table: Array, rows: Array) -> tuple[Array, Array]:
        dz = aligned_zeros((*rows.shape, table.shape[1]))
        return self._run(table, rows, dz), dz

    def components(self, table: Array, rows: Array) -> Array:
        out = np.empty((len(rows), self._module.rank))
        for start in range(0, len(rows), _EAGER_CHUNK):
            z = torch.from_numpy(table[rows[start : start + _EAGER_CHUNK], : out.shape[1]])
            out[start : start + _EAGER_CHUNK] = self._module.components(z.double()).detach().numpy()
        return out
