"""Generated tensors whose structure is known."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.utils import Bunch

from ..checks import check_choice, check_integer, check_real, draw_seed
from ..entries.reading import check_order
from ._published import tensor_of

Array = NDArray[Any]


def _draw_within(rng: np.random.Generator, groups: Array, weights: Array, wanted: Array) -> Array:
    """Draw a member of each wanted group, in proportion to its weight. No group is empty."""
    order = np.argsort(groups, kind="stable")
    shares = (weights / np.bincount(groups, weights)[groups])[order]
    # Group g covers [g, g + 1) of the cumulative shares.
    places = np.searchsorted(np.cumsum(shares), wanted + rng.random(len(wanted)))
    return np.asarray(order[np.minimum(places, len(order) - 1)])


def make_bibliography(
    n_authors: int = 1000,
    n_papers: int = 4000,
    n_venues: int = 20,
    n_areas: int = 4,
    *,
    mixing: float = 0.1,
    random_state: Any = None,
) -> Bunch:
    """Generate an (author, paper, venue) tensor of links, with each author's research area.

    Authors belong to an area and to a lab within it, and their output is heavy-tailed. A paper
    has one venue and about three authors, mostly from its lead author's lab.

    Parameters
    ----------
    n_authors, n_papers, n_venues, n_areas : int, default=1000, 4000, 20, 4
    mixing : float, default=0.1
        The chance that a paper's venue, or a co-author, is drawn without regard to area.
    random_state : int, RandomState, Generator or None, default=None

    Returns
    -------
    Bunch
        ``data`` is the COO, ``target`` each author's area and ``venue_target`` each venue's.
        ``mode_names`` names the modes, ``names`` each index and ``target_names`` each area.
        ``frame`` lists the links by name.

    Examples
    --------
    >>> papers = make_bibliography(n_authors=50, n_papers=100, random_state=0)
    >>> papers.data.shape, papers.target.shape
    ((50, 100, 20), (50,))
    """
    check_integer("n_areas", n_areas, 1)
    check_integer("n_authors", n_authors, n_areas)
    check_integer("n_venues", n_venues, n_areas)
    check_integer("n_papers", n_papers, 1)
    check_real("mixing", mixing, zero=True, below=1)
    rng = np.random.default_rng(draw_seed(random_state))
    n_labs = n_areas * max(1, n_authors // (8 * n_areas))
    labs = rng.permutation(n_authors) % n_labs
    areas, venue_areas = labs % n_areas, np.arange(n_venues) % n_areas
    output, prestige = rng.lognormal(size=n_authors), rng.lognormal(sigma=0.5, size=n_venues)

    def stray(groups: Array, n_groups: int, chance: float) -> Array:
        return np.where(
            rng.random(len(groups)) < chance, rng.integers(n_groups, size=len(groups)), groups
        )

    # Everyone leads a paper, as far as there are enough.
    prolific = rng.choice(n_authors, max(n_papers - n_authors, 0), p=output / output.sum())
    leads = rng.permutation(np.append(np.arange(n_authors), prolific))[:n_papers]
    venues = _draw_within(rng, venue_areas, prestige, stray(areas[leads], n_areas, mixing))
    joined = np.repeat(np.arange(n_papers), rng.poisson(2.5, n_papers))
    coauthors = _draw_within(rng, labs, output, stray(labs[leads[joined]], n_labs, mixing))
    papers = np.append(np.arange(n_papers), joined)
    cells = np.unique(
        np.column_stack([np.append(leads, coauthors), papers, venues[papers]]), axis=0
    )

    modes, shape = ["author", "paper", "venue"], (n_authors, n_papers, n_venues)
    names = [
        np.array([f"{mode} {i}" for i in range(n)]) for mode, n in zip(modes, shape, strict=True)
    ]
    return Bunch(
        data=tensor_of(cells, shape),
        target=areas,
        venue_target=venue_areas,
        target_names=[f"area {i}" for i in range(n_areas)],
        mode_names=modes,
        names=names,
        frame=pd.DataFrame({mode: names[k][cells[:, k]] for k, mode in enumerate(modes)}),
    )


def _distinct_cells(rng: np.random.Generator, shape: tuple[int, ...], n: int) -> Array:
    if math.prod(shape) < 2**63:
        return np.column_stack(
            np.unravel_index(rng.choice(math.prod(shape), n, replace=False), shape)
        )
    cells = np.empty((0, len(shape)), np.int64)
    while len(cells) < n:
        more = rng.integers(shape, size=(n - len(cells), len(shape)))
        cells = np.unique(np.concatenate([cells, more]), axis=0)
    return cells


def make_low_rank_tensor(
    shape: Sequence[int] = (30, 30, 30),
    n_entries: int = 5000,
    rank: int = 3,
    *,
    loss: str = "gaussian",
    signal: float = 1.0,
    bias: float = 0.0,
    noise: float = 0.1,
    random_state: Any = None,
) -> Bunch:
    """Generate a partly observed tensor from a CP model with Gaussian factors.

    Parameters
    ----------
    shape : sequence of int, default=(30, 30, 30)
    n_entries : int, default=5000
        The number of observed cells, chosen uniformly.
    rank : int, default=3
    loss : {"gaussian", "bernoulli", "poisson"}, default="gaussian"
        Whether a cell's score is a mean, a logit or a log rate.
    signal, bias : float, default=1.0, 0.0
        The standard deviations of the interaction and of the summed biases.
    noise : float, default=0.1
        The standard deviation of Gaussian noise. The other losses have their own.
    random_state : int, RandomState, Generator or None, default=None

    Returns
    -------
    Bunch
        ``data`` is the COO; ``factors`` and ``biases`` hold the truth for each mode, and
        ``scores`` the true score of each stored entry.

    Examples
    --------
    >>> make_low_rank_tensor((10, 20, 30), n_entries=500, random_state=0).data.nnz
    500
    """
    shape = tuple(shape)
    check_order(len(shape), shape)
    for name, count in (("n_entries", n_entries), ("rank", rank), *(("shape", n) for n in shape)):
        check_integer(name, count, 1)
    for name, spread in (("signal", signal), ("bias", bias), ("noise", noise)):
        check_real(name, spread, zero=True)
    check_choice("loss", loss, ["gaussian", "bernoulli", "poisson"])
    shape = tuple(map(int, shape))
    if n_entries > math.prod(shape):
        raise ValueError(f"n_entries={n_entries} is more than the cells of shape {shape}.")
    rng = np.random.default_rng(draw_seed(random_state))
    cells = _distinct_cells(rng, shape, n_entries)
    cells = cells[np.lexsort(cells.T[::-1])]
    factors = [rng.standard_normal((size, rank)) for size in shape]
    factors[0] *= signal / np.sqrt(rank)
    biases = [rng.normal(0, bias / np.sqrt(len(shape)), size) for size in shape]
    products, scores = np.ones((n_entries, rank)), np.zeros(n_entries)
    for factor, mode_biases, index in zip(factors, biases, cells.T, strict=True):
        products *= factor[index]
        scores += mode_biases[index]
    scores += products.sum(axis=1)
    if loss == "gaussian":
        values = scores + rng.normal(0, noise, n_entries)
    elif loss == "bernoulli":
        values = (scores + rng.logistic(size=n_entries) > 0).astype(np.float64)
    else:
        values = rng.poisson(np.exp(np.minimum(scores, 20))).astype(np.float64)
    return Bunch(
        data=tensor_of(cells, shape, values), factors=factors, biases=biases, scores=scores
    )
