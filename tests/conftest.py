import os
from functools import partial

import pytest
import torch

from sktensor_neural import CPDecomposer, NeATDecomposer, datasets
from sktensor_neural.model_selection import split_entries

if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"


@pytest.fixture(params=[NeATDecomposer, CPDecomposer], ids=["neat", "cp"])
def make(request):
    """Build each estimator, seeded."""
    return partial(request.param, random_state=0)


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
