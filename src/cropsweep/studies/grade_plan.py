"""A grade job's trials: each grader, and the segmenters that are its parents."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from typing import Any

import numpy as np

from cropsweep.datasets import thermal
from cropsweep.datasets.facts import Progress
from cropsweep.datasets.pack import shapes_digest
from cropsweep.datasets.readers import natural_order
from cropsweep.datasets.split import Leaks, Split
from cropsweep.datasets.stratify import deal
from cropsweep.job import Canopy, Job, Model, Stage, Train
from cropsweep.job_file import LoadedJob
from cropsweep.records import SEGMENTER, Grading, Preprocessing, TrialSettings, Variant
from cropsweep.storage import Location
from cropsweep.studies import grader_settings
from cropsweep.studies.plan import REVISION, Device, Planner, TrialOrder, fingerprint
from cropsweep.studies.task_checks import named_task
from cropsweep.tasks.symptoms import measure_shapes

_NO_PIXELS = Preprocessing(image_size=(0, 0), mean=(0, 0, 0), std=(1, 1, 1))


@dataclass(frozen=True)
class Count:
    """Rows whose symptoms one segmenter measures."""

    segmenter: str
    rows: np.ndarray
    name: str  # of those rows' images


@dataclass(frozen=True)
class GradeOrder(TrialOrder):
    """The arrays have an entry per row of the pack."""

    groups: np.ndarray = field(kw_only=True)
    thermal: dict[str, np.ndarray] = field(kw_only=True)  # by feature
    labelled: np.ndarray | None = field(kw_only=True)  # the symptoms, where the true masks give them
    counts: list[Count] = field(kw_only=True)  # otherwise; a later one replaces an earlier one's rows
    charged: bool = field(kw_only=True)  # whether its parents' time counts against a search's minutes


def planner_for(loaded: LoadedJob, device: Device, progress: Progress, pack: bool = True) -> Planner:
    return (GradePlanner if named_task(loaded.job) == "grade" else Planner)(loaded, device, progress, pack)


class GradePlanner(Planner):
    """The job's `model` and `train` are the segmenter's. It sees the annotated rows of the graders' split."""

    def __init__(self, loaded: LoadedJob, device: Device, progress: Progress, pack: bool = True) -> None:
        super().__init__(loaded, device, progress, pack)
        samples = self.audit.samples
        self._annotated = np.flatnonzero([sample.annotated for sample in samples])
        self._symptoms = natural_order({shape.label for sample in samples for shape in sample.shapes})
        self._contents = [
            d + shapes_digest(s.shapes) for d, s in zip(self.audit.digests, samples, strict=True)
        ]
        self._inner_folds = cache(self._deal_training_rows)
        self._networks: dict[str, TrialSettings] = {}  # by grader, its job's model and training
        self._parents: dict[str, dict[str, TrialSettings]] = {}  # by grader and role
        self._splits: dict[str, tuple[Split, np.ndarray]] = {}  # by segmenter, with the rows that it measures
        self._charged: set[str] = set()

    def variant_job(self, variant: Variant, searched: Mapping[str, Any]) -> Job:
        return grader_settings.with_search_space(super().variant_job(variant, searched), variant)

    def settings(self, job: Job, seed: int, fold: int, search: str | None = None) -> TrialSettings:
        network = super().settings(job, seed, fold)
        grader = grader_settings.resolve(job, self.job, self.audit.samples, self._symptoms)
        # A search of the grader alone uses the final segmenter. Any other trains its own, without test data.
        blind = bool(search and job.search and any(not key.startswith("grader") for key in job.search.space))
        parents = self._segmenters(network, grader.folds or 1, blind) if grader.needs_segmenter else {}
        grading = Grading(
            grader=grader,
            canopy=None if grader.inputs == "rgb" else job.data.canopy or Canopy(),
            symptoms=[] if grader.inputs == "thermal" else self._symptoms,
            segmenters=[parent.name for parent in parents.values()],
        )
        own = {
            "purpose": "search" if search else "final",
            "task": "grade",
            "model": Model(name=grader.name),
            "weights": None,
            "train": Train(metric=grader.metric, stages=[Stage(epochs=1)]),
            "preprocessing": _NO_PIXELS,
            "grading": grading,
        }
        parts = list(self.audit.split(fold, job.data.leaks).parts().values())[: 2 if search else 3]
        words = [grader.name, str(grader.inputs), "search" if search else f"seed{seed}"]
        words += [f"fold{fold + 1}"] * (job.repeat.folds > 1)
        data = [self._graded_digest(rows, grading) for rows in parts]
        lineage = [parent.fingerprint for parent in parents.values()]
        settings = _named(network.model_copy(update=own), words, search, data, lineage)
        self._networks[settings.name], self._parents[settings.name] = network, parents
        if blind:
            self._charged.add(settings.name)
        return settings

    def parents(self, settings: TrialSettings) -> dict[str, TrialSettings]:
        return self._parents.get(settings.name, {})

    def network(self, settings: TrialSettings) -> TrialSettings:
        return self._networks.get(settings.name, settings)

    def check_ready(self, settings: TrialSettings) -> None:
        if segmenter := next(iter(self.parents(settings).values()), None):
            super().check_ready(segmenter)

    def order(self, settings: TrialSettings, out: Location) -> TrialOrder:
        if not settings.grading:
            split, order = self._splits[settings.name][0], super().order(settings, out)
            rows = {f"{part}_rows": members for part, members in split.parts().items()}
            return replace(order, labels=np.full_like(order.labels, -1), **rows)  # type: ignore[arg-type]
        network = self.network(settings).model_copy(update={"purpose": settings.purpose})
        grader, measured = settings.grading.grader, [self._splits[n][1] for n in settings.grading.segmenters]
        return GradeOrder(
            **vars(replace(super().order(network, out), settings=settings)),
            groups=self.audit.groups,
            thermal=self._thermal_columns if settings.grading.canopy else {},
            labelled=self._labelled_symptoms if grader.masks == "labelled" else None,
            counts=[
                Count(name, rows, fingerprint([self.audit.digests[row] for row in rows])[:12])
                for name, rows in zip(settings.grading.segmenters, measured, strict=True)
            ],
            charged=settings.name in self._charged,
        )

    def test_images(self, settings: TrialSettings) -> list[str]:
        if settings.name not in self._splits:
            return super().test_images(settings)
        return [self.audit.samples[row].image for row in self._splits[settings.name][0].test]

    def _segmenters(self, network: TrialSettings, folds: int, blind: bool) -> dict[str, TrialSettings]:
        """By role. The inner ones divide the training rows, so that no test mask can shape a grader."""
        split = self.audit.split(network.fold, network.leaks)
        measured = np.union1d(split.train, split.val) if blind else np.arange(len(self.audit.samples))
        plans = {SEGMENTER: (replace(split, test=split.val) if blind else split, measured)}
        for number, held in enumerate(self._inner_folds(network.fold, network.leaks, folds), 1):
            inner = Split(np.setdiff1d(split.train, held), split.val, held)
            plans[f"{SEGMENTER} {number} of {folds} for training counts"] = (inner, held)

        segmenters = {}
        for role, (whole, rows) in plans.items():
            own = Split(*(np.intersect1d(part, self._annotated) for part in whole.parts().values()))
            grader_settings.check_annotated(own, self.audit.samples, inner=role != SEGMENTER)
            data = [[self._contents[row] for row in part] for part in own.parts().values()]
            settings = network.model_copy(update={"classes": self._symptoms, "ordered": False})
            segmenters[role] = _named(settings, [network.name.rpartition("-")[0]], data)
            self._splits[segmenters[role].name] = own, rows
        return segmenters

    def _deal_training_rows(self, fold: int, leaks: Leaks, folds: int) -> list[np.ndarray]:
        if folds == 1:
            return []
        rows, samples = self.audit.split(fold, leaks).train, self.audit.samples
        kinds = [(2 * int(self.audit.labels[row]) + samples[row].annotated,) for row in rows]
        dealt = deal(self.audit.groups[rows], kinds, [1 / folds] * folds, ranked=False)
        return [rows[dealt == number] for number in range(folds)]

    def _graded_digest(self, rows: np.ndarray, grading: Grading) -> str:
        photos = self._contents if grading.grader.masks == "labelled" else self.audit.digests
        contents: list[Any] = [self.audit.labels[rows].tolist(), self.audit.groups[rows].tolist()]
        contents += [photos[row] for row in rows]
        if grading.canopy:
            contents += [thermal.REVISION]
            contents += [
                (self.audit.samples[row].thermal_digest, self.audit.samples[row].air_temperature)
                for row in rows
            ]
        return fingerprint(contents)

    @cached_property
    def _readings(self) -> list[thermal.Reading]:
        paths = [sample.thermal for sample in self.audit.samples if sample.thermal]
        return thermal.measure_all(paths, self.job.data.canopy or Canopy())

    @cached_property
    def _thermal_columns(self) -> dict[str, np.ndarray]:
        rows = [
            r.with_air(s.air_temperature) for r, s in zip(self._readings, self.audit.samples, strict=True)
        ]
        return {name: np.array([row[name] for row in rows]) for name in rows[0]}

    @cached_property
    def _labelled_symptoms(self) -> np.ndarray:
        return np.stack([measure_shapes(sample.shapes, self._symptoms) for sample in self.audit.samples])


def _named(settings: TrialSettings, words: list[str], *inputs: Any) -> TrialSettings:
    own = settings.model_dump(mode="json", exclude={"format", "name", "fingerprint"})
    digest = fingerprint(REVISION, own, *inputs)
    return settings.model_copy(update={"name": "-".join([*words, digest[:12]]), "fingerprint": digest})
