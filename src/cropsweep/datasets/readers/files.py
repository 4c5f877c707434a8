"""The files of a source, and finding the image that a label file means."""

from __future__ import annotations

import json
import os
import posixpath
from collections import defaultdict
from functools import cached_property
from itertools import takewhile
from pathlib import Path
from typing import Any

from cropsweep.datasets.images import is_image_name, list_files
from cropsweep.datasets.readers.names import part_in_path, tidy
from cropsweep.datasets.sources import dataset_folder
from cropsweep.errors import InputError
from cropsweep.storage import Location


class SourceFiles:
    """Names are relative to `root`, with forward slashes. The folder is listed only when needed."""

    def __init__(self, path: Path) -> None:
        self.root = path if path.is_dir() else dataset_folder(Location(str(path))).path
        # The label file, where the user gave one in place of a folder.
        self.given = None if path.is_dir() else path.relative_to(self.root).as_posix()

    @cached_property
    def names(self) -> list[str]:
        return list_files(self.root)

    @cached_property
    def images(self) -> list[str]:
        return [name for name in self.names if is_image_name(name)]

    def ending(self, *suffixes: str) -> list[str]:
        """The label files to consider: the one given, or else all that have one of these suffixes."""
        names = [self.given] if self.given else self.names
        return [name for name in names if name.lower().endswith(suffixes)]

    def path_of(self, name: str) -> Path:
        return Path(os.path.normpath(self.root / name))

    def name_of(self, path: Path) -> str:
        return os.path.relpath(path, self.root).replace(os.sep, "/")

    def images_named_like(self, label_file: str) -> list[str]:
        """The best matches for a label file that shares its image's name, as `a.xml` does with `a.jpg`."""
        return self.find_images(stem_of(label_file), label_file)

    def find_images(self, written: str, label_file: str = "", near: str = "") -> list[str]:
        """The images that best match a name in a label file: one, unless it is missing or ambiguous.

        The name may have backslashes, folders from another computer, another case or no suffix.
        Equal matches are told apart by the folders they share with the label file, or with `near`.
        """
        written = written.replace("\\", "/")
        exact = posixpath.normpath(posixpath.join(posixpath.dirname(label_file), written))
        if is_image_name(exact) and os.path.isfile(self.root / exact):  # noqa: PTH113 (never raises)
            return [self.name_of(self.root / exact)]
        *folders, name = _key(written).split("/")
        candidates = self._by_name.get(name) or self._by_stem.get(name)
        if not candidates and is_image_name(name):
            candidates = self._by_stem.get(stem_of(name))
        if not candidates:
            return []
        named = [step for step in folders if step not in ("", ".", "..")]
        nearby = set(_key(near or label_file).split("/")[:-1])
        beside = _key(label_file).split("/")[:-1]
        part = part_in_path(label_file)
        ranks = {}
        for image in candidates:
            actual = _key(image).split("/")[:-1]
            shared = len(list(takewhile(bool, map(str.__eq__, reversed(named), reversed(actual)))))
            # rust/1.jpg is missing, not healthy/1.jpg: a folder that exists here is not a stale one.
            if shared < len(named) and named[-1 - shared] in self._folders:
                continue
            # Nor does a label in train/ belong to test/1.jpg.
            if not shared and part and part_in_path(image) not in (None, part):
                continue
            ranks[image] = (shared, len(nearby.intersection(actual)), actual == beside)
        best = max(ranks.values(), default=None)
        return [image for image, rank in ranks.items() if rank == best]

    @cached_property
    def _folders(self) -> set[str]:
        folders = {posixpath.dirname(image) for image in self.images}
        return {step for folder in folders for step in _key(folder).split("/")}

    @cached_property
    def _by_name(self) -> dict[str, list[str]]:
        index = defaultdict(list)
        for image in self.images:
            index[_key(posixpath.basename(image))].append(image)
        return index

    @cached_property
    def _by_stem(self) -> dict[str, list[str]]:
        index = defaultdict(list)
        for name, images in self._by_name.items():
            index[stem_of(name)] += images
        return index


def _key(name: str) -> str:
    return tidy(name).casefold()


def stem_of(name: str) -> str:
    return posixpath.splitext(posixpath.basename(name))[0]


def read_bytes(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}. Check its permissions.") from error


def read_text(path: Path) -> str:
    try:
        return read_bytes(path).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8 (in Excel: 'CSV UTF-8').") from error


def read_json(path: Path) -> Any:
    try:
        return json.loads(read_text(path))
    except (json.JSONDecodeError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON: {error}. Export it again.") from error
