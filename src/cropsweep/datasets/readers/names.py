"""Names as people write them: columns, parts of a split, and classes."""

import re
import unicodedata
from collections.abc import Iterable
from functools import lru_cache

from cropsweep.datasets.samples import Part
from cropsweep.errors import InputError, suggest

_PARTS: dict[str, Part] = {"train": "train", "val": "val", "dev": "val", "test": "test"}
_INVISIBLE = str.maketrans("\xa0\u202f", "  ", "\0\u200b\ufeff")
_PART_NAME = re.compile(
    r"(?:(train)(?:ing)?|(val)(?:id|idate|idation)?|(dev)|(test)(?:ing)?)(?:set|data|images|20\d\d)?"
)


def tidy(text: str) -> str:
    """Without outer or invisible spaces, and with accents stored one way: macOS and Windows differ."""
    return unicodedata.normalize("NFC", text).translate(_INVISIBLE).strip()


def plain(text: str) -> str:
    """A key under which `File name`, `file_name` and `filename` are equal."""
    return re.sub(r"[\s_\-]+", "", unicodedata.normalize("NFKC", tidy(text))).casefold()


def without_decimals(cell: str) -> str:
    """pandas writes whole numbers as 3.0 once their column has a gap."""
    return re.sub(r"^(-?\d+)\.0$", r"\1", cell)


def find_column(wanted: str, columns: Iterable[str]) -> str:
    """The column that `wanted` names, whatever its case and spacing."""
    columns = list(columns)
    if wanted in columns:
        return wanted
    matches = [column for column in columns if plain(column) == plain(wanted)]
    if len(matches) == 1:
        return matches[0]
    if matches:
        raise InputError(
            f"'{wanted}' could be the column '{matches[0]}' or '{matches[1]}'. Spell it exactly."
        )
    hint = suggest(wanted, columns) if columns else "Only a label table has columns."
    raise InputError(f"There is no column '{wanted}'. {hint}")


@lru_cache(maxsize=4096)
def part_named(text: str) -> Part | None:
    """The part that a folder or a cell names, such as `Train`, `valid` or `val2017`."""
    match = _PART_NAME.fullmatch(plain(text).rstrip("."))
    return _PARTS[match[match.lastindex or 0]] if match else None


def part_in_path(name: str) -> Part | None:
    """The part named by the outermost folder that names one."""
    return next(filter(None, map(part_named, name.split("/")[:-1])), None)


def part_in_stem(stem: str) -> Part | None:
    """The part named by one word of a file's name, as in `instances_val2017`."""
    parts = set(filter(None, map(part_named, re.split(r"[\s_.\-]+", stem))))
    return parts.pop() if len(parts) == 1 else None


def natural_order(names: Iterable[str]) -> list[str]:
    """Numbers by value and words alphabetically, so that `day 2` precedes `day 10`."""

    def key(name: str) -> tuple[object, ...]:
        if re.fullmatch(r"[+-]?[0-9]+([.,][0-9]+)?", name):
            return (0, float(name.replace(",", ".")), name)
        pieces = re.split(r"([0-9]+)", name.casefold())
        return (1, [float(piece) if index % 2 else piece for index, piece in enumerate(pieces)], name)

    return sorted(names, key=key)
