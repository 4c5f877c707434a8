"""The job's schema. A setting left as None is derived from the data, the model and the device."""

from __future__ import annotations

import math
import re
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    WithJsonSchema,
    field_validator,
    model_validator,
)


def _refuse_boolean(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("give a number, not true or false")
    return value


def _as_list(value: object) -> object:
    return value if isinstance(value, list | tuple) else [value]


Whole = Annotated[int, BeforeValidator(_refuse_boolean)]
Number = Annotated[float, BeforeValidator(_refuse_boolean)]
Count = Annotated[Whole, Field(ge=1)]
Positive = Annotated[Number, Field(gt=0)]
Fraction = Annotated[Number, Field(ge=0, le=1)]
Side = Annotated[Whole, Field(ge=16, le=4096)]
Texts = Annotated[
    list[str], BeforeValidator(_as_list, json_schema_input_type=list[str | float] | str | float)
]
Overrides = dict[str, Any]
TaskName = Literal["classify", "regress", "detect", "segment", "grade"]
ClassMetric = Literal[
    "macro_f1", "accuracy", "macro_precision", "macro_recall", "mcc", "weighted_kappa", "mae"
]
Metric = Literal[ClassMetric, "rmse", "r2", "map50", "map", "mask_map50", "mask_map"]

OWN_MODEL = re.compile(r"(.+\.py):(\w+)")  # a file and a function in it
AUGMENT_OFF = (False, "off", "no", "none")
QUICK_FROZEN_SHARE = 0.3  # of a backbone's layers, under train.quick


def optional() -> Any:
    """A field that few trials have. While None it is not stored, so the others' fingerprints omit it."""
    return Field(None, exclude_if=lambda value: value is None)


class Section(BaseModel):
    # Defaults are validated too, so that a default 0 and a given 0 are both 0.0 in a fingerprint.
    model_config = ConfigDict(
        extra="forbid", frozen=True, coerce_numbers_to_str=True, allow_inf_nan=False, validate_default=True
    )


class Canopy(Section):
    """How the plant is told from the background of a thermal image, and its temperatures binned."""

    side: Literal["auto", "warmer", "cooler"] = "auto"
    threshold: Number | None = None  # °C; without it, the valley of each image's histogram
    bins: Annotated[list[Number], Field(min_length=2, max_length=101)] = [20, 23, 26, 29, 32, 35]
    unit: Literal["C", "F", "K", "cK"] | None = optional()  # of the files that state none

    @field_validator("bins")
    @classmethod
    def _check_rising(cls, bins: list[float]) -> list[float]:
        if bins != sorted(set(bins)):
            raise ValueError("give the bins' edges in °C, from lowest to highest")
        return bins


class Data(Section):
    source: str = Field(min_length=1)
    image: str | None = None
    label: str | None = None
    group: str | None = None
    # Ratios (train, val, test), a column, or held-out values such as {test: {site: [B]}}.
    split: list[Fraction] | str | dict[Literal["val", "test"], dict[str, Texts]] | None = None
    leaks: Literal["remove", "keep"] = "remove"
    # The classes from lowest to highest, or true for their natural order.
    ordered: list[Annotated[str, WithJsonSchema({"type": ["string", "number"]})]] | bool = False
    # Metadata columns for whose values the report gives separate scores.
    strata: Texts = []
    # Generated images: the report says so beside every figure.
    synthetic: bool = False
    # For the task grade: each a column of the label table, or a template.
    thermal: str | None = optional()
    air_temperature: str | None = optional()
    annotations: str | None = optional()
    canopy: Canopy | None = optional()

    @property
    def is_paired(self) -> bool:
        return bool(self.thermal or self.annotations)

    @field_validator("split")
    @classmethod
    def _check_ratios(cls, split: object) -> object:
        if isinstance(split, list) and not (
            len(split) == 3 and min(split) > 0 and math.isclose(sum(split), 1, abs_tol=0.011)
        ):
            raise ValueError("give three positive shares (train, val, test) that add up to 1")
        return split


class Model(Section):
    """Keys beyond these are the model's own options; the model table checks them."""

    model_config = ConfigDict(extra="allow")

    name: str = "resnet18"
    pretrained: bool | None = None
    # Of the file of a user's own model. A trial has it in place of the file's folder.
    sha256: Annotated[str, Field(pattern="^[0-9a-f]{64}$")] | None = optional()

    @property
    def options(self) -> dict[str, Any]:
        return dict(self.model_extra or {})


class Augment(Section):
    """Colour is the symptom, so by default only exposure varies, and only a little."""

    flip: Fraction = 0.5
    vertical_flip: Fraction = 0.5
    rotate: Annotated[Number, Field(ge=0, le=180)] = 10
    shift: Fraction = 0.05
    zoom: Annotated[Number, Field(ge=0, le=0.9)] = 0.1
    crop: Annotated[Number, Field(ge=0, le=0.9)] = 0
    brightness: Fraction = 0.1
    contrast: Fraction = 0.1
    saturation: Fraction = 0
    noise: Fraction = 0
    mask: Fraction = 0
    binarize: Fraction = 0
    mosaic: Fraction | None = optional()


class Stage(Section):
    epochs: Count
    lr: Positive | None = None
    unfreeze: Annotated[Whole, Field(ge=0)] | Literal["all"] = "all"


class Train(Section):
    epochs: Count | None = None
    batch_size: Count | None = None
    image_size: Side | tuple[Side, Side] | None = None
    optimizer: Literal["adamw", "adam", "sgd"] = "adamw"
    lr: Positive | None = None
    weight_decay: Annotated[Number, Field(ge=0)] | None = None
    momentum: Annotated[Number, Field(ge=0, lt=1)] = 0.9
    schedule: Literal["cosine", "constant"] = "cosine"
    label_smoothing: Annotated[Number, Field(ge=0, lt=1)] = 0
    class_weights: Literal["none", "balanced"] = "none"
    patience: Count | None = None
    metric: Metric = "macro_f1"
    precision: Literal["auto", "fp32", "bf16", "fp16"] = "auto"
    augment: Augment = Augment()
    stages: Annotated[list[Stage], Field(min_length=1)] | None = None
    unfreeze_from: Literal["output", "input"] = "output"
    views: Annotated[Whole, Field(ge=0)] = 10
    # Quick fine-tuning. `auto` is for the models that have a rate for it; a trial holds true or nothing.
    quick: bool | Literal["auto"] | None = optional()
    # The answer is the mean for an image and the flipped image. `auto` is for the models that allow it.
    flip_average: bool | Literal["auto"] | None = optional()
    # Overlapping tiles along the longer side of an image, each of `image_size`.
    tiles: Annotated[Count, Field(le=32)] | None = optional()

    @field_validator("augment", mode="before")
    @classmethod
    def _expand_switch(cls, augment: object) -> object:
        if augment in AUGMENT_OFF:
            return dict.fromkeys(Augment.model_fields, 0)
        return {} if augment in (True, "on", "yes") else augment

    @field_validator("class_weights", mode="before")
    @classmethod
    def _name_switch(cls, weights: object) -> object:
        return ("balanced" if weights else "none") if isinstance(weights, bool) else weights


class Grader(Section):
    """What turns thermal features and a segmenter's symptoms into a grade."""

    name: Literal["bp", "svm", "knn", "naive-bayes"] = "bp"
    inputs: Literal["both", "thermal", "rgb"] | None = None
    min_contribution: Fraction = 0.03  # of a thermal feature
    symptoms: Annotated[
        list[Literal["counts", "areas", "shares"]], BeforeValidator(_as_list), Field(min_length=1)
    ] = ["counts"]
    classes: Texts | None = None  # the outlines that count as symptoms
    masks: Literal["predicted", "labelled"] = "predicted"
    # Above 1, further segmenters measure the training photos that they did not train on.
    folds: Annotated[Count, Field(le=20)] | None = None
    metric: ClassMetric = "macro_f1"
    # Each method's own: see models/graders.py.
    k: Count = 3
    c: Positive | None = None
    gamma: Positive | None = None
    hidden: Annotated[list[Annotated[Count, Field(le=4096)]], BeforeValidator(_as_list)] = [30, 14]
    lr: Positive = 0.01
    momentum: Annotated[Number, Field(ge=0, lt=1)] = 0.9
    epochs: Count = 500

    @property
    def needs_segmenter(self) -> bool:
        return self.inputs != "thermal" and self.masks == "predicted"


class Range(Section):
    """A searched interval: one of `log`, `uniform` or `int`, as [lowest, highest]."""

    log: tuple[Positive, Positive] | None = None
    uniform: tuple[Number, Number] | None = None
    integer: tuple[Whole, Whole] | None = Field(None, alias="int")

    @model_validator(mode="after")
    def _check_bounds(self) -> Self:
        given = [bounds for bounds in (self.log, self.uniform, self.integer) if bounds]
        if len(given) != 1 or given[0][0] >= given[0][1]:
            raise ValueError("give one of log, uniform or int, as [lowest, highest]")
        return self


class Search(Section):
    trials: Annotated[Count, Field(le=100_000)] | None = None
    minutes: Positive | None = None
    space: dict[str, Range | Annotated[list[Any], Field(min_length=1)]] = {}
    prune: bool = True

    @model_validator(mode="after")
    def _check_budget(self) -> Self:
        if self.trials is None and self.minutes is None:
            raise ValueError("give a budget: trials, minutes or both")
        return self


class Repeat(Section):
    seeds: Annotated[Count, Field(le=1000)] | list[Annotated[Whole, Field(ge=0, lt=2**31)]] = 1
    folds: Annotated[Count, Field(le=100)] = 1

    @field_validator("seeds")
    @classmethod
    def _check_distinct(cls, seeds: object) -> object:
        if isinstance(seeds, list) and not 0 < len(seeds) == len(set(seeds)):
            raise ValueError("give a count, or a list of different seeds")
        return seeds

    @property
    def seed_values(self) -> list[int]:
        return self.seeds if isinstance(self.seeds, list) else list(range(self.seeds))


class Resources(Section):
    """What one trial gets: `workers` processes, each with `cpus` cores and `gpus` GPUs."""

    workers: Count = 1
    gpus: Fraction | Literal["auto"] = "auto"
    cpus: Count | Literal["auto"] = "auto"
    # Small datasets stay on the card, steps are replayed as CUDA graphs, and checkpoints are fewer.
    fast_gpu: bool | None = optional()


class Job(Section):
    data: Data
    task: TaskName | None = None
    model: Model = Model()
    train: Train = Train()
    grader: Grader | None = optional()
    compare: dict[str, Overrides] = {}
    ablate: dict[str, Annotated[list[Any], Field(min_length=1)]] = {}
    search: Search | None = None
    repeat: Repeat = Repeat()
    resources: Resources = Resources()
