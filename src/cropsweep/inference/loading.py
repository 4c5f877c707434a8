"""From a run to its chosen model."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from cropsweep.runs import Run
from cropsweep.selection import best_trial

if TYPE_CHECKING:
    from cropsweep.inference.predictor import Predictor


def load(out: str | os.PathLike[str], variant: str | None = None) -> Predictor:
    """The best seed of `variant`, or of the best variant. Validation scores decide both."""
    folder = Run(out)
    chosen = best_trial(folder, variant)

    from cropsweep.inference.predictor import Predictor

    return Predictor(folder.trial(chosen.trial).weights, chosen.variant)
