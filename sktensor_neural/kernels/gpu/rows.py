"""Gather rows, sum their gradients, and update them; see `cpu.rows`.

The places of a batch's rows are sorted by row. A block of them is summed by a matrix product, and
the block in which a row starts adds the sums of the blocks that it runs on into.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from .. import constants
from .launch import launch, span

_PLACES, _COLUMNS, _WEIGHTS = 32, 16, 256  # per program, or per pass of one
_MASKED = 2**31 - 1

# Kernels may only read globals that are marked as constant.
MASKED, UNIT_NOISE = tl.constexpr(_MASKED), tl.constexpr(constants.UNIT_NOISE)
BETA1, BETA2, ROW_BETA2, EPSILON = map(
    tl.constexpr, (constants.BETA1, constants.BETA2, constants.ROW_BETA2, constants.EPSILON)
)
EVIDENCE, PRIOR_SHARE, STRIDE, MASS = map(
    tl.constexpr, (constants.EVIDENCE, constants.PRIOR_SHARE, constants.STRIDE, constants.MASS)
)
MEAN, PRECISION, FISHER = map(tl.constexpr, (constants.MEAN, constants.PRECISION, constants.FISHER))
STEP, PULL, FLOOR = map(tl.constexpr, (constants.STEP, constants.PULL, constants.FLOOR))
CENTRE, GRIP = tl.constexpr(constants.CENTRE), tl.constexpr(constants.GRIP)


@triton.jit
def _gather(
    table: tl.tensor, rows: tl.tensor, stats: tl.tensor, columns: tl.tensor, keys: tl.tensor,
    salts: tl.tensor, out: tl.tensor, n: tl.tensor, ORDER: tl.constexpr, WIDTH: tl.constexpr,
    NOISY: tl.constexpr, PLACES: tl.constexpr, COLUMNS: tl.constexpr,
) -> None:  # fmt: skip
    place, column = span(0, PLACES)[:, None], span(1, COLUMNS)[None, :]
    live = place < n
    row = tl.load(rows + place, live, other=0).to(tl.int64)
    value = tl.load(table + row * WIDTH + column)
    if NOISY:
        at = place % ORDER * WIDTH + column
        gained = tl.load(stats + row * 4 + EVIDENCE) * tl.load(
            columns + FISHER * ORDER * WIDTH + at
        )
        precision = tl.load(columns + PRECISION * ORDER * WIDTH + at) + gained
        draw = tl.load(keys + place // ORDER, live, other=0) * tl.load(salts + at)
        value += draw.to(tl.float32) * UNIT_NOISE * tl.rsqrt(precision)
    tl.store(out + place * WIDTH + column, value, live)


def gather(
    parts: int,
    table: Tensor,
    rows: Tensor,
    noisy: bool,
    stats: Tensor,
    columns: Tensor,
    keys: Tensor,
    salts: Tensor,
    out: Tensor,
) -> None:
    """Fill ``out``, ``(entries, modes, width)``, with the rows and their posterior noise."""
    (_, order, width), n = out.shape, rows.numel()
    arrays = (table, rows, stats, columns, keys, salts, out)
    sizes = [(n, _PLACES), (width, _COLUMNS)]
    launch(_gather, sizes, *arrays, n, order, width, noisy, _PLACES, _COLUMNS)


@triton.jit
def _sum_blocks(
    gradients: tl.tensor, distinct: tl.tensor, n: tl.tensor, WIDTH: tl.constexpr,
    PLACES: tl.constexpr, COLUMNS: tl.constexpr,
) -> None:  # fmt: skip
    i, column = span(0, PLACES), span(1, COLUMNS)[None, :]
    row = tl.load(distinct + i, i < n, other=MASKED)
    live = row != MASKED
    is_first = live & (row != tl.load(distinct + i - 1, live & (i % PLACES > 0), other=-1))
    at = tl.load(distinct + n + i, live, other=0).to(tl.int64)[:, None] * WIDTH + column
    same = (row[:, None] == row[None, :]).to(tl.float32)
    sums = tl.dot(same, tl.load(gradients + at, live[:, None], other=0.0), input_precision="ieee")
    tl.store(gradients + at, sums, is_first[:, None])


def sort_places(rows: Tensor, weights: Tensor, distinct: Tensor) -> None:
    """Write some batches' sorted rows and their places to ``distinct``, ``(..., 2, places)``.

    Entries of weight 0 touch no row. Sorting many batches at once costs little more than one.
    """
    masked = rows.where(weights[..., None] > 0, _MASKED).flatten(-2)
    distinct[..., 0, :], distinct[..., 1, :] = masked.sort(stable=True)


def sum_by_row(
    parts: int, rows: Tensor, weights: Tensor, gradients: Tensor, seen: None, distinct: Tensor
) -> None:
    """Sum the gradients of each block's rows. `sort_places` has filled ``distinct``."""
    n, width = rows.numel(), gradients.shape[2]
    sizes = [(n, _PLACES), (width, _COLUMNS)]
    launch(_sum_blocks, sizes, gradients, distinct, n, width, _PLACES, _COLUMNS)


@triton.jit
def _adam(
    gradient: tl.tensor, means: tl.tensor, squares: tl.tensor, live: tl.tensor, beta2: tl.tensor,
    mass: tl.tensor,
) -> Any:  # fmt: skip
    """Update some moments, and return their direction."""
    mean = tl.load(means, live, other=0.0) * BETA1 + gradient * (1 - BETA1)
    square = tl.load(squares, live, other=0.0) * beta2
    square += (gradient * gradient + EPSILON * EPSILON) * (1 - beta2)
    tl.store(means, mean, live)
    tl.store(squares, square, live)
    return mean * tl.rsqrt(square / mass)


