"""Grad-CAM of a few test images, stored so that the report needs no network."""

from contextlib import suppress
from typing import NamedTuple

import numpy as np
from torch import nn

from cropsweep.datasets.preprocess import Preprocessor
from cropsweep.models.grad_cam import heatmaps
from cropsweep.runs import TrialFolder
from cropsweep.tasks.heatmaps import Heatmap, to_table
from cropsweep.tasks.task import Examples

MOST_EXAMPLES, MOST_MISTAKES = 6, 6


class _Shown(NamedTuple):
    position: int  # among the test images
    mistake: bool
    truth: str
    answer: str
    target: int  # the output to explain


def explain_classes(
    model: nn.Module, examples: Examples, shares: np.ndarray, rows: np.ndarray, folder: TrialFolder
) -> None:
    """The evidence for the true class in the first image of each, and for the most confident mistakes."""
    names, labels, predicted = examples.settings.classes, examples.labels[rows], shares.argmax(1)
    firsts = np.unique(labels, return_index=True)[1]
    wrong = np.flatnonzero(predicted != labels)
    wrong = wrong[np.argsort(-shares[wrong].max(1), kind="stable")][:MOST_MISTAKES]
    shown = [
        _Shown(n, mistake, names[labels[n]], f"{names[predicted[n]]}, {shares[n].max():.0%}", int(targets[n]))
        for positions, mistake, targets in ((_spread(firsts), False, labels), (wrong, True, predicted))
        for n in positions.tolist()
    ]
    _store(model, examples, rows, shown, folder)


def explain_values(
    model: nn.Module, examples: Examples, predicted: np.ndarray, rows: np.ndarray, folder: TrialFolder
) -> None:
    """Images from the lowest measured value to the highest, and those with the largest errors."""
    measured = examples.labels[rows]
    worst = np.argsort(-np.abs(predicted - measured), kind="stable")[:MOST_MISTAKES]
    shown = [
        _Shown(n, mistake, f"{measured[n]:.4g}", f"{predicted[n]:.4g}", 0)
        for positions, mistake in ((_spread(np.argsort(measured, kind="stable")), False), (worst, True))
        for n in positions.tolist()
    ]
    _store(model, examples, rows, shown, folder)


def _spread(positions: np.ndarray) -> np.ndarray:
    return positions[
        np.linspace(0, len(positions) - 1, min(len(positions), MOST_EXAMPLES)).round().astype(int)
    ]


def _store(
    model: nn.Module, examples: Examples, rows: np.ndarray, shown: list[_Shown], folder: TrialFolder
) -> None:
    images = [examples.pack.pixels(int(rows[one.position])) for one in shown]
    maps = []
    # A user's network may have no feature map, or no gradient. That must not cost it its result.
    with suppress(Exception):
        inputs = Preprocessor(examples.settings.preprocessing, examples.device).inputs(images)
        maps = heatmaps(model.eval(), inputs, [one.target for one in shown], [one.shape for one in images])
    if maps:
        stored = [
            Heatmap(one.position, one.mistake, one.truth, one.answer, branch, heat)
            for one, by_branch in zip(shown, maps, strict=True)
            for branch, heat in by_branch.items()
        ]
        folder.write_heatmaps(to_table(stored))
