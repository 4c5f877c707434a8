"""The verb `evaluate`: a run's model on labelled images from another site or year."""

from __future__ import annotations

import math
from collections.abc import Mapping
from contextlib import suppress

import numpy as np

from cropsweep.datasets.facts import Progress
from cropsweep.datasets.groups import declared_groups, roboflow_sources
from cropsweep.datasets.links import link_equal, merge
from cropsweep.datasets.phrases import counted, listed
from cropsweep.datasets.samples import Sample
from cropsweep.errors import InputError
from cropsweep.inference import labelled as labels
from cropsweep.inference.evaluated import Evaluation
from cropsweep.inference.loading import load
from cropsweep.inference.overlap import find_overlap
from cropsweep.inference.predictor import File, Predictor
from cropsweep.inference.scoring import Scored, score
from cropsweep.inference.writer import CsvRows, check_free, writing_text
from cropsweep.job import Data
from cropsweep.job_file import JobOverrides, JobSource, load_job
from cropsweep.reporting.statistics import Estimate, group_draws, interval
from cropsweep.reporting.wording import MEASURES
from cropsweep.runs import Run
from cropsweep.storage import Location
from cropsweep.tabular import Table
from cropsweep.terminal import watching

_SETTINGS = [f"data.{key}" for key in ("image", "label", "group", "thermal", "air_temperature")]
# Each table of a result, and its file in `out`.
_FILES = {"table": "scores", "classes": "classes", "copies": "copies", "problems": "problems"}


def evaluate(
    run: File,
    source: JobSource | None = None,
    overrides: JobOverrides = (),
    *,
    variant: str | None = None,
    ensemble: bool = False,
    model_file: File | None = None,
    test_images: bool = False,
    out: File | None = None,
    overwrite: bool = False,
    quiet: bool = False,
) -> Evaluation:
    """Score a run's model on labelled images. `variant`, `ensemble` and `model_file` are as for `load`.

    Args:
        source: A dataset or a dataset file, all of whose images are scored. Without it, the model's own
            test images are, which gives the score that the run reported.
        overrides: Such as `data.label=severity` or `data.group=plot`. By default, as in training.
        test_images: `source` is the training dataset in a new place: score only the test images.
        out: A folder for scores.csv, classes.csv, copies.csv and problems.csv.

    >>> cropsweep.evaluate("runs/coffee", "site-b/labels.csv").scores["macro_f1"]
    """
    folder, own_test = Run(run), test_images or source is None
    for key in (
        overrides if isinstance(overrides, Mapping) else (text.partition("=")[0] for text in overrides)
    ):
        if key not in (*_SETTINGS, "data"):
            raise InputError(
                f"'{key}' cannot be set here, as the model is trained. Set {listed(_SETTINGS)} only."
            )
    data = load_job(source or {"data": folder.manifest().job.data.model_dump()}, overrides).job.data
    files = {name: Location.of(out) / f"{file}.csv" for name, file in _FILES.items()} if out else {}
    if out and Location.of(out).is_inside(Location.of(data.source)):
        raise InputError(
            f"{out} is inside the dataset, which is only read. Choose another folder with --out."
        )
    if Location.of(data.source) in files.values():
        raise InputError(f"{data.source} is an input, which is only read. Choose another folder with --out.")
    check_free(files.values(), overwrite)
    predictor = load(run, variant, ensemble=ensemble, model_file=model_file)
    with watching(quiet) as watcher:
        result = (_on_test_images if own_test else _on_new_images)(folder, predictor, data, watcher.progress)
    for name, file in files.items():
        if rows := getattr(result, name):
            with writing_text(file) as stream:
                CsvRows(stream).add(rows)
        else:
            file.delete()  # an earlier evaluation's
    return result


