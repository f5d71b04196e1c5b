"""The parameters under training, and what one epoch does to them."""

import copy
import math
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..kernels.constants import EVIDENCE, FLOOR, MAX_OVERSHOOT, PRIOR_SHARE, STEP, STRIDE
from ..kernels.cpu.simd import aligned_copy
from ..models.interaction import Interaction
from ..models.likelihoods import Likelihood
from .additive import LEAST_DISPERSION
from .batches import Batches, cold_mean
from .decoders import make_decoder
from .devices import Device
from .engines import CpuEngine, FusedEngine, TorchEngine
from .gpu_engines import FusedGpuEngine, GpuEngine
from .priors import Prior
from .settings import Settings
from .start import Snapshot

Array = NDArray[Any]

# The prior is learned from this many rows per mode, and the Fisher information from this many
# entries, so that neither cost grows with the data.
_SAMPLED_ROWS, _SAMPLED_ENTRIES = 1024, 512
_BIAS_STEP, _LONGEST_STRIDE = 0.6, 10  # multiples of the learning rate
_DIVERGED = 1e4  # a multiple of the loss of scoring every entry 0
_LEARNED = ("table", "moments", "stats", "dense", "dense_moments", "schedule")


def engine_for(interaction: Interaction, device: Device) -> type[TorchEngine]:
    """Choose the engine. This is the only place that does."""
    has_kernel = interaction.fused(training=True) is not None
    if device.triton:
        return FusedGpuEngine if has_kernel else GpuEngine
    if device.is_host:
        return FusedEngine if has_kernel else CpuEngine
    return TorchEngine


