"""CP's starting factors, for either solver."""

from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse
from numpy.typing import NDArray
from sklearn.utils.extmath import randomized_svd

from ...entries.encoding import count_rows
from ...models.cp import CP
from ..links import hash_cells
from ..start import Given

Array = NDArray[Any]

_JITTER = 0.01  # so that an id which the leading vectors miss does not start at 0


def normalized(components: Array, pools: list[Array]) -> Given:
    """Scale each mode's columns to a mean square of 1. A column of zeros becomes one of ones."""
    components, weights = components.astype(np.float64), np.ones(components.shape[1])
    for pool in pools:
        sizes = np.sqrt(np.square(components[pool]).mean(axis=0))
        components[pool] = np.divide(
            components[pool], sizes, np.ones((len(pool), len(sizes))), where=sizes > 0
        )
        weights *= sizes
    return Given(components, weights)


def from_svd(interaction: CP, rows: Array, values: Array, pools: list[Array], seed: int) -> Given:
    """Return each unfolding's leading left singular vectors, and noise where it has too few."""
    rng, rank = np.random.default_rng(seed), interaction.rank
    components = rng.normal(size=(count_rows(pools), rank))
    for mode, pool in enumerate(pools):
        # Only the columns of the unfolding that hold an entry are numbered.
        columns, distinct = pd.factorize(hash_cells(np.delete(rows, mode, axis=1)))
        shape = (len(pool), len(distinct))
        unfolding = scipy.sparse.csr_array((values, (rows[:, mode] - pool[0], columns)), shape)
        vectors = randomized_svd(unfolding, min(rank, *shape), n_iter=2, random_state=seed % 2**32)[
            0
        ]
        leading = slice(vectors.shape[1])
        components[pool, leading] = _JITTER * components[pool, leading] + vectors * len(pool) ** 0.5
    return Given(np.abs(components) if interaction.non_negative else components, None)
