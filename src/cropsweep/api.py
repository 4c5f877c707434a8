"""The Python verbs. Each composes the parts below it, and imports them only when it is called."""

from __future__ import annotations

import os
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from cropsweep import cache
from cropsweep.claims import check_out, claimed
from cropsweep.errors import InputError
from cropsweep.job_file import JobOverrides, JobSource, LoadedJob, load_job
from cropsweep.overrides import merged
from cropsweep.records import AuditSummary, PlannedTrial, TrialSettings
from cropsweep.runs import Run
from cropsweep.storage import Location
from cropsweep.studies.announce import announce_data, describe_settings
from cropsweep.studies.watcher import Watcher
from cropsweep.tabular import Table
from cropsweep.terminal import watching

if TYPE_CHECKING:
    from cropsweep.cluster.capacity import Allotment
    from cropsweep.datasets.audit import Audit
    from cropsweep.reporting.status import Status
    from cropsweep.studies.plan import Planner

Out = str | os.PathLike[str]


@dataclass(frozen=True)
class Results:
    out: str
    report: str
    rows: Table[dict[str, Any]]  # as in results.csv
    failures: dict[str, str]  # the cause of each failed trial, by its name

    def _repr_html_(self) -> str:
        return self.rows._repr_html_()


@dataclass(frozen=True)
class PlanEntry:
    variant: str
    seed: int
    fold: int  # from 1
    settings: TrialSettings | None  # None while it depends on a search
    done: bool


@dataclass(frozen=True)
class Plan:
    trials: list[PlanEntry]
    search_trials: int  # still to run


def run(
    job: JobSource, overrides: JobOverrides = (), *, out: Out | None = None, quiet: bool = False
) -> Results:
    """Train the job's trials that have no result in `out` yet, then write the report.

    `job` is a job file, a dataset or a dict. `out` defaults to runs/<its name>. Bad input raises
    InputError. A failed trial does not raise: see `Results.failures`. Trials run on this machine, or on
    the Ray cluster that `ray.init` has joined or RAY_ADDRESS names.

    >>> cropsweep.run("leaves/", {"train.epochs": 5, "repeat.seeds": 3}).rows
    """
    loaded = load_job(job, overrides)
    folder = _writable(out or f"runs/{loaded.name}", loaded)

    from cropsweep.cluster.attached import capacity_in_use
    from cropsweep.cluster.capacity import allot
    from cropsweep.cluster.crews import Crews
    from cropsweep.cluster.shared_out import check_shared

    with cache.holding(), capacity_in_use() as capacity, watching(quiet) as watcher, ExitStack() as stack:
        allotment = allot(loaded.job.resources, capacity)
        check_shared(folder.location, capacity)
        crews = stack.enter_context(Crews(allotment, capacity))
        if not folder.has_manifest():
            crews.hire_early(loaded.job)

        # Only now, so that a refusal does not wait for torch.
        from cropsweep.cluster.execute import execute
        from cropsweep.reporting.report import withdraw_report
        from cropsweep.reporting.results import result_rows
        from cropsweep.studies.study import Study

        planner = _planner(loaded, folder, allotment, watcher, pack=True)
        with claimed(folder, watcher.say):
            study = Study(planner, folder, watcher)
            watcher.say(f"Base: {describe_settings(study.base)}.")
            study.check_ready()
            _write_audit(planner.audit, folder)
            study.start()
            if not study.is_finished:
                withdraw_report(folder)
            how = f"on the Ray cluster, up to {allotment}" if capacity.is_cluster else allotment
            watcher.say(f"Trials: {study.trials_left} to run, {len(study.finished)} already done; {how}.")
            execute(study, loaded.job.resources, allotment, crews)
            page = _write_report(folder)
    return Results(str(folder.location), page, Table(result_rows(folder)), study.failures)


