"""Using a trained model."""

import sys
from typing import Annotated

import typer

import cropsweep
from cropsweep.commands.common import OutArgument
from cropsweep.errors import InputError


def predict(
    run_folder: OutArgument,
    images: Annotated[list[str], typer.Argument(help="Image files, or folders of them.")],
    variant: Annotated[str | None, typer.Option(help="Default: the best on validation data.")] = None,
    out: Annotated[str | None, typer.Option(help="A CSV file. Default: standard output.")] = None,
) -> None:
    """Classify new images with a run's best model."""
    from cropsweep.spreadsheets import csv_text
    from cropsweep.storage import Location

    if out and not out.lower().endswith(".csv"):
        raise InputError(f"--out {out} is not a CSV file's name. Give one such as predictions.csv.")
    predictor = cropsweep.load(run_folder, variant)
    rows, unreadable = [], 0
    for found in predictor.stream(images):
        if found.problem:
            unreadable += 1
            print(f"Skipped {found.image}: {found.problem}.", file=sys.stderr)
        else:
            shares = [found.confidence or 0, *found.probabilities.values()]
            rows.append([found.image, found.label, *(round(share, 6) for share in shares)])
    if not rows:
        raise InputError(f"None of the {unreadable} file(s) could be read as an image.")
    text = csv_text(["image", "label", "confidence", *(f"p_{name}" for name in predictor.classes)], rows)
    if out:
        Location.of(out).write_bytes(text.encode())
        print(f"Classified {len(rows):,} images with '{predictor.variant}': {out}")
    else:
        sys.stdout.write(text)
