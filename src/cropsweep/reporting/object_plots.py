"""The figures that are particular to detection and segmentation."""

from __future__ import annotations

import io
import textwrap
from typing import TYPE_CHECKING, Any

import numpy as np

from cropsweep.reporting.plots import COLOURS, DASHES, WIDTH, legend_below

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# Bright, to stand out on foliage.
_INKS = ["#FFE119", "#FF3EC9", "#00E5FF", "#FF6D00", "#FFFFFF", "#7C4DFF", "#FF1744", "#2979FF"]


def precision_recall(
    figure: Figure, names: list[str], titles: list[str], curves: list[list[list[float]]]
) -> None:
    """`curves` holds per variant, per title, the precision at evenly spaced recalls."""
    columns = min(len(titles), 3 if len(titles) in (5, 6, 9) else 4)
    rows = -(-len(titles) // columns)
    figure.set_size_inches(WIDTH if columns > 2 else 5, 1.8 * rows + 0.3 + 0.18 * -(-len(names) // 2))
    panels = figure.subplots(rows, columns, squeeze=False, sharey=True).ravel()
    for number, (axes, title) in enumerate(zip(panels, titles, strict=False)):
        lines = [
            axes.plot(np.linspace(0, 1, len(own[number])), own[number], color=colour, ls=dashes, lw=1)[0]
            for own, colour, dashes in zip(curves, COLOURS, DASHES, strict=False)
        ]
        axes.set(title=title, xlim=(0, 1), ylim=(0, 1.02), xticks=[0, 0.5, 1], yticks=[0, 0.5, 1])
        axes.set(xlabel="Recall", ylabel="" if number % columns else "Precision")
    for axes in panels[len(titles) :]:
        axes.remove()
    legend_below(figure, lines, names, 2)


def side_by_side(
    figure: Figure,
    jpegs: list[bytes],
    names: list[str],
    classes: list[str],
    objects: list[list[list[dict[str, Any]]]],
) -> None:
    """A column per image and a row per name. Each object has `label`, `right` and `polygons` in fractions."""
    from matplotlib.collections import PolyCollection
    from matplotlib.patches import Patch
    from PIL import Image, ImageOps

    photos = [Image.open(io.BytesIO(jpeg)).convert("RGB") for jpeg in jpegs]
    aspect = min(1.4, max(photo.height / photo.width for photo in photos))
    cell = np.array([300, max(90, round(300 * aspect))])
    photos = [ImageOps.contain(photo, (int(cell[0]) - 8, int(cell[1]) - 8)) for photo in photos]
    # One picture under one set of axes draws far sooner than a grid of axes does.
    sheet = Image.new("RGB", (int(cell[0]) * len(photos), int(cell[1]) * len(names)), "white")
    outlines, inks, dashes, labels = [], [], [], set()
    for row, found in enumerate(objects):
        for column, (photo, own) in enumerate(zip(photos, found, strict=True)):
            corner = cell * [column, row] + (cell - photo.size) // 2
            sheet.paste(photo, (int(corner[0]), int(corner[1])))
            for one in own:
                outlines += [np.reshape(p, (-1, 2)) * photo.size + corner - 0.5 for p in one["polygons"]]
                inks += [_INKS[one["label"] % len(_INKS)]] * len(one["polygons"])
                dashes += ["-" if one["right"] else (0, (2, 1.5))] * len(one["polygons"])
                labels.add(one["label"])

    side, shown = min(1.6, (WIDTH - 1.1) / len(photos)), sorted(labels)[:24]
    height = side * cell[1] / cell[0] * len(names)
    figure.set_size_inches(max(4, side * len(photos) + 1.1), height + 0.35 + 0.18 * -(-len(shown) // 3))
    axes = figure.subplots()
    axes.imshow(np.asarray(sheet))
    if outlines:
        axes.add_collection(PolyCollection(outlines, fc="none", ec=inks, linestyles=dashes, lw=0.8))
        swatches = [Patch(fc=_INKS[label % len(_INKS)], ec="black", lw=0.4) for label in shown]
        legend_below(figure, swatches, [classes[label] for label in shown], 3)
    axes.set_yticks((np.arange(len(names)) + 0.5) * cell[1], list(map(_wrapped, names)))
    axes.set_xticks([])
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)


def _wrapped(name: str) -> str:
    """An ablation's name breaks between its key and its value."""
    return "\n".join(
        textwrap.fill(part, 18, break_on_hyphens=False) for part in name.replace("=", "=\n").splitlines()
    )
