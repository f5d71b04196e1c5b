"""Gather, forward, loss and backward in one pass, on tiles that stay in the first-level cache."""

import math
from typing import Any

from numba import float32
from numba.extending import overload
from numpy.typing import NDArray

from ..constants import BERNOULLI, GAUSSIAN, MAX_OVERSHOOT, POISSON, SOFTMAX
from . import cp, neat
from .launch import HELPER_OPTIONS, Threaded, helper, serial, share
from .rows import gather_into
from .simd import LANES, claim, store

Array = NDArray[Any]
TILE = 4

_MODULES = {neat.NeATKernel: neat, cp.CPKernel: cp}


def _by_model(name: str) -> Any:
    """Return a function that calls ``name`` in the module of its first argument's model."""

    def stub(*args: Any) -> None:
        raise NotImplementedError(f"{name} exists only in compiled code.")

    @overload(stub, jit_options=HELPER_OPTIONS, strict=False)
    def choose(net: Any, *args: Any) -> Any:
        return getattr(_MODULES[net.instance_class], name).py_func

    return stub


_forward, _backward, _finish = _by_model("forward"), _by_model("backward"), _by_model("finish")
_terms = _by_model("terms")


@helper
def _loss(loss: int, score: float, target: float) -> tuple[float, float]:
    """Return half the deviance, up to a constant for Poisson, and its slope."""
    if loss == BERNOULLI:
        small = math.exp(float32(-abs(score)))
        chance = (1 if score > 0 else small) / (1 + small)
        return max(score, 0) + math.log(float32(1) + small) - target * score, chance - target
    if loss == GAUSSIAN:
        return (score - target) ** 2 / 2, score - target
    if loss == POISSON:
        rate, most, beyond = math.exp(score), MAX_OVERSHOOT * (target + 1), 0.0
        if rate > most:
            rate, beyond = most, score - math.log(most)
        return rate * (1 + beyond) - target * score, rate - target
    return score, 1.0


@helper
def _softmax(scores: Array, weight: float, start: int, n: int, upstream: Array) -> float:
    """Return the weighted loss of a link among its non-links, and write its slopes."""
    top = scores[start]
    for i in range(start + 1, start + n):
        top = max(top, scores[i])
    mass = float32(0)
    for i in range(start, start + n):
        # The floor keeps the slopes, and so their products, clear of the denormal range.
        upstream[i] = math.exp(float32(max(scores[i] - top, -25)))
        mass += upstream[i]
    for i in range(start, start + n):
        upstream[i] *= weight / mass
    upstream[start] -= weight
    return weight * (top + math.log(mass) - scores[start])


@helper
def _slopes(
    loss: int, scores: Array, targets: Array, weights: Array, start: int, n: int, upstream: Array
) -> tuple[float, float]:
    """Write some entries' slopes, and return their weighted loss and the intercept's slope."""
    if loss == SOFTMAX:
        return _softmax(scores, weights[start], start, n, upstream), 0.0
    summed = intercept = 0.0
    for i in range(start, start + n):
        value, slope = _loss(loss, scores[i], targets[i])
        upstream[i] = weights[i] * slope
        summed, intercept = summed + weights[i] * value, intercept + upstream[i]
    return summed, intercept


@serial
def slopes(
    rank: int,
    loss: int,
    group: int,
    dense: Array,
    z: Array,
    targets: Array,
    weights: Array,
    scores: Array,
    upstream: Array,
    dz: Array,
) -> tuple[float, float]:
    """Do all but the interaction, for a model that has no kernel. Its values are in ``scores``.

    Write the slopes and the biases' gradients. Return the loss and the intercept's gradient.
    """
    summed = intercept = 0.0
    for start in range(0, len(z), group):
        for i in range(start, start + group):
            scores[i] += dense[0]
            for k in range(z.shape[1]):
                scores[i] += z[i, k, rank]
        value, slope = _slopes(loss, scores, targets, weights, start, group, upstream)
        summed, intercept = summed + value, intercept + slope
    _bias_gradients(rank, upstream, 0, len(z), dz)
    return summed, intercept


