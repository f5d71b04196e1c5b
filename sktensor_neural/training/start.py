"""Where training starts: random rows and weights, the additive model's biases, or a past fit."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..entries.encoding import UNSEEN
from ..kernels.cpu.simd import aligned_zeros
from ..models.interaction import Interaction, row_width
from ..models.likelihoods import Likelihood
from .additive import START_VARIANCE, Additive
from .batches import Batches
from .decoders import make_decoder
from .model import Model
from .pairs import find_pairings
from .priors import COLDEST, Prior
from .settings import Settings

Array = NDArray[Any]

_START_WIDTH = 1.2  # of the uniform noise that rows start with
_START_SIZE = _START_WIDTH / 12**0.5  # its standard deviation
# From this many entries, the first columns start from `find_pairings`, with some noise left.
_MANY_ENTRIES, _PAIRED_COLUMNS, _NOISE_LEFT = 2_000_000, 32, 0.3
_ENOUGH_PER_ROW = 32


class WarmStart(NamedTuple):
    """An earlier model, and its row for each new row, or `UNSEEN`."""

    model: Model
    sources: Array


class Given(NamedTuple):
    """The components' columns of the table to start from, and maybe their weights."""

    components: Array
    weights: Array | None  # in standard units


class Snapshot(NamedTuple):
    """The parameters at one point of training, on the host."""

    table: Array
    weights: Array
    prior: Prior


def scatter(rng: np.random.Generator, n: int, rank: int) -> Array:
    """Return the noise that ``n`` rows start with, which tells their components apart."""
    return (rng.random((n, rank), np.float32) - np.float32(0.5)) * np.float32(_START_WIDTH)


def _pairings(
    likelihood: Likelihood,
    batches: Batches,
    pools: list[Array],
    additive: Additive | None,
    n_columns: int,
    rng: np.random.Generator,
) -> Array:
    most = max(_ENOUGH_PER_ROW * len(batches.evidence) // batches.team.size, _MANY_ENTRIES)
    data = batches.data.part(slice(None, None, -(-len(batches.data.rows) // most)))
    if batches.links:
        strengths = data.targets
    elif additive:
        strengths = data.targets - likelihood.mean(additive.scores(data.rows))
    else:
        strengths = data.targets - batches.total(np.asarray) / batches.weight
    if data.weights is not None:
        strengths = strengths * data.weights
    return find_pairings(data.rows, strengths, pools, n_columns, rng, batches.team)


def initial_state(
    interaction: Interaction,
    likelihood: Likelihood,
    batches: Batches,
    pools: list[Array],
    alpha: float | None,
    settings: Settings,
    additive: Additive | None,
    warm: WarmStart | None,
    given: Given | None,
) -> Snapshot:
    """Draw the rows of ``pools`` and the weights, then take over what is already known."""
    rng, rank, order = np.random.default_rng(batches.seed), interaction.rank, interaction.order
    table = aligned_zeros((len(batches.evidence), row_width(rank)))
    mean = np.zeros((order, table.shape[1]))
    mean[:, :rank] = interaction.initial_means(rng)
    for modes in batches.sharing:
        mean[modes] = mean[modes].mean(axis=0)
    prior = Prior(alpha, rank, mean, np.full(order, START_VARIANCE), np.zeros_like(mean), COLDEST)
    spread = 1.0
    if batches.links and batches.links.follow_popularity:
        prior.temperature, spread = 2 * COLDEST, 0.5  # as in `static`, for the sake of rare rows
    if additive:
        prior.bias_variances, prior.dispersion = additive.variances.copy(), additive.dispersion
        prior.unit = min(1, 2 * additive.dispersion**0.5)
    weights = interaction.initial_weights(rng) * interaction.output_scales(prior.unit)
    weights = np.append(0, weights).astype(np.float32)
    if warm:
        earlier = warm.model.unblended
        old, weights = earlier.training_rows(slice(None)), earlier.weights.copy()
        mean[:] = old[:order]
        prior.temperature, prior.dispersion = earlier.prior.temperature, earlier.prior.dispersion
    pairings, paired = None, min(rank, _PAIRED_COLUMNS)
    if not (warm or given) and batches.team.sum(len(batches.data.rows)) >= _MANY_ENTRIES:
        pairings = _pairings(likelihood, batches, pools, additive, paired, rng)
    for mode, pool in enumerate(pools):
        table[mode], own = mean[mode], scatter(rng, len(pool), rank)
        if pairings is not None:
            own[:, :paired] = _NOISE_LEFT * own[:, :paired] + _START_SIZE * pairings[pool]
        table[pool, :rank] = table[mode, :rank] + spread * own
    if given:
        table[order:, :rank] = given.components[order:]
        for mode, pool in enumerate(pools):
            table[mode] = mean[mode] = table[pool].mean(axis=0)
        if given.weights is not None:
            weights[1:] = given.weights
    if warm:
        known = warm.sources != UNSEEN
        table[known] = old[warm.sources[known]]
        if not settings.has_biases:
            table[:, rank] = mean[:, rank] = 0
        weights[0] *= settings.has_intercept
    elif settings.has_intercept:
        scores = make_decoder(interaction, weights).scores(table, batches.sample(0, 512).rows)
        weights[0] = -scores.mean()
        if additive:
            table[:, rank] = additive.biases
            weights[0] += additive.intercept
    return Snapshot(table, weights, prior)
