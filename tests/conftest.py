import os
from functools import partial

import pytest
import torch

import sktensor_neural
from sktensor_neural import datasets
from sktensor_neural.model_selection import split_entries

if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"
if "PYTEST_XDIST_WORKER" in os.environ:
    torch.set_num_threads(1)

STATIC = {
    name.lower(): getattr(sktensor_neural, f"{name}Decomposer")
    for name in ("NeAT", "CP", "Tucker", "NCF", "CoSTCo", "NTM")
}
TEMPORAL = {"nonfat": sktensor_neural.NonfatTrajectory, "gpct": sktensor_neural.TemporalDecomposer}


def pytest_addoption(parser):
    parser.addoption("--device", default="cpu", help="where the estimator suite runs")


only = pytest.mark.estimators
every_static, every_estimator = only(*STATIC), only(*STATIC, *TEMPORAL)


def pytest_generate_tests(metafunc):
    """By default, ``quick`` is each static model, and ``make`` the two with kernels."""
    if "make" in metafunc.fixturenames:
        mark = metafunc.definition.get_closest_marker("estimators")
        usual = list(STATIC) if "quick" in metafunc.fixturenames else ["neat", "cp"]
        metafunc.parametrize("make", mark.args if mark else usual, indirect=True)


@pytest.fixture
def make(request):
    """Build an estimator, seeded."""
    estimator = (STATIC | TEMPORAL)[request.param]
    return partial(estimator, random_state=0, device=request.config.getoption("--device"))


@pytest.fixture
def quick(make):
    """The same, for tests that do not care how good the fit is."""
    return partial(make, rank=3, max_iter=6)


@pytest.fixture(scope="session")
def values():
    """A train and a test tensor of real values."""
    X = datasets.make_low_rank_tensor((20, 18, 16), 3000, 2, bias=1, random_state=0).data
    return split_entries(X, 0.2, random_state=0)


@pytest.fixture(scope="session")
def bibliography():
    return datasets.make_bibliography(240, 1000, 12, 3, random_state=0)


@pytest.fixture(scope="session")
def links(bibliography):
    """A train and a test tensor of links."""
    return split_entries(bibliography.data, 0.1, random_state=0)


@pytest.fixture
def set_threads():
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)


@pytest.fixture(scope="session")
def real():
    """Load a published data set from the cache, or skip."""

    def load(fetch, **options):
        try:
            return fetch(download_if_missing=False, **options)
        except FileNotFoundError:
            pytest.skip(f"the data of {fetch.__name__} are not in $SKTENSOR_NEURAL_DATA")

    return load
