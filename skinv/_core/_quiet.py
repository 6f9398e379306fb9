"""A thread-safe way to silence skinv's own warnings.

``warnings.catch_warnings`` swaps the filters of the whole process. If two threads
overlap in it, the one that leaves last restores the other's temporary filters, which
then remain for good. A server predicts from many threads, so code that runs during
prediction issues its warnings with `warn`, and silences them with `quietly`.
"""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_IS_QUIET = ContextVar("is_quiet", default=False)


@contextmanager
def quietly() -> Iterator[None]:
    """Silence `warn` within the block, in this thread only."""
    token = _IS_QUIET.set(True)
    try:
        yield
    finally:
        _IS_QUIET.reset(token)


def warn(
    message: str, category: type[Warning] = UserWarning, stacklevel: int = 1
) -> None:
    """Call ``warnings.warn``, unless this runs inside `quietly`."""
    if not _IS_QUIET.get():
        warnings.warn(message, category, stacklevel=stacklevel + 1)
