"""The calls that need a predictive distribution, which a Gaussian-process decoder gives."""

from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.utils.metaestimators import available_if

from ..checks import check_choice, check_integer, check_real, draw_seed
from ..entries.columns import Array
from ..entries.targets import read_y
from ..training.links import hash_cells
from .interface import Decomposer
from .scoring import observed_values

_NO_GP = "needs a Gaussian-process decoder: use NonfatTrajectory, or decoder='gp'."


def _has_gp(estimator: Any) -> bool:
    fitted = vars(estimator).get("_fitted")
    decoder = fitted.model.network.choices[1][0] if fitted else getattr(estimator, "decoder", "gp")
    return bool(decoder == "gp")


_if_gp: Callable[[Any], Any] = available_if(_has_gp)


class UncertaintyMixin(Decomposer):
    """Adds the spread of the predictions. Each includes the noise of a new observation."""

    def _distribution(self, rows: Array, call: str, labels: bool = False) -> Any:
        if not _has_gp(self):
            raise ValueError(f"{call} {_NO_GP}")
        if self.loss_ == "softmax" or (self.loss_ == "bernoulli" and not labels):
            cure = "Use predict_proba." if self.loss_ == "bernoulli" else "It only ranks."
            raise ValueError(
                f"{call} is for values and counts, but the loss is {self.loss_}. {cure}"
            )
        return self._fitted.model.distribution(rows)

    def predict(self, X: Any, return_std: bool = False) -> Any:
        """Predict a label, a value or a rate for each entry; under softmax loss, a score.

        Parameters
        ----------
        X : tensor or table
            At any times. A tensor's stored entries are predicted, in the order of ``COO.coords``.
        return_std : bool, default=False
            Whether to return the standard deviation too, noise included. This needs a
            Gaussian-process decoder, and Gaussian or Poisson loss.

        Returns
        -------
        ndarray of shape (n_entries,), or a pair of them
        """
        check_choice("return_std", return_std, [True, False])
        if not return_std:
            return super().predict(X)
        distribution = self._distribution(self._rows_to_predict(X), "return_std=True")
        if self.loss_ == "gaussian":  # scipy would square the spread, which may overflow
            return distribution.args
        return distribution.mean(), distribution.std()

    @_if_gp
    def predict_interval(self, X: Any, coverage: float = 0.9) -> tuple[Array, Array]:
        """Return the central interval that holds a new observation with some probability.

        Parameters
        ----------
        X : tensor or table
        coverage : float, default=0.9
            For counts, whose bounds are whole and included, the probability is at least this.

        Returns
        -------
        lower, upper : ndarray of shape (n_entries,)
        """
        check_real("coverage", coverage, zero=False, below=1)
        distribution = self._distribution(self._rows_to_predict(X), "predict_interval")
        return distribution.ppf((1 - coverage) / 2), distribution.ppf((1 + coverage) / 2)

    @_if_gp
    def log_likelihood(self, X: Any, y: Any = None) -> Array:
        """Return the log of the predictive density, or probability, of each observation.

        Parameters
        ----------
        X : tensor or table
            A tensor's stored NaNs are left out.
        y : array-like of shape (n_entries,), default=None
            A table's values. Links need their non-links, and 1 and 0 to tell them apart.

        Returns
        -------
        ndarray of shape (n_entries,)
        """
        entries, model = self._read(X).observed(), self._fitted.model
        values = entries.values if entries.shape or y is None else read_y(y)
        if values is not None and len(values) != len(entries):
            raise ValueError(f"X has {len(entries)} rows, but y has {len(values)}.")
        values = observed_values(model, getattr(self, "classes_", None), entries, values)
        if values is None:
            raise ValueError(
                "The likelihood of links alone rewards calling everything a link. Add non-links, "
                "as model_selection.to_table(X, n_negatives=1) does, and pass their labels as y."
            )
        rows = self._encode_to_predict(entries)
        distribution = self._distribution(rows, "log_likelihood", labels=True)
        if self.loss_ == "bernoulli":  # from the logit, so that a sure mistake stays finite
            return np.asarray(-model.likelihood.half_deviance(model.scores(rows), values))
        if self.loss_ == "gaussian":
            return np.asarray(distribution.logpdf(values))
        if (fractional := values % 1 > 0).any():
            row = int(np.argmax(fractional))
            raise ValueError(
                f"A count must be whole to have a probability, but row {row} holds {values[row]}."
            )
        return np.asarray(distribution.logpmf(values))

    @_if_gp
    def sample_y(self, X: Any, n_samples: int = 1, random_state: Any = 0) -> Array:
        """Draw new observations of each entry.

        An entry's draws depend on that entry and the seed alone. So they are independent from one
        time to the next, and are not paths.

        Parameters
        ----------
        X : tensor or table
        n_samples : int, default=1
        random_state : int, RandomState, Generator or None, default=0

        Returns
        -------
        ndarray of shape (n_entries, n_samples)
        """
        check_integer("n_samples", n_samples, 1)
        rows, seed = self._rows_to_predict(X), draw_seed(random_state)
        distribution = self._distribution(rows, "sample_y", labels=True)
        counters = np.empty((n_samples, len(rows), 4), np.int32)
        counters[:, :, :2] = hash_cells(rows).view(np.int32).reshape(-1, 2)
        counters[:, :, 2], counters[:, :, 3] = seed, np.arange(n_samples)[:, None]
        uniform = ((hash_cells(counters.reshape(-1, 4)) >> np.uint64(12)) + 0.5) / 2**52
        draws: Array = distribution.ppf(uniform.reshape(n_samples, -1)).T
        return self.classes_[draws.astype(np.intp)] if self.loss_ == "bernoulli" else draws
