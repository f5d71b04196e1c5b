"""CP: the canonical polyadic decomposition."""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy.special import expit

from ..checks import check_choice, check_integer, is_auto
from ..entries.columns import Array
from ..entries.counts import read_complete, refuse_gaps
from ..entries.encoding import UNSEEN, Encoder, Rows
from ..entries.reading import Entries
from ..entries.targets import Targets
from ..models.cp import CP
from ..training.als.complete import squared_norm
from ..training.als.fitting import train_complete, train_observed
from ..training.batches import derive_seed
from ..training.model import Model
from ..training.settings import ONLY_INTERCEPT, History, Settings
from ..training.start import WarmStart
from ..training.static import train
from .base import STATIC_DOC, BaseDecomposer
from .contributions import ContributionsMixin
from .cp_init import check_init, starting_factors
from .fitted import per_fit
from .parameters import shared_doc

# "auto" takes ALS from some entries per parameter, which are fewer if a good share of the cells is
# observed. Elsewhere Adam's noise finds better solutions. Past the most entries, ALS's sorted
# copies of them would take too much memory.
_ALS_IF_SPARSE, _ALS_IF_DENSE, _DENSE, _ALS_MOST_ENTRIES = 30, 2, 0.05, 1 << 24
_CHUNK = 1 << 20


