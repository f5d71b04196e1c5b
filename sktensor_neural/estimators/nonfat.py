"""NONFAT: nonparametric factor trajectories."""

from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import numpy as np
import pandas as pd

from ..checks import check_choice, check_real, is_auto, refuse
from ..entries.clock import Clock
from ..models.temporal.network import TRAJECTORIES, Choice
from ..models.temporal.parts import Layout
from .parameters import shared_doc
from .temporal import TEMPORAL_DOC, BaseTemporal

_UNITS_IN_RANGE = 10  # the automatic time scale
_DECODER_POINTS = {"fourier": 48, "laguerre": 100}


@shared_doc(TEMPORAL_DOC)
@dataclass(kw_only=True, repr=False, eq=False)
class NonfatTrajectory(BaseTemporal):
    r"""Decompose timed entries into factors that move in continuous time, with uncertainty.

    .. math:: u^{(k)}_{i r}(t) = \int f^{(k)}_r(e_i, \omega) e^{i \omega t} d\omega, \qquad
              s = b + \sum_k b^{(k)}_{i_k} + g\big(u^{(1)}_{i_1}(t), \dots, u^{(K)}_{i_K}(t)\big)

    Each :math:`f` is a Gaussian process over an entity's embedding and the frequency, and
    :math:`g` is a second one. Predictions carry the uncertainty of both, so intervals widen in
    gaps, past the data, and for unseen entities.

    Parameters
    ----------
    rank : int, default=3
        Trajectories per entity.
    spectrum : {"fourier", "laguerre"}, default="fourier"
        "fourier" learns how rough the trajectories are, how long they remember, and their cycles.
        "laguerre" is the paper's sum of ten cosines, which repeats itself, so it cannot forecast.
    time_scale : float, timedelta or "auto", default="auto"
        The unit of time, in that of ``X``. "auto" is a tenth of the training range. The Laguerre
        frequencies are fixed in this unit. For "fourier" it is only where learning starts.
    {shared}

    References
    ----------
    Wang and Zhe, "Nonparametric Factor Trajectory Learning for Dynamic Tensor Decomposition",
    ICML 2022.

    Examples
    --------
    >>> from sktensor_neural.datasets import make_readings
    >>> air = make_readings(n_days=10, random_state=0)
    >>> model = NonfatTrajectory(random_state=0).fit(air.data, air.target)
    >>> mean, std = model.predict(air.data[:5], return_std=True)
    >>> model.trajectories("station", model.times_[:24])[0].shape
    (5, 24, 3)
    """

    spectrum: str = "fourier"
    time_scale: Any = "auto"

    def _check_parameters(self) -> None:
        super()._check_parameters()
        check_choice("spectrum", self.spectrum, list(_DECODER_POINTS))
        if not isinstance(self.time_scale, timedelta | np.timedelta64):
            check_real("time_scale", self.time_scale, zero=False, auto=True)
        elif not pd.Timedelta(self.time_scale) > pd.Timedelta(0):
            refuse("time_scale", self.time_scale, "a positive duration")

    def _span(self, clock: Clock) -> float:
        """Return the range of the training times, in the model's unit."""
        if is_auto(scale := self.time_scale):
            return _UNITS_IN_RANGE
        if (dated := clock.ends.dtype.kind in "mM") != isinstance(
            scale, timedelta | np.timedelta64
        ):
            kind = "a timedelta, as the times are dates" if dated else "a number, as the times are"
            refuse("time_scale", scale, kind)
        return clock.span / float(pd.Timedelta(scale) / pd.Timedelta(seconds=1) if dated else scale)

    def _choices(self, layout: Layout, clock: Clock) -> tuple[Choice, Choice]:
        count, span = TRAJECTORIES[self.spectrum].count_points, self._span(clock)
        first = {"n_points": [count(len(pool) - 1) for pool in layout.pools], "span": span}
        second = {"n_points": _DECODER_POINTS[self.spectrum], "trend": self.spectrum == "fourier"}
        return (str(self.spectrum), first), ("gp", second)
