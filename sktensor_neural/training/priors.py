"""How the rows are regularised: a fixed L2 penalty, or a Gaussian prior with sampled rows.

Under the Gaussian prior, training sees each row plus noise shaped like its posterior, whose
variance is ``1 / (1 / prior variance + evidence * fisher / dispersion)`` at temperature 1. So
rare ids are blurred and shrunk, common ones are left alone, and both effects fade as the data
are explained. That is mean-field variational inference, which prunes components before
they have found anything; fits start colder and warm up as they begin to overfit.
"""

import copy
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from ..kernels.constants import FISHER, MEAN, PRECISION, PULL
from .additive import START_VARIANCE

Array = NDArray[Any]

# These were tuned together on validation data: MovieLens, DBLP, UMLS and generated tensors.
COLDEST, HOTTEST = 0.03, 0.65  # the temperatures that a search starts from and may reach
_NOISE = 0.5  # the share of the posterior's variance that is drawn
_PULL = 2.4  # extra shrinkage of the components, which makes up for the rest
_WEIGHT_PRECISION = 0.25


@dataclass
class Prior:
    """The prior of each mode's columns, ``(modes, width)``. Components have variance 1."""

    alpha: float | None  # a fixed L2 strength, or None for the Gaussian prior
    rank: int
    mean: Array
    bias_variances: Array
    fisher: Array
    temperature: float
    dispersion: float = 1.0
    unit: float = 1.0  # the size of the scores that the additive model leaves to be explained
    gap: float = 0.0  # how much the noise raises the average score, where the model is not linear

    @classmethod
    def copy_of(cls, prior: Any) -> Self:
        """Copy a prior, or rebuild one from the dictionary of its fields that a file holds."""
        return cls(**copy.deepcopy(prior if isinstance(prior, dict) else vars(prior)))

    def learn(self, mode: int, rows: Array, evidence: Array) -> None:
        """Take a step of EM on a mode's mean and bias variance, from a sample of its rows."""
        self.mean[mode] += (rows.mean(axis=0) - self.mean[mode]) / 2
        information = evidence * self.fisher[mode, self.rank] / self.dispersion
        unknown = 1 / (1 / self.bias_variances[mode] + information)
        squares = np.square(rows[:, self.rank] - self.mean[mode, self.rank]) + unknown
        self.bias_variances[mode] = (squares.sum() + START_VARIANCE) / (len(rows) + 1)

    def fill(self, columns: Array, total_weight: float, scales: Array) -> Array | float:
        """Write the prior's planes, and return the weights' L2 strength against the summed loss.

        ``scales`` holds the size that each weight is expected to have.
        """
        if self.alpha is not None:
            columns[PULL] = self.alpha * total_weight
            return self.alpha * total_weight
        # The biases are a convex problem, and stay at temperature 1.
        temperature = np.full(columns.shape[2], self.temperature)
        temperature[self.rank] = 1
        precision = np.ones(self.mean.shape)
        precision[:, self.rank] = 1 / self.bias_variances
        columns[MEAN] = self.mean
        columns[PRECISION] = precision / (_NOISE * np.sqrt(temperature))
        columns[FISHER] = self.fisher / (_NOISE * temperature * self.dispersion)
        columns[PULL] = precision * temperature * self.dispersion
        columns[PULL, :, : self.rank] *= _PULL
        return _WEIGHT_PRECISION * self.temperature * self.dispersion / scales**2
