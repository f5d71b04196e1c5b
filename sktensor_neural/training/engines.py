"""One step of training, on the fastest code that the device and the interaction allow.

A step is: gather rows, differentiate, sum the gradients by row, update. `TorchEngine` does all
of it in torch, on any device. `CpuEngine` keeps torch for the interaction alone, and
`FusedEngine` does not use it.
"""

import copy
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ..kernels import eager
from ..kernels.cpu import fused, rows
from ..kernels.cpu.launch import count_parts
from ..kernels.cpu.simd import aligned_zeros, padded
from ..models.interaction import Interaction, raw_scores
from ..models.likelihoods import Likelihood
from ..models.noise import salts
from .batches import Batch
from .decoders import bind

Array = NDArray[Any]

_ROW_STREAM = 0
# The fixed number of entries whose weight gradients are summed in one piece.
_CHUNK = 256
_MAX_CHUNKS = 64


@dataclass
class State:
    """Everything that steps read and write; `kernels.constants` has the layouts."""

    table: Any
    moments: Any
    stats: Any
    columns: Any
    anchors: Any
    dense: Any
    dense_moments: Any
    dense_penalty: Any
    dense_steps: Any
    schedule: Any  # (learning rate, step count)

    def map(self, function: Any) -> "State":
        """Apply a function to every array."""
        return State(*(function(getattr(self, field.name)) for field in fields(self)))


