"""What each search tried, what won, and which settings mattered."""

from __future__ import annotations

import math
from collections import Counter

import numpy as np

from cropsweep.records import Ledger, Suggestion
from cropsweep.reporting import plots
from cropsweep.reporting.blocks import Block, Chart, Section, Table
from cropsweep.reporting.study import Study
from cropsweep.reporting.wording import MISSING, setting
from cropsweep.tasks.table import higher_is_better

FEWEST_FOR_IMPORTANCE = 8
MOST_CHARTS = 12


def search_section(study: Study) -> Section:
    measure, folds = study.measure, study.manifest.job.repeat.folds
    score_heading = f"Validation {measure.name}{measure.unit}"
    rows = []
    details: list[Block] = []
    for number, planned in enumerate(study.manifest.searches):
        ledger = study.run.ledger(planned.ledger) or Ledger(name=planned.ledger, space={})
        name = planned.variant + (f", fold {planned.fold + 1}" if folds > 1 else "")
        statuses = Counter(suggestion.status for suggestion in ledger.suggestions)
        winner = next((found for found in ledger.suggestions if found.number == ledger.winner), None)
        chosen = ", ".join(f"{k} = {setting(v)}" for k, v in winner.values.items()) if winner else "none yet"
        counts = [len(ledger.suggestions), statuses["done"], statuses["pruned"], statuses["failed"]]
        rows.append([name, *map(str, counts), measure.number(_score(winner)), chosen])

        if number < MOST_CHARTS and _scored(ledger):
            details.append(_chart(study, ledger, name, score_heading, folded=number > 0))
        if ledger.suggestions:
            details.append(_trials_table(study, ledger, name, score_heading))
    if not rows:
        return Section("Search", [])
    header = ["Variant", "Trials", "Finished", "Pruned", "Failed", score_heading, "Chosen settings"]
    note = "The best of many validation scores is optimistic. Quote the test scores of the retrained winners."
    return Section("Search", [Table("search", "Searched settings", header, rows, (0, 6), [note]), *details])


def importances(ledger: Ledger) -> dict[str, float]:
    """Per setting, the share of the variance in the trials' ranks that it explains alone; greatest first.

    Ranks keep one diverged trial from deciding everything. The share is adjusted for the number of
    levels, so a setting with no effect scores about 0 however many values it has.
    """
    trials = _scored(ledger)
    ranks = _ranks([_score(trial) for trial in trials])
    if len(trials) < FEWEST_FOR_IMPORTANCE or ranks.var() == 0:
        return {}
    shares = {}
    for key, space in ledger.space.items():
        values = [trial.values.get(key) for trial in trials]
        if isinstance(space, dict):
            bins = min(8, round(len(trials) ** 0.5))
            levels = (_ranks(values) * bins // len(trials)).tolist()
        else:
            levels = list(map(repr, values))
        _, level, sizes = np.unique(levels, return_inverse=True, return_counts=True)
        unexplained = ((ranks - (np.bincount(level, ranks) / sizes)[level]) ** 2).sum()
        freedom = len(trials) - len(sizes)
        shares[key] = max(0.0, float(1 - unexplained / freedom / ranks.var(ddof=1))) if freedom else 0.0
    return dict(sorted(shares.items(), key=lambda pair: -pair[1]))


def _ranks(values: list) -> np.ndarray:
    """From 0; equal values share their mean rank."""
    _, position, ties = np.unique(values, return_inverse=True, return_counts=True)
    return (ties.cumsum() - (ties + 1) / 2)[position]


def _score(suggestion: Suggestion | None) -> float:
    return math.nan if suggestion is None or suggestion.score is None else suggestion.score


def _scored(ledger: Ledger) -> list[Suggestion]:
    return [s for s in ledger.suggestions if s.status in ("done", "pruned") and math.isfinite(_score(s))]


def _chart(study: Study, ledger: Ledger, name: str, score_label: str, folded: bool) -> Chart:
    def points(status: str) -> list[list[float]]:
        return [
            [s.number + 1, _score(s) * study.measure.scale] for s in _scored(ledger) if s.status == status
        ]

    better = max if higher_is_better(study.manifest.metric) else min
    best_so_far: list[list[float]] = []
    for number, score in points("done"):
        best_so_far.append([number, better(score, best_so_far[-1][1]) if best_so_far else score])
    if best_so_far:
        best_so_far.append([ledger.suggestions[-1].number + 1, best_so_far[-1][1]])

    shares = importances(ledger)
    caption = f"The search for {name}. " + (
        "Importance is the share of the variation in the trials' ranks that a setting explains alone; "
        "it is a rough guide, and misses interactions."
        if shares
        else f"Importance needs {FEWEST_FOR_IMPORTANCE} or more trials, with scores that differ."
    )
    data = {
        "finished": points("done"),
        "pruned": points("pruned"),
        "best_so_far": best_so_far,
        "score_label": score_label,
        "keys": list(shares),
        "importances": list(shares.values()),
    }
    return Chart(f"search-{name}", caption, plots.search, data, folded)


def _trials_table(study: Study, ledger: Ledger, name: str, score_heading: str) -> Table:
    rows = [
        [
            str(trial.number + 1),
            *(setting(trial.values.get(key, MISSING)) for key in ledger.space),
            study.measure.number(_score(trial)),
            f"{trial.status}: {trial.error}" if trial.error else trial.status,
        ]
        for trial in ledger.suggestions
    ]
    header = ["Trial", *ledger.space, score_heading, "Status"]
    text_columns = (*range(len(header) - 2), len(header) - 1)
    best = next((n for n, trial in enumerate(ledger.suggestions) if trial.number == ledger.winner), None)
    caption = f"Every trial of the search for {name}"
    return Table(f"search-{name}", caption, header, rows, text_columns, best_row=best, folded=True)
