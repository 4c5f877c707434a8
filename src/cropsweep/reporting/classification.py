"""What a report says about a classifier's test predictions."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from cropsweep.reporting import class_plots
from cropsweep.reporting.blocks import Block, Chart, Gallery, Section, Table, Text
from cropsweep.reporting.study import Entry, Study
from cropsweep.reporting.task_report import TaskReport
from cropsweep.reporting.wording import MISSING, SHARE
from cropsweep.tasks.class_metrics import class_scores, confusion, group_tallies, tally, tally_scores

MOST_MISTAKES = 18
MOST_HARDEST = 8
# A confusion matrix is the slowest figure, the more so with many classes.
MOST_MATRICES, MOST_LARGE_MATRICES = 12, 2


@dataclass(frozen=True)
class Answers:
    """One variant's answers, each as (seeds, test images), with every seed's folds pooled."""

    predicted: np.ndarray
    confidence: np.ndarray  # the probability given to the predicted class
    truth_confidence: np.ndarray  # the probability given to the true class


class ClassReport(TaskReport):
    subset_metrics = ("accuracy",)
    subset_note = (
        "Macro scores average over the classes that are true or predicted within a subset. Where a "
        "subset lacks some classes, one stray prediction lowers them sharply, so read its accuracy."
    )

    def __init__(self, study: Study) -> None:
        super().__init__(study)
        self._classes = study.manifest.classes
        self._labels = np.array([], np.int64)
        self._answers = {entry.identity: self._read_answers(entry) for entry in self.shown}

    def scores(
        self, entry: Entry, groups: np.ndarray, draws: np.ndarray | None, metrics: Sequence[str] | None = None
    ) -> dict[str, np.ndarray]:
        predicted = self._answers[entry.identity].predicted
        tallies = np.stack(
            [group_tallies(self._labels, row, len(self._classes), groups) for row in predicted]
        )
        return tally_scores(tallies if draws is None else draws @ tallies, self.study.manifest.ordered)

    def sections(self) -> list[Section]:
        if not self.shown:
            return []
        return [
            Section("Classes", self._class_blocks()),
            self.subsets(),
            Section("Hard images", [*self._mistakes(), *self._hardest()]),
        ]

    def _read_answers(self, entry: Entry) -> Answers:
        by_seed = []
        for names in entry.seeds.values():
            folds = [self.study.run.trial(name).predictions() for name in names]
            order = self.order_of(entry, [image for fold in folds for image in fold.images])
            self._labels = labels = np.concatenate([fold.labels for fold in folds])[order]
            shares = np.concatenate([fold.probabilities for fold in folds])[order]
            by_seed.append((shares.argmax(1), shares.max(1), shares[np.arange(len(labels)), labels]))
        return Answers(*map(np.stack, zip(*by_seed, strict=True)))

    def _class_blocks(self) -> list[Block]:
        large = len(self._classes) > class_plots.MOST_COUNTED
        most = MOST_LARGE_MATRICES if large else MOST_MATRICES
        blocks: list[Block] = []
        for number, entry in enumerate(self.shown):
            predicted = self._answers[entry.identity].predicted
            matrices = np.stack([confusion(self._labels, row, len(self._classes)) for row in predicted])
            blocks.append(self._class_table(entry, matrices, folded=number > 0))
            if number < most:
                seeds = f", summed over {len(matrices)} seeds" if len(matrices) > 1 else ""
                caption = (
                    f"Confusion matrix of {entry.label} on test images{seeds}. "
                    "The darker a cell, the greater its share of the row."
                )
                data = {"title": entry.label, "classes": self._classes, "counts": matrices.sum(0).tolist()}
                blocks.append(
                    Chart(f"confusion-{entry.name}", caption, class_plots.confusion, data, number > 0)
                )
        if len(self.shown) > most:
            note = f"Confusion matrices are drawn for {most} variants. `cropsweep board` shows every trial's."
            blocks.append(Text(note, "note"))
        return blocks

    def _class_table(self, entry: Entry, matrices: np.ndarray, folded: bool) -> Table:
        scores, support = class_scores(tally(matrices)), matrices[0].sum(1)
        rows = [
            [
                name,
                str(support[n]),
                *(SHARE.spread(s[:, n]) if support[n] else MISSING for s in scores.values()),
            ]
            for n, name in enumerate(self._classes)
        ]
        header = ["Class", "Test images", "Precision (%)", "Recall (%)", "F1 (%)"]
        return Table(
            f"classes-{entry.name}", f"Scores of {entry.label} by class", header, rows, folded=folded
        )

    def _mistakes(self) -> list[Block]:
        entry = self.shown[0]
        seeds, row = list(entry.seeds), self.featured_seed(entry)
        answers, model = self._answers[entry.identity], f"{entry.label}, seed {seeds[row]}"
        predicted, confidence = answers.predicted[row], answers.confidence[row]
        wrong = np.flatnonzero(predicted != self._labels)
        if not len(wrong):
            return [Text(f"{model}, classified every test image correctly.")]

        rows = [
            [
                self.images[n],
                self._classes[self._labels[n]],
                self._classes[predicted[n]],
                f"{confidence[n]:.0%}",
            ]
            for n in wrong[np.argsort(-confidence[wrong], kind="stable")][:MOST_MISTAKES]
        ]
        pictures = [
            (self.thumbnails[image], [f"True: {truth}", f"Predicted: {answer}, {share}", image])
            for image, truth, answer, share in rows
            if image in self.thumbnails
        ]
        title = f"The most confident mistakes of {model}"
        caption = f"{title}, which made {len(wrong):,} in all. Wrong labels often turn up here."
        header = ["Image", "True class", "Predicted class", "Confidence"]
        return [Gallery(caption, pictures), Table("mistakes", title, header, rows, (0, 1, 2), folded=True)]

    def _hardest(self) -> list[Block]:
        names = [entry.label for entry in self.shown]
        confidence = np.stack(
            [self._answers[entry.identity].truth_confidence.mean(0) for entry in self.shown]
        )
        overall = confidence.mean(0)
        members = (np.flatnonzero(self._labels == label) for label in np.unique(self._labels))
        hardest = [int(images[overall[images].argmin()]) for images in members]
        rows = [
            [self._classes[self._labels[n]], self.images[n], *map(SHARE.number, confidence[:, n])]
            for n in hardest
        ]
        title = "Probability (%) given to the true class, on the hardest test image of each class"
        blocks: list[Block] = [Table("hardest", title, ["Class", "Image", *names], rows, (0, 1), folded=True)]

        pictured = [n for n in hardest if self.images[n] in self.thumbnails]
        drawn = sorted(
            sorted(pictured, key=lambda n: overall[n])[:MOST_HARDEST], key=lambda n: self._labels[n]
        )
        if drawn:
            which = "each class" if len(drawn) == len(hardest) else f"{len(drawn)} classes"
            caption = (
                f"The hardest test image of {which}, and the probability that each variant gives its true "
                "class, as a mean over seeds. The hardest image has the lowest mean over variants."
            )
            data = {
                "classes": [self._classes[self._labels[n]] for n in drawn],
                "jpegs": [self.thumbnails[self.images[n]] for n in drawn],
                "names": names,
                "confidence": confidence[:, drawn].tolist(),
            }
            blocks.insert(0, Chart("hardest", caption, class_plots.hardest, data))
        return blocks
