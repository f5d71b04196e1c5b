"""The interface of an interaction."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from ..kernels.cpu.simd import padded
from ..memory import require_memory

# Training holds each weight with its moments, its gradient, its step, its penalty and some copies.
_BYTES_PER_WEIGHT = 80


class Fused(NamedTuple):
    """A kernel that stands in for an interaction."""

    net: Any  # one of the kernel types that `kernels.cpu.fused` knows
    layout: NDArray[np.intp]  # where the kernel keeps each weight, in the order of `parameters`
    size: int  # the length of its weight vector, whose first `LANES` are the intercept's


class Split(NamedTuple):
    """An interaction as a function of one mode's row, once the other rows are given."""

    kernel: str  # "products" or "hinges", in `kernels.cpu.ranking` and `kernels.gpu.ranking`
    weights: tuple[NDArray[Any], ...]  # its first arguments
    terms: Callable[[NDArray[Any]], NDArray[Any]]  # its next, from (queries, order - 1, rank) rows


class Interaction(nn.Module):
    """Map the rows of an entry to one number.

    A subclass declares its parameters with `add`, and defines `forward`, whose output must be
    proportional to the last of them. Training, fold-in and every loss then work, on any device.
    `fused` and `split` are optional, and only add speed.
    """

    # Rows have a prior of unit variance, and so take longer steps than weights do.
    row_step = 2.5
    non_negative = False  # whether rows and weights are kept at 0 or more

    def __init__(self, order: int, rank: int, **options: Any) -> None:
        super().__init__()
        self.order, self.rank = order, rank
        self.config = {"order": order, "rank": rank, **options}  # rebuilds it
        self.shown = [rank] * order  # how many of each mode's columns are its embedding
        self.footprint = order * rank  # the floats per entry in the largest activation
        self._starts: list[tuple[Any, float, float]] = []

    def add(
        self, name: str, *shape: int, mean: Any = 0.0, spread: float = 0.0, step: float = 1.0
    ) -> nn.Parameter:
        """Declare a parameter, its normal start, and its multiple of the learning rate."""
        require_memory(
            _BYTES_PER_WEIGHT * (size := math.prod(shape)),
            f"Training {type(self).__name__}'s {name}, which has {size:,} weights,",
            "Lower rank, or the layer sizes.",
        )
        parameter = nn.Parameter(torch.zeros(shape, dtype=torch.float32, device="cpu"))
        self.register_parameter(name, parameter)
        self._starts.append((mean, spread, step))
        return parameter

    def count_weights(self) -> int:
        """Return the number of weights, which is about the multiply-adds per entry."""
        return sum(parameter.numel() for parameter in self.parameters())

    def chunk_size(self, floats: int) -> int:
        """Return how many entries to score at a time, for activations of about this size."""
        return max(floats // self.footprint, 1)

    def structure(self) -> tuple[Any, ...]:
        """Return what must match for two interactions to share rows and weights."""
        return (
            self.shown,
            self.non_negative,
            *(parameter.shape for parameter in self.parameters()),
        )

    def forward(self, rows: Tensor, keys: Tensor | None = None) -> Tensor:
        """Score ``rows``, ``(entries, order, rank)``. With ``keys``, apply dropout."""
        raise NotImplementedError

    def components(self, rows: Tensor, keys: Tensor | None = None) -> Tensor:
        """Return the terms that `forward` adds up, ``(entries, rank)``, if it is such a sum."""
        raise NotImplementedError

    def initial_means(self, rng: np.random.Generator) -> NDArray[Any]:
        """Return what each mode's rows start around, ``(order, rank)``."""
        return np.zeros((self.order, self.rank))

    def initial_weights(self, rng: np.random.Generator) -> NDArray[Any]:
        """Return starting values for all parameters, flattened in their order."""
        starts = zip(self.parameters(), self._starts, strict=True)
        return np.concatenate(
            [(mean + rng.normal(0, spread, p.shape)).ravel() for p, (mean, spread, _) in starts]
        )

    def weight_steps(self) -> NDArray[Any]:
        """Return each weight's multiple of the learning rate."""
        sizes = [parameter.numel() for parameter in self.parameters()]
        return np.repeat([step for _, _, step in self._starts], sizes)

    def output_scales(self, factor: float) -> NDArray[Any]:
        """Return what to multiply the weights by, so as to multiply the output by ``factor``."""
        sizes = [parameter.numel() for parameter in self.parameters()]
        return np.repeat([1.0, factor], [sum(sizes[:-1]), sizes[-1]])

    def fused(self, training: bool) -> Fused | None:
        """Return the kernel for these settings, if there is one."""
        return None

    def split(self, weights: NDArray[Any], mode: int) -> Split | None:
        """Return the kernel that scores all of a mode's rows at once, if there is one."""
        return None


def row_width(rank: int) -> int:
    """Return the width of the table: the components, the bias, and padding."""
    return padded(rank + 1)


def bind(module: Interaction, weights: Tensor) -> list[Tensor]:
    """Make the module's parameters views of ``weights[1:]``, and return all the leaves."""
    torch.nn.utils.vector_to_parameters(weights[1:], module.parameters())
    return [weights[0].detach().requires_grad_(), *module.parameters()]


def raw_scores(
    interaction: Interaction, intercept: Tensor, z: Tensor, keys: Tensor | None
) -> Tensor:
    """Return intercept + biases + interaction for table rows ``z``."""
    rank = interaction.rank
    return intercept + z[:, :, rank].sum(1) + interaction(z[:, :, :rank], keys)
