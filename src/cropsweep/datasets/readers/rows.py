"""The rows of a CSV, TSV or xlsx table, as text. Every command reads users' tables through here."""

from __future__ import annotations

import csv
import io
import warnings
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime, time
from itertools import islice
from pathlib import Path

from cropsweep.datasets.readers.files import read_bytes, read_text
from cropsweep.datasets.readers.names import plain, tidy
from cropsweep.errors import InputError
from cropsweep.spreadsheets import unguard

TABLE_SUFFIXES = (".csv", ".tsv", ".xlsx")
_DELIMITERS = "\t;,|"
_LINES_SAMPLED = 200

_Lines = list[tuple[int, list[str]]]


@dataclass(frozen=True)
class Rows:
    columns: list[str]
    by_line: dict[int, dict[str, str]]  # the line number that the user sees → column → cell


def read_rows(path: Path, expected: Iterable[str] = ()) -> Rows:
    """Read a table. Column names that are `expected` help to find the header, and a workbook's sheet."""
    keys = {plain(name) for name in expected}
    if path.suffix.lower() in (".xls", ".ods", ".numbers"):
        raise InputError(f"{path} is a kind of spreadsheet that cannot be read. Save it as .xlsx or CSV.")
    sheets = _workbook_sheets(path) if path.suffix.lower() == ".xlsx" else [_delimited_lines(path, keys)]
    sheets = [lines for lines in sheets if lines]
    if not sheets:
        raise InputError(f"{path} is empty. A table needs a header row, then a row per image.")
    lines = max(sheets, key=lambda sheet: max(_matches(cells, keys) for _, cells in sheet[:_LINES_SAMPLED]))
    start = _header_index(lines[:_LINES_SAMPLED], keys)
    header = lines[start][1]
    columns = [name for name in header if name]
    if repeated := [name for name, count in Counter(columns).items() if count > 1]:
        raise InputError(f"{path} has two columns called '{repeated[0]}'. Rename one.")
    by_line = {}
    for number, cells in lines[start + 1 :]:
        if any(cells[len(header) :]):
            raise InputError(
                f"{path}, line {number}: {len(cells)} cells under a header of {len(header)}. "
                "Name every column, and put quotes around a cell that holds the separator."
            )
        if cells != header:  # joined files repeat it
            padded = cells + [""] * (len(header) - len(cells))
            by_line[number] = {name: cell for name, cell in zip(header, padded, strict=False) if name}
    return Rows(columns, by_line)


def _matches(cells: list[str], keys: set[str]) -> int:
    return len(keys.intersection(map(plain, cells)))


def _header_index(lines: _Lines, keys: set[str]) -> int:
    """The line with the most expected names; failing that, the first as wide as the body. Titles are not."""
    widths = [max(index for index, cell in enumerate(cells) if cell) for _, cells in lines]
    usual = max(Counter(widths).items(), key=lambda pair: (pair[1], pair[0]))[0]
    matches = [_matches(cells, keys) for _, cells in lines]
    # One expected word on a short line is a note, such as `File: trial 3`.
    plausible = [index for index, width in enumerate(widths) if width >= usual or matches[index] > 1]
    return max(plausible, key=matches.__getitem__)


def _filled(rows: Iterable[tuple[int, Iterable[str]]]) -> _Lines:
    lines = ((number, [unguard(tidy(cell)) for cell in cells]) for number, cells in rows)
    return [(number, cells) for number, cells in lines if any(cells)]


def _delimited_lines(path: Path, keys: set[str]) -> _Lines:
    text = read_text(path)
    if "\0" in text:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8 (in Excel: 'CSV UTF-8').")

    def split(delimiter: str, most: int | None = None) -> _Lines:
        reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
        return _filled((reader.line_num, cells) for cells in islice(reader, most))

    def fitness(delimiter: str) -> tuple[int, int, int]:
        sample = [cells for _, cells in split(delimiter, _LINES_SAMPLED) if len(cells) > 1]
        width, count = next(iter(Counter(map(len, sample)).most_common(1)), (0, 0))
        return max((_matches(cells, keys) for cells in sample), default=0), count, width

    try:
        lines = split(max(_DELIMITERS, key=fitness))
    except csv.Error as error:
        raise InputError(f"{path} cannot be read as a table: {error}. Look for an unclosed quote.") from error
    # An unclosed quote swallows the rows after it into one cell.
    if lines and "\n" in lines[-1][1][-1] and text.count('"') % 2:
        line = lines[-2][0] + 1 if len(lines) > 1 else 1
        raise InputError(f"{path}, line {line}: a quote is never closed. Close or remove it.")
    return lines


def _workbook_sheets(path: Path) -> list[_Lines]:
    import openpyxl

    content = io.BytesIO(read_bytes(path))
    try:
        with warnings.catch_warnings(action="ignore"):  # about styles and validation, which are not read
            workbook = openpyxl.load_workbook(content, read_only=True, data_only=True)
            sheets = [sheet for sheet in workbook.worksheets if sheet.sheet_state == "visible"]
            for sheet in sheets:
                sheet.reset_dimensions()  # some programs record a wrong extent
            return [
                _filled((number, map(_cell_text, row)) for number, row in enumerate(sheet.values, 1))
                for sheet in sheets
            ]
    except Exception as error:  # openpyxl passes on whatever its zip and XML parsers raise
        raise InputError(f"{path} is not a readable workbook: {error}. Save it again, or as CSV.") from error


def _cell_text(value: object) -> str:
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    if isinstance(value, datetime) and value.time() == time():
        return value.date().isoformat()
    return "" if value is None else str(value)