def plan(
    job: JobSource, overrides: JobOverrides = (), *, out: Out | None = None, quiet: bool = False
) -> Plan:
    """The trials that `run` would carry out, and which are done. Nothing is written to `out`."""
    loaded = load_job(job, overrides)
    folder = _writable(out or f"runs/{loaded.name}", loaded, writes=False)

    from cropsweep.cluster.attached import capacity_in_use
    from cropsweep.cluster.capacity import allot
    from cropsweep.studies.study import Study

    with cache.holding(), capacity_in_use() as capacity, watching(quiet) as watcher:
        planner = _planner(loaded, folder, allot(loaded.job.resources, capacity), watcher, pack=False)
        study = Study(planner, folder, watcher)
        watcher.say(f"Base: {describe_settings(study.base)}.")
    parents: dict[str, tuple[str, PlannedTrial]] = {}
    for parent in study.parents:
        parents.setdefault(parent.trial, (f"{parent.variant} ({parent.role})", parent))
    known = [
        PlanEntry(name, t.seed, t.fold + 1, study.settings[t.trial], t.trial in study.finished)
        for name, t in [*parents.values(), *((t.variant, t) for t in study.planned)]
    ]
    seeds = loaded.job.repeat.seed_values
    later = [
        PlanEntry(b.variant.name, seed, b.fold + 1, None, False) for b in study.waiting for seed in seeds
    ]
    return Plan(known + later, study.search_trials_left)


def audit(
    job: JobSource, overrides: JobOverrides = (), *, out: Out | None = None, quiet: bool = False
) -> AuditSummary:
    """Check and split a dataset. Writes split.csv, problems.csv and audit.html to `out`."""
    loaded = load_job(job, overrides)
    folder = _writable(out or f"runs/{loaded.name}-audit", loaded)
    if folder.has_manifest():
        raise InputError(f"{folder.location} holds a run, with an audit of its own. Choose another --out.")

    from cropsweep.datasets import audit as auditing
    from cropsweep.datasets.scan import scan
    from cropsweep.studies import defaults, variants
    from cropsweep.studies.model_review import review_models
    from cropsweep.studies.task_checks import read_for_task

    with cache.holding(), watching(quiet) as watcher:
        table, task, tree = read_for_task(loaded, "cpu")
        scanned = scan(table)
        found = auditing.audit(scanned, loaded.job.data, loaded.job.repeat.folds, None, watcher.progress)
        if found.has_objects:
            jobs = [variants.variant_job(tree, variant, {}) for variant in variants.list_variants(loaded.job)]
            review_models(found, jobs, scanned.typical_size, defaults.budget(task, "cpu"))
        announce_data(found.summary, watcher)
        with claimed(folder, watcher.say):
            _write_audit(found, folder)
        watcher.say(f"Audit: {folder.audit_page}")
    return found.summary


def report(out: Out) -> str:
    """Rebuild the report, its tables and its figures from `out` alone. Returns the page's path."""
    return _write_report(Run(out))


def status(out: Out) -> Status:
    """Where each trial stands, during a run or after it."""
    from cropsweep.reporting.status import read_status

    return read_status(Run(out))


def board(out: Out, port: int = 6006) -> None:
    """Serve the run in TensorBoard on this machine, until interrupted."""
    from cropsweep.reporting.board import serve_board

    serve_board(Run(out), port)


def _writable(out: Out, loaded: LoadedJob, writes: bool = True) -> Run:
    folder = Run(out)
    check_out(folder, Location.of(loaded.job.data.source), writes)
    return folder


def _planner(loaded: LoadedJob, folder: Run, allotment: Allotment, watcher: Watcher, pack: bool) -> Planner:
    from cropsweep.studies.grade_plan import planner_for

    loaded = replace(
        loaded, tree=merged({"train": dict.fromkeys(folder.newer_defaults(), False)}, loaded.tree)
    )
    planner = planner_for(loaded, allotment.device, watcher.progress, pack)
    announce_data(planner.audit.summary, watcher)
    return planner


def _write_audit(found: Audit, folder: Run) -> None:
    from cropsweep.reporting.audit_page import write_audit_page
    from cropsweep.studies.audit_output import write_audit

    write_audit(found, folder)
    write_audit_page(folder)


def _write_report(folder: Run) -> str:
    from cropsweep.reporting.report import write_report

    return str(write_report(folder))
