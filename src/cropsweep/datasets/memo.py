"""What has been worked out about image files, kept between runs."""

import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager

from cropsweep.errors import InputError
from cropsweep.storage import cache_folder


def recall(keys: Iterable[str]) -> list[bytes | None]:
    """The value kept under each key, or None."""
    with _database() as database:
        rows = (database.execute("SELECT value FROM memo WHERE key = ?", (key,)).fetchone() for key in keys)
        return [row[0] if row else None for row in rows]


def remember(entries: dict[str, bytes]) -> None:
    """Keep all the entries or, if interrupted, none."""
    with _database() as database:
        database.executemany("REPLACE INTO memo VALUES (?, ?)", entries.items())


@contextmanager
def _database() -> Iterator[sqlite3.Connection]:
    path = cache_folder() / "images-1.sqlite"
    try:
        with closing(sqlite3.connect(path, timeout=120)) as database, database:
            database.execute("PRAGMA page_size = 16384")  # a signature fills five pages of the usual size
            database.execute("CREATE TABLE IF NOT EXISTS memo (key TEXT PRIMARY KEY, value BLOB)")
            yield database
    except sqlite3.DatabaseError as error:
        raise InputError(
            f"The cache {path} cannot be used: {error}. Check the free disk space, delete the file "
            "(it will be made again), or set CROPSWEEP_CACHE to another folder."
        ) from error
