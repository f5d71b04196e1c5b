"""The parameters that all estimators share."""

import inspect
import os
import re
from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Any, Literal

import torch

from ..checks import check_choice, check_integer, check_real, draw_seed, refuse
from ..entries.encoding import Encoder, find_modes
from ..models.likelihoods import LOSSES
from ..training.devices import choose_device
from ..training.settings import Settings
from ..training.team import ALONE, Team

Auto = Literal["auto"]

_SHARED_DOC = """loss : {"auto", "bernoulli", "gaussian", "poisson", "softmax"}, default="auto"
        "auto" is Bernoulli for links, 0/1 values, booleans or two non-numeric labels, and
        Gaussian otherwise. "softmax" ranks each link above its non-links, and gives scores but no
        probabilities.
    fit_bias : bool or "auto", default="auto"
        Whether to add an intercept and a bias per id. "auto" fits them, and leaves the biases
        out if held-out entries are predicted as well without.
    alpha : float or "auto", default="auto"
        A number adds ``alpha / 2`` times the squared norm of all rows and weights to the mean
        loss, with values in standard units. "auto" gives the rows a Gaussian prior, trains on
        draws from their posterior, and tunes the prior's weight on held-out entries.
    learning_rate : float, default=0.02
        Adam's step size, which falls to 0 over the last epochs. Rows take a multiple of it that
        is larger the rarer they are.
    batch_size : int or "auto", default="auto"
        The most entries in a step, non-links counted. "auto" is 1,024: less for small data, and
        up to 8,192 for millions of entries.
    max_iter : int, default=200
        The most epochs. Without early stopping, exactly this many are run.
    early_stopping : bool or "auto", default="auto"
        Whether to train until held-out entries stop improving, then finish on all entries from
        the best state. "auto" does so from 100 entries.
    validation_fraction : float or "auto", default="auto"
        The share of the entries to hold out for that. "auto" is a tenth, but up to a fifth of
        small data, and at most 200,000 entries.
    n_iter_no_change : int, default=10
        Epochs without improvement before stopping. Small data have short epochs, so stopping
        also waits for 150 times this many steps in all. An epoch counts once per 10 million
        entries, if it has more.
    tol : float, default=1e-3
        The relative fall in held-out loss that counts as an improvement.
    n_negatives : int, default=2
        Non-links per link, drawn afresh each epoch. Probabilities are for even odds regardless.
    negative_modes : modes, default=None
        The modes that a non-link redraws, by position or name, while it keeps the link's
        others. None mixes redrawing one mode and redrawing all.
    handle_unknown : {"ignore", "error"}, default="ignore"
        Whether an id with no training entry gets the cold-start embedding, or raises.
    warm_start : bool, default=False
        Whether `fit` starts from the previous fit's weights and from the rows of its ids.
    device : str, default="auto"
        "cpu", "cuda" or "cuda:1". "auto" takes a GPU only for steps that are large enough to gain.
        CPU threads follow ``torch.get_num_threads()``.
    checkpoint : path, default=None
        A directory in which `fit` keeps its state between epochs. The same call, on the same data,
        resumes a killed fit. ``random_state=None`` is then a fixed seed.
    random_state : int, RandomState, Generator or None, default=None
        The same seed gives the same model.
    verbose : int or bool, default=0
        Whether to show a progress bar.

    Attributes
    ----------
    factors_ : list of ndarray of shape (n_ids, rank)
        Each mode's embeddings. An id with no training entry has the cold-start row.
    biases_ : list of ndarray of shape (n_ids,)
    intercept_ : float
        The raw score is intercept + biases + interaction: a logit, a mean or a log rate.
    ids_ : list of ndarray
        The id of each row.
    loss_ : str
        The resolved loss.
    classes_ : ndarray of shape (2,)
        The labels, under Bernoulli loss.
    n_iter_ : int
        Epochs run.
    loss_curve_ : list of float
        Each epoch's mean training loss: half the deviance, in standard units.
    validation_scores_ : list of float or None
        The share of the held-out deviance explained after each epoch, until stopping.
    n_features_in_ : int
        The number of modes.
    feature_names_in_ : ndarray
        The modes' names, if they are all strings."""


