"""What the interactions' kernels share. A program holds 16 components of a block of entries.

As on the CPU, a *stack* is a tuple with one such tile per mode.
"""

from typing import Any

import triton
import triton.language as tl

from ..cpu import simd

LANES = tl.constexpr(simd.LANES)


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
    slope: tl.tensor, dz: tl.tensor, sums: tl.tensor, entry: tl.tensor, live: tl.tensor,
    ORDER: tl.constexpr, RANK: tl.constexpr, WIDTH: tl.constexpr,
) -> None:  # fmt: skip
    """Write the gradients of the biases and the intercept, in the first components' program."""
    if tl.program_id(1) == 0:
        tl.store(sums, tl.sum(slope))
        for k in tl.static_range(ORDER):
            tl.store(dz + (entry * ORDER + k) * WIDTH + RANK, slope, live)
