"""What the parts of a temporal model have in common."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from types import MappingProxyType
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from ..cp import paired_means

Array = NDArray[Any]


@dataclass(frozen=True)
class Layout:
    """Which entity each row of a model's tables is. Modes count here without the time.

    ``row_modes`` is each row's mode, or -1. A mode's first row is its cold-start row.
    """

    rank: int
    row_modes: Array

    @cached_property
    def pools(self) -> list[Array]:
        """The rows of each mode, in increasing order."""
        return [np.flatnonzero(self.row_modes == k) for k in range(self.row_modes.max() + 1)]

    @cached_property
    def places(self) -> Array:
        """Where in its pool each row is."""
        places = np.zeros(len(self.row_modes), np.intp)
        for pool in self.pools:
            places[pool] = np.arange(len(pool))
        return places


class Cells(NamedTuple):
    """Entries: their entities' rows, ``(modes, entries)``, and their times."""

    ids: Array
    times: Array

    def take(self, index: Any) -> Cells:
        """Return some of the entries."""
        return Cells(self.ids[:, index], self.times[index])


class Part(nn.Module):
    """A module that is made with zeros, and then either started or loaded."""

    # Multiples of the learning rate, by parameter name; 1 for the others.
    steps: Mapping[str, float] = MappingProxyType({})
    # The parameters that have a row per entity.
    tables: ClassVar[tuple[str, ...]] = ()

    def penalty(self) -> Tensor | float:
        """Return minus the log prior, or the divergence from it, in nats."""
        return 0.0

    def _tensors(self) -> dict[str, Tensor]:
        return dict([*self.named_parameters(recurse=False), *self.named_buffers(recurse=False)])

    def parts(self) -> dict[str, Part]:
        """Return the parts inside this one, by name."""
        return {name: part for name, part in self.named_children() if isinstance(part, Part)}

    def to_arrays(self) -> dict[str, Any]:
        """Return a copy of the state, as nested dictionaries of NumPy arrays."""
        own = {name: value.detach().cpu().numpy().copy() for name, value in self._tensors().items()}
        return own | {name: part.to_arrays() for name, part in self.parts().items()}

    def load(self, arrays: dict[str, Any]) -> None:
        """Undo `to_arrays`."""
        for name, value in self._tensors().items():
            fill(value, arrays[name])
        for name, part in self.parts().items():
            part.load(arrays[name])

    def carry(self, old: Self, sources: Array) -> None:
        """Take over another's state. Row ``i`` becomes its row ``sources[i]``, unless -1."""
        known = np.flatnonzero(sources >= 0)
        for value, (name, source) in zip(
            self._tensors().values(), old._tensors().items(), strict=True
        ):
            if name in self.tables:
                value.detach()[known] = source.detach()[sources[known]].to(value)
            else:
                value.detach().copy_(source)
        for part, source_part in zip(self.parts().values(), old.parts().values(), strict=True):
            part.carry(source_part, sources)


class Trajectories(Part):
    """Maps an entry's entities and time to the decoder's inputs."""

    def __init__(self, layout: Layout) -> None:
        super().__init__()
        self.layout = layout
        self.width = len(layout.pools) * layout.rank

    def start(self, rng: np.random.Generator, cells: Cells, cycles: Array) -> None:
        """Choose starting values, given the training entries and their cycles."""
        raise NotImplementedError

    def entity(self, mode: int, ids: Array, times: Array) -> tuple[Tensor, Tensor]:
        """Return the mean and the variance of one mode's rows, each ``(entries, rank)``."""
        raise NotImplementedError

    def averages(self, mode: int, times: Array) -> Tensor:
        """Return the mean over some times of each of a mode's rows, in the order of its pool."""
        raise NotImplementedError

    def forward(self, cells: Cells) -> tuple[Tensor, Tensor]:
        """Return the mean and the variance of the decoder's inputs, ``(entries, width)``."""
        pairs = [self.entity(mode, ids, cells.times) for mode, ids in enumerate(cells.ids)]
        means, variances = zip(*pairs, strict=True)
        return torch.cat(means, 1), torch.cat(variances, 1)

    def refresh(self) -> None:
        """Bring what depends on all entities, such as the cold-start rows, up to date."""

    def reach(self, times: Array) -> None:
        """Prepare to be trained further, at these distinct times."""

    def freeze(self) -> None:
        """Prepare to be asked about any time, and never to be trained."""


def zeros(*shape: int) -> Tensor:
    """Return float32 zeros on the CPU, whatever torch's defaults are."""
    return torch.zeros(shape, dtype=torch.float32, device="cpu")


def parameter(*shape: int) -> nn.Parameter:
    """Return a parameter of zeros."""
    return nn.Parameter(zeros(*shape))


def fill(target: Tensor, values: Any) -> None:
    """Overwrite a parameter or a buffer."""
    target.detach().copy_(
        torch.as_tensor(np.array(values), dtype=target.dtype, device=target.device)
    )


def like(values: Array, other: Tensor) -> Tensor:
    """Return an array on another tensor's device, and unless it holds indices, in its type."""
    dtype = other.dtype if values.dtype.kind == "f" else None
    return torch.as_tensor(values, dtype=dtype, device=other.device)


def starting_means(rng: np.random.Generator, layout: Layout) -> Array:
    """Return what each mode's rows start around, as in CP: ``(modes, rank)``."""
    order = len(layout.pools)
    return paired_means(rng, order, layout.rank) if order > 1 else np.zeros((1, layout.rank))
