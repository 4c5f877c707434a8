"""The report: results.csv, report.html, tables/ and figures/, made from OUT alone."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import import_module

from cropsweep.datasets.phrases import counted
from cropsweep.reporting import sections
from cropsweep.reporting.blocks import SYNTHETIC, Chart, Section, Table, Text
from cropsweep.reporting.comparison import Comparison
from cropsweep.reporting.figure_files import FORMATS, chart_files, stamp
from cropsweep.reporting.heatmaps import heatmap_section
from cropsweep.reporting.methods import methods_paragraphs
from cropsweep.reporting.pages import data_uri, render
from cropsweep.reporting.results import write_results
from cropsweep.reporting.searches import search_section
from cropsweep.reporting.study import Study, read_study
from cropsweep.reporting.table_files import as_csv, as_latex, as_word
from cropsweep.reporting.task_report import TaskReport
from cropsweep.runs import Run
from cropsweep.storage import Location

# Lists the files that the last report wrote, so that the next one removes none of the user's own.
WRITTEN = ".written"
# Each task's report, as its module and class.
TASK_REPORTS = {
    "classify": ("classification", "ClassReport"),
    "regress": ("regression", "ValueReport"),
    "detect": ("objects", "ObjectReport"),
    "segment": ("objects", "ObjectReport"),
    "grade": ("grading", "GradeReport"),
}


@dataclass(frozen=True)
class Exhibit:
    """A table or chart as the page refers to it."""

    number: int
    name: str
    svg: bytes = b""


def write_report(run: Run) -> Location:
    """Write the report of a run, finished or not, and return the page's location."""
    with run.reading(predictions=True):
        return _write_report(run)


def _write_report(run: Run) -> Location:
    write_results(run)
    study, audit = read_study(run), run.audit()
    task = task_report(study)
    evidence = task.evidence()
    comparison = Comparison(study, evidence)
    methods = methods_paragraphs(study, audit, evidence, task.training(), task.methods())
    parts = [
        *comparison.sections(),
        sections.failure_section(study),
        *task.sections(),
        heatmap_section(task),
        sections.curve_section(study),
        search_section(study),
        sections.data_section(study, audit),
        Section("Methods", list(map(Text, methods))),
    ]

    data = study.manifest.job.data
    blocks = [block for part in parts for block in part.blocks]
    exhibits = _write_tables(run.tables, [b for b in blocks if isinstance(b, Table)], data.synthetic)
    exhibits |= _write_charts(run.figures, [b for b in blocks if isinstance(b, Chart)], data.synthetic)
    classes = study.manifest.classes
    predicted = classes[0] if study.task == "regress" else counted(len(classes), "class", "classes")
    facts = [predicted, counted(len(study.entries), "variant")]
    page = render(
        "report.html",
        title=run.location.name,
        facts=[
            _source_name(data.source),
            *([counted(audit.images, "image")] if audit else []),
            *facts,
            counted(len(study.trials), "final trial"),
        ],
        mark=SYNTHETIC if data.synthetic else "",
        warnings=sections.warnings(study, audit),
        findings=comparison.findings(),
        sections=[part for part in parts if part.blocks],
        exhibit=lambda block: exhibits[id(block)],
        inline=lambda svg: svg[svg.index(b"<svg") :].decode(),
        data_uri=data_uri,
    )
    run.report.write_bytes(page.encode())
    return run.report


def task_report(study: Study) -> TaskReport:
    module, name = TASK_REPORTS[study.task]
    return getattr(import_module(f"cropsweep.reporting.{module}"), name)(study)


def withdraw_report(run: Run) -> None:
    """Remove the last report, so that an interrupted run leaves no old numbers beside its new job."""
    if run.report.is_file():
        run.report.delete()
        _remove_stale(run.tables, set())
        _remove_stale(run.figures, set())
    write_results(run)


def _source_name(source: str) -> str:
    """The page is made to be sent on, so it names the source without the folders above it."""
    parts = re.split(r"[/\\]", source.rstrip("/\\"))
    return "/".join(parts[-2:]) if "." in parts[-1] else parts[-1]


def _write_tables(folder: Location, tables: list[Table], synthetic: bool) -> dict[int, Exhibit]:
    files, exhibits = {"tables.docx": as_word(tables, synthetic)}, {}
    for number, (table, name) in enumerate(zip(tables, _file_names(tables), strict=True), 1):
        files[f"{name}.csv"] = as_csv(table, synthetic)
        files[f"{name}.tex"] = as_latex(table, name, synthetic)
        exhibits[id(table)] = Exhibit(number, name)
    for name, content in files.items():
        (folder / name).write_bytes(content)
    _remove_stale(folder, set(files))
    return exhibits


def _write_charts(folder: Location, charts: list[Chart], synthetic: bool) -> dict[int, Exhibit]:
    present = {entry.path for entry in folder.files()}
    current, exhibits = set(), {}
    for number, (chart, name) in enumerate(zip(charts, _file_names(charts), strict=True), 1):
        names = {f"{name}.{kind}" for kind in FORMATS}
        svg = (folder / f"{name}.svg").read_bytes() if names <= present else b""
        if not svg.endswith(stamp(chart, synthetic)):
            files = chart_files(chart, name, synthetic)
            for file, content in files.items():
                (folder / file).write_bytes(content)
            names, svg = set(files), files[f"{name}.svg"]
        current |= names
        exhibits[id(chart)] = Exhibit(number, name, svg)
    _remove_stale(folder, current)
    return exhibits


def _file_names(blocks: Sequence[Table | Chart]) -> list[str]:
    """Short, distinct, lower-case ASCII names, which suit every filesystem and LaTeX."""
    names: list[str] = []
    for block in blocks:
        plain = unicodedata.normalize("NFKD", block.name).encode("ascii", "ignore").decode()
        stem = name = re.sub(r"[^a-z0-9]+", "-", plain.lower())[:56].strip("-")
        repeat = 1
        while name in names:
            repeat += 1
            name = f"{stem}-{repeat}"
        names.append(name)
    return names


def _remove_stale(folder: Location, current: set[str]) -> None:
    present = {entry.path for entry in folder.files()}
    earlier = (folder / WRITTEN).read_bytes().decode().split() if WRITTEN in present else []
    for name in present.intersection(earlier) - current:
        (folder / name).delete()
    (folder / WRITTEN).write_bytes("\n".join(sorted(current)).encode())
