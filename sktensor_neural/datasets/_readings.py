"""Generated entries that change in time."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.signal import lfilter
from sklearn.utils import Bunch

from ..checks import check_integer, check_real, draw_seed
from ._published import tensor_of

_HOURS = (24, 24 * 7, 24 * 365)


def _drift(rng: np.random.Generator, shape: tuple[int, ...], memory: float) -> NDArray[Any]:
    """Return stationary AR(1) series of unit variance along the last axis."""
    kept, shocks = np.exp(-1 / memory), rng.standard_normal(shape)
    shocks[..., 1:] *= np.sqrt(1 - kept**2)
    return np.asarray(lfilter([1], [1, -kept], shocks))


def make_readings(
    n_stations: int = 5,
    n_variables: int = 3,
    n_days: int = 60,
    *,
    observed: float = 0.8,
    weather: float = 0.5,
    noise: float = 0.2,
    random_state: Any = None,
) -> Bunch:
    """Generate hourly (station, variable, time) readings with daily, weekly and yearly cycles.

    Each variable has its own phases and its own unit, and each station its own sensitivity.

    Parameters
    ----------
    n_stations, n_variables, n_days : int, default=5, 3, 60
    observed : float, default=0.8
        The chance that a reading is recorded, from above 0 to 1.
    weather : float, default=0.5
        The spread of a random drift, which lasts a day or two and is mostly shared by the stations.
    noise : float, default=0.2
        The spread of the noise. Both are relative to the daily cycle's amplitude.
    random_state : int, RandomState, Generator or None, default=None

    Returns
    -------
    Bunch
        ``data`` has the columns ``station``, ``variable`` and ``time``, in order of time.
        ``target`` holds the readings, and ``truth`` their values without noise.

    Examples
    --------
    >>> make_readings(n_days=1, observed=1, random_state=0).data.shape
    (360, 3)
    """
    for name, count in (
        ("n_stations", n_stations),
        ("n_variables", n_variables),
        ("n_days", n_days),
    ):
        check_integer(name, count, 1)
    check_real("observed", observed, zero=False, below=np.nextafter(1, 2))
    check_real("weather", weather, zero=True)
    check_real("noise", noise, zero=True)
    rng, hours = np.random.default_rng(draw_seed(random_state)), np.arange(24 * n_days)
    signals = weather * _drift(rng, (n_variables, len(hours)), 36)
    for period, amplitude in zip(_HOURS, (1, 0.5, 1), strict=True):
        signals += amplitude * np.sin(2 * np.pi * (hours / period + rng.random((n_variables, 1))))
    local = weather / 2 * _drift(rng, (n_stations, 1, len(hours)), 12)
    levels, gains = (
        rng.normal(5, 0.5, (n_stations, 1, 1)),
        rng.uniform(0.6, 1.4, (n_stations, 1, 1)),
    )
    truth = levels + gains * signals + local
    hour, station, variable = np.nonzero(rng.random((len(hours), *truth.shape[:2])) < observed)
    truth, units = truth[station, variable, hour], 10.0 ** (variable % 3)
    data = pd.DataFrame(
        {
            "station": np.char.add("station ", station.astype(str)),
            "variable": np.char.add("variable ", variable.astype(str)),
            "time": np.datetime64("2024-01-01", "s") + hour * np.timedelta64(1, "h"),
        }
    )
    target = (truth + rng.normal(0, noise, len(truth))) * units
    return Bunch(data=data, target=target, truth=truth * units, mode_names=list(data))


def make_drifting_links(
    n_people: int = 100,
    n_times: int = 50,
    n_links: int = 20_000,
    n_communities: int = 4,
    *,
    mixing: float = 0.1,
    random_state: Any = None,
) -> Bunch:
    """Generate (sender, receiver, time) links within communities, whose members drift.

    Parameters
    ----------
    n_people, n_times, n_links, n_communities : int, default=100, 50, 20000, 4
        Repeated links are stored once, so there are somewhat fewer than ``n_links``.
    mixing : float, default=0.1
        The chance that a receiver is drawn without regard to community.
    random_state : int, RandomState, Generator or None, default=None

    Returns
    -------
    Bunch
        ``data`` is a COO of ones, and ``target`` each person's community at each time.

    Examples
    --------
    >>> make_drifting_links(20, 10, 500, random_state=0).target.shape
    (20, 10)
    """
    counts = {"n_people": n_people, "n_times": n_times, "n_links": n_links}
    for name, count in (counts | {"n_communities": n_communities}).items():
        check_integer(name, count, 1)
    check_real("mixing", mixing, zero=True, below=1)
    rng = np.random.default_rng(draw_seed(random_state))
    # People drift slowly round a circle, whose arcs are the communities.
    angles = rng.random((n_people, 1)) + 0.3 * _drift(rng, (n_people, n_times), 2 * n_times)
    communities = (angles % 1 * n_communities).astype(np.intp)
    senders, times = rng.integers(n_people, size=n_links), rng.integers(n_times, size=n_links)
    groups = (communities + n_communities * np.arange(n_times)).ravel()
    order, wanted = np.argsort(groups, kind="stable"), groups[senders * n_times + times]
    first, last = (np.searchsorted(groups[order], wanted, side) for side in ("left", "right"))
    receivers = order[rng.integers(first, last)] // n_times
    receivers = np.where(
        rng.random(n_links) < mixing, rng.integers(n_people, size=n_links), receivers
    )
    cells = np.unique(np.column_stack([senders, receivers, times]), axis=0)
    return Bunch(
        data=tensor_of(cells, (n_people, n_people, n_times)),
        target=communities,
        mode_names=["sender", "receiver", "time"],
    )
