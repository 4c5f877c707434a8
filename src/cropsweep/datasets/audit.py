"""From scanned files to usable rows, their groups, their splits and their pack."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from cropsweep.datasets.facts import Facts, Progress, find_copy_pairs
from cropsweep.datasets.groups import Copy, declared_groups, require_column, roboflow_sources
from cropsweep.datasets.links import link_equal, merge
from cropsweep.datasets.phrases import quoted
from cropsweep.datasets.samples import Sample
from cropsweep.datasets.scan import ImageFile, Scan
from cropsweep.datasets.split import Leaks, Split, Splitter
from cropsweep.datasets.split_rule import split_rule
from cropsweep.datasets.summary import summarise
from cropsweep.datasets.usable import ensure_pack, usable_files
from cropsweep.errors import InputError
from cropsweep.job import Data
from cropsweep.records import AuditSummary, Problem


@dataclass(eq=False)
class Audit:
    """The usable images. A row is an index into `samples`, every per-row list here, and the pack."""

    data: Data
    source_format: str
    task: str
    classes: list[str]
    files: list[ImageFile]
    facts: dict[str, Facts]  # by digest
    copies: list[Copy]
    groups: np.ndarray
    splitter: Splitter
    problems: list[Problem]

    @cached_property
    def samples(self) -> list[Sample]:
        return [file.sample for file in self.files]

    @cached_property
    def digests(self) -> list[str]:
        return [file.digest for file in self.files]

    @cached_property
    def labels(self) -> np.ndarray:
        """What is learnt of each row: its value or its class index; -1 where the labels are shapes."""
        if self.task == "regress":
            return np.array([sample.value for sample in self.samples], np.float64)
        return self.class_indices

    @property
    def has_objects(self) -> bool:
        """Whether the classes are those of shapes, not of whole images."""
        return self.samples[0].label is None

    @property
    def outputs(self) -> list[str]:
        """The names of what a model predicts: the classes, or the measured quantity."""
        return [self.data.label or "value"] if self.task == "regress" else self.classes

    @cached_property
    def class_indices(self) -> np.ndarray:
        index = {name: number for number, name in enumerate(self.classes)}
        return np.array([-1 if s.label is None else index[s.label] for s in self.samples], dtype=np.int64)

    @cached_property
    def sizes(self) -> np.ndarray:
        """Each row's height and width."""
        return np.array([(file.height, file.width) for file in self.files], np.int32)

    @cached_property
    def summary(self) -> AuditSummary:
        return summarise(self)

    @property
    def folds(self) -> int:
        return self.splitter.rule.folds

    def split(self, fold: int, leaks: Leaks) -> Split:
        """The test rows are the same for both values of `leaks`."""
        return self.splitter.split(fold, leaks)

    def deep_range(self, rows: Iterable[int]) -> tuple[float, float] | None:
        """The lowest and highest value in the 16-bit images among these rows, if there are any."""
        ranges = [found for row in rows if (found := self.facts[self.digests[row]].deep_range)]
        return (min(low for low, _ in ranges), max(high for _, high in ranges)) if ranges else None

    def pack(self, height: int, width: int, progress: Progress | None = None) -> Path:
        """The pack of all rows, fitted inside this size. It is built if the cache lacks it."""
        return ensure_pack(self.files, self.facts, (height, width), progress or _silent)


def audit(
    scan: Scan,
    data: Data,
    folds: int = 1,
    pack_size: tuple[int, int] | None = None,
    progress: Progress | None = None,
) -> Audit:
    """Find unreadable files and copies, then split. `pack_size` (height, width) packs in that pass."""
    progress = progress or _silent
    table = scan.table
    # Settings are checked first, so that a slip in one does not wait for the pixels.
    scanned = [file.sample for file in scan.files]
    declared = dict(zip((s.image for s in scanned), declared_groups(scanned, data.group), strict=True))
    rule = split_rule(scanned, data, folds)
    classes = _in_order(table.classes, data.ordered)
    for column in data.strata:
        require_column(column, scanned, "data.strata")

    files, facts, problems = usable_files(scan, pack_size, progress)
    samples = [file.sample for file in files]
    classes = _occurring(classes, samples, table.task)

    copies = _copies(files, progress)
    links = [
        *((copy.first, copy.second) for copy in copies),
        *link_equal(declared[sample.image] for sample in samples),
        *link_equal(roboflow_sources(samples)),
        *link_equal(sample.thermal_digest for sample in samples),
    ]
    groups = merge(len(samples), links)
    splitter = Splitter(rule, samples, classes, groups)
    # A fold that cannot be made is reported now, not after others have trained.
    for fold in range(folds):
        splitter.split(fold, data.leaks)
    return Audit(data, table.format, table.task, classes, files, facts, copies, groups, splitter, problems)


def _silent(what: str, done: int, total: int) -> None:
    pass


def _copies(files: Sequence[ImageFile], progress: Progress) -> list[Copy]:
    first_row: dict[str, int] = {}
    for row, file in enumerate(files):
        first_row.setdefault(file.digest, row)
    rows = list(first_row.values())
    altered = find_copy_pairs(list(first_row), progress)
    return [
        *(Copy(first, second, "identical files") for first, second in link_equal(f.digest for f in files)),
        *(Copy(rows[first], rows[second], why) for first, second, why in altered),
    ]


def _in_order(classes: list[str], ordered: list[str] | bool) -> list[str]:
    if isinstance(ordered, bool):
        return classes
    faults = {
        "repeats {}": [name for name, times in Counter(ordered).items() if times > 1],
        "names {}, which no image has": [name for name in ordered if name not in classes],
        "leaves out {}": [name for name in classes if name not in ordered],
    }
    for fault, names in faults.items():
        if names:
            raise InputError(
                f"data.ordered {fault.format(quoted(names))}. List each class once, from lowest to highest. "
                f"The classes are {quoted(classes, most=20)}."
            )
    return list(ordered)


def _occurring(classes: list[str], samples: Sequence[Sample], task: str) -> list[str]:
    found = {sample.label for sample in samples} | {shape.label for s in samples for shape in s.shapes}
    classes = [name for name in classes if name in found]
    if task == "classify" and len(classes) < 2:
        raise InputError(
            f"Every usable image has the class {quoted(classes)}, and classification needs at least two. "
            "Give the folder that holds one folder per class, or check data.label."
        )
    return classes
