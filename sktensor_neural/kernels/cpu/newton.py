"""Per-row normal equations: for fold-in, and their solver for `als` too."""

from typing import Any

from numba import float32
from numpy.typing import NDArray

from .launch import Threaded, helper, share
from .simd import LANES, fma, load, store

Array = NDArray[Any]

# Coordinate descent ends when a pass gains this share of what the best pass did.
_ENOUGH, _PASSES = 1e-4, 64


@Threaded
def accumulate(
    part: int,
    parts: int,
    slices: Array,
    jacobian: Array,
    slopes: Array,
    bends: Array,
    size: int,
    hessians: Array,
    gradients: Array,
) -> None:
    """Add each entry's terms in the first ``size`` columns to those of its slice.

    ``slices`` is sorted. Only the vectors that cover a Hessian's upper triangle are written.
    """
    width = jacobian.shape[1]
    start, stop = share(part, parts, len(slices))
    # A slice belongs to the part that holds its first entry, so it is summed in one order.
    while 0 < start < len(slices) and slices[start] == slices[start - 1]:
        start += 1
    while 0 < stop < len(slices) and slices[stop] == slices[stop - 1]:
        stop += 1
    for i in range(start, stop):
        source, into = i * width, slices[i] * width
        for c in range(0, size, LANES):
            x = load(jacobian, source + c)
            store(gradients, into + c, fma(x, slopes[i], load(gradients, into + c)))
            x = x * bends[i]
            for r in range(min(c + LANES, size)):
                at = (into + r) * width + c
                store(hessians, at, fma(x, jacobian[i, r], load(hessians, at)))


@helper
def _eliminate(size: int, a: Array, b: Array, x: Array) -> None:
    width = a.shape[1]
    for pivot in range(size):
        inverse = float32(1) / a[pivot, pivot]
        for r in range(pivot + 1, size):
            factor = -a[pivot, r] * inverse
            b[r] += factor * b[pivot]
            for c in range(r // LANES * LANES, size, LANES):
                added = fma(load(a, pivot * width + c), factor, load(a, r * width + c))
                store(a, r * width + c, added)
    for r in range(size - 1, -1, -1):
        rest = b[r]
        for c in range(r + 1, size):
            rest -= a[r, c] * b[c]
        b[r] = rest / a[r, r]
        x[r] -= b[r]


@helper
def _descend(size: int, bounded: int, a: Array, b: Array, x: Array) -> None:
    width, first = a.shape[1], float32(0)
    for r in range(size):
        for c in range(r):
            a[r, c] = a[c, r]
    for _ in range(_PASSES):
        gain = float32(0)
        for r in range(size):
            step = min(b[r] / a[r, r], x[r]) if r < bounded else b[r] / a[r, r]
            x[r], gain = x[r] - step, gain + step * b[r]
            for c in range(0, size, LANES):
                store(b, c, fma(load(a, r * width + c), -step, load(b, c)))
        first = max(first, gain)
        if gain <= first * _ENOUGH:
            break


@helper
def minimize(size: int, bounded: int, a: Array, b: Array, x: Array) -> None:
    """Move ``x[:size]`` to the least of a quadratic, keeping ``x[:bounded]`` at 0 or more.

    ``a`` holds the upper triangle of its Hessian, and ``b`` its gradient. Both are overwritten.
    Bounds call for coordinate descent; without them, this is elimination.
    """
    if bounded:
        _descend(size, bounded, a, b, x)
    else:
        _eliminate(size, a, b, x)


@Threaded
def solve(
    part: int, parts: int, size: int, bounded: int, hessians: Array, gradients: Array, rows: Array
) -> None:
    """Apply `minimize` to each of some rows."""
    start, stop = share(part, parts, len(rows))
    for s in range(start, stop):
        minimize(size, bounded, hessians[s], gradients[s], rows[s])
