"""CP. A vector holds 16 components of one entry. The arguments are those of `neat`.

The weights are one vector for the intercept, then one number per component.
"""

from typing import Any, NamedTuple

from numpy.typing import NDArray

from .launch import helper
from .simd import LANES, load, splat, store, to_doubles, total

Array = NDArray[Any]


class CPKernel(NamedTuple):
    """What the kernel needs besides the weights."""

    padded_rank: int


@helper
def _product(dense: Array, z: Array, i: int, c: int) -> Any:
    order, width = z.shape[1], z.shape[2]
    product = to_doubles(load(dense, LANES + c))
    for k in range(order):
        product = product * to_doubles(load(z, (i * order + k) * width + c))
    return product


@helper
def terms(
    net: CPKernel, dense: Array, z: Array, a: int, b: int, key_a: int, key_b: int, c: int
) -> tuple[Any, Any]:
    """Return the terms of 16 components, from ``c`` on, for ``z[a]`` and for ``z[b]``."""
    return _product(dense, z, a, c), _product(dense, z, b, c)


@helper
def forward(
    net: CPKernel, dense: Array, z: Array, keys: Array, start: int, n: int, first: int, out: Array
) -> None:
    """Add the interaction, in double precision so that the factors rebuild it exactly."""
    for i in range(n):
        summed = to_doubles(splat(0))
        for c in range(0, net.padded_rank, LANES):
            summed = summed + _product(dense, z, first + i, c)
        out[start + i] += total(summed)


@helper
def backward(
    net: CPKernel,
    dense: Array,
    z: Array,
    keys: Array,
    start: int,
    n: int,
    first: int,
    upstream: Array,
    dz: Array,
    sums: Array,
) -> None:
    """Write each mode's gradient: the product of the modes before it and of those after."""
    order, width = z.shape[1], z.shape[2]
    for i in range(n):
        for c in range(0, net.padded_rank, LANES):
            source, target = (first + i) * order * width + c, (start + i) * order * width + c
            product = splat(upstream[start + i])
            for at in range(0, order * width, width):
                store(dz, target + at, product)
                product = product * load(z, source + at)
            store(sums, LANES + c, load(sums, LANES + c) + product)
            product = load(dense, LANES + c)
            for at in range((order - 1) * width, -1, -width):
                store(dz, target + at, load(dz, target + at) * product)
                product = product * load(z, source + at)


@helper
def finish(net: CPKernel, dense: Array, sums: Array) -> None:
    """Do nothing: the sums are the gradients already."""
