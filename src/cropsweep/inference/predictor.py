"""A trained model with its preprocessing, ready for new images."""

from __future__ import annotations

import math
import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import batched, islice
from typing import Any

from cropsweep.datasets.parallel import MOST_THREADS
from cropsweep.errors import InputError
from cropsweep.images import UnreadableImage
from cropsweep.inference.inputs import Images, Item, Reading, find_items
from cropsweep.inference.predictions import Prediction, Predictions
from cropsweep.job import Data
from cropsweep.records import TrialSettings
from cropsweep.storage import Location
from cropsweep.tasks.table import TASKS

_MOST_IN_BATCH, _BATCH_PIXELS = 32, 32 * 224 * 224

File = str | os.PathLike[str]


class Predictor(ABC):
    """What `cropsweep.load` returns. Each kind of network has a subclass."""

    explains = False  # whether it can give heatmaps
    needs = frozenset({"photo"})

    def __init__(self, settings: TrialSettings, variant: str, trials: list[str], trained_on: Data) -> None:
        self.settings, self.variant, self.trials, self.trained_on = settings, variant, trials, trained_on
        self.task, self.classes = settings.task, settings.classes

    def __repr__(self) -> str:
        seeds = f"{len(self.trials)} seeds" if len(self.trials) > 1 else f"seed {self.settings.seed}"
        return f"<cropsweep model '{self.variant}', {seeds}: {self.task} {', '.join(self.classes)}>"

    def predict(
        self,
        images: Images = (),
        *,
        group: str | None = None,
        image_column: str | None = None,
        explain: bool = False,
        thermal: File | None = None,
        air_temperature: float | None = None,
    ) -> Predictions:
        """A `Prediction` for each image, in order, as a list that shows as a table.

        Args:
            images: One or several of: an image file, a folder, a zip or a table that names images, on disk
                or on S3; a Pillow image; an RGB array of uint8 or uint16; a file's content as bytes.
            group: A table's column, or a pattern on the path. See `Predictions.by_group`.
            image_column: A table's column, or a template such as `leaf/{id}.jpg`.
            explain: Add Grad-CAM heatmaps. `Prediction.picture` draws them.
            thermal: For a grader, the thermal image that goes with the one photo given.
            air_temperature: For a grader, in °C.

        >>> cropsweep.load("runs/coffee").predict("new-leaves/")[0].label
        """
        items = self.items(images, group, image_column, thermal, air_temperature)
        return Predictions(self.answer_all(items, explain))

    def stream(
        self,
        images: Images,
        *,
        group: str | None = None,
        image_column: str | None = None,
        explain: bool = False,
    ) -> Iterator[Prediction]:
        """As `predict`, holding two batches at a time. `images` may be a generator."""
        return self.answer_all(self.items(images, group, image_column), explain)

    def items(
        self,
        images: Images,
        group: str | None = None,
        image_column: str | None = None,
        thermal: File | None = None,
        air_temperature: float | None = None,
    ) -> Iterator[Item]:
        if (thermal is not None or air_temperature is not None) and self.task != "grade":
            raise InputError(f"Only a grader reads temperatures, and this model's task is {self.task}.")
        items = find_items(images, Reading(self.trained_on, group, image_column, self.needs))
        if thermal is not None:
            photos = list(islice(items, 2)) or [Item(str(thermal))]
            if len(photos) > 1:
                raise InputError("A thermal image goes with one photo. For several plants, give a table.")
            items = iter([replace(photos[0], thermal=Location.of(thermal))])
        if air_temperature is not None:
            items = (replace(item, air_temperature=air_temperature) for item in items)
        return items

    def batches(self, items: Iterable[Item]) -> Iterator[list[Item]]:
        pixels = math.prod(self.settings.preprocessing.fitted_size) or 1  # a grader has no input size
        return map(list, batched(items, min(_MOST_IN_BATCH, _BATCH_PIXELS // pixels or 1)))

    def answer_all(self, items: Iterable[Item], explain: bool = False) -> Iterator[Prediction]:
        """Each batch is read while the network works on the one before it."""
        if explain and not self.explains:
            raise InputError(f"Heatmaps are for the tasks classify and regress, and this one is {self.task}.")
        # Each thread holds a decoded photo, so there are many only where they wait for S3.
        local, remote = ThreadPoolExecutor(min(os.cpu_count() or 1, MOST_THREADS)), ThreadPoolExecutor(16)
        try:
            before: tuple[list[Item], Iterator[Any]] | None = None
            for batch in self.batches(items):
                pool = (
                    remote if isinstance(batch[0].source, Location) and batch[0].source.is_remote else local
                )
                loading = batch, pool.map(self._load_or_say_why, batch)
                if before:
                    yield from self._answer_batch(*before, explain)
                before = loading
            if before:
                yield from self._answer_batch(*before, explain)
        finally:
            for pool in (local, remote):
                pool.shutdown(wait=False, cancel_futures=True)

    @abstractmethod
    def _load(self, item: Item) -> Any:
        """What `_answer` needs of one image. Runs in a thread."""

    @abstractmethod
    def _answer(self, loaded: list[Any], explain: bool) -> list[dict[str, Any]]:
        """For each image, the task's fields of its Prediction."""

    def _load_or_say_why(self, item: Item) -> Any:
        try:
            return item.problem or self._load(item)
        except UnreadableImage as error:
            return error.reason

    def _answer_batch(self, batch: list[Item], loading: Iterator[Any], explain: bool) -> Iterator[Prediction]:
        loaded = list(loading)
        usable = [one for one in loaded if not isinstance(one, str)]
        answers = iter(self._answer(usable, explain) if usable else [])
        for item, one in zip(batch, loaded, strict=True):
            fields: dict[str, Any] = {"problem": one} if isinstance(one, str) else next(answers)
            yield Prediction(item.name, group=item.group, source=item.source, **fields)


def finds_objects(task: str) -> bool:
    """A grader has a segmenter, but gives one answer per image."""
    return task != "grade" and TASKS[task].has_objects


def class_fields(classes: list[str], shares: list[float]) -> dict[str, Any]:
    by_class = dict(zip(classes, shares, strict=True))
    label = max(by_class, key=by_class.__getitem__)
    return {"label": label, "confidence": by_class[label], "probabilities": by_class}
