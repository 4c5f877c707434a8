"""A trial's folder."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from cropsweep.records import Epoch, Feature, FeatureTable, Stored, TrialResult, TrialSettings
from cropsweep.runs.files import parsing, read_record, read_table, write_record, write_table
from cropsweep.spreadsheets import csv_text, guard, parse_csv, unguard
from cropsweep.storage import Location

if TYPE_CHECKING:
    import numpy as np
    import pyarrow as pa


@dataclass(frozen=True)
class Predictions:
    """A final trial's output on its test images."""

    images: list[str]
    labels: np.ndarray  # the true class of each image, as an index
    probabilities: np.ndarray  # (images, classes)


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
        self.prediction_file = location / "predictions.csv"
        self.heatmap_file = location / "heatmaps.parquet"

    def settings(self) -> TrialSettings | None:
        return read_record(self.location / "settings.json", TrialSettings)

    def write_settings(self, settings: TrialSettings) -> None:
        write_record(self.location / "settings.json", settings)

    def result(self) -> TrialResult | None:
        return read_record(self.location / "result.json", TrialResult)

    def write_result(self, result: TrialResult) -> None:
        write_record(self.location / "result.json", result)

    def clear_result(self) -> None:
        (self.location / "result.json").delete()
        self.traceback.delete()

    def history(self) -> list[Epoch]:
        history = read_record(self.location / "history.json", _History)
        return history.epochs if history else []

    def write_history(self, epochs: list[Epoch]) -> None:
        write_record(self.location / "history.json", _History(epochs=epochs))

    def features(self) -> list[Feature]:
        """A grader's."""
        table = read_record(self.location / "features.json", FeatureTable)
        return table.features if table else []

    def write_features(self, features: list[Feature]) -> None:
        write_record(self.location / "features.json", FeatureTable(features=features))

    def predictions(self) -> Predictions:
        import numpy as np
        import pyarrow as pa
        from pyarrow import csv

        content = self.prediction_file.read_bytes()
        with parsing(self.prediction_file, delete=self.location):
            table = csv.read_csv(
                pa.BufferReader(content),
                csv.ReadOptions(use_threads=False),
                csv.ParseOptions(newlines_in_values=True),
                csv.ConvertOptions(column_types={"image": pa.string(), "label": pa.string()}, null_values=[]),
            )
            index = {guard(name.removeprefix("p_")): n for n, name in enumerate(table.column_names[3:])}
            # Arrow's own way to NumPy imports pandas, which takes longer than reading fifty trials.
            shares = [np.from_dlpack(column.combine_chunks()) for column in table.columns[3:]]
            return Predictions(
                images=list(map(unguard, table["image"].to_pylist())),
                labels=np.array([index[label] for label in table["label"].to_pylist()]),
                probabilities=np.column_stack(shares).astype(np.float32),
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
        return parse_csv(self.prediction_file.read_bytes().decode())

    def write_prediction_rows(self, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
        self.prediction_file.write_bytes(csv_text(header, rows).encode())

    def test_images(self) -> list[str]:
        return list(dict.fromkeys(row[0] for row in self.prediction_rows()[1:]))

    def rename_test_images(self, images: list[str]) -> None:
        if (known := self.test_images()) != images:
            (header, *rows), renamed = self.prediction_rows(), dict(zip(known, images, strict=True))
            self.write_prediction_rows(header, ([renamed[image], *rest] for image, *rest in rows))

    def heatmaps(self) -> pa.Table | None:
        """Grad-CAM of a few test images, if the trial stored any: see tasks/heatmaps.py."""
        return read_table(self.heatmap_file) if self.heatmap_file.is_file() else None

    def write_heatmaps(self, heatmaps: pa.Table) -> None:
        write_table(self.heatmap_file, heatmaps)

    def matches(self) -> pa.Table:
        """Every true and every found object of the test images: see tasks/matching.py."""
        return read_table(self.location / "matches.parquet", delete=self.location)

    def write_matches(self, matches: pa.Table) -> None:
        write_table(self.location / "matches.parquet", matches)
