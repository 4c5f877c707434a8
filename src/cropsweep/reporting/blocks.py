"""What a report is made of. Blocks hold plain text; each output format does its own escaping."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, ClassVar

SYNTHETIC = "synthetic data"


@dataclass
class Text:
    kind: ClassVar[str] = "text"
    text: str
    style: str = ""  # a class of base.html: "note" or "warning"


@dataclass
class Table:
    kind: ClassVar[str] = "table"
    name: str  # of its files; made safe and unique when they are written
    caption: str
    header: list[str]
    rows: list[list[str]]
    text_columns: tuple[int, ...] = (0,)  # the others hold numbers
    notes: list[str] = field(default_factory=list)
    best_row: int | None = None
    folded: bool = False  # on the page, shown only on a click


@dataclass
class Chart:
    """`draw(figure, **data)` fills a Matplotlib figure. `data` holds only numbers, text, bytes and lists."""

    kind: ClassVar[str] = "chart"
    name: str
    caption: str
    draw: Callable[..., None]
    data: dict[str, Any]
    folded: bool = False


@dataclass
class Gallery:
    kind: ClassVar[str] = "gallery"
    caption: str
    pictures: list[tuple[bytes, list[str]]]  # a JPEG, and the lines below it


Block = Text | Table | Chart | Gallery


@dataclass
class Section:
    title: str
    blocks: list[Block]


def printable(text: str) -> str:
    """One line, without the control characters that XML and LaTeX refuse."""
    return re.sub(r"[\x00-\x1f\x7f\ufffe\uffff]", " ", text)
