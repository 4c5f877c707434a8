"""What the audit says of the fit between a job's models and its boxes."""

from collections.abc import Iterator
from importlib import import_module

import numpy as np

from cropsweep.datasets import tiles
from cropsweep.datasets.audit import Audit
from cropsweep.datasets.objects import in_view, intersection
from cropsweep.job import Job
from cropsweep.models import registry
from cropsweep.models.table import TABLE
from cropsweep.studies import defaults


def review_models(audit: Audit, jobs: list[Job], typical: tuple[int, int], budget: defaults.Budget) -> None:
    """Add to the audit's findings. `jobs` are the variants'; `typical` is a usual width and height."""
    sentences = []
    for job in jobs:
        if (entry := TABLE.get(job.model.name)) and entry.review:
            canvas = defaults.image_shape(job.train, registry.describe(job.model), typical, budget)
            review = import_module(f"cropsweep.models.{entry.review}").review
            sentences += review(registry.options(job.model), list(_boxes(audit, canvas, job.train.tiles)))
    audit.summary.findings += dict.fromkeys(sentences)


def _boxes(audit: Audit, canvas: tuple[int, int], tile_count: int | None) -> Iterator[np.ndarray]:
    """Those of each training image, or of each of its tiles, in fractions of the canvas."""
    frame = tiles.frame_side(canvas, tile_count)
    for row in audit.split(0, audit.data.leaks).train:
        size = np.rint(audit.sizes[row] * (np.array(frame or canvas) / audit.sizes[row]).min()).astype(int)
        boxes = np.array([shape.box for shape in audit.samples[row].shapes if not shape.crowd]).reshape(-1, 4)
        boxes = boxes * np.tile(size[::-1], 2)
        for window in tiles.windows(tuple(size), canvas):
            seen = intersection(boxes[in_view(boxes, window)], window)
            yield (seen - np.tile(window[:2], 2)) / np.tile(canvas[::-1], 2)
