"""How plants are measured, graded and drawn: the options of `fluorescence`, checked."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass

from cropsweep.errors import InputError


@dataclass(frozen=True)
class Settings:
    limits: dict[str, float]  # each grade's lowest Fv/Fm
    grade_by: str
    control: re.Pattern[str] | None
    interval: tuple[float, float]
    scale: tuple[float, float]
    size: int
    plant_gap: int | None
    map_unit: float

    def __post_init__(self) -> None:
        for name, bounds in (("interval", self.interval), ("scale", self.scale)):
            if len(bounds) != 2 or not 0 <= bounds[0] < bounds[1] <= 1:
                raise InputError(
                    f"The {name} cannot be {bounds}. Give a lower and a higher Fv/Fm, from 0 to 1."
                )
        if not 16 <= self.size <= 4096:
            raise InputError(f"The size cannot be {self.size}. Give 16 to 4096 pixels.")
        if self.grade_by not in ("median", "mean"):
            raise InputError(f"Plants cannot be graded by '{self.grade_by}'. Choose median or mean.")
        if self.plant_gap is not None and not 0 <= self.plant_gap <= 4096:
            raise InputError(f"The gap between plants cannot be {self.plant_gap}. Give 0 to 4096 pixels.")
        if not self.map_unit > 0:
            raise InputError(
                f"The map unit cannot be {self.map_unit}. Give the value that stands for Fv/Fm = 1."
            )

    @property
    def span(self) -> str:
        return f"{self.interval[0]:g} to {self.interval[1]:g}"


def parse_limits(grades: Mapping[str, float] | str | None) -> dict[str, float]:
    remedy = "Give each grade its own lowest Fv/Fm between 0 and 1, such as S=0,MR=0.6,R=0.75."
    pairs = (
        [part.split("=") for part in grades.split(",")] if isinstance(grades, str) else (grades or {}).items()
    )
    try:
        limits = {str(name).strip(): float(limit) for name, limit in pairs}
    except (TypeError, ValueError) as error:
        raise InputError(f"The grades {grades!r} cannot be read. {remedy}") from error
    if len(set(limits.values())) < len(pairs) or not all(
        n and 0 <= limit <= 1 for n, limit in limits.items()
    ):
        raise InputError(f"The grades {grades!r} repeat a name or a limit, or lie outside 0 to 1. {remedy}")
    return limits


def parse_pattern(control: str | None) -> re.Pattern[str] | None:
    try:
        return re.compile(control) if control else None
    except re.error as error:
        raise InputError(f"The control pattern '{control}' is not a regular expression: {error}.") from error
