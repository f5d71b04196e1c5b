"""What the temporal estimators share."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from ..checks import draw_seed
from ..entries.clock import Clock
from ..entries.columns import Array
from ..entries.encoding import Encoder, Rows
from ..entries.targets import Targets
from ..entries.times import read_times
from ..models.temporal.network import Choice, Network
from ..models.temporal.parts import Layout
from ..training.batches import Observations
from ..training.settings import History
from ..training.temporal.fitting import WarmStart, check_memory, train_temporal
from ..training.temporal.further import train_further, with_new_rows
from ..training.temporal.model import TemporalModel, layout_of
from .fitted import per_fit
from .uncertainty import UncertaintyMixin

TEMPORAL_DOC = """time_mode : int, str or "auto", default="auto"
        The column or axis of times. "auto" takes the only column of dates or fractions. Failing
        that it takes the last, unless the columns have names.
    alpha : float or "auto", default="auto"
        A number adds ``alpha / 2`` times the squared norm of an entry's trajectories to its loss.
        The model's own priors apply either way.
    fit_bias : bool or "auto", default="auto"
        Whether to add an intercept and a bias per id, which do not change in time. "auto" does.
    learning_rate : float, default=0.04
        Adam's step size, which falls to 0 over the last epochs. Models other than the Fourier
        spectrum take half of it.
    batch_size : int or "auto", default="auto"
        The most entries in a step, non-links counted. "auto" is up to 16,384, for most data.
    max_iter : int, default=300
        The most epochs. Without early stopping, exactly this many are run.
    n_iter_no_change : int, default=20
        Epochs without improvement before stopping, which also waits for 3 times this many
        epochs under the Fourier spectrum, and otherwise for 30 times this many steps.
    tol : float, default=3e-3
        The relative fall in held-out loss that counts as an improvement.
    device : str, default="auto"
        Where to train: "cpu", "cuda" or "cuda:1". "auto" is the CPU.
    {shared}
    factors_ : list of ndarray of shape (n_ids, rank)
        Each trajectory's mean over ``times_``. This list, ``biases_`` and ``ids_`` go by the
        modes' positions. The time has no item, or an empty one if it is not last.
    intercept_ : float
        Like ``biases_``, in standard units if the variables have units of their own.
    times_ : pandas.Index
        The distinct training times, in increasing order. A time zone becomes UTC.
    time_mode_ : int
        The position of the time."""


@dataclass(kw_only=True, repr=False, eq=False)
class BaseTemporal(UncertaintyMixin):
    """Trajectories, a decoder and a likelihood. A subclass chooses the first two."""

    rank: int = 3
    learning_rate: float = 0.04
    max_iter: int = 300
    n_iter_no_change: int = 20
    tol: float = 3e-3
    time_mode: int | str = "auto"

    def _choices(self, layout: Layout, clock: Clock) -> tuple[Choice, Choice]:
        """Return the trajectories and the decoder."""
        raise NotImplementedError

    def _wanted_time_mode(self) -> Any:
        # None would mean that there is no time; as text, it is refused like any unknown name.
        return "None" if self.time_mode is None else self.time_mode

    def _train(
        self,
        encoder: Encoder,
        targets: Targets,
        rows: Rows,
        weights: Array | None,
        sources: Array | None,
    ) -> tuple[TemporalModel, History]:
        assert encoder.time_mode is not None
        layout = layout_of(int(self.rank), encoder.pools, encoder.time_mode)
        choices, warm = self._choices(layout, encoder.clock), None
        if sources is not None:
            warm = WarmStart(self._same_network(layout, choices), sources)
            for (_, options), (_, old) in zip(choices, warm.network.choices, strict=True):
                options.update({name: old[name] for name in old.keys() & {"n_points"}})
        settings = self._settings(encoder, work=0)
        check_memory(layout, len(rows))
        network = Network(layout, *choices)
        return train_temporal(
            network, targets, rows, weights, encoder.pools, encoder.time_mode, settings, warm
        )

    def _trained_anew(
        self, encoder: Encoder, targets: Targets, rows: Array, weights: Array | None
    ) -> tuple[TemporalModel, History]:
        self._check_unchanged(encoder)
        return self._train(encoder, targets, rows, weights, None)

    def _check_unchanged(self, encoder: Encoder) -> None:
        self._check_parameters()
        layout = layout_of(int(self.rank), encoder.pools, self.time_mode_)
        self._same_network(layout, self._choices(layout, encoder.clock))

    def _same_network(self, layout: Layout, choices: tuple[Choice, Choice]) -> Network:
        """Return the fitted network, if the parameters still describe one of its kind."""
        old: Network = self._fitted.model.network
        kinds = [[(name, o.get("time_factor")) for name, o in c] for c in (choices, old.choices)]
        if kinds[0] != kinds[1] or layout.rank != old.layout.rank:
            raise ValueError(
                "warm_start=True and partial_fit need the rank and the kind of model of the "
                "previous fit. To change them, call fit with warm_start=False."
            )
        return old

    def _load_model(self, state: dict[str, Any]) -> TemporalModel:
        return TemporalModel.from_state(state)

    def _layout(self, pools: list[Array]) -> Layout:
        return layout_of(self._rank, pools, self.time_mode_)

    def _with_new_rows(self, encoder: Encoder, mode: int, data: Observations) -> TemporalModel:
        return with_new_rows(
            self._fitted.model, self._layout(encoder.pools), encoder.pools, mode, data
        )

    def _trained_further(self, encoder: Encoder, data: Observations) -> tuple[Any, History]:
        self._check_unchanged(encoder)
        encoder.clock.check_reach()
        return train_further(
            self._fitted.model,
            self._layout(encoder.pools),
            encoder.pools,
            data,
            draw_seed(self.random_state),
        )

    def _with_slices(self, data: Observations, n: int) -> TemporalModel:
        encoder, rows = self._fitted.encoder, data.rows.copy()
        pools = [np.append(encoder.pools[0], encoder.n_rows + np.arange(n)), *encoder.pools[1:]]
        rows[:, 0] += encoder.n_rows
        data = Observations(rows, data.targets, data.weights)
        return with_new_rows(self._fitted.model, self._layout(pools), pools, 0, data)

    def _slice_scorer(self, data: Observations, n: int) -> Callable[[Rows], Array]:
        return (self._with_slices(data, n) if n else self._fitted.model).scores

    def _embed_slices(self, data: Observations, n: int) -> Array:
        return self._with_slices(data, n).averages(self._ticks)[-n:]

    def _embed_entries(self, mode: int, rows: Rows) -> Array:
        means: Array = self._fitted.model.trajectories(
            mode, rows[:, mode], rows[:, self.time_mode_]
        )[0]
        return means

    def _embed(self, mode: int, rows: Array) -> Array:
        return np.asarray(self._averages()[rows])

    @per_fit
    def _averages(self) -> Array:
        return np.asarray(self._fitted.model.averages(self._ticks))

    @property
    def _ticks(self) -> Array:
        return self._fitted.encoder.pools[self.time_mode_]

    def _width(self, mode: int) -> int:
        return self._rank

    @property
    def _rank(self) -> int:
        return int(self._fitted.model.network.layout.rank)

    def _offsets(self) -> tuple[float, Array]:
        network, units = self._fitted.model.network, self._fitted.model.units
        offset, scale = (0, 1) if units.per_id else (units.offsets[0], units.scales[0])
        biases = network.biases.detach().double().numpy()
        return float(offset + scale * network.intercept.item()), scale * biases

    def trajectories(self, mode: int | str, times: Any, ids: Any = None) -> tuple[Array, Array]:
        """Return the posterior of some entities' factors at some times.

        Parameters
        ----------
        mode : int or str
            A position or a column name.
        times : array-like
            Any times, of the kind that was fitted.
        ids : array-like, default=None
            The entities; by default all of ``ids_[mode]``. An unseen one gets the prior.

        Returns
        -------
        mean, std : ndarray of shape (n_ids, n_times, rank)
        """
        k = self._entity_mode(mode)
        rows = self._rows_of(k, ids)
        ticks = self._fitted.encoder.clock.lookup(read_times("times", pd.Series(times)))
        moments = self._fitted.model.trajectories(
            k, rows.repeat(len(ticks)), np.tile(ticks, len(rows))
        )
        mean, variance = (part.reshape(len(rows), len(ticks), self._rank) for part in moments)
        return mean, np.sqrt(variance)

    @property
    def time_mode_(self) -> int:
        """The position of the time."""
        check_is_fitted(self)
        return int(self._fitted.model.time_mode)

    @property
    def times_(self) -> pd.Index:
        """The distinct training times."""
        check_is_fitted(self)
        return self._fitted.encoder.clock.ids.copy()
