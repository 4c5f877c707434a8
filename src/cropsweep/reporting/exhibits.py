"""tables/ and figures/: naming the files, keeping figures that have not changed, and removing old ones."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Collection, Iterable
from dataclasses import dataclass

from cropsweep.reporting.blocks import Chart, Table
from cropsweep.reporting.figure_files import FORMATS, draw_charts, stamp
from cropsweep.reporting.table_files import as_csv, as_latex, as_word
from cropsweep.storage import Location
from cropsweep.threads import in_parallel

# Lists the files that the last report wrote, so that the next one removes none of the user's own.
WRITTEN = ".written"


@dataclass(frozen=True)
class Exhibit:
    """A table or chart as the page refers to it."""

    number: int
    name: str
    svg: bytes = b""


def write_tables(folder: Location, tables: list[Table], synthetic: bool) -> dict[int, Exhibit]:
    """The exhibits, by the `id` of their blocks."""
    named, files = _named(tables), {"tables.docx": as_word(tables, synthetic)}
    for name, table in named.items():
        files[f"{name}.csv"] = as_csv(table, synthetic)
        files[f"{name}.tex"] = as_latex(table, name, synthetic)
    in_parallel(lambda name: (folder / name).write_bytes(files[name]), files)
    keep_only(folder, files)
    return {id(table): Exhibit(number, name) for number, (name, table) in enumerate(named.items(), 1)}


def write_charts(folder: Location, charts: list[Chart], synthetic: bool) -> dict[int, Exhibit]:
    """As `write_tables`. A chart is drawn again only if its SVG lacks the stamp of its data."""
    named, present = _named(charts), {entry.path for entry in folder.files()}

    def stored(name: str) -> bytes:
        is_whole = all(f"{name}.{kind}" in present for kind in FORMATS)
        return (folder / f"{name}.svg").read_bytes() if is_whole else b""

    def write(files: dict[str, bytes]) -> None:
        for name, content in files.items():  # in their order, which puts the stamp last
            (folder / name).write_bytes(content)

    svgs = dict(zip(named, in_parallel(stored, named), strict=True))
    changed = {name: c for name, c in named.items() if not svgs[name].endswith(stamp(c, synthetic))}
    drawn = draw_charts(changed, synthetic)
    in_parallel(write, drawn)
    svgs |= {name: files[f"{name}.svg"] for name, files in zip(changed, drawn, strict=True)}
    keep_only(folder, {f"{name}.{kind}" for name in named for kind in FORMATS}.union(*drawn))
    return {id(c): Exhibit(number, name, svgs[name]) for number, (name, c) in enumerate(named.items(), 1)}


def keep_only(folder: Location, current: Collection[str]) -> None:
    """Remove the last report's other files."""
    record, listed = folder / WRITTEN, "\n".join(sorted(current)).encode()
    if (earlier := record.read_if_there()) != listed:
        # Only a plain name is ours, whatever has become of the list.
        names = [name for name in (earlier or b"").split() if re.fullmatch(rb"[a-z0-9-]*\.[a-z]+", name)]
        in_parallel(lambda name: (folder / name).delete(), set(map(bytes.decode, names)).difference(current))
        record.write_bytes(listed)


def _named[Named: (Table, Chart)](blocks: Iterable[Named]) -> dict[str, Named]:
    """Under short, distinct, lower-case ASCII names, which suit every filesystem and LaTeX."""
    named: dict[str, Named] = {}
    for block in blocks:
        plain = unicodedata.normalize("NFKD", block.name).encode("ascii", "ignore").decode()
        stem = name = re.sub(r"[^a-z0-9]+", "-", plain.lower())[:56].strip("-")
        repeat = 1
        while name in named:
            repeat += 1
            name = f"{stem}-{repeat}"
        named[name] = block
    return named
