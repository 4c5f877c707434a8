"""One way to reach files on disk and on S3."""

from __future__ import annotations

import os
import posixpath
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path

from platformdirs import user_cache_path

from cropsweep import s3_requests
from cropsweep.disk import DiskFile, explained
from cropsweep.disk import whole_file as whole_file
from cropsweep.errors import InputError
from cropsweep.s3 import S3Object
from cropsweep.threads import in_parallel

S3_SCHEME = "s3://"

_guards: list[tuple[Location, Callable[[], None]]] = []
_read_early: ContextVar[dict[Location, bytes | None] | None] = ContextVar("read_early", default=None)


def cache_folder(*parts: str) -> Path:
    """A folder for things that can be made again, under CROPSWEEP_CACHE or the user's cache."""
    folder = Path(os.environ.get("CROPSWEEP_CACHE") or user_cache_path("cropsweep")).joinpath(*parts)
    folder.mkdir(parents=True, exist_ok=True)
    return folder.absolute()


@dataclass(frozen=True)
class FileEntry:
    path: str  # relative to the listed folder, with forward slashes
    size: int
    modified_ns: int


@dataclass(frozen=True)
class Location:
    """A file or folder, as an absolute path or an s3:// URI. It holds no credentials, so it can travel."""

    uri: str

    @classmethod
    def of(cls, given: str | os.PathLike[str] | Location, relative_to: Location | None = None) -> Location:
        text = str(given)
        if text.startswith(S3_SCHEME):
            if "@" in s3_requests.split(text)[0] or ":" in s3_requests.split(text)[0]:
                raise InputError(
                    "An s3:// address cannot hold keys or a port. Use the AWS variables for them."
                )
            return cls(S3_SCHEME + text.removeprefix(S3_SCHEME).rstrip("/"))
        if "://" in text:
            raise InputError(f"A {text.split('://')[0]}:// address cannot be read. Give a path or s3://...")
        path = Path(os.path.expanduser(text))  # noqa: PTH111 (Path's own raises on a name like ~leaves)
        if relative_to is not None and not path.is_absolute():
            if relative_to.is_remote:  # S3 would take a .. literally
                folder = relative_to.uri.removeprefix(S3_SCHEME)
                return cls.of(S3_SCHEME + posixpath.normpath(f"{folder}/{text}"))
            return cls.of(relative_to / text)
        return cls(os.path.normpath(path.absolute()))

    def __str__(self) -> str:
        return self.uri

    def __reduce__(self) -> tuple[Callable[..., Location], tuple[str, bool]]:
        return _arrive, (self.uri, self.is_remote and s3_requests.split(self.uri)[0] in s3_requests.reached)

    def __truediv__(self, name: str) -> Location:
        return Location(f"{self.uri}/{name}" if self.is_remote else str(self.path / name))

    @property
    def is_remote(self) -> bool:
        return self.uri.startswith(S3_SCHEME)

    @property
    def path(self) -> Path:
        """The local path. Only for a location that is not remote."""
        return Path(self.uri)

    @property
    def name(self) -> str:
        return self.path.name

    @property
    def parent(self) -> Location:
        return Location(self.uri.rsplit("/", 1)[0] if self.is_remote else str(self.path.parent))

    def is_inside(self, folder: Location) -> bool:
        if self.is_remote or folder.is_remote:
            return f"{self}/".startswith(f"{folder}/")
        return self.path.resolve().is_relative_to(folder.path.resolve())

    def is_file(self) -> bool:
        known = _read_early.get() or {}
        return (known[self] if self in known else self.size()) is not None

    def exists(self) -> bool:
        """Whether this is a file or a folder. On S3, a folder exists while it holds a file."""
        return self._file.exists()

    def size(self) -> int | None:
        """None unless this is a file."""
        return self._file.size()

    def files(self) -> list[FileEntry]:
        """Every file below this folder, sorted; none if the folder is missing."""
        return [FileEntry(*found) for found in sorted(self._file.below())]

    def read_if_there(self) -> bytes | None:
        if (known := _read_early.get()) is None or not self.is_remote:
            return self._file.read()
        if self not in known:
            known[self] = self._file.read()
        return known[self]

    def read_bytes(self) -> bytes:
        if (content := self.read_if_there()) is None:
            raise self._missing()
        return content

    def write_bytes(self, content: bytes) -> None:
        """Replace the file in one step."""
        self._file.write(content)

    @contextmanager
    def writing(self) -> Iterator[Path]:
        """Yield a local path to fill, for content too large to hold twice. It then replaces the file."""
        if isinstance(file := self._file, DiskFile):
            with file.writing() as scratch:
                yield scratch
            return
        # Not the system's temporary folder, which is often memory. The cache clears what a kill leaves.
        outgoing = cache_folder("outgoing")
        with explained(outgoing), tempfile.TemporaryDirectory(".part", ".", outgoing) as folder:
            yield (scratch := Path(folder, "file" + self.path.suffix))
            file.upload(scratch)

    def append_bytes(self, content: bytes) -> None:
        """Add to a log. On disk the file grows in place, so a reader that holds it open sees the rest."""
        if isinstance(file := self._file, DiskFile) and self.is_file():
            file.append(content)
        else:
            file.write((file.read() or b"") + content)

    def upload(self, source: Path) -> None:
        """Replace this file with a copy of a local one, without holding it in memory."""
        with explained(source):
            self._file.upload(source)

    def download(self, target: Path) -> None:
        """Copy this file to a local path without holding it in memory."""
        with DiskFile(target).writing() as scratch:
            if not self._file.download(scratch):
                raise self._missing()

    def delete(self) -> None:
        """Remove this file if it exists."""
        self._file.delete()

    @property
    def _file(self) -> DiskFile | S3Object:
        above = (check for top, check in _guards[::-1] if self.uri.startswith((f"{top}/", f"{top}{os.sep}")))
        guard = next(above, lambda: None)
        return S3Object(self.uri, guard) if self.is_remote else DiskFile(self.path, guard)

    def _missing(self) -> InputError:
        return InputError(f"{self} cannot be used: there is no such file. Check the path.")


def _arrive(uri: str, reached: bool) -> Location:
    """A worker that is sent a working address takes silence for an outage, even at its first request."""
    if reached:
        s3_requests.reached.add(s3_requests.split(uri)[0])
    return Location(uri)


def shared_folder(out: Location) -> Location:
    """Where files named by their content go. On disk it is inside OUT, whose parent may not be shared."""
    beside = out.is_remote and s3_requests.split(out.uri)[1]
    return (out.parent if beside else out) / ".cropsweep"


@contextmanager
def guarded(folder: Location, check: Callable[[], None]) -> Iterator[None]:
    """Call `check`, which may raise, before any thread changes anything below `folder`."""
    _guards.append((folder, check))
    try:
        yield
    finally:
        _guards.remove((folder, check))


@contextmanager
def read_early(files: Iterable[Location]) -> Iterator[None]:
    """Fetch those on S3 all at once. Until the outermost such block ends, no file on S3 is read twice.

    So the block must not change a file that it reads.
    """
    if (known := _read_early.get()) is None:
        known = {}
    wanted = [file for file in dict.fromkeys(files) if file.is_remote and file not in known]
    known.update(zip(wanted, in_parallel(Location.read_if_there, wanted), strict=True))
    before = _read_early.set(known)
    try:
        yield
    finally:
        _read_early.reset(before)
