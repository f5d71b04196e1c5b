"""Generated tensors, and loaders for published ones."""

from ._cache import get_data_home
from ._dblp import fetch_dblp_four_area, fetch_dblp_terms
from ._generators import make_bibliography, make_low_rank_tensor
from ._published import fetch_foursquare_nyc, fetch_movielens, fetch_umls
from ._readings import make_drifting_links, make_readings
from ._temporal import (
    fetch_ad_clicks,
    fetch_beijing_air,
    fetch_beijing_air_20k,
    fetch_ca_weather,
    fetch_dblp_temporal,
    fetch_server_room,
)

__all__ = [
    "fetch_ad_clicks",
    "fetch_beijing_air",
    "fetch_beijing_air_20k",
    "fetch_ca_weather",
    "fetch_dblp_four_area",
    "fetch_dblp_temporal",
    "fetch_dblp_terms",
    "fetch_foursquare_nyc",
    "fetch_movielens",
    "fetch_server_room",
    "fetch_umls",
    "get_data_home",
    "make_bibliography",
    "make_drifting_links",
    "make_low_rank_tensor",
    "make_readings",
]
