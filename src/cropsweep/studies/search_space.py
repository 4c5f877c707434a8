"""What a search may try, as Optuna distributions."""

import json
from typing import Any

from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution

from cropsweep.errors import InputError
from cropsweep.job import Job, Range
from cropsweep.models import registry
from cropsweep.overrides import overlap, touched_keys
from cropsweep.records import TrialSettings, Variant
from cropsweep.studies.variants import check_may_vary

Space = dict[str, Any]  # by dotted key: a list of choices, or {log|uniform|int: [lowest, highest]}

_MODEL_KEYS = {"model", "model.name"}


def space_for(variant: Variant, job: Job, base: Job, settings: TrialSettings) -> Space:
    """The space of one variant's search; `job` and `settings` are that variant's."""
    assert job.search
    own = touched_keys(variant.overrides)
    if not job.search.space:
        # A variant keeps what it sets, except a rate: the search is centred on that.
        fixed = [*base.ablate, *(key for key in own if not key.endswith(("lr", "stages")))]
        offered = _default_space(job, settings)
        return {key: v for key, v in offered.items() if not any(overlap(key, other) for other in fixed)}
    check_may_vary(list(job.search.space), "search.space")
    space: Space = {}
    for key, values in job.search.space.items():
        if any(overlap(key, ablated) for ablated in base.ablate):
            raise InputError(f"{key} is both searched and ablated. Keep it in search.space or in ablate.")
        if overlap(key, "data.leaks"):
            raise InputError("data.leaks cannot be searched, since leaks always win. Ablate it instead.")
        if key in _MODEL_KEYS and _MODEL_KEYS.intersection(own):
            raise InputError(f"{key} is searched, so '{variant.name}' would not be the model that it names.")
        if not _is_another_models_option(key, job, base):
            if isinstance(values, Range):
                space[key] = values.model_dump(mode="json", by_alias=True, exclude_none=True)
            else:
                space[key] = values
    return space


def distributions(space: Space) -> dict[str, BaseDistribution]:
    found: dict[str, BaseDistribution] = {}
    for key, values in space.items():
        if isinstance(values, list):
            # As JSON, a choice can be a list or a map, and true stays distinct from 1.
            found[key] = CategoricalDistribution(list(dict.fromkeys(map(json.dumps, values))))
        elif "int" in values:
            found[key] = IntDistribution(*values["int"])
        else:
            low, high = values.get("log") or values["uniform"]
            found[key] = FloatDistribution(low, high, log="log" in values)
    return found


def to_point(values: dict[str, Any], space: Space) -> dict[str, Any]:
    return {key: json.dumps(v) if isinstance(space[key], list) else v for key, v in values.items()}


def from_point(point: dict[str, Any], space: Space) -> dict[str, Any]:
    return {key: json.loads(v) if isinstance(space[key], list) else v for key, v in point.items()}


def extremes(space: Space) -> list[dict[str, Any]]:
    """Each choice and each bound, one key at a time: trying these finds a faulty space before training."""
    ends = {key: v if isinstance(v, list) else next(iter(v.values())) for key, v in space.items()}
    first = {key: values[0] for key, values in ends.items()}
    return [first | {key: value} for key, values in ends.items() for value in values]


def _default_space(job: Job, settings: TrialSettings) -> Space:
    """The rate, centred on the job's own, and the regularisers that matter most on small sets."""
    stages = settings.train.stages or []
    keys = [f"train.stages.{index}.lr" for index in range(len(stages))] if job.train.stages else ["train.lr"]
    if job.train.stages and job.train.lr:
        keys = ["train.lr"]
    space: Space = {
        key: {"log": [(stage.lr or 0) / 10, (stage.lr or 0) * 5]}
        for key, stage in zip(keys, stages, strict=False)
    }
    # AdamW's decay is not added to the gradient, so its useful values are larger.
    space["train.weight_decay"] = {"log": [1e-3, 0.3] if job.train.optimizer == "adamw" else [1e-6, 1e-3]}
    if settings.task == "classify":
        space["train.label_smoothing"] = {"uniform": [0.0, 0.2]}
    return space


def _is_another_models_option(key: str, job: Job, base: Job) -> bool:
    """A baseline is searched over the keys that it has; the base's own options are not among them."""
    option = key.removeprefix("model.")
    return (
        option != key and option in registry.options(base.model) and option not in registry.options(job.model)
    )
