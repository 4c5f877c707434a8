"""Labelled images for a model that is already trained: read as for training, with its classes by name."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from cropsweep.datasets.facts import Progress
from cropsweep.datasets.groups import value_key
from cropsweep.datasets.phrases import counted, listed, quoted
from cropsweep.datasets.readers import read_source
from cropsweep.datasets.readers.names import plain
from cropsweep.datasets.readers.rows import TABLE_SUFFIXES
from cropsweep.datasets.samples import Sample, SampleTable
from cropsweep.datasets.scan import ImageFile, scan
from cropsweep.datasets.uploads import is_upload
from cropsweep.datasets.usable import ensure_pack, usable_files
from cropsweep.errors import InputError
from cropsweep.inference.predictor import Predictor, finds_objects
from cropsweep.job import Data
from cropsweep.records import Problem
from cropsweep.runs import Run
from cropsweep.storage import Location

# The columns that a new table may share with the training one: all are tried first, then fewer.
_TEMPERATURES = ("thermal", "air_temperature")
_INHERITED = [("image", "label", *_TEMPERATURES), ("label", *_TEMPERATURES), _TEMPERATURES]
# No split is made here. A stated one keeps the reader from judging the table's own.
_UNUSED_SPLIT = [0.8, 0.1, 0.1]


@dataclass(frozen=True)
class Labelled:
    files: list[ImageFile]  # in the order of the pack's rows; each label is one of the model's classes
    pack: Path | None  # a grader reads the files themselves
    problems: list[Problem]
    warnings: list[str]

    @property
    def samples(self) -> list[Sample]:
        return [file.sample for file in self.files]


def read_labels(predictor: Predictor, data: Data) -> SampleTable:
    """A table's columns are those of the training table, unless it lacks them or `data` names others."""
    if is_upload(data.source):  # it holds the table as it was read for training
        return read_source(data, predictor.task)
    trained, errors = predictor.trained_on, []
    for keys in _INHERITED:
        columns = {key: getattr(data, key) or getattr(trained, key) for key in keys}
        try:
            table = _read(predictor, data.model_copy(update=columns | {"canopy": trained.canopy}))
        except InputError as error:
            errors.append(error)
            continue
        unused = {plain(name) for sample in table.samples[:1] for name in sample.metadata}
        if "label" not in keys and not data.label and trained.label and plain(trained.label) in unused:
            raise errors[-1]  # the labels are there, with a fault: another column must not stand in for them
        return table
    # A table's fault is told in terms of the training columns. Any other source has no columns.
    raise errors[0 if data.source.lower().endswith(TABLE_SUFFIXES) else -1]


def own_test_set(run: Run, predictor: Predictor, data: Data) -> SampleTable:
    """The model's own test images, from the dataset that it was trained on."""
    if not Location.of(data.source).exists():
        raise InputError(
            f"The dataset {data.source} is not there. If it has moved, give its new place: to evaluate as "
            "SOURCE with --test-images, or to export as --data."
        )
    return chosen(read_labels(predictor, data), run.trial(predictor.trials[0]).test_images(), data.source)


def chosen(table: SampleTable, images: Collection[str], source: str) -> SampleTable:
    """These images of the training dataset, and no others."""
    wanted = set(images)
    samples = [sample for sample in table.samples if sample.image in wanted]
    if missing := sorted(wanted - {sample.image for sample in samples}):
        raise InputError(
            f"{source} lacks {len(missing):,} of the run's {len(wanted):,} images that are needed, such as "
            f"{missing[0]}. Give the dataset that the model was trained on."
        )
    return replace(table, samples=samples, problems=[])


def prepare(predictor: Predictor, table: SampleTable, progress: Progress) -> Labelled:
    table, warnings = (table, []) if predictor.task == "regress" else _in_classes(table, predictor.classes)
    size = None if predictor.task == "grade" else predictor.settings.preprocessing.fitted_size
    files, facts, problems = usable_files(scan(table), size, progress)
    if left_out := [f"{problem.image} ({problem.problem})" for problem in problems if problem.left_out]:
        warnings.append(f"{counted(len(left_out), 'file')} could not be used: {listed(left_out)}.")
    return Labelled(files, size and ensure_pack(files, facts, size, progress), problems, warnings)


def _read(predictor: Predictor, data: Data) -> SampleTable:
    """A grader is given only what it needs: new plants come without outlines."""
    unneeded = dict.fromkeys({"thermal", "air_temperature", "annotations"} - predictor.needs)
    data = data.model_copy(update=unneeded | {"split": data.split or _UNUSED_SPLIT})
    return read_source(data, "classify" if predictor.task == "grade" and not data.thermal else predictor.task)


def _in_classes(table: SampleTable, classes: list[str]) -> tuple[SampleTable, list[str]]:
    """Images and objects of a class that the model does not know are left out."""
    known = _matching(table.classes, classes)
    if not known:
        raise InputError(
            f"None of these images' classes ({quoted(table.classes, 10)}) is one of the model's "
            f"({quoted(classes, 10)}). Classes are matched by name: rename them, or check data.label."
        )
    whole = not finds_objects(table.task)
    labels = (s.label for s in table.samples) if whole else (x.label for s in table.samples for x in s.shapes)
    unknown = Counter(label for label in labels if label not in known)
    samples = [
        replace(
            sample,
            label=known.get(sample.label or ""),
            shapes=[
                replace(shape, label=known[shape.label]) for shape in sample.shapes if shape.label in known
            ],
        )
        for sample in table.samples
        if not whole or sample.label in known
    ]
    warnings = []
    if unknown:
        names = (
            f"'{name}' ({counted(count, 'image' if whole else 'object')})" for name, count in unknown.items()
        )
        warnings.append(
            f"The model does not know {listed(names, 20)}, which the scores leave out. Its classes are "
            f"{quoted(classes, 20)}."
        )
    return replace(table, classes=classes, samples=samples), warnings


def _matching(names: list[str], classes: list[str]) -> Mapping[str, str]:
    """The model's class for each name: the same, or else the only one that differs in case or spacing."""

    def key(name: str) -> str:
        return value_key(name.replace("_", " "))

    keys = Counter(map(key, classes))
    alike = {key(name): name for name in classes if keys[key(name)] == 1}
    return {name: match for name in names if (match := name if name in classes else alike.get(key(name)))}
