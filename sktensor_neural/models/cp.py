"""The CP interaction, and the products that other models build on."""

from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ..kernels.cpu.cp import CPKernel
from ..kernels.cpu.simd import LANES, padded
from .interaction import Fused, Interaction, Split


def product(rows: Sequence[Tensor]) -> Tensor:
    """Return the elementwise product of some rows."""
    return reduce(torch.mul, rows)


def outer(rows: Sequence[Tensor]) -> Tensor:
    """Return each entry's outer product of some rows, flattened."""
    return reduce(lambda a, b: (a[:, :, None] * b[:, None]).flatten(1), rows)


def paired_means(rng: np.random.Generator, order: int, rank: int) -> NDArray[Any]:
    """Return where the rows of a product start, ``(order, rank)``.

    Rows near 0 in three or more modes get almost no gradient. So each component starts as the
    interaction of one pair of modes, with the others near a constant.
    """
    mean = np.ones((order, rank))
    pairs = np.stack(np.triu_indices(order, 1), 1)
    pairs = np.resize(rng.permutation(pairs), (rank, 2))
    mean[pairs.T, np.arange(rank)] = 0
    return mean * 0.5 ** (1 / max(order - 2, 1))


class CP(Interaction):
    """The weighted sum over components of the product over modes."""

    row_step = 4.5

    def __init__(self, order: int, rank: int, non_negative: bool = False) -> None:
        super().__init__(order, rank, non_negative=non_negative)
        self.non_negative = non_negative
        start = 1 / rank if non_negative else 0.5 / np.sqrt(rank)
        self.weights = self.add("weights", rank, mean=start, step=0.3)

    def forward(self, rows: Tensor, keys: Tensor | None = None) -> Tensor:
        return self.components(rows).sum(1)

    def components(self, rows: Tensor, keys: Tensor | None = None) -> Tensor:
        return product([self.weights, *rows.unbind(1)])

    def initial_means(self, rng: np.random.Generator) -> NDArray[Any]:
        if self.non_negative:
            return np.full((self.order, self.rank), 0.6 ** (3 / max(self.order, 3)))
        return paired_means(rng, self.order, self.rank)

    def fused(self, training: bool) -> Fused:
        size = padded(self.rank)
        return Fused(CPKernel(size), LANES + np.arange(self.rank), LANES + size)

    def split(self, weights: NDArray[Any], mode: int) -> Split:
        return Split("products", (), lambda rows: weights * rows.prod(axis=1))
