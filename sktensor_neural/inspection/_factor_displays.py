"""Plots of what the components have learned."""

from numbers import Integral
from typing import Any, Self

import numpy as np
import pandas as pd

from ..checks import check_integer, refuse
from ..entries.columns import Array
from ..estimators.fitted import decomposer_of
from ._components import additive_of, terms_at, top_places, typical_rows
from ._entities import mode_title, per_id, trained_places
from ._plotting import axes_for, colors, legend, literal, ticks

_UNLABELLED = "(no label)"
_CONTEXTS = 64


def _categories(estimator: Any, mode: int, labels: Any) -> pd.Categorical:
    """Return the label of each of ``ids_[mode]``. Declared categories keep their order."""
    dtype = getattr(labels, "dtype", None)
    declared = dtype if isinstance(dtype, pd.CategoricalDtype) else None
    found = pd.Categorical(per_id(estimator, mode, labels, "labels"), dtype=declared)
    if found.isna().any():
        found = found.set_categories(found.categories.union([_UNLABELLED], sort=False))
    return found.fillna(_UNLABELLED) if found.isna().any() else found


class LabelShareDisplay:
    """Stacked bars of the labels among each component's top ids.

    Parameters
    ----------
    shares : DataFrame
        A row per component and a column per label.
    xlabel : str

    Attributes
    ----------
    bars_, ax_, figure_
        A bar container per label, the axes and the figure.
    """

    def __init__(self, shares: pd.DataFrame, xlabel: str = "Share of the top ids") -> None:
        self.shares, self.xlabel = shares, xlabel

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        labels: Any,
        *,
        mode: Any = 0,
        n: int = 20,
        weighting: str = "plain",
        opposite: bool = False,
        ax: Any = None,
    ) -> Self:
        """Plot the labels of the ids that `top_entities` lists.

        ``labels`` has one for each of ``ids_[mode]``, or is a dict or Series by id.
        """
        estimator = additive_of(estimator)
        mode = estimator._entity_mode(mode)
        labels = _categories(estimator, mode, labels)
        codes = labels.codes[top_places(estimator, mode, n, weighting, opposite)[0]]
        counts = [np.bincount(row, minlength=len(labels.categories)) for row in codes]
        shares = pd.DataFrame(counts, columns=labels.categories) / codes.shape[1]
        shares = shares.loc[:, shares.any()].rename_axis("component")
        return cls(
            shares, f"Share of the top {codes.shape[1]}: {mode_title(estimator, mode)}"
        ).plot(ax)

    def plot(self, ax: Any = None) -> Self:
        """Draw, on ``ax`` or in a new figure."""
        shares, rows = self.shares.to_numpy(), np.arange(len(self.shares))
        ax = axes_for(ax, (7, min(1.5 + 0.22 * max(shares.shape), 12)))
        lefts = shares.cumsum(axis=1) - shares
        self.bars_ = [
            ax.barh(rows, shares[:, j], left=lefts[:, j], color=color)
            for j, color in enumerate(colors(shares.shape[1]))
        ]
        ticks(ax.yaxis, list(self.shares.index))
        ax.set(
            xlim=(0, 1),
            ylim=(len(rows) - 0.5, -0.5),
            xlabel=literal(self.xlabel),
            ylabel="Component",
        )
        legend(ax, self.bars_, list(self.shares.columns), loc="upper left", bbox_to_anchor=(1, 1))
        self.ax_, self.figure_ = ax, ax.figure
        return self


