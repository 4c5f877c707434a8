"""From what a user gives `predict` to the images behind it."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path

import numpy as np
from PIL import Image

from cropsweep.datasets.samples import Sample
from cropsweep.errors import InputError
from cropsweep.images import UnreadableImage, is_image_name, is_junk, list_files
from cropsweep.inference.in_memory import as_source
from cropsweep.inference.predictions import Source
from cropsweep.job import Data
from cropsweep.storage import Location

OneImage = str | os.PathLike[str] | Image.Image | np.ndarray | bytes
Images = OneImage | Iterable[OneImage]

_PATHS = (str, os.PathLike, Location)
_TABLES = (".csv", ".tsv", ".xlsx", ".txt", ".xls", ".ods", ".numbers")
_REMEDY = "Give image files, folders of images, or a table that names them."


@dataclass(frozen=True, slots=True)
class Item:
    """One image to predict. It has a `problem` in place of a source if it cannot be had."""

    name: str  # as the user would write it
    source: Source | None = None
    problem: str | None = None
    group: str | None = None
    unpacked: Location | None = None  # for an image in a zip: where unpacking that beside itself puts it
    # For a grader.
    thermal: Location | None = None
    air_temperature: float | None = None

    @property
    def place(self) -> Location | None:
        """Where outputs say that the image is, which is never in the cache."""
        return self.unpacked or (self.source if isinstance(self.source, Location) else None)


@dataclass(frozen=True)
class Reading:
    """How to read the inputs."""

    trained_on: Data  # a new table is likely to have the columns of the training table
    group: str | None = None
    image_column: str | None = None
    needs: frozenset[str] = frozenset({"photo"})


def find_items(given: Images, reading: Reading) -> Iterator[Item]:
    """A list's paths are all checked before the first item is given. A generator is read as needed."""
    one = isinstance(given, str | os.PathLike | Image.Image | bytes)
    if one or (isinstance(given, np.ndarray) and given.ndim < 4 and given.dtype.kind not in "OU"):
        given = [given]  # type: ignore[list-item]
    if not isinstance(given, Iterable):
        raise InputError(f"A {type(given).__name__} is not an image. {_REMEDY}")
    paths = (
        [str(entry) for entry in given if isinstance(entry, _PATHS)] if isinstance(given, Sequence) else []
    )
    # `photos/*` may also match notes, or a table that names the same photos.
    photos = {Location.of(path) for path in paths if is_image_name(path)}

    def items_of(entry: object, number: int) -> Iterable[Item]:
        if not (photos and isinstance(entry, _PATHS) and _is_table_or_zip(str(entry))):
            return _items_of(entry, number, reading)
        try:
            named = _at_path(str(entry), reading)
            return [item for item in named if item.thermal or item.source not in photos]
        except InputError as error:
            return [Item(str(entry), problem=str(error).rstrip("."), group=reading.group and "")]

    found = (items_of(entry, number) for number, entry in enumerate(given, 1))
    return chain.from_iterable(list(found) if isinstance(given, Sequence) else found)


def with_groups(items: list[Item], samples: list[Sample], group: str | None) -> list[Item]:
    """Groups are found as `data.group` finds them, and named as their first image spells them."""
    if group is None:
        return items

    from cropsweep.datasets.groups import declared_groups, value_key
    from cropsweep.datasets.readers.names import plain

    usable = [sample for item, sample in zip(items, samples, strict=True) if not item.problem]
    try:
        keys = iter(declared_groups(usable, group))
    except InputError as error:
        raise InputError(str(error).replace("data.group", "The group", 1)) from error
    columns = [name for sample in usable[:1] for name in sample.metadata if plain(name) == plain(group)]
    spelt = {value_key(s.metadata[name]): s.metadata[name] for s in reversed(usable) for name in columns}
    names = ("" if item.problem else next(keys) or "" for item in items)
    return [replace(item, group=spelt.get(name, name)) for item, name in zip(items, names, strict=True)]


def _is_table_or_zip(path: str) -> bool:
    return path.lower().endswith((*_TABLES, ".zip")) and Location.of(path).is_file()


def _items_of(entry: object, number: int, reading: Reading) -> Iterable[Item]:
    if isinstance(entry, _PATHS):
        return _at_path(str(entry), reading)
    if reading.group is not None:
        raise InputError("Images in memory have no path or column to take a group from. Give their files.")
    return _in_memory(entry, getattr(entry, "filename", None) or f"image {number}")


def _in_memory(image: object, name: str) -> Iterator[Item]:
    try:
        item = Item(name, as_source(image))
    except UnreadableImage as error:
        item = Item(name, problem=error.reason)
    yield item


def _at_path(text: str, reading: Reading) -> list[Item]:
    place, unpacked = Location.of(text), None
    if not place.is_file():
        names = _listed(text, place)
    elif text.lower().endswith(_TABLES):
        from cropsweep.inference.listed_images import read_table

        return read_table(place, reading)
    elif text.lower().endswith(".zip"):
        from cropsweep.datasets.sources import local_source

        place, unpacked = Location.of(local_source(text)), place.parent / place.path.stem
        names = _listed(text, place)
    else:
        return with_groups([Item(text, place)], [Sample(text.replace(os.sep, "/"), Path())], reading.group)
    items = [
        Item(f"{text.rstrip('/')}/{name}", place / name, unpacked=unpacked and unpacked / name)
        for name in names
    ]
    return with_groups(items, [Sample(name, Path()) for name in names if reading.group], reading.group)


def _listed(text: str, folder: Location) -> list[str]:
    if folder.is_remote:
        names = [entry.path for entry in folder.files() if not any(map(is_junk, entry.path.split("/")))]
    elif folder.path.is_dir():
        names = list_files(folder.path)
    else:
        raise InputError(f"{text} does not exist. {_REMEDY}")
    if not (names := list(filter(is_image_name, names))):
        raise InputError(f"{text} holds no images. {_REMEDY}")
    return names
