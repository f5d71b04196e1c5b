"""The processes that share one fit: this one alone, or all that ``torchrun`` started.

Each process has its own entries and a replica of the parameters. In a step they exchange the
gradients of the rows that their batches touched, and all take the same update.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from numpy.typing import NDArray
from torch import Tensor

from ..entries.reading import Entries
from ..entries.targets import Targets

_TIMEOUT = timedelta(minutes=5)


class Team:
    """One process, which has nobody to agree with."""

    size, rank = 1, 0

    def gather[T](self, value: T) -> list[T]:
        """Return every process's value, in the order of their ranks."""
        return [value]

    def sum(self, value: Any) -> Any:
        """Return the sum over the processes of a number or an array."""
        return sum(self.gather(value)) if self.size > 1 else value

    def join(self, array: Any) -> Any:
        """Return every process's array, end to end."""
        return np.concatenate(self.gather(array)) if self.size > 1 else array


ALONE = Team()


def agree(
    team: Team, entries: Entries, targets: Targets, weights: NDArray[Any] | None, unit: float
) -> tuple[NDArray[Any] | None, float]:
    """Check that all shares are alike. Return weights that average 1 over all, and their unit."""
    classes = None if targets.classes is None else targets.classes.tolist()
    loss = f"{targets.loss} on {'links' if targets.values is None else classes or 'values'}"
    own = f"{loss}, with the modes {list(entries.names or range(len(entries.columns)))}"
    kinds, units, sizes, even = zip(
        *team.gather((own, unit, len(entries), weights is None)), strict=True
    )
    if len(set(kinds)) > 1:
        raise ValueError(
            f"The processes' shares are not alike: {' / '.join(sorted(set(kinds)))}. Name the "
            "loss, and deal out the entries at random."
        )
    if len(set(units)) == 1 and (team.size == 1 or all(even)):
        return weights, unit
    common = float(np.average(units, weights=sizes))
    return (np.ones(len(entries)) if weights is None else weights) * (unit / common), common


@contextmanager
def _talking() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        raise RuntimeError(
            "A distributed fit lost contact with another process, which has died, raised an error "
            "or timed out. That process's output has the cause."
        ) from error


class Cluster(Team):
    """The default process group, which is started if the program has not started one."""

    def __init__(self) -> None:
        if not dist.is_initialized():
            if "RANK" not in os.environ:
                raise ValueError(
                    "distributed=True needs several processes. Start the program with torchrun, or "
                    "call torch.distributed.init_process_group before fit."
                )
            with _talking():
                # By default, gloo carries CPU tensors and NCCL those on a GPU.
                dist.init_process_group(
                    None if torch.cuda.is_available() else "gloo", None, _TIMEOUT
                )
        self.size, self.rank = dist.get_world_size(), dist.get_rank()

    def gather[T](self, value: T) -> list[T]:
        values = [value] * self.size
        with _talking():
            dist.all_gather_object(values, value)
        return values

    def exchange(self, touched: Tensor, dense: Tensor) -> Tensor:
        """Return every process's ``touched``, end to end, and add up ``dense`` in place."""
        everyone = touched.new_empty(self.size, *touched.shape)
        with _talking():
            adding = dist.all_reduce(dense, async_op=True)
            dist.all_gather(list(everyone), touched)
            adding.wait()
        return everyone.flatten(0, 1)
