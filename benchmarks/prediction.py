"""Prediction speed on this machine's best device.

    python benchmarks/prediction.py OUT FOLDER [--rounds 3]

Times the command on one image, from start to exit. Then sets a folder, from loading the model to a CSV file,
against the bare forward pass of the same model on a tensor that is already on the device.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch

import cropsweep
from cropsweep.images import is_image_name, list_files
from cropsweep.training.device import device_name


def seconds(work) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def bare_rate(predictor, batch_size: int, images: int) -> float:
    size = predictor.settings.preprocessing.image_size
    inputs = torch.randn(batch_size, 3, *size, device=predictor.device)
    inputs = inputs.contiguous(memory_format=torch.channels_last)

    @torch.inference_mode()
    def forward(steps: int) -> None:
        for _ in range(steps):
            predictor.model(inputs)
        torch.zeros(1, device=predictor.device).item()  # waits for the device

    forward(1)
    steps = max(1, images // batch_size)
    return steps * batch_size / seconds(lambda: forward(steps))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("out")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--rounds", type=int, default=3)
    given = parser.parse_args()
    images = [given.folder / name for name in list_files(given.folder) if is_image_name(name)]

    line = [sys.executable, "-m", "cropsweep", "predict", given.out, images[0]]
    one = [
        seconds(lambda: subprocess.run(line, check=True, capture_output=True)) for _ in range(given.rounds)
    ]
    predictor = cropsweep.load(given.out)
    height, width = predictor.settings.preprocessing.image_size
    print(f"{predictor.settings.model.name} at {height}×{width} on {device_name(predictor.device)}")
    print(f"One image from the command line: {statistics.median(one):.2f} s")

    bare, whole = [], []
    with tempfile.TemporaryDirectory() as scratch:
        for _ in range(given.rounds):  # in turn, so that a change in the machine's load meets both
            bare.append(max(bare_rate(predictor, size, min(len(images), 128)) for size in (8, 32)))
            taken = seconds(lambda: cropsweep.predict(given.out, given.folder, Path(scratch, "found.csv")))
            whole.append(len(images) / taken)
    bare_median, whole_median = statistics.median(bare), statistics.median(whole)
    print(f"Bare forward pass, at the better of batch 8 and 32: {bare_median:.1f} images/s")
    print(f"{len(images):,} files: {whole_median:.1f} images/s, {whole_median / bare_median:.0%}")


if __name__ == "__main__":
    main()
