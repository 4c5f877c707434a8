"""Identify each file by its content and read its size, without decoding any pixels."""

import hashlib
import json
import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from cropsweep import images
from cropsweep.datasets import memo
from cropsweep.datasets.parallel import map_in_batches
from cropsweep.datasets.phrases import listed
from cropsweep.datasets.samples import Sample, SampleTable
from cropsweep.errors import InputError
from cropsweep.records import Problem

MOST_LEFT_OUT = 0.1


@dataclass(frozen=True, slots=True)
class ImageFile:
    sample: Sample
    stamp: str  # see `stamp_of`
    digest: str
    width: int  # of the upright image
    height: int


@dataclass(frozen=True)
class Scan:
    table: SampleTable
    files: list[ImageFile]  # those whose header could be read, in the table's order
    problems: list[Problem]  # the readers' and the scan's

    @property
    def typical_size(self) -> tuple[int, int]:
        """Width and height of an image of the median aspect ratio, and the median size among those."""
        widths, heights = np.array([(file.width, file.height) for file in self.files]).T
        ratios = widths / heights
        alike = np.flatnonzero(ratios == np.sort(ratios)[len(ratios) // 2])
        middle = alike[np.argsort(widths[alike])[len(alike) // 2]]
        return int(widths[middle]), int(heights[middle])


def scan(table: SampleTable) -> Scan:
    stamps = [stamp_of(sample.path) for sample in table.samples]
    keys = [f"file/{stamp}" for stamp in stamps]
    known = memo.recall(keys)
    new = [number for number, entry in enumerate(known) if entry is None]
    identities = map_in_batches(partial(map, _identify), (table.samples[number].path for number in new), 8)

    problems = list(table.problems)
    learnt = {}
    for number, identity in zip(new, identities, strict=True):
        if isinstance(identity, str):
            problems.append(unreadable(table.samples[number], identity))
        else:
            known[number] = learnt[keys[number]] = json.dumps(identity).encode()
    memo.remember(learnt)

    files = [
        ImageFile(sample, stamp, *json.loads(entry))
        for sample, stamp, entry in zip(table.samples, stamps, known, strict=True)
        if entry is not None
    ]
    check_enough_usable(len(files), problems)
    return Scan(table, files, problems)


def stamp_of(path: Path) -> str:
    """Changes when the file may have. The change time catches a copy that kept the size and the date."""
    try:
        status = path.stat()
    except OSError:
        return "missing"
    times = f"/{status.st_size}/{status.st_mtime_ns}/{status.st_ctime_ns}"
    return hashlib.sha256(os.fsencode(path.absolute()) + times.encode()).hexdigest()[:32]


def unreadable(sample: Sample, reason: str) -> Problem:
    return Problem(image=sample.image, problem="unreadable image", detail=reason, left_out=True)


def check_enough_usable(usable: int, problems: Sequence[Problem]) -> None:
    """A few bad files are an accident. Many mean a broken download or a misread layout."""
    left_out = {problem.image: problem for problem in problems if problem.left_out}
    total = usable + len(left_out)
    if not total:
        raise InputError("The source holds no labelled images. Check data.source.")
    if len(left_out) > MOST_LEFT_OUT * total:
        examples = (f"{p.image} ({p.problem}: {p.detail.rstrip('.')})" for p in left_out.values())
        raise InputError(
            f"{len(left_out):,} of {total:,} files cannot be used, which is over a tenth of the set: "
            f"{listed(examples)}. Repair or remove them."
        )


def _identify(path: Path) -> tuple[str, int, int] | str:
    """Digest, width and height; or why the file cannot be read."""
    try:
        width, height = images.upright_size(path)
        with path.open("rb") as stream:
            return hashlib.file_digest(stream, "sha256").hexdigest()[:32], width, height
    except images.UnreadableImage as error:
        return error.reason
    except OSError as error:
        return error.strerror or str(error)
