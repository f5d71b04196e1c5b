"""Find which ids go together, for a model to start from.

Random rows overlap the true ones by about one over the root of the number of ids. Where modes are
large, or entries say little, a model learns to ignore its rows before that overlap has grown.
Subspace iteration multiplies it at every pass.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..entries.encoding import count_rows
from ..kernels.cpu.pairs import add_partners
from ..kernels.cpu.simd import padded
from .links import tally
from .team import ALONE, Team

Array = NDArray[Any]

_PASSES = 8
_DAMPING = 10  # entries added to each id's count, or the vectors would settle on a few rare ids
_LARGEST = 3  # in root mean squares


def find_pairings(
    rows: Array,
    strengths: Array,
    pools: list[Array],
    n_columns: int,
    rng: np.random.Generator,
    team: Team = ALONE,
) -> Array:
    """Return rows whose products, two modes at a time, follow the entries' ``strengths``.

    They are the leading eigenvectors of the strengths summed by pair of ids, less what each id
    explains alone. Each column of each mode has a mean square of about 1.
    """
    rows, strengths = np.ascontiguousarray(rows, np.int32), strengths.astype(np.float32)
    counts = team.sum(tally(rows, count_rows(pools), None)).astype(np.float32)
    scales = ((counts > 0) / np.sqrt(counts + _DAMPING))[:, None]

    def multiply(x: Array) -> Array:
        x, out = x * scales, np.zeros_like(x)
        for pool in pools:  # a mode's mean would only find popularity
            x[pool] -= counts[pool] @ x[pool] / counts[pool].sum()
        add_partners(rows, strengths, x, out)
        return np.asarray(team.sum(np.multiply(out, scales, out)))

    basis = orthonormal(rng.standard_normal((len(counts), padded(n_columns)), np.float32))
    for _ in range(_PASSES - 1):
        basis = orthonormal(multiply(basis))
    rotation = np.linalg.eigh(basis.T @ multiply(basis))[1]
    vectors = basis @ rotation[:, : -n_columns - 1 : -1]
    for pool in pools:
        vectors[pool] /= np.sqrt(np.square(vectors[pool]).mean(axis=0)) + 1e-12
    return np.asarray(vectors.clip(-_LARGEST, _LARGEST))


def orthonormal(x: Array) -> Array:
    """Return a basis of a tall matrix's columns, the leading directions last. QR is far slower."""
    sizes, rotation = np.linalg.eigh((x.T @ x).astype(np.float64))
    least = sizes[-1] * max(float(np.finfo(x.dtype).eps), 1e-12) + 1e-60
    return np.asarray(x @ (rotation / np.sqrt(sizes.clip(least))).astype(x.dtype))
