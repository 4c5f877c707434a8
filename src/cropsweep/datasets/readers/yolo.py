"""YOLO: a text file per image, with the class names in data.yaml or classes.txt."""

from __future__ import annotations

import os
import posixpath
import re
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from cropsweep.datasets.readers.canvas import Canvas, Drawing, as_points, place
from cropsweep.datasets.readers.collect import Collector
from cropsweep.datasets.readers.files import SourceFiles, read_bytes, read_text, stem_of
from cropsweep.datasets.readers.names import part_in_path, part_named, tidy
from cropsweep.datasets.samples import Part, Sample, SampleTable
from cropsweep.errors import InputError
from cropsweep.images import is_image_name, list_files
from cropsweep.job import Data

_NAME_FILES = ("classes.txt", "classes.names", "obj.names", "_darknet.labels")
_NAMES_KEY = re.compile(rb"""\bnames["']?\s*:""")
_LABEL_LINE = re.compile(rb"(\xef\xbb\xbf)?\s*[\d.]+([ \t]+[-+\d.eE]+){4}")
# Exporters let shapes overhang a little. Far beyond that, the numbers are pixels.
_LARGEST_FRACTION = 2

_Classes = dict[int, str]
_Listed = list[tuple[str, Part | None]]


def read(files: SourceFiles, data: Data) -> SampleTable | None:
    settings_file = _settings_file(files, data)
    if not settings_file and (files.given or not _has_label_files(files)):
        return None
    found = Collector(files, "YOLO")
    settings = _read_settings(files.root / settings_file) if settings_file else {}
    listed = _listed_images(found, settings_file, settings) if settings_file else []
    labels = _LabelFiles(files)
    declared = _declared_classes(files.root / settings_file, settings) if settings_file else None

    pairs = [(image, part, labels.of(image)) for image, part in listed or _all_images(files)]
    labelled_folders = {posixpath.dirname(image) for image, _, label_file in pairs if label_file}
    unlabelled_folders = set()
    for image, part, label_file in pairs:
        sample = Sample(image, files.path_of(image), part=part)
        folder = posixpath.dirname(image)
        if label_file:
            with found.reading(label_file):
                classes = declared or labels.classes_for(label_file)
                drawings = _drawings(read_text(files.root / label_file), classes, "kpt_shape" in settings)
                sample.shapes = place(found, image, Canvas(1, 1), drawings)
                found.add(sample)
        elif folder in labelled_folders:
            found.note(image, "no label file", "As is usual in YOLO, it counts as showing no objects.")
            found.add(sample)
        elif folder not in unlabelled_folders:
            unlabelled_folders.add(folder)
            found.lose(folder or ".", "no label", "No image in this folder has a .txt label file.")
    for label_file in labels.without_image({label_file for _, _, label_file in pairs if label_file}):
        found.lose(label_file, "missing image", "No image has this label file's name.")
    return found.table()


def _settings_file(files: SourceFiles, data: Data) -> str | None:
    names = [
        name for name in files.ending(".yaml", ".yml") if _NAMES_KEY.search(read_bytes(files.root / name))
    ]
    if len(names) > 1:
        usual = [name for name in names if stem_of(name) == "data"]
        if len(usual) != 1:
            raise InputError(f"{data.source} holds several YOLO files ({', '.join(names[:8])}). Give one.")
        return usual[0]
    return names[0] if names else None


def _has_label_files(files: SourceFiles) -> bool:
    texts = (name for name in files.ending(".txt") if files.images_named_like(name))
    return any(_LABEL_LINE.match(read_bytes(files.root / name)) for name in texts)


def _read_settings(path: Path) -> dict[str, Any]:
    try:
        # The base loader keeps every value as text, so classes called `no` or `01` keep their names.
        settings = yaml.load(read_text(path), yaml.BaseLoader)
    except yaml.YAMLError as error:
        raise InputError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from error
    if not isinstance(settings, dict):
        raise InputError(f"{path} is not a YOLO dataset file. It needs `train` and `names` at its top level.")
    return settings


def _declared_classes(path: Path, settings: dict[str, Any]) -> _Classes:
    names = settings.get("names")
    if isinstance(names, list):
        names = {str(index): name for index, name in enumerate(names)}
    if not (
        names
        and isinstance(names, dict)
        and all(key.isdecimal() and isinstance(name, str) for key, name in names.items())
    ):
        raise InputError(f"{path}: `names` must be a list of classes, or a map from numbers to classes.")
    return {int(key): name for key, name in names.items()}


def _all_images(files: SourceFiles) -> _Listed:
    return [(image, part_in_path(image)) for image in files.images]


