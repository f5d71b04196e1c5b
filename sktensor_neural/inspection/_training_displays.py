"""Plots of a fit's progress, and of a search's results."""

from collections.abc import Sequence
from numbers import Real
from typing import Any, Self

import numpy as np
import pandas as pd

from ..estimators.fitted import decomposer_of
from ._plotting import axes_for, legend, literal, ticks

_MOST_ANNOTATED = 150


class LearningCurveDisplay:
    """The training loss and the held-out score after each epoch.

    Parameters
    ----------
    losses : sequence of float
    validation_scores : sequence of float or None
        For the epochs before annealing.

    Attributes
    ----------
    lines_, ax_, validation_ax_, figure_
        The score has its own vertical axis; without early stopping, ``validation_ax_`` is None.
    """

    def __init__(self, losses: Sequence[float], validation_scores: Sequence[float] | None) -> None:
        self.losses, self.validation_scores = losses, validation_scores

    @classmethod
    def from_estimator(cls, estimator: Any, *, ax: Any = None) -> Self:
        """Plot ``loss_curve_`` and ``validation_scores_``."""
        estimator = decomposer_of(estimator)
        return cls(estimator.loss_curve_, estimator.validation_scores_).plot(ax)

    def plot(self, ax: Any = None) -> Self:
        """Draw, on ``ax`` or in a new figure."""
        ax, scores = axes_for(ax), self.validation_scores
        epochs, labels = np.arange(1, len(self.losses) + 1), ["Training loss"]
        self.lines_, self.validation_ax_ = ax.plot(epochs, self.losses, ".-", color="C0"), None
        ax.set(xlabel="Epoch", ylabel="Training loss")
        ax.xaxis.get_major_locator().set_params(integer=True)
        if scores is not None and len(scores):
            twin = self.validation_ax_ = ax.twinx()
            self.lines_ += twin.plot(epochs[: len(scores)], scores, ".-", color="C1")
            self.lines_.append(ax.axvline(len(scores) + 0.5, color="grey", linestyle=":"))
            twin.set_ylabel("Share of held-out deviance explained")
            labels += ["Held-out score", "Back to the best state"]
            legend(ax, self.lines_, labels, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3)
        self.ax_, self.figure_ = ax, ax.figure
        return self


def _levels(values: list[Any]) -> tuple[list[int], list[str]]:
    """Return each value's place on an axis, and the axis's labels. Numbers come first, sorted."""
    distinct = {str(value): value for value in values}
    labels = sorted(
        distinct, key=lambda s: distinct[s] if isinstance(distinct[s], Real) else np.inf
    )
    shown = [f"{distinct[s]:.4g}" if isinstance(distinct[s], float) else s for s in labels]
    return [labels.index(str(v)) for v in values], shown if len(set(shown)) == len(
        shown
    ) else labels


class SearchHeatmapDisplay:
    """A search's mean test score over two parameters.

    Parameters
    ----------
    scores : DataFrame
        Its index and columns are the parameters' values, and are named after them.
    score_name : str

    Attributes
    ----------
    image_, ax_, figure_
    """

    def __init__(self, scores: pd.DataFrame, score_name: str = "Mean test score") -> None:
        self.scores, self.score_name = scores, score_name

    @classmethod
    def from_search(
        cls, search: Any, x: str, y: str, *, metric: str = "score", ax: Any = None
    ) -> Self:
        """Plot a fitted search, or its ``cv_results_``.

        ``x`` and ``y`` name parameters; over any others, a cell shows the best score. ``metric``
        names one of a search's several scorers.
        """
        results = (
            search
            if isinstance(search, dict | pd.DataFrame)
            else getattr(search, "cv_results_", None)
        )
        if results is None:
            raise ValueError("search has no cv_results_. Fit it first.")
        metrics = [
            key.removeprefix("mean_test_") for key in results if key.startswith("mean_test_")
        ]
        if metric not in metrics:
            raise ValueError(f"metric must be one of {metrics}, not {metric!r}.")
        pairs = zip(results["params"], results[f"mean_test_{metric}"], strict=True)
        tried = [(given[x], given[y], score) for given, score in pairs if x in given and y in given]
        if not tried or x == y:
            searched = sorted({name for given in results["params"] for name in given})
            raise ValueError(f"x and y must be two of {searched}, not {x!r} and {y!r}.")
        xs, ys, scores = map(list, zip(*tried, strict=True))
        (columns, x_labels), (rows, y_labels) = _levels(xs), _levels(ys)
        grid = np.full((len(y_labels), len(x_labels)), np.nan)
        np.fmax.at(grid, (rows, columns), scores)
        table = pd.DataFrame(grid, pd.Index(y_labels, name=y), pd.Index(x_labels, name=x))
        return cls(table, f"Mean test {metric}").plot(ax)

    def plot(self, ax: Any = None) -> Self:
        """Draw, on ``ax`` or in a new figure. The best score is bold, and a missing one blank."""
        ax, grid = axes_for(ax), self.scores.to_numpy()
        self.image_ = ax.imshow(grid, origin="lower", aspect="auto")
        for row, column in np.argwhere(np.isfinite(grid) & (grid.size <= _MOST_ANNOTATED)):
            score = grid[row, column]
            ax.text(
                column,
                row,
                f"{score:#.3g}",
                ha="center",
                va="center",
                color="black" if self.image_.norm(score) > 0.5 else "white",
                weight="bold" if score == np.nanmax(grid) else "normal",
            )
        ticks(ax.xaxis, list(self.scores.columns), most=12)
        ticks(ax.yaxis, list(self.scores.index), most=20)
        ax.set(xlabel=literal(self.scores.columns.name), ylabel=literal(self.scores.index.name))
        ax.figure.colorbar(self.image_, ax=ax, label=literal(self.score_name))
        self.ax_, self.figure_ = ax, ax.figure
        return self
