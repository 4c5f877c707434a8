"""Writing results without ever replacing a file that the user made or changed."""

import csv
import hashlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TextIO

from cropsweep.datasets import memo
from cropsweep.disk import explained
from cropsweep.errors import InputError
from cropsweep.spreadsheets import guard, unguard
from cropsweep.storage import Location
from cropsweep.tabular import Row


def is_replaceable(place: Location) -> bool:
    """Whether the file is absent, empty, or unchanged since cropsweep wrote it."""
    if not place.size():
        return True
    written = None
    with suppress(InputError, OSError):  # predicting needs no cache
        [written] = memo.recall([_key(place)])
    if written is None and not place.name.lower().endswith(".csv"):
        return False
    with on_disk(place) as file, explained(file):
        if written and written == _digest(file):
            return True
        # On S3, a file that differs from this machine's record may be another machine's result.
        return (place.is_remote or not written) and _holds_only_predictions(file)


@contextmanager
def on_disk(place: Location) -> Iterator[Path]:
    """A file on S3 is fetched for the length of the block."""
    if not place.is_remote:
        yield place.path
        return
    with TemporaryDirectory() as scratch:
        (copy := Path(scratch, place.name)).write_bytes(place.read_bytes())
        yield copy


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


def _holds_only_predictions(file: Path) -> bool:
    """For a table that this machine may not have written. A corrected label no longer fits its confidence.

    Only a classifier's columns count: `image,value` could as well be a user's measurements.
    """
    with file.open(encoding="utf-8", newline="") as stream, suppress(csv.Error, ValueError):
        rows = csv.reader(stream)
        header = next(rows)
        shares = header[3:]
        if header[:3] == ["image", "label", "confidence"] and {name[:2] for name in shares} == {"p_"}:
            return all(
                len(row) == len(header) and row[2] == row[header.index(f"p_{unguard(row[1])}")]
                for row in rows
            )
    return False


def _key(place: Location) -> str:
    return f"written/{hashlib.sha256(place.uri.encode(errors='backslashreplace')).hexdigest()}"


def _digest(path: Path) -> bytes:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").digest()