def _listed_images(found: Collector, settings_file: str, settings: dict[str, Any]) -> _Listed:
    """The images under the train, val and test entries, each a folder, a list file or several."""
    files = found.files
    images: dict[Part, list[str]] = defaultdict(list)
    for key, value in settings.items():
        if not (part := part_named(key)):
            continue
        for entry in value if isinstance(value, list) else [value]:
            if str(entry).lower() in ("", "null", "~", "none"):
                continue
            if path := _resolve(
                (files.root / settings_file).parent, str(settings.get("path", "")), str(entry)
            ):
                images[part] += _images_at(found, path)
            elif part == "train":
                raise InputError(
                    f"{files.root / settings_file}: `{key}: {entry}` was not found. "
                    "Give the folder relative to that file."
                )
            else:
                found.note(settings_file, "missing folder", f"`{key}: {entry}` was not found.")
    for held_out in [part for part in images if part != "train" and images[part] == images.get("train")]:
        found.note(settings_file, "part not used", f"`{held_out}` names the training images again.")
        del images[held_out]
    if "test" in images and images["test"] == images.get("val"):
        found.note(settings_file, "part not used", "`val` names the test images again.")
        del images["val"]
    return [(image, part) for part, names in images.items() for image in names]


def _resolve(home: Path, base: str, entry: str) -> Path | None:
    """Entries are often written for another place: Roboflow's start with ../, others with /content/."""
    base, entry = base.replace("\\", "/"), entry.replace("\\", "/")
    steps = [step for step in entry.split("/") if step not in ("", ".", "..")]
    guesses = [home / base / entry] if base else []
    guesses += [home.joinpath(*steps), home / entry]
    for index, dropped in enumerate(steps[:-1]):
        if part_named(dropped):  # without it, valid/images would become the images of every part
            break
        guesses.append(home.joinpath(*steps[index + 1 :]))
    return next((guess for guess in guesses if os.path.exists(guess)), None)  # noqa: PTH110 (never raises)


def _images_at(found: Collector, path: Path) -> list[str]:
    name = found.files.name_of(path)
    if path.is_dir():
        return [posixpath.normpath(f"{name}/{file}") for file in list_files(path) if is_image_name(file)]
    lines = filter(None, map(tidy, read_text(path).splitlines()))
    return list(
        filter(None, (found.only_match(found.files.find_images(line, name), line, name) for line in lines))
    )


class _LabelFiles:
    """Pairs images with label files, and label files with the nearest list of class names."""

    def __init__(self, files: SourceFiles) -> None:
        self.files = files
        self.texts = [name for name in files.names if name.lower().endswith(".txt")]
        self.matches = {name: files.images_named_like(name) for name in self.texts}
        self.by_image = {image: name for name, images in self.matches.items() for image in images[:1]}
        self.name_files = [name for name in files.names if posixpath.basename(name).lower() in _NAME_FILES]
        self.classes_by_folder: dict[str, _Classes | None] = {}

    def of(self, image: str) -> str | None:
        beside = posixpath.splitext(image)[0] + ".txt"
        in_labels = "/labels/".join(f"/{beside}".rsplit("/images/", 1))[1:]
        for name in (in_labels, beside):
            if name in self.matches or (name.startswith("..") and (self.files.root / name).is_file()):
                return name
        name = self.by_image.get(image, "")
        return name if len(self.matches.get(name, ())) == 1 else None

    def without_image(self, used: set[str]) -> list[str]:
        folders = set(map(posixpath.dirname, used))
        return [
            name
            for name in self.texts
            if name not in used
            and not self.matches[name]
            and posixpath.dirname(name) in folders
            and _LABEL_LINE.match(read_bytes(self.files.root / name))
        ]

    def classes_for(self, label_file: str) -> _Classes | None:
        """LabelImg writes a list into each folder, and their orders can differ."""
        folder = posixpath.dirname(label_file)
        if self.name_files and folder not in self.classes_by_folder:

            def nearness(name: str) -> tuple[int, int]:
                return len(posixpath.commonpath([folder, posixpath.dirname(name)])), -name.count("/")

            lines = read_text(self.files.root / max(self.name_files, key=nearness)).rstrip().splitlines()
            self.classes_by_folder[folder] = dict(enumerate(lines))
        return self.classes_by_folder.get(folder)


def _drawings(text: str, classes: _Classes | None, has_keypoints: bool) -> list[Drawing]:
    drawings = []
    for number, line in enumerate(text.splitlines(), 1):
        if not line.strip():
            continue
        try:
            drawings.append(_drawing(line.split(), classes, has_keypoints))
        except ValueError as error:
            raise InputError(f"Line {number}: {error}. Correct it, or export the labels again.") from error
    return drawings


def _drawing(fields: list[str], classes: _Classes | None, has_keypoints: bool) -> Drawing:
    index, *values = map(float, fields)
    if not index.is_integer() or index < 0 or (classes and int(index) not in classes):
        raise ValueError(f"class {fields[0]} is not among the class names")
    label = classes[int(index)] if classes else str(int(index))
    if len(values) < 4:
        raise ValueError("a class needs at least four numbers after it")
    # An odd number at the end is a confidence, left by labelling with a model.
    points = as_points(values[: 4 if has_keypoints else len(values) // 2 * 2])
    if np.abs(points).max() > _LARGEST_FRACTION:
        raise ValueError("coordinates must be fractions of the image's size, not pixels")
    if len(points) > 2:
        return Drawing(label, polygons=[points])
    centre, size = points
    return Drawing(label, corners=np.array([centre - size / 2, centre + size / 2]))
