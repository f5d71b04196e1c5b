"""Score all candidates for some queries, then pick the best or count the better.

``tiles`` is ``(blocks, rank + 1, LANES)``: a vector holds one component, or the bias, of 16
candidates. Queries go through in teams of six, whose sums fill the registers of AVX2. Unlike
BLAS, these loops round every candidate alike, so that equal rows tie.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from .launch import Threaded, helper, share
from .simd import LANES, fma, if_less, larger, load, splat, store, total

Array = NDArray[Any]

_TEAM = 6
_STRETCH = 4 * LANES  # the scores that one test rules out


def whole_teams(n: int) -> int:
    """Round a number of queries up to what the kernels take."""
    return -(-n // _TEAM) * _TEAM


@helper
def _store_team(out: Array, at: int, sums: tuple[Any, ...]) -> None:
    for i in range(_TEAM):
        store(out, at + i * out.shape[1], sums[i])


@Threaded
def products(part: int, parts: int, terms: Array, tiles: Array, out: Array) -> None:
    """Write the candidate's bias plus the sum over r of ``terms[query, r]`` times its row."""
    rank = terms.shape[1]
    start, stop = share(part, parts, len(tiles))
    for block in range(start, stop):
        at = block * (rank + 1) * LANES
        for q in range(0, len(terms), _TEAM):
            a = b = c = d = e = f = load(tiles, at + rank * LANES)
            for r in range(rank):
                x = load(tiles, at + r * LANES)
                a, b = fma(x, terms[q, r], a), fma(x, terms[q + 1, r], b)
                c, d = fma(x, terms[q + 2, r], c), fma(x, terms[q + 3, r], d)
                e, f = fma(x, terms[q + 4, r], e), fma(x, terms[q + 5, r], f)
            _store_team(out, q * out.shape[1] + block * LANES, (a, b, c, d, e, f))


@Threaded
def hinges(
    part: int, parts: int, slopes: Array, gains: Array, floors: Array, tiles: Array, out: Array
) -> None:
    """Write the bias plus the sum over components and units of ``gain * max(slope * x, floor)``.

    ``slopes`` and ``gains`` are ``(rank, units)``, and ``floors`` has them for each query.
    """
    rank, units = slopes.shape
    start, stop = share(part, parts, len(tiles))
    for q in range(0, len(floors), _TEAM):
        for block in range(start, stop):
            at = block * (rank + 1) * LANES
            a = b = c = d = e = f = load(tiles, at + rank * LANES)
            for r in range(rank):
                for u in range(units):
                    x, gain = load(tiles, at + r * LANES) * slopes[r, u], gains[r, u]
                    a = fma(larger(x, floors[q, r, u]), gain, a)
                    b = fma(larger(x, floors[q + 1, r, u]), gain, b)
                    c = fma(larger(x, floors[q + 2, r, u]), gain, c)
                    d = fma(larger(x, floors[q + 3, r, u]), gain, d)
                    e = fma(larger(x, floors[q + 4, r, u]), gain, e)
                    f = fma(larger(x, floors[q + 5, r, u]), gain, f)
            _store_team(out, q * out.shape[1] + block * LANES, (a, b, c, d, e, f))


@helper
def _exclude(row: Array, n: int, first: int, last: int, excluded: Array) -> None:
    for j in range(n, len(row)):
        row[j] = -np.inf
    for j in range(first, last):
        row[excluded[j]] = -np.inf


@helper
def _is_worse(value: float, place: int, other_value: float, other_place: int) -> bool:
    return value < other_value or (value == other_value and place > other_place)


@helper
def _replace_worst(values: Array, places: Array, value: float, place: int) -> None:
    """Put a candidate into a heap in place of its root, which is the worst."""
    at = 0
    while 2 * at + 1 < len(values):
        child, twin = 2 * at + 1, min(2 * at + 2, len(values) - 1)
        if _is_worse(values[twin], places[twin], values[child], places[child]):
            child = twin
        if not _is_worse(values[child], places[child], value, place):
            break
        values[at], places[at], at = values[child], places[child], child
    values[at], places[at] = value, place


@Threaded
def pick_best(
    part: int,
    parts: int,
    scores: Array,
    n: int,
    firsts: Array,
    lasts: Array,
    excluded: Array,
    values: Array,
    places: Array,
) -> None:
    """Write each query's best of ``n`` candidates, in no order; -1 where too few are left.

    Query q leaves out ``excluded[firsts[q]:lasts[q]]``. A tie goes to the earlier candidate.
    ``scores`` is overwritten.
    """
    start, stop = share(part, parts, len(scores))
    for q in range(start, stop):
        row, heap, chosen = scores[q], values[q], places[q]
        _exclude(row, n, firsts[q], lasts[q], excluded)
        for j in range(len(heap)):
            heap[j], chosen[j] = -np.inf, -1
        for c in range(0, len(row), _STRETCH):
            end, top = min(c + _STRETCH, len(row)), load(row, c)
            for j in range(c + LANES, end, LANES):
                top = larger(top, load(row, j))
            if total(if_less(heap[0], top, 1, 0)) > 0:
                for j in range(c, end):
                    if row[j] > heap[0]:
                        _replace_worst(heap, chosen, row[j], j)


@Threaded
def count_rivals(
    part: int,
    parts: int,
    scores: Array,
    n: int,
    firsts: Array,
    lasts: Array,
    excluded: Array,
    bounds: Array,
    targets: Array,
    spare_targets: bool,
    own: Array,
    counts: Array,
) -> None:
    """Write how many other candidates score higher than each target, and how many as high.

    Query q has ``targets[bounds[q]:bounds[q + 1]]``. With ``spare_targets`` they are rivals to
    each other even if excluded. ``own`` is scratch, and the rest is as for `pick_best`.
    """
    start, stop = share(part, parts, len(scores))
    for q in range(start, stop):
        row = scores[q]
        for t in range(bounds[q], bounds[q + 1]):
            own[t] = row[targets[t]]
        _exclude(row, n, firsts[q], lasts[q], excluded)
        for t in range(bounds[q], bounds[q + 1] if spare_targets else 0):
            row[targets[t]] = own[t]
        for t in range(bounds[q], bounds[q + 1]):
            score, higher, lower = own[t], 0, 0
            # Floats count exactly up to 2**24.
            for first in range(0, len(row), 1 << 24):
                above = below = splat(0)
                for c in range(first, min(first + (1 << 24), len(row)), LANES):
                    above = above + if_less(score, load(row, c), 1, 0)
                    below = below + if_less(load(row, c), score, 1, 0)
                higher, lower = higher + int(total(above)), lower + int(total(below))
            counts[t, 0] = higher
            counts[t, 1] = len(row) - higher - lower - (row[targets[t]] == score)
