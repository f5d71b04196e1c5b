"""Counter-based randomness, the hashed set of links, shuffling and non-link sampling."""

from typing import Any

from numba import int32, int64, uint32, uint64
from numpy.typing import NDArray

from .launch import Threaded, helper, serial, share
from .simd import prefetch

Array = NDArray[Any]

# A pattern that fails this often has few or no free cells; see `draw_non_links`.
TRIES = 32
_AHEAD = 16


@helper
def mix(state: Any, counter: Any) -> Any:
    """Hash a counter into a 64-bit state, with SplitMix64's finaliser."""
    x = uint64(state) + (uint64(counter) + uint64(1)) * uint64(0x9E3779B97F4A7C15)
    x = (x ^ (x >> uint64(30))) * uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> uint64(27))) * uint64(0x94D049BB133111EB)
    return x ^ (x >> uint64(31))


@helper
def _below(bits: Any, n: int) -> int:
    """Map random bits onto ``range(n)``, for n up to 2**32."""
    return int64(((bits >> uint64(32)) * uint64(n)) >> uint64(32))


@helper
def _hash_cell(cells: Array, i: int) -> Any:
    state = uint64(0)
    for k in range(cells.shape[1]):
        state = mix(state, cells[i, k])
    return state | uint64(1)


@serial
def hash_cells(cells: Array, out: Array) -> None:
    """Hash each row of ``cells`` to 64 bits."""
    for i in range(len(cells)):
        out[i] = _hash_cell(cells, i)


@helper
def _key(cells: Array, i: int) -> Any:
    return uint32(max(_hash_cell(cells, i) >> uint64(32), uint64(1)))  # 0 marks an empty slot


@serial
def cell_keys(cells: Array, out: Array) -> None:
    """Hash each row to the 32 bits that sets hold. Models save these, so they must never change."""
    for i in range(len(cells)):
        out[i] = _key(cells, i)


@helper
def _home(slots: Array, key: Any) -> int:
    return _below(uint64(key) << uint64(32), len(slots))


@helper
def _find(slots: Array, key: Any) -> int:
    """Return the slot that holds ``key``, or the empty one where it belongs."""
    at = _home(slots, key)
    while slots[at] != 0 and slots[at] != key:
        at = at + 1 if at + 1 < len(slots) else 0
    return at


@serial
def insert(slots: Array, keys: Array) -> None:
    """Add hashes to an open-addressed set that has room for them."""
    for i in range(len(keys)):
        prefetch(slots, _home(slots, keys[min(i + _AHEAD, len(keys) - 1)]))
        slots[_find(slots, keys[i])] = keys[i]


@helper
def _holds(slots: Array, recent: Array, key: Any) -> bool:
    return bool(slots[_find(slots, key)] | recent[_find(recent, key)])


@serial
def contains(slots: Array, recent: Array, keys: Array, out: Array) -> None:
    """Look hashes up in two sets."""
    for i in range(len(keys)):
        prefetch(slots, _home(slots, keys[min(i + _AHEAD, len(keys) - 1)]))
        out[i] = _holds(slots, recent, keys[i])


@Threaded
def shuffle(part: int, parts: int, seed: int, n: int, first: int, out: Array) -> None:
    """Write places ``first, first + 1, ...`` of a seeded permutation of ``range(n)``.

    Odd multipliers and xor-shifts permute the next power of two; repeating them until the
    result is below ``n`` permutes ``range(n)``. No state is kept, so any slice can be had.
    """
    bits = 2
    while 1 << bits < n:
        bits += 1
    mask, shift = uint64((1 << bits) - 1), uint64(bits // 2)
    rounds = (mix(seed, -1), mix(seed, -2), mix(seed, -3), mix(seed, -4))
    start, stop = share(part, parts, len(out))
    for i in range(start, stop):
        x = uint64(first + i)
        while True:
            for key in rounds:
                x = (x * (key | uint64(1)) + (key >> uint64(32))) & mask
                x ^= x >> shift
            if x < uint64(n):
                break
        out[i] = x


@serial
def entry_keys(seed: int, entries: Array, out: Array) -> None:
    """Give each (entry, slot) the odd 32-bit key that its dropout and noise come from."""
    for i in range(len(entries)):
        state = mix(seed, entries[i])
        for slot in range(out.shape[1]):
            out[i, slot] = int32(mix(state, -1 - slot) | uint64(1))


@helper
def _redraw(
    state: Any, modes: int, pool: Array, bounds: Array, links: Array, i: int, out: Array, at: int
) -> None:
    for k in range(links.shape[1]):
        drawn = pool[bounds[k] + _below(mix(state, k), bounds[k + 1] - bounds[k])]
        out[at, k] = drawn if modes >> k & 1 else links[i, k]


@Threaded
def draw_non_links(
    part: int,
    parts: int,
    seed: int,
    links: Array,
    counters: Array,
    patterns: Array,
    widest: int,
    pool: Array,
    bounds: Array,
    slots: Array,
    recent: Array,
    free: Array,
    out: Array,
    found: Array,
) -> None:
    """Write each link and then its non-links into ``out``, ``(links * (1 + n), modes)``.

    A non-link redraws the modes in one of the bit masks ``patterns`` from
    ``pool[bounds[k]:bounds[k + 1]]``, until it is in neither of the sets ``slots`` and ``recent``.
    Each try picks its pattern anew, or the few free cells of a nearly full fibre would get all
    its draws. After `TRIES` failures it redraws the modes in ``widest``, and after as many more
    it takes a cell from ``free``. If that is empty too, it is marked as not ``found``.
    """
    group = found.shape[1]
    start, stop = share(part, parts, len(links))
    for block in range(start, stop, _AHEAD):
        # The first sweep proposes cells and prefetches their slots; the second checks them.
        for checking in (False, True):
            for i in range(block, min(block + _AHEAD, stop)):
                for k in range(links.shape[1]):
                    out[i * group, k] = links[i, k]
                found[i, 0] = True
                for slot in range(1, group):
                    at = i * group + slot
                    state = mix(seed, uint64(counters[i]) * uint64(group) + uint64(slot))
                    modes = patterns[_below(state, len(patterns))]
                    if not checking:
                        _redraw(state, modes, pool, bounds, links, i, out, at)
                        prefetch(slots, _home(slots, _key(out, at)))
                        continue
                    found[i, slot] = True
                    tries = 0
                    while _holds(slots, recent, _key(out, at)):
                        tries += 1
                        state = mix(state, -1)
                        if tries == 2 * TRIES:
                            found[i, slot] = len(free) > 0
                            for k in range(links.shape[1] if len(free) else 0):
                                out[at, k] = free[_below(state, len(free)), k]
                            break
                        modes = patterns[_below(state, len(patterns))] if tries < TRIES else widest
                        _redraw(state, modes, pool, bounds, links, i, out, at)
