"""The files that `predict` writes, each filled as the predictions come."""

from __future__ import annotations

import io
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from itertools import takewhile

from cropsweep.datasets.parallel import map_in_threads
from cropsweep.errors import InputError
from cropsweep.inference.annotations import coco_file, write_labelme
from cropsweep.inference.inputs import Item
from cropsweep.inference.predictions import GroupTotals, Prediction
from cropsweep.inference.predictor import finds_objects
from cropsweep.inference.writer import CsvRows, check_free, is_replaceable, write_bytes, writing_text
from cropsweep.storage import Location


@dataclass
class Written:
    """What `cropsweep.predict` did."""

    variant: str
    places: list[str]  # the files and folders written
    images: int = 0
    skipped: dict[str, str] = field(default_factory=dict)  # each unreadable image, with the cause
    kept: list[str] = field(default_factory=list)  # images whose Labelme file or picture the user has changed


@dataclass(frozen=True)
class Outputs:
    task: str
    grouped: bool
    table: Location | None = None  # None is standard output
    coco: Location | None = None
    labelme: Location | None = None
    pictures: Location | None = None

    @property
    def counts(self) -> Location | None:
        return self._beside_table("counts") if finds_objects(self.task) else None

    @property
    def groups(self) -> Location | None:
        return self._beside_table("groups") if self.grouped else None

    @property
    def files(self) -> list[Location]:
        return [file for file in (self.table, self.counts, self.groups, self.coco) if file]

    def check(self, inputs: Sequence[Location], overwrite: bool) -> None:
        if self.coco and not self.coco.name.lower().endswith(".json"):
            raise InputError(f"--coco {self.coco} is not a JSON file's name. Give one such as found.json.")
        if (self.coco or self.labelme) and not finds_objects(self.task):
            raise InputError(f"COCO and Labelme files hold objects, and this model's task is {self.task}.")
        if self.pictures and self.task == "grade":
            raise InputError("A grader draws no pictures. Leave out --pictures.")
        if both := set(self.files) & set(inputs):
            raise InputError(f"{both.pop()} is an input, which is only read. Write to another file.")
        for folder in filter(None, [self.labelme, self.pictures]):
            if folder.is_file():
                raise InputError(f"{folder} is a file. Give a folder.")
        for given in inputs:
            if self.pictures and self.pictures.is_inside(given):
                raise InputError(
                    f"Pictures inside {given} would be taken for photos. Choose a folder outside it."
                )
            if self.labelme and self.labelme != given and self.labelme.is_inside(given):
                raise InputError(
                    f"--labelme would copy {given} into itself. Give that folder, or one outside it."
                )
        check_free(self.files, overwrite)

    def write(
        self,
        predictions: Iterable[Prediction],
        items: Sequence[Item],
        classes: list[str],
        written: Written,
        warn: Callable[[str], object],
    ) -> None:
        """A file appears once it is whole. Nothing appears if no image can be read."""
        totals, own_files = GroupTotals(), _OwnFiles(self, items)
        with ExitStack() as files:

            def rows_to(place: Location | None) -> CsvRows:
                return CsvRows(files.enter_context(writing_text(place)) if place else sys.stdout)

            # Standard output holds one table: that of the groups, if there are any.
            table = rows_to(self.table) if self.table or not self.grouped else None
            counts = self.counts and rows_to(self.counts)
            add_to_coco = self.coco and files.enter_context(coco_file(self.coco, classes))
            for item, (found, whole) in zip(items, own_files.write(predictions), strict=True):
                if found.problem:
                    written.skipped[found.image] = found.problem
                    warn(f"Skipped {found.image}: {found.problem}.")
                    continue
                written.images += 1
                if not whole:
                    written.kept.append(found.image)
                totals.add(found)
                if table:
                    table.add(found.rows())
                if counts:
                    counts.add([found.identity() | found.amounts()])
                if add_to_coco and item.place:
                    add_to_coco(found, item.place)
            if not written.images:
                what = "graded" if self.task == "grade" else "read as an image"
                image, cause = next(iter(written.skipped.items()))
                raise InputError(f"None of the {len(items):,} file(s) could be {what}. {image}: {cause}.")
            if self.grouped:
                rows_to(self.groups).add(totals.table())

    def _beside_table(self, name: str) -> Location | None:
        return self.table and Location(f"{self.table.uri[: -len('.csv')]}-{name}.csv")


class _OwnFiles:
    """Each image's picture and Labelme file, in folders that mirror those of the images."""

    def __init__(self, outputs: Outputs, items: Sequence[Item]) -> None:
        self._labelme, self._pictures, self._items = outputs.labelme, outputs.pictures, items
        folders = {tuple(_steps(item.place)[:-1]) for item in items if item.place}
        levels = zip(*folders, strict=False)
        self._shared = len(list(takewhile(lambda names: len(set(names)) == 1, levels)))
        self._taken: set[str] = set()

    def write(self, predictions: Iterable[Prediction]) -> Iterator[tuple[Prediction, bool]]:
        """Each prediction, and whether all was written, with no file of the user's in the way."""
        if not (self._labelme or self._pictures):
            return ((found, True) for found in predictions)
        places = [self._labelme, self._pictures, *(item.place for item in self._items)]
        named = map(self._with_stems, predictions, self._items)
        return map_in_threads(
            lambda one: _write_own(*one), named, remote=any(place and place.is_remote for place in places)
        )

    def _with_stems(
        self, found: Prediction, item: Item
    ) -> tuple[Prediction, Location | None, Location | None]:
        if found.problem or not item.place:
            return found, None, None
        stem = name = os.path.splitext("/".join(_steps(item.place)[self._shared :]))[0]  # noqa: PTH122
        repeat = 1
        while name.casefold() in self._taken:  # a.jpg and a.png
            repeat += 1
            name = f"{stem}-{repeat}"
        self._taken.add(name.casefold())
        labelme = self._labelme and self._labelme / name
        if self._labelme and not item.unpacked and item.place.is_inside(self._labelme):
            labelme = item.place.parent / name.rpartition("/")[2]
        return found, labelme, self._pictures and self._pictures / name


def _write_own(
    found: Prediction, labelme: Location | None, picture: Location | None
) -> tuple[Prediction, bool]:
    wrote_labelme = not labelme or write_labelme(found, labelme)
    wrote_picture = not picture or _write_picture(found, Location(f"{picture}.predicted.jpg"))
    return found, wrote_labelme and wrote_picture


def _write_picture(found: Prediction, file: Location) -> bool:
    if free := is_replaceable(file):
        content = io.BytesIO()
        found.picture().save(content, "JPEG", quality=90)
        write_bytes(file, content.getvalue())
    return free


def _steps(file: Location) -> list[str]:
    """Without a drive's colon, or the `..` that a key on S3 may hold."""
    return [step.rstrip(":") for step in file.uri.replace("\\", "/").split("/") if step.strip(".")]
