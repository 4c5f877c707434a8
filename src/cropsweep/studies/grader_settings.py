"""A job's `grader` section, checked against its data and with nothing left to derive."""

from collections.abc import Sequence
from typing import Any, get_args

from cropsweep.datasets.phrases import counted
from cropsweep.datasets.samples import Sample
from cropsweep.datasets.split import Split
from cropsweep.datasets.split_rule import PART_WORDS
from cropsweep.errors import InputError, suggest
from cropsweep.job import ClassMetric, Grader, Job, Search
from cropsweep.models.graders import METHODS
from cropsweep.overrides import touched_keys
from cropsweep.records import Variant

_INNER_FOLDS = 3


def check_metric(job: Job) -> None:
    if "metric" in job.train.model_fields_set and job.train.metric in get_args(ClassMetric):
        raise InputError(
            "In a grade job, train.metric chooses the segmenter's epoch. "
            f"Set grader.metric={job.train.metric}."
        )


def resolve(job: Job, base: Job, samples: Sequence[Sample], symptoms: list[str]) -> Grader:
    """Settings without effect go back to their defaults, so that changing one makes no new trial."""
    grader, data = job.grader or Grader(), job.data
    inputs = grader.inputs or ("rgb" if not data.thermal else "both" if data.annotations else "thermal")
    for key, is_needed in {"thermal": inputs != "rgb", "annotations": inputs != "thermal"}.items():
        if is_needed and not getattr(data, key):
            raise InputError(f"grader.inputs: {inputs} needs data.{key}. Set it, or change grader.inputs.")
    if grader.metric != (base.grader or Grader()).metric:
        raise InputError("grader.metric cannot vary within a job: it is what the variants are ranked by.")
    if job.search and "grader.masks" in job.search.space:
        raise InputError(
            "grader.masks cannot be searched, since new photos have no labels. Compare it instead."
        )
    if grader.metric in {"weighted_kappa", "mae"} and not data.ordered:
        raise InputError(f"grader.metric: {grader.metric} needs ordered grades. Set data.ordered.")

    kept: dict[str, Any] = grader.model_dump(include={"name", "metric", *METHODS[grader.name].options})
    if inputs != "rgb":
        kept["min_contribution"] = grader.min_contribution
    if inputs != "thermal":
        _check_symptoms(grader, samples, symptoms)
        kept |= {"symptoms": sorted(set(grader.symptoms)), "masks": grader.masks}
        kept["classes"] = [name for name in symptoms if name in (grader.classes or symptoms)]
        if grader.masks == "predicted":
            kept["folds"] = grader.folds or (_INNER_FOLDS if job.repeat.folds > 1 else 1)
    return Grader(inputs=inputs, **kept)


def with_search_space(job: Job, variant: Variant) -> Job:
    """Without a given space, a search tries the grader's own settings, which needs no further segmenter."""
    if not job.search or job.search.space:
        return job
    grader, fixed = job.grader or Grader(), {*job.ablate, *touched_keys(variant.overrides)}
    offered = METHODS[grader.name].space | {"min_contribution": [0, 0.03, 0.07]}
    offered["symptoms"] = [["counts"], ["counts", "areas"], ["counts", "shares"]]
    space = {f"grader.{key}": values for key, values in offered.items() if f"grader.{key}" not in fixed}
    search = Search.model_validate(job.search.model_dump() | {"space": space}) if space else None
    return job.model_copy(update={"search": search})


def check_annotated(split: Split, samples: Sequence[Sample], inner: bool) -> None:
    """Whether a segmenter can be trained and scored on these rows."""
    found = {
        part: {shape.label for row in rows for shape in samples[row].shapes if not shape.crowd}
        for part, rows in split.parts().items()
    }
    if empty := next((part for part, labels in found.items() if not labels), None):
        where = "part of the training photos" if inner else f"{PART_WORDS[empty]} part"
        remedy = "lower grader.folds" if inner else "give that part a larger share in data.split"
        raise InputError(
            f"One {where} has no outlined symptom, and the segmenter needs some in each. Annotate photos of "
            f"more plants, or {remedy}."
        )
    if not inner and (unseen := sorted((found["val"] | found["test"]) - found["train"])):
        raise InputError(
            f"The symptom '{unseen[0]}' is outlined in held-out photos but in no training photo, so it "
            "cannot be learnt. Correct its name, or annotate more plants that show it."
        )


def _check_symptoms(grader: Grader, samples: Sequence[Sample], symptoms: list[str]) -> None:
    for name in grader.classes or []:
        if name not in symptoms:
            raise InputError(f"grader.classes: no outline is labelled '{name}'. {suggest(name, symptoms)}")
    if grader.masks == "labelled" and (bare := [sample.image for sample in samples if not sample.annotated]):
        raise InputError(
            f"grader.masks: labelled needs annotations in every row, and {counted(len(bare), 'has', 'have')} "
            f"none, such as {bare[0]}. Annotate them, or grade from the predicted masks."
        )
