"""A study's costs, as whole commands with an empty cache.

    python benchmarks/search.py overhead SOURCE
    python benchmarks/search.py recipe SOURCE [--trials 16] [--epochs 6] [--size 64]

SOURCE holds class folders. `overhead` is what one more trial adds beyond its epochs. `recipe` sets a search
against the one in ray_recipe.py, on the same split and space. Our time includes the audit, retraining the
winner and the report; the recipe does none of those.
"""

import argparse
import csv
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from cropsweep.runs import Run

SPACE = {"train.lr": {"log": [1e-4, 1e-2]}, "train.weight_decay": {"log": [1e-3, 0.3]}}


def timed(*command: object, cache: Path) -> tuple[float, str]:
    started = time.perf_counter()
    ended = subprocess.run(
        [sys.executable, *map(str, command)],
        env=os.environ | {"CROPSWEEP_CACHE": str(cache)},
        capture_output=True,
        text=True,
    )
    if ended.returncode:
        sys.exit(ended.stdout + ended.stderr)
    return time.perf_counter() - started, ended.stdout


def ours(source: Path, out: Path, *overrides: str) -> float:
    return timed("-m", "cropsweep", "run", source, *overrides, "--out", out, cache=out.with_suffix(".cache"))[
        0
    ]


def overhead(source: Path, scratch: Path) -> None:
    beyond_epochs = {}
    for trials in (2, 22):
        out = scratch / str(trials)
        seconds = ours(source, out, "train.epochs=1", "train.image_size=32", f"repeat.seeds={trials}")
        with (out / "results.csv").open() as results:
            beyond_epochs[trials] = seconds - sum(
                float(row["train_seconds"]) for row in csv.DictReader(results)
            )
        print(f"{trials} trials: {seconds:.1f} s, of which {beyond_epochs[trials]:.1f} s is not epochs")
    print(f"{(beyond_epochs[22] - beyond_epochs[2]) / 20:.2f} s for each added trial")


def recipe(source: Path, scratch: Path, trials: int, epochs: int, size: int) -> None:
    out = scratch / "ours"
    settings = [f"train.epochs={epochs}", f"train.image_size=[{size}, {size}]", "train.batch_size=16"]
    search = [f"search.trials={trials}", f"search.space={json.dumps(SPACE)}", "train.metric=accuracy"]
    seconds = ours(source, out, *settings, *search, "data.split=[0.6, 0.3, 0.1]")
    run = Run(out)
    ledger = run.ledger(run.manifest().searches[0].ledger)
    trained = sum(len(suggestion.curve) for suggestion in ledger.suggestions)
    best = ledger.suggestions[ledger.winner].score
    print(f"cropsweep: {seconds:.0f} s, {trained} epochs, best validation accuracy {best:.3f}", flush=True)

    with (out / "split.csv").open() as split:
        for row in csv.DictReader(split):
            copy = scratch / "folders" / row["split"] / row["image"]
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source / row["image"], copy)
    script = Path(__file__).with_name("ray_recipe.py")
    theirs, printed = timed(script, scratch, trials, epochs, size, json.dumps(SPACE), cache=scratch)
    print(f"Ray's recipe: {theirs:.0f} s, {printed.splitlines()[-1]}")
    print(f"{theirs / seconds:.1f}× sooner")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("what", choices=["overhead", "recipe"])
    parser.add_argument("source", type=Path)
    parser.add_argument("--trials", type=int, default=16)
    parser.add_argument("--epochs", type=int, default=6)
    parser.add_argument("--size", type=int, default=64)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if given.what == "overhead":
            overhead(given.source, Path(folder))
        else:
            recipe(given.source, Path(folder), given.trials, given.epochs, given.size)
