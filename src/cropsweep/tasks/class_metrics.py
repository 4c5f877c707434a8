"""Classification scores, equal to scikit-learn's.

Every score is a function of a *tally*: per class the true, predicted and correct counts, then the
summed absolute and squared distance between true and predicted class. Tallies add up, so the
bootstrap scores thousands of resamples at once, and a tally stays small with many classes.
"""

import numpy as np


def confusion(labels: np.ndarray, predicted: np.ndarray, num_classes: int) -> np.ndarray:
    """Counts with a row per true class and a column per predicted class."""
    cells = np.asarray(labels, np.int64) * num_classes + np.asarray(predicted, np.int64)
    return np.bincount(cells, minlength=num_classes**2).reshape(num_classes, num_classes)


def scores(matrix: np.ndarray, ordered: bool) -> dict[str, float]:
    """Macro averages run over the classes that occur in the truth or in the predictions."""
    return {name: float(value) for name, value in tally_scores(tally(matrix), ordered).items()}


def tally(matrix: np.ndarray) -> np.ndarray:
    """The tally of each confusion matrix along the leading axes."""
    matrix = np.asarray(matrix, np.float64)
    ranks = np.arange(matrix.shape[-1])
    distance = np.abs(ranks[:, None] - ranks)
    errors = np.stack([(matrix * distance**power).sum((-2, -1)) for power in (1, 2)], -1)
    return np.concatenate([matrix.sum(-1), matrix.sum(-2), matrix.diagonal(0, -2, -1), errors], -1)


def group_tallies(
    labels: np.ndarray, predicted: np.ndarray, num_classes: int, groups: np.ndarray
) -> np.ndarray:
    """A tally per group, where `groups` numbers each image's group from 0."""
    tallies = np.zeros((groups.max() + 1, 3 * num_classes + 2))
    distance = np.abs(labels - predicted)
    np.add.at(tallies, (groups, labels), 1)
    np.add.at(tallies, (groups, num_classes + predicted), 1)
    np.add.at(tallies, (groups, 2 * num_classes + labels), distance == 0)
    tallies[:, -2] = np.bincount(groups, distance)
    tallies[:, -1] = np.bincount(groups, distance**2)
    return tallies


def class_scores(tallies: np.ndarray) -> dict[str, np.ndarray]:
    """Precision, recall and F1 of each class; 0 where there is nothing to divide by."""
    true, predicted, correct = _counts(tallies)
    return {
        "precision": ratio(correct, predicted),
        "recall": ratio(correct, true),
        "f1": ratio(2 * correct, true + predicted),
    }


def tally_scores(tallies: np.ndarray, ordered: bool) -> dict[str, np.ndarray]:
    """Each score of each tally along the leading axes."""
    true, predicted, correct = _counts(tallies)
    total, hits = true.sum(-1), correct.sum(-1)
    present = (true + predicted > 0).sum(-1)
    per_class = class_scores(tallies)
    spread = (total**2 - (true**2).sum(-1)) * (total**2 - (predicted**2).sum(-1))
    result = {
        "accuracy": ratio(hits, total),
        **{
            f"macro_{name}": ratio(per_class[name].sum(-1), present) for name in ("f1", "precision", "recall")
        },
        "mcc": ratio(hits * total - (true * predicted).sum(-1), np.sqrt(spread)),
    }
    if ordered:
        ranks = np.arange(true.shape[-1])
        by_chance = total * ((true + predicted) @ ranks**2) - 2 * (true @ ranks) * (predicted @ ranks)
        result["weighted_kappa"] = 1 - ratio(total * tallies[..., -1], by_chance, undefined=np.nan)
        result["mae"] = ratio(tallies[..., -2], total, undefined=np.nan)
    return result


def _counts(tallies: np.ndarray) -> list[np.ndarray]:
    return np.split(tallies[..., :-2], 3, axis=-1)


def ratio(part: np.ndarray, whole: np.ndarray, undefined: float = 0) -> np.ndarray:
    return np.divide(part, whole, out=np.full(np.shape(whole), undefined, np.float64), where=whole != 0)
