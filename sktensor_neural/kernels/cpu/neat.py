"""NeAT with one hidden layer. A vector holds 16 components of one entry.

Weights are ``(blocks, units + 1, modes + 2, LANES)``, after one vector for the intercept. A
unit has its input weights, bias and output weight. The extra unit holds the output biases.
Entries go through in pairs, which share the loads of the weights and hide each other's latency.
Activations are never stored: the backward pass recomputes them.
"""

from typing import Any, NamedTuple

from numpy.typing import NDArray

from .launch import helper
from .simd import (
    LANES,
    axpy,
    dot,
    fma,
    if_less,
    load,
    load_stack,
    rsqrt,
    scale,
    splat,
    store,
    store_stack,
    to_doubles,
    to_floats,
    total,
    zero_stack,
)

Array = NDArray[Any]
_MIN_SQUARED_NORM = 1e-24


class NeATKernel(NamedTuple):
    """What the kernel needs besides the weights.

    A draw is ``key * salt`` in int32; it is dropped where it falls below the cut.
    """

    modes: tuple[int, ...]  # only its length counts
    padded_rank: int
    normalize: bool
    gain: float  # 1 / ((1 - p) (1 - q))
    cut: float
    hidden_cut: float
    hidden_dropout: bool
    salts: Array  # (2, padded rank): for the components, and for their units
    unit_salts: Array  # (units,)


@helper
def _inputs(net: NeATKernel, z: Array, i: int, c: int) -> tuple[Any, Any]:
    """Return an entry's normalised inputs and the inverse of their norm."""
    width = z.shape[2]
    x = load_stack(z, i * len(net.modes) * width + c, width, net.modes)
    inverse = splat(1)
    if net.normalize:
        inverse = rsqrt(dot(x, x, splat(_MIN_SQUARED_NORM)))
    return scale(inverse, x), inverse


@helper
def _dropout(net: NeATKernel, key: int, c: int) -> tuple[Any, Any]:
    """Return each component's multiplier, and the state that its units draw from."""
    draw = to_floats(load(net.salts, c) * key)
    kept = if_less(draw, net.cut, 0, net.gain)
    return kept, load(net.salts, net.padded_rank + c) * key


@helper
def _keep_unit(net: NeATKernel, state: Any, unit: int, value: Any) -> Any:
    return if_less(to_floats(state * net.unit_salts[unit]), net.hidden_cut, 0, value)


@helper
def terms(
    net: NeATKernel, dense: Array, z: Array, a: int, b: int, key_a: int, key_b: int, c: int
) -> tuple[Any, Any]:
    """Return the terms of 16 components, from ``c`` on, for ``z[a]`` and for ``z[b]``.

    They come in double precision, so that their sum does not depend on who adds them up.
    """
    order, units = len(net.modes), len(net.unit_salts)
    at, stride = LANES + c * (units + 1) * (order + 2), (order + 2) * LANES
    xa, xb = _inputs(net, z, a, c)[0], _inputs(net, z, b, c)[0]
    (kept_a, state_a), (kept_b, state_b) = _dropout(net, key_a, c), _dropout(net, key_b, c)
    fa = fb = splat(0)
    for unit in range(units):
        w = load_stack(dense, at, LANES, net.modes)
        bias, v = load(dense, at + order * LANES), load(dense, at + stride - LANES)
        ha, hb = dot(w, xa, bias), dot(w, xb, bias)
        if net.hidden_dropout:
            ha, hb = _keep_unit(net, state_a, unit, ha), _keep_unit(net, state_b, unit, hb)
        fa, fb = fma(if_less(ha, 0, 0, ha), v, fa), fma(if_less(hb, 0, 0, hb), v, fb)
        at += stride
    offset = load(dense, at) * _hidden_kept(net)
    return to_doubles((fa + offset) * kept_a), to_doubles((fb + offset) * kept_b)


