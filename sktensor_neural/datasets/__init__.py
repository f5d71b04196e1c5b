"""Generated tensors, and loaders for published ones."""

from ._cache import get_data_home
from ._dblp import fetch_dblp_four_area, fetch_dblp_terms
from ._generators import make_bibliography, make_low_rank_tensor
from ._published import fetch_foursquare_nyc, fetch_movielens

__all__ = [
    "fetch_dblp_four_area",
    "fetch_dblp_terms",
    "fetch_foursquare_nyc",
    "fetch_movielens",
    "get_data_home",
    "make_bibliography",
    "make_low_rank_tensor",
]
