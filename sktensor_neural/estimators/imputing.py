"""``impute``: a dense array with the missing cells predicted."""

import math
from typing import Any

import numpy as np
import pandas as pd
import sparse
from sklearn.utils.validation import check_is_fitted

from ..entries.columns import Array, Column
from ..entries.encoding import UNSEEN
from ..entries.reading import as_container, is_tensor
from .fitted import FittedMixin

MAX_CELLS = 10**8  # 800 MB
_CHUNK = 1 << 16


class ImputingMixin(FittedMixin):
    """Adds `impute`."""

    def impute(self, X: Any) -> Array:
        """Return a dense array with the observed cells of ``X``, and predictions for the rest.

        Under Bernoulli loss a prediction is the expected label: for 0 and 1, the probability.

        Parameters
        ----------
        X : tensor
            A dense array with NaNs, or a sparse tensor of at most 100 million cells. Here a 2-D
            array is a matrix of values.

        Returns
        -------
        ndarray of the shape of ``X``
        """
        check_is_fitted(self)
        X, fitted = as_container(X), self._fitted
        if fitted.model.likelihood.name == "softmax":
            raise ValueError("loss='softmax' only ranks, so it cannot impute. Use top_k.")
        if not is_tensor(X):
            X = self._as_matrix(X)
        elif not isinstance(X, np.ndarray) and (cells := math.prod(map(int, X.shape))) > MAX_CELLS:
            raise ValueError(
                f"X has {cells:,} cells, but impute fills at most {MAX_CELLS:,} of a sparse "
                "tensor. Pass the cells that you need to predict, or use top_k."
            )
        entries = self._read(X)
        fitted.check_slices(entries)
        assert entries.shape is not None
        out = np.full(entries.shape, np.nan)
        out[tuple(column.codes for column in entries.columns)] = entries.values
        rows_of = []
        for mode, size in enumerate(entries.shape):
            rows = fitted.lookup(mode, Column(f"Mode {mode}", pd.RangeIndex(size)), self._strict)
            rows_of.append(np.where(rows == UNSEEN, np.int32(mode), rows))
        flat = out.reshape(-1)
        for start in range(0, len(flat), _CHUNK):
            missing = start + np.flatnonzero(np.isnan(flat[start : start + _CHUNK]))
            indices = zip(rows_of, np.unravel_index(missing, out.shape), strict=True)
            flat[missing] = self._expected(np.column_stack([rows[i] for rows, i in indices]))
        return out

    def _as_matrix(self, X: Any) -> Any:
        shape = tuple(len(id_map.ids) for id_map in self._fitted.encoder.maps)
        if not isinstance(X, np.ndarray) or X.shape != shape or X.dtype.kind != "f":
            raise ValueError(
                f"impute takes a tensor of values, with the fitted shape {shape}, but X is a table "
                f"of shape {X.shape}. For the rows of a table, use predict."
            )
        return sparse.COO.from_numpy(np.ma.filled(X, np.nan), fill_value=np.nan)

    def _expected(self, rows: Array) -> Array:
        model, classes = self._fitted.model, getattr(self, "classes_", None)
        means = model.likelihood.mean(model.likelihood.raw(model.scores(rows)))
        if classes is None or classes.dtype.kind not in "iuf":
            return means
        return np.asarray(classes[0] * (1 - means) + classes[1] * means)
