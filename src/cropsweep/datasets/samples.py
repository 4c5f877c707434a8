"""The sample table that every reader fills."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import numpy as np

from cropsweep.records import Problem

Part = Literal["train", "val", "test"]


@dataclass(slots=True)
class Shape:
    """A labelled object. Coordinates are fractions of the upright image's width and height."""

    label: str
    box: tuple[float, float, float, float]  # left, top, right, bottom
    polygons: list[np.ndarray] = field(default_factory=list)  # each float32 (points, 2), as x, y
    rle: dict[str, object] | None = None  # a compressed COCO mask of the upright image, counts as str
    crowd: bool = False


@dataclass(slots=True)
class Sample:
    image: str  # as users see it: relative to the source, with forward slashes
    path: Path  # the local file
    label: str | None = None  # None where the labels are shapes
    part: Part | None = None  # where the source's own split puts it
    metadata: dict[str, str] = field(default_factory=dict)  # a table's other columns
    shapes: list[Shape] = field(default_factory=list)
    value: float | None = None  # a measured label; `label` is then its band of values
    thermal: Path | None = None
    thermal_digest: str | None = None
    air_temperature: float | None = None  # °C
    annotated: bool = True  # False where a graded photo has no outlines, so `shapes` says nothing


@dataclass
class SampleTable:
    format: str  # such as "class folders" or "YOLO"
    task: Literal["classify", "regress", "detect", "segment"]
    classes: list[str]  # those that occur, in natural order
    samples: list[Sample]  # sorted by image, each image once
    problems: list[Problem] = field(default_factory=list)
