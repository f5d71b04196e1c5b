"""Published tables of timestamped entries, with their splits."""

import pickle
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.utils import Bunch

from ..checks import check_integer, refuse
from ._cache import Cache, DataHome

_Part = tuple[NDArray[Any], NDArray[Any], NDArray[Any]]  # indices, times and values

_SPLITS = 5
_DEMOTE_TERMS = "As prepared for DEMOTE (Wang et al., 2023), whose repository states no licence."
# All that an array of plain values needs, and where each is now.
_ALLOWED = {
    ("numpy", "ndarray"): "numpy",
    ("numpy", "dtype"): "numpy",
    ("numpy.core.multiarray", "_reconstruct"): "numpy._core.multiarray",
    ("numpy.core.multiarray", "scalar"): "numpy._core.multiarray",
    ("_codecs", "encode"): "_codecs",
}


class _ArrayUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (module, name) not in _ALLOWED:
            raise pickle.UnpicklingError(f"A data file may hold only arrays, not {module}.{name}.")
        return super().find_class(_ALLOWED[module, name], name)


def read_pickled(path: Path) -> Any:
    """Return the dictionary in a ``.npy`` file, running no code but NumPy's constructors."""
    with path.open("rb") as file:
        np.lib.format.read_magic(file)
        np.lib.format.read_array_header_1_0(file)
        return _ArrayUnpickler(file).load().item()


def _check_split(split: int) -> int:
    check_integer("split", split, 0)
    if split >= _SPLITS:
        refuse("split", split, f"an integer from 0 to {_SPLITS - 1}")
    return split


def _bunch(cache: Cache, modes: list[str], train: _Part, test: _Part) -> Bunch:
    indices, times, values = (np.concatenate(both) for both in zip(train, test, strict=True))
    data = pd.DataFrame(indices.astype(np.int64), columns=modes).assign(time=times.ravel())
    target, n = values.ravel().astype(np.float64), len(train[0])
    return Bunch(
        data=data,
        target=target,
        train=data[:n],
        train_target=target[:n],
        test=data[n:],
        test_target=target[n:],
        mode_names=list(data),
        terms=cache.terms,
    )


def _listed_split(cache: Cache, name: str, split: int, modes: list[str]) -> Bunch:
    _check_split(split)
    fold = read_pickled(cache(name))["data"][split]
    train, test = ((fold[f"{p}_ind"], fold[f"{p}_T"], fold[f"{p}_y"]) for p in ("tr", "te"))
    return _bunch(cache, modes, train, test)


def fetch_beijing_air(*, data_home: DataHome = None, download_if_missing: bool = True) -> Bunch:
    """Load the NONFAT paper's air readings: 12 stations, 6 pollutants, 10,000 rows at 158 times.

    The values are standardised. The source states no licence; see ``terms``.

    Parameters
    ----------
    data_home : path, default=None
        The cache; see `get_data_home`.
    download_if_missing : bool, default=True

    Returns
    -------
    Bunch
        ``data`` is a DataFrame with a column per mode, the last being ``time``, and ``target``
        holds the values. ``train``, ``train_target``, ``test`` and ``test_target`` are the
        published split: a random fifth is held out, so it tests filling in, not forecasting.
    """
    terms = "As prepared for NONFAT (Wang and Zhe, 2022), whose repository states no licence."
    cache = Cache(data_home, download_if_missing, terms)
    content = read_pickled(cache("beijing-air/beijing.npy"))
    folds = (np.asarray(content[f"{part}_folds"][0]) for part in ("train", "test"))
    train, test = ((rows[:, :2], rows[:, 2], rows[:, 3]) for rows in folds)
    return _bunch(cache, ["station", "pollutant"], train, test)


def fetch_beijing_air_20k(
    *, split: int = 0, data_home: DataHome = None, download_if_missing: bool = True
) -> Bunch:
    """Load 20,000 air readings at 315 times, which overlap those of `fetch_beijing_air`.

    ``split``, from 0 to 4, picks one of five random splits. All else is as for
    `fetch_beijing_air`.
    """
    terms = "As prepared for SFTL (Fang et al., 2023), whose repository has the MIT licence."
    cache = Cache(data_home, download_if_missing, terms)
    return _listed_split(cache, "beijing-air/beijing_20k.npy", split, ["station", "pollutant"])


def fetch_server_room(
    *, split: int = 0, data_home: DataHome = None, download_if_missing: bool = True
) -> Bunch:
    """Load standardised temperatures: 3 x 3 x 34, with 10,000 rows at 3,831 times.

    The source does not name the modes, so their names are inferred. Parameters and the result
    are as for `fetch_beijing_air_20k`.
    """
    cache = Cache(data_home, download_if_missing, _DEMOTE_TERMS)
    modes = ["cooling", "power", "location"]
    return _listed_split(cache, "server-room/server_10k.npy", split, modes)


def fetch_ca_weather(
    *, split: int = 0, data_home: DataHome = None, download_if_missing: bool = True
) -> Bunch:
    """Load Californian weather events: 7 x 6 x 20 x 20, with 15,000 rows at 52 times.

    Values are scaled to [0, 1]. The source does not name the modes, so their names are
    inferred. Parameters and the result are as for `fetch_beijing_air_20k`.
    """
    cache = Cache(data_home, download_if_missing, _DEMOTE_TERMS)
    modes = ["type", "severity", "latitude", "longitude"]
    return _listed_split(cache, "ca-weather/ca_weather_15k.npy", split, modes)


def fetch_ad_clicks(
    *, split: int = 0, data_home: DataHome = None, download_if_missing: bool = True
) -> Bunch:
    """Load standardised, heavy-tailed click counts: 6 x 200 x 200, 10,000 rows at 178 times.

    This is not the NONFAT paper's larger Mobile Ads set. The source does not name the modes, so
    their names are inferred. Parameters and the result are as for `fetch_beijing_air_20k`.
    """
    cache = Cache(data_home, download_if_missing, _DEMOTE_TERMS)
    return _listed_split(cache, "ad-clicks/ctr_10k.npy", split, ["position", "site", "app"])


def fetch_dblp_temporal(
    *, split: int = 0, data_home: DataHome = None, download_if_missing: bool = True
) -> Bunch:
    """Load publication counts: 3,731 x 1,935 x 169, with 50,000 rows over 11 years.

    97% of the counts are 1, so this set can show overfitting but hardly skill. Parameters and
    the result are as for `fetch_beijing_air_20k`.
    """
    terms = "From DBLP, as prepared for BCTT (Fang et al., 2022); the repository's licence is MIT."
    cache = Cache(data_home, download_if_missing, terms)
    fold = read_pickled(cache(f"dblp-temporal/dblp_year_{_check_split(split)}.npy"))
    train, test = ((fold[f"{p}_ind"], fold[f"{p}_time"], fold[f"{p}_y"]) for p in ("train", "test"))
    return _bunch(cache, ["author", "conference", "keyword"], train, test)
