"""CP, with the weights laid out as in `cpu.cp`."""

from typing import Any

import triton
import triton.language as tl

from .launch import span
from .tiles import LANES, load_stack, offset_gradients, offsets


def constants(net: Any) -> tuple[Any, ...]:
    """Return the kernels' last arguments."""
    return ()


@triton.jit
def forward(
    dense: tl.tensor, z: tl.tensor, keys: tl.tensor, out: tl.tensor, n: tl.tensor,
    ORDER: tl.constexpr, RANK: tl.constexpr, WIDTH: tl.constexpr, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    """Write each entry's score."""
    entry = span(0, BLOCK)[:, None]
    total = offsets(dense, z, entry, entry < n, ORDER, RANK, WIDTH)
    for first in range(0, RANK, LANES):
        lane = first + tl.arange(0, LANES)[None, :]
        x = load_stack(z + entry * ORDER * WIDTH + lane, WIDTH, (entry < n) & (lane < RANK), ORDER)
        product = tl.load(dense + LANES + lane).to(tl.float64)
        for k in tl.static_range(ORDER):
            product = product * x[k]
        total += tl.sum(product, 1, keep_dims=True)
    tl.store(out + entry, total, entry < n)


@triton.jit
def backward(
    dense: tl.tensor, z: tl.tensor, keys: tl.tensor, upstream: tl.tensor, dz: tl.tensor,
    sums: tl.tensor, size: tl.tensor, n: tl.tensor, ORDER: tl.constexpr, RANK: tl.constexpr,
    WIDTH: tl.constexpr, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    """Write the rows' gradients, and this block's sums for the weights."""
    entry, lane = span(0, BLOCK)[:, None], span(1, LANES)[None, :]
    at, live = entry * ORDER * WIDTH + lane, (entry < n) & (lane < RANK)
    own = sums + tl.program_id(0).to(tl.int64) * size
    slope, x = (
        tl.load(upstream + entry, entry < n, other=0.0),
        load_stack(z + at, WIDTH, live, ORDER),
    )
    before = slope
    for k in tl.static_range(ORDER):
        gradient = before * tl.load(dense + LANES + lane)
        for later in tl.static_range(k + 1, ORDER):
            gradient = gradient * x[later]
        tl.store(dz + at + k * WIDTH, gradient, live)
        before = before * x[k]
    tl.store(own + LANES + lane, tl.sum(before, 0, keep_dims=True))
    offset_gradients(slope, dz, own, entry, entry < n, ORDER, RANK, WIDTH)
