"""A frozen backbone's output for a fixed number of augmented views, so that epochs run the head alone."""

import tempfile
from collections.abc import Callable, Iterator

import numpy as np
import torch

from cropsweep.datasets.batches import Batch, ImageBatches, to_device
from cropsweep.storage import cache_folder

# Given how to load batches and which items, the backbone's output for all of those items.
Encode = Callable[[Callable[[list[np.ndarray]], Iterator[Batch]], np.ndarray], np.ndarray]


class FeatureBatches:
    """Stands in for `ImageBatches`, for the training rows and the validation rows."""

    def __init__(
        self, images: ImageBatches, val_rows: np.ndarray, views: int, encode: Encode, device: torch.device
    ) -> None:
        self._images, self._encode, self._device = images, encode, device
        self.train_rows = images.train_rows
        self._val_features = dict(zip(val_rows.tolist(), encode(images.plain, val_rows), strict=True))
        width = len(self._val_features[int(val_rows[0])])
        views = views if images.augmenter.is_active else 1
        # Backed by a file, since ten views of a large set need not fit in memory.
        with tempfile.TemporaryFile(dir=cache_folder()) as backing:
            self._features = np.memmap(backing, np.float32, "w+", shape=(views, len(self.train_rows), width))
        self._encoded: set[int] = set()

    def augmented(self, batches: list[np.ndarray], view: int) -> Iterator[Batch]:
        view = (view - 1) % len(self._features) + 1  # views count from 1, as epochs do
        if view not in self._encoded:
            everything = np.arange(len(self.train_rows))
            self._features[view - 1] = self._encode(
                lambda some: self._images.augmented(some, view), everything
            )
            self._encoded.add(view)
        for positions in batches:
            yield self._batch(self._features[view - 1, positions], self.train_rows[positions])

    def plain(self, batches: list[np.ndarray]) -> Iterator[Batch]:
        for rows in batches:
            yield self._batch(np.stack([self._val_features[row] for row in rows.tolist()]), rows)

    def _batch(self, features: np.ndarray, rows: np.ndarray) -> Batch:
        return Batch(to_device(features, self._device), to_device(rows, self._device))
