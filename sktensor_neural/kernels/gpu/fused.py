"""Score gathered rows, and differentiate the scores, for the models of `cpu.fused`.

The loss between the two passes is the likelihood's own, in torch.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..cpu.cp import CPKernel
from ..cpu.neat import NeATKernel
from ..cpu.simd import LANES
from . import cp, neat
from .launch import launch

_MODULES: dict[type, Any] = {NeATKernel: neat, CPKernel: cp}
# Few warps keep the sums over a block's entries mostly within threads.
_BLOCK, _WARPS = 64, 2


def on_device(net: Any, place: torch.device) -> Any:
    """Return a CPU kernel's description, with its arrays on a device."""
    return type(net)(
        *(torch.tensor(f, device=place) if isinstance(f, np.ndarray) else f for f in net)
    )


def count_chunks(n_entries: int) -> int:
    """Return how many rows `backward` needs in ``sums``."""
    return -(-n_entries // _BLOCK)


def forward(net: Any, rank: int, dense: Tensor, z: Tensor, keys: Tensor, out: Tensor) -> None:
    """Write intercept + biases + interaction for each entry of ``z``."""
    (n, order, width), module = z.shape, _MODULES[type(net)]
    shape = (n, order, rank, width, _BLOCK, *module.constants(net))
    launch(module.forward, [(n, _BLOCK)], dense, z, keys, out, *shape, num_warps=_WARPS)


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
    (n, order, width), module = z.shape, _MODULES[type(net)]
    shape = (len(dense), n, order, rank, width, _BLOCK, *module.constants(net))
    arrays = (dense, z, keys, upstream, dz, sums)
    launch(module.backward, [(n, _BLOCK), (rank, LANES)], *arrays, *shape, num_warps=_WARPS)