@triton.jit
def _update_rows(
    schedule: tl.tensor, table: tl.tensor, moments: tl.tensor, stats: tl.tensor, columns: tl.tensor,
    anchors: tl.tensor, distinct: tl.tensor, gradients: tl.tensor, n: tl.tensor,
    ORDER: tl.constexpr, WIDTH: tl.constexpr, ANCHORED: tl.constexpr, PLACES: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:  # fmt: skip
    i = span(0, PLACES)[:, None]
    end = (tl.program_id(0).to(tl.int64) + 1) * PLACES
    row = tl.load(distinct + i, i < n, other=MASKED).to(tl.int64)
    live = (row != MASKED) & (row != tl.load(distinct + i - 1, (i > 0) & (i < n), other=-1))
    place = tl.load(distinct + n + i, live, other=0).to(tl.int64)
    # Only the block's last row can run on. It is this program's if it starts here.
    last = tl.load(distinct + tl.minimum(end, n) - 1)
    open_row = tl.max(tl.where(live & (row == last), row, -1))
    mass = tl.load(stats + row * 4 + MASS, live, other=0.0) * ROW_BETA2 + (1 - ROW_BETA2)
    stride = tl.load(stats + row * 4 + STRIDE, live, other=0.0) * tl.load(schedule).to(tl.float32)
    share = tl.load(stats + row * 4 + PRIOR_SHARE, live, other=0.0)
    for first in range(0, WIDTH, COLUMNS):
        column = first + tl.arange(0, COLUMNS)[None, :]
        rest = tl.zeros((PLACES, COLUMNS), tl.float32)
        later = end
        while tl.load(distinct + later, later < n, other=MASKED) == open_row:
            heads = later + tl.arange(0, PLACES)[:, None] * PLACES
            is_open = tl.load(distinct + heads, heads < n, other=MASKED) == open_row
            head = tl.load(distinct + n + heads, is_open, other=0).to(tl.int64)
            rest += tl.load(gradients + head * WIDTH + column, is_open, other=0.0)
            later += PLACES * PLACES
        gradient = tl.load(gradients + place * WIDTH + column, live, other=0.0)
        gradient += tl.where(row == open_row, tl.sum(rest, 0, keep_dims=True), 0.0)
        planes, pair = columns + place % ORDER * WIDTH + column, 2 * row * WIDTH + column
        if ANCHORED:
            centre = tl.load(anchors + pair + CENTRE * WIDTH, live, other=0.0)
            grip = tl.load(anchors + pair + GRIP * WIDTH, live, other=0.0)
        else:
            centre = tl.load(planes + MEAN * ORDER * WIDTH)
            grip = tl.load(planes + PULL * ORDER * WIDTH)
        value = tl.load(table + row * WIDTH + column, live, other=0.0)
        gradient += (value - centre) * grip * share
        direction = _adam(gradient, moments + pair, moments + pair + WIDTH, live, ROW_BETA2, mass)
        value -= direction * stride * tl.load(planes + STEP * ORDER * WIDTH)
        floor = tl.load(planes + FLOOR * ORDER * WIDTH)
        tl.store(table + row * WIDTH + column, tl.where(value < floor, floor, value), live)
    tl.debug_barrier()  # every thread has read the old mass
    tl.store(stats + row * 4 + MASS, mass, live)


@triton.jit
def _update_dense(
    schedule: tl.tensor, dense: tl.tensor, moments: tl.tensor, gradients: tl.tensor,
    penalty: tl.tensor, steps: tl.tensor, floors: tl.tensor, n: tl.tensor, WEIGHTS: tl.constexpr,
) -> None:  # fmt: skip
    i = span(0, WEIGHTS)
    live, count = i < n, tl.load(schedule + 1)
    value = tl.load(dense + i, live, other=0.0)
    gradient = (
        tl.load(gradients + i, live, other=0.0) + tl.load(penalty + i, live, other=0.0) * value
    )
    mass = 1 - tl.exp(count * tl.log(tl.full((), BETA2, tl.float64)))
    rate = tl.load(schedule) / (1 - tl.exp(count * tl.log(tl.full((), BETA1, tl.float64))))
    direction = _adam(gradient, moments + i, moments + n + i, live, BETA2, mass.to(tl.float32))
    value -= rate.to(tl.float32) * tl.load(steps + i, live, other=0.0) * direction
    floor = tl.load(floors + i, live, other=0.0)
    tl.store(dense + i, tl.where(value < floor, floor, value), live)


def update(
    parts: int,
    schedule: Tensor,
    table: Tensor,
    moments: Tensor,
    stats: Tensor,
    columns: Tensor,
    anchors: Tensor,
    distinct: Tensor,
    gradients: Tensor,
    dense: Tensor,
    dense_moments: Tensor,
    dense_gradients: Tensor,
    dense_penalty: Tensor,
    dense_steps: Tensor,
    dense_floors: Tensor,
) -> None:
    """Take one Adam step on the distinct rows and on the dense weights."""
    n, (_, order, width), is_anchored = distinct.shape[1], gradients.shape, len(anchors) > 0
    state = (schedule, table, moments, stats, columns, anchors if is_anchored else moments)
    shape = (order, width, is_anchored, _PLACES, _COLUMNS)
    launch(_update_rows, [(n, _PLACES)], *state, distinct, gradients, n, *shape)
    summed, rules = torch.sum(dense_gradients, 0), (dense_penalty, dense_steps, dense_floors)
    sizes = [(len(dense), _WEIGHTS)]
    launch(
        _update_dense, sizes, schedule, dense, dense_moments, summed, *rules, len(dense), _WEIGHTS
    )
