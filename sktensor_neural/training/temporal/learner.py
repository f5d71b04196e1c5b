"""The gradient of the nested ELBO, and the steps that each part of a model takes along it.

An entry's inputs are drawn once from their posterior. Given them, the decoder's own variance enters
in closed form: exactly under Gaussian loss, and to second order otherwise.
"""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ...kernels.constants import MAX_OVERSHOOT
from ...models.likelihoods import Likelihood
from ...models.temporal.decoders import HESSIAN_ENTRIES, GPDecoder
from ...models.temporal.fourier import FourierTrajectories
from ...models.temporal.network import Network
from ...models.temporal.parts import Cells, like
from .adam import PartAdam, flatten
from .first_level import FirstLevel

Array = NDArray[Any]

# Under its own noise, an id that is fitted badly would be given up as noisy. So its entries weigh
# this power of that noise more (Seitzer et al.'s beta-NLL).
_PERSEVERANCE = 0.5
_LONGEST_STEP = 4  # curvature is raised where a Newton step in a logit or log rate would be longer
_DECODER_LENGTH, _LONGEST = 0.8, 0.5  # of a natural step: per epoch, and per batch


def derivatives(
    likelihood: Likelihood, scores: Array, targets: Array
) -> tuple[Array, Array, Array]:
    """Return each entry's loss, its slope, and a curvature that is safe to divide by."""
    if likelihood.name == "poisson":
        scores = np.minimum(scores, np.log(MAX_OVERSHOOT * (targets + 1)))
    means = likelihood.mean(scores)
    slopes, bends = means - targets, likelihood.curvature(means)
    if likelihood.name != "gaussian":
        bends = np.maximum(bends, np.abs(slopes) / _LONGEST_STEP)
    return likelihood.half_deviance(scores, targets), slopes, bends


class Learner:
    """Gathers gradients from batches, and steps when told. It trains ``network`` in place.

    ``share`` and ``is_new`` are as for `PartAdam`. With a share of 0, only the new rows move, and
    each depends on its own entries alone.
    """

    def __init__(
        self, network: Network, likelihood: Likelihood, alpha: float, share: float, is_new: Array
    ) -> None:
        self.network, self._likelihood, self._alpha, self._share = network, likelihood, alpha, share
        frozen = () if network.bias_priors.any() else ("intercept", "biases")
        # The earlier entries' sites hold only under the decoder and the biases that they met.
        is_bound = share < 1 and isinstance(network.trajectories, FourierTrajectories)
        self._adam = PartAdam(network, 0 if is_bound else share, is_new, frozen)
        self._gradient = torch.zeros_like(self._adam.values)
        self.first_level = None
        if isinstance(network.trajectories, FourierTrajectories):
            self.first_level = FirstLevel(network.trajectories, share, is_new)
        self._decoder = (
            network.decoder if share and isinstance(network.decoder, GPDecoder) else None
        )
        if self._decoder:
            # The weights' prior: standard normal, or what the earlier entries left.
            self._prior_mean = self._decoder.weights.double() * (share < 1)
            self._prior_precision = self._decoder.precision.clone()
            self._sums = self._prior_precision.new_zeros(
                len(self._prior_mean) + 1, len(self._prior_mean)
            )
        self._entries = 0

    def optimisers(self) -> list[Any]:
        """Return what remembers earlier steps."""
        return [self._adam, *(self.first_level.optimisers() if self.first_level else [])]

    def gather(self, cells: Cells, targets: Array, weights: Array, draws: Tensor | None) -> float:
        """Add some entries' gradients to the sums, and return their loss.

        ``draws`` are standard normal, one per input. Without them the inputs' means are used.
        """
        network = self.network
        mean, variance = network.inputs(cells)
        x = mean if draws is None else torch.addcmul(mean, (variance + 1e-12).sqrt(), draws)
        decoded = network.decoder(x.requires_grad_())
        scores = decoded.mean * network.share + network.offsets(cells.ids)
        terms = derivatives(self._likelihood, scores.detach().cpu().numpy().astype(float), targets)
        losses, slopes, bends, precisions = (like(term, x) for term in (*terms, weights))
        objective = x.new_zeros(())
        extra = torch.zeros_like(losses)
        if decoded.variance is not None and self._share:
            n = len(decoded.variance)
            extra[:n] = bends[:n] * decoded.variance * (network.share**2 * len(x) / n / 2)
        if self._likelihood.has_dispersion:
            noise = network.noise(cells.ids)
            relative = noise.detach() ** _PERSEVERANCE
            if self._share == 1:
                network.usual_noise.copy_(relative.mean())
                squares = (losses / noise.detach()).double() + 1e-30
                network.kurtosis += (
                    (squares * squares).mean() / squares.mean() ** 2 - network.kurtosis
                ) / 4
            counted = precisions * relative / network.usual_noise
            objective = counted @ ((losses + extra.detach()) / noise + noise.log() / 2)
            precisions = counted / noise.detach()
        slopes, bends = slopes * precisions, bends * precisions
        objective = objective + slopes @ scores + precisions @ extra
        if self._alpha:
            objective = objective + self._alpha / 2 * precisions @ (mean * mean).sum(1)
        inputs = [x, *self._adam.parameters]
        by_input, *gradients = torch.autograd.grad(objective, inputs, materialize_grads=True)
        self._gradient += flatten(gradients)

        slopes, bends = slopes * network.share, bends[:, None] * network.share**2
        if self.first_level:
            assert decoded.jacobian is not None
            sums = torch.stack([by_input, decoded.jacobian * decoded.jacobian * bends])
            if self._alpha:
                sums[0] += self._alpha * precisions[:, None] * mean.detach() * (draws is not None)
                sums[1] += self._alpha * precisions[:, None]
            shape = (2, len(x), len(cells.ids), -1)
            self.first_level.gather(cells, sums.cpu().numpy().reshape(shape))
        if self._decoder:
            self._sums += self._decoder.normal_equations(decoded, slopes, bends[:, 0])
        self._entries += len(x)
        return float((terms[0] * weights).sum())

    def step(self, batches: int, rate: float, pace: float) -> None:
        """Step on one of an epoch's ``batches``. ``pace`` scales the natural steps."""
        self._adam.step(self._gradient + self._adam.prior_gradient() / batches, rate)
        if decoder := self._decoder:
            hessian, gradient = self._sums[:-1] * batches, self._sums[-1] * batches
            hessian.diagonal().mul_(1 + 1e-4)  # Rounding must not make it indefinite.
            gradient += self._prior_precision @ (decoder.weights - self._prior_mean)
            length = min(_DECODER_LENGTH / batches, _LONGEST) * pace
            renewal = min(max(self._entries / HESSIAN_ENTRIES, 1 / batches), _LONGEST)
            decoder.ascend(gradient, hessian + self._prior_precision, length, renewal)
            self._sums.zero_()
        self._gradient.zero_()
        self._entries = 0

    def end_epoch(self, rate: float, pace: float) -> None:
        """Take the steps that need all the entries."""
        if self.first_level:
            self.first_level.step(rate, pace)
        if self._share:
            self.network.trajectories.refresh()