class FactorHeatmapDisplay:
    """A mode's embeddings as a heatmap, with the ids grouped by label.

    Parameters
    ----------
    values : ndarray of shape (n_ids, rank)
        The rows to show, grouped already.
    sizes : Series
        The number of rows of each label, in their order.
    ylabel : str

    Attributes
    ----------
    image_, ax_, figure_
    """

    def __init__(self, values: Array, sizes: pd.Series, ylabel: str = "") -> None:
        self.values, self.sizes, self.ylabel = values, sizes, ylabel

    @classmethod
    def from_estimator(cls, estimator: Any, labels: Any, *, mode: Any = 0, ax: Any = None) -> Self:
        """Plot the standardised factor columns of the ids that have a training entry.

        ``labels`` has one for each of ``ids_[mode]``, or is a dict or Series by id.
        """
        estimator = decomposer_of(estimator)
        mode = estimator._entity_mode(mode)
        trained = trained_places(estimator, mode)
        labels = _categories(estimator, mode, labels)[trained].remove_unused_categories()
        values = estimator.factors_[mode][trained[np.argsort(labels.codes, kind="stable")]]
        spread = values.std(axis=0)
        values = (values - values.mean(axis=0)) / np.where(spread > 0, spread, 1)
        sizes = pd.Series(np.bincount(labels.codes), labels.categories)
        return cls(values, sizes, mode_title(estimator, mode)).plot(ax)

    def plot(self, ax: Any = None) -> Self:
        """Draw, on ``ax`` or in a new figure."""
        ax, ends = axes_for(ax), self.sizes.to_numpy().cumsum() - 0.5
        # Many ids share a pixel, and are averaged.
        n, rank = self.values.shape
        step = -(-n // 400)
        starts = np.arange(0, n, step)
        means = np.add.reduceat(self.values, starts) / np.diff([*starts, n])[:, None]
        limit = np.quantile(np.abs(means), 0.99) or 1
        self.image_ = ax.imshow(
            means,
            cmap="RdBu_r",
            vmin=-limit,
            vmax=limit,
            aspect="auto",
            interpolation="nearest",
            extent=(-0.5, rank - 0.5, len(means) * step - 0.5, -0.5),
        )
        ax.hlines(ends[:-1], -0.5, rank - 0.5, color="black", linewidth=1)
        ticks(ax.xaxis, list(range(rank)), most=16)
        ticks(ax.yaxis, list(self.sizes.index), ends - self.sizes.to_numpy() / 2, most=24)
        ax.set(xlabel="Component", ylabel=literal(self.ylabel), ylim=(n - 0.5, -0.5))
        ax.figure.colorbar(self.image_, ax=ax, label="Standardised factor value")
        self.ax_, self.figure_ = ax, ax.figure
        return self


class InteractionDisplay:
    """One component's term of the score, over the factor values of two modes.

    Parameters
    ----------
    x, y : ndarray
        The factor values of the two modes.
    surface : ndarray of shape (len(y), len(x))
    labels : three strings
        For the axes and the colour bar.
    deciles : two ndarrays, default=None
        Where the ids' factor values lie, to be marked on the axes.

    Attributes
    ----------
    contours_, ax_, figure_
    """

    def __init__(
        self, x: Array, y: Array, surface: Array, labels: tuple[str, str, str], deciles: Any = None
    ) -> None:
        self.x, self.y, self.surface, self.labels, self.deciles = x, y, surface, labels, deciles

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        component: int,
        *,
        modes: Any = (0, 1),
        grid_resolution: int = 40,
        ax: Any = None,
    ) -> Self:
        """Plot the term over the range of two modes' fitted values, averaged over other modes."""
        estimator = additive_of(estimator)
        rank = estimator.factors_[0].shape[1]
        if not isinstance(component, Integral) or not 0 <= int(component) < rank:
            refuse("component", component, f"an integer from 0 to {rank - 1}")
        check_integer("grid_resolution", grid_resolution, 2)
        pair = [estimator._mode(mode) for mode in modes] if np.iterable(modes) else []
        if len(pair) != 2 or pair[0] == pair[1]:
            refuse("modes", modes, "two different modes")
        grids, values, deciles = [], [], []
        for mode in pair:
            rows = estimator._fitted.model.table[estimator._fitted.encoder.pools[mode]]
            low, high = rows.min(axis=0), rows.max(axis=0)
            grid = np.linspace(low - (low == high), high + (low == high), grid_resolution)
            shown = estimator._present(mode, grid)[:, component]
            grids.append(grid[np.argsort(shown)])
            values.append(np.sort(shown))
            deciles.append(
                np.quantile(estimator._present(mode, rows)[:, component], np.arange(1, 10) / 10)
            )
        contexts = typical_rows(estimator, _CONTEXTS if estimator.n_features_in_ > 2 else 1)
        lines = (
            dict(zip(pair, np.broadcast_arrays(grids[0], row), strict=True)) for row in grids[1]
        )
        surface = [terms_at(estimator, contexts, line)[:, :, component].mean(1) for line in lines]
        x, y = (f"Factor value: {mode_title(estimator, mode)}" for mode in pair)
        labels = (x, y, f"Term of component {component}")
        return cls(values[0], values[1], np.array(surface), labels, deciles).plot(ax)

    def plot(self, ax: Any = None) -> Self:
        """Draw, on ``ax`` or in a new figure."""
        ax = axes_for(ax)
        self.contours_ = ax.contourf(self.x, self.y, self.surface, levels=20)
        if self.deciles is not None:
            ax.vlines(self.deciles[0], 0, 0.03, "white", transform=ax.get_xaxis_transform())
            ax.hlines(self.deciles[1], 0, 0.03, "white", transform=ax.get_yaxis_transform())
        xlabel, ylabel, meaning = map(literal, self.labels)
        ax.set(xlabel=xlabel, ylabel=ylabel)
        ax.figure.colorbar(self.contours_, ax=ax, label=meaning)
        self.ax_, self.figure_ = ax, ax.figure
        return self
