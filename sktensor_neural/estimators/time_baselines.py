"""The temporal baselines of the NONFAT paper."""

from dataclasses import dataclass

from ..checks import check_choice
from ..entries.clock import Clock
from ..models.temporal.network import DECODERS, Choice
from ..models.temporal.parts import Layout
from .parameters import shared_doc
from .temporal import TEMPORAL_DOC, BaseTemporal


@shared_doc(TEMPORAL_DOC)
@dataclass(kw_only=True, repr=False, eq=False)
class TemporalDecomposer(BaseTemporal):
    r"""Decompose timed entries into a fixed row per entity and a factor of time.

    .. math:: s = b + \sum_k b^{(k)}_{i_k} + g\big(u^{(1)}_{i_1}, \dots, u^{(K)}_{i_K}, v(t)\big)

    These are the baselines that `NonfatTrajectory` is compared with. They fill in entries, but the
    rows are point estimates, so their forecasts' intervals are not to be trusted.

    =========  ================  ============  ===============
    decoder    ``"continuous"``  ``"linear"``  ``"nonlinear"``
    =========  ================  ============  ===============
    ``"cp"``   CPCT
    ``"gp"``   GPCT              GPDTL         GPDTN
    ``"mlp"``  NNCT              NNDTL         NNDTN
    =========  ================  ============  ===============

    Parameters
    ----------
    rank : int, default=3
        The length of a row.
    decoder : {"cp", "gp", "mlp"}, default="gp"
        :math:`g`: a sum of products, a sparse Gaussian process, or a layer of 51 tanh units. Only
        "gp" gives intervals and likelihoods.
    dynamics : {"continuous", "linear", "nonlinear"}, default="continuous"
        :math:`v`. "continuous" is the time itself, or for "cp" one cubic spline on 100 intervals.
        The others learn a row for each of 50 equal bins of time, whose prior is centred on a linear
        function of the previous row, or on the sigmoid of one.
    {shared}

    Examples
    --------
    >>> from sktensor_neural.datasets import make_readings
    >>> air = make_readings(n_days=2, random_state=0)
    >>> nndtl = TemporalDecomposer(decoder="mlp", dynamics="linear", random_state=0)
    >>> nndtl.fit(air.data, air.target).predict(air.data[:5]).shape
    (5,)
    """

    decoder: str = "gp"
    dynamics: str = "continuous"

    def _check_parameters(self) -> None:
        super()._check_parameters()
        check_choice("decoder", self.decoder, list(DECODERS))
        check_choice("dynamics", self.dynamics, ["continuous", "linear", "nonlinear"])

    def _choices(self, layout: Layout, clock: Clock) -> tuple[Choice, Choice]:
        continuous = "spline" if self.decoder == "cp" else "input"
        factor = continuous if self.dynamics == "continuous" else str(self.dynamics)
        options = {"n_points": 100, "trend": False} if self.decoder == "gp" else {}
        return ("fixed", {"time_factor": factor}), (str(self.decoder), options)
