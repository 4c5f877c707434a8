"""Charts as SVG, PDF and 300 dpi PNG."""

from __future__ import annotations

import gc
import hashlib
import inspect
import io
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cropsweep.reporting.blocks import SYNTHETIC, Chart, printable
from cropsweep.reporting.fonts import choose_fonts
from cropsweep.spreadsheets import csv_text

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FORMATS = ("svg", "pdf", "png")
LONGEST_NAME = 44
# A process takes about as long to start as three charts take to draw.
CHARTS_PER_PROCESS, MOST_PROCESSES = 4, 8
STYLE: dict[Any, Any] = {
    "font.size": 8,
    "axes.titlesize": 9,
    "axes.linewidth": 0.6,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "legend.frameon": False,
    "text.parse_math": False,  # a name may hold $
    "svg.fonttype": "none",  # text stays text, so the browser finds a font for any script
    "pdf.fonttype": 42,  # journals refuse the default, Type 3
}


def stamp(chart: Chart, synthetic: bool) -> bytes:
    """An SVG comment that changes whenever the chart's data or the code that draws it does."""
    code = _source(inspect.getfile(chart.draw)) + _source(__file__)
    digest = hashlib.sha256(code + repr((chart.draw.__name__, chart.data, synthetic)).encode())
    return f"<!-- {digest.hexdigest()[:32]} -->\n".encode()


def draw_charts(charts: Mapping[str, Chart], synthetic: bool) -> list[dict[str, bytes]]:
    """The files of each named chart. Drawing holds the interpreter, so many charts take processes."""
    if (processes := len(charts) // CHARTS_PER_PROCESS) < 2:
        return [_chart_files(chart, name, synthetic) for name, chart in charts.items()]
    from joblib import Parallel, cpu_count, delayed

    share = Parallel(min(processes, MOST_PROCESSES, cpu_count()), batch_size=1)
    return share(delayed(_chart_files)(chart, name, synthetic) for name, chart in charts.items())


@contextmanager
def _collecting_later() -> Iterator[None]:
    """Nothing of a figure is garbage until it is saved, and looking for some takes a tenth of the time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@contextmanager
def _fonts_without_layout() -> Iterator[None]:
    """A PDF's glyphs are placed already. Cutting down the tables that placed them took half its time."""
    from fontTools import subset

    options = subset.Options
    unused = [*options().drop_tables, "GDEF", "GPOS", "GSUB", "MATH", "kern"]
    subset.Options = partial(options, drop_tables=unused)
    try:
        yield
    finally:
        subset.Options = options


@_collecting_later()
def _chart_files(chart: Chart, name: str, synthetic: bool) -> dict[str, bytes]:
    """Contents by file name. Names that no installed font can draw are numbered in the PDF and PNG."""
    from matplotlib import style

    texts: list[str] = []
    data = _map_text(chart.data, lambda text: _shorten(printable(text)))
    _map_text(data, texts.append)
    families, missing = choose_fonts("".join(texts))
    mark = SYNTHETIC if synthetic else ""

    settings = STYLE | {"font.family": [*families, "sans-serif"], "svg.hashsalt": name}
    if len(families) > 1:
        # Most CJK fonts have PostScript outlines, which cannot be embedded as Type 42.
        settings["pdf.fonttype"] = 3
    with style.context(["default", settings]), warnings.catch_warnings(), _fonts_without_layout():
        if missing:
            warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure = _draw(chart, data, mark)
        files = {f"{name}.svg": _save(figure, "svg")}
        if missing:
            undrawable = dict.fromkeys(text for text in texts if missing.intersection(text))
            key = {text: f"#{number}" for number, text in enumerate(undrawable, 1)}
            rows = [[number, text] for text, number in key.items()]
            files[f"{name}-key.csv"] = csv_text(["Label", "Name"], rows).encode("utf-8-sig")
            numbered = _map_text(data, lambda text: key.get(text, text))
            figure = _draw(chart, numbered, f"{mark}\n#: see {name}-key.csv".strip())
        else:
            # Only now, so that a numbered figure is drawn again once a font has been installed.
            files[f"{name}.svg"] += stamp(chart, synthetic)
        # The SVG comes last: once its stamp is on disk, the others are too.
        return {f"{name}.{kind}": _save(figure, kind) for kind in ("pdf", "png")} | files


def _draw(chart: Chart, data: dict[str, Any], mark: str) -> Figure:
    from matplotlib.backends.backend_agg import FigureCanvasAgg
    from matplotlib.figure import Figure

    figure = Figure(layout="constrained")
    FigureCanvasAgg(figure)
    chart.draw(figure, **data)
    if mark:
        figure.suptitle(mark, x=0.99, ha="right", color="#9a4a00", fontsize=8)
    # Laying out costs more than drawing, so it is done once for all formats.
    if engine := figure.get_layout_engine():
        engine.execute(figure)
    figure.set_layout_engine(None)
    return figure


def _save(figure: Figure, kind: str) -> bytes:
    options: dict[str, dict[str, Any]] = {
        "svg": {"dpi": 150, "metadata": dict.fromkeys(["Date", "Creator", "Format", "Type"])},
        "pdf": {"dpi": 300, "metadata": {"CreationDate": None}},
        "png": {"dpi": 300, "pil_kwargs": {"compress_level": 2}},
    }
    content = io.BytesIO()
    figure.savefig(content, format=kind, **options[kind])
    return content.getvalue()


def _map_text(value: Any, change: Callable[[str], Any]) -> Any:
    if isinstance(value, dict):
        return {key: _map_text(item, change) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_map_text(item, change) for item in value]
    return change(value) if isinstance(value, str) else value


def _shorten(text: str) -> str:
    """Cut from the middle: names tend to differ at their ends."""
    half = LONGEST_NAME // 2
    return text if len(text) <= LONGEST_NAME else f"{text[: half - 1]}…{text[-half:]}"


@cache
def _source(path: str) -> bytes:
    return Path(path).read_bytes()
