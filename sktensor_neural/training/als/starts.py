"""CP's starting factors, for either solver."""

from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse
from numpy.typing import NDArray

from ...entries.encoding import count_rows, sharing_groups
from ...models.cp import CP
from ..links import hash_cells
from ..pairs import orthonormal
from ..start import Given

Array = NDArray[Any]

_OVERSAMPLING, _ITERATIONS = 4, 3
_JITTER = 0.01  # so that an id which the leading vectors miss does not start at 0


def normalized(components: Array, pools: list[Array]) -> Given:
    """Scale each mode's columns to a mean square of 1. A column of zeros becomes one of ones."""
    components, weights = components.astype(np.float64), np.ones(components.shape[1])
    for modes in sharing_groups(pools):
        rows = components[pools[modes[0]][0] : pools[modes[0]][-1] + 1]
        sizes = np.sqrt(np.einsum("ir,ir->r", rows, rows) / len(rows))
        rows /= np.where(sizes > 0, sizes, 1)
        rows[:, sizes == 0] = 1
        weights *= sizes ** len(modes)
    return Given(components, weights)


def _leading_vectors(matrix: Any, n: int, rng: np.random.Generator) -> Array:
    """Iterate on the short side alone. Factoring the long one too would take most of the time."""
    basis = rng.standard_normal((matrix.shape[0], n + _OVERSAMPLING), np.float32)
    for _ in range(_ITERATIONS):
        basis = orthonormal((matrix @ (matrix.T @ basis)).astype(np.float64)).astype(np.float32)
    return np.asarray(basis[:, : -n - 1 : -1])


def from_svd(interaction: CP, rows: Array, values: Array, pools: list[Array], seed: int) -> Given:
    """Return each unfolding's leading left singular vectors, and noise where it has too few."""
    rng, rank = np.random.default_rng(seed), interaction.rank
    components = rng.normal(size=(count_rows(pools), rank))
    for mode, pool in enumerate(pools):
        # Only the columns of the unfolding that hold an entry are numbered.
        columns, distinct = pd.factorize(hash_cells(np.delete(rows, mode, axis=1)))
        cells = (rows[:, mode] - pool[0], columns)
        unfolding = scipy.sparse.csr_array((values, cells), (len(pool), len(distinct)), np.float32)
        vectors = _leading_vectors(unfolding, min(rank, *unfolding.shape), rng)
        leading = slice(vectors.shape[1])
        components[pool, leading] = _JITTER * components[pool, leading] + vectors * len(pool) ** 0.5
    return Given(np.abs(components) if interaction.non_negative else components, None)
