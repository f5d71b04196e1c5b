"""What a fit is asked to do, and the record of what it did."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from tqdm import tqdm

from ..checks import is_auto
from .devices import Device
from .team import Team

ONLY_INTERCEPT = "intercept"  # a value of `fit_bias` that estimators may resolve "auto" to
_LEAST_TO_VALIDATE, _ENOUGH_HELD_OUT, _MOST_HELD_OUT = 100, 60, 200_000
# Small data get small batches, so that an epoch still has this many steps.
STEPS_PER_EPOCH, _SMALLEST_BATCH, _USUAL_BATCH = 48, 8, 1024
# Large data get large batches, which keep more threads busy, once an epoch has this many.
_MANY_STEPS, _LARGEST_BATCH = 1024, 8192


def batch_size_for(batch_size: Any, n_entries: int) -> int:
    """Resolve the parameter ``batch_size``, given the entries of an epoch."""
    if not is_auto(batch_size):
        return int(batch_size)
    usual = min(max(n_entries // STEPS_PER_EPOCH, _SMALLEST_BATCH), _USUAL_BATCH)
    return min(max(usual, n_entries // _MANY_STEPS), _LARGEST_BATCH)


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
    device: Device
    seed: int
    team: Team
    checkpoint: Any
    parameters: str  # all of the estimator's that affect the result, if there is a checkpoint

    @property
    def has_intercept(self) -> bool:
        """Whether to fit an intercept."""
        return bool(self.fit_bias)

    @property
    def has_biases(self) -> bool:
        """Whether to fit a bias per id."""
        return self.has_intercept and self.fit_bias != ONLY_INTERCEPT

    def count_held_out(self, n: int) -> int:
        """Return how many of ``n`` entries to hold out. 0 means no early stopping."""
        wanted = n >= _LEAST_TO_VALIDATE if is_auto(self.early_stopping) else self.early_stopping
        if not wanted or self.max_iter < 2:
            return 0
        if is_auto(self.validation_fraction):
            return max(min(n // 10, _MOST_HELD_OUT), min(n // 5, _ENOUGH_HELD_OUT), min(1, n - 1))
        return int(min(math.ceil(n * self.validation_fraction), n - 1))


@dataclass
class History:
    """What each epoch achieved."""

    losses: list[float] = field(default_factory=list)
    validation_scores: list[float] = field(default_factory=list)
    was_interrupted: bool = False
    learned: dict[str, Any] = field(default_factory=dict)  # further attributes for the estimator
    _bar: Any = None

    @contextmanager
    def progress(self, settings: Settings) -> Iterator[None]:
        """Show the epochs as they are recorded, if ``verbose``."""
        if settings.verbose and not settings.team.rank:
            self._bar = tqdm(total=settings.max_iter, initial=len(self.losses), unit="epoch")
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
