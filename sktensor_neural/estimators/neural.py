"""NCF, CoSTCo and NTM: networks that mix all the components."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..checks import as_list, check_integer, check_real, check_sizes, is_auto
from ..models.costco import CoSTCo
from ..models.ncf import NCF
from ..models.ntm import NTM
from .base import STATIC_DOC, BaseDecomposer
from .parameters import Auto, shared_doc

_WIDEST = 16  # the last layer that "auto" makes
_NTM_WIDTH, _NTM_CELLS = 4, 256


@shared_doc(STATIC_DOC)
@dataclass(kw_only=True, repr=False, eq=False)
class NCFDecomposer(BaseDecomposer):
    r"""Neural collaborative filtering, for any number of modes.

    .. math:: s = b + \sum_k b^{(k)}_{i_k} + w^\top \Big[\prod_k u^{(k)}_{i_k};\;
              \mathrm{MLP}(v^{(1)}_{i_1}, \dots, v^{(K)}_{i_K})\Big]

    Each id has two rows. ``factors_`` and `transform` give :math:`u`, the product's.

    Parameters
    ----------
    rank : int, default=16
        The length of :math:`u`.
    hidden_layer_sizes : int, sequence of int or "auto", default="auto"
        The widths of the ReLU layers. The first is also the length of :math:`v`. "auto" is 4, 2
        and 1 times the rank, as published, but at most (64, 32, 16).
    dropout : float, default=0.0
        The chance of dropping each input of a layer.
    {shared}

    References
    ----------
    He et al., "Neural Collaborative Filtering", WWW 2017.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(6, 5, 4))
    >>> NCFDecomposer(rank=3, max_iter=5, random_state=0).fit(X).transform(X).shape
    (6, 3)
    """

    hidden_layer_sizes: int | Sequence[int] | Auto = "auto"
    dropout: float = 0.0

    _interaction_class = NCF

    def _check_parameters(self) -> None:
        super()._check_parameters()
        check_sizes("hidden_layer_sizes", self.hidden_layer_sizes, auto=True)
        check_real("dropout", self.dropout, zero=True, below=1)

    def _interaction_options(self, order: int, on_links: bool) -> dict[str, Any]:
        sizes: Any = self.hidden_layer_sizes
        if is_auto(sizes):
            sizes = np.array([4, 2, 1]) * min(self.rank, _WIDEST)
        widths = list(map(int, as_list(sizes)))
        return {
            "rank": int(self.rank),
            "hidden_layer_sizes": widths,
            "dropout": float(self.dropout),
        }


@shared_doc(STATIC_DOC)
@dataclass(kw_only=True, repr=False, eq=False)
class CoSTCoDecomposer(BaseDecomposer):
    r"""Convolutional sparse tensor completion.

    An entry's rows are stacked. One convolution spans the modes, a second spans the components, and
    a dense layer follows, each with a ReLU. The output is linear, and adds to the biases.

    Parameters
    ----------
    rank : int, default=16
        The length of a row.
    n_channels : int or "auto", default="auto"
        The width of all three layers. "auto" is the rank, as published, but at most 16.
    {shared}

    References
    ----------
    Liu et al., "CoSTCo: A Neural Tensor Completion Model for Sparse Tensors", KDD 2019.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(6, 5, 4))
    >>> CoSTCoDecomposer(max_iter=5, random_state=0).fit(X).predict([[0, 1, 2]]).shape
    (1,)
    """

    n_channels: int | Auto = "auto"

    _interaction_class = CoSTCo

    def _check_parameters(self) -> None:
        super()._check_parameters()
        check_integer("n_channels", self.n_channels, 1, auto=True)

    def _interaction_options(self, order: int, on_links: bool) -> dict[str, Any]:
        width = min(self.rank, _WIDEST) if is_auto(self.n_channels) else self.n_channels
        return {"rank": int(self.rank), "n_channels": int(width)}


@shared_doc(STATIC_DOC)
@dataclass(kw_only=True, repr=False, eq=False)
class NTMDecomposer(BaseDecomposer):
    r"""The neural tensor machine: CP, beside a network on the outer product of an entry's rows.

    Each layer multiplies every mode of that product by a matrix, adds a bias and applies a ReLU.

    Parameters
    ----------
    rank : int, default=16
        The length of a row.
    hidden_layer_sizes : int, sequence of int or "auto", default="auto"
        Each layer's size along every mode, so a size :math:`D` makes :math:`D^K` units. "auto" is
        one layer of size 4, or for more than four modes as much as keeps it within 256 units.
    {shared}

    References
    ----------
    Chen and Li, "Neural Tensor Model for Learning Multi-Aspect Factors in Recommender Systems",
    IJCAI 2020.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(6, 5, 4))
    >>> NTMDecomposer(max_iter=5, random_state=0).fit(X).predict([[0, 1, 2]]).shape
    (1,)
    """

    hidden_layer_sizes: int | Sequence[int] | Auto = "auto"

    _interaction_class = NTM

    def _check_parameters(self) -> None:
        super()._check_parameters()
        check_sizes("hidden_layer_sizes", self.hidden_layer_sizes, auto=True)

    def _interaction_options(self, order: int, on_links: bool) -> dict[str, Any]:
        sizes: Any = self.hidden_layer_sizes
        if is_auto(sizes):
            sizes = min(_NTM_CELLS ** (1 / order) + 1e-9, _NTM_WIDTH)
        return {"rank": int(self.rank), "hidden_layer_sizes": list(map(int, as_list(sizes)))}
