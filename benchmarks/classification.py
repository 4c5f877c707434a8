"""Classification against timm (timm_recipe.py), as whole processes on the same split. See compare.py."""

import json
import os
from pathlib import Path

import torch
from commands import Ran, as_folders, ours, python, read_rows
from rows import Row
from synthetic import PHOTO_SIZE, leaves

from cropsweep.runs import Run
from cropsweep.training.device import Hardware, best_device

TARGET = 0.93
PEER_EPOCHS = 6  # on coffee
SQUARE_EPOCHS = 3
PHOTOS, PHOTO_EPOCHS = 200, 10


def timm(folder: Path, *flags: object) -> tuple[Ran, list[dict[str, float]]]:
    script = Path(__file__).with_name("timm_recipe.py")
    ran = python(script, folder, "--device", best_device(), *flags)
    return ran, [json.loads(line) for line in ran.output.splitlines() if line.startswith("{")]


def best_flags(height: int, width: int, workers: int | None = None) -> list[object]:
    """The whole image, mild crops, our precision, and a rate and batch that are tuned for ResNet-18."""
    half = {"bf16": "bfloat16", "fp16": "float16"}.get(Hardware.choose(best_device(), "auto").precision)
    aspect, workers = width / height, workers or min(8, max(1, (os.cpu_count() or 1) // 2))
    return [
        *["--input-size", 3, height, width, "--crop-pct", 1, "--crop-mode", "squash"],
        *["--scale", 0.8, 1, "--ratio", 0.9 * aspect, 1.1 * aspect, "--vflip", 0.5, "--color-jitter", 0],
        *["--opt", "adamw", "--fused", "--lr", 4e-3, "--weight-decay", 0.05, "--batch-size", 16],
        *["--warmup-epochs", 1, "--sched-on-updates", "--channels-last", "--workers", workers],
        *(["--amp-dtype", half] if half else []),
    ]


def accuracies(out: Path) -> tuple[float, float]:
    """On validation and test data, of a run's only trial."""
    result = Run(out).trial(read_rows(out / "results.csv")[0]["trial"]).result()
    return result.val["accuracy"], result.test["accuracy"]


def time_to_accuracy(coffee: Path, scratch: Path) -> list[Row]:
    """We are timed to the end of the report, and timm to the end of its first epoch that is good enough."""
    out, table = scratch / "coffee", coffee / "dataset.csv"
    own = ours(table, out, "data.image=leaf/{id}.jpg", "data.label=predominant_stress", "model=resnet18")
    val, test = accuracies(out)
    folder = as_folders(out, coffee, {row["id"]: row["predominant_stress"] for row in read_rows(table)})
    ran, epochs = timm(folder, "--pretrained", "--epochs", PEER_EPOCHS, *best_flags(112, 224))
    goal = min(val, TARGET)
    curve = ", ".join(f"{epoch['accuracy']:.1%}" for epoch in epochs)
    reached = next((epoch for epoch in epochs if epoch["accuracy"] >= goal), None)
    seconds = reached["ended"] - ran.started if reached else ran.seconds
    peer = f"{seconds:.0f} s" if reached else "not reached"
    return [
        Row(
            f"Coffee stress, ResNet-18: time to {goal:.1%} on validation data",
            f"{own.seconds:.0f} s; validation {val:.1%}, test {test:.1%}",
            f"timm, tuned: {peer}; its {PEER_EPOCHS} epochs score {curve}, in {ran.seconds:.0f} s",
            seconds / own.seconds if reached else None,
        )
    ]


def square_photos(apple: Path, scratch: Path) -> list[Row]:
    """Our default size against timm's, and then both at one size."""
    common, rows = ["data.split=[0.7,0.2,0.1]", "model=resnet18", f"train.epochs={SQUARE_EPOCHS}"], []
    own = ours(apple, scratch / "apple", *common)
    (val, _), folder = accuracies(scratch / "apple"), as_folders(scratch / "apple", apple)
    side = Run(scratch / "apple").manifest().job.train.image_size[0]
    peers = {
        "by default, at 224": [],
        "tuned, at 224": best_flags(224, 224),
        f"tuned, at {side}": best_flags(side, side),
    }
    for name, flags in peers.items():
        ran, epochs = timm(folder, "--pretrained", "--epochs", SQUARE_EPOCHS, *flags)
        best = max(epoch["accuracy"] for epoch in epochs)
        rows.append(
            Row(
                f"Apple leaves, ResNet-18, {SQUARE_EPOCHS} epochs",
                f"{own.seconds:.0f} s at {side}; validation {val:.1%}",
                f"timm {name}: {ran.seconds:.0f} s; {best:.1%}",
                ran.seconds / own.seconds,
            )
        )
    return rows


def large_photos(scratch: Path) -> list[Row]:
    """timm gets our image size, and a loader on every core."""
    photos, out = leaves(scratch / "photos", PHOTOS, PHOTO_SIZE), scratch / "large"
    own = ours(photos, out, "model=resnet18", f"train.epochs={PHOTO_EPOCHS}")
    flags = best_flags(*Run(out).manifest().job.train.image_size, workers=torch.get_num_threads())
    ran, _ = timm(as_folders(out, photos), "--pretrained", "--epochs", PHOTO_EPOCHS, *flags)
    return [
        Row(
            f"{PHOTOS} synthetic 12-megapixel photos, {PHOTO_EPOCHS} epochs",
            f"{own.seconds:.0f} s, {own.peak_gb:.1f} GB",
            f"timm, tuned: {ran.seconds:.0f} s, {ran.peak_gb:.1f} GB",
            ran.seconds / own.seconds,
        )
    ]
