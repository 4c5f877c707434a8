"""OUT's layout, with its one reader and one writer."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import ValidationError

from cropsweep.errors import InputError
from cropsweep.records import (
    FORMAT,
    AuditSummary,
    Epoch,
    Feature,
    FeatureTable,
    Ledger,
    Manifest,
    Stored,
    TrialResult,
    TrialSettings,
)
from cropsweep.spreadsheets import csv_text, parse_csv
from cropsweep.storage import Location, read_early

StoredT = TypeVar("StoredT", bound=Stored)


@dataclass(frozen=True)
class Predictions:
    """A final trial's output on its test images."""

    images: list[str]
    labels: np.ndarray  # the true class of each image, as an index
    probabilities: np.ndarray  # (images, classes)


@dataclass(frozen=True)
class SeenImage:
    """Enough of a training or validation image to know its copies by."""

    image: str
    digest: str
    jpeg: bytes | None  # a thumbnail; a very large dataset keeps only some


class _History(Stored):
    epochs: list[Epoch]


class TrialFolder:
    """OUT/trials/<name>. A trial is finished once it has a result."""

    def __init__(self, location: Location) -> None:
        self.location = location
        self.weights = location / "model.safetensors"
        self.checkpoint = location / "checkpoint.safetensors"
        self.model_source = location / "model.py"  # a record of a user's own model; never run from here
        self.traceback = location / "error.txt"
        self.events = location / "events.out.tfevents.cropsweep"

    def settings(self) -> TrialSettings | None:
        return _read(self.location / "settings.json", TrialSettings)

    def write_settings(self, settings: TrialSettings) -> None:
        _write(self.location / "settings.json", settings)

    def result(self) -> TrialResult | None:
        return _read(self.location / "result.json", TrialResult)

    def write_result(self, result: TrialResult) -> None:
        _write(self.location / "result.json", result)

    def clear_result(self) -> None:
        (self.location / "result.json").delete()
        self.traceback.delete()

    def history(self) -> list[Epoch]:
        history = _read(self.location / "history.json", _History)
        return history.epochs if history else []

    def write_history(self, epochs: list[Epoch]) -> None:
        _write(self.location / "history.json", _History(epochs=epochs))

    def features(self) -> list[Feature]:
        """A grader's."""
        table = _read(self.location / "features.json", FeatureTable)
        return table.features if table else []

    def write_features(self, features: list[Feature]) -> None:
        _write(self.location / "features.json", FeatureTable(features=features))

    def predictions(self) -> Predictions:
        header, *rows = self.prediction_rows()
        index = {column.removeprefix("p_"): number for number, column in enumerate(header[3:])}
        return Predictions(
            images=[row[0] for row in rows],
            labels=np.array([index[row[1]] for row in rows]),
            probabilities=np.array([row[3:] for row in rows], dtype=np.float32),
        )

    def write_predictions(self, predictions: Predictions, classes: Sequence[str]) -> None:
        rows = (
            [image, classes[label], classes[shares.argmax()], *shares]
            for image, label, shares in zip(
                predictions.images, predictions.labels, predictions.probabilities, strict=True
            )
        )
        header = ["image", "label", "predicted", *(f"p_{name}" for name in classes)]
        self.write_prediction_rows(header, rows)

    def prediction_rows(self) -> list[list[str]]:
        """The header, then one or more rows for each test image, in order. The image comes first."""
        return parse_csv((self.location / "predictions.csv").read_bytes().decode())

    def write_prediction_rows(self, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
        (self.location / "predictions.csv").write_bytes(csv_text(header, rows).encode())

    def test_images(self) -> list[str]:
        return list(dict.fromkeys(row[0] for row in self.prediction_rows()[1:]))

    def rename_test_images(self, images: list[str]) -> None:
        if (known := self.test_images()) != images:
            (header, *rows), renamed = self.prediction_rows(), dict(zip(known, images, strict=True))
            self.write_prediction_rows(header, ([renamed[image], *rest] for image, *rest in rows))

    def heatmaps(self) -> pa.Table | None:
        """Grad-CAM of a few test images, if the trial stored any: see tasks/heatmaps.py."""
        file = self.location / "heatmaps.parquet"
        return _read_table(file) if file.is_file() else None

    def write_heatmaps(self, heatmaps: pa.Table) -> None:
        _write_table(self.location / "heatmaps.parquet", heatmaps)

    def matches(self) -> pa.Table:
        """Every true and every found object of the test images: see tasks/matching.py."""
        return _read_table(self.location / "matches.parquet")

    def write_matches(self, matches: pa.Table) -> None:
        _write_table(self.location / "matches.parquet", matches)


class Run:
    """The folder that a run or an audit writes, on disk or on S3."""

    def __init__(self, out: str | os.PathLike[str] | Location) -> None:
        self.location = Location.of(out)
        self.report = self.location / "report.html"
        self.audit_page = self.location / "audit.html"
        self.tables = self.location / "tables"
        self.figures = self.location / "figures"
        self._records = self.location / "records"

    def trial(self, name: str) -> TrialFolder:
        return TrialFolder(self.location / "trials" / name)

    @contextmanager
    def reading(self, predictions: bool = False) -> Iterator[None]:
        """For a block that reads every trial: on S3 their records are fetched together, and once."""
        with read_early([self._records / "run.json"]):
            manifest = self.manifest()
            ledgers = [search.ledger for search in manifest.searches]
            with read_early(self.location / "searches" / f"{name}.json" for name in ledgers):
                finals = [planned.trial for planned in [*manifest.trials, *manifest.parents]]
                tried = [
                    s.trial for name in ledgers if (found := self.ledger(name)) for s in found.suggestions
                ]
                files = [
                    f"{t}/{kind}.json" for t in finals + tried for kind in ("settings", "result", "history")
                ]
                if predictions:
                    files += [
                        f"{t}/{name}"
                        for t in finals
                        for name in ("predictions.csv", "matches.parquet", "features.json")
                    ]
                with read_early(self.location / "trials" / file for file in files):
                    yield

    def has_manifest(self) -> bool:
        return (self._records / "run.json").is_file()

    def manifest(self) -> Manifest:
        if manifest := _read(self._records / "run.json", Manifest):
            return manifest
        raise InputError(f"{self.location} holds no run. Give the folder that `cropsweep run` wrote.")

    def write_manifest(self, manifest: Manifest) -> None:
        _write(self._records / "run.json", manifest)

    def ledger(self, name: str) -> Ledger | None:
        return _read(self.location / "searches" / f"{name}.json", Ledger)

    def write_ledger(self, ledger: Ledger) -> None:
        _write(self.location / "searches" / f"{ledger.name}.json", ledger)

    def audit(self) -> AuditSummary | None:
        return _read(self._records / "audit.json", AuditSummary)

    def write_audit(self, summary: AuditSummary) -> None:
        _write(self._records / "audit.json", summary)

    def samples(self) -> pa.Table:
        """A row per usable image: image, label, group, width, height, and metadata as a map."""
        return _read_table(self._records / "samples.parquet")

    def write_samples(self, samples: pa.Table) -> None:
        _write_table(self._records / "samples.parquet", samples)

    def thumbnails(self) -> dict[str, bytes]:
        """Small JPEGs, by image, of every test image and of those that the audit page shows."""
        table = _read_table(self._records / "thumbnails.parquet")
        return dict(zip(table["image"].to_pylist(), table["jpeg"].to_pylist(), strict=True))

    def write_thumbnails(self, jpegs: Mapping[str, bytes]) -> None:
        table = pa.table({"image": list(jpegs), "jpeg": pa.array(jpegs.values(), pa.large_binary())})
        _write_table(self._records / "thumbnails.parquet", table)

    def seen_images(self) -> list[SeenImage]:
        """The images that some trial may have learnt from. Early runs kept no such record."""
        file = self._records / "seen.parquet"
        return [SeenImage(**row) for row in _read_table(file).to_pylist()] if file.is_file() else []

    def write_seen_images(self, seen: Iterable[SeenImage]) -> None:
        _write_table(self._records / "seen.parquet", pa.Table.from_pylist([vars(one) for one in seen]))

    def parts(self, fold: int) -> dict[str, str]:
        """Each image's part in this fold, from split.csv."""
        header, *rows = parse_csv((self.location / "split.csv").read_bytes().decode("utf-8-sig", "replace"))
        column = next((name for name in (f"fold_{fold + 1}", "split") if name in header), None)
        if column is None or any(len(row) != len(header) for row in rows):
            raise InputError(
                f"{self.location / 'split.csv'} has been changed. Run the job again to restore it."
            )
        return {row[0]: row[header.index(column)] for row in rows}

    def write_csv(self, name: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
        (self.location / name).write_bytes(csv_text(header, rows).encode())


def _read(location: Location, kind: type[StoredT]) -> StoredT | None:
    if (stored := location.read_if_there()) is None:
        return None
    try:
        content = json.loads(stored)
        if content["format"] > FORMAT:
            raise InputError(f"{location} was written by a newer cropsweep. Upgrade to open it.")
        return kind.model_validate(content)
    except (ValidationError, json.JSONDecodeError, UnicodeDecodeError, KeyError, TypeError) as error:
        raise InputError(f"{location} is damaged. Delete it and run the job again.") from error


def _write(location: Location, record: Stored) -> None:
    location.write_bytes(record.model_dump_json(indent=1, by_alias=True).encode())


def _read_table(location: Location) -> pa.Table:
    return pq.ParquetFile(pa.BufferReader(location.read_bytes())).read()


def _write_table(location: Location, table: pa.Table) -> None:
    sink = pa.BufferOutputStream()
    pq.write_table(table.replace_schema_metadata({"format": str(FORMAT)}), sink)
    location.write_bytes(sink.getvalue().to_pybytes())
