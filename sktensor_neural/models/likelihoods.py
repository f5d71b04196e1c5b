"""Likelihoods: how a raw score meets an observed value.

Training sees values in standard units, so that the data's own unit changes nothing.
"""

from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.special import expit, log_softmax, softmax, xlogy
from torch import Tensor

from ..kernels import constants

Floats = NDArray[np.floating[Any]]


@dataclass(frozen=True)
class Likelihood:
    """A loss, and the map ``raw score = offset + scale * standard score``."""

    offset: float = 0.0
    scale: float = 1.0
    group: int = 1  # the consecutive entries whose loss is one term

    name: ClassVar[str]
    code: ClassVar[int]  # the kernels' name for it
    has_dispersion: ClassVar[bool] = True

    @classmethod
    def for_values(cls, values: Any, weights: Floats | None, centre: bool) -> Self:
        """Choose the standard units."""
        return cls()

    def targets(self, values: Floats) -> Floats:
        """Convert values to standard units."""
        return values

    def raw(self, scores: Floats) -> Floats:
        """Convert standard scores to the data's units."""
        return self.offset + self.scale * scores

    def mean(self, scores: Floats) -> Floats:
        """Apply the inverse link."""
        raise NotImplementedError

    @staticmethod
    def link(mean: float) -> float:
        """Return the score of a mean."""
        raise NotImplementedError

    @staticmethod
    def curvature(means: Floats) -> Floats:
        """Return the loss's second derivative in the score. The first is ``mean - target``."""
        raise NotImplementedError

    def loss(self, scores: Tensor, targets: Tensor) -> Tensor:
        """Return half the deviance plus `floor`, per entry."""
        raise NotImplementedError

    @staticmethod
    def floor(targets: Floats) -> Floats:
        """Return the loss of a perfect prediction."""
        return np.zeros_like(targets)

    def half_deviance(self, scores: Floats, targets: Floats) -> Floats:
        """Return the loss above `floor`, in NumPy, whose results do not vary with the threads."""
        raise NotImplementedError


class Bernoulli(Likelihood):
    """The score is a logit."""

    name, code, has_dispersion = "bernoulli", constants.BERNOULLI, False

    def mean(self, scores: Floats) -> Floats:
        return expit(scores)

    @staticmethod
    def link(mean: float) -> float:
        mean = min(max(mean, 1e-6), 1 - 1e-6)
        return float(np.log(mean / (1 - mean)))

    @staticmethod
    def curvature(means: Floats) -> Floats:
        return means * (1 - means)

    def loss(self, scores: Tensor, targets: Tensor) -> Tensor:
        return torch.nn.functional.binary_cross_entropy_with_logits(
            scores, targets, reduction="none"
        )

    def half_deviance(self, scores: Floats, targets: Floats) -> Floats:
        return np.maximum(scores, 0) + np.log1p(np.exp(-np.abs(scores))) - targets * scores


class Softmax(Bernoulli):
    """A link competes with its non-links, so only differences between their scores count."""

    name, code = "softmax", constants.SOFTMAX

    def mean(self, scores: Floats) -> Floats:
        return np.asarray(softmax(scores.reshape(-1, self.group), axis=1)).ravel()

    def loss(self, scores: Tensor, targets: Tensor) -> Tensor:
        return -targets * scores.view(-1, self.group).log_softmax(1).flatten()

    def half_deviance(self, scores: Floats, targets: Floats) -> Floats:
        return -targets * np.asarray(log_softmax(scores.reshape(-1, self.group), axis=1)).ravel()


class Gaussian(Likelihood):
    """The score is the mean. Standard values have unit spread."""

    name, code = "gaussian", constants.GAUSSIAN

    @classmethod
    def for_values(cls, values: Any, weights: Floats | None, centre: bool) -> Self:
        offset = values[0] + np.average(values - values[0], weights=weights) if centre else 0
        largest = np.abs(values - offset).max()  # keeps the squares in range
        if largest == 0:
            return cls(float(offset), 0.0)
        variance = np.average(((values - offset) / largest) ** 2, weights=weights)
        return cls(float(offset), float(largest * np.sqrt(variance)))

    def targets(self, values: Floats) -> Floats:
        return (values - self.offset) / (self.scale or 1.0)

    @staticmethod
    def mean(scores: Floats) -> Floats:
        return scores

    @staticmethod
    def link(mean: float) -> float:
        return mean

    @staticmethod
    def curvature(means: Floats) -> Floats:
        return np.ones_like(means)

    @staticmethod
    def loss(scores: Tensor, targets: Tensor) -> Tensor:
        return (scores - targets).square() / 2

    def half_deviance(self, scores: Floats, targets: Floats) -> Floats:
        return (scores - targets) ** 2 / 2


class Poisson(Likelihood):
    """The score is the log of the rate. Standard values have mean 1."""

    name, code = "poisson", constants.POISSON

    @classmethod
    def for_values(cls, values: Any, weights: Floats | None, centre: bool) -> Self:
        return cls(float(np.log(np.average(values, weights=weights))) if centre else 0.0)

    def targets(self, values: Floats) -> Floats:
        return values * np.exp(-self.offset)

    @staticmethod
    def mean(scores: Floats) -> Floats:
        return np.exp(np.clip(scores, -700, 700))  # positive and finite in float64

    @staticmethod
    def link(mean: float) -> float:
        return float(np.log(max(mean, 1e-6)))

    @staticmethod
    def curvature(means: Floats) -> Floats:
        return means

    @staticmethod
    def loss(scores: Tensor, targets: Tensor) -> Tensor:
        capped = scores.minimum((constants.MAX_OVERSHOOT * (targets + 1)).log())
        return capped.exp() * (1 + (scores - capped)) - targets * scores

    @staticmethod
    def floor(targets: Floats) -> Floats:
        exact = targets.astype(np.float64)  # the deviance is a small difference from this
        return exact - xlogy(exact, exact)

    def half_deviance(self, scores: Floats, targets: Floats) -> Floats:
        return self.mean(scores) - targets * scores - self.floor(targets)


class Rate(Likelihood):
    """Poisson, but the score is the rate itself, so that its sum over all cells is cheap.

    Only CP on unstored zeros uses it, and has its own updates.
    """

    name = "rate"

    @classmethod
    def for_values(cls, values: Any, weights: Floats | None, centre: bool) -> Self:
        return cls(0.0, float(np.mean(values)))

    def targets(self, values: Floats) -> Floats:
        return values / self.scale

    @staticmethod
    def mean(scores: Floats) -> Floats:
        return np.maximum(scores, np.finfo(np.float32).tiny)

    def half_deviance(self, scores: Floats, targets: Floats) -> Floats:
        return scores - xlogy(targets, self.mean(scores)) - Poisson.floor(targets)


LIKELIHOODS: dict[str, type[Likelihood]] = {
    likelihood.name: likelihood for likelihood in (Bernoulli, Gaussian, Poisson, Softmax, Rate)
}
LOSSES = ("bernoulli", "gaussian", "poisson", "softmax")  # what users choose from
