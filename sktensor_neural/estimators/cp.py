"""CP: the canonical polyadic decomposition."""

from dataclasses import dataclass

import numpy as np

from ..checks import check_choice
from ..entries.columns import Array
from ..entries.encoding import UNSEEN
from ..models.cp import CP
from .base import BaseDecomposer
from .contributions import ContributionsMixin
from .fitted import per_fit
from .parameters import shared_doc


@shared_doc()
@dataclass(kw_only=True, repr=False, eq=False)
class CPDecomposer(ContributionsMixin, BaseDecomposer):
    r"""Decompose a partly observed tensor into rank-one components.

    .. math:: s_{i_1 \dots i_K} = b + \sum_{k=1}^K b^{(k)}_{i_k}
              + \sum_{r=1}^R w_r \prod_{k=1}^K U^{(k)}_{i_k r}

    Entries absent from ``X`` count as unknown, not as zero. The columns of the factors have
    unit length, and outside mode 0 they sum to 0 or more; rows that `fold_in` adds do not count.

    Parameters
    ----------
    rank : int, default=16
        Number of components, :math:`R`.
    solver : {"auto", "adam"}, default="auto"
        Both mean Adam.
    {shared}
    weights_ : ndarray of shape (rank,)
        The components' weights, :math:`w`, none negative and the largest first.

    Examples
    --------
    >>> X = [[0, 0, 0], [0, 1, 1], [1, 0, 1], [1, 1, 0]]
    >>> model = CPDecomposer(rank=2, random_state=0).fit(X, [1, 2, 3, 4])
    >>> model.predict([[1, 1, 1]]).shape
    (1,)
    """

    solver: str = "auto"

    _interaction_class = CP

    def _check_parameters(self) -> None:
        super()._check_parameters()
        check_choice("solver", self.solver, ["auto", "adam"])

    @per_fit
    def _basis(self) -> tuple[Array, Array, Array]:
        """Return the components' order, and in that order the weights and each mode's divisors."""
        if self._fitted.basis:
            return tuple(self._fitted.basis)
        model, rank = self._fitted.model, self._fitted.model.interaction.rank
        divisors = np.empty((self.n_features_in_, rank))
        for mode, (pool, id_map) in enumerate(
            zip(self._fitted.encoder.pools, self._fitted.encoder.maps, strict=True)
        ):
            seen, cold = (model.table[rows, :rank].astype(np.float64) for rows in (pool, mode))
            n_cold = np.count_nonzero(id_map.rows == UNSEEN)
            norms = np.sqrt(np.square(seen).sum(axis=0) + n_cold * np.square(cold))
            divisors[mode] = np.copysign(norms, seen.sum(axis=0) + n_cold * cold)
        weights = (
            model.likelihood.scale * model.weights[1:].astype(np.float64) * divisors.prod(axis=0)
        )
        divisors[0] *= np.copysign(1, weights)
        order = np.argsort(-np.abs(weights), kind="stable")
        return order, np.abs(weights[order]), np.where(divisors == 0, 1, divisors)[:, order]

    def _component_order(self) -> Array:
        return self._basis()[0]

    def _present(self, mode: int, rows: Array) -> Array:
        order, _, divisors = self._basis()
        return np.asarray(rows[:, order] / divisors[mode], order="C")

    @property
    def weights_(self) -> Array:
        """The components' weights."""
        return self._basis()[1]
