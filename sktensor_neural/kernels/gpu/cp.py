"""CP, with the weights laid out as in `cpu.cp`."""

from typing import Any

import triton.language as tl

from .launch import span
from .tiles import LANES, add_sum, kernel, load_stack, offset_gradients, offsets, own_blocks


def constants(net: Any) -> tuple[Any, ...]:
    """Return the kernels' last arguments."""
    return ()


@kernel
def forward(
    dense: tl.tensor, z: tl.tensor, keys: tl.tensor, out: tl.tensor, n: tl.tensor,
    ORDER: tl.constexpr, RANK: tl.constexpr, WIDTH: tl.constexpr, BLOCK: tl.constexpr,
    COMPONENTS: tl.constexpr,
) -> None:  # fmt: skip
    """Write each entry's score."""
    entry = span(0, BLOCK)[:, None]
    total = offsets(dense, z, entry, entry < n, ORDER, RANK, WIDTH)
    for first in range(0, RANK, COMPONENTS):
        lane = first + tl.arange(0, COMPONENTS)[None, :]
        x = load_stack(z + entry * ORDER * WIDTH + lane, WIDTH, (entry < n) & (lane < RANK), ORDER)
        product = tl.load(dense + LANES + lane).to(tl.float64)
        for k in tl.static_range(ORDER):
            product = product * x[k]
        total += tl.sum(product, 1, keep_dims=True)
    tl.store(out + entry, total, entry < n)


@kernel
def backward(
    dense: tl.tensor, z: tl.tensor, keys: tl.tensor, upstream: tl.tensor, dz: tl.tensor,
    sums: tl.tensor, size: tl.tensor, n: tl.tensor, ORDER: tl.constexpr, RANK: tl.constexpr,
    WIDTH: tl.constexpr, BLOCK: tl.constexpr, COMPONENTS: tl.constexpr,
) -> None:  # fmt: skip
    """Write the rows' gradients, and this chunk's sums for the weights."""
    lane, own = span(1, COMPONENTS)[None, :], sums + tl.program_id(0).to(tl.int64) * size
    begin, end = own_blocks(n, BLOCK)
    for start in range(begin, end, BLOCK):
        entry = start + tl.arange(0, BLOCK).to(tl.int64)[:, None]
        goes_on = tl.full(lane.shape, start, tl.int64) > begin
        at, live = entry * ORDER * WIDTH + lane, (entry < n) & (lane < RANK)
        slope = tl.load(upstream + entry, entry < n, other=0.0)
        x, before = load_stack(z + at, WIDTH, live, ORDER), slope
        for k in tl.static_range(ORDER):
            gradient = before * tl.load(dense + LANES + lane)
            for later in tl.static_range(k + 1, ORDER):
                gradient = gradient * x[later]
            tl.store(dz + at + k * WIDTH, gradient, live)
            before = before * x[k]
        add_sum(own + LANES + lane, before, tl.load(own + LANES + lane, goes_on, other=0.0))
        offset_gradients(slope, dz, own, start > begin, entry, entry < n, ORDER, RANK, WIDTH)
