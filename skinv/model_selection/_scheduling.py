"""Run many fits on joblib's current backend: in turn, in processes, or on Dask.

`run_tasks` adds what joblib lacks: a progress bar, errors that are returned rather
than raised, a deadline, and data that travel to each Dask worker only once. The
search, the cross-validation in ``_held_out.py``, the automatic estimators and the
reproduction of the paper all run their fits through `run_tasks`. A *task* here is one
call of a function, usually one fit.
"""

import os
import signal
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass
from functools import cache, partial
from types import FrameType
from typing import Any, TypeVar

import psutil
from joblib.parallel import get_active_backend, parallel_config
from sklearn.utils.parallel import Parallel, delayed
from threadpoolctl import ThreadpoolController
from tqdm.auto import tqdm

from ..exceptions import DivergenceError

_Errors = type[Exception] | tuple[type[Exception], ...]
_Result = TypeVar("_Result")

# Finding the thread pools takes milliseconds, as long as a small fit does, so the
# result is cached.
_thread_pools = cache(ThreadpoolController)
# About four months. Timers overflow at about 3 years on some systems.
_MAX_TIMER_SECONDS = 1e7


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

    Parameters
    ----------
    function : callable
        Bind the data to the function, with ``partial`` or as a method. Dask sends the
        function to each worker once, whereas a task's own arguments travel with that
        task.
    tasks : sequence of tuple
        The arguments of each call.
    n_jobs, pre_dispatch
        As in ``joblib.Parallel``.
    verbose : bool
        Show a progress bar.
    tolerate : exception class or tuple of them
        An error of such a class is yielded in place of the result. Any other error ends
        the run. The default is the error of a network whose training diverges.
    deadline : float or None
        A value of ``time.time()``. A task that would start later, or that is
        interrupted then (see `_call_before`), fails with ``TimeoutError``.
    one_thread : bool
        Limit BLAS to one thread in each task.
    """
    job = _Job(function, tolerate, deadline, one_thread, threading.get_native_id())
    backend, _ = get_active_backend()
    parallel = Parallel(
        n_jobs=n_jobs,
        pre_dispatch=pre_dispatch,
        batch_size=1,
        # A generator lets the bar advance, but "multiprocessing" can't return one.
        return_as="generator" if backend.supports_return_generator else "list",
        initializer=_exit_with_parent,
        initargs=(os.getpid(),),
    )
    # The job is passed as an argument, because joblib sends data to Dask once for all
    # tasks only if the data are an argument.
    calls = (delayed(_run_task)(job, task) for task in tasks)
    try:
        with tqdm(total=len(tasks), unit="fit", disable=not verbose) as bar:
            for result in parallel(calls):
                bar.update()
                yield result
    except CancelledError as error:
        raise RuntimeError(
            "The cluster cancelled the fits, as Dask does once every worker that held "
            "the data has died. The usual cause is a lack of memory: give the workers "
            "more, or make the model or its batches smaller."
        ) from error


def one_blas_thread() -> AbstractContextManager[Any]:
    """Limit BLAS to one thread, so that rounding does not depend on n_jobs."""
    return _thread_pools().limit(limits=1, user_api="blas")


@dataclass
class _Job:
    """The arguments of one call of `run_tasks`, which all of its tasks share."""

    function: Callable[..., Any]
    tolerate: _Errors
    deadline: float | None
    one_thread: bool
    calling_thread: int  # the system's id of the thread that called `run_tasks`

    def __sizeof__(self) -> int:
        # joblib sends a large argument to the Dask cluster once, and sends a small
        # argument anew with each task. Python's default size leaves out the data behind
        # `function`, so report a nominal megabyte. joblib counts that as large. Dask
        # still counts it as cheap to copy, and so leaves no worker idle to avoid a
        # copy.
        return 2**20


def _run_task(job: _Job, task: tuple[Any, ...]) -> Any:
    """Return the task's result, or the error if the job tolerates it."""
    call = partial(job.function, *task)
    with ExitStack() as stack:
        if threading.get_native_id() != job.calling_thread:
            # This is a worker. On Dask, every parallel loop inside the estimator would
            # otherwise be sent back to the cluster, together with the loop's data.
            stack.enter_context(parallel_config(backend="threading"))
        if job.one_thread:
            stack.enter_context(one_blas_thread())
        try:
            if job.deadline is None:
                return call()
            return _call_before(job.deadline, call)
        except job.tolerate as error:
            return error


class _TimeIsUp(BaseException):
    """Interrupts a fit. Like Ctrl-C, it is not caught by ``except Exception``."""


def _call_before(deadline: float, call: Callable[[], _Result]) -> _Result:
    """Return ``call()``, or raise ``TimeoutError`` at the deadline.

    An alarm signal interrupts the call as Ctrl-C would, so compiled code runs on until
    it returns to Python. Where no alarm can be set, a call that has started in time
    runs to its end.
    """
    message = "Not done within time_limit."
    seconds_left = deadline - time.time()
    if seconds_left <= 0:
        raise TimeoutError(message)
    if not _can_set_alarm():
        return call()

    signal.signal(signal.SIGALRM, _interrupt)
    try:
        try:
            signal.setitimer(signal.ITIMER_REAL, min(seconds_left, _MAX_TIMER_SECONDS))
            return call()
        finally:
            # A time of 0 cancels the alarm. The alarm may still ring just before that,
            # which is why the outer block catches `_TimeIsUp`.
            signal.setitimer(signal.ITIMER_REAL, 0)
    except _TimeIsUp:
        raise TimeoutError(message) from None
    finally:
        signal.signal(signal.SIGALRM, signal.SIG_DFL)


def _can_set_alarm() -> bool:
    """Return whether an alarm signal would work here, and disturb no other alarm."""
    if not hasattr(signal, "SIGALRM"):  # Windows
        return False
    # Python handles signals in the main thread only. joblib's processes run their
    # tasks there, and Dask's workers don't.
    if threading.current_thread() is not threading.main_thread():
        return False
    # A process has one alarm, which the user's program may be using.
    has_handler = signal.getsignal(signal.SIGALRM) != signal.SIG_DFL
    seconds_to_alarm, _ = signal.getitimer(signal.ITIMER_REAL)
    return not has_handler and seconds_to_alarm == 0


def _interrupt(signal_number: int, frame: FrameType | None) -> None:
    raise _TimeIsUp


def _exit_with_parent(caller_pid: int) -> None:
    """Make this worker process exit once the process that it works for is gone.

    A process that is killed can't shut down its workers, whose fits would run on.
    """
    first_parent_pid = os.getppid()

    def watch() -> None:
        # On Unix an orphan gets a new parent. Windows keeps the dead parent's id.
        while psutil.pid_exists(caller_pid) and os.getppid() == first_parent_pid:
            time.sleep(1)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
