"""Tucker, and its neural form TuckER."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from ..checks import as_list, check_choice, check_real, check_sizes, is_auto, refuse
from ..entries.columns import Array
from ..entries.reading import Entries
from ..models.tucker import Tucker
from .base import STATIC_DOC, BaseDecomposer
from .parameters import shared_doc

_AUTO_RANK, _AUTO_CORE = 16, 4096


@shared_doc(STATIC_DOC)
@dataclass(kw_only=True, repr=False, eq=False)
class TuckerDecomposer(BaseDecomposer):
    r"""Decompose a partly observed tensor into a small core and a factor per mode.

    .. math:: s_{i_1 \dots i_K} = b + \sum_{k=1}^K b^{(k)}_{i_k}
              + \sum_{r_1 \dots r_K} G_{r_1 \dots r_K} \prod_{k=1}^K U^{(k)}_{i_k r_k}

    An entry costs as many multiply-adds as the core has cells. The factors are not orthogonal.

    Parameters
    ----------
    rank : int, sequence of int or "auto", default="auto"
        The width of every mode's factor, or of each. "auto" is 16, or for more than three modes
        as much as keeps the core within 4,096 cells, but at least 2.
    batch_norm : bool, default=False
        TuckER's batch normalisation: of the first mode's row, and of what meets the last mode's.
    dropout : float or three floats, default=0.0
        TuckER's dropout: of the first mode's row, of the core once the inner modes are contracted,
        and of what meets the last mode's row.
    {shared}
    core_ : ndarray
        :math:`G`, with an axis per mode. Unless ``batch_norm`` is set, it rebuilds the score.

    References
    ----------
    Balazevic et al., "TuckER: Tensor Factorization for Knowledge Graph Completion", EMNLP 2019.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(6, 5, 4))
    >>> TuckerDecomposer(rank=(3, 2, 4), max_iter=5, random_state=0).fit(X).core_.shape
    (3, 2, 4)
    """

    rank: Any = "auto"
    batch_norm: bool = False
    dropout: float | Sequence[float] = 0.0

    _interaction_class = Tucker

    def _check_rank(self) -> None:
        check_sizes("rank", self.rank, auto=True)

    def _check_parameters(self) -> None:
        super()._check_parameters()
        check_choice("batch_norm", self.batch_norm, [True, False])
        if len(as_list(self.dropout)) not in (1, 3):
            refuse("dropout", self.dropout, "one number or three")
        for rate in as_list(self.dropout):
            check_real("dropout", rate, zero=True, below=1)

    def _ranks(self, order: int) -> list[int]:
        if is_auto(self.rank):
            return [int(np.clip(_AUTO_CORE ** (1 / order) + 1e-9, 2, _AUTO_RANK))] * order
        if np.ndim(self.rank) and len(self.rank) != order:
            refuse("rank", self.rank, f"one integer, or one for each of the {order} modes")
        return np.resize(self.rank, order).tolist()

    def _sharing(self, entries: Entries) -> list[list[int]]:
        sharing, ranks = super()._sharing(entries), self._ranks(len(entries.columns))
        if any(len({ranks[mode] for mode in modes}) > 1 for modes in sharing):
            refuse("rank", self.rank, "the same for the modes that shared_modes joins")
        return sharing

    def _interaction_options(self, order: int, on_links: bool) -> dict[str, Any]:
        dropout = np.resize(self.dropout, 3).astype(float).tolist()
        return {"rank": self._ranks(order), "batch_norm": bool(self.batch_norm), "dropout": dropout}

    @property
    def core_(self) -> Array:
        """The core, in the units of the raw score."""
        check_is_fitted(self)
        model = self._fitted.model
        scale = 1 if model.interaction.norms else model.likelihood.scale
        return np.asarray(model.interaction.core_of(model.weights[1:].astype(np.float64)) * scale)
