"""Multiply by the matrix of ids that share an entry, without building it."""

from typing import Any

from numpy.typing import NDArray

from .launch import serial
from .simd import LANES, claim, fma, load, prefetch, store

Array = NDArray[Any]

_AHEAD = 8  # entries


@serial
def add_partners(rows: Array, strengths: Array, x: Array, out: Array) -> None:
    """Add to each row of ``out`` the rows of ``x`` that share an entry, times its strength."""
    (n, order), width = rows.shape, x.shape[1]
    for i in range(n):
        later = min(i + _AHEAD, n - 1)
        for c in range(0, width, LANES):
            total = load(x, rows[i, 0] * width + c)
            for k in range(1, order):
                total = total + load(x, rows[i, k] * width + c)
            for k in range(order):
                at = rows[i, k] * width + c
                store(out, at, fma(total - load(x, at), strengths[i], load(out, at)))
                prefetch(x, rows[later, k] * width + c)
                claim(out, rows[later, k] * width + c)
