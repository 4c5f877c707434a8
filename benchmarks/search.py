"""A study's costs, as whole commands with an empty cache.

    python benchmarks/search.py overhead SOURCE
    python benchmarks/search.py recipe SOURCE [--trials 16] [--epochs 4] [--size 64]

SOURCE holds class folders. `overhead` is what one more trial adds beyond its epochs. `recipe` sets a search
against the one in ray_recipe.py, on the same split and space. Our time includes the audit, retraining the
winner and the report; the recipe does none of those.
"""

import argparse
import json
import re
import tempfile
from pathlib import Path

from commands import as_folders, ours, python, read_rows
from rows import Row

from cropsweep.runs import Run

TRIALS, EPOCHS, SIZE = 16, 4, 64
SPACE = {"train.lr": {"log": [1e-4, 1e-2]}, "train.weight_decay": {"log": [1e-3, 0.3]}}


def overhead(source: Path, scratch: Path) -> None:
    beyond_epochs = {}
    for trials in (2, 22):
        out = scratch / str(trials)
        seconds = ours(source, out, "train.epochs=1", "train.image_size=32", f"repeat.seeds={trials}").seconds
        results = read_rows(out / "results.csv")
        beyond_epochs[trials] = seconds - sum(float(row["train_seconds"]) for row in results)
        print(f"{trials} trials: {seconds:.1f} s, of which {beyond_epochs[trials]:.1f} s is not epochs")
    print(f"{(beyond_epochs[22] - beyond_epochs[2]) / 20:.2f} s for each added trial")


def recipe(
    source: Path, scratch: Path, trials: int = TRIALS, epochs: int = EPOCHS, size: int = SIZE
) -> list[Row]:
    out = scratch / "ours"
    settings = [f"train.epochs={epochs}", f"train.image_size=[{size}, {size}]", "train.batch_size=16"]
    search = [f"search.trials={trials}", f"search.space={json.dumps(SPACE)}", "train.metric=accuracy"]
    own = ours(source, out, *settings, *search, "data.split=[0.6, 0.3, 0.1]")
    run = Run(out)
    ledger = run.ledger(run.manifest().searches[0].ledger)
    trained = sum(len(suggestion.curve) for suggestion in ledger.suggestions)
    best = ledger.suggestions[ledger.winner].score

    as_folders(out, source).rename(scratch / "folders")
    peer = python(Path(__file__).with_name("ray_recipe.py"), scratch, trials, epochs, size, json.dumps(SPACE))
    (summary,) = re.findall(r"\d+ epochs, best validation accuracy \S+", peer.output)
    return [
        Row(
            f"A {trials}-trial search of ResNet-18 at {size}×{size}",
            f"{own.seconds:.0f} s; {trained} epochs, best validation accuracy {best:.1%}",
            f"Ray's documented recipe: {peer.seconds:.0f} s; {summary}",
            peer.seconds / own.seconds,
        )
    ]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("what", choices=["overhead", "recipe"])
    parser.add_argument("source", type=Path)
    parser.add_argument("--trials", type=int, default=TRIALS)
    parser.add_argument("--epochs", type=int, default=EPOCHS)
    parser.add_argument("--size", type=int, default=SIZE)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if given.what == "overhead":
            overhead(given.source, Path(folder))
        else:
            print(recipe(given.source, Path(folder), given.trials, given.epochs, given.size)[0].markdown())
