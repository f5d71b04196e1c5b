"""Gaussian processes in time whose posterior precision is banded, so that costs are linear.

A *chain* is ``u(t) = amplitude x(t) + features(t) . (spreads c)``, with ``c`` standard normal
and ``x`` a damped oscillator of unit variance, driven by white noise. Its state is ``x`` and a
scaled slope, which have the stationary covariance I. The data enter as a Gaussian *site* at each
knot. Arrays over chains are ``(knots, chains, rank)``.
"""

import math
from typing import Any

from numba import uint64
from numpy.typing import NDArray

from .launch import Threaded, helper, serial, share

Array = NDArray[Any]

# The planes of a bank's state. A site is exp(shift (u - mean) - precision (u - mean)² / 2).
MEAN, VARIANCE, PRECISION, SHIFT = range(4)
# The columns of its hyper-parameters, all logs. The features' spreads follow.
DURATION, DAMPING, AMPLITUDE, SPREADS = range(4)
_NUDGE = 1e-5


@helper
def _transition(step: float, duration: float, damping: float) -> tuple[float, float, float]:
    """Return (a, b, c): a step multiplies the state by [[a, b], [-b, c]]."""
    phase, gap = step * 2 * damping / duration, (damping - 1) * (damping + 1)
    root = math.sqrt(abs(gap)) + 1e-12
    if gap < 0:
        decay = math.exp(-damping * phase)
        even, odd = decay * math.cos(root * phase), decay * math.sin(root * phase) / root
    else:
        slow, rest = math.exp(-phase / (damping + root)), math.expm1(-2 * root * phase)
        even, odd = slow * (1 + rest / 2), -slow * rest / (2 * root)
    return even + damping * odd, odd, even - damping * odd


@serial
def transitions(steps: Array, hyper: Array, out: Array) -> None:
    """Write each step's transition and its two derivatives: ``(rank, steps, 3, 3)``."""
    for r in range(len(hyper)):
        duration, damping = math.exp(hyper[r, DURATION]), math.exp(hyper[r, DAMPING])
        for g in range(len(steps)):
            a, b, c = _transition(steps[g], duration, damping)
            rougher = _transition(steps[g], duration, damping * math.exp(_NUDGE))
            phase = steps[g] * 2 * damping / duration
            longer = (phase * b, -phase * c, phase * (b + 2 * damping * c))
            for j, value in enumerate((a, b, c)):
                out[r, g, 0, j] = value
                out[r, g, 1 + DURATION, j] = longer[j]
                out[r, g, 1 + DAMPING, j] = (rougher[j] - value) / _NUDGE


@helper
def _filter_covariances(moves: Array, sites: Array, amplitude: float, out: Array) -> None:
    """Write each knot's filtered covariance (xx, xv, vv), and 1 / its innovation's scale."""
    xx, xv, vv = 1.0, 0.0, 1.0
    for g in range(uint64(len(out))):
        precision = sites[g, 0] * amplitude**2
        shrink = 1 / (1 + precision * xx)
        xx, xv, vv = xx * shrink, xv * shrink, vv - precision * shrink * xv * xv
        out[g, 0], out[g, 1], out[g, 2], out[g, 3] = xx, xv, vv, shrink
        a, b, c = moves[g, 0, 0], moves[g, 0, 1], moves[g, 0, 2]
        p, q = a * (xx - 1) + b * xv, a * xv + b * (vv - 1)
        s, t = c * xv - b * (xx - 1), c * (vv - 1) - b * xv
        xx, xv, vv = max(1 + a * p + b * q, 1e-15), c * q - b * p, 1 + c * t - b * s


