"""yolov5n's training speed on the CPU, against Ultralytics' yolov5n on the same images.

    pip install --no-deps --target PEERS ultralytics ultralytics-thop polars polars-runtime-32
    PYTHONPATH=PEERS python benchmarks/detection.py SOURCE [key=value ...]

Both start at random, so neither needs the network. Each is timed three ways, leaving out the first epoch:
the step alone; an epoch's training, with loading and augmentation; and the whole epoch, with validation.
Ultralytics' model of this name has an anchor-free head, and so more parameters: both counts are shown.
"""

import argparse
import json
import os
import shutil
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

import psutil
from commands import in_new_process
from rows import Row

EPOCHS, IMAGES, CORES = 3, 128, psutil.cpu_count(logical=False)
MEASURES = ("step", "training", "whole epoch")
NO_PEER = "Ultralytics is not installed: `python benchmarks/detection.py --help` says how"


@dataclass(frozen=True)
class Timing:
    name: str
    rates: dict[str, float]  # training images/s, by measure
    parameters: int


class Clock:
    """The seconds of each measure, summed over the epochs after the first. It is also our loop's observer."""

    def __init__(self):
        self._seconds, self._started, self._epochs = defaultdict(float), {}, 0

    def start(self, *measures):
        self._started |= dict.fromkeys(measures, time.perf_counter())

    def stop(self, measure):
        if (started := self._started.pop(measure, None)) and self._epochs:
            self._seconds[measure] += time.perf_counter() - started
        self._epochs += measure == "whole epoch"

    def rates(self, images):
        return {measure: images * (EPOCHS - 1) / seconds for measure, seconds in self._seconds.items()}

    def on_start(self, history):
        self.start("training", "whole epoch")
        return True

    def on_step(self, epochs_done):
        if epochs_done.is_integer():
            self.stop("training")

    def on_epoch(self, history):
        self.stop("whole epoch")
        return self.on_start(history)


def time_ours(order, rows, threads, scratch):
    import numpy as np
    import torch

    from cropsweep.datasets.pack import Pack
    from cropsweep.models import registry
    from cropsweep.models.placement import placed
    from cropsweep.storage import Location
    from cropsweep.tasks.table import build_task
    from cropsweep.tasks.task import Examples
    from cropsweep.training.device import Hardware
    from cropsweep.training.loop import Loop
    from cropsweep.training.optimizers import make_optimizer

    torch.set_num_threads(threads)
    settings, clock = order.settings, Clock()
    hardware = Hardware.choose(torch.device("cpu"), settings.train.precision)
    model = registry.build_for(settings, load_weights=False)
    placed(model, hardware.device)
    pack = Pack(order.pack.path)
    task = build_task(Examples(settings, pack, order.labels, order.sizes, rows["train"], hardware.device))
    loop = Loop(model, task, rows["val"], settings.train, settings.seed, hardware, clock)
    loop.fit(Location.of(scratch / "checkpoint"))

    batch = next(task.batches.augmented([np.arange(settings.train.batch_size)], 1))
    optimizer, steps = make_optimizer(model.train(), settings.train, settings.train.lr), 5
    ends = []
    for _ in range(1 + steps):  # the first makes the optimiser's state
        with hardware.autocast():
            loss = sum(task.losses(model, batch).values())
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        ends.append(time.perf_counter())
    step = steps * len(batch.inputs) / (ends[-1] - ends[0])
    rates = clock.rates(len(rows["train"])) | {"step": step}
    return Timing(f"cropsweep, {hardware.precision}", rates, sum(p.numel() for p in model.parameters()))


def time_peer(arguments, images, threads, scratch):
    """Runs in a process of its own, since Ultralytics sets threads and environment variables."""
    os.chdir(scratch)
    os.environ.update(YOLO_CONFIG_DIR=str(scratch), YOLO_OFFLINE="true", YOLO_VERBOSE="false")
    if threads:
        os.environ["OMP_NUM_THREADS"] = str(threads)
    from ultralytics import YOLO, settings

    settings.update(sync=False, raytune=False)
    import torch

    model, clock = YOLO("yolov5n.yaml"), Clock()
    callbacks = {
        "on_train_start": lambda _: threads and torch.set_num_threads(threads),
        "on_train_epoch_start": lambda _: clock.start("training", "whole epoch"),
        "on_train_batch_start": lambda _: clock.start("step"),
        "on_train_batch_end": lambda _: clock.stop("step"),
        "on_train_epoch_end": lambda _: clock.stop("training"),
        "on_fit_epoch_end": lambda _: clock.stop("whole epoch"),
    }
    for event, callback in callbacks.items():
        model.add_callback(event, callback)
    model.train(epochs=EPOCHS, device="cpu", pretrained=False, project=str(scratch), **arguments)
    return clock.rates(images), sum(p.numel() for p in model.model.parameters())


