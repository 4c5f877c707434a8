"""Label tables whose rows also name a thermal image, an air temperature or a file of outlines."""

from __future__ import annotations

import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from PIL import Image

from cropsweep.datasets.readers import coco, label_table, labelme
from cropsweep.datasets.readers.collect import Collector
from cropsweep.datasets.readers.files import SourceFiles
from cropsweep.datasets.readers.names import tidy
from cropsweep.datasets.samples import Sample, SampleTable
from cropsweep.datasets.scan import stamp_of
from cropsweep.datasets.sources import local_source
from cropsweep.datasets.thermal import REVISION, measure_all, picture_of
from cropsweep.errors import InputError
from cropsweep.images import is_image_name
from cropsweep.job import Canopy, Data
from cropsweep.sensors.thermal import check_air
from cropsweep.storage import cache_folder, whole_file

_AIR = re.compile(r"([-+]?\d+(?:[.,]\d+)?)\s*(?:[°º]?\s*[Cc]?|℃)")


def read(data: Data) -> SampleTable:
    """The table's classes are the grades, so it is audited and split as any table of classes is."""
    if not data.is_paired:
        raise InputError(
            "The task grade needs data.thermal, data.annotations or both: each a column of the label table, "
            "or a template such as 'thermal/{id}.jpg'."
        )
    photoless = bool(data.thermal) and data.image == data.thermal
    files = (_ThermalFiles if photoless else _PairedFiles)(local_source(data.source))
    # As a template, the image's column stays among the metadata, where other templates can use it.
    image = data.image and (data.image if "{" in data.image else f"{{{data.image}}}")
    table = label_table.read(files, data.model_copy(update={"image": image}))
    if table is None:
        raise InputError(f"{data.source} has no label table. Give the table with the grades as data.source.")
    found = Collector(files, table.format)
    found.samples, found.problems = {sample.image: sample for sample in table.samples}, table.problems
    if data.thermal and data.air_temperature:
        _add_air(found, _cells("air_temperature", data, table))
    if data.thermal:
        _add_thermal(found, files, _cells("thermal", data, table), data.canopy or Canopy())
    for sample in found.samples.values():
        sample.annotated = False
    if annotations := data.annotations:
        is_one_file = annotations.lower().endswith(".json") and "{" not in annotations
        _add_shapes(
            found, files, (lambda _: annotations) if is_one_file else _cells("annotations", data, table), data
        )
    graded = found.table()
    grades = {sample.label for sample in graded.samples}
    return replace(graded, classes=[name for name in graded.classes if name in grades])


class _PairedFiles(SourceFiles):
    """Shows the readers of shapes only the files that the table names, each with its row's photo."""

    photos: dict[str, str] | None = None  # by annotation file

    def ending(self, *suffixes: str) -> list[str]:
        return super().ending(*suffixes) if self.photos is None else list(self.photos)

    def images_named_like(self, label_file: str) -> list[str]:
        return [self.photos[label_file]] if self.photos else []

    def find(self, written: str) -> list[str]:
        """Unlike an image's name, this may only gain or lose folders: day1/a.csv is never day2/a.csv."""
        written = posixpath.normpath(written.replace("\\", "/"))
        exact = self.path_of(posixpath.join(posixpath.dirname(self.given or ""), written))
        with suppress(OSError):  # a name that is too long
            if exact.is_file():
                return [self.name_of(exact)]
        (wanted, *shorter), (whole, by_tail) = _tails(written), self._indexes
        return [*by_tail.get(wanted, []), *(name for tail in shorter for name in whole.get(tail, []))]

    @cached_property
    def _indexes(self) -> tuple[dict[str, list[str]], dict[str, list[str]]]:
        """By whole path and by each of its tails, since every plant's folder may have a thermal.csv."""
        whole, by_tail = defaultdict(list), defaultdict(list)
        for name in self.names:
            tails = _tails(name)
            whole[tails[0]].append(name)
            for tail in tails:
                by_tail[tail].append(name)
        return whole, by_tail


def _tails(path: str) -> list[str]:
    """a/b.csv, then b.csv."""
    steps = tidy(path).casefold().split("/")
    return ["/".join(steps[start:]) for start in range(len(steps))]


class _ThermalFiles(_PairedFiles):
    """For a study without photos, where the thermal files are the table's images."""

    def find_images(self, written: str, label_file: str = "", near: str = "") -> list[str]:
        return self.find(written)


