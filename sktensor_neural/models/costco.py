"""The CoSTCo interaction."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from .cp import paired_means
from .interaction import Interaction


class CoSTCo(Interaction):
    """A convolution over the modes, one over the components, and a dense layer.

    Each convolution spans its whole axis, so it is a matrix product. Entries are the last axis.
    """

    row_step = 5

    def __init__(self, order: int, rank: int, n_channels: int) -> None:
        super().__init__(order, rank, n_channels=n_channels)
        self.footprint, self.layers = rank * max(n_channels, order), []
        for depth, inputs in enumerate((order, rank * n_channels, n_channels)):
            spread = (2 / inputs) ** 0.5
            step = min(spread * 0.7, 12 / inputs)
            weights = self.add(f"weights_{depth}", n_channels, inputs, spread=spread, step=step)
            biases = self.add(f"biases_{depth}", n_channels, 1, spread=0.2 * (not depth), step=0.3)
            self.layers.append((weights, biases))
        start = np.resize([1, -1], n_channels) / n_channels**0.5
        self.output = self.add("output", n_channels, mean=start, step=0.3)

    def forward(self, rows: Tensor, keys: Tensor | None = None) -> Tensor:
        x = rows.permute(1, 2, 0)
        for weights, biases in self.layers:
            x = torch.addmm(biases, weights, x.reshape(weights.shape[1], -1)).relu_()
        return self.output @ x

    def initial_means(self, rng: np.random.Generator) -> NDArray[Any]:
        return paired_means(rng, self.order, self.rank)
