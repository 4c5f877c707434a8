"""A source, wherever and however it is stored, as local files."""

from __future__ import annotations

import hashlib
import json
import os
import shutil
import stat
import zipfile
import zlib
from itertools import islice
from pathlib import Path

from filelock import FileLock

from cropsweep import cache
from cropsweep.errors import InputError, suggest
from cropsweep.images import is_image_name, is_junk, list_files
from cropsweep.s3 import S3Object
from cropsweep.storage import FileEntry, Location, cache_folder, whole_file
from cropsweep.threads import in_parallel

# Limits on what is copied into the cache. A local folder is read in place and has none.
MAX_BYTES = 200 * 10**9
MAX_FILES = 2_000_000
# Photos barely shrink in a zip, and raw scans by well under this; small archives are exempt.
MAX_EXPANSION = 200
_EXPANSION_EXEMPT_BYTES = 10**9

_LABEL_SUFFIXES = (
    ".csv",
    ".tsv",
    ".xlsx",
    ".xls",
    ".txt",
    ".names",
    ".labels",
    ".json",
    ".xml",
    ".yaml",
    ".yml",
)
_OTHER_ARCHIVES = (".tar", ".gz", ".tgz", ".bz2", ".xz", ".7z", ".rar")
_ZIP_ENCRYPTED, _ZIP_UTF8 = 0x1, 0x800


def local_source(source: str) -> Path:
    """The source as a local folder or label file. Zips and S3 objects are copied once into the cache."""
    location = Location.of(source)
    if location.name.lower().endswith(_OTHER_ARCHIVES) and location.is_file():
        raise InputError(f"{location} is an archive other than a zip. Unpack it and give the folder.")
    path = _mirror(location) if location.is_remote else location.path
    if not os.path.exists(path):  # noqa: PTH110 (Path.exists raises on a closed folder or a long name)
        siblings = [name.name for name in path.parent.glob("*") if not is_junk(name.name)]
        hint = suggest(path.name, sorted(siblings), most=8) if siblings else "Check data.source."
        raise InputError(f"{path} does not exist. {hint}")
    return _unpack(path, location) if path.suffix.lower() == ".zip" and path.is_file() else path


def dataset_folder(label_file: Location) -> Location:
    """The folder in which a label file's images are sought. COCO keeps its files one level down."""
    folder = label_file.parent
    return folder.parent if folder.name.lower() in ("annotations", "annotation", "labels") else folder


def _is_wanted(name: str) -> bool:
    if any(map(is_junk, name.split("/"))):
        return False
    return is_image_name(name) or name.lower().endswith(_LABEL_SUFFIXES)


def _digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:16]


def check_limits(source: Location, files: int, size: int) -> None:
    if files > MAX_FILES or size > MAX_BYTES:
        raise InputError(
            f"{source} holds {files:,} files and {size / 1e9:,.1f} GB; the limits for a zip or S3 are "
            f"{MAX_FILES:,} files and {MAX_BYTES / 1e9:,.0f} GB. Copy the dataset to a folder and give that."
        )


def _mirror(source: Location) -> Path:
    is_file = source.is_file()
    if is_file and source.name.lower().endswith(".zip"):
        # Listed, since HEAD gives a coarser time. The first key that starts with a name is that name.
        found = islice(S3Object(source.uri).listed("", page_size=1), 1)
        entries = [FileEntry(source.name, size, modified_ns) for _, size, modified_ns in found]
        return synchronise(source.parent, entries, source) / source.name
    folder = dataset_folder(source) if is_file else source
    entries = [entry for entry in folder.files() if _is_wanted(entry.path) and "\\" not in entry.path]
    if not entries:
        raise InputError(f"{source} holds no images or label files. Check the bucket and the path.")
    mirror = synchronise(folder, entries, folder)
    return mirror / source.uri[len(folder.uri) + 1 :]


