"""Detection and segmentation: any number of classed boxes per image, with or without masks."""

import math
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import torch
from PIL import Image, ImageDraw
from torch import Tensor, nn

from cropsweep.datasets import masks
from cropsweep.datasets.batches import Batch
from cropsweep.datasets.object_batches import ObjectBatches
from cropsweep.datasets.objects import Objects
from cropsweep.datasets.preprocess import Preprocessor
from cropsweep.images import fit
from cropsweep.records import Calibration, Scores
from cropsweep.runs import TrialFolder
from cropsweep.tasks import object_metrics
from cropsweep.tasks.finder import Finder
from cropsweep.tasks.matching import match_image, to_table
from cropsweep.tasks.pictures import MOST_SAMPLES, VERMILION, contact_sheet
from cropsweep.tasks.table import TASKS
from cropsweep.tasks.task import Examples, Outputs, Picture

# Masks are compared at the original's size, up to this longer side or that of the tiled image.
_MASK_SIDE = 1024


class FindObjects:
    """An output is an image's `Objects`, doubtful ones included, in fractions of its size."""

    def __init__(self, examples: Examples) -> None:
        settings = examples.settings
        self._examples, self._classes = examples, settings.classes
        self._kind = TASKS[settings.task].overlap
        self._finder = Finder(settings.preprocessing, examples.device)
        self.calibration = Calibration()
        self._scored: tuple[Outputs, np.ndarray] | None = None
        self.batches = ObjectBatches(
            examples.pack, examples.train_rows, settings, self._kind == "mask", examples.device
        )

    def prepare(self, model: nn.Module) -> None:
        if fit_boxes := getattr(model, "fit_boxes", None):
            fit_boxes([torch.from_numpy(boxes) for boxes in self.batches.training_boxes()])

    def losses(self, network: nn.Module, batch: Batch) -> dict[str, Tensor]:
        return network(batch.inputs, batch.objects)

    def predict(self, network: nn.Module, batch: list[np.ndarray]) -> Outputs:
        return self._finder(network, batch)

    def score(self, outputs: Outputs, rows: np.ndarray) -> tuple[float, Scores]:
        matches = self.match(outputs, rows)
        if self.calibration.threshold:  # Training is over, and `record` needs these matches next.
            self._scored = outputs, matches
        return math.nan, object_metrics.scores(matches, self._kind)

    def calibrate(self, outputs: Outputs, rows: np.ndarray) -> None:
        threshold = object_metrics.best_threshold(self.match(outputs, rows), self._kind)
        self.calibration, self._scored = Calibration(threshold=threshold), None

    def record(self, outputs: Outputs, rows: np.ndarray, images: list[str], folder: TrialFolder) -> None:
        lines: list[list[object]] = []
        for image, found, (height, width) in zip(images, outputs, self._examples.sizes[rows], strict=True):
            kept = found.confident(self.calibration.threshold).scaled(width, height)
            lines += [
                [image, self._classes[label], round(float(score), 6), *(round(float(e), 1) for e in box)]
                for label, score, box in zip(kept.labels, kept.scores, kept.boxes, strict=True)
            ] or [[image, *[None] * 6]]
        folder.write_prediction_rows(
            ["image", "label", "confidence", "left", "top", "right", "bottom"], lines
        )
        # Each as its polygons' x and y in turn, for the report's overlays.
        outlines = [
            [polygon.ravel().tolist() for polygon in polygons]
            for found, row in zip(outputs, rows.tolist(), strict=True)
            for polygons in self._outlines(found, row)
        ]
        column = pa.array(outlines, pa.list_(pa.list_(pa.float32())))
        folder.write_matches(to_table(self.match(outputs, rows), outlines=column))

    def explain(self, model: nn.Module, outputs: Outputs, rows: np.ndarray, folder: TrialFolder) -> None:
        """Boxes and masks already show where the network looks."""

    def pictures(self, outputs: Outputs, rows: np.ndarray) -> list[Picture]:
        levels = Preprocessor(self._examples.settings.preprocessing, torch.device("cpu")).levels
        images, captions = [], []
        for found, row in zip(outputs[:MOST_SAMPLES], rows.tolist(), strict=False):
            pixels = levels(fit(self._examples.pack.pixels(row), 224, 224)).clip(0, 255).astype(np.uint8)
            picture, shapes = Image.fromarray(pixels), self._examples.pack.shapes(row)
            kept, pen = found.confident(self.calibration.threshold), ImageDraw.Draw(picture)
            for boxes, ink in (([shape.box for shape in shapes], "white"), (kept.boxes, VERMILION)):
                for box in boxes:
                    pen.rectangle((np.array(box) * (picture.size * 2)).tolist(), outline=ink, width=2)
            images.append(np.asarray(picture))
            captions.append((f"{len(shapes)} (white)", f"found: {len(kept)}", len(kept) == len(shapes)))
        return [Picture("predictions", contact_sheet(images, captions), "JPEG")]

    def match(self, outputs: Outputs, rows: np.ndarray) -> np.ndarray:
        """Until it is calibrated, the threshold is the best one for these rows, which are validation data."""
        if self._scored and self._scored[0] is outputs:
            return self._scored[1]
        parts = []
        for position, (found, row) in enumerate(zip(outputs, rows.tolist(), strict=True)):
            parts.append(
                match_image(found, self._examples.pack.shapes(row), self._classes, self._mask_size(row))
            )
            parts[-1]["image"] = position
        matches = np.concatenate(parts)
        threshold = self.calibration.threshold or object_metrics.best_threshold(matches, self._kind)
        matches["kept"] = matches["truth"] | (matches["score"] >= threshold)
        return matches

    def _mask_size(self, row: int) -> tuple[int, int] | None:
        if self._kind != "mask":
            return None
        size = self._examples.sizes[row]
        longest = max(_MASK_SIDE, self._examples.settings.preprocessing.frame or 0)
        height, width = np.maximum(np.rint(size * min(1, longest / size.max())), 1).astype(int).tolist()
        return height, width

    def _outlines(self, found: Objects, row: int) -> Iterator[list[np.ndarray]]:
        """In the order of the image's matches. A box, or a doubtful find, has none."""
        for shape in self._examples.pack.shapes(row):
            if not shape.crowd:
                yield (
                    masks.outlines(masks.grid_of(shape), np.array(shape.box)) if self._kind == "mask" else []
                )
        kept = len(found.confident(self.calibration.threshold))
        for index, box in enumerate(found.boxes):
            yield masks.outlines(found.masks[index], box) if found.masks is not None and index < kept else []


build = FindObjects
