"""The parts of a report that describe the run itself: its state, its curves and its data."""

from __future__ import annotations

import math

from cropsweep.datasets.phrases import class_noun, counted, listed
from cropsweep.records import AuditSummary
from cropsweep.reporting import plots
from cropsweep.reporting.blocks import Block, Chart, Section, Table, Text
from cropsweep.reporting.study import Study

PARTS = {"train": "Training", "val": "Validation", "test": "Test", "excluded": "Excluded"}
MOST_LEFT_OUT = 200


def warnings(study: Study, audit: AuditSummary | None) -> list[str]:
    """What a reader must know before the numbers."""
    lines = []
    if study.manifest.job.data.synthetic:
        lines.append(
            "These are synthetic data. The scores show that the method runs, not how it does on plants."
        )
    trials = study.trials
    if pending := sum(trial.result is None for trial in trials):
        lines.append(
            f"This run is unfinished: {pending} of {counted(len(trials), 'trial')} pending. "
            "Run the job again to resume it."
        )
    if unplanned := [entry.name for entry in study.entries if not entry.trials]:
        lines.append(f"This run is unfinished: no search has yet chosen settings for {listed(unplanned, 6)}.")
    if failed := len(_failures(study)):
        lines.append(
            f"{counted(failed, 'trial')} failed, and the scores leave such trials out. Causes are below."
        )
    if leaky := [entry.name for entry in study.entries if entry.leaky]:
        lines.append(
            f"Reproducing a leaky split: {listed(leaky, 6)}. Any copies of held-out images stayed in the "
            "training data, which inflates validation and test scores."
        )
    if audit:
        lines += audit.warnings
        if left_out := sum(problem.left_out for problem in audit.problems):
            lines.append(f"{counted(left_out, 'file')} could not be used; see Data.")
    return lines


def failure_section(study: Study) -> Section:
    header = ["Variant", "Seed", "Fold", "Trial", "Cause"]
    rows = _failures(study)
    return Section("Failures", [Table("failures", "Failed trials", header, rows, (0, 3, 4))] if rows else [])


def curve_section(study: Study) -> Section:
    measure, metric = study.measure, study.manifest.metric
    histories = {}
    for entry in study.distinct(study.entries):
        trials = [
            [[e.epoch, e.train_loss, e.val_loss, e.val.get(metric, math.nan) * measure.scale] for e in epochs]
            for trial in entry.trials
            if (epochs := study.run.trial(trial.planned.trial).history())
        ]
        if trials:
            histories[entry.label] = trials

    labels = ["Training loss", "Validation loss", f"Validation {measure.name}{measure.unit}"]
    if not any(math.isfinite(row[2]) for trials in histories.values() for rows in trials for row in rows):
        del labels[1]  # a detector has no validation loss
        for row in (row for trials in histories.values() for rows in trials for row in rows):
            del row[2]
    names, step = list(histories), len(plots.COLOURS)
    blocks: list[Block] = []
    for start in range(0, len(names), step):
        shown = names[start : start + step]
        data = {"names": shown, "histories": [histories[name] for name in shown], "labels": labels}
        which = f" of {listed(shown, 2)}" if len(names) > step else ""
        name = f"curves-{start // step + 1}" if start else "curves"
        blocks.append(
            Chart(name, f"Learning curves{which}, a line per trial.", plots.curves, data, start > step)
        )
    return Section("Training", blocks)


def data_section(study: Study, audit: AuditSummary | None) -> Section:
    if audit is None:
        return Section("Data", [])
    parts = [part for part in PARTS if any(audit.counts.get(part, {}).values())]
    rows = [[name, *(str(audit.counts[part].get(name, 0)) for part in parts)] for name in audit.classes]
    noun = class_noun(audit.task)[0]
    rows.append(["All images", *(str(audit.part_sizes[part]) for part in parts)])
    caption = f"Images by {noun} and split" + ", in the first fold" * (study.manifest.job.repeat.folds > 1)
    blocks: list[Block] = [
        Text(" ".join([f"Images were split {audit.split_method}.", *audit.findings])),
        Table(
            "data",
            caption,
            [noun.capitalize(), *(PARTS[part] for part in parts)],
            rows,
            folded=len(rows) > 40,
        ),
    ]
    if left_out := [[p.image, p.problem, p.detail] for p in audit.problems if p.left_out]:
        note = f"The first {MOST_LEFT_OUT} of {len(left_out):,}; problems.csv has all."
        notes = [note] if len(left_out) > MOST_LEFT_OUT else []
        header, rows = ["File", "Problem", "Detail"], left_out[:MOST_LEFT_OUT]
        blocks.append(
            Table("left-out", "Files left out", header, rows, (0, 1, 2), notes, folded=len(rows) > 20)
        )
    return Section("Data", blocks)


def _failures(study: Study) -> list[list[str]]:
    return sorted(
        [
            planned.variant,
            str(planned.seed),
            str(planned.fold + 1),
            planned.trial,
            result.error or result.status,
        ]
        for planned, result in ((trial.planned, trial.result) for trial in study.trials)
        if result and result.status != "done"
    )
