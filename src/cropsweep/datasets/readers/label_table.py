"""Label tables: a row per image, in CSV, TSV or xlsx."""

from __future__ import annotations

import posixpath
import re
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress

from cropsweep.datasets.readers.collect import Collector
from cropsweep.datasets.readers.files import SourceFiles, stem_of
from cropsweep.datasets.readers.names import (
    find_column,
    part_in_path,
    part_in_stem,
    part_named,
    plain,
    without_decimals,
)
from cropsweep.datasets.readers.rows import TABLE_SUFFIXES, Rows, read_rows
from cropsweep.datasets.samples import Part, Sample, SampleTable
from cropsweep.errors import InputError
from cropsweep.images import is_image_name
from cropsweep.job import Data

_IMAGE_COLUMNS = (
    *("image", "imagepath", "imagefile", "imagename", "imagefilename", "imageid", "img", "imgpath"),
    *("filename", "filepath", "file", "path", "photo"),
)
_LABEL_COLUMNS = ("label", "labels", "class", "classname", "category")
_PART_COLUMNS = ("split", "set", "subset")
_PLACEHOLDER = re.compile(r"\{([^{}:]+)(?::0(\d{1,2})d?)?\}")


def read(files: SourceFiles, data: Data) -> SampleTable | None:
    tables = _choose_tables(files, data)
    if not tables:
        return None
    found = Collector(files, "label table")
    spellings: dict[str, str] = {}
    for table in tables:
        rows = _respelt(_read(files, table, data), spellings)
        part = _part_of(table) if len(tables) > 1 else None
        if part == "test" and not _has_labels(rows, data):
            found.note(table, "table not used", "It has no labels, so its images cannot be scored.")
            continue
        try:
            _add_rows(found, table, rows, data, part)
        except InputError as error:
            raise InputError(f"{files.root / table}: {error}") from error
    return found.table()


def cell_reader(setting: str, columns: list[str]) -> Callable[[dict[str, str]], str]:
    """Turn a column's name, or a template such as `leaf/{id}.jpg` or `{id:04}`, into a function of a row."""
    if setting in columns or not _PLACEHOLDER.search(setting):
        column = find_column(setting, columns)
        return lambda row: row[column]
    named = {name: find_column(name, columns) for name, _ in _PLACEHOLDER.findall(setting)}
    return lambda row: _PLACEHOLDER.sub(
        lambda match: without_decimals(row[named[match[1]]]).zfill(int(match[2] or 0)), setting
    )


def image_cells(files: SourceFiles, table: str, data: Data) -> tuple[Rows, Callable[[dict[str, str]], str]]:
    """A table that need not have labels: its rows, and the image that each one names."""
    rows = _read(files, table, data)
    return rows, cell_reader(_image_setting(rows, data), rows.columns)


def _read(files: SourceFiles, table: str, data: Data) -> Rows:
    image = [name for name, _ in _PLACEHOLDER.findall(data.image or "")] or [data.image or ""]
    expected = [*(image if data.image else _IMAGE_COLUMNS), *([data.label] if data.label else _LABEL_COLUMNS)]
    return read_rows(files.root / table, expected)


def _respelt(rows: Rows, spellings: dict[str, str]) -> Rows:
    """`Plant` in train.csv and `plant` in test.csv are one column, or its groups would cross the split."""
    names = {column: spellings.get(plain(column), column) for column in rows.columns}
    spellings.update({plain(name): name for name in names.values()})
    if list(names.values()) == rows.columns or len(set(names.values())) < len(names):
        return rows
    by_line = {line: {names[key]: cell for key, cell in row.items()} for line, row in rows.by_line.items()}
    return Rows(list(names.values()), by_line)


def _part_of(table: str) -> Part | None:
    return part_in_stem(stem_of(table)) or part_in_path(table)


def _has_labels(rows: Rows, data: Data) -> bool:
    keys = [plain(data.label)] if data.label else _LABEL_COLUMNS
    columns = [column for column in rows.columns if plain(column) in keys]
    return any(row[column] for column in columns for row in rows.by_line.values())


def _choose_tables(files: SourceFiles, data: Data) -> list[str]:
    if files.given:
        return files.ending(*TABLE_SUFFIXES, ".txt", ".tab", ".xls", ".ods", ".numbers")
    tables = [name for name in files.ending(*TABLE_SUFFIXES) if name.count("/") <= 1]
    folders = {posixpath.basename(posixpath.dirname(image)) for image in files.images}
    has_class_folders = sum(bool(folder) and not part_named(folder) for folder in folders) > 1
    if has_class_folders and not (data.image or data.label):
        # Beside class folders a table may be anything, so it must plainly hold labels to be preferred.
        tables = [table for table in tables if _plainly_labels_images(files, table, data)]
    by_part = [table for table in tables if _part_of(table)]
    if len(by_part) == len({_part_of(table) for table in by_part}) and "train" in map(_part_of, by_part):
        return by_part
    if len(tables) > 1:
        labelled = [table for table in tables if _has_labels(_read(files, table, data), data)]
        if len(labelled) != 1:
            raise InputError(
                f"{data.source} holds several tables ({', '.join(tables[:8])}). "
                "Give the one with the labels as the source."
            )
        return labelled
    return tables


