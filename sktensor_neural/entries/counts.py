"""Read a tensor whose unstored cells are zeros."""

from typing import Any

import numpy as np

from .queries import distinct_rows
from .reading import Entries, as_container, is_tensor, read_entries
from .targets import Targets, align, name_of, read_y, resolve


def refuse_gaps(entries: Entries, sample_weight: Any) -> None:
    """Refuse weights and missing values: all cells must count alike, or the zeros need a visit."""
    if sample_weight is not None:
        raise ValueError(
            "sample_weight does not go with unstored='zero', where all cells count alike."
        )
    if entries.values is not None and (missing := np.isnan(entries.values)).any():
        raise ValueError(
            f"X stores NaN in its entry {np.argmax(missing)}, but with unstored='zero' no cell "
            "can be missing. Store the zeros, and use unstored='missing'."
        )


def read_complete(X: Any, y: Any, sample_weight: Any, loss: str) -> tuple[Entries, Targets]:
    """Return the distinct stored cells and their values. A table without ``y`` counts its rows."""
    entries = read_entries(X := as_container(X))
    refuse_gaps(entries, sample_weight)
    if isinstance(X, np.ndarray) and is_tensor(X) and len(entries) < X.size:
        raise ValueError(
            "X holds NaN, but with unstored='zero' no cell can be missing. Use unstored='missing'."
        )
    entries, values, _ = align(entries, None if y is None or is_tensor(X) else read_y(y), None)
    if not is_tensor(X):
        cells, examples = distinct_rows(dict(enumerate(entries.columns)))
        if values is None:
            entries, values = entries.take(examples), np.bincount(cells)
        elif len(examples) < len(cells):
            row = int(np.argmax(examples[cells] != np.arange(len(cells))))
            raise ValueError(
                f"Rows {row} and {examples[cells[row]]} are the same cell, and unstored='zero' "
                "needs one value per cell. Aggregate repeats first, as with groupby(...).sum()."
            )
    assert values is not None
    return entries, resolve(
        values, "gaussian" if loss == "auto" else loss, "X" if is_tensor(X) else name_of(y)
    )
