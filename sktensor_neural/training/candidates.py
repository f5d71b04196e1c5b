"""Score every candidate of one mode for a batch of queries.

A *scorer* takes ``(queries, modes)`` rows, whose column for that mode it ignores. It returns
float32 scores, ``(queries, padded(candidates))``, that are right up to a constant per query.
Equal rows get equal scores, wherever they stand.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from ..kernels.cpu import ranking
from ..kernels.cpu.launch import count_parts
from ..kernels.cpu.simd import LANES, aligned_zeros, padded
from ..models.interaction import Interaction
from .devices import Device, gpu

Array = NDArray[Any]
Scorer = Callable[[Array], Array]

# Scores held at a time: what stays in cache, but a few queries' worth if that is below the limit.
_CACHED_SCORES, _MOST_SCORES = 1 << 19, 1 << 24
_FEW_QUERIES, _MOST_QUERIES = 24, 1536
_CELLS = 1 << 17  # scored at a time, where they are scored one by one
# Multiply-adds per thread below which starting one costs more than it saves.
_GRAIN = 1 << 20


def chunk_size(n_candidates: int) -> int:
    """Return how many queries to score at a time."""
    few = min(_FEW_QUERIES, max(_MOST_SCORES // n_candidates, 1))
    return ranking.whole_teams(min(max(_CACHED_SCORES // n_candidates, few), _MOST_QUERIES))


def tiles_of(rows: Array) -> Array:
    """Lay out the candidates' components and bias for `kernels.cpu.ranking`."""
    tiles = aligned_zeros((padded(len(rows)) // LANES, rows.shape[1], LANES))
    for lane in range(LANES):
        tiles[: len(rows[lane::LANES]), :, lane] = rows[lane::LANES]
    return tiles


def cell_by_cell(scores: Callable[[Array], Array], mode: int, candidates: Array) -> Scorer:
    """Return the scorer for any model, given its function from rows to scores."""
    n = len(candidates)

    def score(queries: Array) -> Array:
        out = np.zeros((len(queries), padded(n)))
        for first in range(0, len(queries), stride := max(1, _CELLS // n)):
            for start in range(0, n, _CELLS):
                block = out[first : first + stride, start : min(start + _CELLS, n)]
                cells = queries[first : first + stride, None].repeat(block.shape[1], axis=1)
                cells[:, :, mode] = candidates[start : start + _CELLS]
                block[:] = scores(cells.reshape(block.size, -1)).reshape(block.shape)
        # Single precision is best spent on the differences.
        return np.asarray(out - out[:, :1], np.float32)

    return score


def candidate_scorer(
    interaction: Interaction,
    weights: Array,
    table: Array,
    scores: Callable[[Array], Array],
    mode: int,
    candidates: Array,
    device: Device,
) -> Scorer:
    """Return the fastest scorer for an interaction."""
    if (split := interaction.split(weights[1:], mode)) is None:
        return cell_by_cell(scores, mode, candidates)
    rank, n = interaction.rank, padded(len(candidates))
    kernel = getattr(gpu().ranking if device.triton else ranking, split.kernel)

    def send(array: Array) -> Any:
        return torch.from_numpy(array).to(device.place) if device.triton else array

    tiles, fixed = send(tiles_of(table[candidates, : rank + 1])), list(map(send, split.weights))
    others = np.delete(np.arange(interaction.order), mode)

    def score(queries: Array) -> Array:
        whole = np.resize(queries[:, others], (ranking.whole_teams(len(queries)), len(others)))
        terms = np.ascontiguousarray(split.terms(table[whole, :rank]), np.float32)
        shape = (len(whole), n)
        out = tiles.new_empty(shape) if device.triton else np.empty(shape, np.float32)
        kernel(count_parts(terms.size * n // _GRAIN), *fixed, send(terms), tiles, out)
        return np.asarray(out.cpu() if isinstance(out, torch.Tensor) else out)[: len(queries)]

    return score
