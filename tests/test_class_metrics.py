import warnings

import numpy as np
import pytest
from sklearn import metrics

from cropsweep.tasks.class_metrics import confusion, group_tallies, scores, tally_scores
from cropsweep.tasks.table import higher_is_better

RANDOM = np.random.default_rng(0)
CASES = {
    "random": (RANDOM.integers(5, size=200), RANDOM.integers(5, size=200)),
    "never predicted": ([0, 1, 2, 2, 3], [0, 1, 1, 1, 3]),
    "never true": ([0, 0, 1, 1], [0, 4, 1, 2]),
    "in neither": ([0, 4, 4, 1], [0, 4, 1, 1]),
    "constant prediction": ([0, 1, 2], [1, 1, 1]),
    "one class": ([2, 2], [2, 2]),
    "all wrong": ([0, 1, 0], [1, 0, 1]),
}


@pytest.mark.parametrize("case", CASES)
def test_scores_equal_scikit_learns(case):
    labels, predicted = CASES[case]
    with warnings.catch_warnings(action="ignore"):
        expected = {
            "accuracy": metrics.accuracy_score(labels, predicted),
            "macro_f1": metrics.f1_score(labels, predicted, average="macro"),
            "macro_precision": metrics.precision_score(labels, predicted, average="macro"),
            "macro_recall": metrics.recall_score(labels, predicted, average="macro"),
            "mcc": metrics.matthews_corrcoef(labels, predicted),
            "weighted_kappa": metrics.cohen_kappa_score(
                labels, predicted, labels=range(5), weights="quadratic"
            ),
            "mae": metrics.mean_absolute_error(labels, predicted),
        }
    matrix = confusion(labels, predicted, 5)
    assert (matrix == metrics.confusion_matrix(labels, predicted, labels=range(5))).all()
    assert scores(matrix, ordered=True) == pytest.approx(expected, abs=1e-12, nan_ok=True)


def test_unordered_classes_have_no_distances():
    assert not {"weighted_kappa", "mae"} & set(scores(np.eye(3), ordered=False))
    assert higher_is_better("mcc")
    assert not higher_is_better("mae")


def test_weighting_groups_equals_repeating_their_images():
    labels, predicted = CASES["random"]
    groups = np.arange(200) % 7
    weights = np.random.default_rng(1).integers(4, size=(3, 7))
    together = tally_scores(weights @ group_tallies(labels, predicted, 5, groups), ordered=True)
    for draw, counts in enumerate(weights):
        matrix = confusion(labels.repeat(counts[groups]), predicted.repeat(counts[groups]), 5)
        assert {name: values[draw] for name, values in together.items()} == pytest.approx(
            scores(matrix, True)
        )
