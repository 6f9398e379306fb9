"""The encoders' cache of embeddings on disk, behind their `cache` parameter.

The cache is an SQLite database, so several processes can share it, and a killed run
leaves no half-written entry.
"""

import hashlib
import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np

from .._core._types import Floats32

# How long to wait for another process's write. SQLite's default of 5 seconds is short
# for a hyperparameter search with many workers, where a timeout would make a fit fail.
_LOCK_TIMEOUT_SECONDS = 600
_STORED_DTYPE = "<f4"  # little-endian, so that the file suits any machine
_SCHEMA = "CREATE TABLE IF NOT EXISTS vectors (key BLOB PRIMARY KEY, vector BLOB)"


class Cache:
    """Embeddings, each under a hash of its row's content and of the `namespace`.

    The namespace names the model and its settings, so that models can share a file.
    """

    def __init__(self, connection: sqlite3.Connection, namespace: str):
        self._connection = connection
        self._prefix = hashlib.sha256(namespace.encode()).digest()

    def key(self, content: bytes) -> bytes:
        """Return the key of a row, given the bytes of its text or image."""
        return hashlib.sha256(self._prefix + content).digest()

    def get(self, key: bytes) -> Floats32 | None:
        """Return the embedding under this key, or None if there is none."""
        query = "SELECT vector FROM vectors WHERE key = ?"
        row = self._connection.execute(query, [key]).fetchone()
        if row is None:
            return None
        return np.frombuffer(row[0], _STORED_DTYPE)

    def put(self, keys: list[bytes], vectors: Floats32) -> None:
        """Store one row of `vectors` under each key, in a single transaction."""
        blobs = [vector.astype(_STORED_DTYPE).tobytes() for vector in vectors]
        with self._connection:
            self._connection.executemany(
                "REPLACE INTO vectors VALUES (?, ?)", zip(keys, blobs, strict=True)
            )


@contextmanager
def open_cache(
    folder: str | os.PathLike[str] | None, namespace: str
) -> Iterator[Cache | None]:
    """Open the cache in a folder, creating it if need be.

    If `folder` is None, caching is off, and the context manager yields None.
    """
    if folder is None:
        yield None
        return
    path = Path(folder).expanduser() / "embeddings.sqlite"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with closing(sqlite3.connect(path, _LOCK_TIMEOUT_SECONDS)) as connection:
            connection.execute(_SCHEMA)
            yield Cache(connection, namespace)
    except (sqlite3.DatabaseError, FileExistsError) as error:
        raise OSError(
            f"The cache {path} can't be used: {error}. Delete it if it is damaged, or "
            "set cache to another folder."
        ) from error
