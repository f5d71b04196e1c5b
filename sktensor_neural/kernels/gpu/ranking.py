"""Score all candidates for some queries; see `cpu.ranking`. Equal rows are rounded alike."""

import triton
import triton.language as tl
from torch import Tensor

from .launch import launch, span
from .tiles import LANES

_QUERIES, _CANDIDATES = 16, 128


@triton.jit
def _score(
    slopes: tl.tensor, gains: tl.tensor, terms: tl.tensor, tiles: tl.tensor, out: tl.tensor,
    n_queries: tl.tensor, n: tl.tensor, RANK: tl.constexpr, UNITS: tl.constexpr,
    QUERIES: tl.constexpr, CANDIDATES: tl.constexpr,
) -> None:  # fmt: skip
    candidate, query = span(0, CANDIDATES)[None, :], span(1, QUERIES)[:, None]
    exists, asked = candidate < n, query < n_queries
    row = tiles + candidate // LANES * (RANK + 1) * LANES + candidate % LANES
    total = tl.load(row + RANK * LANES, exists, other=0.0) + tl.zeros((QUERIES, 1), tl.float32)
    for r in range(RANK):
        x = tl.load(row + r * LANES, exists, other=0.0)
        if UNITS:
            for unit in range(r * UNITS, (r + 1) * UNITS):
                floor = tl.load(terms + query * RANK * UNITS + unit, asked, other=0.0)
                total += tl.maximum(x * tl.load(slopes + unit), floor) * tl.load(gains + unit)
        else:
            total += x * tl.load(terms + query * RANK + r, asked, other=0.0)
    tl.store(out + query * n + candidate, total, asked & exists)


def _run(
    slopes: Tensor, gains: Tensor, terms: Tensor, tiles: Tensor, out: Tensor, units: int
) -> None:
    sizes = [(out.shape[1], _CANDIDATES), (len(out), _QUERIES)]
    shape = (*out.shape, terms.shape[1], units, _QUERIES, _CANDIDATES)
    launch(_score, sizes, slopes, gains, terms, tiles, out, *shape)


def products(parts: int, terms: Tensor, tiles: Tensor, out: Tensor) -> None:
    """Write the candidate's bias plus the sum over r of ``terms[query, r]`` times its row."""
    _run(terms, terms, terms, tiles, out, 0)


def hinges(
    parts: int, slopes: Tensor, gains: Tensor, floors: Tensor, tiles: Tensor, out: Tensor
) -> None:
    """Write the bias plus the sum over components and units of ``gain * max(slope * x, floor)``."""
    _run(slopes, gains, floors, tiles, out, slopes.shape[1])
