"""A trained model with its preprocessing, ready for new images."""

import os
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np
import torch

from cropsweep.datasets.images import UnreadableImage, load_fitted
from cropsweep.datasets.preprocess import Preprocessor
from cropsweep.inference.inputs import find_images
from cropsweep.models import registry
from cropsweep.records import Calibration, TrialSettings
from cropsweep.storage import Location
from cropsweep.tasks.classify import probabilities
from cropsweep.training.device import best_device
from cropsweep.training.weights import load_tensors

Images = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]

_BATCH_SIZE = 32


@dataclass(frozen=True)
class Prediction:
    """For an image that cannot be read, `problem` says why and the rest is empty."""

    image: str
    label: str | None
    confidence: float | None
    probabilities: dict[str, float]
    problem: str | None = None


class Predictor:
    def __init__(self, weights: Location, variant: str) -> None:
        tensors, header = load_tensors(weights)
        self.variant = variant
        self.settings = TrialSettings.model_validate(header)
        self.calibration = Calibration.model_validate(header.get("calibration", {}))
        self.classes = self.settings.classes
        device = best_device()
        self._preprocessor = Preprocessor(self.settings.preprocessing, device)
        self.model = registry.build(
            self.settings.model, len(self.classes), self.settings.preprocessing.image_size, load_weights=False
        )
        self.model.load_state_dict(tensors)
        self.model.to(device, memory_format=torch.channels_last).eval()  # type: ignore[call-overload]

    def predict(self, images: Images) -> list[Prediction]:
        """Classify image files, or all the images in folders, on disk or S3.

        >>> cropsweep.load("runs/coffee").predict("new-leaves/")[0].label
        """
        return list(self.stream(images))

    def stream(self, images: Images) -> Iterator[Prediction]:
        """As `predict`, a batch at a time."""
        found = iter(find_images([images] if isinstance(images, str | os.PathLike) else images))
        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            while batch := list(islice(found, _BATCH_SIZE)):
                loaded = list(pool.map(self._load, [location for _, location in batch]))
                shares = iter(self._classify([pixels for pixels in loaded if isinstance(pixels, np.ndarray)]))
                for (name, _), pixels in zip(batch, loaded, strict=True):
                    if isinstance(pixels, str):
                        yield Prediction(name, None, None, {}, problem=pixels)
                    else:
                        by_class = dict(zip(self.classes, next(shares), strict=True))
                        label = max(by_class, key=by_class.__getitem__)
                        yield Prediction(name, label, by_class[label], by_class)

    def _load(self, location: Location) -> np.ndarray | str:
        """The fitted pixels, or why there are none."""
        source: Path | bytes = location.read_bytes() if location.is_remote else location.path
        try:
            return load_fitted(source, *self.settings.preprocessing.image_size)
        except UnreadableImage as error:
            return error.reason

    @torch.inference_mode()
    def _classify(self, images: list[np.ndarray]) -> list[list[float]]:
        if not images:
            return []
        return probabilities(self.model(self._preprocessor.inputs(images)), self.calibration).tolist()
