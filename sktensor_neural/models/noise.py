"""Counter-based draws, the same on every device and in every kernel.

Each entry of an epoch has an odd 32-bit key. A draw is ``key * salt``, wrapping in int32: a
multiply-shift hash, whose high bits are uniform and nearly independent between salts.
"""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor


def salts(stream: int, *shape: int) -> NDArray[np.int32]:
    """Return fixed, odd multipliers; each use of the keys takes its own ``stream``."""
    words = np.random.SeedSequence(stream).generate_state(int(np.prod(shape)))
    return (words | 1).view(np.int32).reshape(shape)


def cut(rate: float) -> float:
    """Return the value that a draw falls below with probability ``rate``."""
    return float(np.float32((rate - 0.5) * 2**32))


class Dropout(torch.nn.Module):
    """Drops the columns of an ``(entries, width)`` array, given the entries' keys."""

    salts: Tensor

    def __init__(self, rate: float, width: int, stream: int) -> None:
        super().__init__()
        self.rate = rate
        self.register_buffer("salts", torch.from_numpy(salts(stream, width if rate else 0)))

    def forward(self, values: Tensor, keys: Tensor | None) -> Tensor:
        if keys is None or not self.rate:
            return values
        return drop(values, keys[:, None] * self.salts, self.rate)


def drop(values: Tensor, draws: Tensor, rate: float) -> Tensor:
    """Apply inverted dropout."""
    return values * (draws.to(torch.float32) >= cut(rate)) / (1 - rate)
