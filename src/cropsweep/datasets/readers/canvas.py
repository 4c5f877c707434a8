"""From the coordinates that a labelling tool saved to shapes on the upright image."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from cropsweep.datasets.readers.collect import Collector
from cropsweep.datasets.readers.names import tidy
from cropsweep.datasets.samples import Shape
from cropsweep.errors import InputError
from cropsweep.images import MAX_PIXELS, exif_orientation, turn_upright, upright_size


@dataclass
class Drawing:
    """One object as it was saved, in the tool's coordinates."""

    label: str
    corners: np.ndarray | None = None  # (points, 2), of which the extent is the box
    polygons: Sequence[np.ndarray] = ()
    rle: dict[str, Any] | None = None
    crowd: bool = False


@dataclass(frozen=True)
class Canvas:
    """The image as the tool showed it."""

    width: float
    height: float
    orientation: int = 1  # the EXIF turn that the tool did not make

    def fractions(self, points: np.ndarray) -> np.ndarray:
        x, y = (points / (self.width, self.height)).T
        if self.orientation >= 5:
            x, y = y, x
        if self.orientation in (2, 3, 6, 7):
            x = 1 - x
        if self.orientation in (3, 4, 7, 8):
            y = 1 - y
        return np.stack([x, y], axis=1)


def as_points(values: Any) -> np.ndarray:
    points = np.asarray(values, dtype=np.float64).reshape(-1, 2)
    if not np.isfinite(points).all():
        raise ValueError("a coordinate is missing or is not a number")
    return points


def canvas_of(
    found: Collector, image: str, path: Path, declared: tuple[Any, Any], drawings: list[Drawing]
) -> Canvas:
    """Reconcile the size in a label file with the image's own."""
    width, height = upright_size(path)
    said_width, said_height = (float(side or 0) for side in declared)
    if not (said_width > 0 and said_height > 0 and drawings) or (said_width, said_height) == (width, height):
        return Canvas(width, height)
    sizes = f"The labels are for {said_width:g}×{said_height:g} pixels and the image has {width}×{height}"
    if math.isclose(said_width / said_height, width / height, rel_tol=0.02):
        found.note(image, "size differs", f"{sizes}; they were scaled to fit.")
        return Canvas(said_width, said_height)
    if (said_height, said_width) == (width, height):
        points = [one for drawing in drawings for one in (drawing.corners, *drawing.polygons)]
        reach = np.vstack([np.zeros((1, 2)), *(one for one in points if one is not None)]).max(axis=0) - 1
        # Some tools show the upright image, yet record the stored size.
        if (reach > (said_width, said_height)).any() and (reach <= (width, height)).all():
            return Canvas(width, height)
        if (orientation := exif_orientation(path)) >= 5:
            found.note(image, "labelled sideways", f"{sizes} once upright; they were turned with it.")
            return Canvas(said_width, said_height, orientation)
    raise InputError(f"{sizes}. Use the image that was labelled, or correct the size in the label file.")


def place(found: Collector, image: str, canvas: Canvas, drawings: list[Drawing]) -> list[Shape]:
    """The shapes that have a name and cover some of the image. The others are reported."""
    shapes = []
    for drawing in drawings:
        if not tidy(drawing.label):
            found.note(image, "shape without a label", "It was skipped. Name it or delete it.")
        elif shape := _shape(drawing, canvas):
            shapes.append(shape)
        else:
            found.note(image, "shape with no area", f"A '{drawing.label}' covers no pixels and was skipped.")
    return shapes


def _shape(drawing: Drawing, canvas: Canvas) -> Shape | None:
    polygons = [canvas.fractions(polygon) for polygon in drawing.polygons if _has_area(polygon)]
    rle = None
    if drawing.rle:
        rle, extent = _upright_mask(drawing.rle, canvas)
    elif polygons:
        extent = np.vstack(polygons)
    elif drawing.corners is not None and len(drawing.corners):
        extent = canvas.fractions(drawing.corners)
    else:
        return None
    extent = extent.clip(0, 1)
    (left, top), (right, bottom) = extent.min(axis=0).tolist(), extent.max(axis=0).tolist()
    if right <= left or bottom <= top:
        return None
    # Outlines are not clipped: moving a corner that lies outside would bend the edges inside.
    outlines = [polygon.astype(np.float32) for polygon in polygons]
    return Shape(tidy(drawing.label), (left, top, right, bottom), outlines, rle, drawing.crowd)


def _has_area(polygon: np.ndarray) -> bool:
    """Whether the points are not all on a line. A figure of eight has area, though its signed area is 0."""
    if len(polygon) < 3:
        return False
    x, y = (polygon - polygon[0]).T
    return bool(np.abs(x[:-1] * y[1:] - x[1:] * y[:-1]).sum() > 1e-12)


def encode_mask(mask: np.ndarray) -> dict[str, Any]:
    from faster_coco_eval.core import mask as coco_mask

    rle = coco_mask.encode(np.asfortranarray(mask, dtype=np.uint8))
    return {"size": list(mask.shape), "counts": _as_text(rle["counts"])}


def _as_text(counts: bytes | str) -> str:
    return counts.decode() if isinstance(counts, bytes) else counts


def _upright_mask(rle: dict[str, Any], canvas: Canvas) -> tuple[dict[str, Any], np.ndarray]:
    """The mask compressed and upright, and the corners of its box as fractions."""
    from faster_coco_eval.core import mask as coco_mask

    height, width = (int(float(side)) for side in rle["size"])
    fits = height > 0 and math.isclose(width / height, canvas.width / canvas.height, rel_tol=0.02)
    if not fits or height * width > MAX_PIXELS:
        raise ValueError(f"a mask of {width}×{height} pixels does not fit its image")
    counts = rle["counts"]
    runs = _runs(counts) if isinstance(counts, str) else [int(run) for run in counts]
    # The library trusts the runs, so a damaged mask has to be caught before it gets there.
    if sum(runs) != height * width or min(runs) < 0:
        raise ValueError("a mask's runs do not add up to its size")
    if not isinstance(counts, str):
        counts = coco_mask.frPyObjects({"size": [height, width], "counts": runs}, height, width)["counts"]
    rle = {"size": [height, width], "counts": _as_text(counts)}
    if canvas.orientation != 1:
        rle = encode_mask(turn_upright(coco_mask.decode(rle), canvas.orientation))
    left, top, across, down = coco_mask.toBbox(rle)
    return rle, np.array([[left, top], [left + across, top + down]]) / rle["size"][::-1]


def _runs(counts: str) -> list[int]:
    """COCO writes each run in 5-bit digits, from the fourth on as a change from the run two before."""
    runs: list[int] = []
    value = shift = 0
    for character in counts:
        digit = ord(character) - 48
        value |= (digit & 0x1F) << shift
        shift += 5
        if not 0 <= digit < 64 or shift > 35:
            raise ValueError("a mask's counts are not in COCO's encoding")
        if not digit & 0x20:
            value -= bool(digit & 0x10) << shift
            runs.append(value + (runs[-2] if len(runs) > 2 else 0))
            value = shift = 0
    if shift:
        raise ValueError("a mask's counts are cut short")
    return runs
