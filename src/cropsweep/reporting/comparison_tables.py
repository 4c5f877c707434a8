"""The comparison of variants as tables and a figure."""

from __future__ import annotations

import math
from statistics import fmean
from typing import Any

import numpy as np

from cropsweep.datasets.phrases import counted, listed
from cropsweep.reporting import plots
from cropsweep.reporting.blocks import Block, Chart, Section, Table
from cropsweep.reporting.comparison import Comparison
from cropsweep.reporting.study import Entry, Study
from cropsweep.reporting.wording import MEASURES, MISSING, amount, p_value, setting


def result_sections(comparison: Comparison) -> list[Section]:
    study = comparison.study
    compared = [entry for entry in study.entries if entry.variant.kind != "ablate"]
    rows = [(entry.label, entry) for entry in compared]
    blocks: list[Block] = [_table(comparison, "comparison", "Comparison of variants", "Variant", rows)]
    if len(study.scored) > 1:
        blocks.append(_chart(comparison))
    if study.scored:
        blocks += [_scores_table(comparison), _cost_table(study.scored)]
    return [Section("Results", blocks), Section("Ablations", list(_ablation_tables(comparison)))]


def _table(
    comparison: Comparison, name: str, caption: str, first_heading: str, rows: list[tuple[str, Entry]]
) -> Table:
    study, measure = comparison.study, comparison.measure
    contrasted = any(comparison.contrast(entry) for _, entry in rows)
    # What most papers quote stands beside the selection metric.
    quoted = [comparison.metric, "accuracy", "r2", "mask_map50", "mask_map", "map50", "map"]
    metrics = [m for m in dict.fromkeys(quoted) if m in _metrics(comparison)][:2]
    header = [first_heading, "Seeds", f"Validation {measure.name}{measure.unit}"]
    header += [f"Test {MEASURES[metric].name}{MEASURES[metric].unit}" for metric in metrics]
    header += ["Parameters (M)", "GMac"]
    if contrasted:
        header += [f"Difference in {measure.name}", "95% interval", "p (Holm)", "Against the base"]

    cells = []
    for label, entry in rows:
        validation = [result.val.get(comparison.metric, math.nan) for result in entry.done]
        row = [label, _seed_count(entry), measure.number(fmean(validation or [math.nan]))]
        row += [MEASURES[metric].spread(comparison.scores(entry, metric)) for metric in metrics]
        cells.append(row + _costs(entry)[:2] + (_contrast_cells(comparison, entry) if contrasted else []))

    best = [entry.identity for entry in study.entries if study.is_best(entry)]
    best_row = next((n for n, (_, entry) in enumerate(rows) if entry.identity in best), None)
    notes = _score_notes(study)
    if contrasted:
        notes.append(
            "Differences are from the base, on test data. Intervals count both the groups tested and the "
            f"seeds drawn; p is corrected for {counted(len(comparison.contrasts), 'comparison')}, and the "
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


def _seed_count(entry: Entry) -> str:
    planned = len({trial.planned.seed for trial in entry.trials})
    return str(planned) if len(entry.seeds) == planned else f"{len(entry.seeds)} of {planned}"


def _contrast_cells(comparison: Comparison, entry: Entry) -> list[str]:
    if contrast := comparison.contrast(entry):
        change, number = contrast.difference, comparison.measure.number
        interval = f"[{number(change.low, '+')}, {number(change.high, '+')}]"
        return [number(change.value, "+"), interval, p_value(contrast.corrected_p), contrast.verdict]
    if entry is comparison.base:
        return [MISSING] * 3 + ["base"]
    if not entry.seeds:
        return [MISSING] * 3 + ["no result"]
    return [MISSING] * 3 + ["same as base" if entry.identity == comparison.base.identity else "not tested"]


def _score_notes(study: Study) -> list[str]:
    notes = []
    if any(len(entry.seeds) > 1 for entry in study.entries):
        notes.append("Test scores are mean ± SD over seeds.")
    if (folds := study.manifest.job.repeat.folds) > 1:
        notes.append(f"Each seed's {folds} folds are pooled, so every group is tested once.")
    return notes


def _metrics(comparison: Comparison) -> list[str]:
    return list(next(iter(comparison.evidence.scores.values()), [comparison.metric]))


def _ablation_tables(comparison: Comparison) -> list[Table]:
    by_key: dict[str, list[Entry]] = {}
    for entry in comparison.study.entries:
        if entry.variant.kind == "ablate":
            by_key.setdefault(next(iter(entry.variant.overrides)), []).append(entry)

    tables = []
    for key, entries in by_key.items():
        base_value = entries[0].variant.base_value
        values: list[tuple[Any, Entry]] = []
        for entry in entries:
            same = entry.identity == comparison.base.identity
            value = entry.variant.overrides[key]
            values.append((value, comparison.base if same and value == base_value else entry))
        if not any(entry is comparison.base for _, entry in values):
            values.insert(0, (base_value, comparison.base))
        if all(isinstance(value, int | float) for value, _ in values):
            values.sort(key=lambda pair: pair[0])
        rows = [
            (setting(value) + " (base)" * (entry is comparison.base) + " (leaky split)" * entry.leaky, entry)
            for value, entry in values
        ]
        tables.append(_table(comparison, f"ablation-{key}", f"Ablation of {key}", key, rows))
    return tables


def _scores_table(comparison: Comparison) -> Table:
    metrics = _metrics(comparison)
    rows = [
        [entry.label, *(MEASURES[metric].spread(comparison.scores(entry, metric)) for metric in metrics)]
        for entry in comparison.study.scored
    ]
    header = ["Variant", *(MEASURES[metric].heading for metric in metrics)]
    return Table("scores", "All test scores", header, rows, notes=_score_notes(comparison.study))


def _cost_table(scored: list[Entry]) -> Table:
    header = ["Variant", "Parameters (M)", "GMac", "Size (MB)", "Training (s)", "Latency (ms)", "Device"]
    rows = [
        [entry.label, *_costs(entry), listed(sorted({result.device for result in entry.done}), None)]
        for entry in scored
    ]
    note = (
        "GMac (billions of multiply-accumulates) and latency are for one image. Times are medians over "
        "trials, which may have shared their device."
    )
    return Table("cost", "Size and speed", header, rows, (0, 6), [note])


def _chart(comparison: Comparison) -> Chart:
    measure, entries = comparison.measure, comparison.study.distinct(comparison.study.scored)
    changes = [contrast.difference if (contrast := comparison.contrast(entry)) else None for entry in entries]
    caption = f"Test {measure.name} of each seed (dots) and their mean (bar)."
    if any(changes):
        caption += " On the right, the difference from the base with its 95% interval."
    data = {
        "names": [entry.label for entry in entries],
        "seed_scores": [(comparison.scores(entry) * measure.scale).tolist() for entry in entries],
        "intervals": [[x * measure.scale for x in (c.value, c.low, c.high)] if c else None for c in changes],
        "score_label": f"Test {measure.name}{measure.unit}",
        "difference_label": "Difference from the base" + " (points)" * measure.percent,
    }
    return Chart("comparison", caption, plots.comparison, data)


def _costs(entry: Entry) -> list[str]:
    """Parameters in millions, GMac, size, training time and latency."""
    rows = [
        (cost.params / 1e6, cost.gmac, cost.size_mb, result.train_seconds, cost.latency_ms)
        for result in entry.done
        if (cost := result.cost)
    ]
    return [amount(value) for value in np.median(rows, axis=0)] if rows else [MISSING] * 5
