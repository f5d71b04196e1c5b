"""Keep a fit's state on disk, so that a killed fit can go on from its last saved epoch."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import joblib

from .. import archive
from .settings import Settings

_HEADER = {"kind": "sktensor_neural checkpoint", "format": 1}
_THRIFT = 10  # training runs this many times as long as a save took, before the next one


class Checkpoint:
    """One fit's file in the directory ``settings.checkpoint``. Without one, it does nothing.

    The file is named after the fit's data, parameters and starting state, so fits can share a
    directory, and none resumes from another's file. In a cluster the first process keeps it.
    """

    def __init__(self, settings: Settings, identity: Callable[[], Any]) -> None:
        self._team, self._wanted, self._due = settings.team, settings.checkpoint is not None, 0.0
        self._path: Path | None = None
        if settings.checkpoint is not None:
            own = joblib.hash((settings.parameters, settings.seed, identity()), "sha1")
            name = joblib.hash(self._team.gather(own), "sha1")
            if not self._team.rank:
                Path(settings.checkpoint).mkdir(parents=True, exist_ok=True)
                self._path = Path(settings.checkpoint, f"{name}.checkpoint")

    def load(self) -> Any:
        """Return the saved state, or None."""
        state = None
        if self._path and self._path.exists():
            state = archive.read(self._path, str(_HEADER["kind"]), 1)
        return self._team.gather(state)[0] if self._wanted else None

    def offer(self, state: Callable[[], Any]) -> None:
        """Save the state, unless the last save was too recent."""
        if self._path and (start := time.monotonic()) >= self._due:
            archive.write(self._path, _HEADER, state())
            self._due = start + (1 + _THRIFT) * (time.monotonic() - start)

    def discard(self) -> None:
        """Remove the file of a finished fit, and any draft that a killed one left."""
        if self._path:
            for path in self._path.parent.glob(f"*{self._path.name}*"):
                path.unlink(missing_ok=True)
