"""From a job and its audited data to fingerprinted trials."""

import hashlib
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal

import numpy as np

from cropsweep.datasets.audit import audit
from cropsweep.datasets.facts import Progress
from cropsweep.datasets.pack import shapes_digest
from cropsweep.datasets.scan import scan
from cropsweep.datasets.split import Leaks
from cropsweep.datasets.tiles import frame_side, windows
from cropsweep.errors import InputError
from cropsweep.job import Job
from cropsweep.job_file import LoadedJob, validate
from cropsweep.models import own, registry
from cropsweep.records import Preprocessing, TrialSettings, Variant
from cropsweep.storage import Location
from cropsweep.studies import defaults
from cropsweep.studies.model_review import review_models
from cropsweep.studies.task_checks import check_objects_in_every_part, check_suits_task, read_and_check
from cropsweep.studies.variants import list_variants, variant_job
from cropsweep.tasks.table import TASKS

# Raise this whenever a change to the built-in code changes what a trial gives.
REVISION = 1

Device = Literal["cpu", "cuda", "mps"]


@dataclass(frozen=True)
class TrialOrder:
    """All that a worker needs to carry out one trial."""

    settings: TrialSettings
    out: Location
    pack: Location
    labels: np.ndarray  # per row of the pack; -1 where the trial may not look
    sizes: np.ndarray  # per row of the pack, the height and width of the original
    train_rows: np.ndarray
    val_rows: np.ndarray
    test_rows: np.ndarray  # none in a search trial
    test_images: list[str]
    weights: Location | None = None  # the pretrained ones, once they are shared: see staging.py
    claim: str | None = None  # lets a worker check that this run still holds OUT
    model_source: bytes | None = None  # the file of a user's own model
    fast_gpu: bool = False


