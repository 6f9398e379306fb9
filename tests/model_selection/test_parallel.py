import os
from collections import Counter

import joblib
import numpy as np
import pytest
from distributed import Client
from numpy.testing import assert_allclose

from skinv.datasets import make_spurious_classification
from skinv.metrics import environment_scorer
from skinv.model_selection import EnvironmentSearchCV
from tests.helpers import local_cluster, small


def run(scoring=None, **params):
    scoring = scoring or environment_scorer("neg_log_loss")
    search = EnvironmentSearchCV(
        small(), scoring=scoring, n_iter=5, cv=2, random_state=0, **params
    )
    return search.fit(*make_spurious_classification(600, random_state=0))


def assert_same(search, serial):
    assert search.best_params_ == serial.best_params_
    assert_allclose(
        search.cv_results_["mean_test_score"],
        serial.cv_results_["mean_test_score"],
        rtol=1e-6,
    )


@pytest.fixture(scope="module")
def serial():
    return run()


def test_two_processes(serial):
    assert_same(run(n_jobs=2), serial)


def test_dask_sends_the_data_once_and_survives_a_killed_worker(serial, tmp_path):
    inner = environment_scorer("neg_log_loss")

    class Witness:
        """Travels with the data, notes which copy scored, and may kill its worker."""

        def __init__(self, kill):
            self.kill = kill

        def __call__(self, estimator, X, y, **params):
            with (tmp_path / "copies").open("a") as file:
                print(os.getpid(), id(self), file=file)
            if self.kill and len((tmp_path / "copies").read_text().splitlines()) > 13:
                try:
                    (tmp_path / "killed").touch(exist_ok=False)
                except FileExistsError:
                    pass
                else:
                    os._exit(1)
            return inner(estimator, X, y, **params)

        def get_metadata_routing(self):
            return inner.get_metadata_routing()

    with (
        local_cluster() as cluster,
        Client(cluster),
        joblib.parallel_config(backend="dask"),
    ):
        assert_same(run(Witness(kill=False)), serial)
        copies = set((tmp_path / "copies").read_text().splitlines())
        per_worker = Counter(line.split()[0] for line in copies)
        assert str(os.getpid()) not in per_worker
        assert np.max(list(per_worker.values())) == 1

        assert_same(run(Witness(kill=True)), serial)
        assert (tmp_path / "killed").exists()
