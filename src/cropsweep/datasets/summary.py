"""What an audit checked and found, in counts, sentences and examples."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import chain, zip_longest
from typing import TYPE_CHECKING

import numpy as np

from cropsweep.datasets.groups import (
    conflicting_copies,
    declared_groups,
    label_text,
    link_equal,
    roboflow_sources,
)
from cropsweep.datasets.phrases import counted, listed, quoted
from cropsweep.datasets.samples import Sample, Shape
from cropsweep.datasets.shortcuts import Clue, judge_clues
from cropsweep.datasets.split import PART_WORDS
from cropsweep.records import AuditSummary, ImageSet, Outline, Problem, ShownImage

if TYPE_CHECKING:
    from cropsweep.datasets.audit import Audit

SHEET_IMAGES = 48
SHOWN_SETS = 24
SHOWN_PER_SET = 4
# A group is suspect above this share of the images, if it is also several times the usual size.
LARGE_GROUP = 0.2
# Losing more than this share of the training images is a reason to split afresh.
LARGE_LOSS = 0.25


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
        findings=[*_group_findings(audit), *_leak_findings(audit), *_clue_findings(clues)],
        warnings=[
            *_file_warnings(audit, conflicts),
            *_leak_warnings(audit),
            *_scarce_class_warnings(audit),
            *_clue_warnings(clues),
            *_group_warnings(audit),
        ],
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
        if audit.task == "classify"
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
    if audit.task != "classify":
        return []
    files = [audit.files[row] for row in rows]
    borders = [audit.facts[file.digest].border for file in files]
    return judge_clues(files, borders, audit.labels[rows], audit.groups[rows])


def _group_findings(audit: Audit) -> Iterator[str]:
    identical = len(audit.digests) - len(set(audit.digests))
    altered = len(audit.copies) - identical
    found = [counted(identical, "repeated file")] * bool(identical)
    found += [counted(altered, "pair of altered copies", "pairs of altered copies")] * bool(altered)
    yield (
        f"{counted(len(audit.samples), 'image was', 'images were')} searched for identical files and for "
        f"flipped, rotated, cropped, rescaled or brightened copies; that found {listed(found) or 'none'}."
    )
    sources = [source for source in roboflow_sources(audit.samples) if source]
    if len(sources) > len(set(sources)):
        yield (
            f"By their names, {len(sources):,} files exported by Roboflow come from "
            f"{counted(len(set(sources)), 'photo')}; the files of one photo form a group."
        )
    groups = counted(int(audit.groups.max()) + 1, "group")
    if audit.data.group is None:
        yield f"The images form {groups}."
    else:
        declared = set(declared_groups(audit.samples, audit.data.group)) - {None}
        yield (
            f"data.group ({audit.data.group}) takes {counted(len(declared), 'value')}; "
            f"with any copies merged, the images form {groups}."
        )


def _group_warnings(audit: Audit) -> Iterator[str]:
    sizes = np.bincount(audit.groups)
    largest = int(sizes.argmax())
    if sizes[largest] > max(LARGE_GROUP * sizes.sum(), 4 * np.median(sizes), 10):
        example = audit.samples[int(np.argmax(audit.groups == largest))].image
        yield (
            f"One group, that of {example}, holds {sizes[largest]:,} of the {sizes.sum():,} images, so the "
            "parts may be far from their shares. Look at its images in split.csv: data.group may be too "
            "coarse, or copies may link groups that should be apart."
        )
    if audit.data.group is None:
        yield (
            "No data.group is declared. Different photos of one leaf, plant or plot are not copies, and may "
            "lie on both sides of the split and inflate the scores. If there are any, set data.group to a "
            "column or a pattern on the path that names the plant or plot."
        )
    elif blank := declared_groups(audit.samples, audit.data.group).count(None):
        yield (
            f"{counted(blank, 'image has', 'images have')} no value in the column '{audit.data.group}' and "
            "may lie on either side of the split. Fill in the blanks."
        )


def _leaked_images(audit: Audit) -> str | None:
    counts = zip(map(len, audit.splitter.leaked()), ("training image", "validation image"), strict=True)
    return listed(counted(count, noun) for count, noun in counts if count) or None


def _leak_findings(audit: Audit) -> Iterator[str]:
    leaked = _leaked_images(audit)
    if leaked is None:
        yield "None of these groups lies in more than one of the training, validation and test parts."
    elif audit.data.leaks == "remove":
        yield (
            f"The given split puts some groups in several parts. Its test images were kept, and {leaked} "
            "sharing a group with a held-out image had to be excluded."
        )
        given_val = list((audit.splitter.rule.given or {}).values()).count("val")
        if given_val and len(audit.splitter.leaked()[1]) == given_val:
            yield "That left no validation images, so new ones were drawn from the training groups."


def _leak_warnings(audit: Audit) -> Iterator[str]:
    if audit.data.leaks == "keep" and (leaked := _leaked_images(audit)):
        yield (
            f"data.leaks is 'keep', so {leaked} sharing a group with a held-out image stayed in. "
            "Scores on this split are likely to be inflated."
        )
    lost, kept = len(audit.splitter.leaked()[0]), len(audit.split(0, audit.data.leaks).train)
    if audit.data.leaks == "remove" and lost > LARGE_LOSS * (lost + kept):
        yield (
            f"Excluding leaks removed {lost:,} training images and left {kept:,}. If the given test set need "
            "not be kept, data.split=[0.8,0.1,0.1] splits afresh and uses every image."
        )


def _file_warnings(audit: Audit, conflicts: list[list[int]]) -> Iterator[str]:
    if left_out := list(dict.fromkeys(problem.image for problem in audit.problems if problem.left_out)):
        yield (
            f"{counted(len(left_out), 'file was', 'files were')} left out as unusable: {listed(left_out)}. "
            "problems.csv gives the reasons."
        )
    if conflicts:
        first, second = (audit.samples[row] for row in conflicts[0][:2])
        yield (
            f"{counted(len(conflicts), 'photo has', 'photos have')} copies with conflicting labels, such as "
            f"{first.image} ('{label_text(first)}') and {second.image} ('{label_text(second)}'). "
            "problems.csv lists them; correct the labels."
        )


def _scarce_class_warnings(audit: Audit) -> Iterator[str]:
    splits = [audit.split(fold, audit.data.leaks) for fold in range(audit.folds)]
    for part in ("val", "test"):
        fewest = np.min([audit.splitter.class_counts(split.parts()[part]) for split in splits], axis=0)
        if fewest.all():
            continue
        groups = audit.splitter.group_counts()
        scarce = (
            f"'{audit.classes[n]}' ({counted(groups[n], 'group')} in all)"
            for n in np.flatnonzero(fewest == 0)
        )
        where = " in some folds" if audit.folds > 1 else ""
        needed = 4 if audit.folds == 2 else max(3, audit.folds)
        remedy = (
            "Add some, or set data.split=[0.8,0.1,0.1] to split the images afresh."
            if audit.splitter.rule.given
            else f"A class needs at least {needed} groups to be in every part; add more plants or plots."
        )
        yield (
            f"There are no {PART_WORDS[part]} images{where} of {listed(scarce)}, so the {PART_WORDS[part]} "
            f"scores there leave {'it' if (fewest == 0).sum() == 1 else 'them'} out. {remedy}"
        )


def _clue_findings(clues: list[Clue]) -> Iterator[str]:
    quiet = [clue for clue in clues if not clue.telling]
    names = {"size": "the image size", "border": "the border pixels"}
    tried = [names[clue.kind] for clue in quiet if clue.kind in names]
    if columns := sum(clue.kind == "column" for clue in quiet):
        tried.append(counted(columns, "metadata column"))
    if tried:
        yield f"Tried alone, without the test images, {listed(tried)} gave no strong clue to the label."


def _clue_warnings(clues: list[Clue]) -> Iterator[str]:
    telling = sorted((clue for clue in clues if clue.telling), key=lambda clue: -clue.score)
    for clue in telling:
        evidence = f"{clue.score:.0%} balanced accuracy, where chance is {clue.chance:.0%}"
        if clue.kind == "size":
            yield (
                f"The image size alone predicts the label ({evidence}). The classes may come from different "
                "cameras or sources, which a model can learn in place of the symptoms."
            )
        elif clue.kind == "border":
            yield (
                f"The border pixels alone predict the label ({evidence}). Unless the plant fills the frame, "
                "a model can learn the background or lighting in place of the symptoms; test it on images "
                "from another site or day."
            )
    if columns := [clue for clue in telling if clue.kind == "column"]:
        scores = listed(f"{quoted([clue.column or ''])} ({clue.score:.0%})" for clue in columns)
        yield (
            f"A metadata column alone predicts the label: {scores}, as balanced accuracy where chance is "
            f"{columns[0].chance:.0%}. That is harmless if the column describes the symptoms. If it records "
            "where, when or how the images were taken, a model can learn that in their place."
        )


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
    import cv2
    from faster_coco_eval.core.mask import decode

    mask = np.ascontiguousarray(decode(shape.rle))
    contours, _ = cv2.findContours(mask, cv2.RETR_LIST, cv2.CHAIN_APPROX_TC89_L1)
    return [(contour[:, 0] + 0.5) / mask.shape[::-1] for contour in contours]
