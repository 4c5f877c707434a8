"""The files of a source, and finding the image that a label file means."""

from __future__ import annotations

import json
import os
import posixpath
import re
from collections import defaultdict
from functools import cached_property
from itertools import product, takewhile
from pathlib import Path
from typing import Any

from cropsweep.datasets.readers.names import part_in_path, tidy
from cropsweep.datasets.sources import dataset_folder
from cropsweep.errors import InputError
from cropsweep.images import is_image_name, list_files
from cropsweep.storage import Location

_MASK_FOLDER = re.compile(r"(.*[_ -])?masks?|segmentation(class|object).*")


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
        return self._search(stem_of(label_file), label_file)

    def images_labelled_by(self, label_file: str, stated: str) -> list[str]:
        """For a format with a file per image. Pairs get renamed, so the name `stated` inside comes second."""
        stated = stated.replace("\\", "/")
        if namesakes := self.images_named_like(label_file):
            agreeing = [
                image for image in namesakes if posixpath.basename(image) == posixpath.basename(stated)
            ]
            return agreeing or namesakes
        others = self._stems_by_suffix.get(posixpath.splitext(label_file)[1], ())
        return [] if stem_of(stated) in others else self.find_images(stated, label_file)

    def find_images(self, written: str, label_file: str = "", near: str = "") -> list[str]:
        """The images that best match a name in a label file: one, unless it is missing or ambiguous.

        The name may have backslashes, folders from another computer, another case or no suffix.
        Equal matches are told apart by the folders they share with the label file, or with `near`.
        """
        written = written.replace("\\", "/")
        exact = posixpath.normpath(posixpath.join(posixpath.dirname(label_file), written))
        if is_image_name(exact) and os.path.isfile(self.root / exact):  # noqa: PTH113 (never raises)
            return [
                self.name_of(self.root / exact) if exact.startswith(("..", "/")) or ":" in exact else exact
            ]
        return self._search(written, label_file, near)

    def _search(self, written: str, label_file: str, near: str = "") -> list[str]:
        name = _key(posixpath.basename(written))
        beside, nearby = _folders_of(label_file), _folders_of(near or label_file)
        named = _folders_of(written) or beside[-1:]
        keys = [name, stem_of(name)] if is_image_name(name) else [name]
        key = next((key for key in keys if (key, None) in self._index), "")
        # Looking in one folder first keeps this quick where every plant's folder has an rgb.jpg.
        candidates = self._index.get((key, (named or nearby or [""])[-1])) or self._index.get((key, None), [])
        own_part, near_part = part_in_path(label_file), part_in_path(near or label_file)
        ranks = {}
        for image in candidates:
            actual, part = _folders_of(image), part_in_path(image)
            shared = len(list(takewhile(bool, map(str.__eq__, reversed(named), reversed(actual)))))
            differing = named[-1 - shared] if shared < len(named) else None
            # rust/1.jpg is missing, not healthy/1.jpg: a folder that exists here is not a stale one.
            if differing in self._folders and differing not in actual:
                continue
            # Nor does a label in train/ belong to test/1.jpg, or to its own mask.
            if own_part and part not in (None, own_part, part_in_path(written)):
                continue
            if not shared and any(map(_MASK_FOLDER.fullmatch, actual)):
                continue
            ranks[image] = (
                shared,
                not near and actual == beside,
                part is not None and part == near_part,
                len(set(nearby) & set(actual)),
            )
        best = max(ranks.values(), default=None)
        return [image for image, rank in ranks.items() if rank == best]

    @cached_property
    def _folders(self) -> set[str]:
        return {folder for image in self.images for folder in _folders_of(image)}

    @cached_property
    def _index(self) -> dict[tuple[str, str | None], list[str]]:
        """Images by name and by stem: in any folder (None), and in a folder of a given name."""
        index = defaultdict(list)
        for image in self.images:
            *_, folder, name = _key(f"/{image}").split("/")
            for key in product((name, stem_of(name)), (None, folder)):
                index[key].append(image)
        return dict(index)

    @cached_property
    def _stems_by_suffix(self) -> dict[str, set[str]]:
        stems = defaultdict(set)
        for name in self.names:
            stems[posixpath.splitext(name)[1]].add(stem_of(name))
        return stems


def _folders_of(name: str) -> list[str]:
    return [step for step in _key(name).split("/")[:-1] if step not in ("", ".", "..")]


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
