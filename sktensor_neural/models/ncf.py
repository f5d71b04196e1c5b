"""The NCF interaction."""

from itertools import pairwise
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from .cp import paired_means, product
from .interaction import Interaction
from .noise import Dropout

_STREAM = 20


class NCF(Interaction):
    """A product of short rows, beside a tower of ReLU layers on longer ones.

    A row of the table holds both: ``rank`` columns for the product, then the tower's.
    """

    def __init__(
        self, order: int, rank: int, hidden_layer_sizes: list[int], dropout: float
    ) -> None:
        width = hidden_layer_sizes[0]
        super().__init__(
            order, rank + width, hidden_layer_sizes=hidden_layer_sizes, dropout=dropout
        )
        self.config["rank"], self.shown, self._parts = rank, [rank] * order, [rank, width]
        self.layers, self.drops = [], torch.nn.ModuleList()
        for depth, (inputs, outputs) in enumerate(pairwise((order * width, *hidden_layer_sizes))):
            spread = (2 / inputs) ** 0.5
            weights = self.add(f"weights_{depth}", inputs, outputs, spread=spread, step=spread / 2)
            self.layers.append((weights, self.add(f"biases_{depth}", outputs, step=0.3)))
            self.drops.append(Dropout(dropout, inputs, _STREAM + depth))
        last = hidden_layer_sizes[-1]
        start = np.append(np.full(rank, 0.5 / rank**0.5), np.resize([1, -1], last) / last**0.5)
        self.output = self.add("output", rank + last, mean=start, step=0.3)

    def forward(self, rows: Tensor, keys: Tensor | None = None) -> Tensor:
        short, x = rows.split(self._parts, 2)
        x = x.flatten(1)
        for (weights, biases), drop in zip(self.layers, self.drops, strict=True):
            x = torch.addmm(biases, drop(x, keys), weights).relu_()
        return torch.cat([product(short.unbind(1)), x], 1) @ self.output

    def initial_means(self, rng: np.random.Generator) -> NDArray[Any]:
        return np.pad(paired_means(rng, self.order, self._parts[0]), [(0, 0), (0, self._parts[1])])
