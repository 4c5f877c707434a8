"""A number per pixel, as cameras' programs and spreadsheets export it in text."""

import csv
import re
import unicodedata

import numpy as np

_FRAME = re.compile(r"\s*frame\s*\d+\s*", re.IGNORECASE)
_NUMBER = re.compile(r"\s*[-+]?\d*\.\d+(e[-+]?\d+)?\s*", re.IGNORECASE)
_MISSING = {"", "NA", "N/A", "#N/A"}  # as R and spreadsheets write it
_MOST_GAPS = 0.05  # of the cells; more are a removed background
_TIDY = str.maketrans("\u2212", "-", "\u200b\ufeff")


def parse_grid(text: str) -> tuple[np.ndarray, str]:
    """The grid, with NaN for a blank cell, and the text above it. A ValueError says what is wrong."""
    if "\0" in text:
        raise ValueError("it is not UTF-8 text")
    lines = [(n, line) for n, line in enumerate(text.translate(_TIDY).splitlines(), 1) if line.strip()]
    body = max((line for _, line in lines[-200:]), key=len, default="")
    separator = next((mark for mark in ";\t|," if mark in body), " ")
    header = []
    rows: dict[int, np.ndarray] = {}
    for number, line in lines:
        cells = _cells(unicodedata.normalize("NFKC", line), separator)
        if _FRAME.fullmatch(cells[0]):
            if any(np.isfinite(row).any() for row in rows.values()):
                raise ValueError(f"a second frame starts on line {number}")
            cells[0], rows = "", {}
            if not any(cells):
                continue
        try:
            rows[number] = np.array([np.nan if cell.strip() in _MISSING else float(cell) for cell in cells])
        except ValueError as error:
            # A first row with one faulty cell is not a header.
            is_pixels = sum(bool(_NUMBER.fullmatch(cell)) for cell in cells) > max(2, len(cells) / 2)
            if is_pixels or any(np.isfinite(row).any() for row in rows.values()):
                raise ValueError(f"line {number} holds {str(error).partition(': ')[2][:40]}") from None
            header.append(line)
            rows = {}
    if not rows:
        raise ValueError("it holds no rows of numbers")
    first, *_ = rows
    for number, row in rows.items():
        if len(row) != len(rows[first]):
            raise ValueError(f"line {number} has {len(row)} cells, and line {first} has {len(rows[first])}")
    return _without_margins(np.stack(list(rows.values()))), "\n".join(header)


def _cells(line: str, separator: str) -> list[str]:
    if '"' in line:
        try:
            return [cell.replace(",", ".") for cell in next(csv.reader([line], delimiter=separator))]
        except csv.Error as error:
            raise ValueError(error) from None
    if separator != ",":
        line = line.replace(",", ".")
    return line.split() if separator == " " else line.split(separator)


def _without_margins(grid: np.ndarray) -> np.ndarray:
    """Without empty rows and columns, and the numbering of rows and columns that pandas and others add."""
    known = ~np.isnan(grid)
    filled = grid[np.ix_(known.any(1), known.any(0))]
    # The empty rows of a removed background belong to the image.
    if not filled.size or np.isnan(filled.ravel()[1:]).sum() > _MOST_GAPS * filled.size:
        filled = grid
    if _counts_up(filled[0, 1:]) and not _counts_up(filled[-1, 1:]):
        filled = filled[1:]
    return filled[:, 1:] if _counts_up(filled[:, 0]) and not _counts_up(filled[:, -1]) else filled


def _counts_up(values: np.ndarray) -> bool:
    return len(values) > 3 and values[0] in (0, 1, 2) and bool((np.diff(values) == 1).all())
