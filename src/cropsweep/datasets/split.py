"""Training, validation and test rows, with no group on two sides."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from cropsweep.datasets.phrases import counted, listed, quoted
from cropsweep.datasets.samples import Sample
from cropsweep.datasets.split_rule import PART_WORDS, RESPLIT, SplitRule
from cropsweep.datasets.stratify import RowClasses, deal
from cropsweep.errors import InputError

Leaks = Literal["remove", "keep"]


@dataclass(frozen=True)
class Split:
    """Sorted int64 rows. A row in none of the three is excluded."""

    train: np.ndarray
    val: np.ndarray
    test: np.ndarray

    def parts(self) -> dict[str, np.ndarray]:
        return {"train": self.train, "val": self.val, "test": self.test}

    def part_names(self, rows: int) -> list[str]:
        names = np.full(rows, "excluded", dtype=object)
        for part, members in self.parts().items():
            names[members] = part
        return names.tolist()


class Splitter:
    """Applies a rule to the usable rows. Splits depend on the rows' order, classes and groups alone."""

    def __init__(
        self, rule: SplitRule, samples: Sequence[Sample], classes: Sequence[str], groups: np.ndarray
    ) -> None:
        self.rule, self.classes, self.groups = rule, classes, groups
        self.row_classes = _row_classes(samples, classes)
        self._given = np.array([rule.given[sample.image] for sample in samples]) if rule.given else None
        # A regressor may be tested on a range of values that it was not trained on.
        self._banded = samples[0].value is not None
        self._splits: dict[tuple[int, Leaks], Split] = {}
        self._fold_of = np.zeros(len(samples), dtype=np.int64)
        if rule.folds > 1:
            if (found := len(np.unique(groups))) < max(rule.folds, 3):
                raise self._too_few_groups(f"{rule.folds} folds, each with validation data", found)
            self._fold_of = deal(groups, self.row_classes, [1 / rule.folds] * rule.folds, ranked=False)

    def split(self, fold: int, leaks: Leaks) -> Split:
        if not 0 <= fold < self.rule.folds:
            raise IndexError(f"fold {fold} of {self.rule.folds}")
        # A drawn split has no leaks to keep.
        key = (fold, "remove" if self._given is None else leaks)
        if key not in self._splits:
            split = self._draw(fold) if self._given is None else self._follow(self._given, leaks)
            if not self._banded:
                self._check_training_classes(split, fold)
            self._splits[key] = split
        return self._splits[key]

    def leaked(self) -> tuple[np.ndarray, np.ndarray]:
        """The given training rows, and validation rows, that share a group with a row held out from them."""
        if self._given is None:
            return np.empty(0, np.int64), np.empty(0, np.int64)
        train, val, test = (np.flatnonzero(self._given == part) for part in PART_WORDS)
        return self._sharing_groups(train, np.concatenate([val, test])), self._sharing_groups(val, test)

    def class_counts(self, rows: np.ndarray) -> np.ndarray:
        """How many of the rows show each class."""
        shown = [label for row in rows.tolist() for label in self.row_classes[row]]
        return np.bincount(np.array(shown, np.int64), minlength=len(self.classes))[: len(self.classes)]

    def group_counts(self) -> np.ndarray:
        """How many groups show each class."""
        pairs = zip(self.groups.tolist(), self.row_classes, strict=True)
        shown = [label for _, label in {(group, label) for group, present in pairs for label in present}]
        return np.bincount(shown, minlength=len(self.classes))[: len(self.classes)]

    def _draw(self, fold: int) -> Split:
        if self.rule.folds == 1:
            return Split(**self._share_out(np.arange(len(self.groups)), ["train", "test", "val"]))
        tested = self._fold_of == fold
        return Split(
            test=np.flatnonzero(tested), **self._share_out(np.flatnonzero(~tested), ["train", "val"])
        )

    def _follow(self, given: np.ndarray, leaks: Leaks) -> Split:
        parts: dict[str, np.ndarray] = {part: np.flatnonzero(given == part) for part in PART_WORDS}
        leaked_train, leaked_val = self.leaked()
        clean = np.setdiff1d(parts["train"], leaked_train)
        missing = [part for part in ("test", "val") if not len(parts[part])]
        if leaks == "remove":
            parts["val"] = np.setdiff1d(parts["val"], leaked_val)
            # Some sources give the same images as validation and test data.
            if not len(parts["val"]) and "val" not in missing:
                missing.append("val")
        if not len(clean) and (missing or leaks == "remove"):
            raise InputError(
                "Every training image is a copy of, or shares a group with, a held-out image, so none is "
                f"left to train on. Check data.group, or {RESPLIT}."
            )
        # Only groups that lie wholly in training are drawn on, so what is drawn is free of known leaks.
        parts.update(self._share_out(clean, ["train", *missing]) if missing else {"train": clean})
        if leaks == "keep":
            parts["train"] = np.union1d(parts["train"], leaked_train)
        return Split(**parts)

    def _share_out(self, rows: np.ndarray, parts: list[str]) -> dict[str, np.ndarray]:
        shares = dict(zip(PART_WORDS, self.rule.shares, strict=True))
        purpose = f"{listed(PART_WORDS[part] for part in PART_WORDS if part in parts)} data"
        if (found := len(np.unique(self.groups[rows]))) < len(parts):
            raise self._too_few_groups(purpose, found)
        classes = [self.row_classes[row] for row in rows.tolist()]
        dealt = deal(self.groups[rows], classes, [shares[part] for part in parts])
        if len(np.unique(dealt)) < len(parts):
            raise self._too_few_groups(f"{purpose} while training keeps every class", found)
        return {part: rows[dealt == number] for number, part in enumerate(parts)}

    def _sharing_groups(self, rows: np.ndarray, others: np.ndarray) -> np.ndarray:
        return rows[np.isin(self.groups[rows], self.groups[others])]

    def _too_few_groups(self, purpose: str, found: int) -> InputError:
        return InputError(
            f"There are too few groups to make {purpose}: the images to be split form "
            f"{counted(found, 'group')}, and a group (copies of a photo, or a value of data.group) is never "
            "divided. Add images from more plants or plots, at least three per class, or choose a finer "
            "data.group."
        )

    def _check_training_classes(self, split: Split, fold: int) -> None:
        absent = np.flatnonzero(self.class_counts(split.train) == 0)
        if not len(absent):
            return
        label = int(absent[0])
        name = self.classes[label]
        others = (
            f" The same holds for {quoted(self.classes[n] for n in absent[1:].tolist())}."
            if absent[1:].size
            else ""
        )
        if self._given is None:
            where = f" in fold {fold + 1}" if self.rule.folds > 1 else ""
            raise InputError(
                f"The class '{name}' has no training images{where}, because it occurs in only "
                f"{counted(self.group_counts()[label], 'group')}.{others} Add images from more plants or "
                "plots, choose a finer data.group, or remove the class."
            )
        if self.class_counts(np.flatnonzero(self._given == "train"))[label]:
            raise InputError(
                f"Every training image of the class '{name}' is a copy of, or shares a group with, a "
                f"held-out image, so none is left.{others} Add images, check data.group, or {RESPLIT}."
            )
        found_in = [
            PART_WORDS[part]
            for part in ("val", "test")
            if self.class_counts(np.flatnonzero(self._given == part))[label]
        ]
        raise InputError(
            f"The class '{name}' occurs in the {listed(found_in)} images but not in the training images, so "
            f"it cannot be learnt.{others} Correct its name, add training images of it, or {RESPLIT}."
        )


def _row_classes(samples: Sequence[Sample], classes: Sequence[str]) -> RowClasses:
    """Images with shapes are stratified by every class they show; those with none form one more stratum."""
    index = {name: number for number, name in enumerate(classes)}
    return [
        (index[sample.label],)
        if sample.label is not None
        else tuple(dict.fromkeys(index[shape.label] for shape in sample.shapes)) or (len(classes),)
        for sample in samples
    ]
