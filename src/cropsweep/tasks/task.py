"""What the loop and a trial need from a task."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from cropsweep.datasets.batches import Batch, ImageBatches
from cropsweep.datasets.pack import Pack
from cropsweep.records import Calibration, Scores, TrialSettings
from cropsweep.runs import TrialFolder

# What a task makes of the network's answer for each image, on the host. Only that task looks inside.
Outputs = Sequence[Any]


@dataclass(frozen=True)
class Examples:
    """What a task is built from. The arrays have an entry per row of the pack."""

    settings: TrialSettings
    pack: Pack
    labels: np.ndarray  # for tasks with one label per image
    sizes: np.ndarray  # the height and width of each upright original
    train_rows: np.ndarray
    device: torch.device
    room: int = 0  # the bytes of images that may stay on the device

    def whole_images(self) -> ImageBatches:
        return ImageBatches(self.pack, self.train_rows, self.settings, self.device, self.room)


@dataclass(frozen=True)
class Picture:
    tag: str
    image: Image.Image
    encoding: str = "PNG"


class Batches(Protocol):
    train_rows: np.ndarray  # a row per training sample; an image that gives several samples repeats

    def augmented(self, batches: list[np.ndarray], view: int) -> Iterator[Batch]:
        """Batches for `Task.losses`, each given as positions in `train_rows`."""

    def plain(self, batches: list[np.ndarray]) -> Iterator[Any]:
        """Batches for `Task.predict`, each given as rows of the pack."""


class Task(Protocol):
    calibration: Calibration

    @property
    def batches(self) -> Batches: ...

    def prepare(self, model: nn.Module) -> None:
        """Fit to the training data whatever a new model needs before its first step."""

    def losses(self, network: nn.Module, batch: Batch) -> dict[str, Tensor]:
        """Named losses, each a mean over the batch's images, so that workers' shares add up exactly."""

    def predict(self, network: nn.Module, batch: Any) -> Outputs: ...

    def score(self, outputs: Outputs, rows: np.ndarray) -> tuple[float, Scores]:
        """The loss, or NaN where the task has none, and the metrics. NaN where outputs are not finite."""

    def calibrate(self, outputs: Outputs, rows: np.ndarray) -> None:
        """Set `calibration` from validation data. It applies to all that is predicted or scored later."""

    def record(self, outputs: Outputs, rows: np.ndarray, images: list[str], folder: TrialFolder) -> None:
        """Write predictions.csv, and whatever else the report needs."""

    def explain(self, model: nn.Module, outputs: Outputs, rows: np.ndarray, folder: TrialFolder) -> None:
        """Store heatmaps of a few of these rows for the report, where the task and the model allow."""

    def pictures(self, outputs: Outputs, rows: np.ndarray) -> list[Picture]:
        """For TensorBoard."""
