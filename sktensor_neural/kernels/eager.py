"""The row operations in plain torch: what runs on a GPU, and what `cpu.rows` is tested against."""

import torch
from torch import Tensor

from .constants import (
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


def gather(
    table: Tensor,
    rows: Tensor,
    noisy: bool,
    stats: Tensor,
    columns: Tensor,
    keys: Tensor,
    salts: Tensor,
) -> Tensor:
    """Return each entry's rows, ``(entries, modes, width)``, with their posterior noise."""
    z = table[rows]
    if not noisy:
        return z
    precision = columns[PRECISION] + stats[rows, EVIDENCE, None] * columns[FISHER]
    return z + (keys[:, None, None] * salts).to(z.dtype) * UNIT_NOISE * precision.rsqrt()


def sum_by_row(rows: Tensor, weights: Tensor, gradients: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return the distinct rows of the entries that have weight, their modes and gradients."""
    live = weights > 0
    distinct, places = rows[live].long().flatten().unique(return_inverse=True)
    # Modes that share a row treat it alike, so any of them will do.
    each = torch.arange(len(places), device=rows.device) % rows.shape[1]
    modes = torch.zeros_like(distinct).scatter_reduce_(0, places, each, "amax")
    sums = gradients.new_zeros(len(distinct), gradients.shape[2])
    # On CUDA this sorts and adds in a fixed order, where index_add_ would use atomics.
    sums.index_put_((places,), gradients[live].flatten(0, 1), accumulate=True)
    return distinct, modes, sums


def _adam(gradient: Tensor, mean: Tensor, square: Tensor, beta2: float, mass: Tensor) -> Tensor:
    mean.lerp_(gradient, 1 - BETA1)
    square.lerp_(gradient.square() + EPSILON**2, 1 - beta2)
    return mean * (square / mass).rsqrt()


def update_rows(
    schedule: Tensor,
    table: Tensor,
    moments: Tensor,
    stats: Tensor,
    columns: Tensor,
    anchors: Tensor,
    rows: Tensor,
    modes: Tensor,
    gradients: Tensor,
) -> None:
    """Take one Adam step on distinct rows."""
    value, moment, stat, column = (
        table[rows],
        moments[rows],
        stats[rows, :, None],
        columns[:, modes],
    )
    mass = stat[:, MASS] * ROW_BETA2 + (1 - ROW_BETA2)
    centre, grip = column[MEAN], column[PULL]
    if len(anchors):
        centre, grip = anchors[rows, CENTRE], anchors[rows, GRIP]
    gradients = gradients + (value - centre) * grip * stat[:, PRIOR_SHARE]
    direction = _adam(gradients, moment[:, 0], moment[:, 1], ROW_BETA2, mass)
    value = value - schedule[0] * stat[:, STRIDE] * column[STEP] * direction
    table[rows] = value.maximum(column[FLOOR])
    moments[rows] = moment
    stats[rows, MASS] = mass[:, 0]


def update_dense(
    schedule: Tensor,
    dense: Tensor,
    moments: Tensor,
    gradient: Tensor,
    penalty: Tensor,
    steps: Tensor,
    floors: Tensor,
) -> None:
    """Take one Adam step on the dense weights."""
    rate, step = schedule
    direction = _adam(gradient + penalty * dense, moments[0], moments[1], BETA2, 1 - BETA2**step)
    dense -= rate / (1 - BETA1**step) * steps * direction
    dense.clamp_(min=floors)