@shared_doc(STATIC_DOC)
@dataclass(kw_only=True, repr=False, eq=False)
class CPDecomposer(ContributionsMixin, BaseDecomposer):
    r"""Decompose a tensor into rank-one components.

    .. math:: s_{i_1 \dots i_K} = b + \sum_{k=1}^K b^{(k)}_{i_k}
              + \sum_{r=1}^R w_r \prod_{k=1}^K U^{(k)}_{i_k r}

    The columns of the factors have unit length, and outside mode 0 they sum to 0 or more; rows that
    `fold_in` adds do not count.

    Parameters
    ----------
    rank : int, default=16
        Number of components, :math:`R`.
    solver : {"auto", "adam", "als"}, default="auto"
        "als" is alternating least squares, for Gaussian loss or unstored zeros. It runs on the CPU,
        counts sweeps as epochs, and stops once it has converged. "auto" takes it for unstored
        zeros, and for real values with 30 entries per parameter, or 2 if 5% of the cells are
        observed.
    non_negative : bool, default=False
        Whether factors and weights are 0 or more. ``fit_bias="auto"`` then fits no biases, and
        an intercept only where the score is a logit or a log rate.
    unstored : {"missing", "zero"}, default="missing"
        "zero" is classical sparse CP, under Gaussian or Poisson loss and without biases. Under
        Poisson, the factors are non-negative and the score is the rate itself. A table without
        ``y`` counts its rows.
    init : {"auto", "random", "svd"} or list of arrays, default="auto"
        The first start. "svd" takes each unfolding's leading singular vectors. "auto" is that for
        Poisson loss on unstored zeros, and else random. A list has a matrix of shape
        ``(n_ids, rank)`` per mode, in the order of ``ids_``; ``(weights, factors)`` works too.
    n_init : int, default=1
        The starts, of which the one with the least loss is kept. All but the first are random.
        ALS on observed entries compares them after a few sweeps; otherwise each is a whole fit.
    {shared}
    weights_ : ndarray of shape (rank,)
        The components' weights, :math:`w`, the largest first. None is negative, unless every mode
        shares its rows with an odd number of others.
    solver_ : str
        The resolved solver.
    reconstruction_err_ : float
        The root of the summed squared error of the predicted means, after `fit`: over the training
        entries, or with ``unstored="zero"`` over all cells.

    Examples
    --------
    >>> X = [[0, 0, 0], [0, 1, 1], [1, 0, 1], [1, 1, 0]]
    >>> model = CPDecomposer(rank=2, random_state=0).fit(X, [1, 2, 3, 4])
    >>> model.predict([[1, 1, 1]]).shape
    (1,)
    """

    solver: str = "auto"
    non_negative: bool = False
    unstored: str = "missing"
    init: Any = "auto"
    n_init: int = 1

    _interaction_class = CP

    def _check_parameters(self) -> None:
        super()._check_parameters()
        check_choice("solver", self.solver, ["auto", "adam", "als"])
        check_choice("non_negative", self.non_negative, [True, False])
        check_choice("unstored", self.unstored, ["missing", "zero"])
        check_integer("n_init", self.n_init, 1)
        check_init(self.init)
        conflicts = {"shared_modes": self.shared_modes is not None, "distributed": self.distributed}
        if self.unstored == "zero":
            conflicts["solver"] = self.solver == "adam"
            conflicts["loss"] = self.loss in ("bernoulli", "softmax")
            conflicts["fit_bias"] = self.fit_bias and not is_auto(self.fit_bias)
        choice = "unstored='zero'" if self.unstored == "zero" else "solver='als'"
        for name, is_conflict in conflicts.items():
            if is_conflict and (self.unstored == "zero" or self.solver == "als"):
                raise ValueError(f"{choice} does not go with {name}={getattr(self, name)!r}.")

    def _read_training(
        self, X: Any, y: Any, sample_weight: Any, classes: Any
    ) -> tuple[Entries, Targets, Array | None]:
        if self.unstored == "zero":
            return *read_complete(X, y, sample_weight, self.loss), None
        return super()._read_training(X, y, sample_weight, classes)

    def _check_learnable(self, entries: Entries, sample_weight: Any) -> None:
        if self._fitted.model.unstored_zero:
            refuse_gaps(entries, sample_weight)

    def _check_streaming(self) -> None:
        super()._check_streaming()
        was_complete = self.__sklearn_is_fitted__() and self._fitted.model.unstored_zero
        if self.unstored == "zero" or was_complete:
            raise ValueError(
                "partial_fit does not go with unstored='zero': a piece does not say which cells "
                "are zeros. Use fold_in for new slices, or fit with warm_start=True."
            )

    def _interaction_options(self, order: int, on_links: bool) -> dict[str, Any]:
        counts = self.unstored == "zero" and self.loss == "poisson"
        return {"rank": int(self.rank), "non_negative": bool(self.non_negative or counts)}

    def _resolved_bias(self, loss: str) -> Any:
        if self.non_negative and is_auto(self.fit_bias):
            return loss != "gaussian" and ONLY_INTERCEPT
        return self.fit_bias

    def _resolved_solver(self, encoder: Encoder, targets: Targets, n: int) -> str:
        if self.unstored == "zero":
            return "als"
        if self.solver == "als" and targets.loss != "gaussian":
            raise ValueError(
                f"solver='als' fits observed entries under Gaussian loss only, but the loss is "
                f"{targets.loss!r}. Pass solver='adam', or unstored='zero' for classical sparse CP."
            )
        if not is_auto(self.solver):
            return self.solver
        is_dense = n >= _DENSE * math.prod(map(len, encoder.pools))
        parameters = (encoder.n_rows - encoder.order) * self.rank
        least = parameters * (_ALS_IF_DENSE if is_dense else _ALS_IF_SPARSE)
        is_plain = self.shared_modes is None and not self.distributed and targets.loss == "gaussian"
        return "als" if is_plain and least <= n <= _ALS_MOST_ENTRIES else "adam"

    def _optimize(
        self,
        interaction: Any,
        encoder: Encoder,
        targets: Targets,
        rows: Rows,
        weights: Array | None,
        settings: Settings,
        warm: WarmStart | None,
    ) -> tuple[Model, History]:
        solver, pools = self._resolved_solver(encoder, targets, len(rows)), encoder.pools
        n_init = 1 if warm else int(self.n_init)
        fits: list[tuple[Model, History]] = []
        for number in range(n_init):
            own = replace(settings, seed=derive_seed(settings.seed, number)) if number else settings
            init = "random" if number else self.init
            given = partial(
                starting_factors, init, interaction, encoder, targets, rows, warm, own.seed
            )
            if self.unstored == "zero":
                fit = train_complete(interaction, targets, rows, pools, own, given)
            elif solver == "adam":
                fit = train(interaction, targets, rows, weights, pools, own, warm, given)
            else:
                fits = [
                    train_observed(interaction, targets, rows, weights, pools, own, given, n_init)
                ]
                break
            fits = [min([*fits, fit], key=lambda fit: fit[1].losses[-1:] or [math.inf])]
            if fit[1].was_interrupted:
                break
        model, history = fits[0]
        error = _error(model, pools, targets, rows, settings)
        history.learned |= {"solver_": solver, "reconstruction_err_": error}
        return model, history

    @per_fit
    def _basis(self) -> tuple[Array, Array, Array]:
        """Return the components' order, and in that order the weights and each mode's divisors."""
        if self._fitted.basis:
            return tuple(self._fitted.basis)
        model, encoder = self._fitted.model, self._fitted.encoder
        divisors = np.empty((encoder.order, rank := model.interaction.rank))
        for mode, (pool, id_map) in enumerate(zip(encoder.pools, encoder.maps, strict=True)):
            seen, cold = (model.table[rows, :rank].astype(np.float64) for rows in (pool, mode))
            n_cold = np.count_nonzero(id_map.rows == UNSEEN)
            norms = np.sqrt(np.square(seen).sum(axis=0) + n_cold * np.square(cold))
            divisors[mode] = np.copysign(norms, seen.sum(axis=0) + n_cold * cold)
        weights = (
            model.likelihood.scale * model.weights[1:].astype(np.float64) * divisors.prod(axis=0)
        )
        if odd := next((modes for modes in encoder.sharing if len(modes) % 2), None):
            divisors[odd] *= np.copysign(1, weights)
            weights = np.abs(weights)
        order = np.argsort(-np.abs(weights), kind="stable")
        return order, weights[order], np.where(divisors == 0, 1, divisors)[:, order]

    def _component_order(self) -> Array:
        return self._basis()[0]

    def _present(self, mode: int, rows: Array) -> Array:
        order, _, divisors = self._basis()
        return np.asarray(rows[:, order] / divisors[mode], order="C")

    @property
    def weights_(self) -> Array:
        """The components' weights."""
        return self._basis()[1]


def _error(
    model: Model, pools: list[Array], targets: Targets, rows: Rows, settings: Settings
) -> float:
    likelihood, unit = model.likelihood, model.likelihood.scale or 1.0  # keeps squares in range
    total = (
        squared_norm(model, pools) * (likelihood.scale / unit) ** 2 if model.unstored_zero else 0.0
    )
    for start in range(0, len(rows), _CHUNK):
        chunk = slice(start, start + _CHUNK)
        scores = likelihood.raw(model.scores(rows[chunk]))
        means = expit(scores) if targets.loss == "softmax" else likelihood.mean(scores)
        values = 1 if targets.values is None else targets.values[chunk]
        total += np.square((means - values) / unit).sum()
        if model.unstored_zero:  # The norm has counted these cells as zeros.
            total -= np.square(means / unit).sum()
    return unit * math.sqrt(max(settings.team.sum(total), 0))