@helper
def _bias_gradients(rank: int, upstream: Array, start: int, n: int, dz: Array) -> None:
    for i in range(start, start + n):
        for k in range(dz.shape[1]):
            dz[i, k, rank] = upstream[i]


@helper
def _add_up(
    net: Any,
    rank: int,
    dense: Array,
    z: Array,
    keys: Array,
    start: int,
    n: int,
    first: int,
    out: Array,
) -> None:
    for i in range(n):
        out[start + i] = dense[0]
        for k in range(z.shape[1]):
            out[start + i] += z[first + i, k, rank]
    _forward(net, dense, z, keys, start, n, first, out)


@Threaded
def score(
    part: int,
    parts: int,
    net: Any,
    rank: int,
    dense: Array,
    table: Array,
    rows: Array,
    keys: Array,
    z: Array,
    out: Array,
) -> None:
    """Write each entry's score. ``z`` is scratch for a tile per part."""
    begin, end = share(part, parts, len(rows))
    for start in range(begin, end, TILE):
        n = min(TILE, end - start)
        # Without noise, the four arrays that describe it are not read.
        gather_into(table, rows, start, start + n, False, table, z, keys, keys, z, part * TILE)
        _add_up(net, rank, dense, z, keys, start, n, part * TILE, out)


@Threaded
def components(
    part: int,
    parts: int,
    net: Any,
    dense: Array,
    table: Array,
    rows: Array,
    keys: Array,
    z: Array,
    out: Array,
) -> None:
    """Write each component's term of each entry's interaction. ``z`` is as for `score`."""
    begin, end = share(part, parts, len(rows))
    for i in range(begin, end, 2):
        j, first = min(i + 1, end - 1), part * TILE
        gather_into(table, rows, i, j + 1, False, table, z, keys, keys, z, first)
        for c in range(0, net.padded_rank, LANES):
            one, other = _terms(net, dense, z, first, first + j - i, keys[i], keys[j], c)
            store(out, i * net.padded_rank + c, one)
            store(out, j * net.padded_rank + c, other)


@Threaded
def gradient(
    part: int,
    parts: int,
    net: Any,
    rank: int,
    loss: int,
    group: int,
    dense: Array,
    table: Array,
    noisy: bool,
    stats: Array,
    columns: Array,
    salts: Array,
    rows: Array,
    targets: Array,
    weights: Array,
    keys: Array,
    z: Array,
    scores: Array,
    upstream: Array,
    dz: Array,
    dense_gradients: Array,
    losses: Array,
) -> None:
    """Write the gradient of the weighted loss for each entry's rows, and for the weights.

    The batch is cut into as many chunks as ``dense_gradients`` has rows, whatever ``parts``
    is. Each chunk's loss is added to its place in ``losses``. The loss ties ``group`` entries
    together, and a tile holds at least that many.
    """
    tile = group if loss == SOFTMAX else TILE
    chunks, first, size = len(dense_gradients), part * tile, dz.shape[1] * dz.shape[2]
    first_chunk, last_chunk = share(part, parts, chunks)
    for chunk in range(first_chunk, last_chunk):
        sums = dense_gradients[chunk]
        for j in range(len(sums)):
            sums[j] = 0
        chunk_loss = intercept = 0.0
        begin, end = share(chunk, chunks, len(rows) // group)
        begin, end = begin * group, end * group
        for start in range(begin, end, tile):
            n = min(tile, end - start)
            gather_into(table, rows, start, start + n, noisy, stats, columns, keys, salts, z, first)
            for at in range((start + n) * size, min(start + n + TILE, end) * size, LANES):
                claim(dz, at)
            _add_up(net, rank, dense, z, keys, start, n, first, scores)
            value, slope = _slopes(loss, scores, targets, weights, start, n, upstream)
            chunk_loss, intercept = chunk_loss + value, intercept + slope
            _backward(net, dense, z, keys, start, n, first, upstream, dz, sums)
            _bias_gradients(rank, upstream, start, n, dz)
        _finish(net, dense, sums)
        sums[0] = intercept
        losses[chunk] += chunk_loss
