"""Variants against the base, whatever the task: the tests, and the findings in words."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from cropsweep.datasets.phrases import counted, listed
from cropsweep.reporting.statistics import LEVEL, Difference, Estimate, difference, holm
from cropsweep.reporting.study import Entry, Study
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
        self.study, self.evidence = study, evidence
        self.metric, self.measure = study.manifest.metric, study.measure
        self.base = study.entries[0]
        self.contrasts = self._test_against_base()

    def contrast(self, entry: Entry) -> Contrast | None:
        return self.contrasts.get(entry.identity)

    def findings(self) -> list[str]:
        study, measure = self.study, self.measure
        lines = []
        for best in filter(study.is_best, study.scored):
            score = measure.spread(self.scores(best)) + ("%" if measure.percent else "")
            seeds = f"mean ± SD of {len(best.seeds)} seeds" if len(best.seeds) > 1 else "one seed"
            outcome = f"test {measure.name} of {score} ({seeds}, {counted(self.evidence.images, 'image')})"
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
                names = listed(verdicts[verdict], most=6)
                lines.append(f"{verdict.title()} than the base, by more than chance explains: {names}.")
        if verdicts[CHANCE]:
            lines.append(
                "The difference from the base cannot be told from chance for "
                f"{listed(verdicts[CHANCE], most=6)}. "
                "That does not show them to be equal: more test data or more seeds may separate them."
            )
        return lines + self._cautions()

    def scores(self, entry: Entry, metric: str | None = None) -> np.ndarray:
        return self.evidence.scores.get(entry.name, {}).get(metric or self.metric, np.array([]))

    def _test_against_base(self) -> dict[frozenset[str], Contrast]:
        """Variants that share their trials are one hypothesis, so they count once in Holm's correction."""

        def estimate(entry: Entry) -> Estimate:
            return Estimate(self.scores(entry), self.evidence.resampled[entry.name])

        others = self.study.distinct(self.study.scored)[1:] if self.base.seeds else []
        found = {
            entry.identity: change
            for entry in others
            if (change := difference(estimate(entry), estimate(self.base), self.evidence.groups))
        }
        contrasts = {}
        for (identity, change), p in zip(found.items(), holm([c.p for c in found.values()]), strict=True):
            direction = "better" if (change.value > 0) == higher_is_better(self.metric) else "worse"
            contrasts[identity] = Contrast(change, p, direction if p < LEVEL else CHANCE)
        return contrasts

    def _cautions(self) -> list[str]:
        study, lines = self.study, []
        tested = [entry for entry in study.scored if self.contrast(entry)]
        if tested and any(len(entry.seeds) == 1 for entry in [self.base, *tested]):
            lines.append(
                "With one seed, an interval holds for these trained weights only: training again could "
                "give another result. Set repeat.seeds to 3 or more to count that too."
            )
        if len(study.distinct(study.scored)) > 1:
            if not self.base.seeds:
                lines.append("The base has no result, so no difference is tested.")
            elif self.evidence.groups < FEW_GROUPS:
                outcome = "the intervals are rough" if tested else "no difference can be tested"
                lines.append(f"The test set has only {counted(self.evidence.groups, 'group')}, so {outcome}.")
        return lines
