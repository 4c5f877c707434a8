"""Predicting with classifiers, regressors, detectors and segmenters."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from torch import Tensor

from cropsweep.datasets.objects import Objects
from cropsweep.datasets.preprocess import Preprocessor
from cropsweep.images import fit, load_fitted, upright_size
from cropsweep.inference.in_memory import decodable
from cropsweep.inference.inputs import Item
from cropsweep.inference.predictions import Found, Prediction
from cropsweep.inference.predictor import Predictor, class_fields
from cropsweep.inference.saved import SavedModel
from cropsweep.job import Data
from cropsweep.models import own
from cropsweep.models.grad_cam import heatmaps
from cropsweep.storage import Location
from cropsweep.tasks.classify import probabilities
from cropsweep.tasks.finder import Finder
from cropsweep.tasks.regress import values

Loaded = tuple[np.ndarray, tuple[int, int]]  # the fitted pixels, and the original's width and height
Worker = Callable[[list[Item]], list[Prediction]]


class NetworkPredictor(Predictor):
    """`model` is the torch module, in evaluation mode. An ensemble's is that of its best seed."""

    def __init__(self, weights: list[Location], variant: str, trained_on: Data) -> None:
        self._weights, self.members = weights, [SavedModel(file) for file in weights]
        first = self.members[0]
        super().__init__(first.settings, variant, [m.settings.name for m in self.members], trained_on)
        self.model, self.calibration, self.device = first.model, first.calibration, first.device

    def starter(self, explain: bool) -> Callable[[], Worker]:
        """Builds this predictor again, on a machine that need not reach OUT."""
        code = own.source(self.settings.model) if own.is_own(self.settings.model.name) else None
        weights = [file.read_bytes() for file in self._weights]
        return partial(_start_worker, type(self), weights, code, self.trained_on, explain)

    def _load(self, item: Item) -> Loaded:
        source, size = decodable(item.source), self.settings.preprocessing.fitted_size
        if isinstance(source, np.ndarray):
            return fit(source, *size), (source.shape[1], source.shape[0])
        return load_fitted(source, *size), upright_size(source)


class WholeImagePredictor(NetworkPredictor):
    explains = True

    def combined(self, inputs: Tensor) -> Tensor:
        """Calibrated probabilities or values, as the mean over an ensemble's members."""
        each = [
            values(member.model(inputs), member.settings)
            if self.task == "regress"
            else probabilities(member.model(inputs), member.calibration)
            for member in self.members
        ]
        return torch.stack(each).mean(0)

    def _answer(self, loaded: list[Loaded], explain: bool) -> list[dict[str, Any]]:
        images = [pixels for pixels, _ in loaded]
        inputs = Preprocessor(self.settings.preprocessing, self.device).inputs(images)
        with torch.inference_mode():
            outputs = self.combined(inputs).cpu().numpy()
        answers: list[dict[str, Any]] = [
            ({"value": output} if self.task == "regress" else class_fields(self.classes, output))
            | {"size": size}
            for output, (_, size) in zip(outputs.tolist(), loaded, strict=True)
        ]
        if explain:
            targets = outputs.reshape(len(outputs), -1).argmax(1).tolist()
            shapes = [pixels.shape for pixels in images]
            by_member = [heatmaps(member.model, inputs, targets, shapes) for member in self.members]
            for answer, *maps in zip(answers, *by_member, strict=True):
                answer["heatmaps"] = {name: np.mean([one[name] for one in maps], 0) for name in maps[0]}
        return answers


class ObjectPredictor(NetworkPredictor):
    def _answer(self, loaded: list[Loaded], explain: bool) -> list[dict[str, Any]]:
        with torch.no_grad():
            found = Finder(self.settings.preprocessing, self.device)(self.model, [one for one, _ in loaded])
        return [
            self._describe(objects.confident(self.calibration.threshold), size)
            for objects, (_, size) in zip(found, loaded, strict=True)
        ]

    def _describe(self, objects: Objects, size: tuple[int, int]) -> dict[str, Any]:
        assert objects.scores is not None
        boxes = objects.boxes.astype(np.float64) * (size * 2)
        found = [
            Found(
                self.classes[label], float(score), tuple(box.tolist()), **_mask_fields(objects, index, size)
            )
            for index, (label, score, box) in enumerate(
                zip(objects.labels, objects.scores, boxes, strict=True)
            )
        ]
        by_class = {name: [one for one in found if one.label == name] for name in self.classes}
        counts = {name: len(members) for name, members in by_class.items()}
        areas = {name: _covered(members) for name, members in by_class.items() if self.task == "segment"}
        return {"objects": found, "counts": counts, "areas": areas, "size": size}


def _mask_fields(objects: Objects, index: int, size: tuple[int, int]) -> dict[str, Any]:
    if objects.masks is None:
        return {}

    from cropsweep.datasets import masks

    (width, height), grid, box = size, objects.masks[index], objects.boxes[index]
    rle = masks.rle_of_grid(grid, box, height, width)
    counts = rle["counts"].decode() if isinstance(rle["counts"], bytes) else rle["counts"]
    return {
        "area": int(masks.coco_mask.area(rle)),
        "rle": {"size": [height, width], "counts": counts},
        "outlines": masks.outlines(grid, box * (size * 2)),
    }


def _covered(objects: list[Found]) -> int:
    """Where two masks overlap, a pixel counts once."""
    from cropsweep.datasets.masks import coco_mask

    return int(coco_mask.area(coco_mask.merge([one.rle for one in objects]))) if objects else 0


def _start_worker(
    kind: type[NetworkPredictor], weights: list[bytes], code: bytes | None, trained_on: Data, explain: bool
) -> Worker:
    if code is not None:
        own.keep(code)
    with TemporaryDirectory() as scratch:
        files = [Path(scratch, f"{number}.safetensors") for number in range(len(weights))]
        for file, content in zip(files, weights, strict=True):
            file.write_bytes(content)
        predictor = kind(list(map(Location.of, files)), "", trained_on)
    return lambda batch: [replace(found, source=None) for found in predictor.answer_all(batch, explain)]
