"""From a run to its chosen model."""

from __future__ import annotations

from cropsweep.errors import InputError
from cropsweep.inference.predictor import File, Predictor, finds_objects
from cropsweep.models import own
from cropsweep.records import PlannedTrial
from cropsweep.runs import Run
from cropsweep.selection import best_trial, other_seeds


def load(
    out: File,
    variant: str | None = None,
    *,
    ensemble: bool = False,
    model_file: File | None = None,
) -> Predictor:
    """The best seed of `variant`, or of the best variant. Validation scores decide both.

    Args:
        out: A run's folder or s3:// address.
        variant: A name from the report.
        ensemble: Average the answers of all the variant's seeds.
        model_file: The Python file of your own model, on a machine that has not trained it.

    >>> cropsweep.load("runs/coffee", ensemble=True).predict("new-leaves/")
    """
    run = Run(out)
    with run.reading():
        chosen, trained_on = best_trial(run, variant), run.manifest().job.data
        task = task_of(run, chosen)
        trials = _ensemble(run, chosen, task) if ensemble else [chosen]
    if model_file is not None:
        own.trust(str(model_file))
    if task == "grade":
        from cropsweep.inference.graded import GradePredictor

        return GradePredictor(run, [trial.trial for trial in trials], chosen.variant, trained_on)

    from cropsweep.inference.networks import ObjectPredictor, WholeImagePredictor

    kind = ObjectPredictor if finds_objects(task) else WholeImagePredictor
    return kind([run.trial(trial.trial).weights for trial in trials], chosen.variant, trained_on)


def task_of(run: Run, trial: PlannedTrial) -> str:
    folder = run.trial(trial.trial)
    if not (settings := folder.settings()):
        raise InputError(f"{folder.location} has no settings.json. Copy the whole run, or run the job again.")
    return settings.task


def _ensemble(run: Run, chosen: PlannedTrial, task: str) -> list[PlannedTrial]:
    if finds_objects(task):
        raise InputError(
            "An ensemble averages one answer per image, and each seed of this model finds objects of its "
            "own. Leave it out to use the best seed."
        )
    if not (others := other_seeds(run, chosen)):
        raise InputError(
            f"An ensemble needs several seeds, and '{chosen.variant}' has finished one. "
            "Run the job again with repeat.seeds=3, which trains only the new ones."
        )
    return [chosen, *others]
