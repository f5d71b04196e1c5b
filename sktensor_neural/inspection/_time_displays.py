"""Plots of a temporal model: its trajectories, and its predictions for one cell."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.special import ndtri

from ..checks import check_real
from ..entries.columns import Array
from ..entries.encoding import positions
from ..entries.targets import align, read_y
from ..entries.times import read_times
from ..estimators.fitted import decomposer_of
from ..estimators.temporal import BaseTemporal
from ._entities import mode_title
from ._plotting import axes_for, colors, legend, literal

_POINTS, _BEYOND = 1000, 0.25  # of the default times, and how many ranges they run past the data
_MOST_IDS = 6


def _temporal_of(estimator: Any) -> Any:
    if not isinstance(estimator := decomposer_of(estimator), BaseTemporal):
        raise TypeError(f"A {type(estimator).__name__} has no time. NonfatTrajectory has.")
    return estimator


def _times_to_draw(estimator: Any, times: Any) -> pd.Index:
    if times is not None:
        return read_times("times", pd.Series(times)).ids.sort_values()
    first, last = estimator.times_[[0, -1]]
    return pd.Index(first + pd.Series(np.linspace(0, 1 + _BEYOND, _POINTS)) * (last - first))


def _on_axis(times: pd.Index) -> Any:
    return times.total_seconds() if times.dtype.kind == "m" else times


def _time_axis(ax: Any, end: Any, title: str) -> Any:
    """Label the axis, and return a line at the end of the training times."""
    if isinstance(end, pd.Timestamp):
        from matplotlib.dates import ConciseDateFormatter

        ax.xaxis.set_major_formatter(ConciseDateFormatter(ax.xaxis.get_major_locator()))
    ax.set_xlabel(literal(title))
    ax.margins(x=0)
    return ax.axvline(_on_axis(pd.Index([end]))[0], color="grey", linestyle=":")


class TrajectoryDisplay:
    """Some entities' factors over time, with bands. Each component has a panel.

    Parameters
    ----------
    times : pandas.Index
    mean, lower, upper : ndarray of shape (n_ids, n_times, rank)
    ids : list
    end : time
        The last training time.
    titles : (str, str)
        The names of the mode and of the time.

    Attributes
    ----------
    lines_ : ndarray of shape (n_ids, rank)
    axes_, figure_
    """

    def __init__(
        self,
        times: pd.Index,
        mean: Array,
        lower: Array,
        upper: Array,
        ids: list[Any],
        end: Any,
        titles: tuple[str, str],
    ) -> None:
        self.times, self.mean, self.lower, self.upper = times, mean, lower, upper
        self.ids, self.end, self.titles = ids, end, titles

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        mode: int | str,
        ids: Any = None,
        times: Any = None,
        *,
        coverage: float = 0.9,
        ax: Any = None,
    ) -> Self:
        """Plot ``estimator.trajectories``.

        By default ``ids`` are the mode's first six, and ``times`` run a quarter past the training
        range. ``ax`` may list an axes per component.
        """
        estimator = _temporal_of(estimator)
        check_real("coverage", coverage, zero=False, below=1)
        mode, times = estimator._entity_mode(mode), _times_to_draw(estimator, times)
        ids = pd.Series(estimator.ids_[mode][:_MOST_IDS] if ids is None else ids)
        mean, std = estimator.trajectories(mode, times, ids)
        reach = ndtri((1 + coverage) / 2) * std
        titles = (mode_title(estimator, mode), mode_title(estimator, estimator.time_mode_))
        return cls(
            times, mean, mean - reach, mean + reach, ids.tolist(), estimator.times_[-1], titles
        ).plot(ax)

    def plot(self, ax: Any = None) -> Self:
        """Draw, on an axes per component or in a new figure."""
        rank, times = self.mean.shape[2], _on_axis(self.times)
        if ax is None:
            figure = axes_for(None, (9, 1 + 1.7 * rank)).figure
            figure.clear()
            ax = figure.subplots(rank, sharex=True)
        if len(axes := np.ravel(ax)) != rank:
            raise ValueError(
                f"ax needs an axes for each of the {rank} components, but has {len(axes)}."
            )
        self.lines_ = np.empty((len(self.ids), rank), object)
        for r, panel in enumerate(axes):
            for i, color in enumerate(colors(len(self.ids))):
                band = (self.lower[i, :, r], self.upper[i, :, r])
                panel.fill_between(times, *band, color=color, alpha=0.15, linewidth=0)
                (self.lines_[i, r],) = panel.plot(
                    times, self.mean[i, :, r], color=color, linewidth=1
                )
            panel.set_ylabel(f"Component {r}")
            _time_axis(panel, self.end, self.titles[1] if r == rank - 1 else "")
        place = {"loc": "upper left", "bbox_to_anchor": (1, 1), "title": literal(self.titles[0])}
        legend(axes[0], list(self.lines_[:, 0]), self.ids, **place)
        self.axes_, self.figure_ = axes, axes[0].figure
        return self


def _cell(estimator: Any, entry: Any) -> dict[int, Any]:
    """Return the id of each mode but the time."""
    modes = [k for k in range(estimator.n_features_in_) if k != estimator.time_mode_]
    if isinstance(entry, Mapping | pd.Series):
        cell = {estimator._mode(mode): value for mode, value in entry.items()}
        cell.pop(estimator.time_mode_, None)
    else:
        listed = list(entry) if isinstance(entry, list | tuple | np.ndarray) else [entry]
        cell = dict(zip(modes, listed, strict=True)) if len(listed) == len(modes) else {}
    if sorted(cell) != modes:
        titles = [mode_title(estimator, mode) for mode in modes]
        raise ValueError(f"entry needs an id for each of {titles}, but is {entry!r}.")
    return {mode: cell[mode] for mode in modes}


def _observations(estimator: Any, queries: Any, X: Any, y: Any) -> pd.Series:
    """Return the values in ``X`` of the queries' cell, indexed by time."""
    entries, cell = estimator._read(X), estimator._read(queries[:1])
    entries, values, _ = align(entries, None if y is None or entries.shape else read_y(y), None)
    if values is not None and estimator.loss_ == "bernoulli":
        values = values == estimator.classes_[1] if entries.shape is None else values > 0
    matches = np.ones(len(entries), bool)
    for mode, (column, wanted) in enumerate(zip(entries.columns, cell.columns, strict=True)):
        if mode != entries.time_mode:
            matches &= positions(wanted.factorize()[1], column) == 0
    codes, times = entries.columns[estimator.time_mode_].take(matches).factorize()
    return pd.Series(1.0 if values is None else values[matches], times.take(codes), float)


