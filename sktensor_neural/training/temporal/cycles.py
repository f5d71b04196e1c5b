"""Find the cycles in timed entries: the lines that stand out of their periodogram."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
lazy from scipy import fft, signal

from ...models.temporal.parts import Cells

Array = NDArray[Any]

_MOST_CYCLES = 12
_SERIES_PER_MODE, _MOST_BINS = 8, 1 << 16
_PADDING = 8  # frequencies tried per cycle in the range
_LEAST_REPEATS = 4
_NEIGHBOURHOOD = 24  # in cycles per range, to either side


def find_cycles(cells: Cells, residuals: Array) -> Array:
    """Return frequencies in increasing order, in cycles per range of the training times.

    Entities may be out of phase, so the power of the commonest is taken one by one.
    """
    steps = np.diff(np.unique(cells.times))
    if len(steps) < 8 * _LEAST_REPEATS:
        return np.empty(0)
    nyquist = min(0.5 / np.median(steps), _MOST_BINS / 4)
    n_bins = fft.next_fast_len(int(8 * nyquist))
    bins = np.rint(cells.times * n_bins).astype(np.intp)
    tapered = residuals * np.sin(np.pi * cells.times) ** 2
    series = [np.bincount(bins, tapered, n_bins + 1)]
    for ids in cells.ids:
        counts = np.bincount(ids)
        for row in np.argsort(-counts, kind="stable")[:_SERIES_PER_MODE]:
            series.append(np.bincount(bins[ids == row], tapered[ids == row], n_bins + 1))
    power = np.zeros(int(nyquist * _PADDING) + _PADDING)
    for values in series:
        power += np.abs(fft.rfft(values, n_bins * _PADDING)[: len(power)]) ** 2

    peaks = signal.find_peaks(power, distance=3 * _PADDING)[0]
    peaks = peaks[peaks >= _LEAST_REPEATS * _PADDING]
    reach = np.minimum(peaks, _NEIGHBOURHOOD * _PADDING)[:, None]
    around = peaks[:, None] + np.rint(reach * np.linspace(-1, 1, 2 * _NEIGHBOURHOOD + 1)).astype(
        int
    )
    background = np.median(np.pad(power, (0, len(power)), "reflect")[around], axis=1)
    # The highest of f frequencies of pure noise has about 1.4 log f times the median power.
    prominence = 2 * np.log(peaks / _PADDING) + 9
    peaks = peaks[power[peaks] > prominence * background + 1e-4 * power.max()]
    peaks = np.sort(peaks[np.argsort(-power[peaks], kind="stable")[:_MOST_CYCLES]])
    before, at, after = (np.log(power[peaks + shift] + 1e-300) for shift in (-1, 0, 1))
    return np.asarray((peaks + (after - before) / (2 * (2 * at - before - after))) / _PADDING)
