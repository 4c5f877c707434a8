"""A trial's weights file as a network that is ready to use."""

import torch

from cropsweep.models import registry
from cropsweep.models.placement import placed
from cropsweep.models.random_fills import SkipRandomFills
from cropsweep.models.tensors import load_tensors
from cropsweep.records import Calibration, TrialSettings
from cropsweep.storage import Location
from cropsweep.training.device import Hardware, best_device


class SavedModel:
    """The file's header holds the settings and the calibration, so nothing else of OUT is read."""

    def __init__(self, weights: Location, device: torch.device | None = None) -> None:
        tensors, header = load_tensors(weights)
        self.settings = TrialSettings.model_validate(header)
        self.calibration = Calibration.model_validate(header.get("calibration", {}))
        self.device = device or best_device()
        if self.device.type == "cpu":
            Hardware.choose(self.device, "fp32")  # for its memory settings
        # What is left of the random start must not move the caller's generator.
        with torch.random.fork_rng(devices=[]), SkipRandomFills():
            self.model = registry.build_for(self.settings, load_weights=False)
        self.model.load_state_dict(tensors)
        placed(self.model, self.device).eval()
