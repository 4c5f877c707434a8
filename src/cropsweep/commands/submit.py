"""Running a study on a cluster."""

from typing import Annotated

import typer

import cropsweep
from cropsweep.commands.common import JobArgument, Settings


def submit(
    job: JobArgument,
    out: Annotated[str, typer.Option(help="An s3:// address that the nodes can write to.")],
    settings: Settings = None,
    address: Annotated[
        str | None,
        typer.Option(help="Ray's job server. Default: RAY_API_SERVER_ADDRESS, or http://127.0.0.1:8265."),
    ] = None,
    detach: Annotated[bool, typer.Option("--detach", help="Return once the job is submitted.")] = False,
) -> None:
    """Check a job, upload its data, and run it on a Ray cluster."""
    submitted = cropsweep.submit(job, settings or [], out=out, address=address, detach=detach)
    raise typer.Exit(submitted.exit_status or 0)
