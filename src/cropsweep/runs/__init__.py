"""OUT's layout, with its one reader and one writer."""

from cropsweep.runs.run import Run, SeenImage, is_summed_up
from cropsweep.runs.trial import Predictions, TrialFolder

__all__ = ["Predictions", "Run", "SeenImage", "TrialFolder", "is_summed_up"]
