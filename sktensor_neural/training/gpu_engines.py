"""Steps on Triton kernels, replayed from a CUDA graph.

A step fetches its *record*, with its batch and its rate, through a counter on the device. So one
captured step serves a whole epoch, in which the host only queues work and never waits for it.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..kernels.cpu.simd import padded
from .batches import Batch, Batches
from .devices import gpu
from .engines import Array, KernelEngine, kernel_layout
from .gpu_batches import ResidentBatches, can_reside
from .team import Cluster

_BLOCK = 1 << 21  # entries prepared at a time
_WARM_UP = 3  # calls that compile the kernels and set up autograd, before one is captured


class _Graph:
    """Calls a function, and after the first few calls replays a capture of it."""

    def __init__(self, place: torch.device) -> None:
        self._place, self._calls = place, 0
        self._stream, self._graph = torch.cuda.Stream(place), torch.cuda.CUDAGraph()

    def __call__(self, function: Callable[[], None]) -> None:
        self._calls += 1
        with torch.cuda.device(self._place):
            if self._calls <= _WARM_UP:  # on the stream of the capture, which autograd remembers
                self._stream.wait_stream(torch.cuda.current_stream())
                with torch.cuda.stream(self._stream):
                    function()
                torch.cuda.current_stream().wait_stream(self._stream)
                return
            if self._calls == _WARM_UP + 1:
                with torch.cuda.graph(self._graph, None, self._stream, "thread_local"):
                    function()
            self._graph.replay()


def _records(
    n: int, fields: list[tuple[torch.dtype, tuple[int, ...]]], place: torch.device
) -> tuple[Tensor, list[Tensor]]:
    """Return ``n`` records as the rows of one matrix, and a view of each field of them."""
    lengths = [padded(math.prod(shape) * dtype.itemsize // 4) for dtype, shape in fields]
    records = torch.zeros((n, sum(lengths)), dtype=torch.int32, device=place)
    return records, [
        part.view(dtype)[:, : math.prod(shape)].unflatten(1, shape)
        for part, (dtype, shape) in zip(records.split(lengths, 1), fields, strict=True)
    ]


class GpuEngine(KernelEngine):
    """Triton row kernels around a torch interaction."""

    _source: Batches | None = None
    _resident: ResidentBatches | None = None

    def _zeros(self, *shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
        return torch.zeros(shape, dtype=dtype, device=self.device)

    def _kernels(self) -> Any:
        return gpu().rows

    def blocks(self, batches: Batches, epoch: int) -> Iterator[Batch]:
        if batches is not self._source:
            self._source, self._resident = batches, None
            if can_reside(batches, self.device):
                self._resident = ResidentBatches(batches, self.device)
        if self._resident:
            return self._resident.epoch(epoch, _BLOCK)
        return super().blocks(batches, epoch)

    def _allocate(self, size: int) -> None:
        order, steps = self._module.order, max(_BLOCK // size, 1)
        fields = [
            (torch.float64, (2,)),  # the schedule
            (torch.int32, (2, size * order * self.team.size)),  # the sorted places
            (torch.int32, (size, order)),
            *((dtype, (size,)) for dtype in (torch.float32, torch.float32, torch.int32)),
        ]
        self._records, self._queued = _records(steps, fields, self.device)
        self._record, current = _records(1, fields, self.device)
        schedule, self._distinct, *batch = (field[0] for field in current)
        self.state.schedule, self._batch = schedule.copy_(self.state.schedule), Batch(*batch)
        self._losses, self._next = (
            self._zeros(size, dtype=torch.float64),
            self._zeros(1, dtype=torch.int64),
        )
        can_capture = self.device.type == "cuda" and self.team.size == 1
        self._graph = _Graph(self.device) if can_capture else lambda function: function()

    def _weigh(self, losses: Tensor, weights: Tensor) -> None:
        self._losses.addcmul_(losses, weights)

    def _exchange(self, team: Cluster, *own: Any) -> list[Any]:
        joined = super()._exchange(team, *own)
        gpu().rows.sort_places(*joined[:2], self._distinct)
        return joined

    def _next_step(self) -> None:
        torch.index_select(self._records, 0, self._next, out=self._record)
        self._next += 1
        self._step(self._batch)

    def _take_steps(self, blocks: Iterable[Batch], size: int, rates: Array) -> float:
        remaining = self.upload(np.column_stack([rates, 1 + np.arange(len(rates))]))
        remaining[:, 1] += self.state.schedule[1]
        self._losses.zero_()
        for block in blocks:
            steps = len(block.rows) // size
            schedules, distinct, *batches = (field[:steps] for field in self._queued)
            for buffer, array in zip(batches, block, strict=True):
                buffer.copy_(array.unflatten(0, (steps, size)))
            if self.team.size == 1:
                gpu().rows.sort_places(batches[0], batches[2], distinct)
            schedules[:], remaining = remaining[:steps], remaining[steps:]
            self._next.zero_()
            for _ in range(steps):
                self._graph(self._next_step)
        return float(self._losses.sum())


class FusedGpuEngine(GpuEngine):
    """Triton kernels for all but the loss."""

    def _lay_out(self, n_weights: int) -> tuple[Array, int]:
        net, layout, size = kernel_layout(self._module)
        self._net = gpu().fused.on_device(net, self.device)
        return layout, size

    def _allocate(self, size: int) -> None:
        super()._allocate(size)
        self._z, self._dz = (self._zeros(size, *self._salts.shape) for _ in range(2))
        self._sums = self._zeros(gpu().fused.count_chunks(size), len(self.state.dense))

    def _gradient(self, batch: Batch) -> tuple[None, Tensor, Tensor]:
        z, scores = self._gather_into(batch, self._z), torch.empty_like(batch.targets)
        inputs = (self._net, self._module.rank, self.state.dense, z, batch.keys)
        gpu().fused.forward(*inputs, scores)
        with torch.enable_grad():
            losses = self._likelihood.loss(scores.requires_grad_(), batch.targets)
            [upstream] = torch.autograd.grad(losses, [scores], batch.weights)
        gpu().fused.backward(*inputs, upstream.contiguous(), self._dz, self._sums)
        self._weigh(losses.detach(), batch.weights)
        return None, self._dz, self._sums
