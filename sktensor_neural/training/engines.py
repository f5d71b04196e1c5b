"""One step of training, on the fastest code that the device and the interaction allow.

A step is: gather rows, differentiate, sum the gradients by row, update. `TorchEngine` does all
of it in torch, on any device. `CpuEngine` keeps torch for the interaction alone, and
`FusedEngine` does not use it. `gpu_engines` has their twins on Triton.
"""

import copy
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ..kernels import eager
from ..kernels.constants import FLOOR, N_PLANES
from ..kernels.cpu import fused, rows
from ..kernels.cpu.launch import count_parts
from ..kernels.cpu.simd import aligned_zeros, padded
from ..models.interaction import Interaction, bind, raw_scores
from ..models.likelihoods import Likelihood
from ..models.noise import salts
from .batches import Batch, Batches
from .team import ALONE, Cluster, Team

Array = NDArray[Any]

_ROW_STREAM = 0
# The fixed number of entries whose weight gradients are summed in one piece.
_CHUNK = 256
_MAX_CHUNKS = 64
_ACTIVATION = 1 << 21  # the floats in the largest that a torch module makes at a time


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
    dense_floors: Any
    schedule: Any  # (learning rate, step count)

    @property
    def dense_rules(self) -> tuple[Any, ...]:
        """Each weight's L2 strength, its multiple of the learning rate, and its least value."""
        return self.dense_penalty, self.dense_steps, self.dense_floors

    def map(self, function: Any) -> State:
        """Apply a function to every array."""
        return State(*(function(getattr(self, field.name)) for field in fields(self)))


