"""The four-area DBLP network, as two tensors."""

import csv
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse
from numpy.typing import NDArray
from sklearn.utils import Bunch

from ._cache import Cache, DataHome
from ._published import published_splits, read_rows, tensor_of

_TERMS = (
    "The four-area DBLP network is for academic and educational use only, and may not be "
    "redistributed. Cite Ji, Sun, Danilevsky, Han and Gao (ECML PKDD 2010), and Gao, Liang, Fan, "
    "Sun and Han (NIPS 2009). Jing Gao and Yizhou Sun labelled the authors by hand."
)
_AREAS = ["Database", "Data Mining", "AI", "Information Retrieval"]
# How many raw terms in a row may have been dropped as stop words or merged into earlier ones.
_LONGEST_GAP = 40


def _read(cache: Cache, name: str, *columns: str) -> pd.DataFrame:
    return pd.read_csv(
        cache(f"dblp-four-area/{name}.txt"),
        sep="\t",
        names=columns,
        usecols=range(len(columns)),
        encoding="cp1252",
        quoting=csv.QUOTE_NONE,
        keep_default_na=False,
    )


def _read_named(cache: Cache, name: str, *columns: str) -> pd.DataFrame:
    table = _read(cache, name, "id", *columns, "name").set_index("id").sort_index()
    return table.assign(name=table["name"].str.strip())


def _authors_and_papers(cache: Cache) -> tuple[Bunch, pd.DataFrame, pd.Index]:
    """Return the labels and names, who wrote what as indices, and the papers' raw ids."""
    authors = _read_named(cache, "author_label", "label")
    wrote = _read(cache, "paper_author", "paper", "author")
    wrote = wrote[wrote["author"].isin(authors.index)]
    papers = pd.Index(np.unique(wrote["paper"]))
    indices = pd.DataFrame(
        {
            "author": authors.index.get_indexer(pd.Index(wrote["author"])),
            "paper": papers.get_indexer(pd.Index(wrote["paper"])),
        }
    )
    titles = _read_named(cache, "paper")["name"].reindex(papers)
    bunch = Bunch(
        target=authors["label"].to_numpy(),
        target_names=list(_AREAS),
        names=[authors["name"].to_numpy(), titles.to_numpy()],
        terms=_TERMS,
    )
    return bunch, indices, papers


def fetch_dblp_four_area(*, data_home: DataHome = None, download_if_missing: bool = True) -> Bunch:
    """Load DBLP as (author, paper, conference): 4,057 x 14,328 x 20, with 19,645 links.

    The data are for academic and educational use only, and may not be redistributed; see
    ``terms``. Parameters are as for `fetch_movielens`.

    Returns
    -------
    Bunch
        ``data`` is a COO of links; it has no published split. ``target`` is each author's
        research area and ``conference_target`` each conference's, as indices into
        ``target_names``. ``mode_names`` names the modes and ``names`` each index.
    """
    cache = Cache(data_home, download_if_missing, _TERMS)
    bunch, wrote, papers = _authors_and_papers(cache)
    conferences = _read_named(cache, "conf_label", "label")
    held_at = _read(cache, "paper_conf", "paper", "conference").set_index("paper")["conference"]
    wrote["conference"] = conferences.index.get_indexer(pd.Index(held_at.reindex(papers)))[
        wrote["paper"]
    ]
    bunch.names.append(conferences["name"].to_numpy())
    bunch.update(
        data=tensor_of(wrote.to_numpy(), tuple(map(len, bunch.names))),
        conference_target=conferences["label"].to_numpy(),
        mode_names=["author", "paper", "conference"],
    )
    return bunch


def _incidence(papers: Any, terms: Any, shape: tuple[int, int]) -> Any:
    return (scipy.sparse.csr_array((np.ones(len(papers)), (papers, terms)), shape) > 0).astype(
        float
    )


def _term_names(cache: Cache, data: Any, papers: pd.Index) -> NDArray[Any]:
    """Recover a word for each term index, or "".

    The published terms are the raw ones lemmatised, merged and cleared of stop words, in order of
    id. So each takes the commonest of the next raw terms whose papers are all among its own.
    """
    words = _read_named(cache, "term")["name"]
    used = _read(cache, "paper_term", "paper", "term")
    used = used[used["paper"].isin(papers)]
    raw = _incidence(
        papers.get_indexer(pd.Index(used["paper"])),
        words.index.get_indexer(pd.Index(used["term"])),
        (len(papers), len(words)),
    )
    shared = (_incidence(data.coords[1], data.coords[2], data.shape[1:]).T @ raw).tocsr()
    shared.sort_indices()
    counts, names, last = raw.sum(axis=0), np.full(data.shape[2], "", dtype=object), -1
    for term in range(len(names)):
        span = slice(shared.indptr[term], shared.indptr[term + 1])
        candidates = shared.indices[span][shared.data[span] == counts[shared.indices[span]]]
        candidates = candidates[(candidates > last) & (candidates <= last + _LONGEST_GAP)]
        if len(candidates):
            last = candidates[0]
            names[term] = words.iloc[last]
    return names


def fetch_dblp_terms(*, data_home: DataHome = None, download_if_missing: bool = True) -> Bunch:
    """Load DBLP as (author, paper, title term): 4,057 x 14,328 x 7,723, with 118,195 links.

    The data are for academic and educational use only, and may not be redistributed; see
    ``terms``. Parameters are as for `fetch_movielens`.

    Returns
    -------
    Bunch
        The tensors and non-links of `fetch_movielens`, and the ``target``, ``target_names``,
        ``mode_names`` and ``names`` of `fetch_dblp_four_area`. The terms' names are not
        published: they are matched through the papers that use them, and a few are "".
    """
    cache, folder = Cache(data_home, download_if_missing, _TERMS), "dblp-author-paper-term"
    bunch, _, papers = _authors_and_papers(cache)
    data = tensor_of(read_rows(cache(f"{folder}/dblp3.tensor"), ","), (4057, 14328, 7723))
    bunch.names.append(_term_names(cache, data, papers))
    bunch.update(published_splits(cache, folder, data, ("train", "valid", "test")))
    bunch["mode_names"] = ["author", "paper", "term"]
    return bunch
