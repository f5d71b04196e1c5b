"""The interface of an interaction."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from torch import Tensor, nn

from ..kernels.cpu.simd import padded


class Fused(NamedTuple):
    """A CPU kernel that stands in for an interaction."""

    net: Any  # one of the kernel types that `kernels.cpu.fused` knows
    layout: NDArray[np.intp]  # where the kernel keeps each weight, in the order of `parameters`
    size: int  # the length of its weight vector, whose first `LANES` are the intercept's


class Split(NamedTuple):
    """An interaction as a function of one mode's row, once the other rows are given."""

    kernel: Any  # one of the scoring kernels of `kernels.cpu.ranking`
    weights: tuple[NDArray[Any], ...]  # its first arguments
    terms: Callable[[NDArray[Any]], NDArray[Any]]  # its next, from (queries, order - 1, rank) rows


class Interaction(nn.Module):
    """Map the rows of an entry to one number.

    A subclass defines `forward` and `initial_weights`. The output must be
    proportional to its last parameter. Training, fold-in and every loss then work, on any
    device. `fused` and `split` are optional, and only add speed.
    """

    # Rows have a prior of unit variance, and so take longer steps than weights do.
    row_step = 2.5

    def __init__(self, order: int, rank: int, **options: Any) -> None:
        super().__init__()
        self.order, self.rank = order, rank
        self.config = {"order": order, "rank": rank, **options}  # rebuilds it

    def structure(self) -> tuple[Any, ...]:
        """Return what must match for two interactions to share rows and weights."""
        return (self.order, self.rank, *(parameter.shape for parameter in self.parameters()))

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
        raise NotImplementedError

    def weight_steps(self) -> NDArray[Any] | float:
        """Return each parameter's multiple of the learning rate."""
        return 1.0

    def output_scales(self, factor: float) -> NDArray[Any]:
        """Return what to multiply the weights by, so as to multiply the output by ``factor``."""
        sizes = [parameter.numel() for parameter in self.parameters()]
        return np.repeat([1.0, factor], [sum(sizes[:-1]), sizes[-1]])

    def fused(self, training: bool) -> Fused | None:
        """Return the CPU kernel for these settings, if there is one."""
        return None

    def split(self, weights: NDArray[Any], mode: int) -> Split | None:
        """Return the CPU kernel that scores all of a mode's rows at once, if there is one."""
        return None


def row_width(rank: int) -> int:
    """Return the width of the table: the components, the bias, and padding."""
    return padded(rank + 1)


def raw_scores(
    interaction: Interaction, intercept: Tensor, z: Tensor, keys: Tensor | None
) -> Tensor:
    """Return intercept + biases + interaction for table rows ``z``."""
    rank = interaction.rank
    return intercept + z[:, :, rank].sum(1) + interaction(z[:, :, :rank], keys)
