"""Embeddings on disk, which processes can share and a killed run leaves whole."""

import hashlib
import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np

from .._core._types import Floats32

_PATIENCE_SECONDS = 600


class Cache:
    """Stores a vector by the hash of its row's content and of what embedded it."""

    def __init__(self, connection: sqlite3.Connection, embedder: str):
        self._connection = connection
        self._prefix = hashlib.sha256(embedder.encode()).digest()
        connection.execute(
            "CREATE TABLE IF NOT EXISTS vectors (key BLOB PRIMARY KEY, vector BLOB)"
        )

    def key(self, content: bytes) -> bytes:
        return hashlib.sha256(self._prefix + content).digest()

    def get(self, key: bytes) -> Floats32 | None:
        query = "SELECT vector FROM vectors WHERE key = ?"
        row = self._connection.execute(query, [key]).fetchone()
        return row and np.frombuffer(row[0], "<f4")

    def put(self, keys: list[bytes], vectors: Floats32) -> None:
        rows = zip(
            keys, (each.astype("<f4").tobytes() for each in vectors), strict=True
        )
        with self._connection:
            self._connection.executemany("REPLACE INTO vectors VALUES (?, ?)", rows)


@contextmanager
def open_cache(
    folder: str | os.PathLike[str] | None, embedder: str
) -> Iterator[Cache | None]:
    if folder is None:
        yield None
        return
    path = Path(folder).expanduser() / "embeddings.sqlite"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with closing(sqlite3.connect(path, _PATIENCE_SECONDS)) as connection:
            yield Cache(connection, embedder)
    except (sqlite3.DatabaseError, FileExistsError) as error:
        raise OSError(
            f"The cache {path} can't be used: {error}. Delete it if it is damaged, or "
            "set cache to another folder."
        ) from error
