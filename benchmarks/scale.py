"""A long search of a tiny model on synthetic images: the driver's memory and a trial's cost, as it goes.

    python benchmarks/scale.py [--trials 500] [--at-once 2]

Each row covers a tenth of the trials. The first includes starting the workers.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
import yaml
from PIL import Image

NET = """
from torch import nn

def build(num_classes):
    return nn.Sequential(nn.Conv2d(3, 4, 3), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4, num_classes))
"""
SPACE = {"train.lr": {"log": [1e-4, 1]}, "train.weight_decay": {"log": [1e-3, 0.3]}}


def write_job(folder: Path, trials: int) -> None:
    random = np.random.default_rng(0)
    for label, colour in {"green": (90, 150, 90), "yellow": (130, 150, 90)}.items():
        (folder / "leaves" / label).mkdir(parents=True)
        for number in range(30):
            patches = random.normal(colour, 45, (6, 6, 3)).clip(0, 255).astype(np.uint8)
            image = Image.fromarray(patches).resize((48, 48), Image.Resampling.NEAREST)
            image.save(folder / "leaves" / label / f"{number}.png")
    (folder / "net.py").write_text(NET)
    job = {
        "data": {"source": "leaves"},
        "model": "net.py:build",
        "train": {"epochs": 3, "image_size": 32},
        "search": {"trials": trials, "space": SPACE},
        "resources": {"gpus": 0, "cpus": 1},
    }
    (folder / "job.yaml").write_text(yaml.safe_dump(job))


def measure(folder: Path, trials: int, at_once: int) -> None:
    variables = {"CROPSWEEP_CACHE": str(folder / "cache"), "OMP_NUM_THREADS": str(at_once)}
    started = time.perf_counter()
    driver = psutil.Popen(
        [sys.executable, "-u", "-m", "cropsweep", "run", folder / "job.yaml", "--out", folder / "out"],
        env=os.environ | variables,
        stdout=subprocess.PIPE,
        text=True,
    )
    print("trials  driver MB  other processes MB  seconds a trial  driver CPU ms a trial")
    stride, ended, before = max(trials // 10, 1), 0, np.zeros(2)
    for line in driver.stdout:
        now = np.array([time.perf_counter(), sum(driver.cpu_times()[:2])])
        if line.startswith("Trials:"):
            before = now
        elif re.search(r"search \d+: (done|pruned|failed)", line) and (ended := ended + 1) % stride == 0:
            seconds, cpu = (now - before) / stride
            others = sum(child.memory_info().rss for child in driver.children(recursive=True))
            memory = f"{driver.memory_info().rss / 1e6:9.0f}  {others / 1e6:18.0f}"
            print(f"{ended:6}  {memory}  {seconds:15.3f}  {cpu * 1e3:21.0f}", flush=True)
            before = now
    if driver.wait() or ended != trials:
        sys.exit(f"The study ended with status {driver.returncode} after {ended} trials.")
    print(f"The whole command: {time.perf_counter() - started:.0f} s")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--trials", type=int, default=500)
    parser.add_argument("--at-once", type=int, default=2)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        write_job(Path(scratch), arguments.trials)
        measure(Path(scratch), arguments.trials, arguments.at_once)
