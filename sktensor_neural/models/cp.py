"""The CP interaction."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from ..kernels.cpu import ranking
from ..kernels.cpu.cp import CPKernel
from ..kernels.cpu.simd import LANES, padded
from .interaction import Fused, Interaction, Split


class CP(Interaction):
    """The weighted sum over components of the product over modes."""

    row_step = 4.5

    def __init__(self, order: int, rank: int) -> None:
        super().__init__(order, rank)
        self.weights = nn.Parameter(torch.zeros(rank, dtype=torch.float32, device="cpu"))

    def forward(self, rows: Tensor, keys: Tensor | None = None) -> Tensor:
        return self.components(rows).sum(1)

    def components(self, rows: Tensor, keys: Tensor | None = None) -> Tensor:
        product: Tensor = self.weights
        for mode in range(self.order):
            product = product * rows[:, mode]
        return product

    def initial_means(self, rng: np.random.Generator) -> NDArray[Any]:
        # Rows near 0 in three or more modes get almost no gradient. So each component starts as
        # the interaction of one pair of modes, with the others near a constant.
        mean = np.ones((self.order, self.rank))
        pairs = np.stack(np.triu_indices(self.order, 1), 1)
        pairs = np.resize(rng.permutation(pairs), (self.rank, 2))
        mean[pairs.T, np.arange(self.rank)] = 0
        return mean * 0.5 ** (1 / max(self.order - 2, 1))

    def initial_weights(self, rng: np.random.Generator) -> NDArray[Any]:
        return np.full(self.rank, 0.5 / np.sqrt(self.rank))

    def weight_steps(self) -> float:
        return 0.3

    def fused(self, training: bool) -> Fused:
        size = padded(self.rank)
        return Fused(CPKernel(size), LANES + np.arange(self.rank), LANES + size)

    def split(self, weights: NDArray[Any], mode: int) -> Split:
        return Split(ranking.products, (), lambda rows: weights * rows.prod(axis=1))
