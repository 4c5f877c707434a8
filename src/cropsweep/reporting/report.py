"""The report: results.csv, report.html, tables/ and figures/, made from OUT alone."""

from __future__ import annotations

import re
from importlib import import_module

from cropsweep.datasets.phrases import counted
from cropsweep.records import AuditSummary
from cropsweep.reporting import sections
from cropsweep.reporting.blocks import SYNTHETIC, Chart, Section, Table, Text
from cropsweep.reporting.comparison import Comparison
from cropsweep.reporting.comparison_tables import result_sections
from cropsweep.reporting.exhibits import keep_only, write_charts, write_tables
from cropsweep.reporting.heatmaps import heatmap_section
from cropsweep.reporting.methods import methods_paragraphs
from cropsweep.reporting.pages import data_uri, render
from cropsweep.reporting.results import write_results
from cropsweep.reporting.searches import search_section
from cropsweep.reporting.study import Study, read_study
from cropsweep.reporting.task_report import TaskReport
from cropsweep.runs import Run
from cropsweep.storage import Location

# Each task's report, as its module and class.
TASK_REPORTS = {
    "classify": ("classification", "ClassReport"),
    "regress": ("regression", "ValueReport"),
    "detect": ("objects", "ObjectReport"),
    "segment": ("objects", "ObjectReport"),
    "grade": ("grading", "GradeReport"),
}


def write_report(run: Run) -> Location:
    """Write the report of a run, finished or not, and return the page's location."""
    with run.reading("report"):
        write_results(run)
        study, audit = read_study(run), run.audit()
        findings, parts = _contents(study, audit)

    data = study.manifest.job.data
    blocks = [block for part in parts for block in part.blocks]
    exhibits = write_tables(run.tables, [b for b in blocks if isinstance(b, Table)], data.synthetic)
    exhibits |= write_charts(run.figures, [b for b in blocks if isinstance(b, Chart)], data.synthetic)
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
        findings=findings,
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
        keep_only(run.tables, [])
        keep_only(run.figures, [])
    write_results(run)


def _contents(study: Study, audit: AuditSummary | None) -> tuple[list[str], list[Section]]:
    """The findings in words, and the sections."""
    task = task_report(study)
    evidence = task.evidence()
    comparison = Comparison(study, evidence)
    methods = methods_paragraphs(study, audit, evidence, task.training(), task.methods())
    return comparison.findings(), [
        *result_sections(comparison),
        sections.failure_section(study),
        *task.sections(),
        heatmap_section(task),
        sections.curve_section(study),
        search_section(study),
        sections.data_section(study, audit),
        Section("Methods", list(map(Text, methods))),
    ]


def _source_name(source: str) -> str:
    """The page is made to be sent on, so it names the source without the folders above it."""
    parts = re.split(r"[/\\]", source.rstrip("/\\"))
    return "/".join(parts[-2:]) if "." in parts[-1] else parts[-1]
