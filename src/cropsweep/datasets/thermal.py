"""The features of a dataset's thermal images, worked out once for each file."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path

import numpy as np

from cropsweep.datasets import memo
from cropsweep.datasets.parallel import map_in_threads
from cropsweep.datasets.scan import stamp_of
from cropsweep.errors import InputError
from cropsweep.job import Canopy
from cropsweep.sensors import thermal
from cropsweep.sensors.thermal_files import read_thermal

# Raise this when reading, the canopy's separation or a feature changes. Graders' fingerprints hold it.
REVISION = 2


@dataclass(frozen=True)
class Reading:
    digest: str = ""  # of the file
    side: str | None = None  # of the canopy; None where the histogram has one peak
    features: dict[str, float] = field(default_factory=dict)
    problem: str | None = None

    def with_air(self, air: float | None) -> dict[str, float]:
        """Without an air temperature, the feature that needs one is left out."""
        others = {name: value for name, value in self.features.items() if name != thermal.AIR_DIFFERENCE}
        return others if air is None else self.features | {thermal.AIR_DIFFERENCE: others["mean"] - air}


def measure(path: Path, canopy: Canopy) -> Reading:
    celsius = read_thermal(path, canopy.unit)
    found = thermal.separate(celsius, str(path), canopy)
    digest = hashlib.sha256(path.read_bytes()).hexdigest()[:32]
    return Reading(digest, found.side, thermal.features(celsius[found.mask], canopy.bins))


def measure_all(paths: Sequence[Path], canopy: Canopy) -> list[Reading]:
    """A file that cannot be read gets a `problem`."""

    def attempt(path: Path) -> Reading:
        try:
            return measure(path, canopy)
        except InputError as error:
            return Reading(problem=str(error))

    keys = [f"thermal/{REVISION}/{canopy.model_dump_json()}/{stamp_of(path)}" for path in paths]
    entries = zip(keys, memo.recall(keys), strict=True)
    known = {key: Reading(**json.loads(entry)) for key, entry in entries if entry}
    unseen = {key: path for key, path in zip(keys, paths, strict=True) if key not in known}
    new = dict(zip(unseen, map_in_threads(attempt, unseen.values()), strict=True))
    memo.remember(
        {key: json.dumps(asdict(found)).encode() for key, found in new.items() if not found.problem}
    )
    known |= new
    return [known[key] for key in keys]


def picture_of(path: Path, canopy: Canopy) -> np.ndarray:
    """A thermal image in grey, to stand in for a photo when looking for copies and in the report."""
    celsius = read_thermal(path, canopy.unit)
    low, high = np.nanpercentile(celsius, [0.5, 99.5])
    return (np.nan_to_num((celsius - low) / max(high - low, 1e-6)).clip(0, 1) * 255).astype(np.uint8)
