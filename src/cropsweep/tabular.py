"""Results as a list that shows as a table, in a terminal and in a notebook."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from html import escape
from typing import Any, Self, SupportsIndex, overload

Row = dict[str, Any]

MOST_SHOWN = 60


class Table[Item](list[Item]):
    """A list of dicts, or of objects whose `rows()` gives dicts.

    >>> Table([{"variant": "base", "accuracy": 0.9}]).to_pandas()
    """

    def rows(self) -> list[Row]:
        """The table's rows, all with the same keys. What a row lacks is None."""
        rows = [row for item in self for row in _rows_of(item)]
        columns = dict.fromkeys(key for row in rows for key in row)
        return [columns | row for row in rows]

    def to_pandas(self) -> Any:
        """The rows as a DataFrame. Only this needs pandas."""
        import pandas

        return pandas.DataFrame(self.rows())

    @overload
    def __getitem__(self, which: SupportsIndex) -> Item: ...
    @overload
    def __getitem__(self, which: slice) -> Self: ...
    def __getitem__(self, which: SupportsIndex | slice) -> Item | Self:
        if isinstance(which, slice):
            return type(self)(super().__getitem__(which))
        return super().__getitem__(which)

    def __repr__(self) -> str:
        header, rows, rest = self._shown()
        return f"{aligned(header, rows)}\n{rest}".rstrip() if rows else "[]"

    def _repr_html_(self) -> str:
        def line(cells: Sequence[object], tag: str) -> str:
            return "<tr>" + "".join(f"<{tag}>{escape(_text(cell))}</{tag}>" for cell in cells) + "</tr>"

        header, rows, rest = self._shown()
        body = "".join(line(row, "td") for row in rows)
        table = f"<table><thead>{line(header, 'th')}</thead><tbody>{body}</tbody></table>"
        # The classes keep a notebook from reading the text between two dollar signs as TeX.
        return f'<div class="tex2jax_ignore mathjax_ignore">{table}{rest}</div>'

    def _shown(self) -> tuple[list[str], list[list[object]], str]:
        rows = self.rows()
        rest = f"... and {len(rows) - MOST_SHOWN:,} more rows" if len(rows) > MOST_SHOWN else ""
        return list(rows[0] if rows else ()), [list(row.values()) for row in rows[:MOST_SHOWN]], rest


def aligned(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Plain text in columns."""
    lines = [[_text(cell) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


def _rows_of(item: Any) -> list[Row]:
    return [dict(item)] if isinstance(item, Mapping) else item.rows()


def _text(cell: object) -> str:
    return "" if cell is None else f"{cell:.4f}" if isinstance(cell, float) else str(cell)
