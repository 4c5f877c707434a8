"""Carrying out one trial. The direct path, a Tune worker and each Ray Train worker all call this."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import numpy as np
import torch

from cropsweep.claims import fenced
from cropsweep.datasets import tiles
from cropsweep.datasets.pack import Pack
from cropsweep.datasets.preprocess import Preprocessor
from cropsweep.errors import ClaimLost, InputError, Unavailable
from cropsweep.models import own, registry
from cropsweep.models.cost import measure
from cropsweep.models.placement import placed
from cropsweep.models.tensors import save_tensors, snapshot
from cropsweep.records import TrialResult, TrialSettings
from cropsweep.runs import Run, TrialFolder
from cropsweep.studies.events import EventLog
from cropsweep.studies.grade_plan import GradeOrder
from cropsweep.studies.grade_trial import grade
from cropsweep.studies.plan import TrialOrder
from cropsweep.studies.recorder import Driver, Recorder, hyperparameters
from cropsweep.studies.staging import staged
from cropsweep.tasks.table import build_task
from cropsweep.tasks.task import Examples
from cropsweep.training.background import Background
from cropsweep.training.checkpoints import Checkpoints
from cropsweep.training.device import Hardware, device_name
from cropsweep.training.loop import Diverged, Loop, Outcome

# Besides torch's own class, these are how CUDA's libraries, Metal and the CPU's allocator say it.
_OUT_OF_MEMORY = ("out of memory", "alloc_failed", "can't allocate memory", "not enough memory", "bad_alloc")


def carry_out(order: TrialOrder, driver: Driver, device: torch.device) -> None:
    """Train, score and save. The result is written last: a trial that has one is whole."""
    settings, folder = order.settings, Run(order.out).trial(order.settings.name)
    if (earlier := folder.result()) and earlier.status != "failed":
        return  # a retry of a worker that was lost just after it finished
    if order.model_source:
        own.keep(order.model_source)
    with fenced(order.out, order.claim), staged(order) as pack:
        with Background() as background:
            result = _train(order, Pack(pack), folder, Recorder(settings, folder, driver, background), device)
        if result:
            folder.write_result(result)
            with suppress(Unavailable, InputError):
                Checkpoints(folder.checkpoint).delete()


def _train(
    order: TrialOrder, pack: Pack, folder: TrialFolder, recorder: Recorder, device: torch.device
) -> TrialResult | None:
    """Only the leading worker has a result."""
    if isinstance(order, GradeOrder):
        return grade(order, pack, folder, recorder, device)
    settings = order.settings
    torch.manual_seed(settings.seed)
    model = registry.build_for(settings, load_weights=True)
    placed(model, device)
    hardware = Hardware.choose(device, settings.train.precision, order.fast_gpu)
    room = hardware.room_for_data()
    task = build_task(Examples(settings, pack, order.labels, order.sizes, order.train_rows, device, room))
    loop = Loop(
        model,
        task,
        order.val_rows,
        settings.train,
        settings.seed,
        hardware,
        recorder,
        background=recorder.background,
        say=recorder.say,
    )
    outcome = loop.fit(folder.checkpoint)
    outputs = None
    if settings.purpose == "final":
        task.calibrate(loop.take_val_outputs(), order.val_rows)
        outputs = loop.predict(order.test_rows)
    if not loop.team.is_leader:
        return None

    result = _validation_result(outcome, hardware)
    if outputs is not None:
        result.test, result.calibration = task.score(outputs, order.test_rows)[1], task.calibration
        result.cost = measure(model, _one_input(settings, pack.pixels(int(order.val_rows[0])), device))
        header = settings.model_dump(mode="json") | {"calibration": task.calibration.model_dump()}
        save_tensors(folder.weights, snapshot(model.state_dict()), header)
        if order.model_source:
            folder.model_source.write_bytes(order.model_source)
        task.record(outputs, order.test_rows, order.test_images, folder)
        task.explain(model, outputs, order.test_rows, folder)
        for picture in task.pictures(outputs, order.test_rows):
            recorder.events.images(picture.tag, outcome.best.epoch, picture.image, picture.encoding)
    recorder.events.end(result)
    return result


def _one_input(settings: TrialSettings, pixels: np.ndarray, device: torch.device) -> torch.Tensor:
    """The image, or its middle tile."""
    windows = tiles.windows(pixels.shape, settings.preprocessing.image_size)
    return Preprocessor(settings.preprocessing, device).inputs(
        [tiles.cut(pixels, windows[len(windows) // 2])]
    )


@contextmanager
def failure_recorded(order: TrialOrder) -> Iterator[None]:
    """Turn an error into the trial's result, so that it fails alone. The store's troubles are not its own."""
    try:
        yield
    except (Unavailable, ClaimLost):
        raise
    except Exception as error:
        folder = Run(order.out).trial(order.settings.name)
        result = TrialResult(
            status="failed",
            error=_cause(error, order.settings),
            diverged=isinstance(error, Diverged),
            train_seconds=sum(epoch.seconds for epoch in folder.history()),
        )
        with fenced(order.out, order.claim):
            folder.traceback.write_bytes(traceback.format_exc().encode(errors="backslashreplace"))
            EventLog(folder, order.settings, hyperparameters(order.settings)).end(result)
            folder.write_result(result)
            if result.diverged:
                Checkpoints(folder.checkpoint).delete()


def out_of_memory(settings: TrialSettings) -> str:
    height, width = settings.preprocessing.image_size
    return (
        f"Out of memory with batches of {settings.train.batch_size} at {height}×{width}. Lower "
        "train.batch_size or train.image_size, share each batch among more resources.workers, or raise "
        "resources.gpus or resources.cpus so that fewer trials run side by side."
    )


def _cause(error: Exception, settings: TrialSettings) -> str:
    if isinstance(error, InputError | Diverged):
        return str(error)
    text = str(error).lower()
    if isinstance(error, torch.OutOfMemoryError | MemoryError) or any(s in text for s in _OUT_OF_MEMORY):
        return out_of_memory(settings)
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
