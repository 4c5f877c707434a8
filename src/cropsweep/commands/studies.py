"""Running a study, and looking at it."""

import json
import sys
from collections import Counter
from pathlib import Path
from typing import Annotated

import typer

import cropsweep
from cropsweep.commands.common import JobArgument, OutArgument, OutOption, Settings, print_table


def run(
    job: JobArgument,
    settings: Settings = None,
    out: OutOption = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="List the trials and train nothing.")] = False,
) -> None:
    """Train the trials that have no result yet, then write the report."""
    if dry_run:
        _list_trials(job, settings or [], out)
        return
    results = cropsweep.run(job, settings or [], out=out)
    print(f"Report: {results.report}")
    if results.failures:
        for trial, cause in results.failures.items():
            print(f"Failed: {trial}: {cause}", file=sys.stderr)
        raise typer.Exit(1)


def audit(job: JobArgument, settings: Settings = None, out: OutOption = None) -> None:
    """Check a dataset for copies, leaks and broken files, and split it."""
    cropsweep.audit(job, settings or [], out=out)


def status(out: OutArgument) -> None:
    """Show where each trial stands, during a run or after it."""
    found = cropsweep.status(out)
    print_table(
        ["variant", "trial", "status", "epochs", f"val {found.metric}", "folder"],
        (
            [t.variant, t.label, t.status, t.epochs and f"{t.epochs_done}/{t.epochs}", t.val, t.trial]
            for t in found.trials
        ),
    )
    for trial in found.trials:
        if trial.error:
            print(f"{trial.variant}, {trial.label} failed: {trial.error}")
    if found.awaiting_search:
        print(f"Waiting for a search's winner: {', '.join(found.awaiting_search)}.")
    counts = Counter({trial.trial: trial.status for trial in found.trials}.values())
    summary = ", ".join(f"{count} {state}" for state, count in counts.items()) or "no trials yet"
    print(f"{'Running' if found.running else 'Not running'}: {summary}.")


def report(out: OutArgument) -> None:
    """Rebuild the report, its tables and its figures."""
    print(f"Report: {cropsweep.report(out)}")


def board(out: OutArgument, port: Annotated[int, typer.Option(min=0, max=65535)] = 6006) -> None:
    """Open a run in TensorBoard."""
    cropsweep.board(out, port)


def models() -> None:
    """List the models that have a short name."""
    from cropsweep.models.registry import catalogue

    print_table(
        ["name", "what it is", "pretrained", "options"],
        ([m.name, m.description, "yes" if m.weights else "no", ", ".join(m.options)] for m in catalogue()),
    )
    print("Any timm classifier's name works too.")


def schema() -> None:
    """Print the JSON Schema of job files, for your editor."""
    from cropsweep.job_schema import job_schema

    print(json.dumps(job_schema(), indent=1))


def demo(
    name: Annotated[str, typer.Argument(help="leaves, mungbean, rice, grape or tomato.")] = "leaves",
    out: Annotated[Path, typer.Option(help="Where the images and the run go.")] = Path("runs/demo"),
) -> None:
    """Run a small study on synthetic images. Nothing is downloaded."""
    from cropsweep.demo import prepare

    job, settings = prepare(name, out)
    run(str(job), settings, str(out / name))


def _list_trials(job: str, settings: list[str], out: str | None) -> None:
    from cropsweep.studies.announce import describe_settings

    plan = cropsweep.plan(job, settings, out=out)
    rows = []
    for trial in plan.trials:
        known = trial.settings and [trial.settings.name, describe_settings(trial.settings)]
        state = "done" if trial.done else "to train" if known else "after the search"
        rows.append([trial.variant, trial.seed, trial.fold, state, *(known or ["", ""])])
    print_table(["variant", "seed", "fold", "status", "trial", "settings"], rows)
    if plan.search_trials:
        print(f"{plan.search_trials} search trial(s) come first.")