def fingerprint(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()


class Planner:
    """Reads and audits the job's data, then names the trials on it."""

    def __init__(self, loaded: LoadedJob, device: Device, progress: Progress, pack: bool = True) -> None:
        self._progress, self._accelerated = progress, device != "cpu"
        self.model_digest = cache(own.trust)
        self.variants = list_variants(loaded.job)
        table, self._task, self._tree = read_and_check(loaded, device)
        self._budget = budget = defaults.budget(self._task, device)
        base = validate(self._tree, "The job")
        base_model = registry.describe(own.pinned(base.model, self.model_digest))
        # The variants share these with the base, so that a comparison changes only what it names.
        self._augment = defaults.default_augment(base, self._task, base_model)
        self._tree["train"] = defaults.quick_settings(base, self._task, base_model) | self._tree["train"]
        self.job = defaults.with_augment(validate(self._tree, "The job"), self._augment)
        jobs = [self.variant_job(variant, {}) for variant in self.variants]

        scanned = scan(table)
        self._typical_size = scanned.typical_size
        shape = defaults.image_shape(jobs[0].train, base_model, self._typical_size, budget)
        frame = frame_side(shape, jobs[0].train.tiles)
        fitted = ((frame, frame) if frame else shape) if pack else None
        self.audit = audit(scanned, self.job.data, self.job.repeat.folds, fitted, progress)
        check_objects_in_every_part(self.audit)
        review_models(self.audit, jobs, self._typical_size, budget)
        self._pack = cache(self.audit.pack)  # naming a pack hashes every row
        self._part_digest = cache(self._digest_part)
        self._deep_range = cache(
            lambda fold, leaks: self.audit.deep_range(self.audit.split(fold, leaks).train)
        )
        # Every variant gets the base's budget, so that a comparison changes only what it names.
        training = self.audit.split(0, self.job.data.leaks).train
        self._train_images = sum(self.audit.samples[row].annotated for row in training) or len(training)
        seen = np.array(self._typical_size[::-1]) * (frame or 0) // max(self._typical_size)
        samples = self._train_images * len(windows(tuple(seen), shape))  # each tile is one
        self._epochs = defaults.default_epochs(samples, jobs[0].train, base_model, budget)

    def variant_job(self, variant: Variant, searched: Mapping[str, Any]) -> Job:
        job = defaults.with_augment(variant_job(self._tree, variant, searched), self._augment)
        # A model's file is read once, so that editing it during a run cannot mix two versions in one study.
        return job.model_copy(update={"model": own.pinned(job.model, self.model_digest)})

    def settings(self, job: Job, seed: int, fold: int, search: str | None = None) -> TrialSettings:
        """A final trial or, given a ledger's name, a trial of that search."""
        facts, leaks = registry.describe(job.model), job.data.leaks
        shape = defaults.image_shape(job.train, facts, self._typical_size, self._budget)
        train = defaults.resolve_train(job, facts, shape, self._epochs, self._train_images)
        check_suits_task(job, self._task)
        self._check(job, train.batch_size or 0)
        purpose: Literal["final", "search"] = "search" if search else "final"
        settings = TrialSettings(
            name="",
            fingerprint="",
            purpose=purpose,
            task=self._task,
            classes=self.audit.outputs,
            ordered=bool(job.data.ordered),
            seed=seed,
            fold=fold,
            leaks=leaks,
            model=registry.resolved(job.model),
            weights=facts.weights,
            train=train,
            preprocessing=Preprocessing(
                image_size=shape,
                mean=facts.mean,
                std=facts.std,
                deep_range=self._deep_range(fold, leaks),
                frame=frame_side(shape, train.tiles),
                label_scale=self._label_scale(fold, leaks),
            ),
        )
        parts = ["train", "val"] if search else ["train", "val", "test"]
        digest = fingerprint(
            REVISION,
            search,
            [self._part_digest(fold, leaks, part) for part in parts],
            settings.model_dump(mode="json", exclude={"format"}),
        )
        words = [
            re.sub(r"[^\w-]+", "-", settings.model.name.replace(".py:", "-"))[:24],
            "search" if search else f"seed{seed}",
        ]
        words += [f"fold{fold + 1}"] if self.job.repeat.folds > 1 else []
        return settings.model_copy(update={"name": "-".join([*words, digest[:12]]), "fingerprint": digest})

    def parents(self, settings: TrialSettings) -> dict[str, TrialSettings]:
        """The trials that this one builds on, by their role."""
        return {}

    def network(self, settings: TrialSettings) -> TrialSettings:
        """What the job's `model` and `train` came to, for this trial."""
        return settings

    def check_ready(self, settings: TrialSettings) -> None:
        """Refuse now what would otherwise fail on a worker, perhaps hours into the study."""
        model, size = settings.model, settings.preprocessing.image_size
        if own.is_own(model.name):
            from cropsweep.models.own_check import check_own

            staged = any(stage.unfreeze != "all" for stage in settings.train.stages or [])
            check_own(model, TASKS[settings.task].network, len(settings.classes), size, staged)
        else:
            registry.check_input(model, size)
            registry.fetch_weights(model)

    def order(self, settings: TrialSettings, out: Location) -> TrialOrder:
        split = self.audit.split(settings.fold, settings.leaks)
        test_rows = split.test if settings.purpose == "final" else split.test[:0]
        labels = np.full_like(self.audit.labels, -1)
        for rows in (split.train, split.val, test_rows):
            labels[rows] = self.audit.labels[rows]
        pack = Location.of(self._pack(*settings.preprocessing.fitted_size, self._progress))
        images = self.test_images(settings) if settings.purpose == "final" else []
        code = own.source(settings.model) if settings.model.sha256 else None
        return TrialOrder(
            settings,
            out,
            pack,
            labels,
            self.audit.sizes,
            split.train,
            split.val,
            test_rows,
            images,
            model_source=code,
            fast_gpu=bool(self.job.resources.fast_gpu),
        )

    def test_images(self, settings: TrialSettings) -> list[str]:
        return [self.audit.samples[row].image for row in self.audit.split(settings.fold, settings.leaks).test]

    def _label_scale(self, fold: int, leaks: Leaks) -> tuple[float, float] | None:
        if self.audit.task != "regress":
            return None
        values = self.audit.labels[self.audit.split(fold, leaks).train]
        if not np.ptp(values):
            raise InputError(f"Every training image has the value {values[0]:g}. Check data.label.")
        return float(values.mean()), float(values.std())

    def _digest_part(self, fold: int, leaks: Leaks, part: str) -> str:
        rows = getattr(self.audit.split(fold, leaks), part)
        # An image with a class has no shapes, and so nothing after its digest.
        contents = [self.audit.digests[row] + shapes_digest(self.audit.samples[row].shapes) for row in rows]
        return fingerprint(contents, self.audit.labels[rows].tolist())

    def _check(self, job: Job, batch_size: int) -> None:
        if job.train.metric != self.job.train.metric:
            raise InputError("train.metric cannot vary within a job: it is what the variants are ranked by.")
        if job.train.precision == "fp16" and not self._accelerated:
            raise InputError("train.precision: fp16 needs a GPU. Use auto, bf16 or fp32.")
        workers = job.resources.workers
        if workers > 1 and min(batch_size, self._train_images) < 2 * workers:
            raise InputError(
                f"train.batch_size ({batch_size}) is shared by {workers} workers, and each needs two images. "
                "Raise it, or lower resources.workers."
            )