def write_for_peer(samples, rows, classes, folder):
    """Copies, since Ultralytics writes caches beside its images and rewrites damaged ones."""
    for part, own in rows.items():
        for kind in ("images", "labels"):
            (folder / part / kind).mkdir(parents=True)
        for row in own:
            sample, lines = samples[row], []
            shutil.copyfile(sample.path, folder / part / "images" / f"{row}{sample.path.suffix}")
            for shape in sample.shapes:
                left, top, right, bottom = shape.box
                box = f"{(left + right) / 2} {(top + bottom) / 2} {right - left} {bottom - top}"
                lines.append(f"{classes.index(shape.label)} {box}\n")
            (folder / part / "labels" / f"{row}.txt").write_text("".join(lines))
    description = {"path": str(folder), "train": "train/images", "val": "val/images", "names": classes}
    (folder / "data.yaml").write_text(json.dumps(description))
    return folder / "data.yaml"


def timings(source, overrides, images, threads, also, scratch) -> Iterator[Timing]:
    """Ours first. Then, if it is installed, Ultralytics by default and with each tuning."""
    from cropsweep.job_file import load_job
    from cropsweep.storage import Location
    from cropsweep.studies.plan import Planner

    base = ["model=yolov5n", "train.image_size=320", "data.split=[0.8, 0.1, 0.1]", f"train.epochs={EPOCHS}"]
    planner = Planner(load_job(source, [*base, *overrides]), "cpu", lambda *_: None)
    settings = planner.settings(planner.variant_job(planner.variants[0], {}), 0, 0, search="benchmark")
    order = planner.order(settings, Location.of(scratch))
    share = min(1, images / len(order.train_rows))
    parts = {"train": order.train_rows, "val": order.val_rows}
    rows = {part: own[: max(1, round(share * len(own)))] for part, own in parts.items()}
    yield time_ours(order, rows, threads, scratch)
    if not find_spec("ultralytics"):
        return

    data = write_for_peer(planner.audit.samples, rows, list(settings.classes), scratch / "data")
    common = {"data": str(data), "imgsz": max(settings.preprocessing.image_size)}
    tuned = {"cache": "ram", "workers": 0, "plots": False, "save": False, "deterministic": False}
    tuned |= {"batch": settings.train.batch_size, "mosaic": settings.train.augment.mosaic or 0.0}
    tuned |= {"close_mosaic": 1}  # our last epoch has no mosaics either
    peers = {
        "defaults": {},
        "tuned": tuned | {"channels_last": False},
        "tuned, channels last": tuned | {"channels_last": True},
    } | {extra: tuned | json.loads(extra) for extra in also}
    for name, arguments in peers.items():
        own_threads = threads if arguments else None
        timed = in_new_process(time_peer, common | arguments, len(rows["train"]), own_threads, scratch)
        yield Timing(f"Ultralytics, {name}", *timed)


def measure(
    source: str, overrides: Sequence[str] = (), images: int = IMAGES, threads: int = CORES
) -> list[Row]:
    """Whole epochs, against Ultralytics' defaults and against its fastest settings."""
    with tempfile.TemporaryDirectory() as folder:
        found = timings(source, overrides, images, threads, (), Path(folder))
        ours, *theirs = (timing.rates["whole epoch"] for timing in found)
    work, own = "Training `yolov5n` on the CPU, whole epochs", f"{ours:.1f} images/s"
    if not theirs:
        return [Row(work, own, NO_PEER, None)]
    peers = {"by default": theirs[0], "at its best settings": max(theirs)}
    return [
        Row(work, own, f"Ultralytics {how}: {rate:.1f} images/s", ours / rate) for how, rate in peers.items()
    ]


def show(found: Iterator[Timing]) -> None:
    print(f"{'training images/s':36}" + "".join(f"{title:>13}" for title in (*MEASURES, "parameters")))
    rates = []
    for timing in found:
        rates.append([timing.rates[title] for title in MEASURES])
        figures = "".join(f"{rate:13.1f}" for rate in rates[-1])
        print(f"{timing.name:36}{figures}{timing.parameters / 1e6:11.2f} M", flush=True)
    if len(rates) == 1:
        print(NO_PEER)
        return
    ratios = [ours / max(theirs) for ours, *theirs in zip(*rates, strict=True)]
    print(f"{'against its best':36}" + "".join(f"{ratio:12.2f}×" for ratio in ratios))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("source")
    parser.add_argument("overrides", nargs="*")
    parser.add_argument(
        "--images", type=int, default=IMAGES, help=f"how many to train on (default: {IMAGES})"
    )
    parser.add_argument("--threads", type=int, default=CORES)
    parser.add_argument(
        "--also", action="append", default=[], metavar="JSON", help="a change to try on the tuned settings"
    )
    with tempfile.TemporaryDirectory() as folder:
        show(timings(**vars(parser.parse_args()), scratch=Path(folder)))
