"""Pascal VOC: an XML file per image, beside it or in a folder of their own."""

from __future__ import annotations

import re
from xml.etree import ElementTree

from cropsweep.datasets.readers.canvas import Drawing, as_points, canvas_of, place
from cropsweep.datasets.readers.collect import Collector
from cropsweep.datasets.readers.files import SourceFiles, read_bytes, read_text, stem_of
from cropsweep.datasets.readers.names import part_in_path, part_named, tidy
from cropsweep.datasets.samples import Part, Sample, SampleTable
from cropsweep.errors import InputError
from cropsweep.images import is_image_name
from cropsweep.job import Data

_ROOT_TAG = re.compile(rb"<(\w+:)?annotation[\s>]")
_PART_ORDER = (None, "train", "val", "test")

_Lists = dict[str, dict[str, Part]]  # the folder that holds ImageSets → an image's stem → its part


def read(files: SourceFiles, data: Data) -> SampleTable | None:
    candidates = files.ending(".xml")
    marked = {name for name in candidates if _ROOT_TAG.search(read_bytes(files.root / name))}
    if not marked:
        return None
    found = Collector(files, "Pascal VOC")
    lists = _image_sets(found)
    for name in candidates:
        if name in marked or files.images_named_like(name):
            with found.reading(name):
                _add(found, name, lists)
    if not files.given:
        found.lose_unlabelled(".xml")
    if lists:
        for image in [image for image, sample in found.samples.items() if sample.part is None]:
            del found.samples[image]
            found.note(image, "outside the split", "No list in ImageSets names it, so it is not used.")
    return found.table()


def _add(found: Collector, name: str, lists: _Lists) -> None:
    try:
        root = ElementTree.fromstring(read_text(found.files.root / name).lstrip())
    except ElementTree.ParseError as error:
        raise InputError(f"It is not valid XML: {error}. Export it again.") from error
    if not root.tag.endswith("annotation"):
        raise InputError("It has no <annotation>. Export it again.")
    image = found.only_match(found.files.images_labelled_by(name, _text(root, "filename")), name, "It")
    if image is None:
        return
    drawings = [_drawing(element) for element in root.iterfind("{*}object")]
    path = found.files.path_of(image)
    declared = _text(root, "size/{*}width"), _text(root, "size/{*}height")
    shapes = place(found, image, canvas_of(found, image, path, declared, drawings), drawings)
    listed = [parts.get(tidy(stem_of(name))) for folder, parts in lists.items() if name.startswith(folder)]
    part = next(filter(None, listed), None) or part_in_path(image) or part_in_path(name)
    found.add(Sample(image, path, part=part, shapes=shapes), name)


def _text(element: ElementTree.Element, path: str) -> str:
    return (element.findtext("{*}" + path) or "").strip()


def _drawing(element: ElementTree.Element) -> Drawing:
    sides = [_text(element, "bndbox/{*}" + side) for side in ("xmin", "ymin", "xmax", "ymax")]
    if not all(sides):
        raise ValueError("an <object> has no complete <bndbox>")
    # VOC neither requires nor penalises finding a difficult object, which is how crowds are scored.
    difficult = _text(element, "difficult").lower() in ("1", "true")
    return Drawing(_text(element, "name"), as_points(sides), crowd=difficult)


def _image_sets(found: Collector) -> _Lists:
    listings = []
    for name in found.files.ending(".txt"):
        if match := re.fullmatch(r"(.*/)?imagesets/(?:main/)?([^/]+)\.txt", name, re.IGNORECASE):
            part = part_named(match[2])
            if part or match[2].lower() == "trainval":
                listings.append((part, match[1] or "", name))
    lists: _Lists = {}
    # Later lists win, so an image in both trainval and val, or in train and test, is held out.
    for part, folder, name in sorted(listings, key=lambda listing: _PART_ORDER.index(listing[0])):
        for line in filter(None, map(tidy, read_text(found.files.root / name).splitlines())):
            entry = line.replace("\\", "/")
            stem = stem_of(entry) if is_image_name(entry) else entry.rpartition("/")[2]
            lists.setdefault(folder, {})[stem] = part or "train"
    return lists
