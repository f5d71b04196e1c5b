"""Launch a Triton kernel, and find a program's share of the work."""

import contextlib
from typing import Any

import torch
import triton
import triton.language as tl


def dispatch(kernel: Any, grid: tuple[int, ...], args: tuple[Any, ...], options: Any) -> None:
    """Run a kernel on the device of its first tensor."""
    place = next(arg.device for arg in args if isinstance(arg, torch.Tensor))
    with torch.cuda.device(place) if place.type == "cuda" else contextlib.nullcontext():
        kernel[grid](*args, **options)


def launch(kernel: Any, sizes: list[tuple[int, int]], *args: Any, **options: Any) -> None:
    """Run a program per block, given each axis's length and block size."""
    if all(grid := tuple(triton.cdiv(length, block) for length, block in sizes)):
        dispatch(kernel, grid, args, {"enable_fp_fusion": True, **options})


@triton.jit
def span(axis: tl.constexpr, BLOCK: tl.constexpr) -> Any:
    """Return this program's positions along an axis."""
    return tl.program_id(axis).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