class ForecastDisplay:
    """One cell's predictions over time, with their interval and its observations.

    Parameters
    ----------
    curve : DataFrame
        Indexed by time. It has ``mean``, and may have ``lower`` and ``upper``.
    observations : Series or None
        Indexed by time.
    end : time
        The last training time.
    coverage : float
    titles : (str, str)
        The names of the cell and of the time.

    Attributes
    ----------
    line_, band_, scatter_, ax_, figure_
        ``band_`` and ``scatter_`` are None if there is nothing to draw.
    """

    def __init__(
        self,
        curve: pd.DataFrame,
        observations: pd.Series | None,
        end: Any,
        coverage: float,
        titles: tuple[str, str],
    ) -> None:
        self.curve, self.observations, self.end = curve, observations, end
        self.coverage, self.titles = coverage, titles

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        entry: Any,
        X: Any = None,
        y: Any = None,
        *,
        times: Any = None,
        coverage: float = 0.9,
        ax: Any = None,
    ) -> Self:
        """Plot the predictions for one cell: values, rates or probabilities.

        ``entry`` has an id for each mode but the time: in order, or as a dict by mode. Its entries
        among ``X`` and ``y`` are drawn too. By default ``times`` run a quarter past the training
        range.
        """
        estimator = _temporal_of(estimator)
        cell, times = _cell(estimator, entry), _times_to_draw(estimator, times)
        names = estimator._fitted.encoder.names or range(estimator.n_features_in_)
        queries = pd.DataFrame({name: cell.get(k, times) for k, name in enumerate(names)})
        if estimator.loss_ == "bernoulli":
            curve = pd.DataFrame({"mean": estimator.predict_proba(queries)[:, 1]}, times)
        else:
            curve = pd.DataFrame({"mean": estimator.predict(queries)}, times)
        if estimator.loss_ in ("gaussian", "poisson") and hasattr(estimator, "predict_interval"):
            curve["lower"], curve["upper"] = estimator.predict_interval(queries, coverage)
        seen = None if X is None else _observations(estimator, queries, X, y)
        titles = (", ".join(map(str, cell.values())), mode_title(estimator, estimator.time_mode_))
        return cls(curve, seen, estimator.times_[-1], coverage, titles).plot(ax)

    def plot(self, ax: Any = None) -> Self:
        """Draw, on ``ax`` or in a new figure."""
        ax, curve, times = axes_for(ax, (9, 3.5)), self.curve, _on_axis(self.curve.index)
        (self.line_,) = ax.plot(times, curve["mean"], color="C0", linewidth=1.2)
        shown, self.band_, self.scatter_ = {"Prediction": self.line_}, None, None
        if "lower" in curve:
            self.band_ = ax.fill_between(
                times, curve["lower"], curve["upper"], color="C0", alpha=0.2, linewidth=0
            )
            shown[f"{100 * self.coverage:g}% interval"] = self.band_
        if (seen := self.observations) is not None:
            seen = seen[(seen.index >= curve.index[0]) & (seen.index <= curve.index[-1])]
            self.scatter_ = ax.scatter(_on_axis(seen.index), seen, s=6, color="black", zorder=3)
            shown["Observed"] = self.scatter_
        shown["End of training"] = _time_axis(ax, self.end, self.titles[1])
        ax.set_ylabel(literal(self.titles[0]))
        legend(
            ax,
            list(shown.values()),
            list(shown),
            loc="lower center",
            bbox_to_anchor=(0.5, 1),
            ncols=4,
        )
        self.ax_, self.figure_ = ax, ax.figure
        return self
