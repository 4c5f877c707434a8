"""What a report says about a classifier's test predictions."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from cropsweep.errors import InputError
from cropsweep.reporting import class_plots
from cropsweep.reporting.blocks import Block, Chart, Gallery, Section, Table, Text
from cropsweep.reporting.comparison import Evidence
from cropsweep.reporting.statistics import group_draws
from cropsweep.reporting.study import Entry, Study
from cropsweep.reporting.wording import MEASURES, MISSING, Measure
from cropsweep.tasks.class_metrics import class_scores, confusion, group_tallies, tally, tally_scores

MOST_MISTAKES = 18
MOST_HARDEST = 8
# A confusion matrix is the slowest figure, the more so with many classes.
MOST_MATRICES, MOST_LARGE_MATRICES = 12, 2
SHARE = Measure("share")


@dataclass(frozen=True)
class Answers:
    """One variant's answers, each as (seeds, test images), with every seed's folds pooled."""

    predicted: np.ndarray
    confidence: np.ndarray  # the probability given to the predicted class
    truth_confidence: np.ndarray  # the probability given to the true class


class ClassReport:
    def __init__(self, study: Study) -> None:
        self._study = study
        self._classes = study.manifest.classes
        self._images: list[str] = []
        self._labels = np.array([], np.int64)
        # The chosen variant leads, and variants that repeat another's trials are shown once.
        self._shown = sorted(study.distinct(study.scored), key=lambda entry: not study.is_best(entry))
        self._answers = {entry.identity: self._read_answers(entry) for entry in self._shown}

    def evidence(self) -> Evidence:
        study = self._study
        if not self._shown:
            return Evidence({}, {}, images=0, groups=0)
        names, groups = np.unique(self._sample_column("group"), return_inverse=True)
        scores, resampled = {}, {}
        for entry in self._shown:
            tallies = self._tallies(entry, groups)
            scores[entry.identity] = tally_scores(tallies.sum(1), study.manifest.ordered)
            blocks = [
                tally_scores(draws @ tallies, study.manifest.ordered)[study.manifest.metric].mean(0)
                for draws in (group_draws(len(names)) if len(self._shown) > 1 else [])
            ]
            resampled[entry.identity] = np.concatenate([[], *blocks])
        return Evidence(
            {entry.name: scores[entry.identity] for entry in study.scored},
            {entry.name: resampled[entry.identity] for entry in study.scored},
            images=len(self._images),
            groups=len(names),
        )

    def sections(self) -> list[Section]:
        if not self._shown:
            return []
        return [
            Section("Classes", self._class_blocks()),
            Section(
                "Subsets", [self._strata_table(column) for column in self._study.manifest.job.data.strata]
            ),
            Section("Hard images", [*self._mistakes(), *self._hardest()]),
        ]

    def _read_answers(self, entry: Entry) -> Answers:
        by_seed = []
        for names in entry.seeds.values():
            folds = [self._study.run.trial(name).predictions() for name in names]
            images = np.array([image for fold in folds for image in fold.images])
            order = images.argsort()
            labels = np.concatenate([fold.labels for fold in folds])[order]
            shares = np.concatenate([fold.probabilities for fold in folds])[order]
            if not self._images:
                self._images, self._labels = images[order].tolist(), labels
            elif images[order].tolist() != self._images:
                raise InputError(
                    f"'{entry.name}' was tested on other images than '{self._shown[0].name}', so they cannot "
                    "be compared. Give every variant the same data and split."
                )
            by_seed.append((shares.argmax(1), shares.max(1), shares[np.arange(len(labels)), labels]))
        return Answers(*map(np.stack, zip(*by_seed, strict=True)))

    def _sample_column(self, column: str) -> list:
        samples = self._study.run.samples()
        values = dict(zip(samples["image"].to_pylist(), samples[column].to_pylist(), strict=True))
        return [values[image] for image in self._images]

    @cached_property
    def _thumbnails(self) -> dict[str, bytes]:
        return self._study.run.thumbnails()

    def _tallies(self, entry: Entry, groups: np.ndarray) -> np.ndarray:
        """(seeds, groups, tally)"""
        predicted = self._answers[entry.identity].predicted
        return np.stack([group_tallies(self._labels, row, len(self._classes), groups) for row in predicted])

    def _class_blocks(self) -> list[Block]:
        large = len(self._classes) > class_plots.MOST_COUNTED
        most = MOST_LARGE_MATRICES if large else MOST_MATRICES
        blocks: list[Block] = []
        for number, entry in enumerate(self._shown):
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
        if len(self._shown) > most:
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

    def _strata_table(self, column: str) -> Block:
        manifest = self._study.manifest
        values = [dict(pairs or {}).get(column) or "(blank)" for pairs in self._sample_column("metadata")]
        names, strata, sizes = np.unique(values, return_inverse=True, return_counts=True)
        metrics = list(dict.fromkeys([manifest.metric, "accuracy"]))
        scores = [tally_scores(self._tallies(entry, strata), manifest.ordered) for entry in self._shown]
        rows = [
            [
                str(names[n]),
                entry.label,
                str(sizes[n]),
                *(MEASURES[m].spread(found[m][:, n]) for m in metrics),
            ]
            # Shorter first puts whole numbers, such as days, in their order.
            for n in sorted(
                range(len(names)), key=lambda n: len(str(names[n])) if str(names[n]).isdigit() else 99
            )
            for entry, found in zip(self._shown, scores, strict=True)
        ]
        header = [column, "Variant", "Test images", *(MEASURES[metric].heading for metric in metrics)]
        note = (
            "Macro scores average over the classes that are true or predicted within a subset. Where a "
            "subset lacks some classes, one stray prediction lowers them sharply, so read its accuracy."
        )
        return Table(
            f"by-{column}", f"Test scores by {column}", header, rows, (0, 1), [note], folded=len(rows) > 40
        )

    def _mistakes(self) -> list[Block]:
        entry, best = self._shown[0], self._study.best
        seeds = list(entry.seeds)
        row = seeds.index(best.seed) if best and best.seed in seeds else 0
        answers, model = self._answers[entry.identity], f"{entry.label}, seed {seeds[row]}"
        predicted, confidence = answers.predicted[row], answers.confidence[row]
        wrong = np.flatnonzero(predicted != self._labels)
        if not len(wrong):
            return [Text(f"{model}, classified every test image correctly.")]

        rows = [
            [
                self._images[n],
                self._classes[self._labels[n]],
                self._classes[predicted[n]],
                f"{confidence[n]:.0%}",
            ]
            for n in wrong[np.argsort(-confidence[wrong], kind="stable")][:MOST_MISTAKES]
        ]
        pictures = [
            (self._thumbnails[image], [f"True: {truth}", f"Predicted: {answer}, {share}", image])
            for image, truth, answer, share in rows
            if image in self._thumbnails
        ]
        title = f"The most confident mistakes of {model}"
        caption = f"{title}, which made {len(wrong):,} in all. Wrong labels often turn up here."
        header = ["Image", "True class", "Predicted class", "Confidence"]
        return [Gallery(caption, pictures), Table("mistakes", title, header, rows, (0, 1, 2), folded=True)]

    def _hardest(self) -> list[Block]:
        names = [entry.label for entry in self._shown]
        confidence = np.stack(
            [self._answers[entry.identity].truth_confidence.mean(0) for entry in self._shown]
        )
        overall = confidence.mean(0)
        members = (np.flatnonzero(self._labels == label) for label in np.unique(self._labels))
        hardest = [int(images[overall[images].argmin()]) for images in members]
        rows = [
            [self._classes[self._labels[n]], self._images[n], *map(SHARE.number, confidence[:, n])]
            for n in hardest
        ]
        title = "Probability (%) given to the true class, on the hardest test image of each class"
        blocks: list[Block] = [Table("hardest", title, ["Class", "Image", *names], rows, (0, 1), folded=True)]

        pictured = [n for n in hardest if self._images[n] in self._thumbnails]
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
                "jpegs": [self._thumbnails[self._images[n]] for n in drawn],
                "names": names,
                "confidence": confidence[:, drawn].tolist(),
            }
            blocks.insert(0, Chart("hardest", caption, class_plots.hardest, data))
        return blocks
