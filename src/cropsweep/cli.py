"""The commands: a thin layer over the Python verbs. Exit status: 0 done, 1 a trial failed, 2 bad input."""

import atexit
import gc
import signal
import sys
from typing import Annotated

import typer

import cropsweep
from cropsweep.commands import sensors, studies, submit, trained
from cropsweep.errors import ClaimLost, InputError, Unavailable

app = typer.Typer(
    help=cropsweep.__doc__,
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,  # its tracebacks can print local variables, and so secrets
    rich_markup_mode=None,
)
for command in (
    studies.run,
    submit.submit,
    studies.audit,
    studies.status,
    studies.report,
    studies.board,
    trained.predict,
    trained.evaluate,
    trained.export,
    sensors.thermal,
    sensors.fluorescence,
    studies.models,
    studies.schema,
    studies.demo,
):
    app.command()(command)


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"cropsweep {version('cropsweep')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None: ...


def _prepare_last_collection() -> None:
    if "triton" in sys.modules:  # which comes with torch, and lists each object that is spared as a leak
        gc.unfreeze()
    else:
        gc.freeze()


def main() -> None:
    # Ending by exception, as Ctrl-C does, stops Ray's processes on the way out.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    # The libraries' millions of objects are never garbage. Searching them as they are imported, and
    # again at exit, takes over a second.
    gc.set_threshold(5000, 10, 100)
    atexit.register(_prepare_last_collection)
    try:
        app()
    except InputError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
    except (Unavailable, ClaimLost) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(1)
