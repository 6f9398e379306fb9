import os
import subprocess
import sys
import time
from collections import Counter

import dask
import joblib
import numpy as np
import psutil
import pytest
from distributed import Client
from joblib.externals.loky import get_reusable_executor
from numpy.testing import assert_allclose
from sklearn.dummy import DummyClassifier
from threadpoolctl import threadpool_info

from skinv.datasets import make_spurious_classification
from skinv.metrics import environment_scorer
from skinv.model_selection import EnvironmentSearchCV
from skinv.model_selection._scheduling import run_tasks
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


@pytest.mark.slow
def test_two_processes(serial):
    assert_same(run(n_jobs=2), serial)


@pytest.mark.slow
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
        # It would drop an idle copy of the data, to be fetched again.
        dask.config.set({"distributed.scheduler.active-memory-manager.start": False}),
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


def run_plain(scoring, **params):
    """A search whose workers need not load torch."""
    search = EnvironmentSearchCV(
        DummyClassifier(), {}, scoring=scoring, n_iter=1, cv=2, **params
    )
    return search.fit(*make_spurious_classification(60, random_state=0))


@pytest.mark.slow
def test_a_lone_dask_worker_runs_the_fits_with_the_threads_that_the_manual_sets(
    monkeypatch,
):
    def where(*args):
        threads = {pool["num_threads"] for pool in threadpool_info()}
        return {"pid": os.getpid(), "threads": min(threads)}

    threads = min(2, joblib.cpu_count())
    for name in ("OMP", "MKL", "OPENBLAS"):
        monkeypatch.setenv(f"{name}_NUM_THREADS", str(threads))
    with (
        local_cluster(1) as cluster,
        Client(cluster) as client,
        joblib.parallel_config(backend="dask"),
    ):
        results = run_plain(where, refit=False).cv_results_
        assert results["mean_test_pid"] == list(client.run(os.getpid).values())
        assert results["mean_test_threads"] == [threads]


@pytest.mark.slow
def test_a_fit_that_keeps_killing_its_worker_ends_the_search():
    with (
        dask.config.set({"distributed.scheduler.allowed-failures": 1}),
        local_cluster(1) as cluster,
        Client(cluster),
        joblib.parallel_config(backend="dask"),
        pytest.raises(RuntimeError, match="keeps killing its Dask worker"),
    ):
        run_plain(lambda *args: os._exit(1))


@pytest.mark.slow
def test_workers_end_with_a_search_that_is_killed():
    script = """
import os, time, skinv
from sklearn.dummy import DummyClassifier

def stall(*args):
    os.write(1, b"%d\\n" % os.getpid())
    time.sleep(100)

skinv.model_selection.EnvironmentSearchCV(
    DummyClassifier(), {}, scoring=stall, n_iter=1, cv=2, n_jobs=2
).fit(*skinv.datasets.make_spurious_classification(60))
"""
    with subprocess.Popen(
        [sys.executable, "-c", script], stdout=subprocess.PIPE
    ) as search:
        workers = [psutil.Process(int(search.stdout.readline())) for _ in range(2)]
        search.kill()
    for worker in psutil.wait_procs(workers, timeout=5)[1]:
        assert worker.status() == psutil.STATUS_ZOMBIE


def test_callbacks_hear_of_every_fit():
    pytest.importorskip("sklearn.callback")
    heard = []

    class Listener:
        def setup(self, estimator, context):
            heard.append("setup")

        def teardown(self, estimator, context):
            heard.append("teardown")

        def on_fit_task_begin(self, estimator, context):
            pass

        def on_fit_task_end(self, estimator, context):
            heard.append(context.task_name)

    search = EnvironmentSearchCV(small(), scoring="accuracy", n_iter=2, cv=2)
    search.set_callbacks(Listener()).fit(*make_spurious_classification(60))
    assert heard.count("candidate-split-evaluation") == 4
    assert heard[-3:] == ["refit-with-best-params", "fit", "teardown"]


@pytest.mark.slow
def test_a_worker_that_grows_as_under_cuda_is_kept():
    def grow(step):
        if step > 1 and not hasattr(np, "ballast"):
            np.ballast = np.ones(45_000_000)
        time.sleep(0.6)
        return os.getpid()

    assert len(set(run_tasks(grow, [(i,) for i in range(10)], n_jobs=2))) == 2
    get_reusable_executor().shutdown()


def test_a_backend_that_returns_no_generator():
    with joblib.parallel_config("multiprocessing"):
        assert list(run_tasks(pow, [(2, 3), (3, 2)], n_jobs=2)) == [8, 9]
