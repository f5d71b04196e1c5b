"""A whole temporal model in standard units: trajectories, a decoder, biases and noise."""

from functools import cache
from typing import Any

import numpy as np
from torch import Tensor

from .decoders import CPDecoder, Decoder, GPDecoder, MLPDecoder
from .dynamics import FixedRows
from .fourier import FourierTrajectories
from .laguerre import LaguerreTrajectories
from .parts import Array, Cells, Layout, Part, Trajectories, like, parameter, zeros

# A part's name in one of these tables, and its arguments.
Choice = tuple[str, dict[str, Any]]
TRAJECTORIES: dict[str, Any] = {
    "fourier": FourierTrajectories,
    "laguerre": LaguerreTrajectories,
    "fixed": FixedRows,
}
DECODERS: dict[str, Any] = {"gp": GPDecoder, "mlp": MLPDecoder, "cp": CPDecoder}

_DRAWS = 64
_NOISE_PRECISION = 2  # of the prior of an id's term in the log of the noise, per unit of kurtosis


@cache
def _fixed_draws(width: int) -> Array:
    """Return normal draws in opposite pairs, as near to uncorrelated as their number allows."""
    rng = np.random.RandomState(0)  # whose stream is frozen: saved models predict with these
    left, _, right = np.linalg.svd(rng.standard_normal((_DRAWS // 2, width)), full_matrices=False)
    half = left @ right
    half /= np.sqrt(np.square(half).mean(axis=0))
    return np.stack([half, -half], 1).reshape(_DRAWS, width)


class Network(Part):
    """Score = intercept + biases + share * decoder(trajectories).

    The noise is a Gaussian's variance, or the dispersion of counts. Its log is additive in the ids.
    """

    tables = ("biases", "bias_variances", "noises")
    share: Tensor
    bias_priors: Tensor  # each mode's variance, which is 0 without biases
    bias_variances: Tensor  # each row's, in the posterior
    least_noise: Tensor
    usual_noise: Tensor  # what an entry's weight in training is relative to
    kurtosis: Tensor  # of the residuals. The heavier their tails, the less each says of the noise.

    def __init__(self, layout: Layout, trajectories: Choice, decoder: Choice) -> None:
        super().__init__()
        self.layout, self.choices, n_rows = layout, (trajectories, decoder), len(layout.row_modes)
        self.trajectories: Trajectories = TRAJECTORIES[trajectories[0]](layout, **trajectories[1])
        width = self.trajectories.width
        self.decoder: Decoder = DECODERS[decoder[0]](width, layout.rank, **decoder[1])
        self.steps = {"intercept": 0.2, "biases": 0.2, "log_noise": 3}
        self.intercept, self.biases = parameter(), parameter(n_rows)
        self.log_noise, self.noises = parameter(), parameter(n_rows)
        for name in ("share", "least_noise", "usual_noise", "kurtosis"):
            self.register_buffer(name, zeros() + 1)
        self.register_buffer("bias_priors", zeros(len(layout.pools)))
        self.register_buffer("bias_variances", zeros(n_rows))

    def _total(self, table: Tensor, ids: Array) -> Tensor:
        return table.index_select(0, like(ids.ravel(), table)).view(ids.shape).sum(0)

    def offsets(self, ids: Array) -> Tensor:
        """Return the intercept plus the biases."""
        return self.intercept + self._total(self.biases, ids)

    def noise(self, ids: Array) -> Tensor:
        """Return each entry's noise."""
        return (self.log_noise + self._total(self.noises, ids)).exp() + self.least_noise

    def inputs(self, cells: Cells) -> tuple[Tensor, Tensor]:
        """Return the mean and the variance of the decoder's inputs, on its device."""
        mean, variance = self.trajectories(cells)
        return mean.to(self.biases), variance.to(self.biases)

    def mean(self, cells: Cells) -> Tensor:
        """Return each score's posterior mean."""
        return self.offsets(cells.ids) + self.share * self.decoder.expected(*self.inputs(cells))

    def variance(self, cells: Cells) -> Tensor:
        """Return each score's posterior variance, by passing fixed draws through the decoder."""
        mean, variance = self.inputs(cells)
        draws = mean + variance.sqrt() * like(_fixed_draws(mean.shape[1]), mean)[:, None]
        spread = self.decoder.spread(draws) * self.share**2
        return spread + self._total(self.bias_variances, cells.ids)

    def row_priors(self) -> Tensor:
        """Return the prior variance of each row's bias."""
        return self.bias_priors[like(self.layout.row_modes.astype(np.intp), self.biases)]

    def penalty(self) -> Tensor:
        own = (
            self.biases.square() / (self.row_priors() + 1e-12)
            + self.noises.square() * _NOISE_PRECISION * self.kurtosis
        )
        return own.sum() / 2 + self.trajectories.penalty() + self.decoder.penalty()
