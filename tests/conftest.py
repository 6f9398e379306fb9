"""Settings and fixtures that all tests share."""

import gc
import os
import socket

import pandas as pd
import pytest
import torch
from hypothesis import settings
from sklearn import config_context
from threadpoolctl import threadpool_limits

from skinv.datasets import (
    fetch_heart_disease,
    fetch_mnist,
    make_spurious_classification,
)

# With torch and thousands of tests in memory, frequent collections take a long time.
gc.set_threshold(100_000, 20, 100)

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=30
)
settings.load_profile("seeded")

if "PYTEST_XDIST_WORKER" in os.environ:  # the workers already fill the cores
    torch.set_num_threads(1)
    threadpool_limits(1)


def pytest_collection_modifyitems(items):
    """Start with the longest tests, so that no worker is left alone with them."""
    longest = ("test_docs.py", "test_reproduce.py")
    items.sort(key=lambda item: item.path.name not in longest)


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")
    if item.get_closest_marker("pandas3") and int(pd.__version__.split(".")[0]) < 3:
        pytest.skip("opens a pickled frame, which an older pandas can't")


@pytest.fixture(scope="session", autouse=True)
def no_mirrors():
    """Replace the real mirrors by a port of our own that refuses."""
    with socket.socket() as closed, pytest.MonkeyPatch.context() as patch:
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}/"
        patch.setattr("skinv.datasets._mnist._MIRRORS", (url,))
        patch.setattr("skinv.datasets._heart._ARCHIVE", url)
        patch.setenv("no_proxy", "127.0.0.1")
        yield


@pytest.fixture
def table():
    """X, y and groups, with more rows than a kernel tile's 256 columns.

    X is float32, but is small enough for an MLP to train on it in float64.
    """
    X, y, groups = make_spurious_classification(300, random_state=0)
    return X.astype("float32"), y, groups


@pytest.fixture
def float32_table():
    """Like `table`, but large enough for an MLP to train on it in float32."""
    X, y, groups = make_spurious_classification(900, random_state=0)
    return X.astype("float32"), y, groups


@pytest.fixture
def routing():
    with config_context(enable_metadata_routing=True):
        yield


@pytest.fixture(scope="session")
def mnist():
    try:
        return fetch_mnist(download_if_missing=False)
    except FileNotFoundError:
        pytest.skip("needs MNIST: point SKINV_DATA at a folder that holds mnist/")


@pytest.fixture
def heart():
    try:
        return fetch_heart_disease(download_if_missing=False)
    except FileNotFoundError:
        pytest.skip("needs UCI Heart Disease: point SKINV_DATA at a folder with heart/")
