"""From table rows to scores and gradients: by a kernel, or by the torch module."""

import copy
from collections.abc import Iterator
from typing import Any, Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ..kernels.constants import LINEAR
from ..kernels.cpu import fused
from ..kernels.cpu.launch import count_parts
from ..kernels.cpu.simd import aligned_zeros, padded
from ..models.interaction import Fused, Interaction, bind, raw_scores, row_width
from .devices import HOST, Device, gpu

Array = NDArray[Any]

# Entries per thread below which starting one costs more than it saves.
_GRAIN = 2048
# The floats in one activation of a torch module: what stays in a CPU's cache, or keeps a GPU busy.
_CPU_FLOATS, _GPU_FLOATS = 1 << 17, 1 << 24
_LEAST_CHUNK = 64
_GRID = 2.0**-33  # torch rounds an entry by its place in the batch, in far smaller steps than these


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


def make_decoder(interaction: Interaction, weights: Array, device: Device = HOST) -> Decoder:
    """Return the fastest decoder for an interaction."""
    kernel = interaction.fused(training=False)
    decoder: Decoder
    if kernel and device.is_host:
        decoder = FusedDecoder(interaction, kernel)
    elif kernel and device.triton:
        decoder = TritonDecoder(interaction, kernel, device.place)
    else:
        decoder = EagerDecoder(interaction, device.place)
    decoder.load(weights)
    return decoder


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
    """Runs the torch module, in float64 so that the batch's size leaves no trace.

    The table may be on the device already.
    """

    def __init__(self, interaction: Interaction, place: torch.device = HOST.place) -> None:
        self._module = copy.deepcopy(interaction).to(place, torch.float64).requires_grad_(False)
        self._place, self._rank = place, interaction.rank
        floats = _CPU_FLOATS if place.type == "cpu" else _GPU_FLOATS
        self._chunk = max(interaction.chunk_size(floats), _LEAST_CHUNK)

    def load(self, weights: Array) -> None:
        weights_there = torch.tensor(weights, dtype=torch.float64, device=self._place)
        self._intercept = bind(self._module, weights_there)[0].detach()

    def _gathered(self, table: Any, rows: Array) -> Iterator[tuple[slice, Tensor]]:
        if self._place.type != "cpu" and len(table) < rows.size:  # less to send than the rows are
            table = torch.as_tensor(table, device=self._place)
        for start in range(0, len(rows), self._chunk):
            chunk = slice(start, start + self._chunk)
            if isinstance(table, Tensor):
                yield chunk, table[torch.as_tensor(rows[chunk], device=self._place)]
            else:
                yield chunk, torch.from_numpy(table.take(rows[chunk], axis=0)).to(self._place)

    def _differentiate(self, z: Tensor, wanted: bool) -> tuple[Tensor, Tensor]:
        """Return the scores, and if it is ``wanted`` their Jacobian."""
        with torch.set_grad_enabled(wanted):
            z = z.double().requires_grad_(wanted)
            scores = raw_scores(self._module, self._intercept, z, None)
            return scores.detach(), torch.autograd.grad(scores.sum(), z)[0] if wanted else z

    def _run(self, table: Array, rows: Array, dz: Array | None) -> Array:
        out = np.empty(len(rows))
        for chunk, z in self._gathered(table, rows):
            scores, jacobian = self._differentiate(z, dz is not None)
            out[chunk] = np.rint(scores.cpu().numpy() / _GRID) * _GRID
            if dz is not None:
                dz[chunk] = jacobian.cpu().numpy()
        return out

    def scores(self, table: Array, rows: Array) -> Array:
        return self._run(table, rows, None)

    def jacobian(self, table: Array, rows: Array) -> tuple[Array, Array]:
        dz = aligned_zeros((*rows.shape, table.shape[1]))
        return self._run(table, rows, dz), dz

    def components(self, table: Array, rows: Array) -> Array:
        out = np.empty((len(rows), self._rank))
        for chunk, z in self._gathered(table, rows):
            out[chunk] = self._module.components(z[:, :, : self._rank].double()).cpu().numpy()
        return out


class TritonDecoder(EagerDecoder):
    """Runs `kernels.gpu.fused`."""

    def __init__(self, interaction: Interaction, kernel: Fused, place: torch.device) -> None:
        super().__init__(interaction, place)
        self._kernel, self._chunk = kernel, _GPU_FLOATS // (interaction.order * interaction.rank)
        self._net = gpu().fused.on_device(kernel.net, place)

    def load(self, weights: Array) -> None:
        super().load(weights)
        dense = np.zeros(self._kernel.size, np.float32)
        dense[np.append(0, self._kernel.layout)] = weights
        self._dense = torch.from_numpy(dense).to(self._place)

    def _differentiate(self, z: Tensor, wanted: bool) -> tuple[Tensor, Tensor]:
        inputs = (self._net, self._rank, self._dense, z, z.new_zeros(len(z), dtype=torch.int32))
        scores, dz = z.new_empty(len(z), dtype=torch.float64), torch.zeros_like(z) if wanted else z
        gpu().fused.forward(*inputs, scores)
        if wanted:
            sums = z.new_zeros(gpu().fused.count_chunks(len(z)), len(self._dense))
            gpu().fused.backward(*inputs, z.new_ones(len(z)), dz, sums)
        return scores, dz