@helper
def _filter_means(
    moves: Array, sites: Array, amplitude: float, covariances: Array, series: Array
) -> None:
    """From the inputs ``series[:, 0]``, write the filtered states and the innovations.

    The first series is the data, and only it has the sites' shifts.
    """
    for g in range(uint64(len(series))):
        before = g - uint64(g > 0)
        a, b, c = moves[before, 0, 0], moves[before, 0, 1], moves[before, 0, 2]
        gain_x, gain_v = amplitude * covariances[g, 0], amplitude * covariances[g, 1]
        for j in range(uint64(series.shape[2])):
            x, v = (series[before, 1, j], series[before, 2, j]) if g else (0.0, 0.0)
            x, v = a * x + b * v, c * v - b * x
            error = series[g, 0, j] - amplitude * x
            pull = sites[g, 0] * error + (sites[g, 1] if j == 0 else 0.0)
            series[g, 1, j], series[g, 2, j] = x + gain_x * pull, v + gain_v * pull
            series[g, 3, j] = error


@helper
def _regress(sites: Array, covariances: Array, series: Array, gram: Array, root: Array) -> None:
    """Leave the features' coefficients in ``gram[0, 1:]``, with covariance ``root' root``."""
    size = series.shape[2]
    for i in range(size):
        for j in range(size):
            gram[i, j], root[i, j] = i == j, 0.0
    for g in range(uint64(len(series))):
        for i in range(1, size):
            error = series[g, 3, i] * covariances[g, 3]
            gram[i, 0] += error * sites[g, 1]
            for j in range(i + 1):
                gram[i, j] += error * sites[g, 0] * series[g, 3, j]
    for i in range(1, size):  # Cholesky's factor, in place, and its inverse
        for j in range(1, i + 1):
            rest = gram[i, j]
            for k in range(1, j):
                rest -= gram[i, k] * gram[j, k]
            gram[i, j] = math.sqrt(max(rest, 1.0)) if i == j else rest / gram[j, j]
        for j in range(1, i + 1):
            rest = 1.0 if i == j else 0.0
            for k in range(j, i):
                rest -= gram[i, k] * root[k, j]
            root[i, j] = rest / gram[i, i]
    for i in range(1, size):
        whitened = 0.0
        for j in range(1, i + 1):
            whitened += root[i, j] * gram[j, 0]
        for j in range(1, i + 1):
            gram[0, j] += root[i, j] * whitened


@helper
def _smooth_back(
    moves: Array,
    sites: Array,
    amplitude: float,
    covariances: Array,
    series: Array,
    adjoints: Array,
    gradient: Array,
) -> None:
    """Replace each site by the posterior's variance and by the change of its mean.

    ``adjoints`` and (nxx, nxv, nvv) are the gradient and the curvature of the evidence in the
    next predicted state, as in Durbin and Koopman's smoother. No covariance is inverted.
    """
    nxx = nxv = nvv = by_duration = by_damping = by_amplitude = 0.0
    for j in range(uint64(series.shape[2])):
        adjoints[0, j] = adjoints[1, j] = 0.0
    for back in range(len(series)):
        g = uint64(len(series) - 1 - back)
        a, b, c = moves[g, 0, 0], moves[g, 0, 1], moves[g, 0, 2]
        xx, xv, vv = covariances[g, 0], covariances[g, 1], covariances[g, 2]
        precision, shift, shrink = sites[g, 0], sites[g, 1], covariances[g, 3]
        scaled = precision * amplitude**2
        p, q = a * (xx - 1) + b * xv, a * xv + b * (vv - 1)
        s, t = c * xv - b * (xx - 1), c * (vv - 1) - b * xv
        by_a, by_c = -nxx * p - nxv * s, -nxv * q - nvv * t
        by_b = nxv * (p - t) + nvv * s - nxx * q
        left, right = nxx * a - nxv * b, nxv * a - nvv * b
        nxx, nxv, nvv = (
            a * left - b * right,
            b * left + c * right,
            b * (b * nxx + 2 * c * nxv) + c * c * nvv,
        )
        variance = amplitude**2 * max(xx - xx * (xx * nxx + 2 * xv * nxv) - xv * xv * nvv, 0.0)
        by_amplitude -= precision * variance
        for j in range(uint64(series.shape[2])):
            rx, rv, own = adjoints[0, j], adjoints[1, j], shift if j == 0 else 0.0
            x, v = series[g, 1, j] + rx * p + rv * s, series[g, 2, j] + rx * q + rv * t
            by_a, by_b, by_c = by_a + rx * x, by_b + rx * v - rv * x, by_c + rv * v
            rx, rv = a * rx - b * rv, b * rx + c * rv
            fitted = amplitude * (series[g, 1, j] + xx * rx + xv * rv)
            residual = series[g, 0, j] - fitted
            by_amplitude += (precision * residual + own) * fitted
            if j == 0:
                sites[g, 1] = -residual
            else:
                variance += residual**2
            pull = amplitude * (precision * series[g, 3, j] + own)
            adjoints[0, j], adjoints[1, j] = shrink * (rx + pull) - scaled * xv * rv, rv
        sites[g, 0] = variance
        gain = scaled * xv
        nxx = shrink * (shrink * nxx - 2 * gain * nxv + scaled) + gain * gain * nvv
        nxv = shrink * nxv - gain * nvv
        by_duration += by_a * moves[g, 1, 0] + by_b * moves[g, 1, 1] + by_c * moves[g, 1, 2]
        by_damping += by_a * moves[g, 2, 0] + by_b * moves[g, 2, 1] + by_c * moves[g, 2, 2]
    gradient[DURATION], gradient[DAMPING] = by_duration, by_damping
    gradient[AMPLITUDE] = by_amplitude


