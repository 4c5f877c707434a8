"""Carrying out one trial. The direct path, a Tune worker and each Ray Train worker all call this."""

import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Protocol

import torch

from cropsweep.datasets.pack import Pack
from cropsweep.errors import InputError
from cropsweep.models import registry
from cropsweep.models.cost import measure
from cropsweep.records import Epoch, TrialResult, TrialSettings
from cropsweep.runs import Run, TrialFolder
from cropsweep.studies.events import EventLog
from cropsweep.studies.plan import TrialOrder
from cropsweep.tasks.table import build_task
from cropsweep.tasks.task import Examples
from cropsweep.training.device import Hardware, device_name
from cropsweep.training.loop import Diverged, Loop, Outcome
from cropsweep.training.weights import save_tensors, snapshot

_STEP_NEWS_SECONDS = 0.25


class Driver(Protocol):
    """The study, or a line to it from another process."""

    def on_step(self, name: str, epochs_done: float) -> None: ...

    def on_epoch(self, name: str, history: list[Epoch]) -> bool: ...


def carry_out(order: TrialOrder, driver: Driver, device: torch.device) -> None:
    """Train, score and save. The result is written last: a trial that has one is whole."""
    settings, folder = order.settings, Run(order.out).trial(order.settings.name)
    recorder = _Recorder(settings, folder, driver)
    torch.manual_seed(settings.seed)
    model = registry.build(settings.model, len(settings.classes), settings.preprocessing.image_size, True)
    model.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    pack = Pack(order.pack.path)
    task = build_task(Examples(settings, pack, order.labels, order.sizes, order.train_rows, device))
    hardware = Hardware.choose(device, settings.train.precision)
    loop = Loop(model, task, order.val_rows, settings.train, settings.seed, hardware, recorder)
    outcome = loop.fit(folder.checkpoint)
    outputs = None
    if settings.purpose == "final":
        task.calibrate(loop.predict(order.val_rows), order.val_rows)
        outputs = loop.predict(order.test_rows)
    if not loop.team.is_leader:
        return

    result = _validation_result(outcome, hardware)
    if outputs is not None:
        result.test, result.calibration = task.score(outputs, order.test_rows)[1], task.calibration
        result.cost = measure(model, settings.preprocessing.image_size, device)
        header = settings.model_dump(mode="json") | {"calibration": task.calibration.model_dump()}
        save_tensors(folder.weights, snapshot(model.state_dict()), header)
        task.record(outputs, order.test_rows, order.test_images, folder)
        for picture in task.pictures(outputs, order.test_rows):
            recorder.events.images(picture.tag, outcome.best.epoch, picture.image, picture.encoding)
    recorder.events.end(result)
    folder.write_result(result)
    folder.checkpoint.delete()


@contextmanager
def failure_recorded(order: TrialOrder) -> Iterator[None]:
    """Turn an error into the trial's result, so that it fails alone."""
    try:
        yield
    except Exception as error:
        folder = Run(order.out).trial(order.settings.name)
        result = TrialResult(
            status="failed",
            error=_cause(error),
            diverged=isinstance(error, Diverged),
            train_seconds=sum(epoch.seconds for epoch in folder.history()),
        )
        folder.traceback.write_bytes(traceback.format_exc().encode())
        EventLog(folder, order.settings, _hyperparameters(order.settings)).end(result)
        folder.write_result(result)
        if result.diverged:
            folder.checkpoint.delete()


def _cause(error: Exception) -> str:
    if isinstance(error, InputError | Diverged):
        return str(error)
    if isinstance(error, torch.OutOfMemoryError | MemoryError) or "can't allocate memory" in str(error):
        return "Out of memory. Lower train.batch_size or train.image_size, or raise resources.gpus."
    return f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]} (details in error.txt)"


def _validation_result(outcome: Outcome, hardware: Hardware) -> TrialResult:
    return TrialResult(
        status="pruned" if outcome.stopped else "done",
        best_epoch=outcome.best.epoch,
        val=outcome.best.val,
        train_seconds=sum(epoch.seconds for epoch in outcome.history),
        device=device_name(hardware.device),
        precision=hardware.precision,
    )


def _hyperparameters(settings: TrialSettings) -> dict[str, Any]:
    def flat(prefix: str, value: Any) -> Iterator[tuple[str, Any]]:
        if isinstance(value, dict) or prefix == "train.stages":
            for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
                yield from flat(f"{prefix}.{key}", inner)
        elif value is not None:
            yield prefix, "x".join(map(str, value)) if isinstance(value, list) else value

    train = settings.train.model_dump(mode="json")
    if len(train["stages"]) == 1 and train["stages"][0]["unfreeze"] == "all":
        del train["stages"]
    return dict([*flat("model", settings.model.model_dump()), *flat("train", train), ("seed", settings.seed)])


class _Recorder:
    """Keeps the trial's history and TensorBoard events, and passes its news to the driver."""

    def __init__(self, settings: TrialSettings, folder: TrialFolder, driver: Driver) -> None:
        self._name, self._folder, self._driver = settings.name, folder, driver
        self.events = EventLog(folder, settings, _hyperparameters(settings))
        self._next_news = 0.0

    def on_start(self, history: list[Epoch]) -> bool:
        self._folder.write_history(history)
        self.events.start(history)
        self._driver.on_step(self._name, len(history))
        # The earlier attempt may have ended before it heard that it was pruned.
        return not history or self._driver.on_epoch(self._name, history)

    def on_step(self, epochs_done: float) -> None:
        if time.monotonic() >= self._next_news:
            self._next_news = time.monotonic() + _STEP_NEWS_SECONDS
            self._driver.on_step(self._name, epochs_done)

    def on_epoch(self, history: list[Epoch]) -> bool:
        self._folder.write_history(history)
        self.events.epoch(history[-1])
        return self._driver.on_epoch(self._name, history)
