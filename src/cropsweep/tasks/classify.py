"""Classification: one class per image."""

import math

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from cropsweep.datasets.batches import Batch
from cropsweep.records import Scores, TrialSettings
from cropsweep.tasks.class_metrics import confusion, higher_is_better, scores


def probabilities(logits: Tensor) -> Tensor:
    return logits.float().softmax(1)


class Classify:
    def __init__(
        self, settings: TrialSettings, labels: np.ndarray, train_rows: np.ndarray, device: torch.device
    ) -> None:
        self._settings, self._labels = settings, labels
        self._targets = torch.tensor(labels, device=device)
        weights = np.ones(len(settings.classes))
        if settings.train.class_weights == "balanced":
            counts = np.bincount(labels[train_rows], minlength=len(weights))
            weights = len(train_rows) / (np.count_nonzero(counts) * np.maximum(counts, 1))
        self._weights = torch.tensor(weights, dtype=torch.float32, device=device)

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

    def predict(self, network: nn.Module, batch: Batch) -> Tensor:
        return probabilities(network(batch.inputs))

    def confusion(self, outputs: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return confusion(self._labels[rows], outputs.argmax(1), len(self._settings.classes))

    def score(self, outputs: np.ndarray, rows: np.ndarray) -> tuple[float, Scores]:
        metrics = scores(self.confusion(outputs, rows), self._settings.ordered)
        if not np.isfinite(outputs).all():
            return math.nan, dict.fromkeys(metrics, math.nan)
        of_truth = outputs[np.arange(len(rows)), self._labels[rows]]
        return float(-np.log(np.maximum(of_truth, 1e-12)).mean()), metrics

    def merit(self, scores: Scores) -> float:
        metric = self._settings.train.metric
        return scores[metric] if higher_is_better(metric) else -scores[metric]
