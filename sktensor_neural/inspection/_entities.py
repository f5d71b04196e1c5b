"""Look up a mode's entities, and what users know about them."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from ..entries.columns import Array, read_column
from ..entries.encoding import UNSEEN


def trained_places(estimator: Any, mode: int) -> Array:
    """Return where in ``ids_[mode]`` the ids with a training entry are."""
    return np.flatnonzero(estimator._fitted.encoder.maps[mode].rows != UNSEEN)


def mode_title(estimator: Any, mode: int) -> str:
    """Return a mode's name."""
    names = estimator._fitted.encoder.names
    return names[mode] if names and isinstance(names[mode], str) else f"mode {mode}"


def per_id(estimator: Any, mode: int, values: Any, parameter: str) -> Array:
    """Return a value or None for each of ``ids_[mode]``.

    A dict or Series is looked up by id, and anything else is in that order already.
    """
    id_map = estimator._fitted.encoder.maps[mode]
    if isinstance(values, Mapping | pd.Series):
        values, found = pd.Series(values), np.full(len(id_map.ids), None)
        places = id_map.places(read_column(f"The index of {parameter}", values.index.to_series()))
        if not (known := places >= 0).any() or not values.index.is_unique:
            raise ValueError(
                f"{parameter} must be indexed by distinct ids of {mode_title(estimator, mode)}. "
                "If it is in the order of ids_, pass it as an array."
            )
        found[places[known]] = values.to_numpy(object)[known]
        return found
    if np.ndim(values) != 1 or len(values) != len(id_map.ids):
        raise ValueError(
            f"{parameter} needs a value for each of the {len(id_map.ids)} ids of "
            f"{mode_title(estimator, mode)}, or to be a dict or Series by id, but has shape "
            f"{np.shape(values)}."
        )
    return pd.Series(values).to_numpy(object)
