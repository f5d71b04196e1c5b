"""NeAT with one hidden layer, with the weights and the draws of `cpu.neat`.

Activations are never stored: the backward pass recomputes them.
"""

from typing import Any

import triton
import triton.language as tl

from .launch import span
from .tiles import LANES, add_sum, kernel, load_stack, offset_gradients, offsets, own_blocks


def constants(net: Any) -> tuple[Any, ...]:
    """Return the kernels' last arguments."""
    draws = (net.salts, net.unit_salts, net.gain, net.cut, net.hidden_cut)
    return (*draws, len(net.unit_salts), net.padded_rank, net.normalize, net.hidden_dropout)


@triton.jit
def _inputs(
    first: tl.tensor, live: tl.tensor, ORDER: tl.constexpr, WIDTH: tl.constexpr,
    NORMALIZE: tl.constexpr,
) -> Any:  # fmt: skip
    """Return the normalised inputs and the inverse of their norm."""
    x = load_stack(first, WIDTH, live, ORDER)
    inverse = tl.full(x[0].shape, 1.0, tl.float32)
    if NORMALIZE:
        inverse = tl.rsqrt(_dot(x, x, 1e-24, ORDER))
    scaled = ()
    for k in tl.static_range(ORDER):
        scaled += (x[k] * inverse,)
    return scaled, inverse


@triton.jit
def _dot(a: tl.tensor, b: tl.tensor, start: tl.tensor, ORDER: tl.constexpr) -> Any:
    total = start + a[0] * b[0]
    for k in tl.static_range(1, ORDER):
        total += a[k] * b[k]
    return total


@triton.jit
def _dropout(
    salts: tl.tensor, key: tl.tensor, gain: tl.tensor, cut: tl.tensor, PADDED: tl.constexpr,
) -> Any:  # fmt: skip
    """Return each component's multiplier, and the state that its units draw from."""
    kept = tl.where((tl.load(salts) * key).to(tl.float32) < cut, 0.0, gain)
    return kept, tl.load(salts + PADDED) * key


@triton.jit
def _unit(first: tl.tensor, wanted: tl.tensor, ORDER: tl.constexpr) -> Any:
    """Read a unit's input weights, its bias and its output weight, or their sums."""
    return load_stack(first, LANES, wanted, ORDER + 2)


@triton.jit
def _activation(
    w: tl.tensor, x: tl.tensor, state: tl.tensor, salt: tl.tensor, cut: tl.tensor,
    ORDER: tl.constexpr, DROPS: tl.constexpr,
) -> Any:  # fmt: skip
    hidden = tl.maximum(_dot(w, x, w[ORDER], ORDER), 0.0)
    if DROPS:
        hidden = tl.where((state * tl.load(salt)).to(tl.float32) < cut, 0.0, hidden)
    return hidden


@triton.jit
def _first_weight(lane: tl.tensor, ORDER: tl.constexpr, UNITS: tl.constexpr) -> Any:
    return LANES + lane // LANES * LANES * (UNITS + 1) * (ORDER + 2) + lane % LANES


@kernel
def forward(
    dense: tl.tensor, z: tl.tensor, keys: tl.tensor, out: tl.tensor, n: tl.tensor,
    ORDER: tl.constexpr, RANK: tl.constexpr, WIDTH: tl.constexpr, BLOCK: tl.constexpr,
    COMPONENTS: tl.constexpr, salts: tl.tensor, unit_salts: tl.tensor, gain: tl.tensor,
    cut: tl.tensor, hidden_cut: tl.tensor, UNITS: tl.constexpr, PADDED: tl.constexpr,
    NORMALIZE: tl.constexpr, DROPS: tl.constexpr,
) -> None:  # fmt: skip
    """Write each entry's score."""
    entry = span(0, BLOCK)[:, None]
    total = offsets(dense, z, entry, entry < n, ORDER, RANK, WIDTH)
    key = tl.load(keys + entry, entry < n, other=0)
    for first in range(0, RANK, COMPONENTS):
        lane = first + tl.arange(0, COMPONENTS).to(tl.int64)[None, :]
        live = (entry < n) & (lane < RANK)
        x, _ = _inputs(z + entry * ORDER * WIDTH + lane, live, ORDER, WIDTH, NORMALIZE)
        kept, state = _dropout(salts + lane, key, gain, cut, PADDED)
        weights = dense + _first_weight(lane, ORDER, UNITS)
        terms = tl.zeros((BLOCK, COMPONENTS), tl.float32)
        for unit in tl.range(UNITS, loop_unroll_factor=4):
            w = _unit(weights + unit * (ORDER + 2) * LANES, True, ORDER)
            hidden = _activation(w, x, state, unit_salts + unit, hidden_cut, ORDER, DROPS)
            terms += hidden * w[ORDER + 1]
        # The output bias must not get the hidden layer's share of the gain.
        terms += tl.load(weights + UNITS * (ORDER + 2) * LANES) * (0.5 - hidden_cut / 4294967296.0)
        total += tl.sum((terms * kept).to(tl.float64), 1, keep_dims=True)
    tl.store(out + entry, total, entry < n)


