"""From an image's masks to the numbers that a grader takes."""

from collections.abc import Sequence

import numpy as np

from cropsweep.datasets import masks
from cropsweep.datasets.objects import Objects
from cropsweep.datasets.samples import Shape
from cropsweep.records import Grading

# Areas are shares of the image, so one square canvas serves every shape of photo.
_CANVAS = 768
_KINDS = {"counts": "count", "areas": "area", "shares": "share"}


def measure_objects(objects: Objects, classes: int) -> np.ndarray:
    """(classes, 3): each class's count, the share of the image that it covers, and its share of all masks."""
    assert objects.masks is not None
    covered = np.zeros((classes, _CANVAS, _CANVAS), bool)
    for label, grid, box in zip(objects.labels, objects.masks, objects.boxes, strict=True):
        window, top, left = masks.paste(grid, box, _CANVAS, _CANVAS)
        covered[label, top : top + window.shape[0], left : left + window.shape[1]] |= window
    pixels = np.array([np.count_nonzero(layer) for layer in covered])
    counts = np.bincount(objects.labels, minlength=classes)
    whole = max(int(np.count_nonzero(covered.any(0))), 1)
    return np.stack([counts, pixels / _CANVAS**2, pixels / whole], axis=1)


def measure_shapes(shapes: Sequence[Shape], classes: Sequence[str]) -> np.ndarray:
    """The same from labelled outlines."""
    shapes = [shape for shape in shapes if not shape.crowd]
    objects = Objects(
        np.array([shape.box for shape in shapes]).reshape(-1, 4),
        np.array([classes.index(shape.label) for shape in shapes], np.int64),
        masks=np.array([masks.grid_of(shape) for shape in shapes]),
    )
    return measure_objects(objects, len(classes))


def symptom_features(measured: np.ndarray, grading: Grading) -> dict[str, np.ndarray]:
    """The columns that the grader asks for, by name, from (images, classes, 3)."""
    grader, columns = grading.grader, {}
    for position, (kind, word) in enumerate(_KINDS.items()):
        for name in (grader.classes or grading.symptoms) if kind in grader.symptoms else []:
            values = measured[:, grading.symptoms.index(name), position]
            # The root spreads out small areas, where the step from healthy to mild lies.
            columns[f"{name} {word}"] = values if kind == "counts" else np.sqrt(values)
    return columns
