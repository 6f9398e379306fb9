"""Hold back skinv's own warnings, in one thread alone.

``warnings.catch_warnings`` swaps the filters of the whole process. Where two threads
overlap in it, the second puts back the first one's filter, which then stays for good.
So no path that prediction takes may use it.
"""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_IS_QUIET = ContextVar("is_quiet", default=False)


@contextmanager
def quietly() -> Iterator[None]:
    """Hold back what `warn` is given meanwhile."""
    token = _IS_QUIET.set(True)
    try:
        yield
    finally:
        _IS_QUIET.reset(token)


def warn(
    message: str, category: type[Warning] = UserWarning, stacklevel: int = 1
) -> None:
    if not _IS_QUIET.get():
        warnings.warn(message, category, stacklevel=stacklevel + 1)
