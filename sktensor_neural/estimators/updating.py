"""``fold_in`` and ``partial_fit``: the calls that teach a fitted model new ids."""

import copy
import warnings
from dataclasses import replace
from typing import Any, Self

import numpy as np

from ..entries.columns import Array
from ..entries.encoding import UNSEEN, Encoder
from ..entries.reading import Entries
from ..entries.targets import Targets, align, name_of, read_y, weight_unit
from ..training.batches import Observations
from ..training.early import EarlyEntries
from ..training.settings import History
from .fitted import FittedMixin, or_cold
from .scoring import observed_values


class UpdatingMixin(FittedMixin):
    """Grows the ids, and leaves the model to the estimator's first four methods here."""

    loss_: str
    loss_curve_: list[float]
    _early: tuple[Any, ...] | None  # `EarlyEntries`, while a stream is young
    _weight_unit: float  # the sample weight that counts as 1

    def _fit(self, X: Any, y: Any, sample_weight: Any, classes: Any = None) -> Self:
        raise NotImplementedError

    def _with_new_rows(self, encoder: Encoder, mode: int, data: Observations) -> Any:
        """Return a new model with ``encoder``'s rows. ``data`` has only new ones in ``mode``."""
        raise NotImplementedError

    def _trained_further(self, encoder: Encoder, data: Observations) -> tuple[Any, History]:
        """Return the model that is to replace this one. If this raises, nothing has changed."""
        raise NotImplementedError

    def _trained_anew(
        self, encoder: Encoder, targets: Targets, rows: Array, weights: Array | None
    ) -> tuple[Any, History]:
        """Return the model that `fit` would make of some entries, with ``encoder``'s rows."""
        raise NotImplementedError

    def _check_learnable(self, entries: Entries, sample_weight: Any) -> None:
        """Refuse further entries that this model cannot learn from."""

    def _check_streaming(self) -> None:
        """Refuse `partial_fit`, where the parameters rule it out."""

    def _basis(self) -> Any:
        """Return what `fold_in` must keep for the old embeddings to stay as they are."""
        return None

    def _read_more(
        self, X: Any, y: Any, sample_weight: Any
    ) -> tuple[Entries, Array | None, Array | None]:
        """Return further entries, their values as the fitted loss reads them, and their weights."""
        entries, model = self._read(X), self._fitted.model
        self._check_learnable(entries, sample_weight)
        source, y = name_of(y), None if y is None or entries.shape else read_y(y)
        entries, values, weights = align(entries, y, sample_weight)
        if values is None and not (model.links or model.unstored_zero):
            raise ValueError("The model was fitted on values, so a table needs y, but y is None.")
        values = observed_values(model, getattr(self, "classes_", None), entries, values, source)
        if model.links and values is not None and not values.all():
            raise ValueError(
                f"The model was fitted on links, but {'y' if y is not None else 'X'} holds zeros. "
                "Pass only the links: a table with y=None, or a tensor of ones."
            )
        if sample_weight is not None:
            unit = weight_unit(sample_weight) / self._weight_unit
            weights = unit * (np.ones(len(entries)) if weights is None else weights)
        return entries, values, weights

    def fold_in(
        self, X: Any, y: Any = None, mode: int | str = 0, *, sample_weight: Any = None
    ) -> Self:
        """Return a copy that also knows one mode's new ids. Everything else is frozen.

        Each new id gets the most probable row, given its own entries. Entries of that mode's
        known ids are ignored, and unseen ids of other modes get their cold-start rows.

        Parameters
        ----------
        X : tensor or table
            A tensor's indices are ids, so its new slices come after the fitted ones.
        y, sample_weight : array-like, default=None
            As for `fit`.
        mode : int or str, default=0
            A position or a column name.

        Returns
        -------
        estimator
            In its ``ids_[mode]``, the new ids follow the old ones.
        """
        k, (entries, values, weights) = (
            self._entity_mode(mode),
            self._read_more(X, y, sample_weight),
        )
        old = self._fitted
        modes = old.encoder.sharers(k)
        is_new = np.any([old.lookup(j, entries.columns[j], False) == UNSEEN for j in modes], axis=0)
        if not is_new.any():
            warnings.warn(
                f"{entries.columns[k].title} has no new id, so fold_in changes nothing. A tensor's "
                "indices are ids: number new slices after the fitted ones, or embed them with "
                "transform. To update known ids, use partial_fit.",
                stacklevel=2,
            )
            return copy.deepcopy(self)
        grown = replace(old, encoder=old.encoder.grown(entries, modes), derived={})
        rows = or_cold(grown.encode(entries, self._strict))
        data = old.model.observe(rows, values, weights)
        model = self._with_new_rows(grown.encoder, k, data.take(np.flatnonzero(is_new)))
        twin = object.__new__(type(self))
        vars(twin).update(copy.deepcopy(vars(self) | {"_fitted": None, "_early": None}))
        twin._fitted = replace(grown, model=model, basis=self._basis(), derived={})
        return twin

    def partial_fit(
        self, X: Any, y: Any = None, classes: Any = None, sample_weight: Any = None
    ) -> Self:
        """Learn from further entries. If this raises, the estimator is left as it was.

        Modes grow, and old ids keep their places. A row moves less the more it has learned from
        already, so earlier entries need not be passed again.

        The first call is `fit`. A model that starts this way keeps its entries, and is fitted anew
        each time they have doubled, until a fit has had more than 32,768. A saved or copied model
        does not keep them, and goes on as an older one does.

        Parameters
        ----------
        X : tensor or table
            A tensor's indices are ids.
        y, sample_weight : array-like, default=None
            As for `fit`. Weights are on the scale of the first call's.
        classes : array-like of shape (2,), default=None
            Both labels, in case the first call has only one.

        Returns
        -------
        self
        """
        self._check_streaming()
        if "_fitted" not in vars(self):
            self._fit(X, y, sample_weight, classes)
            entries, values, weights = self._read_more(X, y, sample_weight)
            rows = self._fitted.encode(entries, strict=False)
            self._early = EarlyEntries.of(rows, values, weights).to_keep(were_fitted=True)
            return self
        fitted_classes: Any = getattr(self, "classes_", None)
        if classes is not None and not np.array_equal(np.unique(classes), fitted_classes):
            raise ValueError(f"classes={classes!r}, but the fitted classes are {fitted_classes}.")
        (entries, values, weights), old = self._read_more(X, y, sample_weight), self._fitted
        encoder = old.encoder.grown(entries, range(old.encoder.order))
        grown = replace(old, encoder=encoder, derived={})
        rows, early = grown.encode(entries, strict=False), None
        if self._early:
            early = EarlyEntries(*self._early).extended(EarlyEntries.of(rows, values, weights))
        outgrown = encoder.time_mode is not None and encoder.clock.is_outgrown
        if early and (early.have_doubled or outgrown):
            encoder, kept = encoder.retimed(old.encoder, early.rows[: -len(rows)])
            grown = replace(grown, encoder=encoder)
            early = early._replace(rows=np.concatenate([kept, grown.encode(entries, strict=False)]))
            seen = None if old.model.links else early.values
            targets = Targets(old.model.likelihood.name, seen, fitted_classes)
            unit = float(early.weights.mean())
            weights = None if (early.weights == unit).all() else early.weights / unit
            model, history = self._trained_anew(encoder, targets, early.rows, weights)
            self._early = early._replace(weights=early.weights / unit).to_keep(were_fitted=True)
            self._weight_unit *= unit
            vars(self).update(history.learned)
            self.loss_curve_, self.validation_scores_ = [], history.validation_scores or None
        else:
            data = old.model.observe(rows, values, weights)
            model, history = self._trained_further(encoder, data)
            self._early = early.to_keep(were_fitted=False) if early else None
        self._fitted = replace(grown, model=model, basis=None, derived={})
        self.loss_curve_ = [*self.loss_curve_, *history.losses]
        self.n_iter_ = len(self.loss_curve_)
        return self
