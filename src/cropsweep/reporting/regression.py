"""What a report says about a regressor's test predictions."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from cropsweep.reporting import value_plots
from cropsweep.reporting.blocks import Block, Chart, Gallery, Section, Table
from cropsweep.reporting.study import Entry, Study
from cropsweep.reporting.task_report import TaskReport
from cropsweep.tasks.value_metrics import group_tallies, tally_scores

MOST_PANELS, MOST_MISSES, MOST_POINTS = 12, 12, 2000


class ValueReport(TaskReport):
    interval_metrics = subset_metrics = ("mae", "rmse", "r2")
    subset_note = "R² is against the subset's own mean, so a subset with little spread scores low."

    def __init__(self, study: Study) -> None:
        super().__init__(study)
        self._measured = np.array([])
        self._predicted = {
            e.identity: np.stack([self._read(e, n) for n in e.seeds.values()]) for e in self.shown
        }

    def scores(
        self, entry: Entry, groups: np.ndarray, draws: np.ndarray | None, metrics: Sequence[str] | None = None
    ) -> dict[str, np.ndarray]:
        tallies = np.stack(
            [group_tallies(self._measured, row, groups) for row in self._predicted[entry.identity]]
        )
        return tally_scores(tallies if draws is None else draws @ tallies)

    def sections(self) -> list[Section]:
        if not self.shown:
            return []
        return [
            Section("Values", [self.interval_table(), self._chart()]),
            self.subsets(),
            Section("Hard images", self._misses()),
        ]

    def methods(self) -> list[str]:
        return [
            "Labels were standardised by the training images' mean and standard deviation, and fitted with "
            "Huber's loss. Errors are in the label's units."
        ]

    def _read(self, entry: Entry, names: list[str]) -> np.ndarray:
        rows = [row for name in names for row in self.study.run.trial(name).prediction_rows()[1:]]
        order = self.order_of(entry, [row[0] for row in rows])
        self._measured, predicted = np.array([row[1:] for row in rows], np.float64)[order].T
        return predicted

    def _chart(self) -> Chart:
        entries, every = self.shown[:MOST_PANELS], -(-len(self.images) // MOST_POINTS)
        data = {
            "quantity": self.study.manifest.classes[0],
            "names": [entry.label for entry in entries],
            "measured": self._measured[::every].tolist(),
            "predicted": [
                self._predicted[e.identity][self.featured_seed(e), ::every].tolist() for e in entries
            ],
        }
        points = "each test image" if every == 1 else f"one test image in {every}"
        caption = (
            f"Predicted against measured values for {points}, from one seed. On the line they are equal."
        )
        return Chart("predicted-measured", caption, value_plots.scatter, data)

    def _misses(self) -> list[Block]:
        entry = self.shown[0]
        seed = self.featured_seed(entry)
        predicted = self._predicted[entry.identity][seed]
        worst = np.argsort(-np.abs(predicted - self._measured), kind="stable")[:MOST_MISSES]
        rows = [[self.images[n], f"{self._measured[n]:.5g}", f"{predicted[n]:.4g}"] for n in worst]
        pictures = [
            (self.thumbnails[image], [f"Measured: {truth}", f"Predicted: {answer}", image])
            for image, truth, answer in rows
            if image in self.thumbnails
        ]
        title = f"The largest errors of {entry.label}, seed {list(entry.seeds)[seed]}"
        return [
            Gallery(f"{title}. Mistyped measurements often turn up here.", pictures),
            Table("misses", title, ["Image", "Measured", "Predicted"], rows, folded=True),
        ]
