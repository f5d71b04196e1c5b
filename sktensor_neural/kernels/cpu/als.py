"""One mode's share of a sweep of CP by alternating updates.

The mode's entries are grouped by row: row ``first + i`` has the entries
``starts[i]:starts[i + 1]``, and ``others`` holds their rows in the other modes.
"""

import math
from typing import Any

from numba import float32, int64, uint64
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
def _product(table: Array, others: Array, entry: int, c: int) -> Any:
    """Return the product of 16 columns of an entry's other rows."""
    width, later, product = table.shape[1], uint64(min(entry + _AHEAD, len(others) - 1)), splat(1)
    for k in range(others.shape[1]):
        prefetch(table, int64(others[later, k]) * width + c)
        product = product * load(table, int64(others[uint64(entry), k]) * width + c)
    return product


@helper
def _inputs(
    table: Array,
    others: Array,
    start: int,
    n: int,
    c: int,
    row: int,
    rules: Array,
    x: Array,
    terms: Array,
) -> None:
    """Write 16 columns of what a block's entries multiply ``row`` by, and add to their terms.

    Going through the modes one at a time keeps the loops tight. Unsigned indices skip a test.
    """
    width, last = table.shape[1], others.shape[1] - 1
    is_component, is_bias = load(rules, IS_COMPONENT * width + c), load(rules, IS_BIAS * width + c)
    mine = load(table, row * width + c)
    for i in range(n):
        store(x, i * width + c, is_component)
        if not c:
            store(terms, i * LANES, splat(0))
    for k in range(last):
        for i in range(n):
            value = load(table, int64(others[uint64(start + i), uint64(k)]) * width + c)
            store(x, i * width + c, load(x, i * width + c) * value)
            store(terms, i * LANES, fma(value, is_bias, load(terms, i * LANES)))
    for i in range(n):
        value = load(table, int64(others[uint64(start + i), uint64(last)]) * width + c)
        inputs = fma(load(x, i * width + c), value, is_bias)
        store(x, i * width + c, inputs)
        store(terms, i * LANES, fma(inputs, mine, fma(value, is_bias, load(terms, i * LANES))))


@helper
def _residuals(
    values: Array, weights: Array, start: int, n: int, intercept: float, terms: Array, out: Array
) -> tuple[float, float]:
    """Write a block's weighted errors and its weights. Return its squared error and its weight."""
    squares = mass = float32(0)
    for i in range(n):
        weight = weights[uint64(start + i)] if len(weights) else float32(1)
        error = total(load(terms, i * LANES)) + (float32(intercept) - values[uint64(start + i)])
        out[uint64(i), 0], out[uint64(i), 1] = weight * error, weight
        squares, mass = squares + weight * error * error, mass + weight
    return squares, mass


@helper
def _add_products(x: Array, slopes: Array, n: int, size: int, gram: Array, gradient: Array) -> None:
    """Add a block's terms to the gradient, and to the vectors that cover the upper triangle."""
    width = x.shape[1]
    for c in range(0, size, LANES):
        for r in range(0, min(c + LANES, size), 4):
            g = p = q = s = t = splat(0)
            for j in range(n):
                i, at = uint64(j), uint64(r)
                v = load(x, j * width + c)
                g, v = fma(v, slopes[i, 0], g), v * slopes[i, 1]
                p, q = fma(v, x[i, at], p), fma(v, x[i, at + uint64(1)], q)
                s, t = fma(v, x[i, at + uint64(2)], s), fma(v, x[i, at + uint64(3)], t)
            sums = (p, q, s, t)
            for j in range(4):
                store(gram, (r + j) * width + c, load(gram, (r + j) * width + c) + sums[j])
            if not r:
                store(gradient, c, load(gradient, c) + g)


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
    x, terms, gradient = blocks[part, 0], blocks[part, 1], blocks[part, 2, 0]
    slopes = blocks[part, 3]
    begin, end = _own_rows(part, parts, starts)
    for own in range(begin, end):
        row, loss, evidence = first + own, 0.0, 0.0
        for at in range(0, min(size + 3, width) * width, LANES):
            store(gram, at, splat(0))
        for c in range(0, width, LANES):
            store(gradient, c, splat(0))
        for start in range(starts[own], starts[own + 1], BLOCK):
            n = min(BLOCK, starts[own + 1] - start)
            for c in range(0, size, LANES):
                _inputs(table, others, start, n, c, row, rules, x, terms)
            squares, mass = _residuals(values, weights, start, n, intercept, terms, slopes)
            _add_products(x, slopes, n, size, gram, gradient)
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
                    terms = fma(_product(table, others, entry, c), mine, terms)
                score = max(total(terms), float32(_LEAST_RATE))
                if len(logs):
                    summed += value * math.log(score)
                value /= score
            for c in range(0, size, LANES):
                product = to_doubles(_product(table, others, entry, c))
                store(out, own * size + c, load(out, own * size + c) + product * value)
        if len(logs):
            logs[own] = summed
