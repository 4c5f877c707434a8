"""Carrying out a grader's trial, which fits in moments and without the loop."""

import time

import numpy as np
import torch

from cropsweep.datasets.pack import Pack
from cropsweep.errors import InputError
from cropsweep.inference.grading import Segmenter
from cropsweep.models.tensors import load_tensors, save_tensors
from cropsweep.records import Calibration, Scores, TrialResult
from cropsweep.runs import Predictions, Run, TrialFolder
from cropsweep.studies.grade_plan import Count, GradeOrder
from cropsweep.studies.recorder import Recorder
from cropsweep.tasks.class_metrics import confusion, scores
from cropsweep.tasks.grade import Columns, fit_grader
from cropsweep.tasks.symptoms import symptom_features
from cropsweep.training.team import Team


def grade(
    order: GradeOrder, pack: Pack, folder: TrialFolder, recorder: Recorder, device: torch.device
) -> TrialResult | None:
    """Fit, score and save all but the result. Several workers share the photos, and then the leader fits."""
    settings, run, team = order.settings, Run(order.out), Team()
    assert settings.grading
    if team.is_leader:
        recorder.on_start([])
    parents = [_finished(run.trial(count.segmenter)) for count in order.counts]
    measured = order.labelled
    if order.counts:
        measured = np.full((len(order.labels), len(settings.grading.symptoms), 3), np.nan)
        for count in order.counts:
            measured[count.rows] = _symptoms(run.trial(count.segmenter), count, pack, device, recorder, team)
    if not team.is_leader:
        return None
    symptoms = {} if measured is None else symptom_features(measured, settings.grading)
    columns = order.thermal | symptoms

    started, rows = time.perf_counter(), order.train_rows
    fitted = fit_grader(
        settings, _of(order.thermal, rows), _of(symptoms, rows), order.labels[rows], order.groups[rows]
    ).calibrated(_of(columns, order.val_rows), order.labels[order.val_rows])
    seconds = time.perf_counter() - started + order.charged * sum(parent.train_seconds for parent in parents)

    def answers(rows: np.ndarray) -> tuple[np.ndarray, Scores]:
        shares = fitted.probabilities(_of(columns, rows)).astype(np.float32)
        matrix = confusion(order.labels[rows], shares.argmax(1), len(settings.classes))
        return shares, scores(matrix, settings.ordered)

    result = TrialResult(status="done", val=answers(order.val_rows)[1], train_seconds=seconds)
    if settings.purpose == "final":
        shares, result.test = answers(order.test_rows)
        result.calibration = Calibration(temperature=fitted.temperature)
        if parents:  # beside the segmenter, a grader has no size and takes no time
            result.cost, result.device, result.precision = (
                parents[0].cost,
                parents[0].device,
                parents[0].precision,
            )
            result.test |= {name: parents[0].test[name] for name in ("mask_map50", "mask_map")}
        fitted.save(folder.weights)
        folder.write_features(fitted.features)
        predictions = Predictions(order.test_images, order.labels[order.test_rows], shares)
        folder.write_predictions(predictions, settings.classes)
    recorder.events.end(result)
    return result


def _of(columns: Columns, rows: np.ndarray) -> Columns:
    return {name: values[rows] for name, values in columns.items()}


def _finished(parent: TrialFolder) -> TrialResult:
    result = parent.result()
    if result is None or result.status != "done":
        cause = result.error if result else "It left no result."
        raise InputError(f"Its segmenter, {parent.location.name}, failed: {cause}")
    return result


def _symptoms(
    parent: TrialFolder, count: Count, pack: Pack, device: torch.device, recorder: Recorder, team: Team
) -> np.ndarray:
    """Kept in the segmenter's folder, for all of its graders."""
    file = parent.location / f"symptoms-{count.name}.safetensors"
    if all(team.gather(file.is_file())):  # all must take the same branch
        return load_tensors(file)[0]["symptoms"].numpy()
    # A worker that only waited for the others would time out on a large set.
    segmenter, rows, own = Segmenter(parent, device), team.share(count.rows).tolist(), []
    for row in rows:
        own.append(segmenter.measure(pack.pixels(row)))
        if team.is_leader:
            recorder.on_step(len(own) / len(rows))
    measured = np.stack(team.join(own))
    if team.is_leader:
        save_tensors(file, {"symptoms": torch.from_numpy(measured)}, {})
    return measured
