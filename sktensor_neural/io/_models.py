"""Save and load estimators, without pickle."""

import os
from typing import Any

import numpy as np
import torch

from .. import archive
from ..estimators.cp import CPDecomposer
from ..estimators.interface import FORMAT_VERSION
from ..estimators.neat import NeATDecomposer
from ..estimators.neural import CoSTCoDecomposer, NCFDecomposer, NTMDecomposer
from ..estimators.nonfat import NonfatTrajectory
from ..estimators.time_baselines import TemporalDecomposer
from ..estimators.tucker import TuckerDecomposer

_KIND = "sktensor_neural model"
_STATIC = (
    CoSTCoDecomposer,
    CPDecomposer,
    NCFDecomposer,
    NeATDecomposer,
    NTMDecomposer,
    TuckerDecomposer,
)
_CLASSES: dict[str, Any] = {c.__name__: c for c in (*_STATIC, NonfatTrajectory, TemporalDecomposer)}
_STREAMS = {
    name: getattr(np.random, name) for name in ("MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64")
}


def _plain(value: Any) -> Any:
    """Return a parameter in a form that means the same, and that an archive holds."""
    if isinstance(value, torch.device | os.PathLike):
        return str(value)
    if isinstance(value, np.random.RandomState):
        return {"legacy": True, "state": value.get_state(legacy=False)}
    if isinstance(value, np.random.Generator):
        return {"legacy": False, "state": value.bit_generator.state}
    if isinstance(value, list):
        return list(map(_plain, value))
    if isinstance(value, tuple | set) or hasattr(value, "factors"):  # or TensorLy's pair
        return tuple(map(_plain, value))
    return np.asarray(value) if getattr(value, "ndim", 0) else value


def _generator(legacy: bool, state: dict[str, Any]) -> Any:
    stream = _STREAMS[state["bit_generator"]]()
    if legacy:
        (generator := np.random.RandomState(stream)).set_state(state)
        return generator
    stream.state = state
    return np.random.Generator(stream)


def save(model: Any, path: archive.FilePath, *, links: bool = True) -> None:
    """Write an estimator to a file that every later release opens.

    The file holds no pickle. It replaces ``path`` only once it is whole.

    Parameters
    ----------
    model : estimator
        One of this library's, fitted or not.
    path : path
    links : bool, default=True
        Whether to keep the hashes of the training links, against which anyone who has the file can
        test a guess. Predictions do not need them. Without them, `score`, `fold_in` and
        `partial_fit` may draw a training link as a non-link.
    """
    if _CLASSES.get(name := type(model).__name__) is not type(model):
        raise TypeError(
            f"save takes one of {sorted(_CLASSES)}, then a path, but got a {name}. From a search, "
            "take best_estimator_; for a Pipeline or a subclass, use joblib."
        )
    state = model.__getstate__()
    state |= {key: _plain(value) for key, value in model.get_params().items()}
    if not links and "_fitted" in state and state["_fitted"]["model"]["known"] is not None:
        state["_fitted"]["model"]["known"] = np.empty(0, np.uint32)
    archive.write(path, {"kind": _KIND, "format": FORMAT_VERSION}, (name, state))


def load(path: archive.FilePath) -> Any:
    """Read an estimator that `save` wrote. No code in the file is run.

    Parameters
    ----------
    path : path

    Returns
    -------
    estimator
    """
    name, state = archive.read(path, _KIND, FORMAT_VERSION)
    if name not in _CLASSES:
        raise ValueError(
            f"{path} holds a {name}, which this release lacks. Upgrade sktensor_neural."
        )
    if isinstance(state["random_state"], dict):
        state["random_state"] = _generator(**state["random_state"])
    model = object.__new__(_CLASSES[name])
    model.__setstate__(state)
    return model
