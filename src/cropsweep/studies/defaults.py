"""Settings that the job leaves open, derived from the data, the model and the device."""

import math
from dataclasses import dataclass

from cropsweep.errors import InputError
from cropsweep.job import Augment, Job, Stage, Train
from cropsweep.models import own
from cropsweep.models.registry import ModelFacts
from cropsweep.overrides import Tree, merged
from cropsweep.tasks.table import TASKS

_SMALLEST_SIDE = 32
_WEIGHT_DECAY = {"adamw": 0.05, "adam": 0.0, "sgd": 1e-4}
_ADAM_RATE = 1e-3
_SGD_RATE_FACTOR = 10
_QUICK_SAMPLES = 0.8  # of the budget's
_QUICK_SETTINGS = {"label_smoothing": 0.1, "flip_average": "auto"}
_MOST_SHARP_EPOCHS = 12
# A job that names one of these has a recipe of its own.
_RECIPE = {"quick", "stages", "lr", "optimizer", "schedule"}


@dataclass(frozen=True)
class Budget:
    """What a kind of device trains in a few minutes."""

    model: str
    pixels: int  # per image
    samples: int  # seen over all epochs
    fewest_epochs: int
    most_epochs: int
    side_step: int = 16


# By the kind of network, on a CPU and on a GPU.
_BUDGETS = {
    "classifier": (
        Budget("resnet18", pixels=160 * 160, samples=7000, fewest_epochs=3, most_epochs=12),
        Budget("resnet50", pixels=256 * 256, samples=60_000, fewest_epochs=10, most_epochs=40),
    ),
    "detector": (
        Budget("faster-rcnn", 320 * 320, samples=5000, fewest_epochs=5, most_epochs=30, side_step=32),
        Budget("faster-rcnn", 640 * 640, samples=30_000, fewest_epochs=12, most_epochs=60, side_step=32),
    ),
    "segmenter": (
        Budget("mask-rcnn", 320 * 320, samples=3000, fewest_epochs=4, most_epochs=30, side_step=32),
        Budget("mask-rcnn", 640 * 640, samples=20_000, fewest_epochs=12, most_epochs=60, side_step=32),
    ),
}


def budget(task: str, device: str) -> Budget:
    return _BUDGETS[TASKS[task].network][device == "cuda"]


def task_settings(task: str, budget: Budget, given: Train) -> Tree:
    """The settings that a job of this task starts from."""
    quick = "auto" if task == "classify" and not _RECIPE & given.model_fields_set else None
    train = {"metric": TASKS[task].metrics[0], "quick": quick}
    return merged({}, {"task": task, "model": budget.model, "train": train})


def is_quick(train: Train, model: ModelFacts) -> bool:
    if train.quick == "auto":
        return model.pretrained and "quick_lr" in model.train_defaults and not train.stages
    return bool(train.quick)


def can_flip_average(job: Job) -> bool:
    flips = job.train.augment.flip or job.train.augment.vertical_flip
    return bool(flips) and not own.is_own(job.model.name)


def quick_settings(base: Job, task: str, model: ModelFacts) -> Tree:
    """What `train` starts from in every variant of a quick base."""
    return dict(_QUICK_SETTINGS) if task == "classify" and is_quick(base.train, model) else {}


def default_augment(base: Job, task: str, model: ModelFacts) -> Tree:
    # These blur the training images, which costs a short schedule more than their variety gives it.
    sharp = is_quick(base.train, model) and (base.train.epochs or 0) <= _MOST_SHARP_EPOCHS
    return TASKS[task].augment | dict.fromkeys(("rotate", "zoom") if sharp else (), 0)


def with_augment(job: Job, strengths: Tree) -> Job:
    """These strengths wherever the job names none, as under `augment: true`."""
    augment = Augment(**strengths | job.train.augment.model_dump(exclude_unset=True))
    return job.model_copy(update={"train": job.train.model_copy(update={"augment": augment})})


def image_shape(train: Train, model: ModelFacts, typical: tuple[int, int], budget: Budget) -> tuple[int, int]:
    """Height and width of the canvas. `typical` is the width and height of the data's usual image."""
    size = train.image_size
    if isinstance(size, tuple):
        return size
    if model.fixed_size:
        return (size, size) if size else model.fixed_size
    aspect = 1 if (train.tiles or 1) > 1 else max(typical) / min(typical)

    def rounded(side: float) -> int:
        return max(_SMALLEST_SIDE, budget.side_step * round(side / budget.side_step))

    long = size or rounded(min(math.sqrt(budget.pixels * aspect), max(typical)))
    short = long if aspect < 1.05 else min(long, rounded(long / aspect))
    return (short, long) if typical[0] >= typical[1] else (long, short)


def default_epochs(train_images: int, train: Train, model: ModelFacts, budget: Budget) -> int:
    samples = budget.samples * (_QUICK_SAMPLES if is_quick(train, model) else 1)
    epochs = min(max(round(samples / train_images), budget.fewest_epochs), budget.most_epochs)
    return epochs if model.pretrained else 3 * epochs


def resolve_train(
    job: Job, model: ModelFacts, shape: tuple[int, int], epochs: int, train_images: int
) -> Train:
    """Its `train` with every open setting filled in, and its epochs and rate restated as stages."""
    train = job.train
    if train.stages and train.epochs:
        raise InputError(
            "train.epochs and train.stages are both set. Give each stage its epochs "
            "(train.stages.0.epochs=5), or drop the stages (train.stages=null)."
        )
    if train.stages and train.lr and all(stage.lr for stage in train.stages):
        raise InputError(
            "train.lr has no effect, since every stage has a rate. Set train.stages.0.lr instead."
        )
    quick, adam_rate = is_quick(train, model), model.train_defaults.get("lr", _ADAM_RATE)
    if quick:
        adam_rate = model.train_defaults.get("quick_lr", adam_rate)
    rate = train.lr or adam_rate * (_SGD_RATE_FACTOR if train.optimizer == "sgd" else 1)
    stages = [
        stage.model_copy(update={"lr": stage.lr or rate})
        for stage in train.stages or [Stage(epochs=train.epochs or epochs)]
    ]
    # A small set needs more steps per epoch than large batches give.
    batch_size = model.train_defaults.get("batch_size", 32 if train_images >= 2000 else 16)
    mosaic = model.train_defaults.get("mosaic") if train.augment.mosaic is None else train.augment.mosaic
    return train.model_copy(
        update={
            "augment": train.augment.model_copy(update={"mosaic": mosaic or None}),
            "tiles": None if train.tiles == 1 else train.tiles,
            "quick": quick or None,
            "flip_average": (train.flip_average and can_flip_average(job)) or None,
            "stages": stages,
            "epochs": sum(stage.epochs for stage in stages),
            "lr": stages[0].lr,
            "image_size": shape,
            "batch_size": train.batch_size or batch_size,
            "weight_decay": _WEIGHT_DECAY[train.optimizer]
            if train.weight_decay is None
            else train.weight_decay,
        }
    )
