"""Records as JSON and tables as Parquet. Arrow is imported late, because `status` needs no table."""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from cropsweep.errors import InputError
from cropsweep.records import FORMAT, Stored
from cropsweep.storage import Location

if TYPE_CHECKING:
    import pyarrow as pa


@contextmanager
def parsing(file: Location, delete: Location | str = "it") -> Iterator[None]:
    """Turn a parser's errors into one that says what to delete so that the file is made again."""
    try:
        yield
    except InputError:
        raise
    except (ValueError, LookupError, TypeError, OSError) as error:
        raise InputError(f"{file} is damaged. Delete {delete} and run the job again.") from error


def read_record[Record: Stored](file: Location, kind: type[Record]) -> Record | None:
    if (stored := file.read_if_there()) is None:
        return None
    with parsing(file):
        content = json.loads(stored)
        if content["format"] > FORMAT:
            raise InputError(f"{file} was written by a newer cropsweep. Upgrade to open it.")
        return kind.model_validate(content)


def write_record(file: Location, record: Stored) -> None:
    file.write_bytes(record.model_dump_json(indent=1, by_alias=True).encode())


def read_table(file: Location, delete: Location | str = "it") -> pa.Table:
    import pyarrow as pa
    import pyarrow.parquet as pq

    content = file.read_bytes()
    with parsing(file, delete):
        return pq.ParquetFile(pa.BufferReader(content)).read()


def write_table(file: Location, table: pa.Table) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    sink = pa.BufferOutputStream()
    pq.write_table(table.replace_schema_metadata({"format": str(FORMAT)}), sink)
    file.write_bytes(sink.getvalue().to_pybytes())
