"""One way to reach files on disk and on S3."""

from __future__ import annotations

import os
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from platformdirs import user_cache_path

from cropsweep.errors import InputError

if TYPE_CHECKING:
    from pyarrow.fs import FileSystem

S3_SCHEME = "s3://"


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
            return cls(text.rstrip("/"))
        if "://" in text:
            raise InputError(f"A {text.split('://')[0]}:// address cannot be read. Give a path or s3://...")
        path = Path(os.path.expanduser(text))  # noqa: PTH111 (Path's own raises on a name like ~leaves)
        if relative_to is not None and not path.is_absolute():
            return cls.of(relative_to / text)
        return cls(os.path.normpath(path.absolute()))

    def __str__(self) -> str:
        return self.uri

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
        with self._open() as (filesystem, key):
            return bool(filesystem.get_file_info(key).is_file)

    def files(self) -> list[FileEntry]:
        """Every file below this folder, sorted; none if the folder is missing."""
        from pyarrow.fs import FileSelector

        with self._open() as (filesystem, key):
            found = filesystem.get_file_info(FileSelector(key, recursive=True, allow_not_found=True))
        entries = [FileEntry(f.path[len(key) :].lstrip("/"), f.size, f.mtime_ns) for f in found if f.is_file]
        return sorted(entries, key=lambda entry: entry.path)

    def read_bytes(self) -> bytes:
        with self._open() as (filesystem, key), filesystem.open_input_file(key) as stream:
            return bytes(stream.read())

    def write_bytes(self, content: bytes) -> None:
        """Replace the file in one step."""
        with self.writing() as scratch:
            scratch.write_bytes(content)

    @contextmanager
    def writing(self) -> Iterator[Path]:
        """Yield a local path to fill, for content too large to hold twice. It then replaces the file."""
        with self._open() as (filesystem, key):
            if not self.is_remote:
                with whole_file(self.path) as scratch:
                    yield scratch
                return
            with tempfile.TemporaryDirectory() as folder:
                scratch = Path(folder) / self.name
                yield scratch
                with scratch.open("rb") as source, filesystem.open_output_stream(key, None) as stream:
                    shutil.copyfileobj(source, stream, length=8 << 20)

    def append_bytes(self, content: bytes) -> None:
        """Add to a log. On disk the file grows in place, so a reader that holds it open sees the rest."""
        if self.is_remote or not self.is_file():
            self.write_bytes((self.read_bytes() if self.is_file() else b"") + content)
        else:
            with self.path.open("ab") as stream:
                stream.write(content)

    def download(self, target: Path) -> None:
        """Copy this file to a local path without holding it in memory."""
        with (
            self._open() as (filesystem, key),
            filesystem.open_input_file(key) as source,
            whole_file(target) as scratch,
            scratch.open("wb") as copy,
        ):
            shutil.copyfileobj(source, copy, length=8 << 20)

    def delete(self) -> None:
        """Remove this file if it exists."""
        if self.is_file():
            with self._open() as (filesystem, key):
                filesystem.delete_file(key)

    @contextmanager
    def _open(self) -> Iterator[tuple[FileSystem, str]]:
        from pyarrow.fs import LocalFileSystem

        try:
            if self.is_remote:
                key = self.uri.removeprefix(S3_SCHEME)
                yield _bucket_filesystem(key.split("/")[0]), key
            else:
                yield LocalFileSystem(), self.path.as_posix()
        except OSError as error:
            remedy = (
                "Check the bucket's name, your AWS credentials and AWS_ENDPOINT_URL."
                if self.is_remote
                else "Check the path, its permissions and the free disk space."
            )
            raise InputError(f"{self} cannot be used: {error.strerror or error}. {remedy}") from error


@cache
def _bucket_filesystem(bucket: str) -> FileSystem:
    from pyarrow.fs import FileSystem, FileType

    # Unlike a bare S3FileSystem(), from_uri honours AWS_ENDPOINT_URL.
    filesystem = FileSystem.from_uri(S3_SCHEME + bucket)[0]
    # Some servers would create a mistyped bucket at the first write.
    if filesystem.get_file_info(bucket).type == FileType.NotFound:
        raise OSError(f"there is no bucket '{bucket}'")
    return filesystem
