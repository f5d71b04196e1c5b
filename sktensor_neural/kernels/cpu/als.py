"""One mode's share of a sweep of CP by alternating updates.

The mode's entries are grouped by row: row ``first + i`` has the entries
``starts[i]:starts[i + 1]``, and ``others`` holds their rows in the other modes.
"""

import math
from typing import Any

from numba import float32, int64
from numpy.typing import NDArray

from .launch import Threaded, helper, serial, share
from .newton import minimize
from .simd import LANES, fma, load, prefetch, splat, store, to_doubles, total

Array = NDArray[Any]

BLOCK = 32  # entries whose products are held at a time
# Planes of `rules`, (5, width).
IS_COMPONENT, IS_BIAS = 0, 1  # 1 in those columns, and 0 elsewhere
CENTRE, RIDGE = 2, 3  # the prior's mean, and its L2 strength
BLUR = 4  # what the other modes' uncertainty adds to the Gram matrix's diagonal, per unit of weight

_AHEAD = 8
_DAMPING = 1e-5  # a share of the diagonal, which keeps single-precision elimination stable
_LEAST_RATE = 1e-30


@serial
def group_by_row(
    rows: Array, mode: int, first: int, cursors: Array, others: Array, order: Array
) -> None:
    """Sort the entries by their row in ``mode``, stably. ``cursors`` begins as ``starts``."""
    for i in range(len(rows)):
        at = cursors[rows[i, mode] - first]
        cursors[rows[i, mode] - first] = at + 1
        order[at] = i
        for k in range(others.shape[1]):
            others[at, k] = rows[i, k + (k >= mode)]


@helper
def _own_rows(part: int, parts: int, starts: Array) -> tuple[int, int]:
    """Share out the rows by their numbers of entries."""
    low, high = share(part, parts, starts[-1])
    begin = 0
    while begin < len(starts) - 1 and starts[begin] < low:
        begin += 1
    end = begin
    while end < len(starts) - 1 and (starts[end] < high or part == parts - 1):
        end += 1
    return begin, end


@helper
def _combine(table: Array, others: Array, entry: int, c: int) -> tuple[Any, Any]:
    """Return the product and the sum of 16 columns of an entry's other rows."""
    width, later = table.shape[1], min(entry + _AHEAD, len(others) - 1)
    product, summed = splat(1), splat(0)
    for k in range(others.shape[1]):
        prefetch(table, int64(others[later, k]) * width + c)
        value = load(table, int64(others[entry, k]) * width + c)
        product, summed = product * value, summed + value
    return product, summed


@helper
def _add_products(
    x: Array, weighted: Array, slopes: Array, n: int, size: int, gram: Array, gradient: Array
) -> None:
    """Add a block's terms to the gradient, and to the vectors that cover the upper triangle."""
    width = x.shape[1]
    for c in range(0, size, LANES):
        summed = splat(0)
        for i in range(n):
            summed = fma(load(weighted, i * width + c), slopes[i], summed)
        store(gradient, c, load(gradient, c) + summed)
        for r in range(0, min(c + LANES, size), 4):
            p = q = s = t = splat(0)
            for i in range(n):
                v = load(weighted, i * width + c)
                p, q = fma(v, x[i, r], p), fma(v, x[i, r + 1], q)
                s, t = fma(v, x[i, r + 2], s), fma(v, x[i, r + 3], t)
            sums = (p, q, s, t)
            for j in range(4):
                store(gram, (r + j) * width + c, load(gram, (r + j) * width + c) + sums[j])


@Threaded
def solve_rows(
    part: int,
    parts: int,
    table: Array,
    first: int,
    starts: Array,
    others: Array,
    values: Array,
    weights: Array,
    intercept: float,
    rules: Array,
    size: int,
    bounded: int,
    blocks: Array,
    grams: Array,
    diagonals: Array,
    losses: Array,
) -> None:
    """Fit each row's first ``size`` columns to its entries, the first ``bounded`` at 0 or more.

    This is a Newton step on the residuals, so the rounding of the Gram matrix does not limit the
    precision. Write each row's Hessian diagonal, and its squared error before the step.
    ``blocks`` is ``(parts, 4, BLOCK, width)`` and ``grams`` ``(parts, width, width)``, for scratch.
    """
    width, gram = table.shape[1], grams[part]
    x, weighted, gradient = blocks[part, 0], blocks[part, 1], blocks[part, 2, 0]
    slopes = blocks[part, 3, :, 0]
    begin, end = _own_rows(part, parts, starts)
    for own in range(begin, end):
        row, loss, evidence = first + own, 0.0, 0.0
        for at in range(0, min(size + 3, width) * width, LANES):
            store(gram, at, splat(0))
        for c in range(0, width, LANES):
            store(gradient, c, splat(0))
        for start in range(starts[own], starts[own + 1], BLOCK):
            n, squares, mass = min(BLOCK, starts[own + 1] - start), float32(0), float32(0)
            for i in range(n):
                weight, score = weights[start + i] if len(weights) else float32(1), splat(0)
                for c in range(0, size, LANES):
                    product, summed = _combine(table, others, start + i, c)
                    is_bias = load(rules, IS_BIAS * width + c)
                    inputs = fma(product, load(rules, IS_COMPONENT * width + c), is_bias)
                    score = fma(inputs, load(table, row * width + c), fma(summed, is_bias, score))
                    store(x, i * width + c, inputs)
                    store(weighted, i * width + c, inputs * weight)
                slopes[i] = error = total(score) + (float32(intercept) - values[start + i])
                squares, mass = squares + weight * error * error, mass + weight
            _add_products(x, weighted, slopes, n, size, gram, gradient)
            loss, evidence = loss + squares, evidence + mass
        for r in range(size):
            blur, ridge = evidence * rules[BLUR, r], rules[RIDGE, r]
            gradient[r] += blur * table[row, r] + ridge * (table[row, r] - rules[CENTRE, r])
            gram[r, r] = diagonals[row, r] = (gram[r, r] + blur + ridge) * (1 + _DAMPING) + 1e-20
        losses[row] = loss
        minimize(size, bounded, gram, gradient, table[row])


@Threaded
def project(
    part: int,
    parts: int,
    table: Array,
    first: int,
    starts: Array,
    others: Array,
    values: Array,
    as_ratios: bool,
    out: Array,
    logs: Array,
) -> None:
    """Write each row's sum of its entries' values times their other rows' product, in float64.

    With ``as_ratios``, each value is divided by its score first, and unless ``logs`` is empty, it
    gets the row's sum of value * log(score).
    """
    width, size = table.shape[1], out.shape[1]
    begin, end = _own_rows(part, parts, starts)
    for own in range(begin, end):
        summed = 0.0
        for c in range(0, size, LANES):
            store(out, own * size + c, to_doubles(splat(0)))
        for entry in range(starts[own], starts[own + 1]):
            value = 1.0 * values[entry]
            if as_ratios:
                terms = splat(0)
                for c in range(0, size, LANES):
                    mine = load(table, (first + own) * width + c)
                    terms = fma(_combine(table, others, entry, c)[0], mine, terms)
                score = max(total(terms), float32(_LEAST_RATE))
                if len(logs):
                    summed += value * math.log(score)
                value /= score
            for c in range(0, size, LANES):
                product = to_doubles(_combine(table, others, entry, c)[0])
                store(out, own * size + c, load(out, own * size + c) + product * value)
        if len(logs):
            logs[own] = summed
