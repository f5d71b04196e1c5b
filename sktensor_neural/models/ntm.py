"""The NTM interaction."""

from itertools import pairwise
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from .cp import paired_means, product
from .interaction import Interaction


class NTM(Interaction):
    """A product of the rows, beside ReLU layers of mode products on their outer product.

    The first layer projects each row, so the outer product of the rows themselves is never built.
    Entries are the last axis.
    """

    row_step = 4.5

    def __init__(self, order: int, rank: int, hidden_layer_sizes: list[int]) -> None:
        super().__init__(order, rank, hidden_layer_sizes=hidden_layer_sizes)
        self.footprint = max(max(hidden_layer_sizes) ** order, order * rank)
        self.layers, self._sizes = [], [rank, hidden_layer_sizes[-1] ** order]
        for depth, (inputs, outputs) in enumerate(pairwise((rank, *hidden_layer_sizes))):
            biases = self.add(f"biases_{depth}", outputs**order, 1, spread=0.05, step=0.1)
            # A product of many projections has heavy tails, unless they start small.
            spread = inputs**-0.5 * (1 if depth else min(1.5, 4.5 / order))
            maps = self.add(f"maps_{depth}", order, outputs, inputs, spread=spread, step=spread / 2)
            self.layers.append((maps, biases))
        signs = np.random.default_rng(0).choice([-1, 1], self._sizes[1])
        start = np.append(np.full(rank, 0.5 / rank**0.5), signs / len(signs) ** 0.5)
        self.output = self.add(
            "output", len(start), mean=start, step=min(2 / len(start) ** 0.5, 0.3)
        )

    def forward(self, rows: Tensor, keys: Tensor | None = None) -> Tensor:
        columns, n = rows.permute(1, 2, 0).contiguous(), len(rows)
        (maps, biases), *deeper = self.layers
        x, *others = torch.bmm(maps, columns).unbind()
        for other in others[:-1]:
            x = (x[:, None] * other).flatten(0, 1)
        x = torch.addcmul(biases.view(len(x), -1, 1), x[:, None], others[-1]).relu_().flatten(0, 1)
        for maps, biases in deeper:
            for mode, matrix in enumerate(maps):
                x = matrix @ x.reshape(len(matrix) ** mode, matrix.shape[1], -1)
            x = (x.reshape(-1, n) + biases).relu_()
        plain, deep = self.output.split(self._sizes)
        return torch.addmv(product(columns.unbind()).T @ plain, x.T, deep)

    def initial_means(self, rng: np.random.Generator) -> NDArray[Any]:
        return paired_means(rng, self.order, self.rank)
