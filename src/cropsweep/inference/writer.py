"""Writing results without ever replacing a file that the user made or changed."""

import csv
import hashlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TextIO

from cropsweep.datasets import memo
from cropsweep.errors import InputError
from cropsweep.spreadsheets import guard
from cropsweep.storage import Location
from cropsweep.tabular import Row


def is_replaceable(place: Location) -> bool:
    """Whether the file is absent, or still exactly as it was written from this machine."""
    if not place.is_file():
        return True
    [written] = memo.recall([_key(place)])
    if written is None or not place.is_remote:
        return written is not None and written == _digest(place.path)
    with TemporaryDirectory() as scratch:
        place.download(Path(scratch, "copy"))
        return written == _digest(Path(scratch, "copy"))


def check_free(places: Iterable[Location], overwrite: bool) -> None:
    """Called before the work, so that none of it is lost to a refusal."""
    for place in places:
        if not place.is_remote and place.path.is_dir():
            raise InputError(f"{place} is a folder. Give a file's name.")
        if not (overwrite or is_replaceable(place)):
            raise InputError(
                f"{place} exists, and cropsweep did not write it here or it has been changed since. "
                "Choose another name, or pass --overwrite."
            )


@contextmanager
def writing(place: Location) -> Iterator[Path]:
    with place.writing() as scratch:
        yield scratch
        digest = _digest(scratch)
    with suppress(InputError, OSError):  # without a cache, the file counts as the user's from now on
        memo.remember({_key(place): digest})


def write_bytes(place: Location, content: bytes) -> None:
    with writing(place) as scratch:
        scratch.write_bytes(content)


@contextmanager
def writing_text(place: Location) -> Iterator[TextIO]:
    # A file's name need not be valid UTF-8.
    with (
        writing(place) as scratch,
        scratch.open("w", encoding="utf-8", errors="backslashreplace", newline="") as stream,
    ):
        yield stream


class CsvRows:
    """Writes rows as they come. The first one gives the header."""

    def __init__(self, stream: TextIO) -> None:
        self._writer, self._started = csv.writer(stream, lineterminator="\n"), False

    def add(self, rows: Iterable[Row]) -> None:
        for row in rows:
            if not self._started:
                self._started = True
                self._writer.writerow(map(guard, row))
            self._writer.writerow(map(guard, row.values()))


def _key(place: Location) -> str:
    return f"written/{hashlib.sha256(place.uri.encode(errors='backslashreplace')).hexdigest()}"


def _digest(path: Path) -> bytes:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").digest()
