"""What a fit is asked to do, and the record of what it did."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import torch
from tqdm import tqdm

from ..checks import is_auto

_LEAST_TO_VALIDATE, _ENOUGH_HELD_OUT = 100, 60
# Small data get small batches, so that an epoch still has this many steps.
STEPS_PER_EPOCH, _SMALLEST_BATCH, _LARGEST_BATCH = 48, 8, 1024


@dataclass(frozen=True)
class Settings:
    """The estimator's parameters that concern training, with modes, device and seed resolved."""

    fit_bias: Any
    alpha: Any
    learning_rate: float
    batch_size: Any
    max_iter: int
    early_stopping: Any
    validation_fraction: Any
    n_iter_no_change: int
    tol: float
    n_negatives: int
    verbose: int
    negative_modes: tuple[int, ...] | None
    device: torch.device
    seed: int

    def batch_size_for(self, n_entries: int) -> int:
        """Return the entries per step, given those of an epoch."""
        if not is_auto(self.batch_size):
            return int(self.batch_size)
        return min(max(n_entries // STEPS_PER_EPOCH, _SMALLEST_BATCH), _LARGEST_BATCH)

    def count_held_out(self, n: int) -> int:
        """Return how many of ``n`` entries to hold out. 0 means no early stopping."""
        wanted = n >= _LEAST_TO_VALIDATE if is_auto(self.early_stopping) else self.early_stopping
        if not wanted or self.max_iter < 2:
            return 0
        if is_auto(self.validation_fraction):
            return max(n // 10, min(n // 5, _ENOUGH_HELD_OUT), min(1, n - 1))
        return int(min(math.ceil(n * self.validation_fraction), n - 1))


@dataclass
class History:
    """What each epoch achieved."""

    losses: list[float] = field(default_factory=list)
    validation_scores: list[float] = field(default_factory=list)
    _bar: Any = None

    @contextmanager
    def progress(self, settings: Settings) -> Iterator[None]:
        """Show the epochs as they are recorded, if ``verbose``."""
        self._bar = tqdm(total=settings.max_iter, unit="epoch") if settings.verbose else None
        try:
            yield
        finally:
            if self._bar is not None:
                self._bar.total = self._bar.n
                self._bar.close()

    def record(self, loss: float, validation_score: float | None = None) -> None:
        """Note an epoch."""
        self.losses.append(loss)
        if validation_score is not None:
            self.validation_scores.append(validation_score)
        if self._bar is not None:
            held_out = {"validation": self.validation_scores[-1]} if self.validation_scores else {}
            self._bar.set_postfix({"loss": loss, **held_out}, refresh=False)
            self._bar.update()
