"""The images that a table names. It needs no labels."""

import posixpath
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from cropsweep.datasets.readers.files import SourceFiles
from cropsweep.datasets.readers.label_table import cell_reader, image_cells
from cropsweep.datasets.readers.rows import Rows
from cropsweep.datasets.samples import Sample
from cropsweep.datasets.sources import dataset_folder
from cropsweep.errors import InputError
from cropsweep.images import is_image_name, is_junk
from cropsweep.inference.inputs import Item, Reading, with_groups
from cropsweep.job import Data
from cropsweep.storage import S3_SCHEME, Location

_Cell = Callable[[dict[str, str]], str]


def read_table(table: Location, reading: Reading) -> list[Item]:
    root, items, samples = dataset_folder(table), [], []
    with _files_beside(table) as files:
        try:
            rows, image_of = _read(files, reading)
            further = {key: _further_cell(key, rows, reading) for key in sorted(reading.needs - {"photo"})}
        except InputError as error:
            message = str(error).replace("data.image", "--image-column").replace(str(files.root), str(root))
            raise InputError(message if str(table) in message else f"{table}: {message}") from error
        for line, row in rows.by_line.items():
            if not (name := image_of(row)):
                item = Item(f"{table.name}, line {line}", problem="it names no image")
            elif "photo" in reading.needs:
                item, name = _locate(name, files, root)
            else:
                item = Item(name)
            cells = {key: cell_of({"image": name} | row) for key, cell_of in further.items() if cell_of}
            items.append(_with_temperatures(item, cells, table) if cells else item)
            samples.append(Sample(name, Path(), metadata=row))
    return with_groups(items, samples, reading.group)


@contextmanager
def _files_beside(table: Location) -> Iterator[SourceFiles]:
    """On S3, only the table is fetched. The images are listed now, and streamed later."""
    if not table.is_remote:
        yield SourceFiles(table.path)
        return
    with TemporaryDirectory() as scratch:
        copy = Path(scratch, "root", table.parent.name, table.name)
        table.download(copy)
        files, listed = SourceFiles(copy), dataset_folder(table).files()
        files.names = [entry.path for entry in listed if not any(map(is_junk, entry.path.split("/")))]
        yield files


def _read(files: SourceFiles, reading: Reading) -> tuple[Rows, _Cell]:
    def read(column: str | None) -> tuple[Rows, _Cell]:
        return image_cells(files, files.given or "", Data(source=str(files.root), image=column))

    trained = reading.trained_on
    likely = [trained.image, *([] if "photo" in reading.needs else [trained.thermal, "thermal"])]
    for column in filter(None, [] if reading.image_column else likely):
        with suppress(InputError):
            return read(column)
    return read(reading.image_column)


def _further_cell(key: str, rows: Rows, reading: Reading) -> _Cell | None:
    """A grader's `thermal` or `air_temperature`, named as in training or by that word."""
    for column in (getattr(reading.trained_on, key), key):
        with suppress(InputError):
            return cell_reader(column or key, list(dict.fromkeys(["image", *rows.columns])))
    if key == "air_temperature":  # one value may be given for all
        return None
    raise InputError(f"The grader needs a column '{key}'. The columns are: {', '.join(rows.columns)}.")


def _locate(written: str, files: SourceFiles, root: Location) -> tuple[Item, str]:
    """The item, and its path as a group's pattern sees it."""
    if written.startswith(S3_SCHEME) and is_image_name(written):
        return Item(written, Location.of(written)), written
    match files.find_images(written, files.given or ""):
        case [name]:
            place = root / posixpath.normpath(name) if root.is_remote else Location.of(files.path_of(name))
            return Item(written, place), name
        case [first, second, *_]:
            return Item(written, problem=f"it could mean {first} or {second}"), written
    return Item(written, problem="missing"), written


def _with_temperatures(item: Item, cells: dict[str, str], table: Location) -> Item:
    from cropsweep.datasets.readers.paired import parse_air

    thermal, air = cells.get("thermal", "").replace("\\", "/"), cells.get("air_temperature")
    try:
        place = Location.of(thermal, table.parent) if thermal else None
        return replace(item, thermal=place, air_temperature=parse_air(air) if air else None)
    except InputError as error:
        return replace(item, problem=item.problem or str(error).rstrip("."))
