"""Where a model runs, and on which kernels. This is the only place that decides."""

import importlib.util
from typing import Any, NamedTuple

import torch

from ..checks import is_auto

# The multiply-adds in a step or a call, below which a CPU is done before a GPU has been launched
# the hundred or so kernels that plain torch needs. This is an estimate, not a measurement.
_WORTH_A_GPU = 1 << 24


class Device(NamedTuple):
    """A torch device, and whether the Triton kernels run on it."""

    place: torch.device
    triton: bool = False

    @property
    def is_host(self) -> bool:
        """Whether the CPU kernels run."""
        return self.place.type == "cpu" and not self.triton


HOST = Device(torch.device("cpu"))


def gpu() -> Any:
    """Return `kernels.gpu`, which imports Triton."""
    return importlib.import_module("..kernels.gpu", __package__)


def choose_device(wanted: Any, work: float, required: bool = True) -> Device:
    """Resolve the parameter ``device``, for ``work`` multiply-adds at a time.

    Unless it is ``required``, a missing GPU means the CPU. "auto" never takes the Triton kernels:
    they have yet to pass ``make gpu-check`` on real hardware.
    """
    if is_auto(wanted):
        gains = work >= _WORTH_A_GPU and torch.cuda.is_available()
        return Device(torch.device("cuda")) if gains else HOST
    if (place := torch.device(wanted)).type == "cpu":
        return HOST
    if (place.index or 0) < (count := torch.cuda.device_count()):
        return Device(place, importlib.util.find_spec("triton") is not None)
    if required:
        raise ValueError(
            f"device={wanted!r}, but torch sees {count} CUDA devices. Use device='cpu', or "
            "install a CUDA build of torch on a machine with a GPU."
        )
    return HOST
