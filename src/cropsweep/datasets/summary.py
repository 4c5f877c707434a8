"""The record of an audit: its counts, problems and example images."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import chain, zip_longest
from typing import TYPE_CHECKING

import numpy as np

from cropsweep.datasets.findings import findings_of, warnings_of
from cropsweep.datasets.groups import conflicting_copies, label_text
from cropsweep.datasets.links import link_equal
from cropsweep.datasets.samples import Sample, Shape
from cropsweep.datasets.shortcuts import Clue, judge_clues
from cropsweep.records import AuditSummary, ImageSet, Outline, Problem, ShownImage

if TYPE_CHECKING:
    from cropsweep.datasets.audit import Audit

SHEET_IMAGES = 48
SHOWN_SETS = 24
SHOWN_PER_SET = 4


def summarise(audit: Audit) -> AuditSummary:
    split = audit.split(0, audit.data.leaks)
    parts = split.part_names(len(audit.samples))
    rows = {**split.parts(), "excluded": np.flatnonzero(np.array(parts) == "excluded")}
    conflicts = _conflicts(audit)
    clues = _clues(audit, np.union1d(split.train, split.val))

    def count(members: np.ndarray) -> dict[str, int]:
        return dict(zip(audit.classes, audit.splitter.class_counts(members).tolist(), strict=True))

    def show(members: Sequence[int]) -> list[ShownImage]:
        return [_shown(audit.samples[row], parts[row]) for row in members]

    # Copies across parts matter most, and altered copies are the ones worth checking by eye.
    copies = sorted(
        audit.copies,
        key=lambda c: (parts[c.first] == parts[c.second], audit.digests[c.first] == audit.digests[c.second]),
    )
    return AuditSummary(
        source_format=audit.source_format,
        task=audit.task,
        classes=audit.classes,
        images=len(audit.samples),
        groups=int(audit.groups.max()) + 1,
        counts={part: count(members) if len(members) else {} for part, members in rows.items()},
        part_sizes={part: len(members) for part, members in rows.items()},
        class_groups=dict(zip(audit.classes, audit.splitter.group_counts().tolist(), strict=True)),
        folds=audit.folds,
        split_method=audit.splitter.rule.method,
        copy_pairs=len(copies),
        leaked=sum(map(len, audit.splitter.leaked())),
        findings=findings_of(audit, clues),
        warnings=warnings_of(audit, conflicts, clues),
        problems=[*audit.problems, *_conflict_problems(audit, conflicts)],
        sheet=show(_sheet_rows(audit, split.train)),
        copy_examples=[
            ImageSet(images=show([copy.first, copy.second]), detail=copy.detail)
            for copy in copies[:SHOWN_SETS]
        ],
        conflicts=len(conflicts),
        conflict_examples=[
            ImageSet(images=show(members[:SHOWN_PER_SET]), detail=f"{len(members)} copies of one photo")
            for members in conflicts[:SHOWN_SETS]
        ],
    )


def _conflicts(audit: Audit) -> list[list[int]]:
    """Sets of copies whose labels differ, each starting with one row per label."""
    # A cropped copy may rightly lack some objects, so shapes are compared between identical files only.
    links = (
        [(copy.first, copy.second) for copy in audit.copies]
        if not audit.has_objects
        else link_equal(audit.digests)
    )
    conflicts = []
    for rows in conflicting_copies(audit.samples, links):
        one_per_label = {label_text(audit.samples[row]): row for row in rows}
        conflicts.append(list(dict.fromkeys([*one_per_label.values(), *rows])))
    return conflicts


def _conflict_problems(audit: Audit, conflicts: list[list[int]]) -> Iterator[Problem]:
    for rows in conflicts:
        samples = [audit.samples[row] for row in rows]
        for sample in samples:
            other = next(other for other in samples if label_text(other) != label_text(sample))
            detail = f"labelled '{label_text(sample)}', but its copy {other.image} is '{label_text(other)}'"
            yield Problem(image=sample.image, problem="conflicting labels", detail=detail)


def _clues(audit: Audit, rows: np.ndarray) -> list[Clue]:
    if audit.has_objects:
        return []
    files = [audit.files[row] for row in rows]
    borders = [audit.facts[file.digest].border for file in files]
    return judge_clues(files, borders, audit.class_indices[rows], audit.groups[rows])


def _sheet_rows(audit: Audit, rows: np.ndarray) -> list[int]:
    """Rows from different groups, taken from each class in turn, then arranged by class."""
    by_class: dict[int, dict[int, int]] = {}
    for row in rows.tolist():
        for label in audit.splitter.row_classes[row]:
            found = by_class.setdefault(label, {})
            if len(found) < SHEET_IMAGES:
                found.setdefault(int(audit.groups[row]), row)
    in_turn = chain.from_iterable(zip_longest(*(by_class[label].values() for label in sorted(by_class))))
    chosen = list(dict.fromkeys(row for row in in_turn if row is not None))
    return sorted(chosen[: min(SHEET_IMAGES, 12 * len(by_class))], key=audit.splitter.row_classes.__getitem__)


def _shown(sample: Sample, part: str) -> ShownImage:
    outlines = [
        Outline(
            label=shape.label,
            box=shape.box,
            polygons=[polygon.astype(float).round(3).tolist() for polygon in _polygons(shape)],
        )
        for shape in sample.shapes
    ]
    return ShownImage(image=sample.image, label=label_text(sample), part=part, outlines=outlines)


def _polygons(shape: Shape) -> list[np.ndarray]:
    if shape.polygons or shape.rle is None:
        return shape.polygons
    from cropsweep.datasets import masks

    return masks.outlines(masks.grid_of(shape), np.array(shape.box))
