"""Detection and segmentation from the files to the report, with a model whose answers are known."""

import json

import pytest
import shapes
from PIL import Image
from toy import read_csv

import cropsweep
from cropsweep.cluster import execute
from cropsweep.reporting.report import write_report
from cropsweep.runs import Run


@pytest.fixture
def job(tmp_path):
    (tmp_path / "oracle.py").write_text(shapes.ORACLE)
    return {
        "data": {"source": str(shapes.labelme(tmp_path / "data")), "split": [0.5, 0.2, 0.3]},
        "task": "detect",
        "model": {"name": f"{tmp_path}/oracle.py:build"},
        "train": {"epochs": 1, "image_size": [96, 96], "precision": "fp32"},
        "resources": {"gpus": 0},
    }


def assert_finds_are_true(out, trial, data):
    rows = read_csv(out / "trials" / trial / "predictions.csv")
    tested = [row["image"] for row in read_csv(out / "split.csv") if row["split"] == "test"]
    assert {row["image"] for row in rows} == set(tested)
    for image in tested:
        found = sorted(
            [row["label"], *(float(row[edge]) for edge in ("left", "top", "right", "bottom"))]
            for row in rows
            if row["image"] == image and row["label"]
        )
        assert found == shapes.true_boxes(data / image)


@pytest.mark.parametrize("task", ["detect", "segment"])
def test_known_answers_get_their_scores_and_a_report(job, task, tmp_path):
    settings = {"task": task, "model.masks": task == "segment", "compare.blind": {"model.miss": 1}}
    base, blind = cropsweep.run(job, settings, out=tmp_path / "out", quiet=True).rows
    prefix = "mask_" * (task == "segment")
    assert [base[name] for name in (f"{prefix}map", "precision", "recall")] == pytest.approx([1, 1, 1])
    assert [blind[name] for name in (f"{prefix}map50", "precision", "recall")] == pytest.approx([0.5, 1, 0.5])
    assert_finds_are_true(tmp_path / "out", base["trial"], tmp_path / "data")

    page = write_report(Run(tmp_path / "out")).read_bytes().decode()
    assert str(tmp_path) not in page
    by_class = read_csv(tmp_path / "out/tables/classes-blind.csv")
    assert [row["Recall (%)"] for row in by_class] == ["100.0", "0.0"]
    assert {"precision-recall.png", "examples.png"} <= {
        path.name for path in (tmp_path / "out/figures").iterdir()
    }


def test_folds_are_pooled_so_every_object_counts_once(job, tmp_path):
    cropsweep.run(job, {"repeat.folds": 3}, out=tmp_path / "out", quiet=True)
    write_report(Run(tmp_path / "out"))
    by_class = read_csv(tmp_path / "out/tables/classes-base.csv")
    assert [(row["Test objects"], row["Box AP50 (%)"]) for row in by_class] == [("24", "100.0")] * 2


def test_tiles_find_each_object_once_in_the_originals_pixels(job, tmp_path):
    data = shapes.labelme(tmp_path / "large", 14, (tiles_side := 166, 120), side=(20, 75))
    settings = {"data.source": str(data), "train.image_size": 64, "train.tiles": 3}
    (row,) = cropsweep.run(job, settings, out=tmp_path / "out", quiet=True).rows
    assert Run(tmp_path / "out").trial(row["trial"]).settings().preprocessing.frame == tiles_side
    assert_finds_are_true(tmp_path / "out", row["trial"], data)


@pytest.mark.parametrize(("orientation", "stored_turn"), [(3, 180), (6, 90), (8, 270)])
def test_boxes_cover_the_same_pixels_under_exif_orientation(job, orientation, stored_turn, tmp_path):
    exif = Image.Exif()
    exif[0x0112] = orientation
    for path in (tmp_path / "data").glob("*.png"):
        Image.open(path).rotate(stored_turn, expand=True).save(path, exif=exif)
    (row,) = cropsweep.run(job, out=tmp_path / "out", quiet=True).rows
    assert_finds_are_true(tmp_path / "out", row["trial"], tmp_path / "data")


def test_moving_a_box_retrains_and_renaming_a_file_does_not(job, tmp_path, trained):
    data, out = tmp_path / "data", tmp_path / "out"
    cropsweep.run(job, out=out, quiet=True)
    for path in list(data.glob("*.json")):
        content = json.loads(path.read_text())
        path.with_suffix(".png").rename(data / f"leaf-{path.stem}.png")
        (data / f"leaf-{path.name}").write_text(json.dumps(content | {"imagePath": f"leaf-{path.stem}.png"}))
        path.unlink()
    (row,) = cropsweep.run(job, out=out, quiet=True).rows
    assert len(trained) == 1
    assert_finds_are_true(out, row["trial"], data)

    content = json.loads((data / "leaf-1.json").read_text())
    content["shapes"][0]["points"][0][0] -= 1
    (data / "leaf-1.json").write_text(json.dumps(content))
    cropsweep.run(job, out=out, quiet=True)
    assert len(trained) == 2


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model": "resnet18"}, "resnet18 is a classifier, and the task detect needs a detector"),
        ({"train.metric": "accuracy"}, "does not score the task detect"),
        ({"train.label_smoothing": 0.1}, "train.label_smoothing has no effect"),
        ({"task": "segment"}, r"masks \(n, side, side\)"),
    ],
)
def test_what_does_not_suit_the_task_is_refused(job, settings, message, tmp_path, trained):
    with pytest.raises(cropsweep.InputError, match=message):
        cropsweep.run(job, settings, out=tmp_path / "out", quiet=True)
    assert not trained


@pytest.mark.parametrize(
    "settings",
    [
        {"train.augment": False, "compare.rcnn": {"model": {"name": "faster-rcnn", "pretrained": False}}},
        {"compare.tiled": {"train.tiles": 2}, "compare.plain": {"train.augment.mosaic": 0}},
        {"ablate.train.tiles": [1, 2], "ablate.train.augment": [True, False]},
        {"ablate.model": ["yolov5s", {"name": "faster-rcnn", "pretrained": False}]},
    ],
)
def test_the_resolved_job_names_the_same_trials(job, settings, tmp_path, monkeypatch):
    monkeypatch.setattr(execute, "execute", lambda *_: None)
    job |= {"model": "yolov5n", "train": {"epochs": 1}}
    named = {row["variant"]: row["trial"] for row in cropsweep.run(job, settings, out=tmp_path / "out").rows}
    again = cropsweep.plan(tmp_path / "out/job.yaml", out=tmp_path / "out")
    assert {trial.variant: trial.settings.name for trial in again.trials} == named
    assert named.get("train.augment=true", named["base"]) == named["base"]
