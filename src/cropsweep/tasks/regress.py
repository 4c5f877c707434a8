"""Regression: one measured number per image."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from cropsweep.datasets.batches import Batch
from cropsweep.records import Calibration, Scores, TrialSettings
from cropsweep.runs import TrialFolder
from cropsweep.tasks.explain import explain_values
from cropsweep.tasks.pictures import MOST_SAMPLES, contact_sheet
from cropsweep.tasks.task import Examples, Outputs, Picture
from cropsweep.tasks.value_metrics import scores


def values(outputs: Tensor, settings: TrialSettings) -> Tensor:
    """From the network's (N, 1) output, which is in standard deviations, to the label's units."""
    mean, deviation = settings.preprocessing.label_scale or (0, 1)
    return outputs[:, 0].float() * deviation + mean


class Regress:
    """An output is an image's value, in the label's units."""

    def __init__(self, examples: Examples) -> None:
        settings, device = examples.settings, examples.device
        self._examples, self._settings, self._labels = examples, settings, examples.labels
        self.calibration = Calibration()
        self.batches = examples.whole_images()
        mean, deviation = settings.preprocessing.label_scale or (0.0, 1.0)
        self._deviation = deviation
        self._targets = torch.tensor(
            (self._labels - mean) / self._deviation, dtype=torch.float32, device=device
        )

    def prepare(self, model: nn.Module) -> None:
        """A regressor needs nothing."""

    def losses(self, network: nn.Module, batch: Batch) -> dict[str, Tensor]:
        # Huber's loss keeps one mistyped measurement from steering the whole fit.
        return {
            "huber": functional.huber_loss(network(batch.inputs)[:, 0].float(), self._targets[batch.rows])
        }

    def predict(self, network: nn.Module, batch: Batch) -> Outputs:
        return values(network(batch.inputs), self._settings).tolist()

    def score(self, outputs: Outputs, rows: np.ndarray) -> tuple[float, Scores]:
        predicted, measured = np.array(outputs), self._labels[rows]
        errors = torch.tensor((predicted - measured) / self._deviation)
        return functional.huber_loss(errors, torch.zeros_like(errors)).item(), scores(measured, predicted)

    def calibrate(self, outputs: Outputs, rows: np.ndarray) -> None:
        """A value has no confidence to calibrate."""

    def record(self, outputs: Outputs, rows: np.ndarray, images: list[str], folder: TrialFolder) -> None:
        lines = zip(images, self._labels[rows].tolist(), outputs, strict=True)
        folder.write_prediction_rows(["image", "measured", "predicted"], lines)

    def explain(self, model: nn.Module, outputs: Outputs, rows: np.ndarray, folder: TrialFolder) -> None:
        explain_values(model, self._examples, np.array(outputs), rows, folder)

    def pictures(self, outputs: Outputs, rows: np.ndarray) -> list[Picture]:
        shown = rows[:MOST_SAMPLES]
        captions = [
            (f"{truth:.4g}", f"predicted: {value:.4g}", abs(value - truth) < self._deviation / 2)
            for truth, value in zip(self._labels[shown], outputs, strict=False)
        ]
        return [
            Picture("predictions", contact_sheet(list(map(self.batches.as_shown, shown)), captions), "JPEG")
        ]


build = Regress
