"""The verb `predict`: from images to files of predictions, on this machine or over a cluster."""

from __future__ import annotations

import os
import sys
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import replace

from cropsweep.cluster.spread import has_cluster, spread
from cropsweep.errors import InputError
from cropsweep.inference.inputs import Item
from cropsweep.inference.loading import load
from cropsweep.inference.outputs import Outputs, Written
from cropsweep.inference.predictions import Prediction
from cropsweep.inference.predictor import File, Predictor
from cropsweep.storage import Location

# Fewer images are done here before a cluster's workers have started.
FEWEST_SPREAD = 256


def predict(
    run: File,
    images: File | Sequence[File],
    out: File | None = None,
    *,
    variant: str | None = None,
    ensemble: bool = False,
    model_file: File | None = None,
    group: str | None = None,
    image_column: str | None = None,
    thermal: File | None = None,
    air_temperature: float | None = None,
    coco: File | None = None,
    labelme: File | None = None,
    pictures: File | None = None,
    overwrite: bool = False,
    quiet: bool = False,
) -> Written:
    """Write a run's predictions for any number of image files, as the command does.

    To have them in memory, and for Pillow images and arrays, use `load(run).predict`. The arguments that
    are not listed here are those of `load` and of that method.

    Args:
        out: A CSV file; by default, standard output. Counts and groups go into files beside it.
        coco: A JSON file for the objects found.
        labelme: A folder for a Labelme file per image, each beside a copy of its image.
        pictures: A folder for each image with its objects drawn in, or beside its Grad-CAM.
        overwrite: Replace CSV and COCO files even if cropsweep did not write them.
        quiet: Do not name unreadable files on standard error. They are in the result's `skipped`.

    >>> cropsweep.predict("runs/grape", "s3://farm/flight-7", "boxes.csv", coco="boxes.json").images
    """
    if out and not str(out).lower().endswith(".csv"):
        raise InputError(f"--out {out} is not a CSV file's name. Give one such as predictions.csv.")
    given = [images] if isinstance(images, str | os.PathLike) else list(images)
    if not all(isinstance(entry, str | os.PathLike) for entry in given):
        raise InputError("This takes paths. For images in memory, use cropsweep.load(run).predict(images).")
    if not (given or thermal):
        raise InputError("Give image files, folders of images, or a table that names them.")
    predictor = load(run, variant, ensemble=ensemble, model_file=model_file)
    table, coco_file, *folders = (
        Location.of(place) if place else None for place in (out, coco, labelme, pictures)
    )
    outputs = Outputs(predictor.task, group is not None, table, coco_file, *folders)
    outputs.check([Location.of(entry) for entry in (*given, *filter(None, [thermal]))], overwrite)
    items = list(predictor.items(given, group, image_column, thermal, air_temperature))

    explain = pictures is not None and predictor.explains
    if len(items) >= FEWEST_SPREAD and predictor.task != "grade" and has_cluster():
        predictions = _over_cluster(predictor, items, explain)
    else:
        predictions = predictor.answer_all(items, explain)
    written = Written(predictor.variant, [str(place) for place in (*outputs.files, *folders) if place])
    outputs.write(
        predictions, items, predictor.classes, written, lambda text: quiet or print(text, file=sys.stderr)
    )
    return written


def _over_cluster(predictor: Predictor, items: list[Item], explain: bool) -> Iterator[Prediction]:
    from cropsweep.inference.networks import NetworkPredictor

    assert isinstance(predictor, NetworkPredictor)
    sent: deque[list[Item]] = deque()

    def batches() -> Iterator[list[Item]]:
        for batch in predictor.batches(items):
            sent.append(batch)
            yield list(map(_portable, batch))

    for answers in spread(predictor.starter(explain), batches()):
        for item, found in zip(sent.popleft(), answers, strict=True):
            yield replace(found, source=item.source)


def _portable(item: Item) -> Item:
    """Workers fetch from S3 themselves, and cannot see this machine's disk."""
    if not isinstance(item.source, Location) or item.source.is_remote:
        return item
    try:
        return replace(item, source=item.source.path.read_bytes())
    except OSError as error:
        return replace(item, source=None, problem=str(error.strerror).lower())