@helper
def forward(
    net: NeATKernel, dense: Array, z: Array, keys: Array, start: int, n: int, first: int, out: Array
) -> None:
    """Add the interaction of ``z[first:first + n]`` to ``out[start:start + n]``."""
    for a in range(0, n, 2):
        b = min(a + 1, n - 1)
        sum_a = sum_b = to_doubles(splat(0))
        for c in range(0, net.padded_rank, LANES):
            fa, fb = terms(net, dense, z, first + a, first + b, keys[start + a], keys[start + b], c)
            sum_a, sum_b = sum_a + fa, sum_b + fb
        out[start + a] += total(sum_a)
        if b > a:
            out[start + b] += total(sum_b)


@helper
def _hidden_kept(net: NeATKernel) -> float:
    """Return 1 - q, which takes the hidden layer's gain back out of the output bias."""
    return 0.5 - net.hidden_cut / 2**32


@helper
def _store_gradient(
    net: NeATKernel, dx: Any, x: Any, inverse: Any, dz: Array, i: int, c: int
) -> None:
    if net.normalize:
        dx = scale(inverse, axpy(dot(dx, x, splat(0)) * -1, x, dx))
    width = dz.shape[2]
    store_stack(dz, i * len(net.modes) * width + c, width, dx)


@helper
def backward(
    net: NeATKernel,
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
    """Write ``dz[start:start + n]`` and add to the ``sums`` that `finish` turns into gradients.

    With t the upstream gradient where a unit is active, the sums are those of t x and of t.
    """
    order, units = len(net.modes), len(net.unit_salts)
    stride = (order + 2) * LANES
    for c in range(0, net.padded_rank, LANES):
        for a in range(0, n, 2):
            b = min(a + 1, n - 1)
            at = LANES + c * (units + 1) * (order + 2)
            xa, inverse_a = _inputs(net, z, first + a, c)
            xb, inverse_b = _inputs(net, z, first + b, c)
            kept_a, state_a = _dropout(net, keys[start + a], c)
            kept_b, state_b = _dropout(net, keys[start + b], c)
            ga, gb = kept_a * upstream[start + a], kept_b * (upstream[start + b] * (b - a))
            da = db = zero_stack(net.modes)
            for unit in range(units):
                w = load_stack(dense, at, LANES, net.modes)
                bias, v = load(dense, at + order * LANES), load(dense, at + stride - LANES)
                ta, tb = if_less(0, dot(w, xa, bias), ga, 0), if_less(0, dot(w, xb, bias), gb, 0)
                if net.hidden_dropout:
                    ta, tb = _keep_unit(net, state_a, unit, ta), _keep_unit(net, state_b, unit, tb)
                da, db = axpy(ta * v, w, da), axpy(tb * v, w, db)
                so_far = load_stack(sums, at, LANES, net.modes)
                store_stack(sums, at, LANES, axpy(tb, xb, axpy(ta, xa, so_far)))
                store(sums, at + order * LANES, load(sums, at + order * LANES) + (ta + tb))
                at += stride
            store(sums, at, fma(ga + gb, _hidden_kept(net), load(sums, at)))
            _store_gradient(net, db, xb, inverse_b, dz, start + b, c)
            _store_gradient(net, da, xa, inverse_a, dz, start + a, c)


@helper
def finish(net: NeATKernel, dense: Array, sums: Array) -> None:
    """Turn the sums into gradients: v (t x, t) for the inputs, w . t x + bias t for v."""
    order, units = len(net.modes), len(net.unit_salts)
    for c in range(0, net.padded_rank, LANES):
        for unit in range(units):
            at = LANES + (c * (units + 1) + unit * LANES) * (order + 2)
            bias_at, v_at = at + order * LANES, at + (order + 1) * LANES
            tx, t, v = (
                load_stack(sums, at, LANES, net.modes),
                load(sums, bias_at),
                load(dense, v_at),
            )
            w = load_stack(dense, at, LANES, net.modes)
            store(sums, v_at, dot(w, tx, load(dense, bias_at) * t))
            store_stack(sums, at, LANES, scale(v, tx))
            store(sums, bias_at, v * t)