class TorchEngine:
    """Steps in plain torch."""

    _size = 0

    def __init__(
        self,
        interaction: Interaction,
        likelihood: Likelihood,
        table: Array,
        weights: Array,
        noisy: bool,
        device: torch.device,
        team: Team = ALONE,
    ) -> None:
        self.device, self._likelihood, self._noisy = device, likelihood, noisy
        self.team = team
        self._module = copy.deepcopy(interaction).to(device)
        self.layout, size = self._lay_out(len(weights))
        n, width = table.shape
        host = State(
            table=table,
            moments=aligned_zeros((n, 2, width)),
            stats=aligned_zeros((n, 4)),
            columns=aligned_zeros((N_PLANES, interaction.order, width)),
            anchors=aligned_zeros((0, 2, width)),
            dense=aligned_zeros((size,)),
            dense_moments=aligned_zeros((2, size)),
            dense_penalty=aligned_zeros((size,)),
            dense_steps=aligned_zeros((size,)),
            dense_floors=aligned_zeros((size,)),
            schedule=np.zeros(2),
        )
        host.dense[self.layout] = weights
        host.columns[FLOOR] = host.dense_floors[:] = -np.inf
        if interaction.non_negative:
            host.columns[FLOOR, :, : interaction.rank] = host.dense_floors[1:] = 0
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

    def blocks(self, batches: Batches, epoch: int) -> Iterator[Batch]:
        """Yield an epoch's blocks of whole batches."""
        for block in batches.epoch(epoch):
            if self.device.type == "cuda":  # from pinned memory, a copy does not make the host wait
                pinned = (torch.from_numpy(array).pin_memory() for array in block)
                yield Batch(*(array.to(self.device, non_blocking=True) for array in pinned))
            else:
                yield Batch(*map(self.upload, block))

    def run(self, blocks: Iterable[Batch], size: int, rates: Array) -> float:
        """Take a step per ``size`` entries, each at its rate, and return the weighted loss."""
        if size != self._size:
            self._size = size
            self._allocate(size)
        return self._take_steps(blocks, size, rates)

    def _take_steps(self, blocks: Iterable[Batch], size: int, rates: Array) -> float:
        schedule, loss, remaining = self.state.schedule, 0.0, iter(rates.tolist())
        for block in blocks:
            for start in range(0, len(block.rows), size):
                schedule[0] = next(remaining)
                schedule[1] += 1
                loss += self._step(Batch(*(array[start : start + size] for array in block)))
        return float(loss)

    def blur(self, batch: Batch) -> Array:
        """Return the rows of a batch of NumPy arrays as training sees them, noise included."""
        return self.download(self._gather(Batch(*map(self.upload, batch))))

    def _allocate(self, size: int) -> None:
        """Prepare for batches of this size."""

    def _gather(self, batch: Batch) -> Any:
        s = self.state
        return eager.gather(
            s.table, batch.rows, self._noisy, s.stats, s.columns, batch.keys, self._salts
        )

    def _gradient(self, batch: Batch) -> tuple[Any, Any, Any]:
        """Return the loss, and its gradients in each entry's rows and, in parts, in the weights."""
        dense, z = self.state.dense, self._gather(batch).requires_grad_()
        self._leaves = self._leaves or bind(self._module, dense)
        with torch.enable_grad():
            scores = raw_scores(self._module, self._leaves[0], z, batch.keys)
            losses = self._likelihood.loss(scores, batch.targets)
            dz, *parts = _differentiate(losses, [z, *self._leaves], batch.weights)
        padding = dense.new_zeros(len(dense) - len(self.layout))
        gradient = torch.cat([*(part.flatten() for part in parts), padding])
        return self._weigh(losses.detach(), batch.weights), dz.contiguous(), gradient[None]

    def _weigh(self, losses: Tensor, weights: Tensor) -> Any:
        return (losses.double() * weights).sum()

    def _update(self, rows: Any, weights: Any, dz: Any, gradients: Any) -> None:
        s, distinct = self.state, eager.sum_by_row(rows, weights, dz)
        eager.update_rows(s.schedule, s.table, s.moments, s.stats, s.columns, s.anchors, *distinct)
        eager.update_dense(s.schedule, s.dense, s.dense_moments, gradients[0], *s.dense_rules)

    def _exchange(self, team: Cluster, *own: Any) -> list[Any]:
        """Return the arguments of `_update` for every process's batch, given this one's."""
        rows, weights, dz, gradients = map(torch.as_tensor, own)
        dense, used = gradients.sum(0, keepdim=True), self._module.rank + 1
        # One message: the used columns, then the row's number, which is -1 where it is masked.
        numbers = rows.where(weights[:, None] > 0, -1).view(torch.float32)
        everyone = team.exchange(torch.cat([dz[:, :, :used], numbers[:, :, None]], 2), dense)
        rows = everyone[:, :, used].contiguous().view(torch.int32)
        dz = torch.nn.functional.pad(everyone[:, :, :used], (0, dz.shape[2] - used))
        joined = [rows.clamp(min=0), (rows[:, 0] >= 0).float(), dz, dense]
        return joined if isinstance(own[0], Tensor) else [part.numpy() for part in joined]

    def _step(self, batch: Batch) -> Any:
        loss, *gradients = self._gradient(batch)
        arguments = [batch.rows, batch.weights, *gradients]
        if isinstance(self.team, Cluster):
            arguments = self._exchange(self.team, *arguments)
        self._update(*arguments)
        return loss


def _differentiate(outputs: Tensor, inputs: list[Tensor], upstream: Tensor) -> tuple[Tensor, ...]:
    return torch.autograd.grad(outputs, inputs, upstream, materialize_grads=True)


class KernelEngine(TorchEngine):
    """Row kernels: those of `kernels.cpu.rows`, or of a module with the same signatures."""

    _parts = 1
    _seen: Any = None
    _distinct: Any

    def _kernels(self) -> Any:
        return rows

    def _zeros(self, *shape: int) -> Any:
        return aligned_zeros(shape)

    def _gather_into(self, batch: Batch, z: Any) -> Any:
        s = self.state
        noise = (self._noisy, s.stats, s.columns, batch.keys, self._salts)
        self._kernels().gather(self._parts, s.table, batch.rows, *noise, z)
        return z

    def _gather(self, batch: Batch) -> Any:
        return self._gather_into(batch, self._zeros(len(batch.rows), *self._salts.shape))

    def _update(self, rows: Any, weights: Any, dz: Any, gradients: Any) -> None:
        s = self.state
        self._kernels().sum_by_row(self._parts, rows, weights, dz, self._seen, self._distinct)
        sparse = (s.table, s.moments, s.stats, s.columns, s.anchors, self._distinct, dz)
        dense = (s.dense, s.dense_moments, gradients, *s.dense_rules)
        self._kernels().update(self._parts, s.schedule, *sparse, *dense)


