"""Files on disk, with the methods that s3.py has for objects."""

import shutil
import stat
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from cropsweep.errors import InputError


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


@contextmanager
def explained(path: Path) -> Iterator[None]:
    """Turn the system's errors into ones that name this file."""
    try:
        yield
    except OSError as error:
        raise InputError(
            f"{path} cannot be used: {error.strerror or error}. "
            "Check the path, its permissions and the free disk space."
        ) from error


class DiskFile:
    def __init__(self, path: Path, before_write: Callable[[], None] = lambda: None) -> None:
        self._path, self._before_write = path, before_write

    def exists(self) -> bool:
        with explained(self._path):
            return self._path.exists()

    def size(self) -> int | None:
        with explained(self._path), suppress(FileNotFoundError, NotADirectoryError):
            status = self._path.stat()
            return status.st_size if stat.S_ISREG(status.st_mode) else None
        return None

    def read(self) -> bytes | None:
        with explained(self._path), suppress(FileNotFoundError, NotADirectoryError, IsADirectoryError):
            return self._path.read_bytes()
        return None

    def below(self) -> list[tuple[str, int, int]]:
        from pyarrow.fs import FileSelector, LocalFileSystem

        root = self._path.as_posix()
        with explained(self._path):
            found = LocalFileSystem().get_file_info(FileSelector(root, allow_not_found=True, recursive=True))
        return [(f.path[len(root) :].lstrip("/"), f.size, f.mtime_ns) for f in found if f.is_file]

    @contextmanager
    def writing(self) -> Iterator[Path]:
        with explained(self._path), whole_file(self._path) as scratch:
            yield scratch
            self._before_write()

    def write(self, content: bytes) -> None:
        with self.writing() as scratch:
            scratch.write_bytes(content)

    def append(self, content: bytes) -> None:
        self._before_write()
        with explained(self._path), self._path.open("ab") as stream:
            stream.write(content)

    def upload(self, path: Path) -> None:
        with self.writing() as scratch:
            shutil.copyfile(path, scratch)

    def download(self, path: Path) -> bool:
        """Whether there was such a file."""
        return self.size() is not None and bool(shutil.copyfile(self._path, path))

    def delete(self) -> None:
        if self.size() is not None:
            self._before_write()
            with explained(self._path):
                self._path.unlink(missing_ok=True)
