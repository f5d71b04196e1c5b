"""Refuse a request that cannot fit in memory, before anything is allocated for it."""

import contextlib
from pathlib import Path

import psutil

_TRIVIAL = 1 << 26  # bytes that are not worth asking the system about
_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


class TooLargeError(ValueError, MemoryError):
    """A request needs more memory than there is."""


def available_memory() -> int:
    """Return the bytes that this process may still take, under every limit that it can see."""
    process, limits = psutil.Process(), [psutil.virtual_memory().available]
    used = process.memory_info()
    if hasattr(process, "rlimit") and (cap := process.rlimit(psutil.RLIMIT_AS)[0]) > 0:
        limits.append(cap - used.vms)
    with contextlib.suppress(OSError, ValueError):  # no container, or one without a limit
        limits.append(int(_CONTAINER_LIMIT.read_text()) - used.rss)
    return int(max(min(limits), 0))


def require_memory(size: int, what: str, cure: str) -> None:
    """Raise unless ``size`` more bytes are available."""
    if size > _TRIVIAL and size > (available := available_memory()):
        raise TooLargeError(
            f"{what} needs {size / 10**9:,.1f} GB of memory, but {available / 10**9:,.1f} GB are "
            f"available. {cure}"
        )
