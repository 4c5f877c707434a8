"""Whether a job's models and settings suit its task."""

from cropsweep.datasets.audit import Audit
from cropsweep.datasets.readers import read_source
from cropsweep.datasets.samples import SampleTable
from cropsweep.errors import InputError
from cropsweep.job import Job
from cropsweep.job_file import LoadedJob
from cropsweep.models import own, registry
from cropsweep.models.table import TABLE
from cropsweep.overrides import Tree, merged
from cropsweep.studies import defaults, grader_settings
from cropsweep.studies.variants import list_variants, variant_job
from cropsweep.tasks.table import TASKS


def named_task(job: Job) -> str | None:
    """The task that the job states, or that its detector or segmenter implies. None leaves it to the data."""
    if job.data.is_paired and not job.task:
        return "grade"
    entry = TABLE.get(job.model.name)  # any other is timm's classifier, or the user's own
    return job.task or {"detector": "detect", "segmenter": "segment"}.get(entry.kind if entry else "")


def read_for_task(loaded: LoadedJob, device: str) -> tuple[SampleTable, str, Tree]:
    """The job's labels, the task that its model learns, and its settings laid over that task's."""
    named = named_task(loaded.job)
    table = read_source(loaded.job.data, named)
    learnt = "segment" if named == "grade" else table.task  # a grade job's model is its segmenter
    start = defaults.task_settings(learnt, defaults.budget(learnt, device), loaded.job.train)
    tree = merged(start, loaded.tree)
    return table, learnt, tree | {"task": named or learnt}


def read_and_check(loaded: LoadedJob, device: str) -> tuple[SampleTable, str, Tree]:
    """As `read_for_task`. Mistakes in the job surface here, before the slow look at its images."""
    variants = list_variants(loaded.job)
    if named_task(loaded.job) == "grade":
        grader_settings.check_metric(loaded.job)
    table, learnt, tree = read_for_task(loaded, device)
    for variant in variants:
        check_suits_task(variant_job(tree, variant, {}), learnt)
    return table, learnt, tree


def check_suits_task(job: Job, task: str) -> None:
    kind, train = TASKS[task], job.train
    # A user's own model is tried on a batch instead: see models/own_check.py.
    if not own.is_own(job.model.name) and (network := registry.describe(job.model).kind) != kind.network:
        suitable = [entry.name for entry in registry.catalogue() if entry.kind == kind.network]
        raise InputError(
            f"The model {job.model.name} is a {network}, and the task {task} needs a {kind.network}, such "
            f"as {', '.join(suitable[:5])}. Change model, or set task if the data has other labels too."
        )
    if train.metric not in kind.metrics:
        raise InputError(
            f"train.metric: {train.metric} does not score the task {task}. "
            f"Give one of {', '.join(kind.metrics)}."
        )
    if task == "classify" and train.metric in {"weighted_kappa", "mae"} and not job.data.ordered:
        raise InputError(f"train.metric: {train.metric} needs ordered classes. Set data.ordered.")
    idle = {
        "grader": job.grader and job.task != "grade",
        "train.quick": train.quick and kind.has_objects,
        "train.flip_average": train.flip_average and kind.has_objects,
        "train.tiles": (train.tiles or 1) > 1 and not kind.has_objects,
        "train.augment.mosaic": train.augment.mosaic and not kind.has_objects,
        "train.label_smoothing": train.label_smoothing and task != "classify",
        "train.class_weights": train.class_weights != "none" and task != "classify",
    }
    if key := next((key for key, is_idle in idle.items() if is_idle), None):
        raise InputError(f"{key} has no effect on the task {task}. Remove it.")
    if train.flip_average is True and not defaults.can_flip_average(job):
        raise InputError(
            "train.flip_average needs a built-in model that is trained with flips. "
            "Set train.flip_average=auto to use it only where it applies."
        )
    if train.quick is True and (train.stages or not registry.describe(job.model).weights):
        raise InputError(
            f"train.quick needs a built-in model with pretrained weights, and no train.stages; this is "
            f"{job.model.name}. Set train.quick=auto to use it only where it applies."
        )


def check_objects_in_every_part(audit: Audit) -> None:
    """Without a true object, average precision is not defined."""
    if not audit.has_objects:
        return
    for fold in range(audit.folds):
        split = audit.split(fold, audit.data.leaks)
        for part, rows in {"training": split.train, "validation": split.val, "test": split.test}.items():
            if all(shape.crowd for row in rows for shape in audit.samples[row].shapes):
                raise InputError(
                    f"No {part} image of {audit.data.source} has a labelled object. Label more images, or "
                    "give that part a larger share in data.split."
                )
