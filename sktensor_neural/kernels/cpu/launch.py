"""Compile kernels, cache them on disk, and spread them over torch's threads."""

import hashlib
import os
import threading
from collections.abc import Callable
from functools import cache
from pathlib import Path
from types import FunctionType
from typing import Any

import numba
import torch
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

# Numba's cache notices edits to a kernel's own file only. Naming each cached function after
# all the sources makes it notice edits to the helpers too.
_SOURCES = hashlib.sha256(
    b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
).hexdigest()[:8]

# Kernels allocate nothing, so they go without reference counts, which threads would fight over.
_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
HELPER_OPTIONS: dict[str, Any] = {**_OPTIONS, "_nrt": False, "forceinline": True}

# Held while the pool works. Numba's fallback pool aborts the process if two threads enter it,
# and an OpenMP pool does not survive a fork; whoever cannot take the lock runs serially.
_pool = threading.Lock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: _pool.acquire(blocking=False))


def helper(function: Callable[..., Any]) -> Any:
    """Compile a function for use inside kernels."""
    return numba.njit(no_cpython_wrapper=True, **HELPER_OPTIONS)(function)


def _cached(function: Any, name: str, scope: dict[str, Any], **options: Any) -> Any:
    copy = FunctionType(function.__code__, scope, name)
    copy.__qualname__ = f"{name}_{_SOURCES}"
    try:
        return numba.njit(cache=True, **_OPTIONS, **options)(copy)
    except RuntimeError:  # Neither the package nor the home directory is writable.
        return numba.njit(**_OPTIONS, **options)(copy)


def serial(function: Callable[..., Any]) -> Any:
    """Compile a kernel that runs on the calling thread."""
    return _cached(function, function.__name__, function.__globals__, _nrt=False)


class _Reference(types.Type):
    """A pointer to a value. A parallel loop accepts one, though not a nested tuple."""

    def __init__(self, target: Any) -> None:
        self.target = target
        super().__init__(f"Reference({target})")


register_model(_Reference)(models.OpaqueModel)


@intrinsic
def _refer(typer: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        return builder.bitcast(cgutils.alloca_once_value(builder, args[0]), cgutils.voidptr_t)

    return _Reference(value)(value), emit


@intrinsic
def _follow(typer: Any, reference: Any) -> Any:
    def emit(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        pointer = context.get_value_type(sig.return_type).as_pointer()
        return builder.load(builder.bitcast(args[0], pointer))

    return reference.target(reference), emit


def _run_part(part: int, parts: int, reference: Any) -> None:
    _body(part, parts, *_follow(reference))


_body: Any = None  # Each kernel compiles its own copy of both, with its own body.


def _fan_out(parts: int, args: tuple[Any, ...]) -> None:
    reference = _refer(args)
    for part in numba.prange(parts):
        _run_part(numba.int64(part), parts, reference)


@cache
def _start_pool() -> int:
    """Start numba's pool, and return how much more work a thread needs there than in OpenMP's."""
    threads = torch.get_num_threads()
    numba.get_num_threads()
    torch.set_num_threads(threads)  # Starting numba's pool resets torch's count.
    # The fallback pool, used where there is no OpenMP runtime, sleeps between calls.
    return 8 if numba.threading_layer() == "workqueue" else 1


def count_parts(most: int) -> int:
    """Return how many threads to use on work that is worth splitting ``most`` ways."""
    threads = min(torch.get_num_threads(), numba.config.NUMBA_NUM_THREADS)
    return max(1, min(most // _start_pool(), threads)) if min(most, threads) > 1 else 1


class Threaded:
    """A kernel ``body(part, parts, *args)``, called as ``kernel(parts, *args)``.

    Parts must write to separate places, and their joint result must not depend on ``parts``.
    """

    def __init__(self, body: Callable[..., None]) -> None:
        self._serial = serial(body)
        scope = {**globals(), "_body": self._serial}
        scope["_run_part"] = helper(FunctionType(_run_part.__code__, scope))
        self._parallel = _cached(_fan_out, body.__name__, scope, parallel=True)
        self.__doc__ = body.__doc__

    def __call__(self, parts: int, *args: Any) -> None:
        if 1 < parts <= numba.config.NUMBA_NUM_THREADS and _pool.acquire(blocking=False):
            try:
                self._run_on_pool(parts, args)
            finally:
                _pool.release()
        else:
            for part in range(parts):
                self._serial(part, parts, *args)

    def _run_on_pool(self, parts: int, args: tuple[Any, ...]) -> None:
        _start_pool()
        # Spare threads would spin, so they stay asleep. The user's numba code shares this setting.
        threads = numba.get_num_threads()
        if threads == parts:
            self._parallel(parts, args)
            return
        numba.set_num_threads(parts)
        try:
            self._parallel(parts, args)
        finally:
            numba.set_num_threads(threads)


@helper
def share(part: int, parts: int, n: int) -> tuple[int, int]:
    """Return the start and stop of one part's share of ``range(n)``."""
    return n * part // parts, n * (part + 1) // parts
