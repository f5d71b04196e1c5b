"""Find which ids go together, for a model to start from.

Binary entries and counts say so little that, from a random start, the trajectories often fade
before they have found anything.
"""

from itertools import permutations
from typing import Any

import numpy as np
import scipy.sparse
from numpy.typing import NDArray
from sklearn.utils.extmath import randomized_svd

from ...models.temporal.parts import Cells, Layout

Array = NDArray[Any]

_SIZE, _LARGEST = 0.7, 2.0  # of the starting values: their root mean square, and their limit


def find_pairings(
    cells: Cells, residuals: Array, layout: Layout, rng: np.random.Generator
) -> Array:
    """Return ``(rows, rank)`` values whose products, two modes at a time, follow the residuals."""
    n_rows, ids = len(layout.row_modes), cells.ids
    scales = 1 / np.sqrt(np.bincount(ids.ravel(), minlength=n_rows) + 10)
    matrix = scipy.sparse.csr_array((n_rows, n_rows))
    for a, b in permutations(ids, 2):
        matrix += scipy.sparse.csr_array((residuals * scales[a] * scales[b], (a, b)), matrix.shape)
    # Between two modes, every eigenvalue has a negative twin.
    n_vectors, seed = min(2 * layout.rank, n_rows), int(rng.integers(2**31))
    basis = randomized_svd(matrix, n_vectors, random_state=seed)[0]
    vectors = (basis @ np.linalg.eigh(basis.T @ (matrix @ basis))[1])[:, : -layout.rank - 1 : -1]
    values = np.zeros((n_rows, layout.rank))
    for pool in layout.pools:
        sizes = np.sqrt(np.square(vectors[pool]).mean(axis=0))
        values[pool, : len(sizes)] = _SIZE * vectors[pool] / (sizes + 1e-12)
    return values.clip(-_LARGEST, _LARGEST)
