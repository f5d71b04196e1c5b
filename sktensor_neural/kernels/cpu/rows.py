"""Gather rows from the embedding table, sum their gradients, and update them with Adam.

The table is ``(rows, width)`` and holds every mode. A row is its components, then its bias,
then zeros up to a whole number of vectors.
"""

from typing import Any

from numba import float32, int32, int64, uint32, uint64
from numpy.typing import NDArray

from ..constants import (
    BETA1,
    BETA2,
    CENTRE,
    EPSILON,
    EVIDENCE,
    FISHER,
    FLOOR,
    GRIP,
    MASS,
    MEAN,
    PRECISION,
    PRIOR_SHARE,
    PULL,
    ROW_BETA2,
    STEP,
    STRIDE,
    UNIT_NOISE,
)
from .launch import Threaded, helper, share
from .simd import LANES, claim, flush, fma, larger, load, prefetch, rsqrt, splat, store, to_floats

Array = NDArray[Any]
_AHEAD = 8


@helper
def gather_into(
    table: Array,
    rows: Array,
    start: int,
    stop: int,
    noisy: bool,
    stats: Array,
    columns: Array,
    keys: Array,
    salts: Array,
    out: Array,
    first: int,
) -> None:
    """Copy the rows of entries ``start:stop`` to ``out[first:]``, with their posterior noise."""
    order, width = rows.shape[1], table.shape[1]
    for i in range(start, stop):
        ahead = min(i + _AHEAD, len(rows) - 1)
        for k in range(order):
            row, later = int64(rows[i, k]), int64(rows[ahead, k])
            evidence = float32(0)
            if noisy:
                prefetch(stats, later * stats.shape[1])
                evidence = stats[row, EVIDENCE]
            for c in range(0, width, LANES):
                prefetch(table, later * width + c)
                value = load(table, row * width + c)
                if noisy:
                    at, plane = k * width + c, order * width
                    precision = load(columns, PRECISION * plane + at)
                    spread = rsqrt(fma(load(columns, FISHER * plane + at), evidence, precision))
                    value = fma(to_floats(load(salts, at) * keys[i]) * UNIT_NOISE, spread, value)
                store(out, ((first + i - start) * order + k) * width + c, value)


@Threaded
def gather(
    part: int,
    parts: int,
    table: Array,
    rows: Array,
    noisy: bool,
    stats: Array,
    columns: Array,
    keys: Array,
    salts: Array,
    out: Array,
) -> None:
    """Fill ``out``, ``(entries, modes, width)``, for a model that has no fused kernel."""
    start, stop = share(part, parts, len(rows))
    gather_into(table, rows, start, stop, noisy, stats, columns, keys, salts, out, start)


@Threaded
def sum_by_row(
    part: int,
    parts: int,
    rows: Array,
    weights: Array,
    gradients: Array,
    seen: Array,
    distinct: Array,
) -> None:
    """Add the gradients of each repeated row into its first place, in the batch's order.

    Each part owns the rows that hash to it. ``distinct[part]`` gets their number, then
    ``(row, mode, place)`` for each. ``seen[part]`` is scratch for a hash table, whose size is
    a power of two and follows the batch, not the modes. Entries of weight 0 touch no row.
    """
    order, width, mask = rows.shape[1], gradients.shape[2], seen.shape[1] - 1
    for slot in range(mask + 1):
        seen[part, slot] = -1
    # No branch depends on the data: both outcomes are equally likely, and would be mispredicted.
    owned = 1
    for i in range(len(rows)):
        for k in range(order):
            distinct[part, owned, 0] = rows[i, k]
            distinct[part, owned, 1] = k
            distinct[part, owned, 2] = i * order + k
            owner = uint64(uint32(uint32(rows[i, k] >> 2) * uint32(0x9E3779B1))) * uint64(parts)
            owned += (int64(owner >> uint64(32)) == part) & (weights[i] > 0)
    count = 1
    for j in range(1, owned):
        row, mode, place = distinct[part, j, 0], distinct[part, j, 1], distinct[part, j, 2]
        later = int64(distinct[part, min(j + 2 * _AHEAD, owned - 1), 2])
        for c in range(0, width, LANES):
            prefetch(gradients, later * width + c)
        slot = int64(uint64(row) * uint64(0x9E3779B97F4A7C15) >> uint64(34)) & mask
        while seen[part, slot] >= 0 and distinct[part, seen[part, slot], 0] != row:
            slot = (slot + 1) & mask
        if seen[part, slot] < 0:
            seen[part, slot] = int32(count)
            distinct[part, count, 0], distinct[part, count, 1] = row, mode
            distinct[part, count, 2] = place
            count += 1
        else:
            into = int64(distinct[part, seen[part, slot], 2]) * width
            for c in range(0, width, LANES):
                added = load(gradients, into + c) + load(gradients, int64(place) * width + c)
                store(gradients, into + c, added)
    distinct[part, 0, 0] = count - 1


