"""The figures that are particular to classifiers: confusions, hard images and heatmaps."""

from __future__ import annotations

import io
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image, ImageOps

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# With more classes than these, there is no room for a count in each cell, or a name on each row.
MOST_COUNTED = 20
MOST_NAMED = 100


def confusion(figure: Figure, title: str, classes: list[str], counts: list[list[int]]) -> None:
    matrix = np.array(counts)
    shares = matrix / np.maximum(matrix.sum(1, keepdims=True), 1)
    named, counted = len(classes) <= MOST_NAMED, len(classes) <= MOST_COUNTED
    size = 8 if counted else 5
    side = min(9, max(1.8, 0.42 * len(classes)))
    margin = _inches(classes, size) if named else 0.3
    figure.set_size_inches(side + margin + 0.5, side + margin * (0.72 if counted else 1) + 0.8)
    axes = figure.subplots()
    axes.set(title=title, xlabel="Predicted class", ylabel="True class")
    _heat(axes, shares, [[str(count or "") for count in row] for row in counts] if counted else [])
    if named:
        slant = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"} if counted else {"rotation": 90}
        axes.set_xticks(range(len(classes)), classes, fontsize=size, **slant)
        axes.set_yticks(range(len(classes)), classes, fontsize=size)


def hardest(
    figure: Figure, classes: list[str], jpegs: list[bytes], names: list[str], confidence: list[list[float]]
) -> None:
    """A column per class: its hardest image above each variant's probability for that class."""
    tiles = [Image.open(io.BytesIO(jpeg)).convert("RGB") for jpeg in jpegs]
    aspect = min(1.0, max(tile.height / tile.width for tile in tiles))
    size = (240, max(60, round(240 * aspect)))
    tiles = [ImageOps.expand(ImageOps.pad(tile, size, color="white"), 4, "white") for tile in tiles]
    column = min(1.3, 7.2 / len(classes))
    heights = [column * tiles[0].height / tiles[0].width, 0.24 * len(names)]
    slanted = _inches(classes, 8) > column
    below = 0.5 * _inches(classes, 8) if slanted else 0
    figure.set_size_inches(column * len(classes) + _inches(names, 8) + 0.2, sum(heights) + below + 0.6)
    pictures, axes = figure.subplots(2, 1, height_ratios=heights)
    pictures.imshow(np.hstack([np.asarray(tile) for tile in tiles]), aspect="auto", interpolation="none")
    pictures.set_axis_off()
    _heat(axes, np.array(confidence), [[f"{share:.0%}" for share in row] for row in confidence])
    slant = {"rotation": 30, "ha": "right", "rotation_mode": "anchor"} if slanted else {}
    axes.set_xticks(range(len(classes)), classes, **slant)
    axes.set_yticks(range(len(names)), names)


def heatmaps(figure: Figure, jpeg: bytes, columns: list[str], rows: list[str]) -> None:
    """A mosaic of tiles, with a name for each column and row."""
    mosaic = Image.open(io.BytesIO(jpeg))
    inches = 1.1 / 160  # per pixel, so a thumbnail is 1.1 inches across
    slanted = max(map(len, columns)) * 0.065 > mosaic.width / len(columns) * inches
    beside, above = 0.065 * max(map(len, rows)), 0.035 * max(map(len, columns)) * slanted
    figure.set_size_inches(
        mosaic.width * inches + beside + 0.3 + above, mosaic.height * inches + above + 0.55
    )
    axes = figure.subplots()
    axes.imshow(mosaic, extent=(0, len(columns), len(rows), 0), interpolation="none")
    axes.set_aspect(mosaic.height / len(rows) / (mosaic.width / len(columns)))
    slant: dict[str, Any] = {"rotation": 30, "ha": "left", "rotation_mode": "anchor"} if slanted else {}
    axes.xaxis.tick_top()
    axes.set_xticks(np.arange(len(columns)) + 0.5, columns, **slant)
    axes.set_yticks(np.arange(len(rows)) + 0.5, rows)
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)


def _heat(axes: Axes, shares: np.ndarray, texts: list[list[str]]) -> None:
    """Shade cells from 0 to 1: as shapes where they carry text, else as a picture to keep the file small."""
    rows, columns = shares.shape
    if texts:
        edges = np.arange(columns + 1) - 0.5, np.arange(rows + 1) - 0.5
        axes.pcolormesh(*edges, shares, cmap="Blues", vmin=0, vmax=1, edgecolors="white", lw=0.5)
        axes.invert_yaxis()
    else:
        axes.imshow(shares, cmap="Blues", vmin=0, vmax=1, aspect="auto", interpolation="none")
    for row, line in enumerate(texts):
        for column, text in enumerate(line):
            if text:
                ink = "white" if shares[row, column] > 0.6 else "black"
                axes.text(column, row, text, color=ink, ha="center", va="center", in_layout=False)
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)


def _inches(texts: list[str], size: float) -> float:
    """About the width of the longest text. CJK characters are square."""
    return max(sum(1 if character >= "\u2e80" else 0.58 for character in text) for text in texts) * size / 72
