"""COCO: one JSON file for the dataset, or one per part."""

from __future__ import annotations

import posixpath
from collections import defaultdict
from typing import Any

from cropsweep.datasets.readers.canvas import Drawing, as_points, canvas_of, place
from cropsweep.datasets.readers.collect import Collector
from cropsweep.datasets.readers.files import SourceFiles, read_bytes, read_json, stem_of
from cropsweep.datasets.readers.names import part_in_path, part_in_stem
from cropsweep.datasets.samples import Part, Sample, SampleTable
from cropsweep.errors import InputError
from cropsweep.job import Data

_Saved = dict[str, Any]


def read(files: SourceFiles, data: Data) -> SampleTable | None:
    names = [name for name in files.ending(".json") if _is_coco(read_bytes(files.root / name))]
    if not names:
        return None
    # Captions and keypoints come in files of the same form, and a whole set beside its parts.
    chosen = [name for name in names if "instances" in stem_of(name).lower()] or names
    if "train" in map(_part_of, chosen):
        chosen = [name for name in chosen if _part_of(name)]
    found = Collector(files, "COCO")
    for name in names:
        if name in chosen:
            _add_file(found, name, _part_of(name) if len(chosen) > 1 else None)
        else:
            found.note(name, "label file not used", f"The labels came from {', '.join(chosen)}.")
    return found.table()


def _is_coco(content: bytes) -> bool:
    return b'"file_name"' in content and (b'"images"' in content or b'"annotations"' in content)


def _part_of(name: str) -> Part | None:
    return part_in_stem(stem_of(name)) or part_in_path(name)


def _id(value: object) -> str:
    """One key for 3, 3.0 and "3"."""
    return str(value).strip().removesuffix(".0")


def _add_file(found: Collector, name: str, part: Part | None) -> None:
    path = found.files.root / name
    document = read_json(path)
    try:
        if not document.get("annotations") and (part == "test" or "annotations" not in document):
            found.note(name, "label file not used", "It lists images but has no annotations.")
            return
        images = _by_id(document["images"], "images")
        classes = {key: entry["name"] for key, entry in _by_id(document["categories"], "categories").items()}
        annotations = defaultdict(list)
        for annotation in document["annotations"]:
            annotations[_id(annotation["image_id"])].append(annotation)
        written = {key: str(entry["file_name"]) for key, entry in images.items()}
    except (KeyError, TypeError, AttributeError, ValueError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else error
        raise InputError(f"{path} is not valid COCO: {cause}. Export it again.") from error

    for key in sorted(annotations.keys() - images.keys()):
        found.lose(f"{name}, image {key}", "missing image", "Annotations use an id that `images` lacks.")
    # instances_val2017.json describes the folder val2017.
    near = "/".join([posixpath.dirname(name), stem_of(name).rpartition("_")[2], _part_of(name) or "", ""])
    for key, entry in images.items():
        if not (
            image := found.only_match(found.files.find_images(written[key], name, near), written[key], name)
        ):
            continue
        with found.reading(image):
            drawings = [_drawing(annotation, classes) for annotation in annotations[key]]
            file = found.files.path_of(image)
            canvas = canvas_of(found, image, file, (entry.get("width"), entry.get("height")), drawings)
            shapes = place(found, image, canvas, drawings)
            found.add(Sample(image, file, part=part or part_in_path(image), shapes=shapes), name)


def _by_id(entries: list[_Saved], section: str) -> dict[str, _Saved]:
    by_id: dict[str, _Saved] = {}
    for entry in entries:
        if by_id.setdefault(_id(entry["id"]), entry) != entry:
            raise ValueError(f"two {section} have the id {entry['id']}")
    return by_id


def _drawing(annotation: _Saved, classes: dict[str, Any]) -> Drawing:
    if (category := _id(annotation["category_id"])) not in classes:
        raise ValueError(f"category {category} is used but not listed")
    crowd = _id(annotation.get("iscrowd")).lower() in ("1", "true")
    drawing = Drawing("" if classes[category] is None else str(classes[category]), crowd=crowd)
    if annotation.get("bbox"):
        drawing.corners = as_points(annotation["bbox"][:4]).cumsum(axis=0)
    outlines = annotation.get("segmentation")
    if isinstance(outlines, dict):
        drawing.rle = outlines
    elif outlines:  # some exporters leave out the outer list
        drawing.polygons = [
            as_points(one) for one in (outlines if isinstance(outlines[0], list) else [outlines])
        ]
    return drawing
