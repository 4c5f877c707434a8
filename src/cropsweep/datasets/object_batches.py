"""Training batches whose boxes and masks follow their pixels, through warps, mosaics and tiles.

The geometry runs on the host, straight from the pack, so a tile of a large image costs no more than
a small image does. Colours change on the device, as for classification.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from cropsweep.datasets import masks, tiles
from cropsweep.datasets.augment import Augmenter, Draws
from cropsweep.datasets.batches import Batch, read_ahead, to_device
from cropsweep.datasets.geometry import in_pixels
from cropsweep.datasets.objects import Objects, concatenate, in_view, intersection
from cropsweep.datasets.pack import Pack
from cropsweep.datasets.preprocess import PADDING, Preprocessor
from cropsweep.records import TrialSettings

_MOSAIC_SHARE = 0.8  # of the epochs; the last ones see whole images, as prediction will
_REMEMBERED_BYTES = 256 << 20
_ANGLES = np.linspace(0, 2 * np.pi, 16, endpoint=False)
_DIRECTIONS = np.stack([np.cos(_ANGLES), np.sin(_ANGLES)])
_CORNERS = np.array([[0.0, 0], [1, 0], [1, 1], [0, 1]])


class ObjectBatches:
    def __init__(
        self, pack: Pack, rows: np.ndarray, settings: TrialSettings, with_masks: bool, device: torch.device
    ) -> None:
        self._pack, self._settings, self._with_masks, self._device = pack, settings, with_masks, device
        self._canvas = settings.preprocessing.image_size
        self._classes = {name: index for index, name in enumerate(settings.classes)}
        self._preprocessor = Preprocessor(settings.preprocessing, device)
        self._augmenter = Augmenter(settings.train.augment, self._canvas, settings.seed, device)
        self._labelled: dict[int, tuple[Objects, np.ndarray]] = {}
        self._room = _REMEMBERED_BYTES
        # A sample is one tile of one image. An image that is not cut has one, around it.
        windows = [tiles.windows(pack.pixels(row).shape, self._canvas) for row in rows.tolist()]
        self.train_rows = np.repeat(rows, [len(of_image) for of_image in windows])
        self._origins = np.concatenate([np.zeros((0, 4)), *windows])[:, :2]

    def augmented(self, batches: list[np.ndarray], view: int) -> Iterator[Batch]:
        draws = self._augmenter.draw(view, len(self.train_rows))

        def compose(positions: np.ndarray) -> tuple[Tensor, tuple[Objects, ...]]:
            images, objects = zip(*(self._sample(p, view, draws) for p in positions.tolist()), strict=True)
            return self._preprocessor.stack(images), objects

        for positions, (stacked, objects) in zip(batches, read_ahead(compose, batches), strict=True):
            images = self._preprocessor.to_device(stacked)
            images = self._augmenter.recolour(images, to_device(draws[positions], self._device))
            targets = [{k: to_device(v, self._device) for k, v in one.arrays().items()} for one in objects]
            rows = to_device(self.train_rows[positions], self._device)
            yield Batch(self._preprocessor.normalise(images), rows, targets)

    def plain(self, batches: list[np.ndarray]) -> Iterator[list[np.ndarray]]:
        """Fitted images, as `predict` gets them from files."""
        for rows in batches:
            yield [self._pack.pixels(row) for row in rows.tolist()]

    def training_boxes(self) -> list[np.ndarray]:
        """The boxes of each sample on the canvas, without augmentation."""
        whole = np.array([0, 0, *self._canvas[::-1]])
        return [
            self._moved(row, np.array([[1, 0, left], [0, 1, top], [0, 0, 1]]), whole).boxes
            for row, (left, top) in zip(self.train_rows.tolist(), self._origins, strict=True)
        ]

    def _sample(self, position: int, view: int, draws: np.ndarray) -> tuple[np.ndarray, Objects]:
        height, width = self._canvas
        train, random = self._settings.train, np.random.default_rng([self._settings.seed, view, 2, position])
        mosaic = (train.augment.mosaic or 0) if view <= _MOSAIC_SHARE * (train.epochs or 0) + 0.5 else 0
        if random.random() >= mosaic:
            return self._piece(position, np.array([0, 0, width, height]), draws, None)
        x, y = (random.uniform(0.25, 0.75, 2) * [width, height]).astype(int)
        windows = np.array([[0, 0, x, y], [x, 0, width, y], [0, y, x, height], [x, y, width, height]])
        sources = random.permutation([position, *random.integers(len(self.train_rows), size=3)])
        pieces = [self._piece(s, window, draws, random) for s, window in zip(sources, windows, strict=True)]
        (top_left, top_right, bottom_left, bottom_right), objects = zip(*pieces, strict=True)
        image = np.vstack([np.hstack([top_left, top_right]), np.hstack([bottom_left, bottom_right])])
        return image, concatenate(objects)

    def _piece(
        self, position: int, window: np.ndarray, draws: np.ndarray, mosaic: np.random.Generator | None
    ) -> tuple[np.ndarray, Objects]:
        """What one sample shows in a window of the canvas: in a mosaic, a random part of its image."""
        row = int(self.train_rows[position])
        pixels, size = self._pack.pixels(row), window[2:] - window[:2]
        to_image = np.vstack([in_pixels(draws[position, Draws.warp].reshape(2, 3), self._canvas), [0, 0, 1]])
        if mosaic:
            linear, middle = to_image[:2, :2], np.array(pixels.shape[1::-1]) / 2
            slack = np.abs(middle - np.abs(linear) @ size / 2)
            to_image[:2, 2] = middle + mosaic.uniform(-slack, slack) - linear @ (window[:2] + size / 2)
        else:
            to_image[:2, 2] += self._origins[position]
        from_window = to_image @ np.array([[1, 0, window[0]], [0, 1, window[1]], [0, 0, 1]])
        # Repeating the edge, as for classification, would smear an object beyond its box.
        image = masks.warp(self._preprocessor.levels(pixels), from_window[:2], tuple(size.tolist()), PADDING)
        return image, self._moved(row, to_image, window)

    def _moved(self, row: int, to_image: np.ndarray, window: np.ndarray) -> Objects:
        objects, hulls = self._labelled.get(row) or self._read_objects(row)
        to_canvas = np.linalg.inv(to_image)
        points = hulls @ to_canvas[:2, :2].T + to_canvas[:2, 2]
        whole = np.concatenate([points.min(1), points.max(1)], axis=1)
        visible = in_view(whole, window)
        objects, boxes = objects[visible], intersection(whole[visible], window).astype(np.float32)
        if objects.masks is None or not len(objects):
            return replace(objects, boxes=boxes)
        before = zip(objects.masks, objects.boxes, boxes, strict=True)
        grids = np.stack([masks.regrid(grid, old, new, to_image, masks.GRID) for grid, old, new in before])
        return replace(objects, boxes=boxes, masks=grids)[grids.max((1, 2)) >= 0.5]

    def _read_objects(self, row: int) -> tuple[Objects, np.ndarray]:
        """An image's objects in its fitted pixels, and the points around each that a turned box must hold."""
        height, width = self._pack.pixels(row).shape[:2]
        shapes = [shape for shape in self._pack.shapes(row) if not shape.crowd]
        boxes = np.array([shape.box for shape in shapes]).reshape(-1, 4) * [width, height, width, height]
        grids = [masks.grid_of(s) if self._with_masks or s.polygons or s.rle else None for s in shapes]
        hulls = np.array([_hull(grid) for grid in grids]).reshape(len(shapes), len(_ANGLES), 2)
        objects = Objects(
            boxes.astype(np.float32),
            np.array([self._classes[shape.label] for shape in shapes], np.int64),
            masks=np.array(grids, np.float32).reshape(-1, masks.GRID, masks.GRID)
            if self._with_masks
            else None,
        )
        hulls = boxes[:, None, :2] + hulls * (boxes[:, None, 2:] - boxes[:, None, :2])
        if self._room > 0:  # Rows come in random order, so dropping one for another would gain nothing.
            self._room -= hulls.nbytes + sum(values.nbytes for values in objects.arrays().values())
            self._labelled[row] = objects, hulls
        return objects, hulls


def _hull(grid: np.ndarray | None) -> np.ndarray:
    """The outermost point in each of a ring of directions, in fractions of the box."""
    cells = np.zeros((0, 2)) if grid is None else np.argwhere(grid.T > 0)
    has_area = len(cells) and np.ptp(cells, axis=0).all()
    points = (cells - cells.min(0)) / np.ptp(cells, axis=0) if has_area else _CORNERS
    return points[(points @ _DIRECTIONS).argmax(0)]
