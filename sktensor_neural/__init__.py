"""Sparse tensor decomposition as scikit-learn estimators."""

from .estimators.cp import CPDecomposer
from .estimators.neat import NeATDecomposer
from .estimators.neural import CoSTCoDecomposer, NCFDecomposer, NTMDecomposer
from .estimators.nonfat import NonfatTrajectory
from .estimators.time_baselines import TemporalDecomposer
from .estimators.tucker import TuckerDecomposer

__version__ = "0.1.0"

__all__ = [
    "CPDecomposer",
    "CoSTCoDecomposer",
    "NCFDecomposer",
    "NTMDecomposer",
    "NeATDecomposer",
    "NonfatTrajectory",
    "TemporalDecomposer",
    "TuckerDecomposer",
]
