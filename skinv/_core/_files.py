"""Atomic writes: a file is written whole or not at all.

Models, reports, tables and downloads are all written this way, so that a crash or a
full disk never leaves half a file in the place of a good one.
"""

import errno
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


def destination(path: Path) -> Path:
    """Return the file that writing to `path` changes, resolving symlinks and ".."."""
    return Path(os.path.realpath(path))


@contextmanager
def atomically(path: Path) -> Iterator[Path]:
    """Yield a scratch path, which becomes `path` only once it is written whole.

    A file that is replaced keeps its permissions, and a symlink keeps pointing to it.
    """
    path = destination(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    # In the same folder, since a rename is atomic only within one file system.
    scratch = path.with_name(f".{uuid.uuid4().hex}.part")
    try:
        is_replacing = path.exists()
        if is_replacing:
            # The old file may be private, so let nobody else read the new one yet.
            scratch.touch(0o600)
        yield scratch
        # The data must be on the disk before the rename, in case the power fails.
        with scratch.open("ab") as file:
            os.fsync(file.fileno())
        if is_replacing:
            shutil.copymode(path, scratch)
        scratch.replace(path)
    except OSError as error:
        # The system reports a lack of space without a file's name, or with the scratch
        # file's name. Name the file that the user asked for instead.
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise OSError(error.errno, os.strerror(error.errno), str(path)) from error
        raise
    finally:
        scratch.unlink(missing_ok=True)
