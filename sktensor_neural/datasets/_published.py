"""The tensors of the NeAT paper and a knowledge graph, with their published splits."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import sparse
from numpy.typing import NDArray
from sklearn.utils import Bunch

from ..entries.reading import make_coo
from ._cache import Cache, DataHome

_MOVIELENS_TERMS = (
    "MovieLens (GroupLens, University of Minnesota) is for research: cite it, use it for nothing "
    "commercial without permission, and redistribute it only on the same terms. The splits come "
    "from the repository dawonahn/NeAT, which states no licence."
)
_FOURSQUARE_TERMS = (
    "Foursquare check-ins in New York, collected by Yang et al. (2015), as prepared in the "
    "repository dawonahn/NeAT, which states no licence."
)
_UMLS_TERMS = (
    "The UMLS semantic network, in the split of the ConvE repository (MIT). The terms of the "
    "underlying data have not been checked."
)


def tensor_of(cells: NDArray[Any], shape: tuple[int, ...], values: Any = 1.0) -> Any:
    """Return a COO with ``values`` at the distinct rows of ``cells``."""
    coords = cells.astype(np.intp).T
    order = np.lexsort(coords[::-1])
    return make_coo(coords[:, order], np.broadcast_to(values, len(order))[order], shape)


def read_rows(path: Path, separator: str) -> NDArray[Any]:
    """Read a text file of numbers."""
    return pd.read_csv(path, sep=separator, header=None).to_numpy()


def published_splits(cache: Cache, folder: str, data: Any, parts: tuple[str, ...]) -> Bunch:
    """Return ``data`` with its splits and the non-links of ``parts``. The rest is for training."""
    bunch = Bunch(data=data, terms=cache.terms)
    places = pd.Index(np.ravel_multi_index(data.coords, data.shape))
    split = np.full(data.nnz, "train")
    for part in ("valid", "test"):
        cells = np.load(cache(f"{folder}/{part}_idxs.npy")).astype(np.intp)
        split[places.get_indexer(pd.Index(np.ravel_multi_index(cells.T, data.shape)))] = part
    for part in ("train", "valid", "test"):
        bunch[part] = sparse.COO(
            data.coords[:, split == part], data.data[split == part], data.shape
        )
    for part in parts:
        non_links = np.load(cache(f"{folder}/neg_sample0/{part}_idxs.npy"))
        bunch[f"{part}_negatives"] = tensor_of(non_links, data.shape, 0.0)
    return bunch


def fetch_movielens(
    *, ratings: bool = False, data_home: DataHome = None, download_if_missing: bool = True
) -> Bunch:
    """Load MovieLens as (user, movie, day): 610 x 9,724 x 4,110, with 100,836 entries.

    The data are for research only, not for commercial use; see ``terms``.

    Parameters
    ----------
    ratings : bool, default=False
        Whether the tensors hold the ratings, from 0.5 to 5, instead of ones.
    data_home : path, default=None
        The cache; see `get_data_home`.
    download_if_missing : bool, default=True

    Returns
    -------
    Bunch
        ``data`` and its 8:1:1 split ``train``, ``valid``, ``test`` are COO tensors.
        ``train_negatives``, ``valid_negatives`` and ``test_negatives`` store a zero at each
        published non-link. ``mode_names`` names the modes and ``names`` each index: user ids,
        titles and dates. ``genres`` labels the movies, and ``frame`` lists the ratings.
    """
    cache, folder = (
        Cache(data_home, download_if_missing, _MOVIELENS_TERMS),
        "movielens-user-movie-day",
    )
    events = pd.read_csv(cache("movielens-latest-small/ratings.csv"))
    movies = pd.read_csv(cache("movielens-latest-small/movies.csv"), index_col="movieId")
    days = (events["timestamp"].to_numpy() // 86400).astype("datetime64[D]")
    frame = pd.DataFrame(
        {
            "user": events["userId"],
            "movie": events["movieId"],
            "day": days,
            "rating": events["rating"],
        }
    )
    # The published indices are the ranks of the distinct values.
    ids, indices = zip(
        *(np.unique(frame[mode], return_inverse=True) for mode in frame.columns[:3]), strict=True
    )
    values = frame["rating"].to_numpy() if ratings else 1.0
    data = tensor_of(np.column_stack(indices), tuple(map(len, ids)), values)
    bunch = published_splits(cache, folder, data, ("train", "valid", "test"))
    movies = movies.loc[ids[1]]
    bunch.update(
        mode_names=["user", "movie", "day"],
        names=[ids[0], movies["title"].to_numpy(), ids[2]],
        genres=movies["genres"].to_numpy(),
        frame=frame,
    )
    return bunch


def fetch_foursquare_nyc(*, data_home: DataHome = None, download_if_missing: bool = True) -> Bunch:
    """Load check-ins as (user, venue, time slot): 1,084 x 38,334 x 7,641, with 225,701 links.

    The source states no licence; see ``terms``. Parameters are as for `fetch_movielens`.

    Returns
    -------
    Bunch
        ``data``, ``train``, ``valid``, ``test``, ``valid_negatives``, ``test_negatives`` and
        ``mode_names``, as for `fetch_movielens`. The source has no names, so ``names`` holds
        the indices.
    """
    cache, shape = Cache(data_home, download_if_missing, _FOURSQUARE_TERMS), (1084, 38334, 7641)
    cells = read_rows(cache("foursquare-nyc/foursquare_nyc.tensor"), "\t")[:, :3]
    bunch = published_splits(cache, "foursquare-nyc", tensor_of(cells, shape), ("valid", "test"))
    bunch.update(mode_names=["user", "venue", "slot"], names=[np.arange(size) for size in shape])
    return bunch


def fetch_umls(*, data_home: DataHome = None, download_if_missing: bool = True) -> Bunch:
    """Load the UMLS knowledge graph: 6,529 (head, relation, tail) links among 135 entities.

    Parameters
    ----------
    data_home : path, default=None
        The cache; see `get_data_home`.
    download_if_missing : bool, default=True

    Returns
    -------
    Bunch
        ``data``, and the published ``train``, ``valid`` and ``test``, are DataFrames of names.
    """
    cache = Cache(data_home, download_if_missing, _UMLS_TERMS)
    modes = ["head", "relation", "tail"]
    parts = {
        part: pd.read_csv(cache(f"umls/{part}.txt"), sep="\t", names=modes)
        for part in ("train", "valid", "test")
    }
    data = pd.concat(parts.values(), ignore_index=True)
    return Bunch(data=data, mode_names=modes, terms=cache.terms, **parts)
