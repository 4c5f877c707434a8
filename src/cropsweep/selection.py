"""Which trained model stands for a run. Only validation scores are read."""

import math
from collections import defaultdict
from statistics import fmean

from cropsweep.errors import InputError, suggest
from cropsweep.records import PlannedTrial
from cropsweep.runs import Run
from cropsweep.tasks.table import higher_is_better


def best_trial(run: Run, variant: str | None = None) -> PlannedTrial:
    """The best seed of `variant`, or of the variant with the best mean. Ties go to the first listed."""
    with run.reading():
        return _best_trial(run, variant)


def _best_trial(run: Run, variant: str | None) -> PlannedTrial:
    manifest = run.manifest()
    names = [known.name for known in manifest.variants]
    if variant is not None and variant not in names:
        raise InputError(f"{run.location} has no variant '{variant}'. {suggest(variant, names)}")

    sign = 1 if higher_is_better(manifest.metric) else -1
    finished: dict[str, list[tuple[float, PlannedTrial]]] = defaultdict(list)
    for planned in manifest.trials:
        if variant not in (None, planned.variant):
            continue
        result = run.trial(planned.trial).result()
        if result and result.status == "done":
            score = result.val.get(manifest.metric, math.nan)
            finished[planned.variant].append((-math.inf if math.isnan(score) else sign * score, planned))
    if not finished:
        subject = "trial" if variant is None else f"trial of '{variant}'"
        raise InputError(
            f"No {subject} has finished in {run.location}. "
            "See `cropsweep status`, and run the job again to resume it."
        )

    def rank(trials: list[tuple[float, PlannedTrial]]) -> tuple[bool, bool, float]:
        # Kept copies inflate the validation score too, so any clean variant outranks a leaky one.
        settings = run.trial(trials[0][1].trial).settings()
        leaky = settings and settings.leaks == "keep"
        # A grader that reads the labelled masks is a yardstick: new photos have none.
        yardstick = settings and settings.grading and settings.grading.grader.masks == "labelled"
        return not yardstick, not leaky, fmean(score for score, _ in trials)

    return max(max(finished.values(), key=rank), key=lambda scored: scored[0])[1]


def other_seeds(run: Run, chosen: PlannedTrial) -> list[PlannedTrial]:
    """The variant's other finished trials on the same fold: another fold's trained on its test images."""
    return [
        planned
        for planned in run.manifest().trials
        if (planned.variant, planned.fold) == (chosen.variant, chosen.fold) and planned.seed != chosen.seed
        if (result := run.trial(planned.trial).result()) and result.status == "done"
    ]
