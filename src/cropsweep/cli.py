"""The commands: a thin layer over the Python verbs. Exit status: 0 done, 1 a trial failed, 2 bad input."""

import signal
import sys
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Annotated, Literal

import typer

import cropsweep
from cropsweep.errors import InputError

app = typer.Typer(
    help=cropsweep.__doc__,
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,  # its tracebacks can print local variables, and so secrets
    rich_markup_mode=None,
)

JobArgument = Annotated[str, typer.Argument(metavar="JOB.yaml|SOURCE", help="A job file or a dataset.")]
Settings = Annotated[
    list[str] | None, typer.Argument(metavar="[key=value]...", help="Such as train.epochs=5.")
]
OutArgument = Annotated[str, typer.Argument(metavar="OUT", help="A run's folder or s3:// address.")]
OutOption = Annotated[str | None, typer.Option(help="A folder or s3:// address. Default: under runs/.")]


@app.command()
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


@app.command()
def audit(job: JobArgument, settings: Settings = None, out: OutOption = None) -> None:
    """Check a dataset for copies, leaks and broken files, and split it."""
    cropsweep.audit(job, settings or [], out=out)


@app.command()
def status(out: OutArgument) -> None:
    """Show where each trial stands, during a run or after it."""
    found = cropsweep.status(out)
    _print_table(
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


@app.command()
def report(out: OutArgument) -> None:
    """Rebuild the report, its tables and its figures."""
    print(f"Report: {cropsweep.report(out)}")


@app.command()
def board(out: OutArgument, port: Annotated[int, typer.Option(min=0, max=65535)] = 6006) -> None:
    """Open a run in TensorBoard."""
    cropsweep.board(out, port)


@app.command()
def predict(
    run_folder: OutArgument,
    images: Annotated[list[str], typer.Argument(help="Image files, or folders of them.")],
    variant: Annotated[str | None, typer.Option(help="Default: the best on validation data.")] = None,
    out: Annotated[str | None, typer.Option(help="A CSV file. Default: standard output.")] = None,
) -> None:
    """Classify new images with a run's best model."""
    from cropsweep.spreadsheets import csv_text
    from cropsweep.storage import Location

    if out and not out.lower().endswith(".csv"):
        raise InputError(f"--out {out} is not a CSV file's name. Give one such as predictions.csv.")
    predictor = cropsweep.load(run_folder, variant)
    rows, unreadable = [], 0
    for found in predictor.stream(images):
        if found.problem:
            unreadable += 1
            print(f"Skipped {found.image}: {found.problem}.", file=sys.stderr)
        else:
            shares = [found.confidence or 0, *found.probabilities.values()]
            rows.append([found.image, found.label, *(round(share, 6) for share in shares)])
    if not rows:
        raise InputError(f"None of the {unreadable} file(s) could be read as an image.")
    text = csv_text(["image", "label", "confidence", *(f"p_{name}" for name in predictor.classes)], rows)
    if out:
        Location.of(out).write_bytes(text.encode())
        print(f"Classified {len(rows):,} images with '{predictor.variant}': {out}")
    else:
        sys.stdout.write(text)


@app.command()
def fluorescence(
    files: Annotated[list[str], typer.Argument(help="F0, Fm, dark, mask or Fv/Fm files, or their folders.")],
    out: Annotated[str, typer.Option(help="The table. Images go beside it.")] = "fluorescence.csv",
    grades: Annotated[str | None, typer.Option(help="Each grade's lowest Fv/Fm: S=0,MR=0.6,R=0.75.")] = None,
    grade_by: Annotated[
        Literal["median", "mean"], typer.Option(help="The statistic that is graded.")
    ] = "median",
    control: Annotated[str | None, typer.Option(help="A pattern in the names of control plants.")] = None,
    interval: Annotated[tuple[float, float], typer.Option(help="Keep pixels with Fv/Fm in here.")] = (0, 1),
    scale: Annotated[tuple[float, float], typer.Option(help="The ends of the colour scale.")] = (0, 0.9),
    size: Annotated[int, typer.Option(help="The side of the square images.")] = 224,
    subtract_dark: Annotated[bool, typer.Option("--subtract-dark", help="Subtract the dark frame.")] = False,
    plant_gap: Annotated[
        int | None, typer.Option(help="Parts this many pixels apart are two plants.")
    ] = None,
    map_unit: Annotated[float, typer.Option(help="The value in ready-made maps that means 1.")] = 1,
) -> None:
    """Measure Fv/Fm per plant, and write images and a table that `run` accepts."""
    measured = cropsweep.fluorescence(
        files,
        out,
        grades=grades,
        grade_by=grade_by,
        control=control,
        interval=interval,
        scale=scale,
        size=size,
        subtract_dark=subtract_dark,
        plant_gap=plant_gap,
        map_unit=map_unit,
    )
    shown = measured.plants[:20]
    _print_table(["plant", "median Fv/Fm", "grade"], ([p.plant, p.median, p.grade] for p in shown))
    print(*measured.notes, f"Table of {len(measured.plants):,} plant(s): {measured.table}", sep="\n")


@app.command()
def models() -> None:
    """List the models that have a short name."""
    from cropsweep.models.registry import catalogue

    _print_table(
        ["name", "what it is", "pretrained", "options"],
        ([m.name, m.description, "yes" if m.weights else "no", ", ".join(m.options)] for m in catalogue()),
    )
    print("Any timm classifier's name works too.")


@app.command()
def demo(
    name: Annotated[str, typer.Argument(help="leaves, mungbean or rice.")] = "leaves",
    out: Annotated[Path, typer.Option(help="Where the images and the run go.")] = Path("runs/demo"),
) -> None:
    """Run a small study on synthetic images. Nothing is downloaded."""
    from cropsweep.demo import prepare

    job, settings = prepare(name, out)
    run(str(job), settings, str(out / name))


def main() -> None:
    # Ending by exception, as Ctrl-C does, stops Ray's processes on the way out.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        app()
    except InputError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)


def _list_trials(job: str, settings: list[str], out: str | None) -> None:
    from cropsweep.studies.announce import describe_settings

    plan = cropsweep.plan(job, settings, out=out)
    rows = []
    for trial in plan.trials:
        known = trial.settings and [trial.settings.name, describe_settings(trial.settings)]
        state = "done" if trial.done else "to train" if known else "after the search"
        rows.append([trial.variant, trial.seed, trial.fold, state, *(known or ["", ""])])
    _print_table(["variant", "seed", "fold", "status", "trial", "settings"], rows)
    if plan.search_trials:
        print(f"{plan.search_trials} search trial(s) come first.")


def _print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    def text(cell: object) -> str:
        return "" if cell is None else f"{cell:.4f}" if isinstance(cell, float) else str(cell)

    lines = [list(header), *([text(cell) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        print("  ".join(cell.ljust(width) for cell, width in zip(line, widths, strict=True)).rstrip())