@Threaded
def smooth(
    part: int,
    parts: int,
    chains: Array,
    moves: Array,
    hyper: Array,
    levels: Array,
    features: Array,
    state: Array,
    coefficients: Array,
    gradients: Array,
    knot_scratch: Array,
    series_scratch: Array,
    scratch: Array,
) -> None:
    """Move the listed ``chains`` of ``state`` to their posterior, given the prior and the sites.

    Each site stays the same function, written about the new mean. ``coefficients`` gets the
    means of ``spreads c``, and ``gradients`` those of each chain's log evidence in ``hyper``.
    The features are integrated out by filtering them like data.
    """
    rank, n_features = len(hyper), features.shape[1]
    sites, covariances = knot_scratch[part, 0], knot_scratch[part, 1]
    series, gram, root, spreads = (
        series_scratch[part],
        scratch[part, 0],
        scratch[part, 1],
        scratch[part, 2, 0],
    )
    start, stop = share(part, parts, len(chains) * rank)
    for job in range(start, stop):
        chain, r = uint64(chains[job // rank]), uint64(job % rank)
        amplitude = math.exp(hyper[r, AMPLITUDE])
        for j in range(n_features):
            spreads[j] = math.exp(hyper[r, SPREADS + j])
        for g in range(uint64(len(features))):
            sites[g, 0], sites[g, 1] = state[PRECISION, g, chain, r], state[SHIFT, g, chain, r]
            series[g, 0, 0] = state[MEAN, g, chain, r] - levels[r]
            for j in range(n_features):
                series[g, 0, 1 + j] = features[g, j] * spreads[j]
        _filter_covariances(moves[r], sites, amplitude, covariances)
        _filter_means(moves[r], sites, amplitude, covariances, series)
        _regress(sites, covariances, series, gram, root)
        # The data less the features' fit, and the features' independent uncertainties.
        for g in range(uint64(len(features))):
            for i in range(n_features, 0, -1):
                series[g, 0, 0] -= gram[0, i] * series[g, 0, i]
                whitened = 0.0
                for j in range(1, i + 1):
                    whitened += root[i, j] * series[g, 0, j]
                series[g, 0, i] = whitened
        for j in range(n_features):
            square = gram[0, 1 + j] ** 2
            for i in range(1 + j, 1 + n_features):
                square += root[i, 1 + j] ** 2
            coefficients[chain, r, j] = gram[0, 1 + j] * spreads[j]
            gradients[chain, r, SPREADS + j] = square - 1
        _filter_means(moves[r], sites, amplitude, covariances, series)
        _smooth_back(moves[r], sites, amplitude, covariances, series, gram, gradients[chain, r])
        for g in range(uint64(len(features))):
            state[VARIANCE, g, chain, r] = sites[g, 0]
            state[MEAN, g, chain, r] += sites[g, 1]
            state[SHIFT, g, chain, r] -= state[PRECISION, g, chain, r] * sites[g, 1]


@helper
def _locate(knots: Array, guesses: Array, time: float) -> tuple[Any, Any, Any]:
    """Return the knots on either side of a time, and the later one's weight.

    ``guesses`` cuts [0, 1] into equal cells, and holds the last knot at or before each edge.
    """
    cell = uint64(min(max(time * (len(guesses) - 3) + 1, 0.0), len(guesses) - 2.0))
    low, size = uint64(guesses[cell]), uint64(guesses[cell + uint64(1)] - guesses[cell] + 1)
    while size > 1:
        half = size >> uint64(1)
        low += half * uint64(knots[low + half] <= time)
        size -= half
    high = min(low + uint64(1), uint64(len(knots) - 1))
    late = (time - knots[low]) / (knots[high] - knots[low] + 1e-300)
    return low, high, min(max(late, 0.0), 1.0)


@Threaded
def interpolate(
    part: int,
    parts: int,
    knots: Array,
    guesses: Array,
    state: Array,
    stride: int,
    loadings: Array,
    ids: Array,
    times: Array,
    mode: int,
    out: Array,
) -> None:
    """Add each entry's mean and variance to ``out``, ``(2, entries, modes, rank)``.

    Entity ``i`` mixes the chains from ``i * stride`` on, by independent loadings whose means and
    variances are ``loadings[:, i]``. Indices are unsigned, which spares the test for negative ones.
    """
    start, stop = share(part, parts, len(ids))
    for e in range(uint64(start), uint64(stop)):
        low, high, late = _locate(knots, guesses, times[e])
        entity, k = uint64(ids[e]), uint64(mode)
        for knot, weight in ((low, 1 - late), (high, late)):
            for m in range(uint64(loadings.shape[2] if weight > 0 else 0)):
                chain = entity * uint64(stride) + m
                loading, doubt = loadings[0, entity, m], weight * loadings[1, entity, m]
                square = weight * loading * loading + doubt
                for r in range(uint64(state.shape[3])):
                    mean = state[MEAN, knot, chain, r]
                    out[0, e, k, r] += weight * loading * mean
                    out[1, e, k, r] += square * state[VARIANCE, knot, chain, r] + doubt * mean**2


@serial
def accumulate(
    knots: Array,
    guesses: Array,
    state: Array,
    stride: int,
    loadings: Array,
    ids: Array,
    times: Array,
    mode: int,
    terms: Array,
    sums: Array,
    loading_slopes: Array,
) -> None:
    """Undo `interpolate` for ``terms``, the loss's slope and curvature in each entry's inputs.

    They are added to ``sums``, ``(2, knots, chains, rank)``, and to ``loading_slopes``.
    """
    for e in range(uint64(len(ids))):
        low, high, late = _locate(knots, guesses, times[e])
        entity, k = uint64(ids[e]), uint64(mode)
        for knot, weight in ((low, 1 - late), (high, late)):
            for m in range(uint64(loadings.shape[2] if weight > 0 else 0)):
                chain = entity * uint64(stride) + m
                loading, doubt = loadings[0, entity, m], loadings[1, entity, m]
                by_loading = by_doubt = 0.0
                for r in range(uint64(state.shape[3])):
                    slope, bend = weight * terms[0, e, k, r], weight * terms[1, e, k, r]
                    mean, variance = state[MEAN, knot, chain, r], state[VARIANCE, knot, chain, r]
                    sums[0, knot, chain, r] += slope * loading + bend * doubt * mean
                    sums[1, knot, chain, r] += bend * (loading * loading + doubt)
                    by_loading += slope * mean + bend * loading * variance
                    by_doubt += bend * (mean * mean + variance) / 2
                loading_slopes[0, entity, m] += by_loading
                loading_slopes[1, entity, m] += by_doubt
