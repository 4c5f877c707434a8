"""From fitted images to the objects in them: the one path that validation, testing and prediction share."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import islice

import numpy as np
import torch
from torch import Tensor

from cropsweep.datasets import tiles
from cropsweep.datasets.objects import Objects, areas, intersection
from cropsweep.datasets.preprocess import Preprocessor
from cropsweep.records import Preprocessing

_TILES_AT_ONCE = 16

Network = Callable[[Tensor], list[dict[str, Tensor]]]


class Finder:
    def __init__(self, preprocessing: Preprocessing, device: torch.device) -> None:
        self._canvas = preprocessing.image_size
        self._preprocessor = Preprocessor(preprocessing, device)

    def __call__(self, network: Network, images: Sequence[np.ndarray]) -> list[Objects]:
        """Each image's objects, the most confident first, with boxes in fractions of its width and height."""
        windows = [tiles.windows(image.shape, self._canvas) for image in images]
        pieces = [tiles.cut(image, w) for image, own in zip(images, windows, strict=True) for w in own]
        answers = (
            answer
            for start in range(0, len(pieces), _TILES_AT_ONCE)
            for answer in network(self._preprocessor.inputs(pieces[start : start + _TILES_AT_ONCE]))
        )
        found = []
        for image, own in zip(images, windows, strict=True):
            height, width = image.shape[:2]
            whole = np.array([0, 0, width, height])
            parts = [_in_image(a, w, whole) for a, w in zip(islice(answers, len(own)), own, strict=True)]
            objects = tiles.join(parts, own).scaled(1 / width, 1 / height)
            assert objects.scores is not None
            found.append(objects[np.argsort(-objects.scores, kind="stable")])
        return found


def _in_image(answer: dict[str, Tensor], window: np.ndarray, whole: np.ndarray) -> Objects:
    def floats(name: str) -> np.ndarray:
        return answer[name].float().cpu().numpy()

    moved = floats("boxes") + np.tile(window[:2], 2).astype(np.float32)
    grids = floats("masks") if "masks" in answer else None
    objects = Objects(moved, answer["labels"].cpu().numpy(), floats("scores"), grids)
    objects = objects[areas(intersection(moved, whole)) > 0]
    boxes = intersection(objects.boxes, whole).astype(np.float32)
    if objects.masks is not None:
        from cropsweep.datasets.masks import regrid

        for index in np.flatnonzero((boxes != objects.boxes).any(1)):
            grid = objects.masks[index]
            objects.masks[index] = regrid(grid, objects.boxes[index], boxes[index], np.eye(3), len(grid))
    return replace(objects, boxes=boxes)
