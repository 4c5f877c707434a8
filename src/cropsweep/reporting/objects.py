"""What a report says about the objects that detectors and segmenters found in the test images."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from cropsweep.datasets.phrases import listed
from cropsweep.reporting import object_plots, plots
from cropsweep.reporting.blocks import Block, Chart, Section, Table
from cropsweep.reporting.study import Entry, Study
from cropsweep.reporting.task_report import TaskReport
from cropsweep.reporting.wording import MEASURES, MISSING, SHARE, Measure, amount
from cropsweep.tasks import object_metrics
from cropsweep.tasks.matching import from_table
from cropsweep.tasks.table import TASKS

MOST_CURVES = 11  # classes; one more panel is their mean
EXAMPLES, MOST_ROWS, MOST_DRAWN = 5, 8, 60


@dataclass(frozen=True)
class Finds:
    """One seed's matches, with its folds pooled."""

    matches: np.ndarray
    outlines: pa.ChunkedArray


class ObjectReport(TaskReport):
    subset_metrics = ("precision", "recall")
    subset_note = "mAP averages over the classes that a subset holds."

    def __init__(self, study: Study) -> None:
        super().__init__(study)
        self._classes = study.manifest.classes
        self._kind = TASKS[study.task].overlap
        self.interval_metrics = tuple(m for m in object_metrics.metric_names(self._kind) if m != "f1")
        self._finds = {e.identity: [self._read(e, names) for names in e.seeds.values()] for e in self.shown}

    def scores(
        self, entry: Entry, groups: np.ndarray, draws: np.ndarray | None, metrics: Sequence[str] | None = None
    ) -> dict[str, np.ndarray]:
        weights = (np.eye(groups.max() + 1) if draws is None else draws)[:, groups]
        # Only the variance between draws is used, but a subset's score is shown.
        score = partial(object_metrics.weighted, kind=self._kind, weights=weights, rough=draws is not None)
        return {
            metric: np.stack([score(metric, seed.matches) for seed in self._finds[entry.identity]])
            for metric in metrics or object_metrics.metric_names(self._kind)
        }

    def sections(self) -> list[Section]:
        if not self.shown:
            return []
        by_class = [self._class_table(entry, folded=number > 0) for number, entry in enumerate(self.shown)]
        title = "Masks" if self._kind == "mask" else "Detection"
        return [
            Section(title, [self.interval_table(), self._operating_table(), *self._curves()]),
            Section("Classes", list(by_class)),
            self.subsets(),
            Section("Examples", self._examples()),
        ]

    def methods(self) -> list[str]:
        overlap = "masks" if self._kind == "mask" else "boxes"
        return [
            "Average precision followed the COCO protocol (101 recall levels, at an IoU of 0.5 and from 0.5 "
            "to 0.95), pooled over images, without its limit of 100 objects per image.",
            f"Precision, recall and F1 were of {overlap} at an IoU of 0.5, above the confidence that gave "
            "each model its best F1 on validation data.",
        ]

    def _read(self, entry: Entry, names: list[str]) -> Finds:
        images: list[str] = []
        parts, tables = [], []
        for folder in map(self.study.run.trial, names):
            tables.append(folder.matches())
            parts.append(from_table(tables[-1]))
            parts[-1]["image"] += len(images)
            images += folder.test_images()
        matches = np.concatenate(parts)
        matches["image"] = self.order_of(entry, images).argsort()[matches["image"]]
        return Finds(matches, pa.concat_tables(tables)["outlines"])

    def _operating_table(self) -> Table:
        rows = []
        for entry in self.shown:
            threshold = Measure("", percent=False).spread([r.calibration.threshold or 0 for r in entry.done])
            latency = float(np.median([result.cost.latency_ms for result in entry.done if result.cost]))
            rows.append([entry.label, threshold, amount(1000 / latency), self._false_alarms(entry)])
        header = ["Variant", "Confidence threshold", "Frames/s", "Images without objects that got one (%)"]
        notes = [
            "Each threshold gives its model the best F1 on validation data. Frames/s is for one image at a "
            "time, or one tile, on the trial's device, without decoding the file."
        ]
        if all(row[-1] == MISSING for row in rows):  # every test image has objects
            header, rows = header[:-1], [row[:-1] for row in rows]
        return Table("operating", "Thresholds and speed", header, rows, notes=notes)

    def _false_alarms(self, entry: Entry) -> str:
        shares = []
        for finds in self._finds[entry.identity]:
            kept = finds.matches[finds.matches["kept"]]
            if len(empty := np.setdiff1d(np.arange(len(self.images)), kept["image"][kept["truth"]])):
                shares.append(np.isin(empty, kept["image"]).mean())
        return SHARE.spread(shares)

    def _class_table(self, entry: Entry, folded: bool) -> Table:
        once, rows = np.ones((1, len(self.images))), []
        prefix = "mask_" * (self._kind == "mask")
        metrics = [f"{prefix}map50", f"{prefix}map", "precision", "recall"]
        for label, name in enumerate(self._classes):
            seeds = [finds.matches[finds.matches["label"] == label] for finds in self._finds[entry.identity]]
            values = [
                [object_metrics.weighted(m, own, self._kind, once)[0] for own in seeds] for m in metrics
            ]
            rows.append([name, str(seeds[0]["truth"].sum()), *map(SHARE.spread, values)])
        header = ["Class", "Test objects", *(MEASURES[m].heading.replace("mAP", "AP") for m in metrics)]
        return Table(
            f"classes-{entry.name}", f"Scores of {entry.label} by class", header, rows, folded=folded
        )

    def _curves(self) -> list[Block]:
        first = self._finds[self.shown[0].identity][0].matches
        labels, counts = np.unique(first["label"][first["truth"]], return_counts=True)
        drawn = np.sort(np.argsort(-counts, kind="stable")[:MOST_CURVES])
        titles = [self._classes[label] for label in labels[drawn]]

        def curves(entry: Entry) -> list[list[float]]:
            by_seed = [
                [object_metrics.precision_at_recalls(m[m["label"] == label], self._kind) for label in labels]
                for m in (finds.matches for finds in self._finds[entry.identity])
            ]
            by_class = np.mean(by_seed, 0)
            overall = [by_class.mean(0)] * (len(labels) > 1)
            return np.round([*overall, *by_class[drawn]], 4).tolist()

        titles = ["Mean over classes"] * (len(labels) > 1) + titles
        caption = "Precision against recall at an IoU of 0.5, as a mean over seeds."
        blocks: list[Block] = []
        for suffix, entries in self._pages(len(plots.COLOURS)):
            data = {
                "names": [e.label for e in entries],
                "titles": titles,
                "curves": list(map(curves, entries)),
            }
            blocks.append(Chart(f"precision-recall{suffix}", caption, object_plots.precision_recall, data))
        return blocks

    def _examples(self) -> list[Block]:
        images = self._example_images()
        if not images:
            return []
        lead = self._finds[self.shown[0].identity][0]
        blocks: list[Block] = []
        for suffix, entries in self._pages(MOST_ROWS):
            rows = [[self._drawn(lead, image, truth=True) for image in images]]
            for entry in entries:
                finds = self._finds[entry.identity][self.featured_seed(entry)]
                rows.append([self._drawn(finds, image, truth=False) for image in images])
            data = {
                "jpegs": [self.thumbnails[self.images[image]] for image in images],
                "names": ["True", *(entry.label for entry in entries)],
                "classes": self._classes,
                "objects": rows,
            }
            caption = (
                "What each variant finds above its threshold, under the true objects. A dashed outline is a "
                f"wrong find. The images run evenly from the best to the worst of {self.shown[0].label}: "
                f"{listed([self.images[image][-40:] for image in images], None)}."
            )
            blocks.append(Chart(f"examples{suffix}", caption, object_plots.side_by_side, data))
        return blocks

    def _example_images(self) -> list[int]:
        """Evenly spaced in the leading variant's F1, so that they flatter no model."""
        entry = self.shown[0]
        matches = self._finds[entry.identity][self.featured_seed(entry)].matches
        kept = matches[matches["kept"]]
        objects = np.bincount(kept["image"], minlength=len(self.images))
        right = np.bincount(kept["image"], kept[f"{self._kind}_hit"] & 1, minlength=len(self.images))
        ranked = np.argsort(-right / np.maximum(objects, 1), kind="stable")
        usable = [int(n) for n in ranked if objects[n] and self.images[n] in self.thumbnails]
        spaced = np.linspace(0, len(usable) - 1, min(EXAMPLES, len(usable))).round().astype(int)
        return [usable[index] for index in spaced]

    def _drawn(self, finds: Finds, image: int, truth: bool) -> list[dict[str, Any]]:
        matches, drawn = finds.matches, []
        chosen = (matches["image"] == image) & matches["kept"] & (matches["truth"] == truth)
        for index in np.flatnonzero(chosen)[:MOST_DRAWN]:
            row = matches[index]
            left, top, right, bottom = (float(row[edge]) for edge in ("left", "top", "right", "bottom"))
            polygons = finds.outlines[int(index)].as_py() or [
                [left, top, right, top, right, bottom, left, bottom]
            ]
            drawn.append(
                {
                    "label": int(row["label"]),
                    "right": bool(truth or row[f"{self._kind}_hit"] & 1),
                    "polygons": [np.round(polygon, 4).tolist() for polygon in polygons],
                }
            )
        return drawn

    def _pages(self, size: int) -> list[tuple[str, list[Entry]]]:
        """The variants, as many at a time as a figure has room for, with a suffix for its name."""
        size = math.ceil(len(self.shown) / math.ceil(len(self.shown) / size))  # evenly filled
        starts = range(0, len(self.shown), size)
        return [(f"-{start // size + 1}" * bool(start), self.shown[start : start + size]) for start in starts]
