"""A run as the report sees it: each variant with its trials, whatever the task."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass

from cropsweep.records import Manifest, PlannedTrial, TrialResult, TrialSettings, Variant
from cropsweep.reporting.wording import MEASURES, Measure
from cropsweep.runs import Run
from cropsweep.selection import best_trial


@dataclass(frozen=True)
class Trial:
    planned: PlannedTrial
    settings: TrialSettings | None
    result: TrialResult | None


@dataclass(frozen=True)
class Entry:
    """A variant and what has become of it."""

    variant: Variant
    trials: list[Trial]
    # The seeds that are done in every fold, each with its folds' trials. Only these are scored.
    seeds: dict[int, list[str]]

    @property
    def name(self) -> str:
        return self.variant.name

    @property
    def label(self) -> str:
        """The name, with what it does not tell: which model the base is, and whether the split leaks."""
        notes = ["leaky split"] if self.leaky else []
        if self.settings and self.settings.grading and self.settings.grading.grader.masks == "labelled":
            notes += ["true masks"] * ("mask" not in self.name)
        if self.variant.kind == "base" and self.settings and self.settings.model.name not in self.name:
            notes.insert(0, self.settings.model.name)
        return f"{self.name} ({', '.join(notes)})" if notes else self.name

    @property
    def settings(self) -> TrialSettings | None:
        return next((trial.settings for trial in self.trials if trial.settings), None)

    @property
    def leaky(self) -> bool:
        return self.settings is not None and self.settings.leaks == "keep"

    @property
    def identity(self) -> frozenset[str]:
        """Equal for variants whose settings resolve to the same trials."""
        return frozenset(trial.planned.trial for trial in self.trials)

    @property
    def done(self) -> list[TrialResult]:
        return [trial.result for trial in self.trials if trial.result and trial.result.status == "done"]


@dataclass(frozen=True)
class Study:
    run: Run
    manifest: Manifest
    entries: list[Entry]  # the base comes first
    best: PlannedTrial | None

    @property
    def measure(self) -> Measure:
        return MEASURES[self.manifest.metric]

    @property
    def task(self) -> str:
        return self.manifest.job.task or "classify"

    @property
    def scored(self) -> list[Entry]:
        return [entry for entry in self.entries if entry.seeds]

    @property
    def trials(self) -> list[Trial]:
        """Each trial once, however many variants name it."""
        return list({t.planned.trial: t for entry in reversed(self.entries) for t in entry.trials}.values())

    def is_best(self, entry: Entry) -> bool:
        return self.best is not None and self.best.variant == entry.name

    def distinct(self, entries: list[Entry]) -> list[Entry]:
        """`entries` without those that repeat an earlier one's trials."""
        first: dict[frozenset[str], Entry] = {}
        for entry in entries:
            first.setdefault(entry.identity, entry)
        return list(first.values())


def read_study(run: Run) -> Study:
    manifest = run.manifest()
    trials = defaultdict(list)
    for planned in manifest.trials:
        folder = run.trial(planned.trial)
        trials[planned.variant].append(Trial(planned, folder.settings(), folder.result()))

    entries = []
    for variant in manifest.variants:
        done = defaultdict(list)
        for trial in sorted(trials[variant.name], key=lambda trial: trial.planned.fold):
            if trial.result and trial.result.status == "done":
                done[trial.planned.seed].append(trial.planned.trial)
        seeds = {seed: names for seed, names in done.items() if len(names) == manifest.job.repeat.folds}
        entries.append(Entry(variant, trials[variant.name], seeds))
    return Study(run, manifest, entries, best_trial(run) if any(e.done for e in entries) else None)
