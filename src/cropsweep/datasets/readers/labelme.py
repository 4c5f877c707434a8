"""Labelme: a JSON file per image, which may hold the image too."""

from __future__ import annotations

import base64
import hashlib
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np

from cropsweep.datasets.readers.canvas import Canvas, Drawing, as_points, canvas_of, encode_mask, place
from cropsweep.datasets.readers.collect import Collector
from cropsweep.datasets.readers.files import SourceFiles, read_bytes, read_json
from cropsweep.datasets.readers.names import part_in_path
from cropsweep.datasets.samples import Sample, SampleTable
from cropsweep.images import MAX_PIXELS, decode
from cropsweep.job import Data
from cropsweep.storage import cache_folder, whole_file

# Labelme's own exporters treat these as no class.
_RESERVED_LABELS = ("__ignore__", "_background_")
_WITHOUT_AREA = ("point", "points", "line", "linestrip")
_CIRCLE_ANGLES = np.linspace(0, 2 * np.pi, 48, endpoint=False)

_Saved = dict[str, Any]


def read(files: SourceFiles, data: Data) -> SampleTable | None:
    candidates = files.ending(".json")
    marked = {name for name in candidates if _is_labelme(read_bytes(files.root / name))}
    if not marked:
        return None
    found = Collector(files, "Labelme")
    for name in candidates:
        if name in marked or files.images_named_like(name):
            with found.reading(name):
                _add(found, name)
    if not files.given:
        found.lose_unlabelled(".json")
    return found.table()


def _is_labelme(content: bytes) -> bool:
    return b'"shapes"' in content and (b'"imagePath"' in content or b'"imageData"' in content)


def _add(found: Collector, name: str) -> None:
    document = read_json(found.files.root / name)
    if not (located := _locate(found, name, document)):
        return
    image, path = located
    objects: dict[object, list[_Saved]] = defaultdict(list)
    for index, shape in enumerate(document["shapes"]):
        if shape["label"] in _RESERVED_LABELS:
            found.note(image, "shape not used", f"'{shape['label']}' is not a class.")
        elif shape.get("shape_type") in _WITHOUT_AREA:
            detail = f"The {shape['shape_type']} '{shape['label']}' covers no pixels and was skipped."
            found.note(image, "shape with no area", detail)
        else:  # pieces that share a label and a group are one object, such as a leaf behind a stem
            group = shape.get("group_id")
            objects[index if group is None else (shape["label"], group)].append(shape)
    drawings = [_drawing(pieces) for pieces in objects.values()]
    canvas = canvas_of(
        found, image, path, (document.get("imageWidth"), document.get("imageHeight")), drawings
    )
    for drawing, pieces in zip(drawings, objects.values(), strict=True):
        if any(piece.get("mask") for piece in pieces):
            drawing.rle, drawing.polygons = encode_mask(_paint(pieces, canvas)), ()
    part = part_in_path(image) or part_in_path(name)
    found.add(Sample(image, path, part=part, shapes=place(found, image, canvas, drawings)), name)


def _locate(found: Collector, name: str, document: _Saved) -> tuple[str, Path] | None:
    matches = found.files.images_labelled_by(name, str(document.get("imagePath") or ""))
    if len(matches) != 1 and document.get("imageData"):
        return name, _store_embedded(base64.b64decode(document["imageData"]))
    image = found.only_match(matches, name, "It")
    return (image, found.files.path_of(image)) if image else None


def _store_embedded(content: bytes) -> Path:
    path = cache_folder("embedded") / hashlib.sha256(content).hexdigest()[:32]
    if not path.exists():
        with whole_file(path) as scratch:
            scratch.write_bytes(content)
    return path


def _drawing(pieces: list[_Saved]) -> Drawing:
    label = str(pieces[0]["label"] if pieces[0]["label"] is not None else "")
    if all(piece.get("shape_type") == "rectangle" for piece in pieces):
        return Drawing(label, corners=np.vstack([as_points(piece["points"]) for piece in pieces]))
    return Drawing(label, polygons=[_outline(piece) for piece in pieces])


def _outline(piece: _Saved) -> np.ndarray:
    points = as_points(piece["points"])
    if piece.get("shape_type") == "circle" and len(points) == 2:
        radius = np.linalg.norm(points[1] - points[0])
        return points[0] + radius * np.stack([np.cos(_CIRCLE_ANGLES), np.sin(_CIRCLE_ANGLES)], axis=1)
    if piece.get("shape_type") in ("rectangle", "mask") and len(points):
        (left, top), (right, bottom) = points.min(axis=0), points.max(axis=0)
        return np.array([[left, top], [right, top], [right, bottom], [left, bottom]])
    return points


def _paint(pieces: list[_Saved], canvas: Canvas) -> np.ndarray:
    """A `mask` shape is a small PNG whose corner lies at the shape's first point."""
    from PIL import Image, ImageDraw

    if canvas.width * canvas.height > MAX_PIXELS:
        raise ValueError("imageWidth and imageHeight are too large")
    whole = Image.new("1", (round(canvas.width), round(canvas.height)))
    for piece in pieces:
        outline = _outline(piece)
        if piece.get("mask"):
            patch = Image.fromarray(decode(base64.b64decode(piece["mask"]))[..., 0] > 0)
            whole.paste(1, (int(outline[0, 0]), int(outline[0, 1])), patch)
        elif len(outline) >= 3:
            ImageDraw.Draw(whole).polygon(outline.ravel().tolist(), fill=1)
    return np.asarray(whole) > 0
