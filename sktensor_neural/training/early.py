"""The first entries of a stream.

A model that began with a few entries is a poor thing to build on: its rows, its prior and its
weights have settled on too little. So a stream's first entries are kept, and the model is fitted
anew whenever they have doubled. All those fits together cost twice the last.
"""

from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from .links import LinkSet

Array = NDArray[Any]

MOST_ENTRIES = 1 << 16


class EarlyEntries(NamedTuple):
    """All that a model has learned from."""

    rows: Array
    values: Array  # ones for links
    weights: Array
    fitted: int  # how many of them the last fit had

    @classmethod
    def of(cls, rows: Array, values: Array | None, weights: Array | None) -> Self:
        """Return the entries of a first fit."""
        ones = np.ones(len(rows))
        values, weights = (ones if given is None else given for given in (values, weights))
        return cls(rows, values, weights, len(rows))

    def _keys(self) -> Array:
        return np.column_stack([self.rows, self.values[:, None].copy().view(np.int32)])

    def extended(self, more: EarlyEntries) -> EarlyEntries:
        """Add some entries, unless they are all repeats, as in a second pass over the data."""
        if LinkSet.of(self._keys()).contains(more._keys()).all():
            return self
        rows, values, weights = map(np.concatenate, zip(self[:3], more[:3], strict=True))
        return EarlyEntries(rows, values, weights, self.fitted)

    @property
    def have_doubled(self) -> bool:
        """Whether it is time to fit anew."""
        return len(self.rows) >= 2 * self.fitted

    def to_keep(self, were_fitted: bool) -> tuple[Any, ...] | None:
        """Return them as plain values, or None if they would be too many before the next fit."""
        fitted = len(self.rows) if were_fitted else self.fitted
        return (*self[:3], fitted) if 2 * fitted <= MOST_ENTRIES else None
