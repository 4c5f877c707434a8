"""Where each trial of a run stands, during the run or after it."""

import math
from dataclasses import dataclass

from cropsweep.claims import is_claimed
from cropsweep.records import PlannedParent, PlannedSearch, Suggestion
from cropsweep.runs import Run, is_summed_up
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

    def in_fold(label: str, fold: int) -> str:
        return f"{label}, fold {fold + 1}" if manifest.job.repeat.folds > 1 else label

    def searched(search: PlannedSearch, tried: Suggestion) -> TrialStatus:
        label = in_fold(f"search {tried.number + 1}", search.fold)
        if not is_summed_up(tried):
            return standing(search.variant, label, tried.trial)
        best = None if math.isnan(tried.curve[-1]) else tried.curve[-1]
        return TrialStatus(
            search.variant, label, tried.trial, tried.status, tried.epochs_done, tried.epochs, best, None
        )

    def standing(variant: str, label: str, name: str) -> TrialStatus:
        folder = run.trial(name)
        settings, result, history = folder.settings(), folder.result(), folder.history()
        unfinished = "pending" if settings is None else "running" if running else "interrupted"
        # A parent has a metric of its own, and a grader has no epochs.
        metric = settings.train.metric if settings else manifest.metric
        scored = [epoch.val for epoch in history] or ([result.val] if result else [])
        scores = [score for val in scored if not math.isnan(score := val.get(metric, math.nan))]
        better = max if higher_is_better(metric) else min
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
    trials = [
        standing(p.variant, in_fold(f"{p.role}, seed {p.seed}", p.fold), p.trial) for p in parents.values()
    ]
    trials += [
        searched(search, suggestion)
        for search in manifest.searches
        if (ledger := run.ledger(search.ledger))
        for suggestion in ledger.suggestions
    ]
    trials += [standing(t.variant, in_fold(f"seed {t.seed}", t.fold), t.trial) for t in manifest.trials]
    planned = {trial.variant for trial in manifest.trials}
    return Status(
        running, manifest.metric, trials, [v.name for v in manifest.variants if v.name not in planned]
    )
