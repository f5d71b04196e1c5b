"""Make an epoch's batches on the device, the very same that `Batches.epoch` makes on the host."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from .batches import Batch, Batches
from .devices import gpu
from .links import NonLinkSampler

_USABLE = 0.5  # the share of a GPU's free memory that the entries may take


def _arrays(batches: Batches) -> list[Any]:
    data, tables = batches.data, batches.sampler.tables if batches.sampler else ()
    return [data.rows, None if batches.sampler else data.targets, data.weights, *tables]


def free_memory(place: torch.device) -> float:
    """Return the bytes that are free on a device."""
    return torch.cuda.mem_get_info(place)[0] if place.type == "cuda" else np.inf


def can_reside(batches: Batches, place: torch.device) -> bool:
    """Say whether the entries can stay on the device. If not, the host streams blocks to it."""
    size = sum(array.nbytes for array in _arrays(batches) if isinstance(array, np.ndarray))
    is_plain = batches.sampler is None or type(batches.sampler) is NonLinkSampler
    return is_plain and size <= _USABLE * free_memory(place)


class ResidentBatches:
    """The entries, the pools and the set of links, on a device."""

    def __init__(self, batches: Batches, place: torch.device) -> None:
        def send(array: Any) -> Any:
            if not isinstance(array, np.ndarray):
                return array
            signed = array.view(np.int32) if array.dtype == np.uint32 else array
            return torch.from_numpy(signed).to(place)

        self._batches = batches
        self._rows, self._targets, self._weights, *self._tables = map(send, _arrays(batches))

    def epoch(self, epoch: int, size: int) -> Iterator[Batch]:
        """Yield blocks of about ``size`` entries, without waiting for the device."""
        batches, kernels = self._batches, gpu().sampling
        for seed, start, stop, padding in batches.blocks(epoch, size):
            entries = self._rows.new_zeros(stop - start + padding, dtype=torch.int64)
            kernels.shuffle(1, seed ^ 2, len(self._rows), start, entries[: stop - start])
            keys, rows = self._rows.new_empty(len(entries), batches.group), self._rows[entries]
            kernels.entry_keys(seed, entries, keys)
            weights = torch.ones_like(keys, dtype=torch.float32)
            if batches.links:
                links, rows = rows, rows.new_empty(keys.numel(), rows.shape[1])
                found, targets = torch.empty_like(keys, dtype=torch.bool), torch.zeros_like(weights)
                kernels.draw_non_links(1, seed ^ 1, links, entries, *self._tables, rows, found)
                targets[:, 0] = 1
                if batches.links.compete:  # as in `Links.weigh`
                    weights *= found.all(1, keepdim=True)
                else:
                    weights[:, 1:] *= found[:, 1:]
                    weights[:, 1:] /= weights[:, 1:].sum(1, keepdim=True).clamp(min=1)
            else:
                targets = self._targets[entries]
            if self._weights is not None:
                weights *= self._weights[entries, None]
            weights[stop - start :] = 0
            yield Batch(rows, targets.flatten(), weights.flatten(), keys.flatten())