class CpuEngine(KernelEngine):
    """Kernels around a torch interaction."""

    def upload(self, array: Array) -> Array:
        return array

    def download(self, array: Array) -> Array:
        return array

    def _allocate(self, size: int) -> None:
        self._chunks = min(max(round(size / _CHUNK), 1), _MAX_CHUNKS)
        self._parts = count_parts(self._chunks)
        places = size * self._module.order * self.team.size
        self._seen = np.empty((self._parts, 1 << (2 * places).bit_length()), np.int32)
        self._distinct = np.empty((self._parts, places + 16, 3), np.int32)
        self._dz = aligned_zeros((size, *self._salts.shape))
        self._scores, self._upstream = aligned_zeros((size,), np.float64), aligned_zeros((size,))
        self._allocate_scratch(size)

    def _allocate_scratch(self, size: int) -> None:
        self._z, self._gradients = map(aligned_zeros, (self._dz.shape, (1, len(self.state.dense))))
        self._leaves = bind(self._module, torch.from_numpy(self.state.dense))[1:]
        ends = np.cumsum([1, *(leaf.numel() for leaf in self._leaves)])
        self._sums = np.split(self._gradients[0], ends)[1:-1]
        group = self._likelihood.group
        stride = group * -(-self._module.chunk_size(_ACTIVATION) // group)
        self._spans = [slice(start, start + stride) for start in range(0, size, stride)]

    def _gradient(self, batch: Batch) -> tuple[float, Array, Array]:
        z, rank, loss = self._gather_into(batch, self._z), self._module.rank, 0.0
        model = (rank, self._likelihood.code, self._likelihood.group, self.state.dense)
        self._gradients[:] = 0
        for span in self._spans:
            x = torch.from_numpy(z[span, :, :rank]).requires_grad_()
            with torch.enable_grad():
                interaction = self._module(x, torch.from_numpy(batch.keys[span]))
            self._scores[span] = interaction.detach().numpy()
            arrays = (z, batch.targets, batch.weights, self._scores, self._upstream, self._dz)
            value, intercept = fused.slopes(*model, *(array[span] for array in arrays))
            upstream = torch.from_numpy(self._upstream[span])
            dx, *parts = _differentiate(interaction, [x, *self._leaves], upstream)
            torch.from_numpy(self._dz[span, :, :rank]).copy_(dx)
            for sums, part in zip(self._sums, parts, strict=True):
                sums += part.numpy().ravel()
            self._gradients[0, 0] += intercept
            loss += value
        return loss, self._dz, self._gradients


def kernel_layout(interaction: Interaction) -> tuple[Any, Array, int]:
    """Return an interaction's training kernel, where it keeps each weight, and in how much room."""
    kernel = interaction.fused(training=True)
    assert kernel is not None
    return kernel.net, np.append(0, kernel.layout), kernel.size


class FusedEngine(CpuEngine):
    """CPU kernels throughout."""

    def _lay_out(self, n_weights: int) -> tuple[Array, int]:
        net, layout, size = kernel_layout(self._module)
        self._model = (net, self._module.rank, self._likelihood.code, self._likelihood.group)
        return layout, size

    def _allocate_scratch(self, size: int) -> None:
        tile = max(fused.TILE, self._likelihood.group)
        self._z = aligned_zeros((self._parts * tile, *self._salts.shape))
        self._gradients = aligned_zeros((self._chunks, len(self.state.dense)))
        self._losses = np.zeros(self._chunks)

    def _take_steps(self, blocks: Iterable[Batch], size: int, rates: Array) -> float:
        super()._take_steps(blocks, size, rates)
        loss = float(self._losses.sum())
        self._losses[:] = 0
        return loss

    def _gradient(self, batch: Batch) -> tuple[float, Array, Array]:
        s = self.state
        noise = (self._noisy, s.stats, s.columns, self._salts)
        out = (self._z, self._scores, self._upstream, self._dz, self._gradients, self._losses)
        fused.gradient(self._parts, *self._model, s.dense, s.table, *noise, *batch, *out)
        return 0.0, self._dz, self._gradients  # `run` collects the loss
