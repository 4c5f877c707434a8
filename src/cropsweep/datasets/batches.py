"""Batches from a pack. Order and augmentation never depend on the number of workers."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from cropsweep.datasets.augment import Augmenter
from cropsweep.datasets.pack import Pack
from cropsweep.datasets.preprocess import Preprocessor
from cropsweep.records import TrialSettings


@dataclass(frozen=True)
class Batch:
    inputs: Tensor
    rows: Tensor  # in the pack; a task looks its labels up by these
    objects: list[dict[str, Tensor]] | None = None  # per image, as models/detector.py describes


def epoch_order(count: int, batch_size: int, seed: int, epoch: int, workers: int) -> list[np.ndarray]:
    """The global batches of one epoch, as positions in the training set. Every sample appears once."""
    order = np.random.default_rng([seed, epoch, 0]).permutation(count)
    starts = list(range(batch_size, count, batch_size))
    # A small remainder joins the batch before it: batch norm needs two samples on each worker, and
    # a step on a handful of images is mostly noise.
    if starts and count - starts[-1] < min(batch_size, max(2 * workers, batch_size // 2)):
        starts.pop()
    return np.split(order, starts)


def to_device(array: np.ndarray, device: torch.device) -> Tensor:
    """Copy without making the host wait for the device."""
    tensor = torch.tensor(array)
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor.to(device)


def read_ahead[T](read: Callable[[np.ndarray], T], batches: list[np.ndarray]) -> Iterator[T]:
    """Reading one batch ahead hides the disk when the pack is larger than memory."""
    with ThreadPoolExecutor(1) as reader:
        upcoming = [reader.submit(read, batch) for batch in batches[:1]]
        for index in range(len(batches)):
            ready = upcoming.pop().result()
            upcoming.extend(reader.submit(read, later) for later in batches[index + 1 : index + 2])
            yield ready


class ImageBatches:
    def __init__(
        self, pack: Pack, train_rows: np.ndarray, settings: TrialSettings, device: torch.device, room: int = 0
    ) -> None:
        """Up to `room` bytes of images stay on the device once they have been there."""
        self._pack, self._device, self._room = pack, device, room
        self._preprocessor = Preprocessor(settings.preprocessing, device)
        size, train = settings.preprocessing.image_size, settings.train
        self.augmenter = Augmenter(train.augment, size, settings.seed, device, sharp=bool(train.quick))
        self.train_rows = train_rows
        self._kept: dict[int, Tensor] = {}

    def augmented(self, batches: list[np.ndarray], view: int) -> Iterator[Batch]:
        """Training batches, each given as positions in the training set."""
        draws = self.augmenter.draw(view, len(self.train_rows))
        loaded = self._load([self.train_rows[positions] for positions in batches])
        for positions, (images, rows) in zip(batches, loaded, strict=True):
            images = self.augmenter(images, to_device(draws[positions], self._device))
            yield Batch(self._preprocessor.normalise(images), rows)

    def plain(self, batches: list[np.ndarray]) -> Iterator[Batch]:
        """Batches as prediction sees them, each given as rows of the pack."""
        for images, rows in self._load(batches):
            yield Batch(self._preprocessor.normalise(images), rows)

    def as_shown(self, row: int) -> np.ndarray:
        """The network's view of one image, as 8-bit pixels."""
        return self._preprocessor.stack([self._pack.pixels(row)])[0].clamp(0, 255).byte().numpy()

    def _load(self, batches: list[np.ndarray]) -> Iterator[tuple[Tensor, Tensor]]:
        stacks: Iterator[Tensor]
        if all(row in self._kept for rows in batches for row in rows.tolist()):
            stacks = (torch.stack([self._kept[row] for row in rows.tolist()]) for rows in batches)
        else:
            stacks = self._read(batches)
        for rows, stacked in zip(batches, stacks, strict=True):
            yield self._preprocessor.to_device(stacked), to_device(rows, self._device)

    def _read(self, batches: list[np.ndarray]) -> Iterator[Tensor]:
        def stack(rows: np.ndarray) -> Tensor:
            return self._preprocessor.stack([self._pack.pixels(row) for row in rows.tolist()])

        for rows, stacked in zip(batches, read_ahead(stack, batches), strict=True):
            # A part of the training set would take memory and spare no reading.
            if stacked[0].nbytes * max(len(self.train_rows), len(self._kept) + len(rows)) <= self._room:
                stacked = stacked.to(self._device, non_blocking=True)
                self._kept.update((row, one.clone()) for row, one in zip(rows.tolist(), stacked, strict=True))
            yield stacked
