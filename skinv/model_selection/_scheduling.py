"""Run many fits on joblib's current backend."""

import os
import sys
import threading
import time
import warnings
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import AbstractContextManager, suppress
from functools import cache, partial
from typing import Any

import psutil
from joblib.externals.loky import process_executor
from joblib.parallel import get_active_backend, parallel_config
from sklearn import config_context, get_config
from sklearn.utils.parallel import Parallel, delayed
from threadpoolctl import ThreadpoolController
from tqdm.auto import tqdm

from ..exceptions import DivergenceError

_Errors = type[Exception] | tuple[type[Exception], ...]
_SECONDS_WITHOUT_WORKERS = 60
_thread_pools = cache(ThreadpoolController)  # finding them takes milliseconds


def run_tasks(
    function: Callable[..., Any],
    tasks: Sequence[tuple[Any, ...]],
    *,
    n_jobs: int | None,
    verbose: bool = False,
    pre_dispatch: int | str = "2*n_jobs",
    tolerate: _Errors = DivergenceError,
    deadline: float | None = None,
    one_thread: bool = False,
) -> Iterator[Any]:
    """Yield ``function(*task)`` for each task, in order.

    An error that is to be tolerated is yielded in place of the result, and any other
    stops the run. Bind the data to `function`, which Dask sends to each worker once.
    A task that is not done at the `deadline`, by ``time.time()``, raises TimeoutError.
    """
    if deadline is not None:
        function = partial(_before, deadline, function)
    if one_thread:
        function = partial(_on_one_thread, function)
    function = partial(_attempt, function, tolerate)
    backend, _ = get_active_backend()
    if hasattr(backend, "client"):
        results = _run_on_dask(backend, function, tasks)
    else:
        results = Parallel(
            n_jobs=n_jobs,
            pre_dispatch=pre_dispatch,
            batch_size=1,
            return_as="generator" if backend.supports_return_generator else "list",
            initializer=_set_up_worker,
            initargs=(os.getpid(),),
        )(delayed(function)(*task) for task in tasks)
    with tqdm(total=len(tasks), unit="fit", disable=not verbose) as bar:
        for result in results:
            bar.update()
            yield result


def _attempt(function: Callable[..., Any], tolerate: _Errors, *task: Any) -> Any:
    try:
        return function(*task)
    except tolerate as error:
        return error


def one_blas_thread() -> AbstractContextManager[Any]:
    """Limit BLAS within a block, so that sums round alike however many jobs run."""
    return _thread_pools().limit(limits=1, user_api="blas")


def _on_one_thread(function: Callable[..., Any], *task: Any) -> Any:
    with one_blas_thread():
        return function(*task)


def _before(deadline: float, function: Callable[..., Any], *task: Any) -> Any:
    """Run the task in a thread that can be left behind: no fit can be told to stop."""
    outcome: Future[Any] = Future()
    config = get_config()

    def stop_if_unwanted(*event: Any) -> None:
        if is_unwanted:
            raise SystemExit

    def work() -> None:
        with suppress(SystemExit), config_context(**config):
            sys.setprofile(stop_if_unwanted)  # it runs before each call in this thread
            try:
                outcome.set_result(function(*task))
            except (Exception, KeyboardInterrupt) as error:
                outcome.set_exception(error)

    thread, is_unwanted = threading.Thread(target=work, daemon=True), False
    try:
        if time.time() < deadline:
            thread.start()
            thread.join(deadline - time.time())
        if not outcome.done():
            raise TimeoutError("Not done within time_limit.")
        return outcome.result()
    finally:
        is_unwanted = not outcome.done()
        if thread.is_alive():
            thread.join(0.05)


def _set_up_worker(parent: int) -> None:
    """End this worker once its parent is killed, but not for growing as CUDA's do."""
    # joblib takes 300 MB more than after the first task for a leak, and starts anew.
    process_executor._MAX_MEMORY_LEAK_SIZE = 4 * 10**9

    def watch() -> None:
        while psutil.pid_exists(parent) and os.getppid() == first:
            time.sleep(1)
        os._exit(1)

    first = os.getppid()
    threading.Thread(target=watch, daemon=True).start()


def _run_on_dask(
    backend: Any, function: Callable[..., Any], tasks: Sequence[tuple[Any, ...]]
) -> Iterator[Any]:
    """Go to the client: joblib shuns a lone worker, and waits for ever on dead ones."""
    from distributed import KilledWorker, wait

    client = backend.client
    # Scattered data is lost with the workers that hold it. A task's result is not:
    # the scheduler keeps the task, and runs it again.
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        shared = client.submit(partial, function, pure=False)
    submit = partial(client.submit, pure=False, **backend.submit_kwargs)
    futures = deque(submit(partial(_on_worker, get_config(), t), shared) for t in tasks)
    patience = max(_SECONDS_WITHOUT_WORKERS, backend.wait_for_workers_timeout or 0)
    try:
        while futures:
            with backend.retrieval_context():
                try:
                    wait(futures[0], timeout=5)
                except TimeoutError:
                    client.wait_for_workers(1, timeout=patience)
            if futures[0].done():
                yield futures.popleft().result()
    except KilledWorker as error:
        raise RuntimeError(
            "A fit keeps killing its Dask worker, most often by running out of memory. "
            "Give the workers more, or make the model or its batches smaller."
        ) from error
    finally:
        client.cancel([*futures, shared])


def _on_worker(
    config: dict[str, Any], task: tuple[Any, ...], function: Callable[..., Any]
) -> Any:
    # A Dask worker can't start processes, so an estimator's own n_jobs means threads.
    with config_context(**config), parallel_config(backend="threading"):
        return function(*task)
