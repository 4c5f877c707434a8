"""Small pictures of a trial's test predictions, drawn without Matplotlib, which is slow to start."""

import math
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageOps

MOST_SAMPLES = 16
# Beyond this many classes, a confusion matrix is shown as colour alone.
MOST_LABELLED_CLASSES = 20
BLUE, VERMILION = (0, 114, 178), (213, 94, 0)


def can_draw(name: str) -> bool:
    """Pillow's built-in font has little beyond ASCII."""
    return name.isascii() and name.isprintable()


def short_labels(classes: Sequence[str]) -> list[str]:
    return [
        (name if len(name) <= 20 else f"{name[:9]}..{name[-9:]}") if can_draw(name) else f"#{number}"
        for number, name in enumerate(classes, 1)
    ]


def confusion_picture(matrix: np.ndarray, labels: list[str]) -> Image.Image:
    shares = matrix / np.maximum(matrix.sum(1, keepdims=True), 1)
    colours = Image.fromarray((255 - shares[..., None] * (255 - np.array(BLUE))).astype(np.uint8))
    if len(labels) > MOST_LABELLED_CLASSES:
        side = len(labels) * max(1, 480 // len(labels))
        return colours.resize((side, side), Image.Resampling.NEAREST)

    cell, margin = 40, 140
    side = cell * len(labels)
    font = ImageFont.load_default(12)
    names = Image.new("RGB", (margin, side), "white")
    for row, label in enumerate(labels):
        ImageDraw.Draw(names).text((margin - 6, (row + 0.5) * cell), label, "black", font, "rm")
    picture = Image.new("RGB", (margin + side, side + margin), "white")
    picture.paste(names, (0, 0))
    picture.paste(names.transpose(Image.Transpose.ROTATE_90), (margin, side))
    picture.paste(colours.resize((side, side), Image.Resampling.NEAREST), (margin, 0))
    pen = ImageDraw.Draw(picture)
    pen.text((8, side + margin - 40), "rows: true\ncolumns: predicted", "gray", font)
    for row, column in zip(*matrix.nonzero(), strict=True):
        centre = (margin + (column + 0.5) * cell, (row + 0.5) * cell)
        ink = "white" if shares[row, column] > 0.6 else "black"
        pen.text(centre, str(int(matrix[row, column])), ink, font, "mm")
    return picture


def contact_sheet(images: list[np.ndarray], captions: list[tuple[str, str, bool]]) -> Image.Image:
    """`images` are uint8 (height, width, 3). A caption is the truth, the answer, and whether it is right."""
    width, height, caption, columns = 168, 112, 36, min(4, len(images))
    font = ImageFont.load_default(12)
    picture = Image.new(
        "RGB", (columns * width, math.ceil(len(images) / columns) * (height + caption)), "white"
    )
    pen = ImageDraw.Draw(picture)
    for number, (image, (truth, answer, right)) in enumerate(zip(images, captions, strict=True)):
        left, top = number % columns * width + 2, number // columns * (height + caption)
        picture.paste(ImageOps.contain(Image.fromarray(image), (width - 4, height)), (left, top))
        pen.text((left, top + height + 2), f"true: {truth}", "black", font)
        pen.text((left, top + height + 17), answer, BLUE if right else VERMILION, font)
    return picture
