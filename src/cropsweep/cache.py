"""Keeping the cache within its limit: the least recently used goes first, and nothing in use goes."""

from __future__ import annotations

import math
import os
import shutil
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path

from filelock import FileLock, Timeout

from cropsweep.errors import InputError
from cropsweep.storage import Location, cache_folder

DEFAULT_GB = 200
# Each file or folder directly inside one of these is an entry, kept or removed as a whole.
_KINDS = ("packs", "sources", "archives", "weights", "outgoing")
_ABANDONED_SECONDS = 24 * 3600


class _Holder:
    """A list of entries in use. It counts while its lock is held, and so no longer than its process."""

    def __init__(self) -> None:
        self._list: Path | None = None

    def add(self, entry: Path) -> None:
        folder = cache_folder("in-use")
        if not (self._list and self._list.parent == folder and self._list.exists()):
            self.release()
            self._list = folder / f"{uuid.uuid4().hex}.txt"
            self._lock = FileLock(self._list.with_suffix(".lock"), thread_local=False)
            self._lock.acquire()
        with self._list.open("a") as file:
            print(_label(entry), file=file)

    def release(self) -> None:
        if self._list:
            self._lock.release()
            _forget(self._list)


_holder = ContextVar("holder", default=_Holder())  # noqa: B039 (one for the whole process, on purpose)


@contextmanager
def holding() -> Iterator[None]:
    """What `hold` is given in this block is let go at its end, instead of when the process ends."""
    before = _holder.set(_Holder())
    try:
        yield
    finally:
        _holder.get().release()
        _holder.reset(before)


def hold(entry: Path) -> Path:
    """Mark an entry as in use. Do so before looking whether it is there."""
    with _deciding():
        _holder.get().add(entry)
        _stamp(entry).touch()
    return entry


def fetched(file: Location, kind: str) -> Path:
    """This node's copy of a file that is named by its content. One process fetches it; the others wait."""
    copy = hold(cache_folder(kind) / file.name)
    with FileLock(f"{copy}.lock"):
        if not copy.is_file():
            make_room(file, file.size() or 0)
            file.download(copy)
    return copy


def make_room(purpose: object, size: int) -> None:
    trim(size)
    if size > (free := shutil.disk_usage(cache_folder()).free):
        raise InputError(
            f"{purpose} needs {size / 1e9:,.1f} GB in {cache_folder()}, which has {free / 1e9:,.1f} GB free. "
            "Free some space, or set CROPSWEEP_CACHE to a larger disk."
        )


def trim(incoming: int = 0) -> None:
    """Remove entries until `incoming` more bytes fit the limit and the disk, or all the rest is in use."""
    limit, sizes = _limit(), {entry: _size(entry) for entry in _entries()}
    excess = incoming + max(sum(sizes.values()) - limit, -shutil.disk_usage(cache_folder()).free)
    with _deciding():
        in_use = _in_use()
        for entry in sorted(sizes, key=_last_used):
            if excess > 0 and _label(entry) not in in_use:
                with suppress(OSError):
                    # Renamed first, so that a kill leaves no half of a folder under its name.
                    _remove(entry.rename(entry.with_name(f".{uuid.uuid4().hex[:12]}.part")))
                    excess -= sizes[entry]
                    for note in (_stamp(entry), Path(f"{entry}.lock"), Path(f"{entry}.done")):
                        note.unlink(missing_ok=True)


def _limit() -> float:
    given = os.environ.get("CROPSWEEP_CACHE_GB") or DEFAULT_GB
    with suppress(ValueError):
        if float(given) >= 0:
            return float(given) * 1e9
    raise InputError(f"CROPSWEEP_CACHE_GB cannot be '{given}'. Give a number of gigabytes, such as 50.")


def _deciding() -> FileLock:
    return FileLock(cache_folder() / "trim.lock")


def _entries() -> Iterator[Path]:
    for kind in _KINDS:
        for path in cache_folder(kind).iterdir():
            if path.suffix == ".part" and time.time() - _last_used(path) > _ABANDONED_SECONDS:
                with suppress(OSError):
                    _remove(path)
            elif not path.name.startswith(".") and path.suffix not in (".lock", ".done"):
                yield path


def _in_use() -> set[str]:
    labels: set[str] = set()
    for listing in cache_folder("in-use").glob("*.txt"):
        try:
            with FileLock(listing.with_suffix(".lock"), timeout=0):
                pass
            _forget(listing)
        except Timeout:
            with suppress(FileNotFoundError):
                labels.update(listing.read_text().splitlines())
    return labels


def _forget(listing: Path) -> None:
    with suppress(OSError):
        listing.unlink()
        listing.with_suffix(".lock").unlink()


def _label(entry: Path) -> str:
    return f"{entry.parent.name}-{entry.name}"


def _stamp(entry: Path) -> Path:
    return cache_folder("last-used") / _label(entry)


def _last_used(entry: Path) -> float:
    for path in (_stamp(entry), entry):
        with suppress(OSError):
            return path.stat().st_mtime
    return math.inf


def _size(entry: Path) -> int:
    total = 0
    for path in entry.rglob("*") if entry.is_dir() else [entry]:
        with suppress(OSError):  # another process may be changing the entry
            total += path.stat().st_size
    return total


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink()
