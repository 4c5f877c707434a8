"""Regression scores, equal to scikit-learn's. As for classes, each is a function of a tally that adds up."""

import numpy as np

from cropsweep.tasks.class_metrics import ratio


def group_tallies(measured: np.ndarray, predicted: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Per group: the count, the absolute and squared errors, and the measured values and their squares."""
    # Centring keeps the variance exact where values are large and close together.
    error, centred = predicted.astype(np.float64) - measured, measured - measured.mean()
    terms = [np.ones(len(error)), np.abs(error), error**2, centred, centred**2]
    return np.stack([np.bincount(groups, term) for term in terms], -1)


def tally_scores(tallies: np.ndarray) -> dict[str, np.ndarray]:
    count, absolute, squared, total, total_squares = np.moveaxis(tallies, -1, 0)
    spread = total_squares - total**2 / count
    spread = np.where(spread > 1e-12 * total_squares, spread, 0)  # equal values leave only rounding
    return {
        "mae": absolute / count,
        "rmse": np.sqrt(squared / count),
        "r2": 1 - ratio(squared, spread, np.nan),
    }


def scores(measured: np.ndarray, predicted: np.ndarray) -> dict[str, float]:
    (tally,) = group_tallies(measured, predicted, np.zeros(len(measured), np.int64))
    return {name: float(value) for name, value in tally_scores(tally).items()}
