"""Shuffle entries, key them and draw their non-links, bit for bit as `cpu.sampling` does.

torch has few operations on unsigned integers, so the sets of links arrive as int32.
"""

from typing import Any

import triton
import triton.language as tl
from torch import Tensor

from ..cpu import sampling
from .launch import launch, span

_BLOCK = 128
TRIES = tl.constexpr(sampling.TRIES)


@triton.jit
def _bits(value: tl.tensor, like: tl.tensor) -> Any:
    """Return an integer as uint64, in the shape of ``like``."""
    return (tl.zeros(like.shape, tl.int64) + value).to(tl.uint64, bitcast=True)


@triton.jit
def _mix(state: tl.tensor, counter: tl.tensor) -> Any:
    x = state + (_bits(counter, state) + 1) * 0x9E3779B97F4A7C15
    x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9
    x = (x ^ (x >> 27)) * 0x94D049BB133111EB
    return x ^ (x >> 31)


@triton.jit
def _below(bits: tl.tensor, n: tl.tensor) -> Any:
    return ((bits >> 32) * _bits(n, bits) >> 32).to(tl.int64)


@triton.jit(do_not_specialize=["seed", "n", "first", "size", "n_bits"])
def _shuffle(
    out: tl.tensor, seed: tl.tensor, n: tl.tensor, first: tl.tensor, size: tl.tensor,
    n_bits: tl.tensor, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    i = span(0, BLOCK)
    x, waiting = _bits(first + i, i), i < size
    mask = (_bits(1, i) << _bits(n_bits, i)) - 1
    while tl.max(waiting.to(tl.int32)) > 0:
        y = x
        for number in tl.static_range(4):
            key = _mix(_bits(seed, i), -1 - number)
            y = (y * (key | 1) + (key >> 32)) & mask
            y ^= y >> _bits(n_bits // 2, i)
        x = tl.where(waiting, y, x)
        waiting &= x >= _bits(n, i)
    tl.store(out + i, x.to(tl.int64), i < size)


def shuffle(parts: int, seed: int, n: int, first: int, out: Tensor) -> None:
    """Write places ``first, first + 1, ...`` of a seeded permutation of ``range(n)``."""
    n_bits = max((n - 1).bit_length(), 2)
    launch(_shuffle, [(len(out), _BLOCK)], out, seed, n, first, len(out), n_bits, _BLOCK)


@triton.jit(do_not_specialize=["seed", "n"])
def _entry_keys(
    entries: tl.tensor, out: tl.tensor, seed: tl.tensor, n: tl.tensor, GROUP: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    i = span(0, BLOCK)
    state = _mix(_bits(seed, i), tl.load(entries + i // GROUP, i < n, other=0))
    tl.store(out + i, (_mix(state, -1 - i % GROUP) | 1).to(tl.int32), i < n)


def entry_keys(seed: int, entries: Tensor, out: Tensor) -> None:
    """Give each (entry, slot) the odd 32-bit key that its dropout and noise come from."""
    launch(
        _entry_keys, [(out.numel(), _BLOCK)], entries, out, seed, out.numel(), out.shape[1], _BLOCK
    )


@triton.jit
def _holds(slots: tl.tensor, size: tl.tensor, key: tl.tensor, asked: tl.tensor) -> Any:
    at, wanted = _below(key << 32, size), key.to(tl.int32)
    member = tl.load(slots + at, asked, other=0)
    going = (member != 0) & (member != wanted)
    while tl.max(going.to(tl.int32)) > 0:
        at = tl.where(at + 1 < size, at + 1, 0)
        member = tl.where(going, tl.load(slots + at, going, other=0), member)
        going &= (member != 0) & (member != wanted)
    return member != 0


@triton.jit(
    do_not_specialize=["seed", "n", "widest", "n_patterns", "n_slots", "n_recent", "n_free"]
)
def _draw(
    links: tl.tensor, counters: tl.tensor, patterns: tl.tensor, pool: tl.tensor, bounds: tl.tensor,
    slots: tl.tensor, recent: tl.tensor, free: tl.tensor, out: tl.tensor, found: tl.tensor,
    seed: tl.tensor, n: tl.tensor, widest: tl.tensor, n_patterns: tl.tensor, n_slots: tl.tensor,
    n_recent: tl.tensor, n_free: tl.tensor, ORDER: tl.constexpr, GROUP: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    i = span(0, BLOCK)
    link, slot, waiting = i // GROUP, i % GROUP, i < n
    state = _mix(_bits(seed, i), tl.load(counters + link, waiting, other=0) * GROUP + slot)
    tries = 0
    while (tl.max(waiting.to(tl.int32)) > 0) & (tries < 2 * TRIES):
        modes = tl.where(tries < TRIES, tl.load(patterns + _below(state, n_patterns)), widest)
        modes = tl.where(slot > 0, modes, 0)  # the link itself
        hashed = _bits(0, i)
        for k in tl.static_range(ORDER):
            low = tl.load(bounds + k)
            drawn = tl.load(pool + low + _below(_mix(state, k), tl.load(bounds + k + 1) - low))
            kept = tl.load(links + link * ORDER + k, waiting, other=0)
            value = tl.where((modes >> k & 1) != 0, drawn, kept)
            tl.store(out + i * ORDER + k, value, waiting)
            hashed = _mix(hashed, value)
        key = tl.where(hashed >> 32 == 0, _bits(1, i), hashed >> 32)
        waiting &= slot > 0
        waiting = _holds(slots, n_slots, key, waiting) | _holds(recent, n_recent, key, waiting)
        state, tries = _mix(state, -1), tries + 1
    rescued = waiting & (_bits(n_free, i) > 0)
    for mode in tl.static_range(ORDER):
        spare = tl.load(free + _below(state, n_free) * ORDER + mode, rescued, other=0)
        tl.store(out + i * ORDER + mode, spare, rescued)
    tl.store(found + i, rescued | ~waiting, i < n)


def draw_non_links(
    parts: int,
    seed: int,
    links: Tensor,
    counters: Tensor,
    patterns: Tensor,
    widest: int,
    pool: Tensor,
    bounds: Tensor,
    slots: Tensor,
    recent: Tensor,
    free: Tensor,
    out: Tensor,
    found: Tensor,
) -> None:
    """Write each link and then its non-links into ``out``, and whether each was ``found``."""
    arrays = (links, counters, patterns, pool, bounds, slots, recent, free if len(free) else pool)
    numbers = (seed, len(out), widest, *map(len, (patterns, slots, recent, free)))
    shape = (links.shape[1], found.shape[1], _BLOCK)
    launch(_draw, [(len(out), _BLOCK)], *arrays, out, found, *numbers, *shape)
