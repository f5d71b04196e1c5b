"""Score gathered rows, and differentiate the scores, for the models of `cpu.fused`.

The loss between the two passes is the likelihood's own, in torch.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..cpu.cp import CPKernel
from ..cpu.neat import NeATKernel
from ..cpu.simd import LANES, padded
from . import cp, neat
from .launch import launch

_MODULES: dict[type, Any] = {NeATKernel: neat, CPKernel: cp}
_BLOCK = 8  # entries per tile
_MOST_CHUNKS = 2048  # enough to fill a GPU, with sums that mostly stay in its cache


def on_device(net: Any, place: torch.device) -> Any:
    """Return a CPU kernel's description, with its arrays on a device."""
    return type(net)(
        *(torch.tensor(f, device=place) if isinstance(f, np.ndarray) else f for f in net)
    )


def count_chunks(n_entries: int) -> int:
    """Return how many rows `backward` needs in ``sums``."""
    return min(-(-n_entries // _BLOCK), _MOST_CHUNKS)


def _shape(net: Any, rank: int, z: Tensor) -> tuple[int, tuple[Any, ...]]:
    """Return the components per tile, and the arguments that both passes end with."""
    (n, order, width), components = z.shape, LANES if padded(rank) % (2 * LANES) else 2 * LANES
    own = _MODULES[type(net)].constants(net)
    return components, (n, order, rank, width, _BLOCK, components, *own)


def forward(net: Any, rank: int, dense: Tensor, z: Tensor, keys: Tensor, out: Tensor) -> None:
    """Write intercept + biases + interaction for each entry of ``z``."""
    arguments = (dense, z, keys, out, *_shape(net, rank, z)[1])
    launch(_MODULES[type(net)].forward, [(len(z), _BLOCK)], *arguments, num_warps=1)


def backward(
    net: Any,
    rank: int,
    dense: Tensor,
    z: Tensor,
    keys: Tensor,
    upstream: Tensor,
    dz: Tensor,
    sums: Tensor,
) -> None:
    """Write the gradients of ``z``, and each chunk's of ``dense``. Padding is not written."""
    components, shape = _shape(net, rank, z)
    arguments = (dense, z, keys, upstream, dz, sums, len(dense), *shape)
    sizes = [(len(sums), 1), (rank, components)]
    launch(_MODULES[type(net)].backward, sizes, *arguments, num_warps=1)
