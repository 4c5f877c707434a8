"""A prediction drawn over its image."""

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from cropsweep.errors import InputError
from cropsweep.images import decode, fit
from cropsweep.inference.in_memory import decodable
from cropsweep.inference.predictions import Prediction
from cropsweep.tasks.heatmaps import overlay
from cropsweep.tasks.pictures import short_labels

# Okabe and Ito's colours, which colour-blind readers tell apart; the green that hides on a leaf comes last.
_INKS = ("#F0E442", "#56B4E9", "#D55E00", "#CC79A7", "#0072B2", "#E69F00", "#009E73")
_PANEL_SIDE, _CAPTION = 512, 26


def annotated(found: Prediction) -> Image.Image:
    if found.problem:
        raise InputError(f"{found.image} has no picture: {found.problem}.")
    if found.objects is None and not found.heatmaps:
        raise InputError("This prediction has nothing to draw. For heatmaps, predict with explain=True.")
    return _beside_heatmaps(found) if found.objects is None else _with_objects(found)


def _with_objects(found: Prediction) -> Image.Image:
    picture = Image.fromarray(_viewable(found))
    pen, line = ImageDraw.Draw(picture, "RGBA"), max(1, min(6, round(max(picture.size) / 400)))
    font = ImageFont.load_default(8 + 3 * line)
    names = dict(zip(found.counts, short_labels(list(found.counts)), strict=True))
    inks = {name: _INKS[number % len(_INKS)] for number, name in enumerate(names)}
    for one in reversed(found.objects or []):  # the most confident ends on top
        for outline in one.outlines:
            points = list(map(tuple, outline.tolist()))
            pen.polygon(points, fill=f"{inks[one.label]}28")
            pen.line([*points, points[0]], inks[one.label], line)
        if not one.outlines:
            pen.rectangle(one.box, outline=inks[one.label], width=line)
        text = f"{names[one.label]} {one.confidence:.2f}"
        _, _, width, height = pen.textbbox((0, 0), text, font)
        # At the top of the outline, since a box's corner may be far from a mask.
        x, y = min(np.vstack(one.outlines).tolist(), key=lambda p: p[1]) if one.outlines else one.box[:2]
        left, top = max(0, min(x, picture.width - width - 2)), max(0, y - height - 2)
        pen.rectangle((left, top, left + width + 2, top + height + 1), fill=f"{inks[one.label]}C0")
        pen.text((left + 1, top), text, "black", font)
    return picture


def _beside_heatmaps(found: Prediction) -> Image.Image:
    photo = Image.fromarray(fit(_viewable(found, _PANEL_SIDE), _PANEL_SIDE, _PANEL_SIDE))
    if found.value is None:
        names = dict(zip(found.probabilities, short_labels(list(found.probabilities)), strict=True))
        answer = f"{names[found.label or '']}, {found.confidence:.0%}"
    else:
        answer = f"{found.value:.4g}"
    panels = [(answer, photo)]
    panels += [(f"Grad-CAM {branch}", overlay(photo, heat)) for branch, heat in found.heatmaps.items()]
    picture = Image.new("RGB", (len(panels) * (photo.width + 4) - 4, photo.height + _CAPTION), "white")
    for number, (caption, panel) in enumerate(panels):
        left = number * (photo.width + 4)
        picture.paste(panel, (left, _CAPTION))
        ImageDraw.Draw(picture).text((left + 4, 4), caption, "black", ImageFont.load_default(16))
    return picture


def _viewable(found: Prediction, at_least: int | None = None) -> np.ndarray:
    """A 16-bit image is stretched over its own range."""
    source = decodable(found.source)
    pixels = source if isinstance(source, np.ndarray) else decode(source, at_least)
    if pixels.dtype == np.uint8:
        return pixels
    return ((pixels - pixels.min()) * np.float32(255 / max(int(np.ptp(pixels)), 1))).astype(np.uint8)
