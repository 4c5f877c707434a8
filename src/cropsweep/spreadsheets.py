"""CSV that a spreadsheet opens without running any of its cells."""

import csv
import io
import re
from collections.abc import Iterable, Sequence

# A cell that starts like a formula gets a leading apostrophe. So does one that already looks
# guarded, which keeps the guard reversible.
_FORMULA = re.compile(r"'*[=+\-@\t\r]")
_NUMBER = re.compile(r"[+-]?\d+(\.\d+)?")


def guard(cell: object) -> object:
    if isinstance(cell, str) and _FORMULA.match(cell) and not _NUMBER.fullmatch(cell):
        return "'" + cell
    return cell


def unguard(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


def csv_text(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(map(guard, header))
    writer.writerows(map(guard, row) for row in rows)
    return text.getvalue()


def parse_csv(text: str) -> list[list[str]]:
    """The rows that `csv_text` wrote, header first."""
    rows = csv.reader(io.StringIO(text))
    return [list(map(unguard, row)) for row in rows] if "'" in text else list(rows)
