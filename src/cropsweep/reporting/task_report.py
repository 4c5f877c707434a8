"""What the reports of all tasks do alike with test predictions: resample groups, and score subsets."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from cropsweep.errors import InputError
from cropsweep.reporting.blocks import Section, Table
from cropsweep.reporting.comparison import Evidence
from cropsweep.reporting.methods import training_sentences
from cropsweep.reporting.statistics import Estimate, group_draws, interval
from cropsweep.reporting.study import Entry, Study
from cropsweep.reporting.wording import MEASURES, MISSING

ScoresByVariant = dict[frozenset[str], dict[str, np.ndarray]]  # by `Entry.identity`, then by metric


class TaskReport(ABC):
    """A variant's test images are its folds' together, in the order of their names."""

    interval_metrics: tuple[str, ...] = ()  # those of `interval_table`
    subset_metrics: tuple[str, ...] = ()  # shown by stratum, beside the selection metric
    subset_note = ""

    def __init__(self, study: Study) -> None:
        self.study = study
        self.images: list[str] = []
        # The chosen variant leads, and variants that repeat another's trials are shown once.
        self.shown = sorted(study.distinct(study.scored), key=lambda entry: not study.is_best(entry))

    @abstractmethod
    def scores(
        self, entry: Entry, groups: np.ndarray, draws: np.ndarray | None, metrics: Sequence[str] | None = None
    ) -> dict[str, np.ndarray]:
        """At least these metrics, or all, each as (seeds, draws).

        `groups` numbers each image's group from 0, and `draws` says how often each group counts in
        each draw. Without `draws`, each group is scored alone.
        """

    @abstractmethod
    def sections(self) -> list[Section]: ...

    def training(self) -> list[str]:
        """Sentences for the methods section, on how the base was trained."""
        base = self.study.entries[0].settings
        return training_sentences(self.study, base) if base else []

    def methods(self) -> list[str]:
        """Sentences for the methods section, on how the task is scored."""
        return []

    def evidence(self) -> Evidence:
        if not self.shown:
            return Evidence({}, {}, images=0, groups=0)
        metric, scored = self.study.manifest.metric, self.study.scored
        return Evidence(
            {entry.name: self._whole[entry.identity] for entry in scored},
            {entry.name: self._resampled[entry.identity].get(metric, np.array([])) for entry in scored},
            images=len(self.images),
            groups=self._group_count,
        )

    def order_of(self, entry: Entry, images: Sequence[str]) -> np.ndarray:
        """Where each of `self.images` is among these. The first call sets them."""
        order = sorted(range(len(images)), key=images.__getitem__)
        in_order = [images[index] for index in order]
        self.images = self.images or in_order
        if in_order != self.images:
            raise InputError(
                f"'{entry.name}' was tested on other images than '{self.shown[0].name}', so they cannot "
                "be compared. Give every variant the same data and split."
            )
        return np.array(order)

    def featured_seed(self, entry: Entry) -> int:
        """The position of the seed that examples are taken from: the chosen model's, or the first."""
        seeds, best = list(entry.seeds), self.study.best
        return seeds.index(best.seed) if best and self.study.is_best(entry) and best.seed in seeds else 0

    @cached_property
    def thumbnails(self) -> dict[str, bytes]:
        return self.study.run.thumbnails()

    def subsets(self) -> Section:
        return Section("Subsets", [self._strata_table(name) for name in self.study.manifest.job.data.strata])

    def interval_table(self) -> Table:
        metrics, rows = self.interval_metrics, []
        for entry in self.shown:
            whole, resampled, cells = self._whole[entry.identity], self._resampled[entry.identity], []
            for metric in metrics:
                number, value = MEASURES[metric].number, float(whole[metric].mean())
                found = interval(Estimate(whole[metric], resampled[metric]), self._group_count)
                low, high = (
                    np.clip([found.low, found.high], *MEASURES[metric].limits) if found else (np.nan, np.nan)
                )
                cells.append(f"{number(value)} [{number(low)}, {number(high)}]" if found else MISSING)
            rows.append([entry.label, *cells])
        note = "Intervals count the groups tested and, where there are several, the seeds drawn."
        header = ["Variant", *(MEASURES[metric].heading for metric in metrics)]
        return Table("intervals", "Test scores with 95% intervals", header, rows, notes=[note])

    @cached_property
    def _groups(self) -> np.ndarray:
        return np.unique(self._sample_column("group"), return_inverse=True)[1]

    @property
    def _group_count(self) -> int:
        return int(self._groups.max()) + 1

    @cached_property
    def _whole(self) -> ScoresByVariant:
        """Every metric, for each seed."""
        as_one = np.zeros(len(self.images), np.int64)
        return {
            entry.identity: {name: values[:, 0] for name, values in self.scores(entry, as_one, None).items()}
            for entry in self.shown
        }

    @cached_property
    def _resampled(self) -> ScoresByVariant:
        """The mean over seeds on each draw, of the metrics that are given an interval."""
        compared = [self.study.manifest.metric] * (len(self.shown) > 1)
        metrics = list(dict.fromkeys([*compared, *self.interval_metrics]))
        found = {entry.identity: dict.fromkeys(metrics, np.array([])) for entry in self.shown}
        # Drawing costs as much as scoring a variant, so each block of draws serves them all.
        for draws in group_draws(self._group_count) if metrics else ():
            for entry in self.shown:
                scores, own = self.scores(entry, self._groups, draws, metrics), found[entry.identity]
                own |= {metric: np.append(own[metric], scores[metric].mean(0)) for metric in metrics}
        return found

    @cached_property
    def _metadata(self) -> list[dict[str, str]]:
        return [dict(pairs or {}) for pairs in self._sample_column("metadata")]

    def _sample_column(self, column: str) -> list:
        samples = self.study.run.samples()
        values = dict(zip(samples["image"].to_pylist(), samples[column].to_pylist(), strict=True))
        return [values[image] for image in self.images]

    def _strata_table(self, column: str) -> Table:
        values = [row.get(column) or "(blank)" for row in self._metadata]
        names, strata, sizes = np.unique(values, return_inverse=True, return_counts=True)
        metrics = list(dict.fromkeys([self.study.manifest.metric, *self.subset_metrics]))
        scores = [self.scores(entry, strata, None, metrics) for entry in self.shown]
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
            for entry, found in zip(self.shown, scores, strict=True)
        ]
        header = [column, "Variant", "Test images", *(MEASURES[metric].heading for metric in metrics)]
        notes, caption = [self.subset_note] * bool(self.subset_note), f"Test scores by {column}"
        return Table(f"by-{column}", caption, header, rows, (0, 1), notes, folded=len(rows) > 40)
