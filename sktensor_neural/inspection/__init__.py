"""Read a fitted model: its components, their entities, and plots of them."""

from ._components import component_importance, top_entities
from ._factor_displays import FactorHeatmapDisplay, InteractionDisplay, LabelShareDisplay
from ._similarity import factor_match, nearest_neighbors
from ._time_displays import ForecastDisplay, TrajectoryDisplay
from ._training_displays import LearningCurveDisplay, SearchHeatmapDisplay

__all__ = [
    "FactorHeatmapDisplay",
    "ForecastDisplay",
    "InteractionDisplay",
    "LabelShareDisplay",
    "LearningCurveDisplay",
    "SearchHeatmapDisplay",
    "TrajectoryDisplay",
    "component_importance",
    "factor_match",
    "nearest_neighbors",
    "top_entities",
]
