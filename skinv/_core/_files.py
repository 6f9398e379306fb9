"""Write a file whole or not at all."""

import errno
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


def destination(path: Path) -> Path:
    """Return the file that writing to `path` changes, behind any links and ".."."""
    return Path(os.path.realpath(path))


@contextmanager
def atomically(path: Path) -> Iterator[Path]:
    """Yield a scratch path, which becomes `path` only once it is written whole.

    A file that is replaced keeps its permissions, and a link keeps pointing to it.
    """
    path = destination(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{uuid.uuid4().hex}.part")
    try:
        if replaces := path.exists():
            scratch.touch(0o600)  # it may be private, also while it is written
        yield scratch
        with scratch.open("ab") as file:
            os.fsync(file.fileno())
        if replaces:
            shutil.copymode(path, scratch)
        scratch.replace(path)
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise OSError(error.errno, os.strerror(error.errno), str(path)) from error
        raise
    finally:
        scratch.unlink(missing_ok=True)