def _cells(key: str, data: Data, table: SampleTable) -> Callable[[Sample], str]:
    def row_of(sample: Sample) -> dict[str, str]:
        return {"image": sample.image, data.label or "label": sample.label or ""} | sample.metadata

    try:
        cell_of = label_table.cell_reader(getattr(data, key), list(row_of(table.samples[0])))
    except InputError as error:
        raise InputError(f"data.{key}: {error}") from error
    return lambda sample: cell_of(defaultdict(str, row_of(sample)))


def _drop(found: Collector, sample: Sample, problem: str, detail: str) -> None:
    del found.samples[sample.image]
    found.lose(sample.image, problem, detail)


def parse_air(cell: str) -> float:
    if not (match := _AIR.fullmatch(cell.replace("\u2212", "-").strip())):
        raise InputError(f"'{cell}' is not an air temperature. Give a number, in °C.")
    check_air(air := float(match[1].replace(",", ".")))
    return air


def _add_air(found: Collector, cell_of: Callable[[Sample], str]) -> None:
    for sample in list(found.samples.values()):
        try:
            sample.air_temperature = parse_air(cell_of(sample))
        except InputError as error:
            _drop(found, sample, "no air temperature", str(error))


def _add_thermal(
    found: Collector, files: _PairedFiles, cell_of: Callable[[Sample], str], canopy: Canopy
) -> None:
    paths = []
    for sample in list(found.samples.values()):
        if len(matches := files.find(written := cell_of(sample))) == 1:
            sample.thermal = files.path_of(matches[0])
            paths.append(sample.thermal)
        else:
            detail = f"could be {matches[0]} or {matches[1]}" if matches else "is not there"
            _drop(found, sample, "no thermal image", f"'{written}' {detail}.")
    readings = measure_all(paths, canopy)
    usual = max(sides := Counter(r.side for r in readings if r.side), key=sides.__getitem__, default=None)
    for sample, reading in zip(list(found.samples.values()), readings, strict=True):
        if reading.problem:
            _drop(found, sample, "unreadable thermal image", reading.problem.replace(f"{files.root}/", ""))
            continue
        sample.thermal_digest = reading.digest
        if not reading.side:
            detail = "All of its thermal image counts as canopy. If not all is, set data.canopy.threshold."
            found.note(sample.image, "one thermal peak", detail)
        elif reading.side != usual:
            detail = (
                f"Its canopy seems {reading.side} than the background, unlike most. See data.canopy.side."
            )
            found.note(sample.image, "canopy on the other side", detail)
        if isinstance(files, _ThermalFiles):
            sample.path = _stand_in(sample.path, canopy)


def _stand_in(thermal: Path, canopy: Canopy) -> Path:
    path = cache_folder("embedded") / f"{stamp_of(thermal)}-{REVISION}.png"
    if not path.exists():
        with whole_file(path) as scratch:
            Image.fromarray(picture_of(thermal, canopy)).save(scratch, "PNG")
    return path


def _add_shapes(found: Collector, files: _PairedFiles, cell_of: Callable[[Sample], str], data: Data) -> None:
    """A row without annotations stays: its photo is graded, and does not train or score the segmenter."""
    files.photos, named = {}, {}
    for sample in found.samples.values():
        written = cell_of(sample)
        if is_image_name(written):
            written = f"{posixpath.splitext(written)[0]}.json"
        if len(matches := files.find(written)) == 1:
            files.photos[matches[0]] = sample.image
        if written:
            named[sample.image] = written
    given, files.given = files.given, "annotations"  # so that no reader looks for more labelled images
    outlined = labelme.read(files, data) or coco.read(files, data)
    if outlined is None or outlined.task != "segment":
        example = f" '{next(iter(named.values()))}' is not there." if named and not files.photos else ""
        raise InputError(
            f"data.annotations ({data.annotations}) names no Labelme or COCO file with outlines.{example} "
            f"Give paths that start from the folder of {given or 'the table'}."
        )
    for other in outlined.samples:
        if paired := found.samples.get(other.image):
            paired.shapes, paired.annotated = other.shapes, True
    for problem in outlined.problems:
        found.note(problem.image, problem.problem, problem.detail)
    for image, written in named.items():
        if not found.samples[image].annotated:
            found.note(image, "no annotations", f"'{written}' is missing or unusable, or lacks this photo.")
