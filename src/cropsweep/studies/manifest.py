"""The resolved job, as OUT keeps it."""

import platform
from collections.abc import Mapping
from importlib.metadata import version
from typing import Any

import yaml

from cropsweep.job import Job, Train
from cropsweep.overrides import merged, overlap, value_at
from cropsweep.records import Manifest, PlannedParent, PlannedSearch, PlannedTrial, TrialSettings, Variant
from cropsweep.runs import Run
from cropsweep.studies.variants import BASE

_PACKAGES = ("cropsweep", "torch", "torchvision", "timm", "ray", "optuna", "numpy", "pillow")
# A derived setting has no single value to state where something that it follows from is varied.
_FOLLOWS_FROM = {
    "lr": ("train.optimizer", "train.stages", "train.quick", "model"),
    "epochs": ("train.stages",),
    "weight_decay": ("train.optimizer",),
    "batch_size": ("model.name",),
    "image_size": ("model.name", "train.tiles"),
}
# A trial drops a mosaic of 0, a single tile and a switch that is off or auto, which a job must keep.
_AS_GIVEN = {"augment", "tiles", "quick", "flip_average"}


def resolved_job(job: Job, settings: Mapping[str, TrialSettings]) -> Job:
    """`job`, naming the same trials, with what was derived spelled out. `settings` are by variant."""
    varied = [*job.ablate, *(job.search.space if job.search else ())]
    still_open = {
        key for key, sources in _FOLLOWS_FROM.items() for s in sources for v in varied if overlap(s, v)
    }
    # The default space leaves alone what a variant states.
    still_open |= {"weight_decay"} if job.search else set()

    def stated(name: str, given: Train) -> dict[str, Any]:
        # A trial holds its schedule both as stages and as epochs and a rate; a job keeps its own form.
        as_given = still_open | _AS_GIVEN | ({"stages", "epochs", "lr"} if given.stages else {"stages"})
        return settings[name].train.model_dump(mode="json") | given.model_dump(mode="json", include=as_given)

    base = stated(BASE, job.train)
    tree = job.model_dump(mode="json", by_alias=True, exclude_none=True)
    tree["train"] = base
    for name, overrides in job.compare.items():
        given = Train.model_validate(merged({"train": job.train.model_dump(mode="json")}, overrides)["train"])
        own = stated(name, given)
        differs = {f"train.{key}": v for key, v in own.items() if key not in _AS_GIVEN and v != base[key]}
        tree["compare"][name] = overrides | differs
    return Job.model_validate(tree)


def with_base_value(variant: Variant, base: TrialSettings, network: TrialSettings) -> Variant:
    if variant.kind != "ablate":
        return variant
    resolved = network.model_dump(mode="json", include={"model", "train"}) | {"data": {"leaks": base.leaks}}
    resolved["grader"] = base.grading and base.grading.grader.model_dump(mode="json")
    ((key, ablated),) = variant.overrides.items()
    value = value_at(resolved, key)
    # State the base's value in the form that the ablation uses.
    if key in {"model", "grader"} and isinstance(ablated, str):
        value = value["name"]
    elif key == "train.image_size" and isinstance(ablated, int):
        value = max(value)
    elif key in {"train.quick", "train.flip_average"}:
        value = bool(value)
    elif key == "train.augment" and isinstance(ablated, bool):
        value = any(value.values())
    return variant.model_copy(update={"base_value": value})


def write_manifest(
    run: Run,
    job: Job,
    base: TrialSettings,
    variants: list[Variant],
    trials: list[PlannedTrial],
    searches: list[PlannedSearch],
    parents: list[PlannedParent],
) -> None:
    versions = {"python": platform.python_version()} | {name: version(name) for name in _PACKAGES}
    newer = run.newer_defaults()
    run.write_manifest(
        Manifest(
            job=job,
            versions=versions,
            classes=base.classes,
            ordered=base.ordered,
            metric=base.train.metric,
            variants=variants,
            trials=trials,
            searches=searches,
            parents=parents,
            quick_by_default="quick" not in newer,
            flip_average_by_default="flip_average" not in newer,
        )
    )
    tree = job.model_dump(mode="json", by_alias=True, exclude_none=True) | {"versions": versions}
    text = yaml.safe_dump({key: v for key, v in tree.items() if v != {}}, sort_keys=False, allow_unicode=True)
    (run.location / "job.yaml").write_bytes(text.encode())
