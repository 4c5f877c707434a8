"""Where the networks look: the Grad-CAM maps that final trials stored, over the test images' thumbnails."""

from __future__ import annotations

import io
from collections import defaultdict

import numpy as np
from PIL import Image, ImageOps

from cropsweep.reporting import class_plots
from cropsweep.reporting.blocks import Block, Chart, Gallery, Section, Text
from cropsweep.reporting.task_report import TaskReport
from cropsweep.storage import read_early
from cropsweep.tasks.heatmaps import Heatmap, from_table, overlay

MOST_VARIANTS = 8
_GAP = 3


def heatmap_section(task: TaskReport) -> Section:
    """Empty for a task without heatmaps, and for trials that stored none."""
    study, folders, by_variant = task.study, {}, {}
    for entry in task.shown[:MOST_VARIANTS]:
        folds = list(entry.seeds.values())[task.featured_seed(entry)]
        folders[entry.label] = study.run.trial(folds[study.best.fold if study.best else 0])
    images: list[str] = []
    with read_early(folder.heatmap_file for folder in folders.values()):
        for label, folder in folders.items():
            if (table := folder.heatmaps()) is not None:
                by_variant[label], images = from_table(table), images or folder.test_images()
    if not by_variant:
        return Section("Heatmaps", [])

    photos: dict[int, Image.Image] = {
        one.image: Image.open(io.BytesIO(task.thumbnails[images[one.image]]))
        for maps in by_variant.values()
        for one in maps
    }
    measured = study.task == "regress"
    blocks: list[Block] = [_examples(by_variant, photos, measured)]
    label, maps = next(iter(by_variant.items()))
    pictures = [
        (
            _jpeg(overlay(photos[one.image], one.heat)),
            [
                f"{'Measured' if measured else 'True'}: {one.truth}",
                f"Predicted: {one.answer}",
                *([one.branch.capitalize()] if one.branch else []),
                images[one.image],
            ],
        )
        for one in maps
        if one.mistake
    ]
    if pictures:
        what = "largest errors" if measured else "most confident mistakes, for the class that it predicted"
        blocks.append(Gallery(f"{label}: Grad-CAM of its {what}.", pictures))
    note = (
        "Heat on the background, a label or a ruler suggests that the network learnt a shortcut. A map is as "
        "coarse as the network's last layer, is scaled to its own peak, and does not outline symptoms."
    )
    return Section("Heatmaps", [*blocks, Text(note, "note")])


def _examples(by_variant: dict[str, list[Heatmap]], photos: dict[int, Image.Image], measured: bool) -> Chart:
    shown = {one.image: one.truth for one in next(iter(by_variant.values())) if not one.mistake}
    lines: dict[str, list[Image.Image]] = defaultdict(list, {"": [photos[image] for image in shown]})
    for label, maps in by_variant.items():
        for one in maps:
            if not one.mistake:
                lines[f"{label}, {one.branch}" if one.branch else label].append(
                    overlay(photos[one.image], one.heat)
                )
    size = max(photos[image].width for image in shown), max(photos[image].height for image in shown)
    tiles = [
        [ImageOps.expand(ImageOps.pad(t, size, color="white"), _GAP, "white") for t in row]
        for row in lines.values()
    ]
    mosaic = Image.fromarray(np.vstack([np.hstack(list(map(np.asarray, row))) for row in tiles]))
    caption = (
        "Grad-CAM on test images from the lowest measured value to the highest. Bright areas moved the "
        "prediction away from the training mean."
        if measured
        else "Grad-CAM on the first test image of each class shown. Bright areas spoke for that class."
    )
    data = {"jpeg": _jpeg(mosaic), "columns": [*shown.values()], "rows": [*lines]}
    return Chart("heatmaps", caption, class_plots.heatmaps, data)


def _jpeg(image: Image.Image) -> bytes:
    content = io.BytesIO()
    image.save(content, "JPEG", quality=88)
    return content.getvalue()
