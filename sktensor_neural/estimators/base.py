"""The scikit-learn interface that every static model shares."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import ClassifierTags, RegressorTags, Tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from ..entries.columns import Array, Column, read_column
from ..entries.encoding import UNSEEN, Encoder, find_mode
from ..entries.reading import Entries
from ..entries.targets import read_training
from ..models.interaction import Interaction
from ..training.batches import Observations
from ..training.fold_in import fold_in
from ..training.loop import train
from ..training.model import Model
from ..training.start import WarmStart
from . import scoring
from .fitted import Fitted, or_cold, per_fit, warn_if_mostly_unseen
from .parameters import Parameters

FORMAT_VERSION = 1


def _may_classify(estimator: "BaseDecomposer") -> bool:
    return estimator._resolved_loss() in ("auto", "bernoulli")


def _has_margins(estimator: "BaseDecomposer") -> bool:
    # An unfitted classifier shows only `predict_proba`. If it showed both methods, one of
    # scikit-learn's checks would ignore the `categorical` tag and fit it on fractional ids.
    is_unfitted_classifier = estimator.loss == "bernoulli" and not estimator.__sklearn_is_fitted__()
    return _may_classify(estimator) and not is_unfitted_classifier


_if_classifier: Callable[[Any], Any] = available_if(_may_classify)
_if_has_margins: Callable[[Any], Any] = available_if(_has_margins)


@dataclass(kw_only=True, repr=False, eq=False)
class BaseDecomposer(Parameters, TransformerMixin, BaseEstimator):
    """Embeddings, an interaction and a likelihood. A subclass names its interaction."""

    _interaction_class: ClassVar[type[Interaction]]

    def _interaction_options(self, on_links: bool) -> dict[str, Any]:
        """Return the interaction's arguments, besides the order and the rank."""
        return {}

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit the model. If this raises, the estimator is left as it was.

        Parameters
        ----------
        X : tensor or table
            A sparse tensor or a dense array of order 3 or more, where unstored or NaN means
            missing; or a DataFrame or 2-D array with a column of ids per mode.
        y : array-like of shape (n_entries,), default=None
            A table's values; None means that its rows are links. Ignored for a tensor.
        sample_weight : array-like, default=None
            One weight per entry, or per slice of a tensor. Only their ratios matter.

        Returns
        -------
        self
        """
        self._check_parameters()
        entries, targets, weights = read_training(X, y, sample_weight, self.loss)
        encoder, rows = Encoder.fit(entries)
        interaction = self._interaction_class(
            encoder.order, int(self.rank), **self._interaction_options(targets.values is None)
        )
        settings = self._settings(encoder, interaction)
        start = self._warm_start(encoder, entries, interaction, targets.loss, targets.classes)
        model, history = train(interaction, targets, rows, weights, encoder.pools, settings, start)

        for name in ("classes_", "feature_names_in_"):
            self.__dict__.pop(name, None)
        self._fitted = Fitted(encoder, model)
        self.loss_ = targets.loss
        self.intercept_ = float(model.likelihood.raw(model.weights[:1].astype(np.float64))[0])
        self.n_iter_ = len(history.losses)
        self.loss_curve_ = history.losses
        self.validation_scores_ = history.validation_scores or None
        self.n_features_in_ = encoder.order
        if targets.classes is not None:
            self.classes_ = targets.classes.copy()
        if encoder.names and all(isinstance(name, str) for name in encoder.names):
            self.feature_names_in_ = np.array(encoder.names, dtype=object)
        return self

    def _warm_start(
        self, encoder: Encoder, entries: Entries, interaction: Interaction, loss: str, classes: Any
    ) -> WarmStart | None:
        if not (self.warm_start and self.__sklearn_is_fitted__()):
            return None
        old = self._fitted
        same_task = loss == self.loss_ and np.array_equal(
            classes, getattr(self, "classes_", classes)
        )
        if not same_task or old.model.interaction.structure() != interaction.structure():
            raise ValueError(
                "warm_start=True needs the same loss, classes, number of modes, rank and layer "
                "sizes as the previous fit. Set warm_start=False to change them."
            )
        old.encoder.check_names(entries)
        sources = np.full(encoder.n_rows, UNSEEN)
        for mode, (id_map, column) in enumerate(zip(encoder.maps, entries.columns, strict=True)):
            seen = id_map.rows != UNSEEN
            ids = Column(column.title, id_map.ids[seen])
            sources[id_map.rows[seen]] = old.lookup(mode, ids, strict=False)
        return WarmStart(old.model, sources)

    def _read(self, X: Any) -> Entries:
        check_is_fitted(self)
        return self._fitted.read(X, type(self).__name__)

    @property
    def _strict(self) -> bool:
        return self.handle_unknown == "error"

    def _raw_scores(self, X: Any) -> Array:
        entries = self._read(X)
        if self._fitted.has_other_slices(entries):
            raise ValueError(
                f"X has shape {entries.shape}, but mode 0 was fitted with size "
                f"{len(self._fitted.encoder.maps[0].ids)}. To predict for fitted entities, keep "
                "the shape, as split_entries does. For new slices, use transform or score."
            )
        rows = self._fitted.encode(entries, self._strict)
        warn_if_mostly_unseen(entries, rows)
        model = self._fitted.model
        return model.likelihood.raw(model.scores(or_cold(rows)))

    def predict(self, X: Any) -> Array:
        """Predict a label, a value or a rate for each entry.

        Parameters
        ----------
        X : tensor or table
            A tensor's stored entries are predicted, in the order of ``COO.coords``.

        Returns
        -------
        ndarray of shape (n_entries,)
        """
        scores = self._raw_scores(X)
        if self.loss_ == "bernoulli":
            return self.classes_[(scores > 0).astype(np.intp)]
        return self._fitted.model.likelihood.mean(scores)

    @_if_has_margins
    def decision_function(self, X: Any) -> Array:
        """Return the log-odds of ``classes_[1]`` for each entry, under Bernoulli loss."""
        return self._raw_scores(X)

    @_if_classifier
    def predict_proba(self, X: Any) -> Array:
        """Return ``(n_entries, 2)`` probabilities of ``classes_``, under Bernoulli loss.

        For links, they assume even odds against non-links of the kind seen in training.
        """
        scores = self._raw_scores(X)
        return self._fitted.model.likelihood.mean(np.column_stack([-scores, scores]))

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Return ROC AUC for binary data, R² for Gaussian and D² for Poisson.

        Links are scored against seeded, uniformly drawn cells that are links neither in ``X``
        nor in training. A tensor with another number of slices than the fitted one holds new
        entities: each is folded in on half of its entries, and the rest are scored.

        Parameters
        ----------
        X, y, sample_weight
            As for `fit`.

        Returns
        -------
        float
        """
        entries, classes = self._read(X), getattr(self, "classes_", None)
        return scoring.score(self._fitted, classes, entries, y, sample_weight, self._strict)

    def transform(self, X: Any) -> Array:
        """Embed a tensor's slices by fold-in, or look up the embeddings of a table's rows.

        Parameters
        ----------
        X : tensor or table
            Of the kind that was fitted.

        Returns
        -------
        ndarray of shape (n_slices, rank) or (n_entries, n_modes * rank)
            An empty slice gets the cold-start row.
        """
        entries, fitted = self._read(X).observed(), self._fitted
        model = fitted.model
        if fitted.encoder.from_tensor != (entries.shape is not None):
            kind, cure = ("tensor", "to_tensor") if entries.shape is None else ("table", "to_table")
            raise ValueError(
                f"transform takes the kind of input that was fitted, a {kind}. Convert X with "
                f"model_selection.{cure}, or look up fitted rows with embeddings(mode, ids)."
            )
        if entries.shape is None:
            rows = or_cold(fitted.encode(entries, self._strict))
            return np.hstack(
                [self._present(k, model.table[rows[:, k]]) for k in range(rows.shape[1])]
            )
        values = scoring.observed_values(
            model, getattr(self, "classes_", None), entries, entries.values
        )
        if model.links and values is not None:
            raise ValueError("The model was fitted on links, but X stores zeros. Store only ones.")
        rows = or_cold(fitted.encode(entries, self._strict, first_mode=1))
        slices, folded = fold_in(
            model.unblended,
            fitted.encoder.pools,
            Observations.of(model.likelihood, rows, values, None),
        )
        result = self._present(0, model.table[:1]).repeat(entries.shape[0], axis=0)
        result[slices] = self._present(0, folded)
        return result

    def embeddings(self, mode: int | str, ids: Any = None) -> Array:
        """Return fitted rows.

        Parameters
        ----------
        mode : int or str
            A position or a column name.
        ids : array-like, default=None
            The ids to look up; by default all of ``ids_[mode]``.

        Returns
        -------
        ndarray of shape (n_ids, rank)
        """
        check_is_fitted(self)
        encoder = self._fitted.encoder
        k = find_mode(mode, encoder.order, encoder.names, "mode")
        if ids is None:
            return self._present(k, self._rows(k, encoder.maps[k].rows))
        column = read_column(f"Mode {mode!r}", pd.Series(ids))
        return self._present(k, self._rows(k, self._fitted.lookup(k, column, self._strict)))

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """Name `transform`'s columns: ``neatdecomposer0`` for tensors, ``user_0`` for tables."""
        check_is_fitted(self)
        encoder, components = self._fitted.encoder, range(self._fitted.model.interaction.rank)
        if encoder.from_tensor:
            return np.array([f"{type(self).__name__.lower()}{r}" for r in components], dtype=object)
        names = getattr(self, "feature_names_in_", None)
        if input_features is not None:
            if names is not None and list(input_features) != list(names):
                raise ValueError("input_features is not equal to feature_names_in_.")
            if len(input_features) != encoder.order:
                raise ValueError(f"input_features should have length equal to {encoder.order}.")
            names = input_features
        names = [f"x{k}" for k in range(encoder.order)] if names is None else names
        return np.array([f"{name}_{r}" for name in names for r in components], dtype=object)

    def _rows(self, mode: int, rows: Array) -> Array:
        return self._fitted.model.table[np.where(rows == UNSEEN, mode, rows)]

    def _present(self, mode: int, rows: Array) -> Array:
        """Convert table rows to the embeddings that users see."""
        return rows[:, : self._fitted.model.interaction.rank].astype(np.float64)

    @property
    @per_fit
    def factors_(self) -> list[Array]:
        """Each mode's embeddings."""
        return [self.embeddings(mode) for mode in range(self.n_features_in_)]

    @property
    @per_fit
    def biases_(self) -> list[Array]:
        """Each mode's biases, in the units of the raw score."""
        model = self._fitted.model
        biases = model.table[:, model.interaction.rank].astype(np.float64) * model.likelihood.scale
        maps = enumerate(self._fitted.encoder.maps)
        return [biases[np.where(m.rows == UNSEEN, mode, m.rows)] for mode, m in maps]

    @property
    @per_fit
    def ids_(self) -> list[Array]:
        """The id of each row of each mode."""
        return [id_map.ids.to_numpy(copy=True) for id_map in self._fitted.encoder.maps]

    def _resolved_loss(self) -> str:
        return str(getattr(self, "loss_", self.loss))

    def __sklearn_is_fitted__(self) -> bool:
        return "_fitted" in vars(self)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.categorical = tags.input_tags.sparse = tags.input_tags.three_d_array = True
        loss = self._resolved_loss()
        if loss == "bernoulli":
            tags.estimator_type, tags.classifier_tags = (
                "classifier",
                ClassifierTags(multi_class=False),
            )
        elif loss != "auto":
            tags.estimator_type, tags.regressor_tags = "regressor", RegressorTags()
            tags.target_tags.positive_only = loss == "poisson"
        return tags

    def __getstate__(self) -> dict[str, Any]:
        state = dict(vars(self))
        if fitted := state.get("_fitted"):
            state["_fitted"] = {
                "encoder": fitted.encoder.to_state(),
                "model": fitted.model.to_state(),
            }
        return {"format_version": FORMAT_VERSION, **state}

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = dict(state)
        if (version := state.pop("format_version")) > FORMAT_VERSION:
            raise ValueError(
                f"This model was saved in format {version}, and this release of sktensor_neural "
                f"reads formats up to {FORMAT_VERSION}. Upgrade it."
            )
        if fitted := state.get("_fitted"):
            state["_fitted"] = Fitted(
                Encoder.from_state(fitted["encoder"]),
                Model.from_state(fitted["model"], self._interaction_class),
            )
        self.__dict__.update(state)
