"""Classification: one class per image."""

import math

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from cropsweep.datasets.batches import Batch
from cropsweep.records import Calibration, Scores
from cropsweep.runs import Predictions, TrialFolder
from cropsweep.tasks.class_metrics import confusion, scores
from cropsweep.tasks.explain import explain_classes
from cropsweep.tasks.pictures import MOST_SAMPLES, confusion_picture, contact_sheet, short_labels
from cropsweep.tasks.task import Examples, Outputs, Picture

_TEMPERATURES = np.geomspace(1 / 8, 8, 121)


def probabilities(logits: Tensor, calibration: Calibration) -> Tensor:
    return (logits.float() / calibration.temperature).softmax(1)


def fit_temperature(shares: np.ndarray, labels: np.ndarray) -> float:
    """The divisor of the logits under which the labels are likeliest (temperature scaling)."""
    logits, targets = torch.tensor(shares).clamp_min(1e-30).log(), torch.tensor(labels)
    # As in Platt scaling, n right answers support a confidence of (n + 1) / (n + 2), not certainty.
    doubt = shares.shape[1] / (shares.shape[1] - 1) / (len(labels) + 2)
    losses = [functional.cross_entropy(logits / t, targets, label_smoothing=doubt) for t in _TEMPERATURES]
    return float(_TEMPERATURES[torch.stack(losses).argmin()])


class Classify:
    """An output is an image's class probabilities."""

    def __init__(self, examples: Examples) -> None:
        settings, labels = examples.settings, examples.labels
        rows, device = examples.train_rows, examples.device
        self._examples, self._settings, self._labels = examples, settings, labels
        self.calibration = Calibration()
        self.batches = examples.whole_images()
        self._targets = torch.tensor(labels, device=device)
        weights = np.ones(len(settings.classes))
        if settings.train.class_weights == "balanced" and len(rows):
            counts = np.bincount(labels[rows], minlength=len(weights))
            weights = len(rows) / (np.count_nonzero(counts) * np.maximum(counts, 1))
        self._weights = torch.tensor(weights, dtype=torch.float32, device=device)

    def prepare(self, model: nn.Module) -> None:
        """A classifier needs nothing."""

    def losses(self, network: nn.Module, batch: Batch) -> dict[str, Tensor]:
        targets = self._targets[batch.rows]
        each = functional.cross_entropy(
            network(batch.inputs),
            targets,
            reduction="none",
            label_smoothing=self._settings.train.label_smoothing,
        )
        # cross_entropy's own `weight` divides by the batch's weights, which differ between workers.
        return {"cross_entropy": (each * self._weights[targets]).mean()}

    def predict(self, network: nn.Module, batch: Batch) -> Outputs:
        return list(probabilities(network(batch.inputs), self.calibration).cpu().numpy())

    def score(self, outputs: Outputs, rows: np.ndarray) -> tuple[float, Scores]:
        shares = np.stack(outputs)
        metrics = scores(self._confusion(shares, rows), self._settings.ordered)
        if not np.isfinite(shares).all():
            return math.nan, dict.fromkeys(metrics, math.nan)
        of_truth = shares[np.arange(len(rows)), self._labels[rows]]
        return float(-np.log(np.maximum(of_truth, 1e-12)).mean()), metrics

    def calibrate(self, outputs: Outputs, rows: np.ndarray) -> None:
        self.calibration = Calibration(temperature=fit_temperature(np.stack(outputs), self._labels[rows]))

    def record(self, outputs: Outputs, rows: np.ndarray, images: list[str], folder: TrialFolder) -> None:
        predictions = Predictions(images, self._labels[rows], np.stack(outputs))
        folder.write_predictions(predictions, self._settings.classes)

    def explain(self, model: nn.Module, outputs: Outputs, rows: np.ndarray, folder: TrialFolder) -> None:
        explain_classes(model, self._examples, np.stack(outputs), rows, folder)

    def pictures(self, outputs: Outputs, rows: np.ndarray) -> list[Picture]:
        names, shown = short_labels(self._settings.classes), rows[:MOST_SAMPLES]
        captions = [
            (names[truth], f"{shares.max():.0%} {names[shares.argmax()]}", shares.argmax() == truth)
            for truth, shares in zip(self._labels[shown], outputs, strict=False)
        ]
        sheet = contact_sheet([self.batches.as_shown(row) for row in shown], captions)
        return [
            Picture("confusion/test", confusion_picture(self._confusion(np.stack(outputs), rows), names)),
            # The event file's checksum is pure Python, so a small JPEG is logged much sooner than a PNG.
            Picture("predictions", sheet, "JPEG"),
        ]

    def _confusion(self, shares: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return confusion(self._labels[rows], shares.argmax(1), len(self._settings.classes))


build = Classify
