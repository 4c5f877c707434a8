"""The folder of a whole run."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from cropsweep.errors import InputError
from cropsweep.records import AuditSummary, Ledger, Manifest, Suggestion
from cropsweep.runs.files import read_record, read_table, write_record, write_table
from cropsweep.runs.trial import TrialFolder
from cropsweep.spreadsheets import csv_text, parse_csv
from cropsweep.storage import Location, read_early

if TYPE_CHECKING:
    import pyarrow as pa

# What a task's trials store beside their predictions.
_TASK_FILES = {
    "detect": ["matches.parquet"],
    "segment": ["matches.parquet"],
    "grade": ["matches.parquet", "features.json"],
}


@dataclass(frozen=True)
class SeenImage:
    """Enough of a training or validation image to know its copies by."""

    image: str
    digest: str
    jpeg: bytes | None  # a thumbnail; a very large dataset keeps only some


def is_summed_up(suggestion: Suggestion) -> bool:
    """Whether the ledger says all that `status` shows of this search trial."""
    return suggestion.status in ("done", "pruned") and bool(suggestion.epochs and suggestion.curve)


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
    def reading(self, purpose: Literal["choice", "status", "report"] = "choice") -> Iterator[None]:
        """For a block that changes no record. On S3, all that the purpose needs is fetched together."""
        whole = ["audit.json", "samples.parquet", "thumbnails.parquet"] if purpose == "report" else []
        with read_early(self._records / name for name in ["run.json", *whole]):
            manifest = self.manifest()
            trials = [planned.trial for planned in [*manifest.trials, *manifest.parents]]
            ledgers = [] if purpose == "choice" else [search.ledger for search in manifest.searches]
            names = ["settings.json", "result.json"] + ["history.json"] * (purpose != "choice")
            if purpose == "report":
                names += ["predictions.csv", *_TASK_FILES.get(manifest.job.task or "", [])]
            with read_early(map(self._ledger_file, ledgers)):
                for ledger in filter(None, map(self.ledger, ledgers if purpose == "status" else [])):
                    trials += [found.trial for found in ledger.suggestions if not is_summed_up(found)]
                with read_early(self.location / f"trials/{t}/{name}" for t in trials for name in names):
                    yield

    def has_manifest(self) -> bool:
        return (self._records / "run.json").is_file()

    def manifest(self) -> Manifest:
        if manifest := read_record(self._records / "run.json", Manifest):
            return manifest
        raise InputError(f"{self.location} holds no run. Give the folder that `cropsweep run` wrote.")

    def newer_defaults(self) -> list[str]:
        """The switches of `train` that became defaults after this folder was begun, and so stay off in it."""
        if not self.has_manifest():
            return []
        manifest = self.manifest()
        known = {"quick": manifest.quick_by_default, "flip_average": manifest.flip_average_by_default}
        return [switch for switch in known if not known[switch]]

    def write_manifest(self, manifest: Manifest) -> None:
        write_record(self._records / "run.json", manifest)

    def ledger(self, name: str) -> Ledger | None:
        return read_record(self._ledger_file(name), Ledger)

    def write_ledger(self, ledger: Ledger) -> None:
        write_record(self._ledger_file(ledger.name), ledger)

    def audit(self) -> AuditSummary | None:
        return read_record(self._records / "audit.json", AuditSummary)

    def write_audit(self, summary: AuditSummary) -> None:
        write_record(self._records / "audit.json", summary)

    def samples(self) -> pa.Table:
        """A row per usable image: image, label, group, width, height, and metadata as a map."""
        return read_table(self._records / "samples.parquet")

    def write_samples(self, samples: pa.Table) -> None:
        write_table(self._records / "samples.parquet", samples)

    def thumbnails(self) -> dict[str, bytes]:
        """Small JPEGs, by image, of every test image and of those that the audit page shows."""
        table = read_table(self._records / "thumbnails.parquet")
        return dict(zip(table["image"].to_pylist(), table["jpeg"].to_pylist(), strict=True))

    def write_thumbnails(self, jpegs: Mapping[str, bytes]) -> None:
        import pyarrow as pa

        table = pa.table({"image": list(jpegs), "jpeg": pa.array(jpegs.values(), pa.large_binary())})
        write_table(self._records / "thumbnails.parquet", table)

    def seen_images(self) -> list[SeenImage]:
        """The images that some trial may have learnt from. Early runs kept no such record."""
        file = self._records / "seen.parquet"
        return [SeenImage(**row) for row in read_table(file).to_pylist()] if file.is_file() else []

    def write_seen_images(self, seen: Iterable[SeenImage]) -> None:
        import pyarrow as pa

        write_table(self._records / "seen.parquet", pa.Table.from_pylist([vars(one) for one in seen]))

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

    def _ledger_file(self, name: str) -> Location:
        return self.location / "searches" / f"{name}.json"
