"""Who may write to an OUT: one run at a time, and never over the user's own files."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager

from filelock import FileLock, Timeout

from cropsweep.errors import InputError
from cropsweep.runs import Run
from cropsweep.storage import Location, cache_folder

_WRITTEN = ("job.yaml", "split.csv", "problems.csv", "results.csv", "report.html", "audit.html")


def check_out(run: Run, source: Location) -> None:
    out = run.location
    if out.is_file():
        raise InputError(f"{out} is a file. Give a folder with --out.")
    if out.is_inside(source):
        raise InputError(
            f"{out} is inside the dataset, which is only read. Choose another folder with --out."
        )
    if not _marker(run).is_file():
        taken = [name for name in _WRITTEN if (out / name).is_file()]
        taken += [folder.name for folder in (run.tables, run.figures) if folder.files()]
        if taken:
            raise InputError(f"{out} holds a {taken[0]} that cropsweep did not write. Choose another --out.")


@contextmanager
def claimed(run: Run) -> Iterator[None]:
    """Hold OUT. The system frees the lock when its process dies, so a dead run blocks nothing."""
    if not _marker(run).is_file():
        _marker(run).write_bytes(b"")
    lock = _lock(run)
    try:
        lock.acquire(timeout=1)  # long enough to outlast a `status` that is testing the lock
    except Timeout:
        raise InputError(
            f"Another run is writing to {run.location}. Wait for it, stop it, or choose another --out."
        ) from None
    try:
        yield
    finally:
        lock.release()


def is_claimed(run: Run) -> bool:
    try:
        with _lock(run).acquire(timeout=0):
            return False
    except Timeout:
        return True
    except OSError:  # a read-only copy, which nothing can be writing to
        return False


def _marker(run: Run) -> Location:
    return run.location / "records" / "cropsweep"


def _lock(run: Run) -> FileLock:
    if run.location.is_remote:
        return FileLock(cache_folder("locks") / hashlib.sha256(run.location.uri.encode()).hexdigest())
    return FileLock((run.location / "records" / "lock").path)
