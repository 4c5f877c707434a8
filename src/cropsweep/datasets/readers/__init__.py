"""A reader per label format. Each returns None for a source that is not in its format."""

from collections.abc import Callable
from dataclasses import replace

from cropsweep.datasets.readers import class_folders, coco, label_table, labelme, voc, yolo
from cropsweep.datasets.readers.files import SourceFiles
from cropsweep.datasets.readers.label_table import cell_reader
from cropsweep.datasets.readers.names import find_column, natural_order, part_named
from cropsweep.datasets.readers.rows import Rows, read_rows
from cropsweep.datasets.readers.values import as_values, look_measured
from cropsweep.datasets.samples import SampleTable
from cropsweep.datasets.sources import local_source
from cropsweep.datasets.uploads import is_upload, read_upload
from cropsweep.errors import InputError
from cropsweep.job import Data

__all__ = ["Rows", "cell_reader", "find_column", "natural_order", "part_named", "read_rows", "read_source"]

Reader = Callable[[SourceFiles, Data], SampleTable | None]

# Tried in order: the formats with the most distinctive files come first.
SHAPE_READERS: dict[str, Reader] = {
    "Labelme": labelme.read,
    "COCO": coco.read,
    "Pascal VOC": voc.read,
    "YOLO": yolo.read,
}
CLASS_READERS: dict[str, Reader] = {
    "a label table (CSV, TSV or xlsx)": label_table.read,
    "a folder per class": class_folders.read,
}


def read_source(data: Data, task: str | None = None) -> SampleTable:
    """Read `data.source` in whichever format its files show. No image's pixels are decoded.

    Where a folder has both a class per image and shapes, the shapes are read unless `task` is "classify".
    """
    if is_upload(data.source):  # what `submit` read on another machine, so this must stay first
        return read_upload(data, task)
    if task == "grade" or (task is None and data.is_paired):
        from cropsweep.datasets.readers import paired

        return paired.read(data)
    table = _read(data, task)
    if table.task == "classify" and (task == "regress" or (task is None and look_measured(table))):
        return as_values(table, data.source)
    if task in {None, table.task}:
        return table
    if (task, table.task) == ("detect", "segment"):
        return replace(table, task="detect")
    labelled = {"classify": "a class per image", "detect": "boxes", "segment": "outlines"}
    raise InputError(
        f"{data.source} has {labelled[table.task]} ({table.format}), and the task {task} needs "
        f"{labelled[task or '']}. Give other data, or set task={table.task} with a model for that task."
    )


def _read(data: Data, task: str | None) -> SampleTable:
    files = SourceFiles(local_source(data.source))
    if files.given and not (files.root / files.given).stat().st_size:
        raise InputError(f"{data.source} is empty. Save or copy it again.")
    if data.image or data.label:
        if table := label_table.read(files, data):
            return table
        raise InputError(
            f"data.image and data.label name a table's columns, but {data.source} has no label table. "
            "Remove them, or give the table as the source."
        )
    readers = CLASS_READERS if task in {"classify", "regress"} else SHAPE_READERS | CLASS_READERS
    for read in readers.values():
        if table := read(files, data):
            return table
    if not files.given and not files.images:
        raise InputError(f"{data.source} holds no images. Give the folder that holds images and labels.")
    raise InputError(f"No labels were recognised in {data.source}. Give one of: {'; '.join(readers)}.")
