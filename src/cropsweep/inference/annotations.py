"""Found objects as COCO and Labelme files, which can be corrected and then trained on."""

import json
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import count
from tempfile import TemporaryFile
from typing import Any

from cropsweep.inference.predictions import Found, Prediction
from cropsweep.inference.writer import is_replaceable, write_bytes, writing_text
from cropsweep.storage import Location

_LABELME_VERSION = "5.5.0"  # of the file format that is written


@contextmanager
def coco_file(place: Location, classes: list[str]) -> Iterator[Callable[[Prediction, Location], None]]:
    """Yields the function that adds an image. Annotations wait on disk until the images are all listed."""
    categories = {name: number for number, name in enumerate(classes, 1)}
    image_ids, annotation_ids = count(1), count(1)
    with writing_text(place) as stream, TemporaryFile("w+", encoding="utf-8") as annotations:

        def add(found: Prediction, file: Location) -> None:
            assert found.size and found.objects is not None
            image, (width, height) = next(image_ids), found.size
            entry = {
                "id": image,
                "file_name": _path_from(place.parent, file),
                "width": width,
                "height": height,
            }
            stream.write(("," if image > 1 else "") + "\n" + json.dumps(entry))
            for one, number in zip(found.objects, annotation_ids, strict=False):
                entry = {"id": number, "image_id": image, "category_id": categories[one.label]}
                annotations.write(("," if number > 1 else "") + "\n" + json.dumps(entry | _coco_fields(one)))

        listed = json.dumps([{"id": number, "name": name} for name, number in categories.items()])
        stream.write(
            f'{{"info": {{"description": "Predicted by cropsweep"}}, "categories": {listed}, "images": ['
        )
        yield add
        stream.write('], "annotations": [')
        annotations.seek(0)
        shutil.copyfileobj(annotations, stream)
        stream.write("]}\n")


def write_labelme(found: Prediction, stem: Location) -> bool:
    """Write the JSON beside its image, or a copy of that. False if a user's file is in the way."""
    assert found.size and found.objects is not None and isinstance(found.source, Location)
    file, image = Location(f"{stem}.json"), Location(f"{stem}{found.source.path.suffix}")
    if not is_replaceable(file):
        return False
    if image != found.source:
        content = found.source.read_bytes()
        if is_replaceable(image):
            write_bytes(image, content)
        elif image.read_bytes() != content:
            return False
    document: dict[str, Any] = {
        "version": _LABELME_VERSION,
        "flags": {},
        "shapes": [shape for number, one in enumerate(found.objects, 1) for shape in _shapes(one, number)],
        "imagePath": image.name,
        "imageData": None,
        "imageHeight": found.size[1],
        "imageWidth": found.size[0],
    }
    write_bytes(file, json.dumps(document, indent=1).encode())
    return True


def _path_from(folder: Location, image: Location) -> str:
    """Readers look for an image from the folder of the file that names it."""
    if folder.is_remote or image.is_remote or image.path.drive != folder.path.drive:
        return image.uri.removeprefix(f"{folder}/")
    return os.path.relpath(image.path, folder.path).replace(os.sep, "/")


def _coco_fields(found: Found) -> dict[str, Any]:
    left, top, right, bottom = found.box
    return {
        "bbox": [round(value, 2) for value in (left, top, right - left, bottom - top)],
        "area": round((right - left) * (bottom - top), 2) if found.area is None else found.area,
        "iscrowd": 0,
        "score": round(found.confidence, 6),
    } | ({"segmentation": found.rle} if found.rle else {})


def _shapes(found: Found, number: int) -> list[dict[str, Any]]:
    """The pieces of one mask share a group, which is how Labelme joins them."""
    drawn = [("polygon", outline.tolist()) for outline in found.outlines]
    return [
        {
            "label": found.label,
            "points": [[round(x, 2), round(y, 2)] for x, y in points],
            "group_id": number if len(drawn) > 1 else None,
            "description": f"confidence {found.confidence:.2f}",
            "shape_type": kind,
            "flags": {},
            "mask": None,
        }
        for kind, points in drawn or [("rectangle", [found.box[:2], found.box[2:]])]
    ]
