"""Variants against the base: the findings in words, the tables and the figure, whatever the task."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from cropsweep.datasets.phrases import counted
from cropsweep.reporting import plots
from cropsweep.reporting.blocks import Block, Chart, Section, Table
from cropsweep.reporting.statistics import LEVEL, Difference, Estimate, difference, holm
from cropsweep.reporting.study import Entry, Study
from cropsweep.reporting.wording import MEASURES, MISSING, amount, listing, p_value, setting
from cropsweep.tasks.table import higher_is_better

CHANCE = "could be chance"
FEW_GROUPS = 10


@dataclass(frozen=True)
class Evidence:
    """What a task supplies about its test data, by the name of each scored variant."""

    scores: dict[str, dict[str, np.ndarray]]  # metric → its value for each seed
    resampled: dict[str, np.ndarray]  # the selection metric's mean over seeds, on each draw of groups
    images: int
    groups: int


@dataclass(frozen=True)
class Contrast:
    difference: Difference
    corrected_p: float
    verdict: str


class Comparison:
    def __init__(self, study: Study, evidence: Evidence) -> None:
        self._study, self._evidence = study, evidence
        self._metric, self._measure = study.manifest.metric, study.measure
        self._base = study.entries[0]
        self._contrasts = self._test_against_base()

    def contrast(self, entry: Entry) -> Contrast | None:
        return self._contrasts.get(entry.identity)

    def findings(self) -> list[str]:
        study, measure = self._study, self._measure
        lines = []
        for best in filter(study.is_best, study.scored):
            score = measure.spread(self._scores(best)) + ("%" if measure.percent else "")
            seeds = f"mean ± SD of {len(best.seeds)} seeds" if len(best.seeds) > 1 else "one seed"
            outcome = f"test {measure.name} of {score} ({seeds}, {counted(self._evidence.images, 'image')})"
            if len(study.scored) == 1:
                lines.append(f"{best.label} has a {outcome}.")
            else:
                among = (
                    ", leaky splits aside," if not best.leaky and any(e.leaky for e in study.scored) else ""
                )
                lines.append(f"The best variant on validation data{among} is {best.label}, with a {outcome}.")

        verdicts: dict[str, list[str]] = {"better": [], "worse": [], CHANCE: []}
        for entry in study.distinct(study.scored):
            if contrast := self.contrast(entry):
                change = measure.number(contrast.difference.value, "+") + (
                    " points" if measure.percent else ""
                )
                verdicts[contrast.verdict].append(f"{entry.label} ({change})")
        for verdict in ("better", "worse"):
            if verdicts[verdict]:
                names = listing(verdicts[verdict], most=6)
                lines.append(f"{verdict.title()} than the base, by more than chance explains: {names}.")
        if verdicts[CHANCE]:
            lines.append(
                "The difference from the base cannot be told from chance for "
                f"{listing(verdicts[CHANCE], most=6)}. "
                "That does not show them to be equal: more test data or more seeds may separate them."
            )
        return lines + self._cautions()

    def sections(self) -> list[Section]:
        study = self._study
        compared = [entry for entry in study.entries if entry.variant.kind != "ablate"]
        rows = [(entry.label, entry) for entry in compared]
        blocks: list[Block] = [self._table("comparison", "Comparison of variants", "Variant", rows)]
        if len(study.scored) > 1:
            blocks.append(self._chart())
        if study.scored:
            blocks += [self._scores_table(), self._cost_table()]
        return [Section("Results", blocks), Section("Ablations", list(self._ablation_tables()))]

    def _scores(self, entry: Entry, metric: str | None = None) -> np.ndarray:
        return self._evidence.scores.get(entry.name, {}).get(metric or self._metric, np.array([]))

    def _test_against_base(self) -> dict[frozenset[str], Contrast]:
        """Variants that share their trials are one hypothesis, so they count once in Holm's correction."""

        def estimate(entry: Entry) -> Estimate:
            return Estimate(self._scores(entry), self._evidence.resampled[entry.name])

        others = self._study.distinct(self._study.scored)[1:] if self._base.seeds else []
        found = {
            entry.identity: change
            for entry in others
            if (change := difference(estimate(entry), estimate(self._base), self._evidence.groups))
        }
        contrasts = {}
        for (identity, change), p in zip(found.items(), holm([c.p for c in found.values()]), strict=True):
            direction = "better" if (change.value > 0) == higher_is_better(self._metric) else "worse"
            contrasts[identity] = Contrast(change, p, direction if p < LEVEL else CHANCE)
        return contrasts

    def _cautions(self) -> list[str]:
        study, lines = self._study, []
        tested = [entry for entry in study.scored if self.contrast(entry)]
        if tested and any(len(entry.seeds) == 1 for entry in [self._base, *tested]):
            lines.append(
                "With one seed, an interval holds for these trained weights only: training again could "
                "give another result. Set repeat.seeds to 3 or more to count that too."
            )
        if len(study.distinct(study.scored)) > 1:
            if not self._base.seeds:
                lines.append("The base has no result, so no difference is tested.")
            elif self._evidence.groups < FEW_GROUPS:
                outcome = "the intervals are rough" if tested else "no difference can be tested"
                lines.append(
                    f"The test set has only {counted(self._evidence.groups, 'group')}, so {outcome}."
                )
        return lines

    def _table(self, name: str, caption: str, first_heading: str, rows: list[tuple[str, Entry]]) -> Table:
        study, measure = self._study, self._measure
        contrasted = any(self.contrast(entry) for _, entry in rows)
        # What most papers quote stands beside the selection metric.
        quoted = [self._metric, "accuracy", "r2", "mask_map50", "mask_map", "map50", "map"]
        metrics = [m for m in dict.fromkeys(quoted) if m in self._metrics()][:2]
        header = [first_heading, "Seeds", f"Validation {measure.name}{measure.unit}"]
        header += [f"Test {MEASURES[metric].name}{MEASURES[metric].unit}" for metric in metrics]
        header += ["Parameters (M)", "GMac"]
        if contrasted:
            header += [f"Difference in {measure.name}", "95% interval", "p (Holm)", "Against the base"]

        cells = []
        for label, entry in rows:
            validation = [result.val.get(self._metric, math.nan) for result in entry.done]
            row = [label, self._seed_count(entry), measure.number(_mean(validation))]
            row += [MEASURES[metric].spread(self._scores(entry, metric)) for metric in metrics]
            cells.append(row + _costs(entry)[:2] + (self._contrast_cells(entry) if contrasted else []))

        best = [entry.identity for entry in study.entries if study.is_best(entry)]
        best_row = next((n for n, (_, entry) in enumerate(rows) if entry.identity in best), None)
        notes = self._score_notes()
        if contrasted:
            notes.append(
                "Differences are from the base, on test data. Intervals count both the groups tested and the "
                f"seeds drawn; p is corrected for {counted(len(self._contrasts), 'comparison')}, and the "
                "intervals are not."
            )
            if any(len(entry.seeds) == 1 for _, entry in rows):
                notes.append("With one seed, an interval holds for these trained weights only.")
        text_columns = (0, len(header) - 1) if contrasted else (0,)
        table = Table(name, caption, header, cells, text_columns, notes)
        if len(rows) > 1 and best_row is not None:
            table.best_row = best_row
            table.notes.append(f"Chosen on validation data: {rows[best_row][0]}.")
        return table

    def _seed_count(self, entry: Entry) -> str:
        planned = len({trial.planned.seed for trial in entry.trials})
        return str(planned) if len(entry.seeds) == planned else f"{len(entry.seeds)} of {planned}"

    def _contrast_cells(self, entry: Entry) -> list[str]:
        if contrast := self.contrast(entry):
            change, number = contrast.difference, self._measure.number
            interval = f"[{number(change.low, '+')}, {number(change.high, '+')}]"
            return [number(change.value, "+"), interval, p_value(contrast.corrected_p), contrast.verdict]
        if entry is self._base:
            return [MISSING] * 3 + ["base"]
        if not entry.seeds:
            return [MISSING] * 3 + ["no result"]
        return [MISSING] * 3 + ["same as base" if entry.identity == self._base.identity else "not tested"]

    def _score_notes(self) -> list[str]:
        notes = []
        if any(len(entry.seeds) > 1 for entry in self._study.entries):
            notes.append("Test scores are mean ± SD over seeds.")
        if (folds := self._study.manifest.job.repeat.folds) > 1:
            notes.append(f"Each seed's {folds} folds are pooled, so every group is tested once.")
        return notes

    def _metrics(self) -> list[str]:
        return list(next(iter(self._evidence.scores.values()), [self._metric]))

    def _ablation_tables(self) -> list[Table]:
        by_key: dict[str, list[Entry]] = {}
        for entry in self._study.entries:
            if entry.variant.kind == "ablate":
                by_key.setdefault(next(iter(entry.variant.overrides)), []).append(entry)

        tables = []
        for key, entries in by_key.items():
            base_value = entries[0].variant.base_value
            values: list[tuple[Any, Entry]] = []
            for entry in entries:
                same = entry.identity == self._base.identity
                value = entry.variant.overrides[key]
                values.append((value, self._base if same and value == base_value else entry))
            if not any(entry is self._base for _, entry in values):
                values.insert(0, (base_value, self._base))
            if all(isinstance(value, int | float) for value, _ in values):
                values.sort(key=lambda pair: pair[0])
            rows = [
                (setting(value) + " (base)" * (entry is self._base) + " (leaky split)" * entry.leaky, entry)
                for value, entry in values
            ]
            tables.append(self._table(f"ablation-{key}", f"Ablation of {key}", key, rows))
        return tables

    def _scores_table(self) -> Table:
        metrics = self._metrics()
        rows = [
            [entry.label, *(MEASURES[metric].spread(self._scores(entry, metric)) for metric in metrics)]
            for entry in self._study.scored
        ]
        header = ["Variant", *(MEASURES[metric].heading for metric in metrics)]
        return Table("scores", "All test scores", header, rows, notes=self._score_notes())

    def _cost_table(self) -> Table:
        scored = self._study.scored
        header = ["Variant", "Parameters (M)", "GMac", "Size (MB)", "Training (s)", "Latency (ms)", "Device"]
        rows = [
            [entry.label, *_costs(entry), listing(sorted({result.device for result in entry.done}))]
            for entry in scored
        ]
        note = (
            "GMac (billions of multiply-accumulates) and latency are for one image. Times are medians over "
            "trials, which may have shared their device."
        )
        return Table("cost", "Size and speed", header, rows, (0, 6), [note])

    def _chart(self) -> Chart:
        measure, entries = self._measure, self._study.distinct(self._study.scored)
        changes = [contrast.difference if (contrast := self.contrast(entry)) else None for entry in entries]
        caption = f"Test {measure.name} of each seed (dots) and their mean (bar)."
        if any(changes):
            caption += " On the right, the difference from the base with its 95% interval."
        data = {
            "names": [entry.label for entry in entries],
            "seed_scores": [(self._scores(entry) * measure.scale).tolist() for entry in entries],
            "intervals": [
                [x * measure.scale for x in (c.value, c.low, c.high)] if c else None for c in changes
            ],
            "score_label": f"Test {measure.name}{measure.unit}",
            "difference_label": "Difference from the base" + " (points)" * measure.percent,
        }
        return Chart("comparison", caption, plots.comparison, data)


def _mean(values: list[float]) -> float:
    return sum(values) / len(values) if values else math.nan


def _costs(entry: Entry) -> list[str]:
    """Parameters in millions, GMac, size, training time and latency."""
    rows = [
        (cost.params / 1e6, cost.gmac, cost.size_mb, result.train_seconds, cost.latency_ms)
        for result in entry.done
        if (cost := result.cost)
    ]
    return [amount(value) for value in np.median(rows, axis=0)] if rows else [MISSING] * 5
