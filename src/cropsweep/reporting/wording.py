"""How numbers, metrics and names are written in a report."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from cropsweep.job import OWN_MODEL

MISSING = "–"


@dataclass(frozen=True)
class Measure:
    name: str  # as it reads inside a sentence
    percent: bool = True
    limits: tuple[float, float] = (0, 1)

    @property
    def heading(self) -> str:
        return self.name[0].upper() + self.name[1:] + self.unit

    @property
    def unit(self) -> str:
        return " (%)" if self.percent else ""

    @property
    def scale(self) -> int:
        return 100 if self.percent else 1

    def number(self, value: float, sign: str = "") -> str:
        if not math.isfinite(value):
            return MISSING
        decimals = 1 if self.percent else 3
        if self.limits[1] == math.inf and value:  # in the label's units, which may be of any size
            decimals = min(
                12, max(decimals if abs(value) < 10 else 1, 1 - math.floor(math.log10(abs(value))))
            )
        return f"{value * self.scale:{sign}z.{decimals}f}"

    def spread(self, values: Sequence[float] | np.ndarray) -> str:
        """Mean ± sample SD; the value alone if there is one."""
        if len(values) == 0 or not np.isfinite(values).all():
            return MISSING
        mean = self.number(float(np.mean(values)))
        return mean if len(values) == 1 else f"{mean} ± {self.number(float(np.std(values, ddof=1)))}"


SHARE = Measure("share")
MEASURES = {
    "accuracy": Measure("accuracy"),
    "macro_f1": Measure("macro F1"),
    "macro_precision": Measure("macro precision"),
    "macro_recall": Measure("macro recall"),
    "mcc": Measure("MCC", percent=False, limits=(-1, 1)),
    "weighted_kappa": Measure("weighted kappa", percent=False, limits=(-1, 1)),
    "mae": Measure("MAE", percent=False, limits=(0, math.inf)),
    "rmse": Measure("RMSE", percent=False, limits=(0, math.inf)),
    "r2": Measure("R²", percent=False, limits=(-math.inf, 1)),
    "map50": Measure("box mAP50"),
    "map": Measure("box mAP50–95"),
    "mask_map50": Measure("mask mAP50"),
    "mask_map": Measure("mask mAP50–95"),
    "mask_iou": Measure("mask IoU"),
    "precision": Measure("precision"),
    "recall": Measure("recall"),
    "f1": Measure("F1"),
}


def p_value(p: float) -> str:
    if p < 0.001:
        return "<0.001"
    return f"{p:.3f}" if p < 0.1 else f"{p:.2f}"


def amount(value: float) -> str:
    """About three significant digits, never with an exponent."""
    if not math.isfinite(value):
        return MISSING
    return f"{value:.{max(0, 2 - math.floor(math.log10(abs(value)))) if value else 0}f}"


def setting(value: object) -> str:
    """A setting's value, much as it is written in a job file."""
    match value:
        case None:
            return "none"
        case bool():
            return str(value).lower()
        case float():
            return f"{value:.4g}"
        case dict():
            return "{" + ", ".join(f"{key}: {setting(item)}" for key, item in value.items()) + "}"
        case list() | tuple():
            return "[" + ", ".join(map(setting, value)) + "]"
        case str() if OWN_MODEL.fullmatch(value):
            return re.split(r"[/\\]", value)[-1]  # the page is made to be sent on, without the user's folders
    return str(value)