class TorchEngine:
    """Steps in plain torch."""

    def __init__(
        self,
        interaction: Interaction,
        likelihood: Likelihood,
        table: Array,
        weights: Array,
        noisy: bool,
        device: torch.device,
    ) -> None:
        self.device, self._likelihood, self._noisy = device, likelihood, noisy
        self._module = copy.deepcopy(interaction).to(device)
        self.layout, size = self._lay_out(len(weights))
        n, width = table.shape
        host = State(
            table=table,
            moments=aligned_zeros((n, 2, width)),
            stats=aligned_zeros((n, 4)),
            columns=aligned_zeros((5, interaction.order, width)),
            anchors=aligned_zeros((0, 2, width)),
            dense=aligned_zeros((size,)),
            dense_moments=aligned_zeros((2, size)),
            dense_penalty=aligned_zeros((size,)),
            dense_steps=aligned_zeros((size,)),
            schedule=np.zeros(2),
        )
        host.dense[self.layout] = weights
        self.state = host.map(self.upload)
        self._salts = self.upload(salts(_ROW_STREAM, interaction.order, width))
        self._leaves: list[Tensor] = []

    def _lay_out(self, n_weights: int) -> tuple[Array, int]:
        """Return where in ``state.dense`` each weight goes, and its length."""
        return np.arange(n_weights), padded(n_weights)

    def upload(self, array: Array) -> Any:
        """Return a NumPy array as this engine's kind of array."""
        return torch.from_numpy(array).to(self.device)

    def download(self, array: Any) -> Array:
        """Return one of this engine's arrays in NumPy, without a copy where possible."""
        return np.asarray(array.cpu())

    def run(self, block: Batch, size: int, rates: Array) -> float:
        """Take a step per ``size`` entries, each at its rate, and return the weighted loss."""
        block = Batch(*map(self.upload, block))
        schedule, loss = self.state.schedule, 0.0
        for start, rate in zip(range(0, len(block.rows), size), rates.tolist(), strict=True):
            schedule[0] = rate
            schedule[1] += 1
            loss += self._step(Batch(*(array[start : start + size] for array in block)))
        return float(loss)

    def _differentiate(
        self, z: Tensor, batch: Batch, dense: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return the loss, and its gradients in ``z`` and in ``dense``."""
        self._leaves = self._leaves or bind(self._module, dense)
        with torch.enable_grad():
            scores = raw_scores(self._module, self._leaves[0], z.requires_grad_(), batch.keys)
            losses = self._likelihood.loss(scores, batch.targets)
            dz, *parts = torch.autograd.grad(losses, [z, *self._leaves], batch.weights)
        padding = dense.new_zeros(len(dense) - len(self.layout))
        gradient = torch.cat([*(part.flatten() for part in parts), padding])
        return (losses.detach().double() * batch.weights).sum(), dz.contiguous(), gradient

    def blur(self, batch: Batch) -> Array:
        """Return the rows of a batch of NumPy arrays as training sees them, noise included."""
        return self.download(self._gather(Batch(*map(self.upload, batch))))

    def _gather(self, batch: Batch) -> Any:
        s = self.state
        return eager.gather(
            s.table, batch.rows, self._noisy, s.stats, s.columns, batch.keys, self._salts
        )

    def _step(self, batch: Batch) -> Any:
        s, z = self.state, self._gather(batch)
        loss, dz, gradient = self._differentiate(z, batch, s.dense)
        distinct = eager.sum_by_row(batch.rows, batch.weights, dz)
        eager.update_rows(s.schedule, s.table, s.moments, s.stats, s.columns, s.anchors, *distinct)
        eager.update_dense(
            s.schedule, s.dense, s.dense_moments, gradient, s.dense_penalty, s.dense_steps
        )
        return loss


class CpuEngine(TorchEngine):
    """Row kernels around a torch interaction."""

    _size = 0

    def upload(self, array: Array) -> Array:
        return array

    def download(self, array: Array) -> Array:
        return array

    def run(self, block: Batch, size: int, rates: Array) -> float:
        if size != self._size:
            self._size = size
            self._allocate(size)
        return super().run(block, size, rates)

    def _allocate(self, size: int) -> None:
        self._chunks = min(max(round(size / _CHUNK), 1), _MAX_CHUNKS)
        self._parts = count_parts(self._chunks)
        places = size * self._module.order
        self._seen = np.empty((self._parts, 1 << (2 * places).bit_length()), np.int32)
        self._distinct = np.empty((self._parts, places + 16, 3), np.int32)

    def _gather(self, batch: Batch) -> Array:
        s, z = self.state, aligned_zeros((len(batch.rows), *self._salts.shape))
        noise = (self._noisy, s.stats, s.columns, batch.keys, self._salts)
        rows.gather(count_parts(round(len(z) / (2 * _CHUNK))), s.table, batch.rows, *noise, z)
        return z

    def _gradient(self, batch: Batch) -> tuple[float, Array, Array]:
        s, z = self.state, self._gather(batch)
        loss, dz, gradient = self._differentiate(
            torch.from_numpy(z), Batch(*map(torch.from_numpy, batch)), torch.from_numpy(s.dense)
        )
        return float(loss), dz.numpy(), gradient.numpy()[None]

    def _step(self, batch: Batch) -> float:
        s = self.state
        loss, dz, gradients = self._gradient(batch)
        rows.sum_by_row(self._parts, batch.rows, batch.weights, dz, self._seen, self._distinct)
        sparse = (s.table, s.moments, s.stats, s.columns, s.anchors, self._distinct, dz)
        dense = (s.dense, s.dense_moments, gradients, s.dense_penalty, s.dense_steps)
        rows.update(self._parts, s.schedule, *sparse, *dense)
        return loss


class FusedEngine(CpuEngine):
    """Kernels throughout."""

    def _lay_out(self, n_weights: int) -> tuple[Array, int]:
        kernel = self._module.fused(training=True)
        assert kernel is not None
        self._model = (kernel.net, self._module.rank, self._likelihood.code, self._likelihood.group)
        return np.append(0, kernel.layout), kernel.size

    def _allocate(self, size: int) -> None:
        super()._allocate(size)
        tile = max(fused.TILE, self._likelihood.group)
        tiles = aligned_zeros((self._parts * tile, *self._salts.shape))
        self._scratch = (tiles, aligned_zeros((size,), np.float64), aligned_zeros((size,)))
        self._dz = aligned_zeros((size, *self._salts.shape))
        self._gradients = aligned_zeros((self._chunks, len(self.state.dense)))
        self._losses = np.zeros(self._chunks)

    def run(self, block: Batch, size: int, rates: Array) -> float:
        super().run(block, size, rates)
        loss = float(self._losses.sum())
        self._losses[:] = 0
        return loss

    def _gradient(self, batch: Batch) -> tuple[float, Array, Array]:
        s = self.state
        noise = (self._noisy, s.stats, s.columns, self._salts)
        out = (self._dz, self._gradients, self._losses)
        fused.gradient(
            self._parts, *self._model, s.dense, s.table, *noise, *batch, *self._scratch, *out
        )
        return 0.0, self._dz, self._gradients  # `run` collects the loss


def engine_for(interaction: Interaction, device: torch.device) -> type[TorchEngine]:
    """Choose the engine. This is the only place that does."""
    if device.type != "cpu":
        return TorchEngine
    return FusedEngine if interaction.fused(training=True) else CpuEngine
