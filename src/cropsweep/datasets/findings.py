"""What an audit checked and found, in sentences."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from cropsweep.datasets.groups import declared_groups, label_text, require_column, roboflow_sources
from cropsweep.datasets.phrases import counted, listed, quoted
from cropsweep.datasets.shortcuts import Clue
from cropsweep.datasets.split_rule import PART_WORDS

if TYPE_CHECKING:
    from cropsweep.datasets.audit import Audit

# A group is suspect above this share of the images, if it is also several times the usual size.
LARGE_GROUP = 0.2
# Losing more than this share of the training images is a reason to split afresh.
LARGE_LOSS = 0.25
# Problems that leave a row in use, but not as its author may expect.
_NOTED = {
    "one thermal peak": "one peak in the thermal histogram, so all of it counts as canopy",
    "canopy on the other side": "a canopy on the other side of the thermal valley from most",
    "no annotations": "no usable file of outlines, and so no part in training or scoring the segmenter",
}


def findings_of(audit: Audit, clues: list[Clue]) -> list[str]:
    return [*_group_findings(audit), *_leak_findings(audit), *_clue_findings(clues)]


def warnings_of(audit: Audit, conflicts: list[list[int]], clues: list[Clue]) -> list[str]:
    return [
        *_file_warnings(audit, conflicts),
        *_noted_warnings(audit),
        *_leak_warnings(audit),
        *_held_out_warnings(audit),
        *_scarce_class_warnings(audit),
        *_clue_warnings(clues),
        *_group_warnings(audit),
    ]


def _group_findings(audit: Audit) -> Iterator[str]:
    identical = len(audit.digests) - len(set(audit.digests))
    altered = len(audit.copies) - identical
    found = [counted(identical, "repeated file")] * bool(identical)
    found += [counted(altered, "altered pair")] * bool(altered)
    yield (
        f"Copies (identical, flipped, rotated, cropped, rescaled or brightened) among "
        f"{counted(len(audit.samples), 'image')}: {listed(found) or 'none found'}."
    )
    sources = [source for source in roboflow_sources(audit.samples) if source]
    if len(sources) > len(set(sources)):
        yield (
            f"By name, {len(sources):,} Roboflow files come from "
            f"{counted(len(set(sources)), 'photo')}, each kept in one group."
        )
    groups = counted(int(audit.groups.max()) + 1, "group")
    groups += "" if _leaked_images(audit) else ", none shared by training, validation or test"
    if audit.data.group is None:
        yield f"The images form {groups}."
    else:
        declared = set(declared_groups(audit.samples, audit.data.group)) - {None}
        yield (
            f"data.group ({audit.data.group}) takes {counted(len(declared), 'value')}; "
            f"with copies merged, that makes {groups}."
        )


def _group_warnings(audit: Audit) -> Iterator[str]:
    sizes = np.bincount(audit.groups)
    largest = int(sizes.argmax())
    if sizes[largest] > max(LARGE_GROUP * sizes.sum(), 4 * np.median(sizes), 10):
        example = audit.samples[int(np.argmax(audit.groups == largest))].image
        yield (
            f"One group, that of {example}, holds {sizes[largest]:,} of the {sizes.sum():,} images, so the "
            "parts may miss their shares. See split.csv: data.group may be too coarse, or copies may "
            "link separate groups."
        )
    if audit.data.group is None:
        yield (
            "No data.group is declared, so different photos of one leaf, plant or plot may cross the split "
            "and inflate scores. Set it to a column or path pattern that names the plant or plot."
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
    if audit.data.leaks == "remove" and (leaked := _leaked_images(audit)):
        yield f"Kept the given test set; excluded {leaked} sharing a group with a held-out image."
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
            f"Excluding leaks removed {lost:,} training images and left {kept:,}. "
            "data.split=[0.8,0.1,0.1] uses every image, but replaces the given test set."
        )


def _held_out_warnings(audit: Audit) -> Iterator[str]:
    if not isinstance(audit.data.split, dict):
        return
    for name in dict.fromkeys(name for wanted in audit.data.split.values() for name in wanted):
        column = require_column(name, audit.samples, "data.split")
        # A spreadsheet's merged cell gives its value to the first of its rows only.
        if blank := sum(not sample.metadata.get(column) for sample in audit.samples):
            yield (
                f"{counted(blank, 'image has', 'images have')} no value in the column '{column}' and so "
                "cannot be held out by it. Fill in any blank or merged cells that mean a held-out value."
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


def _noted_warnings(audit: Audit) -> Iterator[str]:
    for kind, phrase in _NOTED.items():
        if count := sum(problem.problem == kind for problem in audit.problems):
            yield f"{counted(count, 'image has', 'images have')} {phrase}. See problems.csv."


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
        if audit.task == "regress":
            ranges = listed(audit.classes[n] for n in np.flatnonzero(fewest == 0))
            yield f"No {PART_WORDS[part]} image{where} has a value of {ranges}: that range goes unscored."
            continue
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
    names = {"size": "image size", "border": "border pixels"}
    tried = [names[clue.kind] for clue in quiet if clue.kind in names]
    if columns := sum(clue.kind == "column" for clue in quiet):
        tried.append(counted(columns, "metadata column"))
    if tried:
        yield f"No strong clue to the label in {listed(tried)}, each alone (test images unused)."


def _clue_warnings(clues: list[Clue]) -> Iterator[str]:
    telling = sorted((clue for clue in clues if clue.telling), key=lambda clue: -clue.score)
    for clue in telling:
        evidence = f"{clue.score:.0%} balanced accuracy; chance {clue.chance:.0%}"
        if clue.kind == "size":
            yield (
                f"The image size alone predicts the label ({evidence}). A model may learn each class's "
                "camera or source, not its symptoms."
            )
        elif clue.kind == "border":
            yield (
                f"The border pixels alone predict the label ({evidence}). Unless the plant fills the frame, "
                "a model may learn background or lighting, not symptoms; test on another site or day."
            )
    if columns := [clue for clue in telling if clue.kind == "column"]:
        scores = listed(f"{quoted([clue.column or ''])} ({clue.score:.0%})" for clue in columns)
        yield (
            f"A metadata column alone predicts the label: {scores}, as balanced accuracy where chance is "
            f"{columns[0].chance:.0%}. Harmless if it describes symptoms; if it records where, when or "
            "how images were taken, a model may learn that instead."
        )
