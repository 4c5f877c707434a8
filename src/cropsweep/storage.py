"""One way to reach files on disk and on S3."""

from __future__ import annotations

import os
import shutil
import stat
import tempfile
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path

from platformdirs import user_cache_path

from cropsweep import s3_requests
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


@contextmanager
def whole_file(path: Path) -> Iterator[Path]:
    """Yield a scratch path that becomes `path` if the block succeeds, so no reader sees half a file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{uuid.uuid4().hex[:12]}.part")
    try:
        yield scratch
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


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
        return self.size() is not None

    def exists(self) -> bool:
        """Whether this is a file or a folder. On S3, a folder exists while it holds a file."""
        if self.is_remote:
            return self.is_file() or any(self._object.listed("/", page_size=1))
        with self.on_disk():
            return self.path.exists()

    def size(self) -> int | None:
        """None unless this is a file."""
        if self.is_remote:
            return self._object.size()
        with self.on_disk():
            try:
                status = self.path.stat()
            except (FileNotFoundError, NotADirectoryError):
                return None
        return status.st_size if stat.S_ISREG(status.st_mode) else None

    def files(self) -> list[FileEntry]:
        """Every file below this folder, sorted; none if the folder is missing."""
        if self.is_remote:
            # A key that ends in a slash is a folder's marker, and one with an empty step is no path.
            entries = [FileEntry(*found) for found in self._object.listed("/") if all(found[0].split("/"))]
        else:
            from pyarrow.fs import FileSelector, LocalFileSystem

            root = self.path.as_posix()
            with self.on_disk():
                found = LocalFileSystem().get_file_info(FileSelector(root, True, recursive=True))
            entries = [
                FileEntry(f.path[len(root) :].lstrip("/"), f.size, f.mtime_ns) for f in found if f.is_file
            ]
        return sorted(entries, key=lambda entry: entry.path)

    def read_if_there(self) -> bytes | None:
        if self in (early := _read_early.get() or {}):
            return early[self]
        if self.is_remote:
            return self._object.read()
        with self.on_disk():
            try:
                return self.path.read_bytes()
            except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
                return None

    def read_bytes(self) -> bytes:
        if (content := self.read_if_there()) is None:
            raise self._missing()
        return content

    def write_bytes(self, content: bytes) -> None:
        """Replace the file in one step."""
        if self.is_remote:
            self._object.write(content)
        else:
            with self.writing() as scratch:
                scratch.write_bytes(content)

    @contextmanager
    def writing(self) -> Iterator[Path]:
        """Yield a local path to fill, for content too large to hold twice. It then replaces the file."""
        if not self.is_remote:
            with self.on_disk(), whole_file(self.path) as scratch:
                yield scratch
                self._guard()()
            return
        # Not the system's temporary folder, which is often memory. The cache clears what a kill leaves.
        folder = cache_folder("outgoing")
        with Location(str(folder)).on_disk(), tempfile.TemporaryDirectory(".part", ".", folder) as scratches:
            yield Path(scratches, "file" + self.path.suffix)
            self.upload(Path(scratches, "file" + self.path.suffix))

    def append_bytes(self, content: bytes) -> None:
        """Add to a log. On disk the file grows in place, so a reader that holds it open sees the rest."""
        if self.is_remote or not self.is_file():
            self.write_bytes((self.read_if_there() or b"") + content)
            return
        self._guard()()
        with self.on_disk(), self.path.open("ab") as stream:
            stream.write(content)

    def upload(self, source: Path) -> None:
        """Replace this file with a copy of a local one, without holding it in memory."""
        with Location(str(source)).on_disk():
            if self.is_remote:
                self._object.upload(source)
            else:
                with self.writing() as scratch:
                    shutil.copyfile(source, scratch)

    def download(self, target: Path) -> None:
        """Copy this file to a local path without holding it in memory."""
        if not (self.is_remote or self.is_file()):
            raise self._missing()
        with Location(str(target)).writing() as scratch:
            if not self.is_remote:
                shutil.copyfile(self.path, scratch)
            elif not self._object.download(scratch):
                raise self._missing()

    def delete(self) -> None:
        """Remove this file if it exists."""
        if self.is_remote:
            self._object.delete()
        elif self.is_file():
            self._guard()()
            with self.on_disk():
                self.path.unlink(missing_ok=True)

    @property
    def _object(self) -> S3Object:
        return S3Object(self.uri, self._guard())

    def _guard(self) -> Callable[[], None]:
        above = (
            check for folder, check in _guards[::-1] if self.uri.startswith((f"{folder}/", f"{folder}\\"))
        )
        return next(above, lambda: None)

    def _missing(self) -> InputError:
        return InputError(f"{self} cannot be used: there is no such file. Check the path.")

    @contextmanager
    def on_disk(self) -> Iterator[None]:
        """Turn the system's errors into ones that name this file."""
        try:
            yield
        except OSError as error:
            raise InputError(
                f"{self} cannot be used: {error.strerror or error}. "
                "Check the path, its permissions and the free disk space."
            ) from error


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
    """Fetch those on S3 all at once. The block, which must not change them, reads them from memory."""
    known = _read_early.get() or {}
    wanted = [file for file in dict.fromkeys(files) if file.is_remote and file not in known]
    contents = in_parallel(Location.read_if_there, wanted)
    before = _read_early.set(known | dict(zip(wanted, contents, strict=True)))
    try:
        yield
    finally:
        _read_early.reset(before)
