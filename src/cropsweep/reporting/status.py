"""Where each trial of a run stands, during the run or after it."""

import math
from dataclasses import dataclass

from cropsweep.claims import is_claimed
from cropsweep.records import PlannedParent
from cropsweep.runs import Run
from cropsweep.tasks.table import higher_is_better


@dataclass(frozen=True)
class TrialStatus:
    variant: str
    label: str  # such as "seed 0" or "search 3"
    trial: str
    status: str  # pending, running, interrupted, done, pruned or failed
    epochs_done: int
    epochs: int | None  # None until the trial has started
    val: float | None  # the best validation score so far
    error: str | None


@dataclass(frozen=True)
class Status:
    running: bool
    metric: str
    trials: list[TrialStatus]
    awaiting_search: list[str]  # variants whose final trials are not known yet


def read_status(run: Run) -> Status:
    running = is_claimed(run)
    with run.reading("status"):
        return _status(run, running)


def _status(run: Run, running: bool) -> Status:
    manifest = run.manifest()

    def standing(variant: str, label: str, fold: int, name: str) -> TrialStatus:
        folder = run.trial(name)
        settings, result, history = folder.settings(), folder.result(), folder.history()
        unfinished = "pending" if settings is None else "running" if running else "interrupted"
        # A parent has a metric of its own, and a grader has no epochs.
        metric = settings.train.metric if settings else manifest.metric
        scored = [epoch.val for epoch in history] or ([result.val] if result else [])
        scores = [score for val in scored if not math.isnan(score := val.get(metric, math.nan))]
        better = max if higher_is_better(metric) else min
        label += f", fold {fold + 1}" if manifest.job.repeat.folds > 1 else ""
        return TrialStatus(
            variant=variant,
            label=label if metric == manifest.metric else f"{label} ({metric})",
            trial=name,
            status=result.status if result else unfinished,
            epochs_done=len(history),
            epochs=settings.train.epochs if settings else None,
            val=better(scores) if scores else None,
            error=result.error if result else None,
        )

    parents: dict[str, PlannedParent] = {}
    for parent in manifest.parents:
        parents.setdefault(parent.trial, parent)
    trials = [standing(p.variant, f"{p.role}, seed {p.seed}", p.fold, p.trial) for p in parents.values()]
    trials += [
        standing(search.variant, f"search {suggestion.number + 1}", search.fold, suggestion.trial)
        for search in manifest.searches
        if (ledger := run.ledger(search.ledger))
        for suggestion in ledger.suggestions
    ]
    trials += [standing(t.variant, f"seed {t.seed}", t.fold, t.trial) for t in manifest.trials]
    planned = {trial.variant for trial in manifest.trials}
    return Status(
        running, manifest.metric, trials, [v.name for v in manifest.variants if v.name not in planned]
    )