@kernel
def backward(
    dense: tl.tensor, z: tl.tensor, keys: tl.tensor, upstream: tl.tensor, dz: tl.tensor,
    sums: tl.tensor, size: tl.tensor, n: tl.tensor, ORDER: tl.constexpr, RANK: tl.constexpr,
    WIDTH: tl.constexpr, BLOCK: tl.constexpr, COMPONENTS: tl.constexpr, salts: tl.tensor,
    unit_salts: tl.tensor, gain: tl.tensor, cut: tl.tensor, hidden_cut: tl.tensor,
    UNITS: tl.constexpr, PADDED: tl.constexpr, NORMALIZE: tl.constexpr, DROPS: tl.constexpr,
) -> None:  # fmt: skip
    """Write the rows' gradients, and this chunk's sums for the weights."""
    lane, own = span(1, COMPONENTS)[None, :], sums + tl.program_id(0).to(tl.int64) * size
    begin, end = own_blocks(n, BLOCK)
    for start in range(begin, end, BLOCK):
        entry = start + tl.arange(0, BLOCK).to(tl.int64)[:, None]
        goes_on = tl.full(lane.shape, start, tl.int64) > begin
        first, live = entry * ORDER * WIDTH + lane, (entry < n) & (lane < RANK)
        x, inverse = _inputs(z + first, live, ORDER, WIDTH, NORMALIZE)
        key = tl.load(keys + entry, entry < n, other=0)
        kept, state = _dropout(salts + lane, key, gain, cut, PADDED)
        slope = tl.load(upstream + entry, entry < n, other=0.0)
        outer = kept * slope
        dx = ()
        for _k in tl.static_range(ORDER):
            dx += (tl.zeros((BLOCK, COMPONENTS), tl.float32),)
        at = _first_weight(lane, ORDER, UNITS)
        # Each unit is read a turn early, since no read can overtake the stores before it.
        ahead, sums_ahead = _unit(dense + at, True, ORDER), _unit(own + at, goes_on, ORDER)
        for unit in range(UNITS):
            w, before, then = ahead, sums_ahead, at + (ORDER + 2) * LANES
            ahead, sums_ahead = _unit(dense + then, True, ORDER), _unit(own + then, goes_on, ORDER)
            hidden = _activation(w, x, state, unit_salts + unit, hidden_cut, ORDER, DROPS)
            inner = tl.where(hidden > 0, outer * w[ORDER + 1], 0.0)
            summed = ()
            for k in tl.static_range(ORDER):
                summed += (dx[k] + inner * w[k],)
                add_sum(own + at + k * LANES, inner * x[k], before[k])
            add_sum(own + at + ORDER * LANES, inner, before[ORDER])
            add_sum(own + at + (ORDER + 1) * LANES, outer * hidden, before[ORDER + 1])
            dx, at = summed, then
        add_sum(own + at, outer * (0.5 - hidden_cut / 4294967296.0), sums_ahead[0])
        along = _dot(dx, x, 0.0, ORDER) if NORMALIZE else 0.0
        for mode in tl.static_range(ORDER):
            tl.store(dz + first + mode * WIDTH, (dx[mode] - along * x[mode]) * inverse, live)
        offset_gradients(slope, dz, own, start > begin, entry, entry < n, ORDER, RANK, WIDTH)
