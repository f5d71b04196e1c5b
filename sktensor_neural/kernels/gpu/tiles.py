"""What the interactions' kernels share. A *tile* is some components of a block of entries.

As on the CPU, a *stack* is a tuple with one tile per mode. A program is one warp, with a thread
per component, so that the sums over a tile's entries need no other thread.
"""

from typing import Any

import triton
import triton.language as tl

from ..cpu import simd

LANES = tl.constexpr(simd.LANES)
# If Triton knew these to be aligned, it would give each thread four components of fewer entries.
kernel = triton.jit(do_not_specialize=["n"], do_not_specialize_on_alignment=["z", "dz"])


@triton.jit
def add_sum(sums: tl.tensor, tile: tl.tensor, before: tl.tensor) -> None:
    """Store a tile's sum over its entries, plus what stood there ``before``."""
    tl.store(sums, before + tl.sum(tile, 0, keep_dims=True))


@triton.jit
def own_blocks(n: tl.tensor, BLOCK: tl.constexpr) -> Any:
    """Return where this program's chunk of the entries starts and stops: at whole blocks."""
    chunk, blocks = tl.program_id(0).to(tl.int64), tl.cdiv(n, BLOCK)
    share = tl.cdiv(blocks, tl.num_programs(0)) * BLOCK
    return chunk * share, (chunk + 1) * share


@triton.jit
def load_stack(first: tl.tensor, stride: tl.tensor, live: tl.tensor, ORDER: tl.constexpr) -> Any:
    """Read a tile per mode."""
    stack = ()
    for k in tl.static_range(ORDER):
        stack += (tl.load(first + k * stride, live, other=0.0),)
    return stack


@triton.jit
def offsets(
    dense: tl.tensor, z: tl.tensor, entry: tl.tensor, live: tl.tensor, ORDER: tl.constexpr,
    RANK: tl.constexpr, WIDTH: tl.constexpr,
) -> Any:  # fmt: skip
    """Return the intercept plus each entry's biases, in double precision."""
    total = tl.load(dense).to(tl.float64) + tl.zeros(entry.shape, tl.float64)
    for k in tl.static_range(ORDER):
        total += tl.load(z + (entry * ORDER + k) * WIDTH + RANK, live, other=0.0)
    return total


@triton.jit
def offset_gradients(
    slope: tl.tensor, dz: tl.tensor, sums: tl.tensor, goes_on: tl.tensor, entry: tl.tensor,
    live: tl.tensor, ORDER: tl.constexpr, RANK: tl.constexpr, WIDTH: tl.constexpr,
) -> None:  # fmt: skip
    """Write the gradients of the biases and the intercept, in the first components' program."""
    if tl.program_id(1) == 0:
        tl.store(sums, tl.load(sums, goes_on, other=0.0) + tl.sum(slope))
        for k in tl.static_range(ORDER):
            tl.store(dz + (entry * ORDER + k) * WIDTH + RANK, slope, live)
    tl.debug_barrier()  # the next tile reads these sums
