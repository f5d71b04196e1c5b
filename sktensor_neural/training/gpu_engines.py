"""Steps on Triton kernels, replayed from a CUDA graph.

A step reads its batch and its rate through counters on the device. So one captured step serves a
whole epoch, in which the host only queues work and never waits for it.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
from torch import Tensor

from .batches import Batch, Batches
from .devices import gpu
from .engines import Array, KernelEngine, kernel_layout
from .gpu_batches import ResidentBatches, can_reside

_BLOCK = 1 << 20  # entries prepared at a time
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
        self._distinct = self._zeros(2, size * order * self.team.size, dtype=torch.int32)
        self._block = Batch(
            self._zeros(steps, size, order, dtype=torch.int32),
            *(
                self._zeros(steps, size, dtype=t)
                for t in (torch.float32, torch.float32, torch.int32)
            ),
        )
        self._rates, self._loss = (self._zeros(n, dtype=torch.float64) for n in (steps, 1))
        self._next = self._zeros(1, dtype=torch.int64)
        can_capture = self.device.type == "cuda" and self.team.size == 1
        self._graph = _Graph(self.device) if can_capture else lambda function: function()

    def _next_step(self) -> None:
        self.state.schedule[:1] = self._rates.index_select(0, self._next)
        self.state.schedule[1:] += 1
        self._loss += self._step(Batch(*(a.index_select(0, self._next)[0] for a in self._block)))
        self._next += 1

    def _take_steps(self, blocks: Iterable[Batch], size: int, rates: Array) -> float:
        remaining = self.upload(rates)
        self._loss.zero_()
        for block in blocks:
            steps = len(block.rows) // size
            for buffer, array in zip(self._block, block, strict=True):
                buffer[:steps] = array.unflatten(0, (steps, size))
            self._rates[:steps], remaining = remaining[:steps], remaining[steps:]
            self._next.zero_()
            for _ in range(steps):
                self._graph(self._next_step)
        return float(self._loss)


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

    def _gradient(self, batch: Batch) -> tuple[Tensor, Tensor, Tensor]:
        z, scores = self._gather_into(batch, self._z), torch.empty_like(batch.targets)
        inputs = (self._net, self._module.rank, self.state.dense, z, batch.keys)
        gpu().fused.forward(*inputs, scores)
        with torch.enable_grad():
            losses = self._likelihood.loss(scores.requires_grad_(), batch.targets)
            [upstream] = torch.autograd.grad(losses, [scores], batch.weights)
        gpu().fused.backward(*inputs, upstream.contiguous(), self._dz, self._sums)
        return (losses.detach().double() * batch.weights).sum(), self._dz, self._sums
