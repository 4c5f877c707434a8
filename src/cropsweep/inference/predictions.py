"""What a model says about an image, and about a group of images."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from cropsweep.errors import InputError
from cropsweep.storage import Location
from cropsweep.tabular import Row, Table

if TYPE_CHECKING:
    from PIL import Image

# A file, a file's content, or upright RGB pixels.
Source = Location | bytes | np.ndarray

_EDGES = ("left", "top", "right", "bottom")


@dataclass(frozen=True)
class Found:
    """An object, in pixels of the original image as a viewer shows it."""

    label: str
    confidence: float
    box: tuple[float, float, float, float]  # left, top, right, bottom
    # The rest is a segmenter's.
    area: int | None = None
    rle: dict[str, Any] | None = field(default=None, repr=False)  # the mask, as COCO stores it
    outlines: list[np.ndarray] = field(default_factory=list, repr=False, compare=False)  # each (points, 2)

    def mask(self) -> np.ndarray:
        """Whether each pixel of the image belongs to the object."""
        from cropsweep.datasets.masks import coco_mask

        if self.rle is None:
            raise InputError("A detector finds boxes, not masks. Train with task=segment for masks.")
        return coco_mask.decode(self.rle).astype(bool)


@dataclass(frozen=True)
class Prediction:
    """Each task fills in its own fields. For a file that cannot be read, `problem` says why."""

    image: str
    # A classifier's or grader's.
    label: str | None = None
    confidence: float | None = None
    probabilities: dict[str, float] = field(default_factory=dict)
    problem: str | None = None
    group: str | None = None
    value: float | None = None  # a regressor's, in the label's units
    # A detector's or segmenter's: the most confident object comes first.
    objects: list[Found] | None = None
    counts: dict[str, int] = field(default_factory=dict)  # by class
    areas: dict[str, int] = field(default_factory=dict)  # the pixels that each class's masks cover
    size: tuple[int, int] | None = None  # width and height
    # With `explain`: Grad-CAM from 0 to 1, to be stretched over the image. A network's only map is under "".
    heatmaps: dict[str, np.ndarray] = field(default_factory=dict, repr=False, compare=False)
    source: Source | None = field(default=None, repr=False, compare=False)

    def picture(self) -> Image.Image:
        """The image with its objects drawn in, or beside its heatmaps."""
        from cropsweep.inference.drawing import annotated

        return annotated(self)

    def rows(self) -> list[Row]:
        """One row, or one per object. An image without objects keeps a row."""
        if self.problem:
            return [self.identity() | {"problem": self.problem}]
        if self.value is not None:
            return [self.identity() | {"value": float(f"{self.value:.7g}")}]
        if self.objects is None:
            return [self.identity() | _class_cells(self.probabilities)]
        blank = dict.fromkeys(["label", "confidence", *_EDGES, *(["area"] if self.areas else [])])
        rows = []
        for found in self.objects:
            cells = [found.label, round(found.confidence, 6), *(round(e, 1) for e in found.box), found.area]
            rows.append(dict(zip(blank, cells, strict=False)))
        return [self.identity() | row for row in rows or [blank]]

    def identity(self) -> Row:
        return {"image": self.image} | ({} if self.group is None else {"group": self.group})

    def amounts(self) -> dict[str, int]:
        """Each class's count, and with masks its area."""
        counts = {f"count_{name}": count for name, count in self.counts.items()}
        return counts | {f"area_{name}": area for name, area in self.areas.items()}


class Predictions(Table[Prediction]):
    """A list with a `Prediction` per image, which shows as a table."""

    def counts(self) -> Table[Row]:
        """A detector's or segmenter's row per image: each class's count, and with masks its area."""
        return Table(found.identity() | found.amounts() for found in self if not found.problem)

    def by_group(self) -> Table[Row]:
        """A row per group: mean probabilities, the mean value, or total counts and areas."""
        totals = GroupTotals()
        for found in self:
            if found.group is None:
                raise InputError("These predictions have no groups. Give `predict` a group.")
            totals.add(found)
        return totals.table()


class GroupTotals:
    """Holds a few sums per group, however many images pass."""

    def __init__(self) -> None:
        self._groups: dict[str, _Totals] = defaultdict(_Totals)

    def add(self, found: Prediction) -> None:
        if found.group is not None and not found.problem:
            self._groups[found.group].add(found)

    def table(self) -> Table[Row]:
        return Table({"group": name} | totals.cells() for name, totals in self._groups.items())


class _Totals:
    def __init__(self) -> None:
        self._images, self._mean, self._squares, self._measured = 0, 0.0, 0.0, False
        self._votes: Counter[str | None] = Counter()
        self._shares: dict[str, float] = defaultdict(float)
        self._amounts: Counter[str] = Counter()

    def add(self, found: Prediction) -> None:
        self._images += 1
        self._votes[found.label] += 1
        self._amounts.update(found.amounts())
        for name, share in found.probabilities.items():
            self._shares[name] += share
        if found.value is not None:  # Welford's running variance
            self._measured, step = True, found.value - self._mean
            self._mean += step / self._images
            self._squares += step * (found.value - self._mean)

    def cells(self) -> Row:
        row: Row = {"images": self._images}
        if self._measured:
            deviation = math.sqrt(self._squares / (self._images - 1)) if self._images > 1 else None
            return row | {"value": float(f"{self._mean:.7g}"), "sd": deviation and float(f"{deviation:.7g}")}
        if self._shares:
            cells = _class_cells({name: total / self._images for name, total in self._shares.items()})
            return row | {"images_agreeing": self._votes[cells["label"]]} | cells
        return row | dict(self._amounts)


def _class_cells(probabilities: dict[str, float]) -> Row:
    label = max(probabilities, key=probabilities.__getitem__)
    shares = {f"p_{name}": round(share, 6) for name, share in probabilities.items()}
    return {"label": label, "confidence": round(probabilities[label], 6), **shares}