def _items(doc: str) -> dict[str, str]:
    """Split a numpydoc section into its items, by name."""
    return {item.split()[0]: item for item in re.split(r"\n+(?=\S)", doc) if item}


def shared_doc[C: type](own: str = "{shared}") -> Callable[[C], C]:
    """Put the shared parameters and attributes where a docstring says ``{shared}``.

    ``own`` wraps them in the same way, and its items replace those of the same name.
    """
    # Python 3.13 strips a docstring's indentation, and earlier versions keep it.
    own, items = inspect.cleandoc(own), _items(inspect.cleandoc(_SHARED_DOC))
    shared = "\n".join(item for name, item in items.items() if name not in _items(own))
    shared = own.replace("{shared}", shared.replace("\nAttributes\n", "\n\nAttributes\n"))

    def document(estimator: C) -> C:
        if estimator.__doc__:
            estimator.__doc__ = inspect.cleandoc(estimator.__doc__).replace("{shared}", shared)
        return estimator

    return document


@dataclass(kw_only=True, repr=False, eq=False)
class Parameters:
    """Stores the shared parameters; see `shared_doc`."""

    rank: int = 16
    loss: str = "auto"
    fit_bias: bool | Auto = "auto"
    alpha: float | Auto = "auto"
    learning_rate: float = 0.02
    batch_size: int | Auto = "auto"
    max_iter: int = 200
    early_stopping: bool | Auto = "auto"
    validation_fraction: float | Auto = "auto"
    n_iter_no_change: int = 10
    tol: float = 1e-3
    n_negatives: int = 2
    negative_modes: Any = None
    handle_unknown: str = "ignore"
    warm_start: bool = False
    device: str | torch.device = "auto"
    checkpoint: str | os.PathLike[str] | None = None
    random_state: Any = None
    verbose: int = 0

    def _check_rank(self) -> None:
        check_integer("rank", self.rank, 1)

    def _check_parameters(self) -> None:
        self._check_rank()
        if not isinstance(self.checkpoint, str | os.PathLike | None):
            refuse("checkpoint", self.checkpoint, "None or the path of a directory")
        for name in ("max_iter", "n_iter_no_change", "n_negatives"):
            check_integer(name, getattr(self, name), 1)
        check_integer("batch_size", self.batch_size, 1, auto=True)
        if not isinstance(self.verbose, bool):
            check_integer("verbose", self.verbose, 0)
        check_real("alpha", self.alpha, zero=True, auto=True)
        check_real("learning_rate", self.learning_rate, zero=False)
        check_real("validation_fraction", self.validation_fraction, zero=False, below=1, auto=True)
        check_real("tol", self.tol, zero=True)
        check_choice("loss", self.loss, ["auto", *LOSSES])
        check_choice("fit_bias", self.fit_bias, ["auto", True, False])
        check_choice("early_stopping", self.early_stopping, ["auto", True, False])
        check_choice("handle_unknown", self.handle_unknown, ["ignore", "error"])
        check_choice("warm_start", self.warm_start, [True, False])
        if not re.fullmatch(r"auto|cpu|cuda(:\d+)?", str(self.device)):
            refuse("device", self.device, "'auto', 'cpu', 'cuda' or 'cuda:<index>'")

    def _settings(self, encoder: Encoder, work: float, team: Team = ALONE) -> Settings:
        """Resolve the parameters, for steps of ``work`` multiply-adds."""
        parameters, seed = "", draw_seed(self.random_state)
        if self.checkpoint is not None:
            names = {field.name for field in fields(self)} - {
                "verbose",
                "random_state",
                "checkpoint",
            }
            parameters = repr(
                [type(self).__name__, *(getattr(self, name) for name in sorted(names))]
            )
            seed *= self.random_state is not None  # or no later process could resume
        resolved: dict[str, Any] = {
            "negative_modes": find_modes(self.negative_modes, encoder.order, encoder.names),
            "device": choose_device(self.device, max(team.gather(work))),
            "seed": team.gather(seed)[0],
            "team": team,
            "parameters": parameters,
        }
        others = (field.name for field in fields(Settings) if field.name not in resolved)
        return Settings(**resolved, **{name: getattr(self, name) for name in others})
