"""NeAT: neural additive tensor decomposition."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ..checks import as_list, check_choice, check_real, check_sizes, is_auto
from ..models.neat import NeAT
from .base import STATIC_DOC, BaseDecomposer
from .contributions import ContributionsMixin
from .parameters import Auto, shared_doc

_LINK_DROPOUT = 0.2


@shared_doc(STATIC_DOC)
@dataclass(kw_only=True, repr=False, eq=False)
class NeATDecomposer(ContributionsMixin, BaseDecomposer):
    r"""Decompose a partly observed tensor into components that are small neural networks.

    .. math:: s_{i_1 \dots i_K} = b + \sum_{k=1}^K b^{(k)}_{i_k}
              + \sum_{r=1}^R f_r(U^{(1)}_{i_1 r}, \dots, U^{(K)}_{i_K r})

    Each network :math:`f_r` sees only component :math:`r` of each mode, so the components stay
    separate, as in CP, while each can be nonlinear. Entries absent from ``X`` count as unknown,
    not as zero. The sign of a factor's column carries no meaning.

    Parameters
    ----------
    rank : int, default=32
        Number of components, :math:`R`.
    hidden_layer_sizes : int or sequence of int, default=(32,)
        The widths of each network's ReLU layers. One layer runs on a fused CPU kernel.
    dropout : float or "auto", default="auto"
        The chance of dropping a component's output, per entry, in training. "auto" is 0.2 for
        links and otherwise 0, because it biases a fit to precise values.
    hidden_dropout : float, default=0.0
        The chance of dropping a hidden unit.
    normalize : bool, default=False
        Whether to scale each network's :math:`K` inputs to unit length, as the paper does.
    {shared}

    References
    ----------
    Ahn et al., "Neural Additive Tensor Decomposition for Sparse Tensors".

    Examples
    --------
    >>> from sktensor_neural.datasets import make_bibliography
    >>> from sktensor_neural.model_selection import split_entries
    >>> X = make_bibliography(n_authors=200, n_papers=800, random_state=0).data
    >>> train, test = split_entries(X, test_size=0.1, random_state=0)
    >>> model = NeATDecomposer(rank=8, random_state=0).fit(train)
    >>> model.score(test) > 0.85
    True
    >>> model.transform(train).shape
    (200, 8)
    """

    rank: int = 32
    hidden_layer_sizes: int | Sequence[int] = (32,)
    dropout: float | Auto = "auto"
    hidden_dropout: float = 0.0
    normalize: bool = False

    _interaction_class = NeAT

    def _check_parameters(self) -> None:
        super()._check_parameters()
        check_sizes("hidden_layer_sizes", self.hidden_layer_sizes)
        check_real("dropout", self.dropout, zero=True, below=1, auto=True)
        check_real("hidden_dropout", self.hidden_dropout, zero=True, below=1)
        check_choice("normalize", self.normalize, [True, False])

    def _interaction_options(self, order: int, on_links: bool) -> dict[str, Any]:
        dropout = _LINK_DROPOUT * on_links if is_auto(self.dropout) else self.dropout
        return {
            "rank": int(self.rank),
            "hidden_layer_sizes": list(map(int, as_list(self.hidden_layer_sizes))),
            "dropout": float(dropout),
            "hidden_dropout": float(self.hidden_dropout),
            "normalize": bool(self.normalize),
        }
