"""Per-slice normal equations, for fold-in."""

from typing import Any

from numba import float32
from numpy.typing import NDArray

from .launch import Threaded, share
from .simd import LANES, fma, load, store

Array = NDArray[Any]


@Threaded
def accumulate(
    part: int,
    parts: int,
    slices: Array,
    jacobian: Array,
    mode: int,
    slopes: Array,
    bends: Array,
    size: int,
    hessians: Array,
    gradients: Array,
) -> None:
    """Add each entry's terms in a mode's first ``size`` columns to those of its slice.

    ``slices`` is sorted. Only the vectors that cover a Hessian's upper triangle are written.
    """
    order, width = jacobian.shape[1], jacobian.shape[2]
    start, stop = share(part, parts, len(slices))
    # A slice belongs to the part that holds its first entry, so it is summed in one order.
    while 0 < start < len(slices) and slices[start] == slices[start - 1]:
        start += 1
    while 0 < stop < len(slices) and slices[stop] == slices[stop - 1]:
        stop += 1
    for i in range(start, stop):
        source, into = (i * order + mode) * width, slices[i] * width
        for c in range(0, size, LANES):
            x = load(jacobian, source + c)
            store(gradients, into + c, fma(x, slopes[i], load(gradients, into + c)))
            x = x * bends[i]
            for r in range(min(c + LANES, size)):
                at = (into + r) * width + c
                store(hessians, at, fma(x, jacobian[i, mode, r], load(hessians, at)))


@Threaded
def solve(part: int, parts: int, size: int, matrices: Array, vectors: Array) -> None:
    """Solve positive definite systems in place, from their upper triangles, by elimination."""
    width = matrices.shape[2]
    start, stop = share(part, parts, len(matrices))
    for s in range(start, stop):
        a, b = matrices[s], vectors[s]
        for pivot in range(size):
            inverse = float32(1) / a[pivot, pivot]
            for r in range(pivot + 1, size):
                factor = -a[pivot, r] * inverse
                b[r] += factor * b[pivot]
                for c in range(r // LANES * LANES, size, LANES):
                    store(
                        a,
                        r * width + c,
                        fma(load(a, pivot * width + c), factor, load(a, r * width + c)),
                    )
        for r in range(size - 1, -1, -1):
            rest = b[r]
            for c in range(r + 1, size):
                rest -= a[r, c] * b[c]
            b[r] = rest / a[r, r]
