"""A temporal model, as the training loop sees it."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ...models.likelihoods import Likelihood
from ...models.noise import salts
from ...models.temporal.network import Network
from ...models.temporal.parts import Cells, like
from ..batches import Batches
from ..trainer import diverged
from .learner import Learner

Array = NDArray[Any]

_INPUT_STREAM = 3
_RAMP_EPOCHS = 5  # until the inputs have found some structure, a decoder learns to ignore them
# The least epochs of a search per unit of patience, and of annealing; and the same in steps.
_CHAIN_EPOCHS, _ADAM_STEPS = (3, 50), (30, 700)
_ADAM_RATE = 0.5  # of the learning rate, where Adam moves the trajectories too
# A binary entry says so little that the decoder would give up on the trajectories, and they would
# fade, before they had found anything. For this many epochs it may not.
_KEPT_EPOCHS = 30
_CHUNK = 8192


def normal_draws(keys: Array, network: Network) -> Tensor:
    """Return a standard normal draw for each entry's inputs, from its key."""
    bits = keys[:, None] * salts(_INPUT_STREAM, network.trajectories.width)
    return like(bits * np.float32(0.9999 / 2**31), network.biases).erfinv() * 2**0.5


@torch.no_grad()
def mean_scores(network: Network, cells: Cells) -> Array:
    """Return the posterior means of the standard scores."""
    chunks = (cells.take(slice(i, i + _CHUNK)) for i in range(0, len(cells.times), _CHUNK))
    return torch.cat([network.mean(chunk) for chunk in chunks]).double().cpu().numpy()


class TemporalTrainer:
    """Runs epochs of a `Learner`. ``cells_of`` reads a batch's rows."""

    has_converged = False

    def __init__(
        self,
        network: Network,
        likelihood: Likelihood,
        cells_of: Callable[[Array], Cells],
        alpha: float,
        rate: float,
    ) -> None:
        self.network, self.likelihood, self._cells_of, self._rate = (
            network,
            likelihood,
            cells_of,
            rate,
        )
        self._learner = Learner(network, likelihood, alpha, 1, np.ones(len(network.biases), bool))
        self._epochs = 0

    def use(self, batches: Batches) -> None:
        """Train on these entries from now on."""
        self.batches = batches
        batches.evidence[len(self.network.biases) :] = 1  # no time counts as unseen

    def least_epochs(self) -> tuple[float, float]:
        """Return the least length of a search per unit of patience, and of annealing."""
        if self._learner.first_level:
            return _CHAIN_EPOCHS
        return _ADAM_STEPS[0] / self.batches.steps, _ADAM_STEPS[1] / self.batches.steps

    def stall(self) -> None:
        """Do nothing: the priors learn their own strength."""

    def end_search(self, validation: Any, share: float) -> None:
        """Do nothing: the best state is kept as it is."""

    def plan_annealing(self, epochs: int, most: int) -> int:
        """Take the search's advice."""
        return epochs

    def run_epoch(self, first_rate: float, last_rate: float) -> float:
        """Train for an epoch, and return its mean loss."""
        batches, learner, loss = self.batches, self._learner, 0.0
        rates = iter(np.linspace(first_rate, last_rate, batches.steps, endpoint=False).tolist())
        ramp = min((self._epochs + 1) / _RAMP_EPOCHS, 1) ** 2
        gain = 1 if learner.first_level else _ADAM_RATE
        # Two epochs in a row take opposite draws, so momentum cancels what is linear in them.
        for rows, targets, weights, keys in batches.epoch(self._epochs // 2):
            draws = normal_draws(keys, self.network) * (-1) ** self._epochs
            for start in range(0, len(rows), batches.size):
                batch, rate = slice(start, start + batches.size), next(rates)
                loss += learner.gather(
                    self._cells_of(rows[batch]), targets[batch], weights[batch], draws[batch]
                )
                learner.step(batches.steps, gain * rate, ramp * rate / self._rate)
                if self._epochs < _KEPT_EPOCHS and not self.likelihood.has_dispersion:
                    self.network.decoder.keep_products()
        if not np.isfinite(loss):
            raise diverged(self._rate)
        learner.end_epoch(first_rate, first_rate / self._rate)
        self._epochs += 1
        return loss / batches.weight

    def scores(self, rows: Array) -> Array:
        """Return standard scores."""
        return mean_scores(self.network, self._cells_of(rows))

    def state(self) -> Any:
        """Return all that later epochs depend on."""
        return self._epochs, self.snapshot(), [each.state() for each in self._learner.optimisers()]

    def resume(self, state: Any) -> None:
        """Undo `state`."""
        self._epochs, snapshot, optimisers = state
        self.restore(snapshot)
        for each, saved in zip(self._learner.optimisers(), optimisers, strict=True):
            each.resume(saved)

    def snapshot(self) -> dict[str, Any]:
        """Copy the parameters to the host."""
        return self.network.to_arrays()

    def restore(self, snapshot: dict[str, Any]) -> None:
        """Go back to a snapshot. The optimisers' moments stay as they are."""
        self.network.load(snapshot)
        if self._learner.first_level:
            self._learner.first_level.relink()
