"""Predicting with a grader, which reads a photo, a thermal image or both."""

from contextlib import ExitStack, nullcontext, suppress
from typing import Any

import numpy as np

from cropsweep.errors import InputError
from cropsweep.images import UnreadableImage
from cropsweep.inference.grading import Grader
from cropsweep.inference.in_memory import as_file
from cropsweep.inference.inputs import Item
from cropsweep.inference.predictor import Predictor, class_fields
from cropsweep.inference.writer import on_disk
from cropsweep.job import Data
from cropsweep.runs import Run
from cropsweep.storage import Location, read_early

_NEEDS = {
    "photo": "a photo",
    "thermal": "a thermal image (--thermal, or a table's column)",
    "air_temperature": "an air temperature (--air-temperature, or a table's column)",
}


class GradePredictor(Predictor):
    def __init__(self, run: Run, trials: list[str], variant: str, trained_on: Data) -> None:
        self.members = [Grader(run, trial) for trial in trials]
        super().__init__(self.members[0].settings, variant, trials, trained_on)
        self.needs = frozenset(need for member in self.members for need in member.needs)

    def _load(self, item: Item) -> Item:
        given = {"photo": item.source, "thermal": item.thermal, "air_temperature": item.air_temperature}
        if missing := [text for need, text in _NEEDS.items() if need in self.needs and given[need] is None]:
            raise UnreadableImage(item.name, f"the grader needs {' and '.join(missing)}")
        return item

    def _answer(self, loaded: list[Item], explain: bool) -> list[dict[str, Any]]:
        files = [
            file for item in loaded for file in (item.source, item.thermal) if isinstance(file, Location)
        ]
        with ExitStack() as fetched:
            with suppress(InputError):  # a file that may not be read is then named on its own
                fetched.enter_context(read_early(files))
            return list(map(self._grade, loaded))

    def _grade(self, item: Item) -> dict[str, Any]:
        try:
            photo = as_file(item.source) if "photo" in self.needs else None
            with on_disk(item.thermal) if item.thermal else nullcontext() as thermal:
                each = [member.grade(photo, thermal, item.air_temperature) for member in self.members]
        except InputError as error:
            return {"problem": str(error).rstrip(".")}
        return class_fields(self.classes, np.mean(each, 0).tolist())