def _plainly_labels_images(files: SourceFiles, table: str, data: Data) -> bool:
    try:
        rows = _read(files, table, data)
    except InputError:
        return False
    return _has_labels(rows, data) and bool(_image_columns(rows))


def _image_columns(rows: Rows) -> list[str]:
    """The columns that hold file names; failing that, those that are called so."""
    first = list(rows.by_line.values())[:50]
    holding = [
        name for name in rows.columns if 2 * sum(is_image_name(row[name]) for row in first) > len(first)
    ]
    called = [name for name in holding or rows.columns if plain(name) in _IMAGE_COLUMNS]
    return called or holding


def _only(candidates: list[str], key: str, rows: Rows, example: str = "") -> str:
    if len(candidates) != 1:
        raise InputError(
            f"Set data.{key} to the column that holds each {key}{example}. "
            f"The columns are: {', '.join(rows.columns)}."
        )
    return candidates[0]


def _image_setting(rows: Rows, data: Data) -> str:
    if any(map(is_image_name, rows.columns)):
        raise InputError("There is no header. Add a first row that names the columns, such as image,label.")
    if not rows.by_line:
        raise InputError("There is a header but no rows. Add a row per image.")
    return data.image or _only(_image_columns(rows), "image", rows, ", or a template like 'leaf/{id}.jpg'")


def _add_rows(found: Collector, table: str, rows: Rows, data: Data, part: Part | None) -> None:
    if {"xmin", "ymin", "xmax", "ymax"} <= set(map(plain, rows.columns)) and not data.label:
        raise InputError("This is a table of boxes. Export them as COCO, Pascal VOC or YOLO.")
    image = _image_setting(rows, data)
    image_of = cell_reader(image, rows.columns)
    called_label = [name for name in rows.columns if plain(name) in _LABEL_COLUMNS]
    label_column = find_column(data.label or _only(called_label, "label", rows), rows.columns)
    used = {label_column} if _PLACEHOLDER.search(image) else {label_column, find_column(image, rows.columns)}
    part_columns = [name for name in rows.columns if plain(name) in _PART_COLUMNS]

    samples: dict[int, Sample] = {}
    for line, row in rows.by_line.items():
        where = f"{table}, line {line}"
        label, written = without_decimals(row[label_column]), image_of(row)
        near = "/".join([*(row[column] for column in part_columns), part or "", label, ""])
        name = found.only_match(found.files.find_images(written, table, near), written, where)
        if name and not label:
            found.lose(name, "no label", f"{where}: '{label_column}' is empty.")
        elif name:
            metadata = {column: cell for column, cell in row.items() if column not in used}
            samples[line] = Sample(name, found.files.path_of(name), label, part, metadata)
    for column in part_columns:
        _apply_parts(samples, {line: rows.by_line[line][column] for line in samples}, column, data)
    _add_once_each(found, table, samples)


def _apply_parts(samples: dict[int, Sample], cells: dict[int, str], column: str, data: Data) -> None:
    """Only rows with an image have a say, so a line of totals or units cannot discard the split."""
    others = [line for line, cell in cells.items() if not part_named(cell)]
    if not others:
        for line, sample in samples.items():
            sample.part = part_named(cells[line])
    elif len(others) < len(cells) and data.split is None:
        raise InputError(
            f"On line {others[0]}, '{column}' holds '{cells[others[0]]}', which is not train, val or test. "
            "Correct it, or set data.split to split the images afresh."
        )


def _add_once_each(found: Collector, table: str, samples: dict[int, Sample]) -> None:
    lines_by_image = defaultdict(list)
    for line, sample in samples.items():
        lines_by_image[sample.image].append(line)
    for image, lines in lines_by_image.items():
        where = f"{table}, lines {', '.join(map(str, lines[:8]))}"
        if len({samples[line].label for line in lines}) > 1:
            found.lose(image, "conflicting labels", f"{where} give it different labels.")
        else:
            for line in lines:
                found.add(samples[line], where)


def add_metadata(found: Collector, data: Data) -> None:
    """Give images labelled by their folders the columns of any table beside them that names them."""
    for table in [name for name in found.files.ending(*TABLE_SUFFIXES) if "/" not in name]:
        described = 0
        with suppress(InputError):  # it may not be about the images at all
            rows = _read(found.files, table, data)
            column = _only(_image_columns(rows), "image", rows)
            for row in rows.by_line.values():
                matches = found.files.find_images(row[column])
                if len(matches) == 1 and (sample := found.samples.get(matches[0])):
                    sample.metadata |= {name: cell for name, cell in row.items() if name != column}
                    described += 1
        if not described:
            found.note(table, "table not used", "Folders gave the labels. To use the table, set data.label.")
    # The code that groups and reports by a column expects every image to have it.
    columns = dict.fromkeys((name for sample in found.samples.values() for name in sample.metadata), "")
    for sample in found.samples.values():
        sample.metadata = columns | sample.metadata