def _on_test_images(run: Run, predictor: Predictor, data: Data, progress: Progress) -> Evaluation:
    labelled = labels.prepare(predictor, labels.own_test_set(run, predictor, data), progress)
    samples = run.samples()
    group_of = dict(zip(samples["image"].to_pylist(), samples["group"].to_pylist(), strict=True))
    groups = np.unique([group_of[sample.image] for sample in labelled.samples], return_inverse=True)[1]
    result = _evaluation(predictor, labelled, score(predictor, labelled, progress), groups)
    if len(predictor.trials) == 1 and (reported := run.trial(predictor.trials[0]).result()):
        result.reported.update(reported.test)
    if predictor.settings.leaks == "keep":
        result.warnings.append(
            "This model was trained with data.leaks=keep, so it may have seen copies of them."
        )
    return result


def _on_new_images(run: Run, predictor: Predictor, data: Data, progress: Progress) -> Evaluation:
    table = labels.read_labels(predictor, data)
    declared, unmet = _declared(table.samples, data, predictor.trained_on)
    labelled = labels.prepare(predictor, table, progress)
    samples, overlap = labelled.samples, find_overlap(run, predictor.settings, labelled.files, progress)
    links = [
        *link_equal(declared[sample.image] for sample in samples),
        *link_equal(roboflow_sources(samples)),
    ]
    groups, scored = merge(len(samples), links + overlap.links), score(predictor, labelled, progress)
    result = _evaluation(predictor, labelled, scored, groups)
    result.copies.extend(
        {"image": samples[row].image, "copy_of": original, "detail": detail}
        for row, (original, detail) in sorted(overlap.copies.items(), key=lambda pair: samples[pair[0]].image)
    )
    if result.copies:
        metric, others = predictor.settings.train.metric, np.ones(len(samples), np.int64)
        others[list(overlap.copies)] = 0
        without = scored.resample(others, np.array([[0.0, 1.0]]))[metric][0] if others.any() else math.nan
        examples = listed((f"{row['image']} (of {row['copy_of']})" for row in result.copies), 3)
        result.warnings.append(
            f"{len(result.copies):,} of the {counted(len(samples), 'image')} "
            f"{'are copies of images' if len(result.copies) > 1 else 'is a copy of an image'} that the model "
            f"was trained or chosen on, which inflates these scores: {examples}."
            + (f" On the others, {metric} is {without:.4f}." if math.isfinite(without) else "")
        )
    result.warnings.extend(filter(None, [overlap.caveat, unmet]))
    return result


def _declared(
    samples: list[Sample], data: Data, trained_on: Data
) -> tuple[dict[str, str | None], str | None]:
    """Each image's group, and a warning if the training data's kind of group could not be found here."""
    names = [sample.image for sample in samples]
    if data.group or not trained_on.group:
        return dict(zip(names, declared_groups(samples, data.group), strict=True)), None
    with suppress(InputError):
        return dict(zip(names, declared_groups(samples, trained_on.group), strict=True)), None
    return dict.fromkeys(names), (
        f"Training grouped images by '{trained_on.group}', and these images have no such group. "
        "If several show one plant, set data.group, or the intervals are too narrow."
    )


def _evaluation(
    predictor: Predictor, labelled: labels.Labelled, scored: Scored, groups: np.ndarray
) -> Evaluation:
    scores, count = scored.scores(), int(groups.max()) + 1
    blocks = [scored.resample(groups, draws) for draws in group_draws(count)]
    intervals = {}
    for metric, value in scores.items():
        resampled = np.concatenate([block[metric] for block in blocks])
        if found := interval(Estimate(np.array([value]), resampled), count):
            low, high = np.clip([found.low, found.high], *MEASURES[metric].limits).tolist()
            intervals[metric] = low, high
    problems = Table(
        problem.model_dump(include={"image", "problem", "detail"}) for problem in labelled.problems
    )
    return Evaluation(
        predictor.variant,
        scored.images,
        count,
        scores,
        intervals,
        Table(scored.by_class),
        Table(),
        problems,
        list(labelled.warnings),
    )
