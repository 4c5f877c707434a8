"""From a new photo and thermal image to a grade."""

from pathlib import Path

import numpy as np
import torch

from cropsweep.datasets import thermal as thermal_features
from cropsweep.errors import InputError
from cropsweep.images import load_fitted
from cropsweep.inference.saved import SavedModel
from cropsweep.runs import Run, TrialFolder
from cropsweep.sensors.thermal import AIR_DIFFERENCE, check_air
from cropsweep.tasks.finder import Finder
from cropsweep.tasks.grade import FittedGrader
from cropsweep.tasks.symptoms import measure_objects, symptom_features


class Segmenter:
    """Measures symptoms for fitting and for prediction alike: one image at a time, so that both agree."""

    def __init__(self, trial: TrialFolder, device: torch.device | None = None) -> None:
        self._saved = SavedModel(trial.weights, device)
        self._finder = Finder(self._saved.settings.preprocessing, self._saved.device)
        self.fitted_size = self._saved.settings.preprocessing.fitted_size

    @torch.inference_mode()
    def measure(self, pixels: np.ndarray) -> np.ndarray:
        [found] = self._finder(self._saved.model, [pixels])
        return measure_objects(
            found.confident(self._saved.calibration.threshold), len(self._saved.settings.classes)
        )


class Grader:
    """A grade trial with its segmenter. `needs` says which of `grade`'s arguments it uses."""

    def __init__(self, run: Run, trial: str) -> None:
        self._fitted = FittedGrader.load(run.trial(trial).weights)
        self.settings = self._fitted.settings
        assert self.settings.grading
        self._grading = grading = self.settings.grading
        if grading.grader.masks == "labelled":
            raise InputError(
                f"{trial} grades from labelled masks, which new photos lack. Choose another --variant."
            )
        self._segmenter = Segmenter(run.trial(grading.segmenters[0])) if grading.segmenters else None
        uses_air = any(feature.name == AIR_DIFFERENCE and feature.kept for feature in self._fitted.features)
        needs = {"photo": self._segmenter, "thermal": grading.canopy, "air_temperature": uses_air}
        self.needs = frozenset(name for name, is_needed in needs.items() if is_needed)

    def grade(
        self, photo: Path | bytes | None, thermal: Path | None, air_temperature: float | None
    ) -> np.ndarray:
        """One plant's probability of each grade."""
        given = {"photo": photo, "thermal": thermal, "air_temperature": air_temperature}
        if missing := sorted(name for name in self.needs if given[name] is None):
            raise InputError(f"This grader needs each plant's {missing[0]}, and none was given.")
        check_air(air_temperature)
        columns: dict[str, np.ndarray] = {}
        if self._grading.canopy and thermal is not None:
            values = thermal_features.measure(thermal, self._grading.canopy).with_air(air_temperature)
            columns |= {name: np.array([value]) for name, value in values.items()}
        if self._segmenter and photo is not None:
            measured = self._segmenter.measure(load_fitted(photo, *self._segmenter.fitted_size))
            columns |= symptom_features(measured[None], self._grading)
        return self._fitted.probabilities(columns)[0].astype(np.float32)
