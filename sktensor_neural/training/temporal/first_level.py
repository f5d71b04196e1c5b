"""Train `FourierTrajectories`: natural-gradient steps on the chains, and Adam on their priors."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from ...kernels.cpu import banded
from ...kernels.cpu.banded import AMPLITUDE, MEAN, PRECISION, SHIFT, SPREADS
from ...models.temporal.chains import Bank
from ...models.temporal.fourier import FourierMode, FourierTrajectories
from ...models.temporal.parts import Cells
from .adam import Adam, PartAdam, flatten

Array = NDArray[Any]

_MOMENTUM = 0.8
# All the chains that reach an entry move at once, and each could explain it alone. So they share
# this much of a whole natural step.
_LENGTH, _LONGEST = 1.5, 0.5
_FURTHEST = 5
_PRIOR_STEP = 3  # a multiple of the learning rate
# The limits of a chain's duration, its damping and each amplitude, and a weak prior on their logs.
# A longer duration could not be told from the constant.
_LEAST, _MOST = np.log([1e-6, 0.8, 1e-4]), np.log([0.5, 100, 10])
_USUAL, _VARIANCE = np.log([0.1, 2, 0.3]), 4


class _Chains:
    """Trains one bank's chains from ``first`` on, and with a ``share`` above 0, its prior."""

    def __init__(self, mode: FourierMode, index: int, first: int, share: float) -> None:
        self._mode, self._index, self._first, self._share = mode, index, first, share
        self._sums = np.zeros_like(self.bank.state[:2])
        self._velocity = np.zeros_like(self.bank.state[MEAN, :, first:])
        # The sites that earlier entries left stand in for them.
        self._earlier = self.bank.state[:, :, first:].copy() if share < 1 else None
        self._change = Adam(torch.zeros(self.bank.hyper.shape, dtype=torch.float64, device="cpu"))
        self.loading_slopes = np.zeros_like(mode.loadings[index])

    @property
    def bank(self) -> Bank:
        return self._mode.banks[self._index]

    def state(self) -> Any:
        return self._velocity, self._change.state()

    def resume(self, state: Any) -> None:
        self._velocity = state[0]
        self._change.resume(state[1])

    def gather(self, terms: Array, k: int, places: Array, times: Array) -> None:
        bank, loadings = self.bank, self._mode.loadings[self._index]
        chains = (bank.knots, bank.guesses, bank.state, int(bank.is_own), loadings)
        banded.accumulate(*chains, places, times, k, terms, self._sums, self.loading_slopes)

    def step(self, length: float, rate: float, pace: float) -> None:
        bank = self.bank
        state, (slopes, bends) = bank.state[:, :, self._first :], self._sums[:, :, self._first :]
        # Where the decoder is nearly flat, a Gauss-Newton step would go anywhere.
        limit = _FURTHEST * (bends + 1)
        np.clip(slopes, -limit, limit, out=slopes)
        if (old := self._earlier) is not None:
            slopes += old[PRECISION] * (state[MEAN] - old[MEAN]) - old[SHIFT]
            bends += old[PRECISION]
        # A site's shift about the posterior's mean is the prior's pull there.
        self._velocity *= _MOMENTUM
        self._velocity -= length * pace * (slopes + state[SHIFT])
        state[SHIFT] += self._velocity
        # Curvature must rise at once, or the step would overshoot, but may fall gradually.
        np.maximum(bends, (state[PRECISION] + bends) / 2, out=state[PRECISION])
        self._sums[:] = 0
        coefficients, gradient = bank.smooth(self._first)
        if self._share:
            if bank.is_own:
                bank.levels += coefficients[1:, :, 0].mean(axis=0) * pace / 2
            kinds = np.minimum(np.arange(bank.hyper.shape[1]), AMPLITUDE)
            slopes = (bank.hyper - _USUAL[kinds]) / _VARIANCE - gradient
            self._change.values.zero_()
            self._change.step(torch.from_numpy(slopes), rate * _PRIOR_STEP * self._share)
            hyper = bank.hyper + self._change.values.numpy()
            # Without a constant as free as the rest, the biases would take the mean of the past
            # for the level, as if that were certain.
            hyper[:, SPREADS] = np.maximum(hyper[:, SPREADS], hyper[:, AMPLITUDE])
            bank.hyper = np.clip(hyper, _LEAST[kinds], _MOST[kinds])


class FirstLevel:
    """Takes a step per epoch. ``share`` and ``is_new`` are as for `PartAdam`."""

    def __init__(self, trajectories: FourierTrajectories, share: float, is_new: Array) -> None:
        self._places, self._modes, n_moving = trajectories.layout.places, [], 0
        for k, (mode, pool) in enumerate(
            zip(trajectories.modes, trajectories.layout.pools, strict=True)
        ):
            if not (share or is_new[pool].any()):
                continue
            firsts = [0, 0] if share else [int(np.argmax(is_new[pool])), len(mode.inducing.points)]
            chains = [_Chains(mode, j, firsts[j], share) for j in range(len(mode.banks))]
            n_moving += len(chains) if share else 1
            self._modes.append((k, mode, chains, PartAdam(mode, share == 1, is_new[pool])))
        self._length = min(_LENGTH / (n_moving * trajectories.layout.rank), _LONGEST)
        self.relink()

    def optimisers(self) -> list[Any]:
        """Return what remembers earlier steps."""
        return [each for _, _, chains, adam in self._modes for each in (*chains, adam)]

    def relink(self) -> None:
        """Take note of new embeddings."""
        self._loadings = [mode.relink() for _, mode, _, _ in self._modes]

    def gather(self, cells: Cells, terms: Array) -> None:
        """Take the loss's slope and curvature in some inputs, ``(2, entries, modes, rank)``."""
        for k, _, chains, _ in self._modes:
            places = self._places.take(cells.ids[k])
            for each in chains:
                each.gather(terms, k, places, cells.times)

    def step(self, rate: float, pace: float) -> None:
        """End an epoch. ``pace`` scales the natural steps."""
        for (_, _, chains, adam), loadings in zip(self._modes, self._loadings, strict=True):
            for each in chains:
                each.step(self._length, rate, pace)
            if len(chains) > 1:
                slopes = torch.from_numpy(chains[1].loading_slopes)
                gradients = torch.autograd.grad(loadings, adam.parameters, slopes)
                adam.step(flatten(gradients) + adam.prior_gradient(), rate)
                slopes.zero_()
        self.relink()
