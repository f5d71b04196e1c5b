"""Sparse tensor decomposition as scikit-learn estimators."""

from .estimators.cp import CPDecomposer
from .estimators.neat import NeATDecomposer
from .estimators.nonfat import NonfatTrajectory
from .estimators.time_baselines import TemporalDecomposer

__version__ = "0.1.0"
__all__ = ["CPDecomposer", "NeATDecomposer", "NonfatTrajectory", "TemporalDecomposer"]