class Trainer:
    """Holds the table, the weights and the prior, on a device.

    ``ramp`` is the number of steps over which the weights' learning rate rises from 0. Until the
    rows have found some structure, all that the weights can learn is to ignore them.
    """

    has_converged = False

    def __init__(
        self,
        interaction: Interaction,
        likelihood: Likelihood,
        start: Snapshot,
        settings: Settings,
        ramp: float,
        epochs: int,
    ) -> None:
        self.interaction, self.likelihood, self.prior = interaction, likelihood, start.prior
        self.fit_intercept, self.fit_biases = settings.has_intercept, settings.has_biases
        self.epochs, self.steps, self._ramp = epochs, 0, ramp
        noisy, self._device = self.prior.alpha is None, settings.device
        self._engine = engine_for(interaction, self._device)(
            interaction, likelihood, *start[:2], noisy, self._device.place, settings.team
        )
        self._decoder = make_decoder(interaction, start.weights, self._device)

    def use(self, batches: Batches) -> None:
        """Train on these entries from now on."""
        self.batches, engine = batches, self._engine
        self._samples = [pool[:: -(-len(pool) // _SAMPLED_ROWS)] for pool in batches.pools]
        self._floor = batches.total(self.likelihood.floor)
        # Noise raises the loss, and the loss sets the noise; this bound keeps that loop stable.
        constant = self.likelihood.link(batches.total(np.asarray) / batches.weight)
        self._null_deviance = 2 * self._loss_of(constant)
        self._loss_limit = _DIVERGED * (1 + self._loss_of(0.0))
        stats = {
            EVIDENCE: self.evidence,
            PRIOR_SHARE: 1 / batches.touches,
            STRIDE: self._strides(batches.steps),
        }
        for column, values in stats.items():
            engine.state.stats[:, column] = engine.upload(values.astype(np.float32))
        self._refresh(learn=False)

    @property
    def evidence(self) -> Array:
        """The total weight of the entries that each row has learned from."""
        return self.batches.evidence

    @property
    def weight(self) -> float:
        """The total weight of the entries that the model has learned from."""
        return self.batches.weight

    def _strides(self, steps: int) -> Array:
        # Dense Adam moves a row that is in a share p of the batches by lr / sqrt(p) per touch.
        return np.asarray(np.minimum(np.sqrt(steps / self.batches.touches), _LONGEST_STRIDE))

    def _loss_of(self, score: float) -> float:
        """Return the mean loss of giving every entry one score."""
        if self.likelihood.group > 1:
            return math.log(self.likelihood.group) / 2
        loss = partial(self.likelihood.half_deviance, np.full(1, score))
        return self.batches.total(loss) / self.batches.weight

    def _weights(self) -> Array:
        return self._engine.download(self._engine.state.dense)[self._engine.layout]

    def _rows(self, rows: Array) -> Array:
        return self._engine.download(self._engine.state.table[self._engine.upload(rows)])

    def _probe(self, noisy: bool) -> None:
        """Measure, on a sample, the Fisher information and what the noise adds to the scores."""
        prior, likelihood = self.prior, self.likelihood
        probe = self.batches.sample(self.epochs, _SAMPLED_ENTRIES)
        shares = probe.weights / (probe.weights.sum() or 1)
        places = np.arange(probe.rows.size, dtype=np.int32).reshape(probe.rows.shape)
        clean = self._rows(probe.rows.ravel())
        rows = self._engine.blur(probe).reshape(clean.shape) if noisy else clean
        scores, jacobian = self._decoder.jacobian(rows, places)
        bends = likelihood.curvature(likelihood.mean(scores))
        bends = np.minimum(bends, MAX_OVERSHOOT * (np.abs(probe.targets) + 1)) * shares
        if likelihood.group > 1:  # a link and its non-links are two units of evidence
            bends *= likelihood.group / 2
        fisher = np.einsum("n,nkw->kw", bends.astype(np.float32), np.square(jacobian))
        prior.fisher = (prior.fisher + fisher) / 2 if noisy else fisher
        if noisy and self.fit_intercept:
            # Averaging opposite draws cancels all that is linear in the noise.
            mirrored, plain = (self._decoder.scores(z, places) for z in (2 * clean - rows, clean))
            prior.gap = float((shares * ((scores + mirrored) / 2 - plain)).sum())

    def _refresh(self, learn: bool) -> None:
        """Bring the decoder, the prior and the cold-start rows up to date."""
        prior, engine = self.prior, self._engine
        self._decoder.load(self._weights())
        if prior.alpha is None or not learn:  # further training needs the Fisher information too
            self._probe(learn)
        for mode, sample in enumerate(self._samples):
            rows, evidence = self._rows(sample), self.evidence[sample]
            if learn:
                prior.learn(mode, rows, evidence)
            engine.state.table[mode] = engine.upload(cold_mean(rows, evidence).astype(np.float32))

    def _configure(self) -> None:
        """Send the prior and the step sizes to the engine."""
        engine, batches, rank = self._engine, self.batches, self.interaction.rank
        columns = np.zeros(engine.state.columns[:FLOOR].shape, np.float32)
        penalty, steps = np.zeros((2, len(engine.state.dense)), np.float32)
        scales, bias_step = (
            self.interaction.output_scales(self.prior.unit),
            _BIAS_STEP * self.prior.unit,
        )
        penalty[engine.layout[1:]] = self.prior.fill(columns, self.weight, scales) / batches.steps
        columns[STEP, :, :rank] = self.interaction.row_step
        columns[STEP, :, rank] = bias_step * self.fit_biases
        progress = min((self.steps + batches.steps) / self._ramp, 1)
        steps[engine.layout[1:]] = self.interaction.weight_steps() * scales * progress**2
        steps[0] = bias_step * self.fit_intercept
        engine.state.columns[:FLOOR] = engine.upload(columns)
        engine.state.dense_penalty[:] = engine.upload(penalty)
        engine.state.dense_steps[:] = engine.upload(steps)

    def run_epoch(self, first_rate: float, last_rate: float) -> float:
        """Train for an epoch, and return its mean loss."""
        batches, engine = self.batches, self._engine
        self._configure()
        rates = np.linspace(first_rate, last_rate, batches.steps, endpoint=False)
        loss = engine.run(engine.blocks(batches, self.epochs), batches.size, rates)
        loss = (batches.team.sum(loss) - self._floor) / batches.weight
        self.epochs, self.steps = self.epochs + 1, self.steps + batches.steps
        if not loss < self._loss_limit:
            raise diverged(first_rate)
        if self.likelihood.has_dispersion:
            self.prior.dispersion = max(min(2 * loss, self._null_deviance), LEAST_DISPERSION)
        self._refresh(learn=True)
        return loss

    def scores(self, rows: Array) -> Array:
        """Return standard scores, without noise or dropout."""
        table = self._engine.state.table
        table = self._engine.download(table) if self._device.is_host else table
        return self._decoder.scores(table, rows) + self.prior.gap

    def parameters(self) -> Snapshot:
        """Return the parameters on the host, where they may be the very ones under training."""
        return Snapshot(
            self._engine.download(self._engine.state.table), self._weights(), self.prior
        )

    def snapshot(self) -> Snapshot:
        """Copy the parameters to the host."""
        table, weights, prior = self.parameters()
        return Snapshot(aligned_copy(table), weights, copy.deepcopy(prior))

    def restore(self, snapshot: Snapshot) -> None:
        """Go back to a snapshot. Adam's moments stay as they are."""
        engine, (table, weights, prior) = self._engine, snapshot
        engine.state.table[:] = engine.upload(table)
        engine.state.dense[engine.upload(engine.layout)] = engine.upload(weights)
        self.prior = Prior.copy_of(prior)
        self._decoder.load(weights)

    def state(self) -> dict[str, Any]:
        """Return all that later epochs depend on, without a copy."""
        arrays = [self._engine.download(getattr(self._engine.state, name)) for name in _LEARNED]
        counts = (self.epochs, self.steps, self.fit_biases)
        return {"arrays": arrays, "prior": self.prior, "counts": counts}

    def resume(self, state: dict[str, Any]) -> None:
        """Undo `state`."""
        for name, array in zip(_LEARNED, state["arrays"], strict=True):
            getattr(self._engine.state, name)[:] = self._engine.upload(array)
        self.prior = Prior.copy_of(state["prior"])
        self.epochs, self.steps, self.fit_biases = state["counts"]
        self._decoder.load(self._weights())


def diverged(learning_rate: float) -> ValueError:
    """Return the error for a fit whose loss exploded."""
    return ValueError(
        f"Training diverged, at a learning rate of {learning_rate:g}. Lower learning_rate."
    )
