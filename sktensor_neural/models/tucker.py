"""The Tucker interaction, with TuckER's batch normalisation and dropout."""

import copy
import math
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from .cp import outer, paired_means
from .interaction import Interaction, Split, bind
from .noise import Dropout

_STREAM = 10
_MOMENTUM, _EPSILON = 0.1, 1e-5


class Tucker(Interaction):
    """A core, contracted with a row of each mode.

    The inner modes go first, by one matrix product. That leaves a matrix per entry, which joins
    the first mode to the last.
    """

    row_step = 4.5

    def __init__(self, order: int, rank: list[int], batch_norm: bool, dropout: list[float]) -> None:
        super().__init__(order, max(rank), batch_norm=batch_norm, dropout=dropout)
        self.config["rank"] = self.shown = rank
        first, *inner, last = rank
        self.footprint = max(math.prod(inner), first * last)
        # Updating the core moves the score by a sum over all its cells.
        step = 2 / math.sqrt(math.prod(rank) * self.rank) * min(self.rank / 8, 4) ** 0.5
        self.core = self.add("core", math.prod(inner), first * last, step=min(step, 0.3))
        self.norms = []
        for side, size in (("inner", first), ("outer", last)) * batch_norm:
            # The running mean and variance are saved with the weights, but take no steps.
            running = self.add(f"{side}_running", 2, size, mean=[[0], [1]], step=0)
            gain = 1 if side == "inner" else 1 / math.sqrt(size)
            affine = self.add(f"{side}_affine", 2, size, mean=[[gain], [0]], step=0.3 * gain)
            self.norms.append((running, affine))
        sizes = zip(dropout, (first, first * last, last), strict=True)
        self.drops = torch.nn.ModuleList(
            Dropout(*pair, _STREAM + i) for i, pair in enumerate(sizes)
        )

    def _normalize(self, x: Tensor, side: int, training: bool) -> Tensor:
        if not self.norms:
            return x
        running, (gain, shift) = self.norms[side]
        mean, variance = running.detach()
        if training and len(x) > 1:
            variance, mean = torch.var_mean(x, 0, correction=0)
            running.data.lerp_(torch.stack([mean, variance]).detach(), _MOMENTUM)
        return (x - mean) * (gain * (variance + _EPSILON).rsqrt()) + shift

    def forward(self, rows: Tensor, keys: Tensor | None = None) -> Tensor:
        first, *inner, last = (
            row if size == self.rank else row[:, :size]
            for row, size in zip(rows.unbind(1), self.shown, strict=True)
        )
        before, within, after = self.drops
        x = before(self._normalize(first, 0, keys is not None), keys)
        matrices = within(outer(inner) @ self.core if inner else self.core, keys)
        x = (x[:, None] @ matrices.view(-1, x.shape[1], last.shape[1]).squeeze(0)).squeeze(1)
        return torch.linalg.vecdot(after(self._normalize(x, 1, keys is not None), keys), last)

    def initial_means(self, rng: np.random.Generator) -> NDArray[Any]:
        return paired_means(rng, self.order, self.rank)

    def initial_weights(self, rng: np.random.Generator) -> NDArray[Any]:
        """Start as CP: with a diagonal core, which wraps round in the modes of lower rank."""
        weights, (first, *inner, last) = super().initial_weights(rng), self.shown
        diagonal = [np.arange(self.rank)] * self.order
        places = np.ravel_multi_index(diagonal, (*inner, first, last), mode="wrap")
        weights[places] = 0.5 / np.sqrt(self.rank)
        return weights

    def core_of(self, weights: NDArray[Any]) -> NDArray[Any]:
        """Return the core among some weights, with an axis per mode."""
        first, *inner, last = self.shown
        return np.moveaxis(weights[: self.core.numel()].reshape(*inner, first, last), -2, 0)

    def affine_core(self, weights: NDArray[Any]) -> NDArray[Any]:
        """Return the core for rows that end in a 1, with any batch normalisation folded in."""
        core, rest = np.pad(self.core_of(weights), (0, 1)), weights[self.core.numel() :]
        sides = np.split(rest, [4 * self.shown[0]]) if self.norms else []
        for side, part in enumerate(sides):
            mean, variance, gain, shift = part.reshape(4, -1)
            gain = gain / np.sqrt(variance + _EPSILON)
            if side:
                core[..., :-1] *= gain
                core[(-1,) * (self.order - 1)][:-1] += shift - mean * gain
            else:
                core[-1] = np.tensordot(shift - mean * gain, core[:-1], 1)
                core[:-1] *= gain.reshape(-1, *[1] * (self.order - 1))
        return core

    def split(self, weights: NDArray[Any], mode: int) -> Split:
        module = copy.deepcopy(self).double().requires_grad_(False)
        bind(module, torch.from_numpy(np.append(0, weights).astype(np.float64)))

        @torch.enable_grad()
        def slopes(others: NDArray[Any]) -> NDArray[Any]:
            """The score is linear in each row, so its gradient there is all that ranking needs."""
            rows = torch.from_numpy(np.insert(others, mode, 0, axis=1)).double().requires_grad_()
            for part in rows.split(self.chunk_size(1 << 20)):
                module(part).sum().backward()
            assert rows.grad is not None
            return rows.grad[:, mode].numpy()

        return Split("products", (), slopes)
