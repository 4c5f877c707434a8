"""What the loop needs from a task."""

from typing import Protocol

import numpy as np
from torch import Tensor, nn

from cropsweep.datasets.batches import Batch
from cropsweep.records import Scores


class Task(Protocol):
    def losses(self, network: nn.Module, batch: Batch) -> dict[str, Tensor]:
        """Named losses, each a mean over the batch's images, so that workers' shares add up exactly."""

    def predict(self, network: nn.Module, batch: Batch) -> Tensor:
        """One row of output per image."""

    def score(self, outputs: np.ndarray, rows: np.ndarray) -> tuple[float, Scores]:
        """The loss and the metrics of `predict`'s outputs for these rows. NaN where they are not finite."""

    def merit(self, scores: Scores) -> float:
        """The selection metric, signed so that more is better."""
