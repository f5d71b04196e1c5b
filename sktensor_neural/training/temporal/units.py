"""Standard units for variables that are measured in different ones."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from ...models.temporal.parts import Layout
from ..links import hash_cells

Array = NDArray[Any]

# A mode holds variables if a spread per id saves this many nats per entry. Two variables need
# spreads that differ about threefold.
_LEAST_GAIN = 0.25
# A cell has units of its own if, with this many entries, its spread is this many times off.
_LEAST_IN_CELL, _ODD = 4, 10.0
_LEAST_VARYING = 0.6  # the share of the entries whose id must have a spread at all


def _moments(places: Array, values: Array, weights: Array) -> tuple[Array, Array, Array]:
    """Return the count, the mean and the standard deviation of the values at each place."""
    counts, totals = np.bincount(places), np.bincount(places, weights) + 1e-300
    anchors, largest = np.zeros((2, len(counts)))
    anchors[places] = values  # so that equal values have a spread of exactly 0
    means = anchors + np.bincount(places, weights * (values - anchors[places])) / totals
    errors = np.abs(values - means[places])
    np.maximum.at(largest, places, errors)  # keeps the squares in range
    shares = np.divide(errors, largest[places], out=np.zeros_like(errors), where=errors > 0)
    return counts, means, largest * np.sqrt(np.bincount(places, weights * shares**2) / totals)


def _scales(counts: Array, means: Array, spreads: Array, typical: Array) -> Array:
    """Shrink ids' log spreads towards some ``typical`` ones, as far as they are in doubt."""
    usual, between, varies = typical.mean(), typical.var(), spreads > 0
    # An id without a spread gets the usual one, unless its values are far smaller than that.
    scales = np.minimum(np.exp(usual), np.where(means == 0, np.inf, np.abs(means)))
    kept = between / (between + 1 / (counts[varies] - 1))
    scales[varies] = np.exp(usual + (np.log(spreads[varies]) - usual) * kept)
    return np.asarray(scales)


def _own_units(places: Array, values: Array, weights: Array) -> tuple[float, Array, Array]:
    """Return what a spread per id saves, in nats per entry, and each id's offset and scale."""
    counts, means, spreads = _moments(places, values, weights)
    varies = spreads > 0
    if counts[varies].sum() < _LEAST_VARYING * len(values):
        return 0.0, means, spreads
    logs, n = np.log(spreads[varies]), counts[varies]
    usual = np.average(logs, weights=n)
    pooled = logs.max() + np.log(np.average(np.exp(2 * (logs - logs.max())), weights=n)) / 2
    gain = float(pooled - usual - 2 * np.average(1 / (n - 1), weights=n))
    return gain, means, _scales(counts, means, spreads, logs)


def _odd_cells(ids: Array, values: Array, weights: Array) -> tuple[Array, Array, Array]:
    """Return the sorted hashes, offsets and scales of the cells whose spread is far from usual."""
    hashes, places = np.unique(hash_cells(ids.T), return_inverse=True)
    counts, means, spreads = _moments(places, values, weights)
    scales = np.maximum(spreads, _ODD**-3)
    usual = np.median(scales[places])
    odd = (counts >= _LEAST_IN_CELL) & (np.abs(np.log(scales / usual)) > np.log(_ODD))
    return hashes[odd], means[odd], scales[odd]


@dataclass(frozen=True)
class Units:
    """The map from standard values to the data's: ``offset + scale * value``, mode after mode.

    Offsets and scales are per table row. An unseen id has those of all its mode's ids together.
    Where ids have units, so may a few cells, such as the one station that reports in millimetres.
    """

    modes: tuple[int, ...]  # the first is applied last
    per_id: bool  # if not, all rows are equal
    offsets: Array
    scales: Array
    cells: tuple[Array, Array, Array] | None = None  # see `_odd_cells`

    @classmethod
    def uniform(cls, layout: Layout, offset: float = 0.0, scale: float = 1.0) -> Self:
        """Return the same units for every entry."""
        n_rows = len(layout.row_modes)
        return cls((0,), False, np.full(n_rows, offset), np.full(n_rows, scale))

    @classmethod
    def fit(cls, layout: Layout, ids: Array, values: Array, weights: Array | None) -> Self:
        """Standardise each id of the modes whose ids differ clearly in spread, if any do."""
        weights = np.ones(len(values)) if weights is None else weights
        units, left = cls((), True, *np.zeros((2, len(layout.row_modes)))), list(range(len(ids)))
        while left:
            standard = units.standard(ids, values)
            _, (mean,), (spread,) = _moments(0 * ids[0], standard, weights)
            options = [_own_units(layout.places[ids[mode]], standard, weights) for mode in left]
            best = int(np.argmax([gain for gain, _, _ in options]))
            gain, offsets, scales = options[best]
            if gain < _LEAST_GAIN:
                if not units.modes:
                    return cls.uniform(layout, mean, spread)
                break
            offsets[0], scales[0] = mean, spread
            units = cls((*units.modes, left.pop(best)), True, units.offsets, units.scales)
            pool = layout.pools[units.modes[-1]]
            units.offsets[pool], units.scales[pool] = offsets, scales
        cells = _odd_cells(ids, units.standard(ids, values), weights)
        return replace(units, cells=cells if len(cells[0]) else None)

    def grown(
        self, layout: Layout, sources: Array, ids: Array, values: Array, weights: Array
    ) -> Self:
        """Return units for a larger table. Its new rows get theirs from their own entries."""
        old, units = (
            len(self.scales),
            replace(self, offsets=self.offsets[sources], scales=self.scales[sources]),
        )
        if not self.scales.any():  # All earlier values were equal, and so gave no unit.
            units.scales[:] = np.sqrt(np.average((values - self.offsets[0]) ** 2, weights=weights))
        for depth, mode in enumerate(self.modes if self.per_id else ()):
            pool, is_new = layout.pools[mode], ids[mode] >= old
            if is_new.any():
                outer = replace(units, modes=self.modes[:depth], cells=None).standard(
                    ids[:, is_new], values[is_new]
                )
                rows, places = np.unique(ids[mode, is_new], return_inverse=True)
                counts, units.offsets[rows], spreads = _moments(places, outer, weights[is_new])
                typical = np.log(self.scales[pool[pool < old][1:]])
                units.scales[rows] = _scales(counts, units.offsets[rows], spreads, typical)
        return units

    def of(self, ids: Array) -> tuple[Array, Array]:
        """Return each entry's offset and scale."""
        offsets, scales = np.zeros(ids.shape[1]), np.ones(ids.shape[1])
        for mode in self.modes:
            offsets += scales * self.offsets.take(ids[mode])
            scales *= self.scales.take(ids[mode])
        if self.cells:
            (known, own_offsets, own_scales), hashes = self.cells, hash_cells(ids.T)
            places = np.minimum(np.searchsorted(known, hashes), len(known) - 1)
            odd = known[places] == hashes
            offsets[odd] += scales[odd] * own_offsets[places[odd]]
            scales[odd] *= own_scales[places[odd]]
        return offsets, scales

    def standard(self, ids: Array, values: Array) -> Array:
        """Convert values to standard units."""
        offsets, scales = self.of(ids)
        return np.asarray((values - offsets) / np.where(scales > 0, scales, 1))
