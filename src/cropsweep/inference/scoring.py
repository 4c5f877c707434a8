"""A saved model's scores on labelled images, in a form that can be resampled."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from cropsweep.datasets.facts import Progress
from cropsweep.datasets.pack import Pack
from cropsweep.errors import InputError
from cropsweep.inference.inputs import Item
from cropsweep.inference.labelled import Labelled
from cropsweep.inference.networks import NetworkPredictor, WholeImagePredictor
from cropsweep.inference.predictor import Predictor
from cropsweep.storage import Location
from cropsweep.tabular import Row
from cropsweep.tasks import class_metrics, value_metrics
from cropsweep.tasks.table import TASKS, build_task
from cropsweep.tasks.task import Examples


@dataclass(frozen=True)
class Scored:
    images: int
    # From each image's group, numbered from 0, and (draws, groups) counts, to each metric on each draw.
    resample: Callable[[np.ndarray, np.ndarray], dict[str, np.ndarray]]
    by_class: list[Row]

    def scores(self) -> dict[str, float]:
        once = self.resample(np.zeros(self.images, np.int64), np.ones((1, 1)))
        return {metric: float(values[0]) for metric, values in once.items()}


def score(
    predictor: Predictor,
    labelled: Labelled,
    progress: Progress,
    network: Callable[[Tensor], Any] | None = None,
) -> Scored:
    """`network` stands in for a detector's model, or for `combined` of a classifier or regressor."""
    settings, samples = predictor.settings, labelled.samples
    index = {name: number for number, name in enumerate(settings.classes)}
    labels = np.array(
        [s.value if settings.task == "regress" else index.get(s.label or "", -1) for s in samples]
    )
    if not isinstance(predictor, NetworkPredictor):
        return _of_classes(labels, _grades(predictor, labelled, progress), predictor)

    assert labelled.pack
    rows, sizes = np.arange(len(samples)), np.array([(file.height, file.width) for file in labelled.files])
    task: Any = build_task(Examples(settings, Pack(labelled.pack), labels, sizes, rows[:0], predictor.device))
    task.calibration = predictor.calibration
    outputs: list[Any] = []
    size = settings.train.batch_size or 1
    for batch in task.batches.plain(np.split(rows, range(size, len(rows), size))):
        with torch.no_grad():
            if isinstance(predictor, WholeImagePredictor):
                outputs.extend((network or predictor.combined)(batch.inputs).cpu().numpy())
            else:
                outputs.extend(task.predict(network or predictor.model, batch))
        progress("Scoring", len(outputs), len(rows))
    if settings.task == "classify":
        return _of_classes(labels, np.stack(outputs), predictor)
    if settings.task == "regress":
        return _of_values(labels, np.array(outputs))
    return _of_objects(task.match(outputs, rows), len(rows), predictor)


def _grades(predictor: Predictor, labelled: Labelled, progress: Progress) -> np.ndarray:
    items = (
        Item(
            s.image,
            Location.of(s.path),
            thermal=Location.of(s.thermal) if s.thermal else None,
            air_temperature=s.air_temperature,
        )
        for s in labelled.samples
    )
    shares = []
    for found in predictor.answer_all(items):
        if found.problem:
            raise InputError(f"{found.image} cannot be graded: {found.problem}.")
        shares.append(list(found.probabilities.values()))
        progress("Scoring", len(shares), len(labelled.files))
    return np.array(shares)


def _of_classes(labels: np.ndarray, shares: np.ndarray, predictor: Predictor) -> Scored:
    predicted, classes = shares.argmax(1), predictor.classes

    def resample(groups: np.ndarray, draws: np.ndarray) -> dict[str, np.ndarray]:
        tallies = class_metrics.group_tallies(labels, predicted, len(classes), groups)
        return class_metrics.tally_scores(draws @ tallies, predictor.settings.ordered)

    matrix = class_metrics.confusion(labels, predicted, len(classes))
    scores = class_metrics.class_scores(class_metrics.tally(matrix))
    by_class = [
        {"class": name, "images": int(matrix[n].sum()), "predicted": int(matrix[:, n].sum())}
        | {metric: float(values[n]) if matrix[n].any() else None for metric, values in scores.items()}
        for n, name in enumerate(classes)
    ]
    return Scored(len(labels), resample, by_class)


def _of_values(measured: np.ndarray, predicted: np.ndarray) -> Scored:
    def resample(groups: np.ndarray, draws: np.ndarray) -> dict[str, np.ndarray]:
        return value_metrics.tally_scores(draws @ value_metrics.group_tallies(measured, predicted, groups))

    return Scored(len(measured), resample, [])


def _of_objects(matches: np.ndarray, images: int, predictor: Predictor) -> Scored:
    from cropsweep.tasks.object_metrics import metric_names, scores, weighted

    kind = TASKS[predictor.task].overlap

    def resample(groups: np.ndarray, draws: np.ndarray) -> dict[str, np.ndarray]:
        weights, rough = draws[:, groups], len(draws) > 1  # a single draw is the score itself
        return {metric: weighted(metric, matches, kind, weights, rough) for metric in metric_names(kind)}

    by_class = []
    for label, name in enumerate(predictor.classes):
        own = matches[matches["label"] == label]
        true = int(own["truth"].sum())
        found = {
            metric: value if true and math.isfinite(value) else None
            for metric, value in scores(own, kind).items()
        }
        by_class.append({"class": name, "objects": true, "found": int(own["kept"].sum()) - true} | found)
    return Scored(images, resample, by_class)
