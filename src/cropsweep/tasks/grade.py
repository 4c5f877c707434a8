"""Grading: thermal features chosen by partial least squares, joined with symptoms, then a classifier."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy.special import softmax

from cropsweep.models.graders import METHODS, Arrays, Training
from cropsweep.models.tensors import load_tensors, save_tensors
from cropsweep.records import Feature, TrialSettings
from cropsweep.storage import Location
from cropsweep.tasks.classify import fit_temperature

Columns = Mapping[str, np.ndarray]  # a value per plant, by the feature's name

_COMPONENTS = 3


@dataclass(frozen=True)
class FittedGrader:
    """All that turns features into grades: the one path that scoring and prediction share."""

    settings: TrialSettings
    features: list[Feature]
    arrays: Arrays
    temperature: float = 1

    def probabilities(self, columns: Columns) -> np.ndarray:
        logits = METHODS[self.settings.model.name].logits(self.arrays, _standardised(columns, self.features))
        return softmax(logits / self.temperature, axis=1)

    def calibrated(self, columns: Columns, labels: np.ndarray) -> FittedGrader:
        return replace(self, temperature=fit_temperature(self.probabilities(columns), labels))

    def save(self, location: Location) -> None:
        header = self.settings.model_dump(mode="json") | {
            "calibration": {"temperature": self.temperature},
            "features": [feature.model_dump() for feature in self.features],
        }
        save_tensors(location, {name: torch.tensor(array) for name, array in self.arrays.items()}, header)

    @classmethod
    def load(cls, location: Location) -> FittedGrader:
        tensors, header = load_tensors(location)
        return cls(
            TrialSettings.model_validate(header),
            [Feature(**feature) for feature in header["features"]],
            {name: tensor.numpy() for name, tensor in tensors.items()},
            header["calibration"]["temperature"],
        )


def fit_grader(
    settings: TrialSettings, thermal: Columns, symptoms: Columns, labels: np.ndarray, groups: np.ndarray
) -> FittedGrader:
    """Give this training data alone: it decides the selection and the scaling too."""
    assert settings.grading
    grader = settings.grading.grader
    features = [
        *_weigh(thermal, "thermal", labels, settings.ordered, grader.min_contribution),
        *_weigh(symptoms, "symptom", labels, settings.ordered, None),
    ]
    training = Training(_standardised({**thermal, **symptoms}, features), labels, groups, settings.seed)
    return FittedGrader(settings, features, METHODS[grader.name].fit(grader, training))


def contributions(features: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Each standardised feature's share of the targets' variance that PLS explains: VIP² over their count."""
    from sklearn.cross_decomposition import PLSRegression

    components = min(_COMPONENTS, np.linalg.matrix_rank(features))
    if not components or np.allclose(features.T @ targets, 0):
        return np.zeros(features.shape[1])
    with warnings.catch_warnings(action="ignore"):  # that fewer components already explain everything
        model = PLSRegression(components, scale=False).fit(features, targets)
    explained = (model.x_scores_**2).sum(0) * (model.y_loadings_**2).sum(0)
    return model.x_weights_**2 @ explained / explained.sum()


def _weigh(
    columns: Columns, source: str, labels: np.ndarray, ordered: bool, least: float | None
) -> list[Feature]:
    """Features that contribute `least` or less are dropped, though never the strongest."""
    if not columns:
        return []
    values = np.stack(list(columns.values()), axis=1)
    means, spreads = values.mean(0), values.std(0)
    # A constant has no scale, and an infinite one keeps it at 0 whatever a new plant shows.
    standardised = (values - means) / np.where(spreads > 1e-9, spreads, np.inf)
    members = np.eye(labels.max() + 1)[labels]
    if ordered:
        correlations = standardised.T @ ((labels - labels.mean()) / labels.std()) / len(labels)
    else:  # the correlation ratio, since grades without an order give no sign
        correlations = np.sqrt(((standardised.T @ members) ** 2 / members.sum(0)).sum(1) / len(labels))
    shares = contributions(standardised, labels[:, None] if ordered else members)
    return [
        Feature(
            name=name,
            source=source,
            mean=means[n],
            sd=spreads[n] if spreads[n] > 1e-9 else 0,
            correlation=correlations[n],
            contribution=shares[n],
            kept=bool(least is None or shares[n] > least or n == shares.argmax()),
        )
        for n, name in enumerate(columns)
    ]


def _standardised(columns: Columns, features: list[Feature]) -> np.ndarray:
    return np.stack([(columns[f.name] - f.mean) / (f.sd or np.inf) for f in features if f.kept], axis=1)
