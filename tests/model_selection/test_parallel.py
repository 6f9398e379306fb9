import os
import signal
import subprocess
import sys
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import dask
import joblib
import numpy as np
import psutil
import pytest
from distributed import Client
from numpy.testing import assert_allclose
from sklearn.linear_model import LogisticRegression
from threadpoolctl import threadpool_info

from skinv.datasets import make_spurious_classification
from skinv.metrics import environment_scorer
from skinv.model_selection import EnvironmentSearchCV
from skinv.model_selection._scheduling import run_tasks
from tests.helpers import local_cluster, small


def run(scoring=None, **params):
    """A search whose workers need not load torch."""
    search = EnvironmentSearchCV(
        LogisticRegression(),
        {"C": [0.001, 0.01, 0.1, 1, 10]},
        scoring=scoring or environment_scorer("neg_log_loss"),
        n_iter=5,
        cv=2,
        random_state=0,
        **params,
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
def test_two_processes_train_the_same_networks():
    def search(n_jobs):
        return EnvironmentSearchCV(
            small(),
            scoring=environment_scorer("neg_log_loss"),
            n_iter=2,
            cv=2,
            n_jobs=n_jobs,
            random_state=0,
        ).fit(*make_spurious_classification(600, random_state=0))

    assert_same(search(n_jobs=2), search(n_jobs=1))


THREADS = min(2, joblib.cpu_count())


@pytest.fixture(scope="module")
def dask_client():
    # Dask would drop a copy of the data that is idle for a moment, and fetch it again.
    keep_copies = {"distributed.scheduler.active-memory-manager.start": False}
    with pytest.MonkeyPatch.context() as patch, dask.config.set(keep_copies):
        for name in ("OMP", "MKL", "OPENBLAS"):
            patch.setenv(f"{name}_NUM_THREADS", str(THREADS))
        cluster = local_cluster()
    with cluster, Client(cluster) as client:
        yield client


@pytest.fixture
def on_dask(dask_client):
    dask_client.wait_for_workers(2, timeout=60)
    with joblib.parallel_config(backend="dask"):
        yield dask_client


@pytest.mark.slow
def test_dask_runs_the_fits_with_the_threads_that_the_manual_sets(on_dask):
    def where(*args):
        return {
            "pid": os.getpid(),
            "threads": min(pool["num_threads"] for pool in threadpool_info()),
            "inner_jobs": joblib.effective_n_jobs(None),
        }

    results = run(where, refit=False).cv_results_
    assert set(results["split0_test_pid"]) <= set(on_dask.run(os.getpid).values())
    assert set(results["mean_test_threads"]) == {THREADS}
    # An estimator's own loops don't go back to the cluster.
    assert set(results["mean_test_inner_jobs"]) == {1}


@pytest.mark.slow
def test_dask_sends_the_data_once_and_survives_a_killed_worker(
    on_dask, serial, tmp_path
):
    inner = environment_scorer("neg_log_loss")
    log = tmp_path / "copies"

    class Witness:
        """Travels with the data, notes which copy scored, and may kill its worker."""

        def __init__(self, kill):
            self.kill = kill

        def __call__(self, estimator, X, y, **params):
            # An id could be reused by a later copy, but a fresh name can't.
            name = vars(self).setdefault("name", time.time_ns())
            with log.open("a") as file:
                print(os.getpid(), name, file=file)
            time.sleep(0.3)  # long enough for Dask to share out the fits
            both_have_data = len(set(log.read_text().splitlines())) > 1
            if self.kill and both_have_data:
                try:
                    (tmp_path / "killed").touch(exist_ok=False)
                except FileExistsError:
                    pass
                else:
                    os._exit(1)
            return inner(estimator, X, y, **params)

        def get_metadata_routing(self):
            return inner.get_metadata_routing()

    assert_same(run(Witness(kill=False)), serial)
    copies = set(log.read_text().splitlines())
    copies_by_worker = Counter(int(line.split()[0]) for line in copies)
    assert copies_by_worker == dict.fromkeys(on_dask.run(os.getpid).values(), 1)

    log.unlink()
    assert_same(run(Witness(kill=True)), serial)
    assert (tmp_path / "killed").exists()


@pytest.mark.slow
def test_losing_every_worker_that_has_the_data_ends_the_run(on_dask):
    with pytest.raises(RuntimeError, match="every worker that held the data has died"):
        list(run_tasks(os._exit, [(1,)], n_jobs=-1))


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


def run_until(seconds, function, *tasks):
    deadline = time.time() + seconds
    options = {"n_jobs": 1, "tolerate": TimeoutError, "deadline": deadline}
    return list(run_tasks(function, tasks, **options))


@pytest.mark.skipif(not hasattr(signal, "SIGALRM"), reason="needs an alarm signal")
def test_a_deadline_interrupts_a_task_and_leaves_nothing_behind():
    started = []

    def stubborn(seconds):
        started.append(threading.current_thread())
        try:
            time.sleep(seconds)
        except Exception:
            time.sleep(seconds)
        return seconds

    done, interrupted, never_started = run_until(0.5, stubborn, (0,), (60,), (0,))
    assert done == 0
    assert isinstance(interrupted, TimeoutError)
    assert isinstance(never_started, TimeoutError)
    assert started == [threading.main_thread()] * 2

    assert run_until(np.inf, pow, (2, 3)) == [8]
    assert signal.getsignal(signal.SIGALRM) == signal.SIG_DFL
    assert signal.getitimer(signal.ITIMER_REAL) == (0, 0)


def test_outside_the_main_thread_a_deadline_only_keeps_tasks_from_starting():
    with ThreadPoolExecutor(1) as pool:
        finished, late = pool.submit(run_until, 0.3, time.sleep, (0.4,), (0,)).result()
    assert finished is None
    assert isinstance(late, TimeoutError)


@pytest.mark.skipif(not hasattr(signal, "SIGALRM"), reason="needs an alarm signal")
def test_a_deadline_leaves_the_programs_own_alarm_alone():
    handler = partial(print, "the program's own")
    previous = signal.signal(signal.SIGALRM, handler)
    try:
        assert run_until(60, signal.getsignal, (signal.SIGALRM,)) == [handler]
        assert signal.getsignal(signal.SIGALRM) is handler
    finally:
        signal.signal(signal.SIGALRM, previous)


@pytest.mark.slow
def test_a_backend_that_returns_no_generator():
    with joblib.parallel_config("multiprocessing"):
        assert list(run_tasks(pow, [(2, 3), (3, 2)], n_jobs=2)) == [8, 9]
