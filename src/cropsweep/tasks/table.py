"""The tasks. Reading this table imports no deep-learning library."""

from __future__ import annotations

from dataclasses import dataclass, field
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from cropsweep.tasks.task import Examples, Task

_CLASS_METRICS = ("macro_f1", "accuracy", "macro_precision", "macro_recall", "mcc", "weighted_kappa", "mae")


@dataclass(frozen=True)
class TaskKind:
    module: str  # in this package, with `build(examples: Examples) -> Task`
    network: str  # the kind of network that it trains: see models/table.py
    metrics: tuple[str, ...]  # those that `train.metric` may name; the first is the default
    augment: dict[str, Any] = field(default_factory=dict)  # defaults for `train.augment`

    @property
    def has_objects(self) -> bool:
        return self.network != "classifier"

    @property
    def overlap(self) -> str:
        """What a found object is matched to a true one by."""
        return "mask" if self.network == "segmenter" else "box"


TASKS = {
    "classify": TaskKind("classify", "classifier", _CLASS_METRICS),
    "regress": TaskKind("regress", "classifier", ("mae", "rmse", "r2")),
    "detect": TaskKind(
        "find_objects",
        "detector",
        ("map50", "map"),
        # A turned box no longer fits its object.
        {"rotate": 0, "zoom": 0.3, "shift": 0.1, "brightness": 0.2},
    ),
    "segment": TaskKind("find_objects", "segmenter", ("mask_map50", "mask_map", "map50", "map")),
}


def build_task(examples: Examples) -> Task:
    return import_module(f"cropsweep.tasks.{TASKS[examples.settings.task].module}").build(examples)


def higher_is_better(metric: str) -> bool:
    return metric not in {"mae", "rmse"}
