"""The NeAT interaction."""

from itertools import pairwise
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from ..kernels.cpu.neat import NeATKernel
from ..kernels.cpu.simd import LANES, padded
from .interaction import Fused, Interaction, Split
from .noise import cut, drop, salts

_COMPONENT_STREAM, _UNIT_STREAM = 1, 2


class NeAT(Interaction):
    """A sum of small networks, one per component, each fed that component of every mode."""

    salts: Tensor
    unit_salts: Tensor

    def __init__(
        self,
        order: int,
        rank: int,
        hidden_layer_sizes: list[int],
        dropout: float,
        hidden_dropout: float,
        normalize: bool,
    ) -> None:
        super().__init__(
            order,
            rank,
            hidden_layer_sizes=hidden_layer_sizes,
            dropout=dropout,
            hidden_dropout=hidden_dropout,
            normalize=normalize,
        )
        self.hidden = tuple(hidden_layer_sizes)
        self.dropout, self.hidden_dropout, self.normalize = dropout, hidden_dropout, normalize
        # The networks are stacked. A layer is (rank, inputs + 1, outputs), the biases last.
        self.layers = [
            self.add(f"layer_{depth}", rank, inputs + 1, outputs)
            for depth, (inputs, outputs) in enumerate(pairwise((order, *self.hidden, 1)))
        ]
        self.footprint = rank * max(order, *self.hidden)
        self._salts = salts(_COMPONENT_STREAM, 2, padded(rank))
        self._unit_salts = salts(_UNIT_STREAM, sum(self.hidden))
        self.register_buffer("salts", torch.from_numpy(self._salts[:, :rank, None]))
        self.register_buffer("unit_salts", torch.from_numpy(self._unit_salts))

    def forward(self, rows: Tensor, keys: Tensor | None = None) -> Tensor:
        return self.components(rows, keys).T.sum(0)

    def components(self, rows: Tensor, keys: Tensor | None = None) -> Tensor:
        x = rows.permute(2, 0, 1)
        if self.normalize:
            x = nn.functional.normalize(x, dim=2)
        *hidden, last = self.layers
        for layer, unit_salts in zip(hidden, self.unit_salts.split(self.hidden), strict=True):
            x = torch.baddbmm(layer[:, -1:], x, layer[:, :-1]).relu_()
            if keys is not None and self.hidden_dropout:
                x = drop(x, (self.salts[1] * keys)[:, :, None] * unit_salts, self.hidden_dropout)
        components = torch.baddbmm(last[:, -1:], x, last[:, :-1]).squeeze(2)
        if keys is not None and self.dropout:
            components = drop(components, self.salts[0] * keys, self.dropout)
        return components.T

    def initial_weights(self, rng: np.random.Generator) -> NDArray[Any]:
        parts = [
            rng.uniform(-1, 1, layer.shape) / np.sqrt(layer.shape[1] - 1) for layer in self.layers
        ]
        # Without hidden biases, the odd part of a network is linear and cannot be a triple product.
        parts[0][:, -1] /= 2
        parts[0] *= 1.8
        parts[-1] *= 0.8
        parts[-1][:, -1] = 0
        return np.concatenate([p.ravel() for p in parts])

    def weight_steps(self) -> NDArray[Any]:
        # Activations are positive, so Adam moves all of a layer's weights the same way at once,
        # and the effects add up over its inputs: for the last layer, over every component's.
        steps = [1.0, *(4 / max(inputs, 4) for inputs in self.hidden[:-1])]
        steps.append(min(1, 6.4 / np.sqrt(self.rank * self.hidden[-1])))
        return np.repeat(steps, [layer.numel() for layer in self.layers])

    def fused(self, training: bool) -> Fused | None:
        if len(self.hidden) != 1:
            return None
        p, q = (self.dropout, self.hidden_dropout) if training else (0, 0)
        net = NeATKernel(
            modes=(0,) * self.order,
            padded_rank=padded(self.rank),
            normalize=self.normalize,
            gain=1 / ((1 - p) * (1 - q)),
            cut=cut(p),
            hidden_cut=cut(q),
            hidden_dropout=q > 0,
            salts=self._salts,
            unit_salts=self._unit_salts,
        )
        shape = (net.padded_rank // LANES, self.hidden[0] + 1, self.order + 2, LANES)
        places = LANES + np.arange(np.prod(shape)).reshape(shape)
        # (component, slot, unit)
        places = places.transpose(0, 3, 2, 1).reshape(-1, shape[2], shape[1])[: self.rank]
        output = np.concatenate([places[:, -1, :-1], places[:, 0, -1:]], axis=1)
        layout = np.concatenate([places[:, :-1, :-1].ravel(), output.ravel()])
        return Fused(net, layout, LANES + int(np.prod(shape)))

    def split(self, weights: NDArray[Any], mode: int) -> Split | None:
        if len(self.hidden) != 1 or self.normalize:
            return None
        first, last = np.split(weights, [self.layers[0].numel()])
        first, gains = first.reshape(self.layers[0].shape), last.reshape(self.rank, -1)[:, :-1]
        others, biases = -np.delete(first[:, :-1], mode, axis=1), first[:, -1]
        # relu(w x + c) is max(w x, -c) + c, and c is the same for all of a query's candidates.
        return Split(
            "hinges",
            (first[:, mode].copy(), gains.copy()),
            lambda rows: np.einsum("qkr,rku->qru", rows, others) - biases,
        )
