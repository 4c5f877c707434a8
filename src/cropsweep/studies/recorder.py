"""A running trial's news: to its history, its TensorBoard events and the driver."""

import time
from collections.abc import Iterator
from functools import partial
from typing import Any, Protocol

from cropsweep.records import Epoch, TrialSettings
from cropsweep.runs import TrialFolder
from cropsweep.studies.events import EventLog
from cropsweep.training.background import Background

_STEP_NEWS_SECONDS = 0.25


class Driver(Protocol):
    """The study, or a line to it from another process."""

    def say(self, text: str) -> None: ...

    def on_step(self, name: str, epochs_done: float) -> None: ...

    def on_epoch(self, name: str, history: list[Epoch]) -> bool: ...


def hyperparameters(settings: TrialSettings) -> dict[str, Any]:
    def flat(prefix: str, value: Any) -> Iterator[tuple[str, Any]]:
        if isinstance(value, dict) or prefix == "train.stages":
            for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
                yield from flat(f"{prefix}.{key}", inner)
        elif value is not None:
            yield prefix, "x".join(map(str, value)) if isinstance(value, list) else value

    if settings.grading:
        return dict([*flat("grader", settings.grading.grader.model_dump()), ("seed", settings.seed)])
    train = settings.train.model_dump(mode="json")
    if len(train["stages"]) == 1 and train["stages"][0]["unfreeze"] == "all":
        del train["stages"]
    return dict([*flat("model", settings.model.model_dump()), *flat("train", train), ("seed", settings.seed)])


class Recorder:
    """Keeps the trial's history and TensorBoard events, and passes its news to the driver."""

    def __init__(
        self, settings: TrialSettings, folder: TrialFolder, driver: Driver, background: Background
    ) -> None:
        self._name, self._folder, self._driver = settings.name, folder, driver
        self.background = background
        self.events = EventLog(folder, settings, hyperparameters(settings), background)
        self._next_news = 0.0

    def say(self, text: str) -> None:
        self._driver.say(text)

    def on_start(self, history: list[Epoch]) -> bool:
        self.background.do(partial(self._folder.write_history, list(history)))
        self.events.start(history)
        self._driver.on_step(self._name, len(history))
        # The earlier attempt may have ended before it heard that it was pruned.
        return not history or self._driver.on_epoch(self._name, history)

    def on_step(self, epochs_done: float) -> None:
        if time.monotonic() >= self._next_news:
            self._next_news = time.monotonic() + _STEP_NEWS_SECONDS
            self._driver.on_step(self._name, epochs_done)

    def on_epoch(self, history: list[Epoch]) -> bool:
        self.background.do(partial(self._folder.write_history, list(history)))
        self.events.epoch(history[-1])
        return self._driver.on_epoch(self._name, history)