def synchronise(folder: Location, entries: list[FileEntry], owner: Location) -> Path:
    """Make the owner's mirror hold exactly these objects, fetching only those that changed."""
    check_limits(owner, len(entries), sum(entry.size for entry in entries))
    endpoint = S3Object(owner.uri).endpoint() if owner.is_remote else None
    mirror = cache.hold(cache_folder("sources") / _digest(owner.uri, endpoint))
    mirror.mkdir(exist_ok=True)

    def is_current(entry: FileEntry) -> bool:
        copy = mirror / entry.path
        if not copy.is_file():
            return False
        found = copy.stat()
        return found.st_size == entry.size and found.st_mtime_ns // 10**6 == entry.modified_ns // 10**6

    def fetch(entry: FileEntry) -> None:
        (folder / entry.path).download(mirror / entry.path)
        # The object's own time marks the copy as current, here and in the caches built on it.
        os.utime(mirror / entry.path, ns=(entry.modified_ns, entry.modified_ns))

    with FileLock(f"{mirror}.lock"):
        for removed in set(list_files(mirror)) - {entry.path for entry in entries}:
            (mirror / removed).unlink()
        stale = [entry for entry in entries if not is_current(entry)]
        if stale:
            cache.make_room(owner, sum(entry.size for entry in stale))
            in_parallel(fetch, stale)
    return mirror


def _unpack(archive: Path, source: Location) -> Path:
    folder = cache.hold(cache_folder("archives") / _digest(str(archive)))
    marker = folder.with_suffix(".done")
    status = archive.stat()
    # The change time catches a replacement that kept the size and the date.
    version = _digest(status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    with FileLock(f"{folder}.lock"):
        if not (folder.is_dir() and marker.is_file() and marker.read_text() == version):
            marker.unlink(missing_ok=True)
            shutil.rmtree(folder, ignore_errors=True)
            try:
                _extract(archive, source, folder)
            except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, UnicodeError) as error:
                raise InputError(
                    f"{source} cannot be unpacked: {error}. Fetch it again, or unpack it and give the folder."
                ) from error
            except OSError as error:
                raise InputError(
                    f"{source} cannot be unpacked: {error.strerror or error}. "
                    "Check its permissions and the free disk space, or unpack it and give the folder."
                ) from error
            with whole_file(marker) as scratch:
                scratch.write_text(version)
    # Zipping a folder wraps its contents in one more folder.
    while len(inside := list(folder.iterdir())) == 1 and _is_wrapper(inside[0]):
        folder = inside[0]
    return folder


def _is_wrapper(path: Path) -> bool:
    """A lone folder of nothing but images is a class, and keeps its name."""
    return path.is_dir() and not all(is_image_name(child.name) for child in path.iterdir())


def _extract(archive: Path, source: Location, folder: Path) -> None:
    with zipfile.ZipFile(archive) as zipped:
        members = _members(zipped, source)
        size = sum(member.file_size for member in members.values())
        check_limits(source, len(members), size)
        if size > max(_EXPANSION_EXEMPT_BYTES, MAX_EXPANSION * archive.stat().st_size):
            raise InputError(
                f"{source} would grow over {MAX_EXPANSION}-fold, to {size / 1e9:,.1f} GB. "
                "If you trust it, unpack it and give the folder."
            )
        cache.make_room(source, size)
        for name, member in members.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            # ZipFile stops at the declared size, so the checks above hold for a member that lies.
            with zipped.open(member) as packed, (folder / name).open("wb") as copy:
                shutil.copyfileobj(packed, copy)


def _members(zipped: zipfile.ZipFile, source: Location) -> dict[str, zipfile.ZipInfo]:
    members = {}
    for member in zipped.infolist():
        name = _member_name(member).replace("\\", "/")
        steps = [step for step in name.split("/") if step not in ("", ".")]
        if ".." in steps or (os.name == "nt" and ":" in name):
            raise InputError(f"{source} holds '{name}', which points outside the archive. Zip it again.")
        is_link = stat.S_ISLNK(member.external_attr >> 16)
        if name.endswith("/") or is_link or not _is_wanted("/".join(steps)):
            continue
        if member.flag_bits & _ZIP_ENCRYPTED:
            raise InputError(f"{source} needs a password. Unpack it and give the folder.")
        members["/".join(steps)] = member
    if not members:
        raise InputError(f"{source} holds no images or label files. Unpack any archives inside it.")
    return members


def _member_name(member: zipfile.ZipInfo) -> str:
    """macOS and Linux write UTF-8 names without saying so. Other bytes stay distinct, as escapes."""
    if member.flag_bits & _ZIP_UTF8:
        return member.filename
    raw = member.orig_filename.encode("cp437").replace(b"\0", b"")
    text = raw.decode("utf-8", "surrogateescape")
    return "".join(f"%{ord(c) - 0xDC00:02X}" if "\udc80" <= c <= "\udcff" else c for c in text)
