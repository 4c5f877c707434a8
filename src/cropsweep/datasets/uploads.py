"""A local dataset as a cluster gets it: its sample table, and each file that the table names, by content.

The table travels in place of the label files, since those may name images anywhere on this machine. So the
cluster has the names, labels and problems that were read here, and makes the same split.
"""

import base64
import hashlib
import json
import re
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

from cropsweep.datasets.facts import Progress
from cropsweep.datasets.samples import Sample, SampleTable, Shape
from cropsweep.datasets.scan import scan
from cropsweep.datasets.sources import check_limits, synchronise
from cropsweep.errors import InputError
from cropsweep.job import Data
from cropsweep.records import Problem
from cropsweep.storage import Location
from cropsweep.threads import in_parallel

FORMAT = 1
_SUFFIX = ".upload"
_FILES = "by-content"
_FILE_NAME = re.compile(r"[0-9a-f]{32}(\.\w*)?", re.ASCII)
# These act on the table after it is read, so they may differ from one run on an upload to the next.
_APPLIED_LATER = {"source", "group", "split", "leaks", "ordered", "strata", "synthetic"}


@dataclass(frozen=True)
class Upload:
    source: Location  # stands for the dataset in `data.source`
    files: int
    sent_files: int
    sent_bytes: int


def is_upload(source: str) -> bool:
    return source.endswith(_SUFFIX) and Location.of(source).is_remote


def upload(table: SampleTable, data: Data, task: str | None, folder: Location, progress: Progress) -> Upload:
    """Send what `folder` lacks of `table`, which `read_source(data, task)` gave."""
    scanned = scan(table)
    # Of a file that is no image only the problem travels: a table or a link can name any file at all.
    table = replace(table, samples=[file.sample for file in scanned.files], problems=scanned.problems)
    digests = {file.sample.path: file.digest for file in scanned.files}
    digests |= {s.thermal: s.thermal_digest for s in table.samples if s.thermal and s.thermal_digest}
    paths: dict[str, Path] = {}

    def name_file(path: Path) -> str:
        paths[name := digests[path] + re.sub(r"[^.\w]", "", path.suffix.lower(), flags=re.ASCII)] = path
        return name

    text = json.dumps(table, default=lambda value: _tagged(value, name_file))
    header = {"format": FORMAT, "settings": _settings(data), "tasks": [task, table.task], "files": [*paths]}
    content = f"{json.dumps(header)}\n{text}\n".encode()
    given = Location.of(data.source)
    sizes = {name: Location.of(path).size() or 0 for name, path in paths.items()}
    check_limits(given, len(sizes), sum(sizes.values()))

    present = {entry.path: entry.size for entry in (folder / _FILES).files()}
    absent = [name for name, size in sizes.items() if present.get(name) != size]
    sent = count(1)

    def send(name: str) -> None:
        pixels = Location.of(paths[name]).read_bytes()
        # Under a wrong name, it would stand in for the right file in every later study.
        if not name.startswith(_digest(pixels)):
            raise InputError(f"{paths[name]} changed while it was being uploaded. Submit the job again.")
        (folder / _FILES / name).write_bytes(pixels)
        progress("Uploading", next(sent), len(absent))

    in_parallel(send, absent, threads=16)
    label = re.sub(r"[^\w-]+", "-", given.path.stem) or "data"
    source = folder / label / f"{_digest(content)[:16]}{_SUFFIX}"
    if not source.is_file():
        source.write_bytes(content)
    return Upload(source, len(sizes), len(absent), sum(sizes[name] for name in absent))


def read_upload(data: Data, task: str | None) -> SampleTable:
    """The table that was uploaded, with its files in this machine's cache."""
    source = Location.of(data.source)
    again = "Submit the job again from the machine that has the data, with data.source set to it."
    content = source.read_bytes()
    altered = InputError(f"{source} is not as it was uploaded. Delete it. {again}")
    if source.path.stem != _digest(content)[:16]:
        raise altered
    first_line, text = content.splitlines()
    header = json.loads(first_line)
    if header["format"] != FORMAT:
        raise InputError(f"{source} was uploaded by another version of cropsweep. {again}")
    if header["settings"] != _settings(data) or task not in header["tasks"]:
        read_with = "".join(f"data.{key}={value}, " for key, value in header["settings"].items())
        raise InputError(
            f"{source} holds the labels as they were read with {read_with}task={header['tasks'][1]}. "
            f"Keep those settings, or else: {again}"
        )
    folder, names = source.parent.parent / _FILES, set(header["files"])
    if not all(map(_FILE_NAME.fullmatch, names)):  # a key may hold `..`, which would lead out of the cache
        raise altered
    entries = [entry for entry in folder.files() if entry.path in names]
    if lost := len(names) - len(entries):
        raise InputError(f"{lost:,} of the files of {source} have been removed from {folder}. {again}")
    mirror = synchronise(folder, entries, source)
    return json.loads(text, object_hook=lambda found: _untagged(found, mirror))


def _settings(data: Data) -> dict[str, Any]:
    return data.model_dump(mode="json", exclude=_APPLIED_LATER, exclude_defaults=True)


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]  # as in `scan`


def _tagged(value: Any, name_file: Callable[[Path], str]) -> Any:
    """What JSON has no type for, as {tag: [content]}. A table's own cells are text, so never look like it."""
    if isinstance(value, Path):
        return {"file": [name_file(value)]}
    if isinstance(value, np.ndarray):
        return {"points": [base64.b64encode(value.astype("<f4").tobytes()).decode()]}
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, Problem):
        return {"Problem": [value.model_dump(mode="json")]}
    return {type(value).__name__: [{field.name: getattr(value, field.name) for field in fields(value)}]}


def _untagged(found: dict[str, Any], mirror: Path) -> Any:
    match list(found.items()):
        case [("file", [name])]:
            return mirror / Path(name).name
        case [("points", [points])]:
            return np.frombuffer(base64.b64decode(points), "<f4").reshape(-1, 2).copy()
        case [("Problem", [given])]:
            return Problem(**given)
        case [("Shape", [given])]:
            return Shape(**given | {"box": tuple(given["box"])})
        case [("Sample", [given])]:
            return Sample(**given)
        case [("SampleTable", [given])]:
            return SampleTable(**given)
    return found
