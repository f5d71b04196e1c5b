"""``contributions``, for the models whose interaction is a sum over components."""

from typing import Any

import numpy as np
import pandas as pd

from ..entries.columns import Array
from .fitted import FittedMixin


class ContributionsMixin(FittedMixin):
    """Adds `contributions`."""

    intercept_: Any

    def _component_order(self) -> Array:
        """Return the table's column for each of the components that users see."""
        return np.arange(self._fitted.model.interaction.rank)

    def _terms(self, table: Array, rows: Array) -> Array:
        """Return the components' terms of the raw score, in the order of ``factors_``."""
        model = self._fitted.model
        terms = model.decoder(0).components(table, rows).take(self._component_order(), axis=1)
        terms *= model.likelihood.scale
        return terms

    def contributions(self, X: Any) -> pd.DataFrame:
        """Split each entry's raw score into its terms, exactly.

        Parameters
        ----------
        X : tensor or table
            As for `predict`.

        Returns
        -------
        DataFrame
            A row per entry, with the index of a DataFrame ``X``. The columns are
            ``component_0``, ``component_1``, ... in the order of ``factors_``, then
            ``bias_<mode>`` for each mode, then ``intercept``. A row adds up to the raw score: a
            logit, a mean or a log rate.
        """
        rows, encoder, model = self._rows_to_predict(X), self._fitted.encoder, self._fitted.model
        rank = model.interaction.rank
        terms = np.empty((len(rows), rank + encoder.order + 1))
        for start in range(0, len(rows), 2048):  # what stays in cache
            terms[start : start + 2048, :rank] = self._terms(
                model.table, rows[start : start + 2048]
            )
        terms[:, rank:-1] = model.table[rows, rank].astype(np.float64) * model.likelihood.scale
        terms[:, -1] = self.intercept_
        names = [f"component_{r}" for r in range(rank)]
        names += [f"bias_{mode}" for mode in encoder.names or range(encoder.order)]
        index = X.index if isinstance(X, pd.DataFrame) else None
        return pd.DataFrame(terms, index, [*names, "intercept"], copy=False)