@helper
def _adam(
    gradient: Any, moments: Array, first: int, second: int, beta2: float, correction: Any
) -> Any:
    """Update one vector of moments and return its direction."""
    mean = flush(fma(load(moments, first), BETA1, gradient * (1 - BETA1)))
    square = fma(load(moments, second), beta2, fma(gradient, gradient, EPSILON**2) * (1 - beta2))
    store(moments, first, mean)
    store(moments, second, square)
    return mean * rsqrt(square * correction)


@Threaded
def update(
    part: int,
    parts: int,
    schedule: Array,
    table: Array,
    moments: Array,
    stats: Array,
    columns: Array,
    anchors: Array,
    distinct: Array,
    gradients: Array,
    dense: Array,
    dense_moments: Array,
    dense_gradients: Array,
    dense_penalty: Array,
    dense_steps: Array,
    dense_floors: Array,
) -> None:
    """Take one Adam step on the distinct rows and on the dense weights.

    ``schedule`` is (learning rate, step count). ``dense_gradients`` has one row per chunk of
    the batch. ``dense_penalty`` is each weight's L2 strength per step.
    """
    rate, step = float32(schedule[0]), schedule[1]
    width, plane = table.shape[1], columns.shape[1] * columns.shape[2]
    count = distinct[part, 0, 0]
    for j in range(1, count + 1):
        row, mode = int64(distinct[part, j, 0]), int64(distinct[part, j, 1])
        place = int64(distinct[part, j, 2])
        later = int64(distinct[part, min(j + _AHEAD, count), 0])
        claim(stats, later * stats.shape[1])
        mass = stats[row, MASS] * float32(ROW_BETA2) + float32(1 - ROW_BETA2)
        stats[row, MASS] = mass
        correction = splat(float32(1) / mass)
        stride, prior_share = -rate * stats[row, STRIDE], stats[row, PRIOR_SHARE]
        for c in range(0, width, LANES):
            claim(table, later * width + c)
            prefetch(moments, 2 * later * width + c)
            prefetch(moments, (2 * later + 1) * width + c)
            at = mode * width + c
            value = load(table, row * width + c)
            first = 2 * row * width + c
            centre, grip = load(columns, MEAN * plane + at), load(columns, PULL * plane + at)
            if len(anchors):
                centre = load(anchors, first + CENTRE * width)
                grip = load(anchors, first + GRIP * width)
            gradient = fma((value - centre) * grip, prior_share, load(gradients, place * width + c))
            direction = _adam(gradient, moments, first, first + width, ROW_BETA2, correction)
            value = fma(direction, load(columns, STEP * plane + at) * stride, value)
            store(table, row * width + c, flush(larger(load(columns, FLOOR * plane + at), value)))

    size = len(dense)
    correction = splat(1 / (1 - BETA2**step))
    stride = -rate / float32(1 - BETA1**step)
    start, stop = share(part, parts, size // LANES)
    for c in range(start * LANES, stop * LANES, LANES):
        value = load(dense, c)
        gradient = value * load(dense_penalty, c)
        for chunk in range(len(dense_gradients)):
            gradient = gradient + load(dense_gradients, chunk * size + c)
        direction = _adam(gradient, dense_moments, c, size + c, BETA2, correction)
        value = fma(direction, load(dense_steps, c) * stride, value)
        store(dense, c, flush(larger(load(dense_floors, c), value)))
