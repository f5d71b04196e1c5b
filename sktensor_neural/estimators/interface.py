"""The scikit-learn interface that every model shares."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import ClassifierTags, RegressorTags, Tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from ..entries.columns import Array, Column, read_column
from ..entries.encoding import UNSEEN, Encoder, Rows
from ..entries.reading import Entries
from ..entries.targets import Targets, read_training, weight_unit
from ..training.batches import Observations
from ..training.settings import History
from ..training.team import ALONE, Team, agree
from . import scoring
from .fitted import Fitted, or_cold, per_fit
from .imputing import ImputingMixin
from .parameters import Parameters
from .ranking import RankingMixin
from .updating import UpdatingMixin

FORMAT_VERSION = 1
_CHUNK = 2048  # rows whose embeddings stay in cache


def _entity_modes(encoder: Encoder) -> list[int]:
    return [mode for mode in range(encoder.order) if mode != encoder.time_mode]


def _may_classify(estimator: Decomposer) -> bool:
    return estimator._resolved_loss() in ("auto", "bernoulli")


def _has_margins(estimator: Decomposer) -> bool:
    # An unfitted classifier shows only `predict_proba`. If it showed both methods, one of
    # scikit-learn's checks would ignore the `categorical` tag and fit it on fractional ids.
    is_unfitted_classifier = estimator.loss == "bernoulli" and not estimator.__sklearn_is_fitted__()
    has_margins = _may_classify(estimator) or estimator._resolved_loss() == "softmax"
    return has_margins and not is_unfitted_classifier


_if_classifier: Callable[[Any], Any] = available_if(_may_classify)
_if_has_margins: Callable[[Any], Any] = available_if(_has_margins)


@dataclass(kw_only=True, repr=False, eq=False)
class Decomposer(
    Parameters, UpdatingMixin, RankingMixin, ImputingMixin, TransformerMixin, BaseEstimator
):
    """Reads input and presents results. A subclass reaches its model through the first methods."""

    def _train(
        self,
        encoder: Encoder,
        targets: Targets,
        rows: Rows,
        weights: Array | None,
        sources: Array | None,
    ) -> tuple[Any, History]:
        """Return a new model. With ``sources``, it starts from those rows of the fitted one."""
        raise NotImplementedError

    def _load_model(self, state: dict[str, Any]) -> Any:
        """Undo the model's ``to_state``."""
        raise NotImplementedError

    def _embed(self, mode: int, rows: Array) -> Array:
        """Return the embeddings that users see."""
        raise NotImplementedError

    def _embed_entries(self, mode: int, rows: Rows) -> Array:
        """Return one mode's embedding in each entry."""
        return self._embed(mode, rows[:, mode])

    def _embed_slices(self, data: Observations, n: int) -> Array:
        """Fold in the new slices 0 to ``n - 1``, all of which have entries."""
        raise NotImplementedError

    def _slice_scorer(self, data: Observations, n: int) -> Callable[[Rows], Array]:
        """Do the same, and return what scores rows that have the slices past the table's end."""
        raise NotImplementedError

    def _offsets(self) -> tuple[float, Array]:
        """Return the intercept and each row's bias."""
        raise NotImplementedError

    def _width(self, mode: int) -> int:
        """Return the length of a mode's embeddings."""
        raise NotImplementedError

    def _team(self) -> Team:
        return ALONE

    def _sharing(self, entries: Entries) -> list[list[int]]:
        return [[mode] for mode in range(len(entries.columns))]

    def _read_training(
        self, X: Any, y: Any, sample_weight: Any, classes: Any
    ) -> tuple[Entries, Targets, Array | None]:
        return read_training(X, y, sample_weight, self.loss, classes, self._wanted_time_mode())

    def _wanted_time_mode(self) -> Any:
        return None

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
        return self._fit(X, y, sample_weight)

    def _fit(self, X: Any, y: Any, sample_weight: Any, classes: Any = None) -> Self:
        self._check_parameters()
        team = self._team()
        entries, targets, weights = self._read_training(X, y, sample_weight, classes)
        weights, unit = agree(team, entries, targets, weights, weight_unit(sample_weight))
        encoder, rows = Encoder.fit(entries, self._sharing(entries), team.gather)
        sources = self._warm_sources(encoder, entries, targets) if self.warm_start else None
        del entries  # may hold copies of X's columns
        model, history = self._train(encoder, targets, rows, weights, sources)
        return self._adopt(encoder, model, targets, history, unit)

    def _adopt(
        self, encoder: Encoder, model: Any, targets: Targets, history: History, unit: float
    ) -> Self:
        """Become fitted. ``unit`` is the sample weight that counts as 1."""
        for name in ("classes_", "feature_names_in_"):
            self.__dict__.pop(name, None)
        self._fitted = Fitted(encoder, model)
        self._weight_unit, self._early = unit, None
        self.__dict__.update(history.learned)
        self.loss_ = targets.loss
        self.n_iter_ = len(history.losses)
        self.loss_curve_ = history.losses
        self.validation_scores_ = history.validation_scores or None
        self.n_features_in_ = encoder.order
        if targets.classes is not None:
            self.classes_ = targets.classes.copy()
        if encoder.names and all(isinstance(name, str) for name in encoder.names):
            self.feature_names_in_ = np.array(encoder.names, dtype=object)
        return self

    def _warm_sources(self, encoder: Encoder, entries: Entries, targets: Targets) -> Array | None:
        """Return the previous fit's row for each new one, or `UNSEEN`."""
        if not self.__sklearn_is_fitted__():
            return None
        old, labels = self._fitted, (targets.classes, getattr(self, "classes_", None))
        same_modes = (old.encoder.order, old.encoder.time_mode) == (
            encoder.order,
            encoder.time_mode,
        )
        same_modes &= old.encoder.sharing == encoder.sharing
        if not (
            same_modes
            and targets.loss == self.loss_
            and np.array_equal(np.asarray(labels[0]), np.asarray(labels[1]))
        ):
            raise ValueError(
                "warm_start=True needs the same loss, classes and modes as the previous fit. Set "
                "warm_start=False to change them."
            )
        old.encoder.check_names(entries.names)
        sources = np.full(encoder.n_rows, UNSEEN)
        for mode in _entity_modes(encoder):
            id_map = encoder.maps[mode]
            ids = Column(entries.columns[mode].title, id_map.ids[seen := id_map.rows != UNSEEN])
            sources[id_map.rows[seen]] = old.lookup(mode, ids, strict=False)
        return sources

    def _raw_scores(self, X: Any) -> Array:
        rows, model = self._rows_to_predict(X), self._fitted.model
        return model.likelihood.raw(model.scores(rows))

    def predict(self, X: Any) -> Array:
        """Predict a label, a value or a rate for each entry; under softmax loss, a score.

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
        return scores if self.loss_ == "softmax" else self._fitted.model.likelihood.mean(scores)

    @_if_has_margins
    def decision_function(self, X: Any) -> Array:
        """Return each entry's log-odds of ``classes_[1]``, or under softmax loss its score."""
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
        self._check_learnable(entries, sample_weight)
        return scoring.score(
            self._fitted, classes, entries, y, sample_weight, self._strict, self._slice_scorer
        )

    def transform(self, X: Any) -> Array:
        """Embed a tensor's slices by fold-in, or look up the embeddings of a table's rows.

        Parameters
        ----------
        X : tensor or table
            Of the kind that was fitted.

        Returns
        -------
        ndarray of shape (n_slices, rank) or (n_entries, n_modes * rank)
            An empty slice gets the cold-start row. A temporal model gives a table's
            trajectories at each row's time, and a slice's mean over the fitted times.
        """
        entries, fitted = self._read(X), self._fitted
        self._check_learnable(entries, None)
        entries, model = entries.observed(), fitted.model
        if fitted.encoder.from_tensor != (entries.shape is not None):
            kind, cure = ("tensor", "to_tensor") if entries.shape is None else ("table", "to_table")
            raise ValueError(
                f"transform takes the kind of input that was fitted, a {kind}. Convert X with "
                f"model_selection.{cure}, or look up fitted rows with embeddings(mode, ids)."
            )
        if entries.shape is None:
            return self._embed_table(or_cold(fitted.encode(entries, self._strict)))
        self._entity_mode(0)
        values = scoring.observed_values(
            model, getattr(self, "classes_", None), entries, entries.values
        )
        if model.links and values is not None:
            raise ValueError("The model was fitted on links, but X stores zeros. Store only ones.")
        rows = or_cold(fitted.encode(entries, self._strict, first_mode=1))
        slices, data = scoring.number_slices(model.observe(rows, values, None))
        result = self._embed(0, np.zeros(1, np.intp)).repeat(entries.shape[0], axis=0)
        if len(slices):
            result[slices] = self._embed_slices(data, len(slices))
        return result

    def _embed_table(self, rows: Rows) -> Array:
        modes = _entity_modes(self._fitted.encoder)
        out = np.empty((len(rows), sum(map(self._width, modes))))
        for start in range(0, len(rows), _CHUNK):
            parts = [self._embed_entries(k, rows[start : start + _CHUNK]) for k in modes]
            np.concatenate(parts, axis=1, out=out[start : start + _CHUNK])
        return out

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
        k = self._entity_mode(mode)
        return self._embed(k, self._rows_of(k, ids))

    def _rows_of(self, mode: int, ids: Any) -> Array:
        rows = self._fitted.encoder.maps[mode].rows
        if ids is not None:
            names = self._fitted.encoder.names
            column = read_column(f"Mode {names[mode] if names else mode!r}", pd.Series(ids))
            rows = self._fitted.lookup(mode, column, self._strict)
        return np.where(rows == UNSEEN, mode, rows)

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """Name `transform`'s columns: ``neatdecomposer0`` for tensors, ``user_0`` for tables."""
        check_is_fitted(self)
        encoder = self._fitted.encoder
        if encoder.from_tensor:
            prefix = type(self).__name__.lower()
            return np.array([f"{prefix}{r}" for r in range(self._width(0))], dtype=object)
        names = getattr(self, "feature_names_in_", None)
        if input_features is not None:
            if names is not None and list(input_features) != list(names):
                raise ValueError("input_features is not equal to feature_names_in_.")
            if len(input_features) != encoder.order:
                raise ValueError(f"input_features should have length equal to {encoder.order}.")
            names = input_features
        names = [f"x{k}" for k in range(encoder.order)] if names is None else names
        return np.array(
            [f"{names[k]}_{r}" for k in _entity_modes(encoder) for r in range(self._width(k))],
            dtype=object,
        )

    def _per_mode(self, value: Callable[[int], Array], *width: int) -> list[Array]:
        """List a value by the modes' positions. A time that is not last gets an empty one."""
        modes = _entity_modes(self._fitted.encoder)
        return [value(k) if k in modes else np.empty((0, *width)) for k in range(modes[-1] + 1)]

    @property
    @per_fit
    def factors_(self) -> list[Array]:
        """Each mode's embeddings."""
        return self._per_mode(self.embeddings, self._width(0))

    @property
    @per_fit
    def biases_(self) -> list[Array]:
        """Each mode's biases, in the units of the raw score."""
        biases = self._offsets()[1]
        return self._per_mode(lambda mode: biases[self._rows_of(mode, None)])

    @property
    @per_fit
    def intercept_(self) -> float:
        """The intercept, in the units of the raw score."""
        return self._offsets()[0]

    @property
    @per_fit
    def ids_(self) -> list[Array]:
        """The id of each row of each mode."""
        return self._per_mode(lambda k: self._fitted.encoder.maps[k].ids.to_numpy(copy=True))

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
        elif loss not in ("auto", "softmax"):
            tags.estimator_type, tags.regressor_tags = "regressor", RegressorTags()
            tags.target_tags.positive_only = loss == "poisson"
        return tags

    def __getstate__(self) -> dict[str, Any]:
        state = dict(vars(self))
        if fitted := state.get("_fitted"):
            state["_early"] = None  # training entries never leave the process
            state["_fitted"] = {
                "encoder": fitted.encoder.to_state(),
                "model": fitted.model.to_state(),
                "basis": fitted.basis,
            }
        return {"format_version": FORMAT_VERSION, **state}

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = dict(state)
        if (version := state.pop("format_version")) > FORMAT_VERSION:
            raise ValueError(
                f"This model was saved in format {version}, and this release of sktensor_neural "
                f"reads formats up to {FORMAT_VERSION}. Upgrade it."
            )
        fitted = state.pop("_fitted", None)
        self.__dict__.update(state)
        if fitted:
            self._fitted = Fitted(
                Encoder.from_state(fitted["encoder"]),
                self._load_model(fitted["model"]),
                fitted["basis"],
            )
