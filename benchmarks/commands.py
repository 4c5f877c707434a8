"""Timing whole commands, and handing one of our splits to a peer."""

import csv
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import psutil


@dataclass(frozen=True)
class Ran:
    started: float  # by the wall clock
    seconds: float
    peak_gb: float  # of the process and its children together
    output: str


def python(*arguments: object) -> Ran:
    """Run Python with an empty cropsweep cache."""
    with tempfile.TemporaryDirectory() as cache, tempfile.TemporaryFile("w+") as output:
        started, peak = time.time(), 0
        environment = os.environ | {"CROPSWEEP_CACHE": cache}
        line = [sys.executable, *map(str, arguments)]
        process = psutil.Popen(line, env=environment, stdout=output, stderr=subprocess.STDOUT)
        while (status := process.poll()) is None:
            with suppress(psutil.Error):
                family = [one.memory_info() for one in (process, *process.children(recursive=True))]
                peak = max(peak, sum(memory.rss for memory in family))
                process.wait(0.5)
        seconds = time.time() - started
        output.seek(0)
        if status:
            sys.exit(output.read())
        return Ran(started, seconds, peak / 1e9, output.read())


def in_new_process(work: Callable[..., Any], *arguments: object) -> Any:
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        return process.submit(work, *arguments).result()


def ours(job: object, out: Path, *overrides: str) -> Ran:
    return python("-m", "cropsweep", "run", job, *overrides, "--out", out)


def read_rows(path: Path) -> list[dict[str, str]]:
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def as_folders(out: Path, root: Path, labels: dict[str, str] | None = None) -> Path:
    """The split of the run in `out` as train/, val/ and test/ folders of classes. Images are below `root`."""
    folder = out.with_name(f"{out.name}-folders")
    for number, row in enumerate(read_rows(out / "split.csv")):
        image = Path(row["image"])
        link = (
            folder
            / row["split"]
            / (labels[image.stem] if labels else image.parent.name)
            / f"{number}{image.suffix}"
        )
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to((root / image).resolve())
    return folder
