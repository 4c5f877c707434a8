"""Arguments and output that several commands share."""

from collections.abc import Iterable, Sequence
from typing import Annotated

import typer

from cropsweep.tabular import aligned

JobArgument = Annotated[str, typer.Argument(metavar="JOB.yaml|SOURCE", help="A job file or a dataset.")]
Settings = Annotated[
    list[str] | None, typer.Argument(metavar="[key=value]...", help="Such as train.epochs=5.")
]
OutArgument = Annotated[str, typer.Argument(metavar="OUT", help="A run's folder or s3:// address.")]
OutOption = Annotated[str | None, typer.Option(help="A folder or s3:// address. Default: under runs/.")]


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    print(aligned(header, rows))
