"""Fit a temporal model: where it starts, and what is done after the loop."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from ...checks import is_auto
from ...entries.clock import to_times
from ...entries.targets import Targets
from ...memory import require_memory
from ...models.likelihoods import LIKELIHOODS, Likelihood
from ...models.temporal.fourier import FourierTrajectories
from ...models.temporal.network import Network
from ...models.temporal.parts import Cells, Layout, fill
from ..additive import Additive, fit_additive
from ..batches import Batches, Observations
from ..links import LinkSet
from ..loop import run
from ..pairs import find_pairings
from ..settings import History, Settings
from ..split import Split, plan_links, split_off
from ..trainer import diverged
from .cycles import find_cycles
from .learner import derivatives
from .model import TemporalModel, cells_of
from .trainer import TemporalTrainer, mean_scores
from .units import Units

Array = NDArray[Any]

# The steps in an epoch, and the smallest batch. Chains step once an epoch, so there batches serve
# only the decoder. Elsewhere Adam does all the work.
_CHAIN_BATCHES, _ADAM_BATCHES = (3, 4096), (6, 256)
_LARGEST_BATCH = 16384  # whose activations stay in cache
_LEAST_NOISE = {"gaussian": 1e-6, "poisson": 1.0}
_STARTING_NOISE = 0.3  # of the additive model's. More prunes trajectories early, and less overfits.
_SAMPLED_ENTRIES = 2048
_BYTES_PER_KNOT = 48  # a chain's state, its sums, its velocity and a snapshot


class WarmStart(NamedTuple):
    """An earlier network, and its row for each new row, or -1."""

    network: Network
    sources: Array


def check_memory(layout: Layout, n_entries: int) -> None:
    """Refuse a fit too large to hold. A chain has up to a knot per entry, or else a dozen."""
    order, knots = len(layout.pools), len(layout.pools) * n_entries + 12 * len(layout.row_modes)
    require_memory(
        _BYTES_PER_KNOT * knots * layout.rank + 64 * (order * layout.rank) ** 2 + 120 * n_entries,
        f"Fitting trajectories of rank {layout.rank:,} to {n_entries:,} entries",
        "Lower rank, or aggregate the entries in time.",
    )


def _batch_size(network: Network, n_entries: int, settings: Settings) -> int:
    if not is_auto(settings.batch_size):
        return int(settings.batch_size)
    # A step also visits every row's bias, which must not outweigh the batch.
    largest = max(_LARGEST_BATCH, len(network.biases) // 16)
    is_fourier = isinstance(network.trajectories, FourierTrajectories)
    steps, smallest = _CHAIN_BATCHES if is_fourier else _ADAM_BATCHES
    return min(max(-(-n_entries // steps), smallest), largest)


def _timeless(likelihood: Likelihood, batches: Batches, time_mode: int) -> Additive:
    """Fit the additive model of the entities alone."""
    rows, targets, weights, _ = batches.fixed(batches.data)
    rows = rows.copy()
    rows[:, time_mode] = batches.pools[time_mode][0]  # one bias for all times, which stays 0
    data = Observations(rows, targets, weights)
    additive = fit_additive(likelihood, Batches(data, None, len(batches.evidence), len(rows), 0))
    additive.intercept += float(additive.biases[rows[0, time_mode]])
    additive.biases[rows[0, time_mode]] = additive.biases[time_mode] = 0
    additive.variances = np.delete(additive.variances, time_mode)
    return additive


@torch.no_grad()
def _start(
    network: Network,
    likelihood: Likelihood,
    split: Split,
    read: Callable[[Array], Cells],
    additive: Additive | None,
    fit_bias: bool,
    seed: int,
) -> None:
    def unexplained(batches: Batches) -> tuple[Cells, Array]:
        rows, targets, weights, _ = batches.fixed(batches.data)
        expected = likelihood.mean(additive.scores(rows)) if additive else targets.mean()
        return read(rows), (targets - expected) * weights

    rng, trajectories = np.random.default_rng(seed), network.trajectories
    cells, residuals = unexplained(split.everything)
    if isinstance(trajectories, FourierTrajectories):
        trajectories.start(rng, cells, find_cycles(cells, residuals))
        if not likelihood.has_dispersion and len(cells.ids) > 1:
            # A start that had seen the held-out entries would pass for the best state.
            (ids, _), residuals = unexplained(split.batches)
            layout = network.layout
            trajectories.lean(find_pairings(ids.T, residuals, layout.pools, layout.rank, rng))
    else:
        trajectories.start(rng, cells, np.empty(0))
    inputs = network.inputs(cells.take(rng.integers(len(cells.times), size=512)))
    noise = max(additive.dispersion, 1e-3) if additive else 1.0
    unit = min(2 * np.sqrt(noise), 1) if likelihood.name == "gaussian" else 1
    network.decoder.start(rng, inputs[0].numpy(), unit)
    fill(network.least_noise, _LEAST_NOISE.get(likelihood.name, 1))
    fill(network.log_noise, np.log(noise * _STARTING_NOISE))
    fill(network.bias_priors, additive.variances if additive else float(fit_bias))
    if additive:
        fill(network.biases, additive.biases[: len(network.biases)])
        fill(
            network.intercept, additive.intercept - float(network.decoder.expected(*inputs).mean())
        )


@torch.no_grad()
def _blend(network: Network, additive: Additive, share: float) -> None:
    """Keep ``share`` of the scores, and take the rest from the additive model."""
    biases = torch.from_numpy(additive.biases[: len(network.biases)]).to(network.biases)
    network.biases.lerp_(biases, 1 - share)
    network.intercept.mul_(share).add_((1 - share) * additive.intercept)
    network.noises.mul_(share)
    network.share.fill_(share)


@torch.no_grad()
def _finish(trainer: TemporalTrainer, cells_of_rows: Any, evidence: Array, share: float) -> None:
    network, likelihood = trainer.network, trainer.likelihood
    rows, targets, weights, _ = trainer.batches.sample(
        0, _SAMPLED_ENTRIES if share == 1 else 1 << 16
    )
    cells = cells_of_rows(rows)
    losses, _, bends = derivatives(likelihood, mean_scores(network, cells), targets)
    if likelihood.has_dispersion:
        if share < 1:  # What the blend leaves unexplained is noise.
            terms = network.noise(cells.ids).numpy() - float(network.least_noise)
            left = np.average(2 * losses, weights=weights) - float(network.least_noise)
            network.log_noise.add_(
                np.log(max(left / (np.average(terms, weights=weights) + 1e-30), 1e-6))
            )
        bends = bends / network.noise(cells.ids).numpy()
    priors, bend = network.row_priors().numpy(), np.average(bends, weights=weights)
    fill(network.bias_variances, priors / (1 + priors * evidence * bend))


def train_temporal(
    network: Network,
    targets: Targets,
    rows: Array,
    weights: Array | None,
    pools: list[Array],
    time_mode: int,
    settings: Settings,
    warm: WarmStart | None,
) -> tuple[TemporalModel, History]:
    """Fit a new network to entries whose time is a tick. ``pools`` lists each mode's rows."""
    cells, values, n_rows = cells_of(rows, time_mode), targets.values, len(network.biases)
    units, likelihood = Units.uniform(network.layout), LIKELIHOODS[targets.loss]()
    if targets.loss == "gaussian" and values is not None:
        units = Units.fit(network.layout, cells.ids, values, weights)
        values = units.standard(cells.ids, values)

    # For the batches and the non-links, each distinct time is a row past the table's end.
    ticks, dense, pools = pools[time_mode], rows.copy(), list(pools)
    dense[:, time_mode] = n_rows + np.searchsorted(ticks, rows[:, time_mode])
    pools[time_mode], times = np.arange(n_rows, n_rows + len(ticks)), to_times(ticks)

    def read(batch: Array) -> Cells:
        return Cells(cells_of(batch, time_mode).ids, times.take(batch[:, time_mode] - n_rows))

    known, links, likelihood = plan_links(
        targets, likelihood, dense, pools, settings, popular=False
    )
    size = _batch_size(network, len(rows) * (1 + links.n_negatives if links else 1), settings)
    data = Observations.of(likelihood, dense, values, weights)
    with split_off(data, links, pools, size, settings) as split:
        fit_bias = bool(settings.fit_bias)
        additive = (
            _timeless(likelihood, split.batches, time_mode)
            if fit_bias and likelihood.group == 1
            else None
        )
        _start(network, likelihood, split, read, additive, fit_bias, settings.seed)
        if warm:
            network.carry(*warm)
            network.share.fill_(1)
        alpha = 0.0 if is_auto(settings.alpha) else float(settings.alpha)
        trainer = TemporalTrainer(
            network.to(settings.device.place), likelihood, read, alpha, settings.learning_rate
        )
        with np.errstate(over="ignore", invalid="ignore"):  # divergence has its own message
            history, share = run(trainer, split, additive, settings)
            network.cpu()
            if share < 1:
                _blend(network, _timeless(likelihood, split.everything, time_mode), share)
            evidence = split.everything.evidence[:n_rows].astype(np.float32)
            _finish(trainer, read, evidence, share)
    if not network.bias_variances.isfinite().all():
        raise diverged(settings.learning_rate)
    if known:
        known = LinkSet.of(rows if values is None else rows[values == 1])
        links = links and replace(links, known=known, offsets=np.zeros(0, np.float32))
    return TemporalModel(network, likelihood, units, time_mode, evidence, known, links), history
