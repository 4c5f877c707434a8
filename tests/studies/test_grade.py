"""The grade task, on the demo's synthetic seedlings."""

import csv
import json
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from graded import job
from toy import read_csv

import cropsweep
from cropsweep.cluster import execute
from cropsweep.demo import job_file, tomato
from cropsweep.inference.grading import Grader, Segmenter
from cropsweep.reporting import report
from cropsweep.runs import Run
from cropsweep.studies import grade_trial
from cropsweep.training.team import Team

write_report = report.write_report  # before the fixture replaces it


@pytest.fixture(scope="module")
def seedlings(tmp_path_factory):
    folder = tmp_path_factory.mktemp("seedlings")
    tomato.draw(folder, plants=12)
    return folder


def rewrite(table, change):
    rows = list(filter(None, map(change, read_csv(table))))
    with table.open("w", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)


def tasks(trained):
    begun = [settings.task for settings in trained]
    trained.clear()
    return begun


def parts(out):
    return {row["image"]: row["split"] for row in read_csv(out / "split.csv")}


def test_one_segmenter_serves_every_grader_and_predicts_as_it_scored(
    seedlings, tmp_path, trained, monkeypatch
):
    measured, measure = [], Segmenter.measure
    monkeypatch.setattr(Segmenter, "measure", lambda *given: measured.append(1) or measure(*given))
    study = job(seedlings / "plants.csv", ablate={"grader.inputs": ["thermal", "rgb", "both"]})
    planned = cropsweep.plan(study, out=tmp_path, quiet=True).trials
    assert [trial.settings.task for trial in planned] == ["segment"] + ["grade"] * 4

    results = cropsweep.run(study, out=tmp_path, quiet=True)
    assert not results.failures
    assert sorted(tasks(trained)) == ["grade"] * 3 + ["segment"]
    assert [row["mask_map50"] is None for row in results.rows] == [False, True, False, False]
    assert [t.status for t in cropsweep.status(tmp_path).trials if t.val is not None] == ["done"] * 5

    study["compare"] = {
        name: {"grader": name, "grader.symptoms": ["counts", "areas"]} for name in ("svm", "knn")
    }
    cropsweep.run(study, out=tmp_path, quiet=True)
    cropsweep.run(tmp_path / "job.yaml", out=tmp_path, quiet=True)
    assert tasks(trained) == ["grade"] * 2
    assert len(measured) == 36

    # One split: the segmenter was tested on the annotated photos among the graders' test photos.
    run, rows = Run(tmp_path), {row["photo"]: row for row in read_csv(seedlings / "plants.csv")}
    tested = {image for image, part in parts(tmp_path).items() if part == "test"}
    assert len({(rows[image]["plant"], part) for image, part in parts(tmp_path).items()}) == 12
    outlined = {image for image in tested if rows[image]["outlines"]}
    assert set(run.trial(run.manifest().parents[0].trial).test_images()) == outlined < tested
    for trial in {planned.trial for planned in run.manifest().trials}:
        grader, saved = Grader(run, trial), run.trial(trial).predictions()
        assert set(saved.images) == tested
        again = [
            grader.grade(seedlings / image, seedlings / rows[image]["thermal"], float(rows[image]["air"]))
            for image in saved.images
        ]
        np.testing.assert_allclose(again, saved.probabilities, atol=1e-5)

    page = write_report(run).read_bytes().decode()
    assert "own training photos" in page and "Segmenter: masks" in page
    assert {"air_difference", "wilt count"} <= {
        row["Feature"] for t in tmp_path.glob("tables/features-*.csv") for row in read_csv(t)
    }
    assert {row["grade"] for row in read_csv(tmp_path / "tables/segmenter-by-grade.csv")} == {
        "0",
        "1",
        "2",
    }


def test_both_modalities_beat_either_alone(tmp_path, trained):
    tomato.draw(tmp_path / "data", plants=40)
    # The true masks stand in for a trained segmenter, so every row needs them.
    rewrite(tmp_path / "data/plants.csv", lambda row: row["outlines"] and row)
    study = job(
        tmp_path / "data/plants.csv",
        {"split": None},
        grader={"name": "svm", "masks": "labelled", "c": 2, "gamma": 0.05},
        ablate={"grader.inputs": ["thermal", "rgb"]},
        repeat={"folds": 3},
    )
    results = cropsweep.run(study, out=tmp_path / "out", quiet=True)
    both, thermal, rgb = np.reshape([row["accuracy"] for row in results.rows], (3, 3)).mean(1)
    assert set(tasks(trained)) == {"grade"}
    assert min(thermal, rgb) > 0.5 and both > max(thermal, rgb) + 0.1


def test_test_data_decides_nothing_even_out_of_fold(seedlings, tmp_path, monkeypatch):
    orders, carry_out = [], execute.carry_out
    monkeypatch.setattr(
        execute, "carry_out", lambda order, *rest: orders.append(order) or carry_out(order, *rest)
    )
    data = shutil.copytree(seedlings, tmp_path / "data")
    rewrite(
        data / "plants.csv",
        lambda row: row | {"split": ["train", "train", "val", "test"][int(row["plant"]) % 4]},
    )
    study = job(data / "plants.csv", {"split": "split"}, grader={"name": "bp", "folds": 2, "epochs": 5})
    first = cropsweep.run(study, out=tmp_path / "out", quiet=True)
    assert not first.failures
    _, *inner, grader = orders
    assert sorted(row for count in grader.counts[1:] for row in count.rows) == grader.train_rows.tolist()
    for segmenter, count in zip(inner, grader.counts[1:], strict=True):
        assert not set(grader.groups[segmenter.train_rows]) & set(grader.groups[count.rows])
        assert not set(grader.test_rows) & {*segmenter.train_rows, *segmenter.val_rows, *segmenter.test_rows}

    rewrite(
        data / "plants.csv", lambda row: row | {"grade": "0", "air": "5"} if row["split"] == "test" else row
    )
    second = cropsweep.run(study, out=tmp_path / "out", quiet=True)
    before, after = (Grader(Run(r.out), r.rows[0]["trial"])._fitted for r in (first, second))
    assert len(orders) == 5 and before.settings.name != after.settings.name
    assert (before.features, before.temperature) == (after.features, after.temperature)
    np.testing.assert_equal(before.arrays, after.arrays)


def test_a_failed_segmenter_fails_its_graders_and_a_second_run_mends_them(seedlings, tmp_path, monkeypatch):
    study = job(seedlings / "plants.csv", ablate={"grader.inputs": ["thermal", "rgb"]})
    with monkeypatch.context() as broken:
        broken.setattr("cropsweep.training.loop.Loop.fit", lambda *_: 1 / 0)
        results = cropsweep.run(study, out=tmp_path, quiet=True)
    assert [row["status"] for row in results.rows] == ["failed", "done", "failed"]
    cause = results.failures[results.rows[0]["trial"]]
    assert cause.startswith("Its segmenter, mask-rcnn") and "ZeroDivisionError" in cause
    assert "Its segmenter" in write_report(Run(tmp_path)).read_bytes().decode()
    assert not cropsweep.run(study, out=tmp_path, quiet=True).failures


@pytest.mark.parametrize(("space", "segmenters"), [({}, 1), ({"train.lr": [1e-3, 2e-3]}, 3)])
def test_a_search_trains_only_the_segmenters_that_it_varies(seedlings, tmp_path, trained, space, segmenters):
    study = job(seedlings / "plants.csv", search={"trials": 3, "space": space})
    results = cropsweep.run(study, out=tmp_path, quiet=True)
    assert [row["status"] for row in results.rows] == ["done"] and not results.failures
    assert tasks(trained).count("segment") == segmenters
    run, tested = Run(tmp_path), {image for image, part in parts(tmp_path).items() if part == "test"}
    sees_test = {p.trial for p in run.manifest().parents if tested & set(run.trial(p.trial).test_images())}
    assert len(sees_test) == 1
    cropsweep.run(study, out=tmp_path, quiet=True)
    assert not trained


def test_thermal_files_alone_make_a_study(seedlings, tmp_path):
    study = job(seedlings / "plants.csv", {"image": "thermal", "annotations": None, "air_temperature": None})
    results = cropsweep.run({"data": study["data"], "grader": "knn"}, out=tmp_path, quiet=True)
    grader = Grader(Run(tmp_path), results.rows[0]["trial"])
    assert grader.needs == {"thermal"}
    assert grader.grade(None, seedlings / "thermal/0_1.csv", None).shape == (3,)
    with pytest.raises(cropsweep.InputError, match="needs each plant's thermal"):
        grader.grade(seedlings / "rgb/0_1.jpg", None, None)


def test_kelvin_files_in_a_folder_per_grade(seedlings, tmp_path):
    data = shutil.copytree(seedlings, tmp_path / "data")
    for row in read_csv(data / "plants.csv"):
        kelvin = data / row["grade"] / row["thermal"]
        kelvin.parent.mkdir(parents=True, exist_ok=True)
        np.savetxt(kelvin, cropsweep.read_thermal(data / row["thermal"]) + 273.15, "%.3f", ",")
    columns = {"thermal": "{grade}/{thermal}", "annotations": None, "canopy": {"unit": "K"}}
    results = cropsweep.run(job(data / "plants.csv", columns), out=tmp_path / "out", quiet=True)
    grader = Grader(Run(results.out), results.rows[0]["trial"])
    assert 20 < grader._fitted.features[2].mean < 45
    assert grader.grade(None, kelvin, 30).sum() == pytest.approx(1)


def test_on_s3_a_deleted_segmenter_has_its_grader_refitted(seedlings, s3_bucket, trained):
    study, out = job(seedlings / "plants.csv"), f"{s3_bucket}/out"
    assert not cropsweep.run(study, out=out, quiet=True).failures
    assert cropsweep.load(out).needs >= {"photo", "thermal"}
    trained.clear()
    run = Run(out)
    run.trial(run.manifest().parents[0].trial).clear_result()
    assert not cropsweep.run(study, out=out, quiet=True).failures
    assert tasks(trained) == ["segment", "grade"]


def test_two_workers_share_the_photos_and_grade_as_one_does(seedlings, tmp_path, monkeypatch):
    alone = cropsweep.run(job(seedlings / "plants.csv"), out=tmp_path, quiet=True).rows[0]["trial"]
    folder = Run(tmp_path).trial(alone)
    expected = folder.predictions().probabilities
    folder.clear_result()
    [kept] = tmp_path.glob("trials/*/symptoms-*")
    symptoms = kept.read_bytes()
    kept.unlink()

    # Threads stand in for the processes.
    barrier, posts, ranks, measurers = threading.Barrier(2, timeout=120), [None, None], {}, []

    class Pair(Team):
        def __init__(self):
            self.rank, self.size = ranks[threading.get_ident()], 2
            self.is_leader = self.rank == 0

        def gather(self, value):
            posts[self.rank] = value
            barrier.wait()
            values = list(posts)
            barrier.wait()
            return values

    def on_both(order, study, device):
        def work(rank):
            ranks[threading.get_ident()] = rank
            carry_out(order, study, device)

        with ThreadPoolExecutor(2) as pool:
            list(pool.map(work, range(2)))

    carry_out, measure = execute.carry_out, Segmenter.measure
    monkeypatch.setattr(grade_trial, "Team", Pair)
    monkeypatch.setattr(execute, "carry_out", on_both)
    monkeypatch.setattr(Segmenter, "measure", lambda *given: measurers.append(Pair().rank) or measure(*given))
    assert not cropsweep.run(job(seedlings / "plants.csv"), out=tmp_path, quiet=True).failures
    assert np.bincount(measurers).tolist() == [18, 18] and kept.read_bytes() == symptoms
    np.testing.assert_array_equal(folder.predictions().probabilities, expected)


def test_faulty_rows_are_named_and_never_take_another_rows_file(seedlings, tmp_path):
    data = shutil.copytree(seedlings, tmp_path / "data")
    (data / "other").mkdir()
    (data / "thermal/0_1.csv").rename(data / "other/0_1.csv")
    shutil.copy(data / "rgb/1_2.jpg", data / "thermal/1_2.csv")
    (data / "rgb/2_1.json").write_text("{")
    np.savetxt(data / "thermal/3_2.csv", np.random.default_rng(0).normal(30, 1, (48, 48)), "%.2f", ",")
    changes = {
        "rgb/4_1.jpg": {"air": "98"},
        "rgb/5_2.jpg": {"air": "35,5 °C", "thermal": "C:\\trial\\thermal\\5_2.CSV"},
    }
    rewrite(data / "plants.csv", lambda row: row | changes.get(row["photo"], {}))
    summary = cropsweep.audit(job(data / "plants.csv"), out=tmp_path / "out", quiet=True)
    assert {(p.image, p.problem) for p in summary.problems} == {
        ("rgb/0_1.jpg", "no thermal image"),
        ("rgb/1_2.jpg", "unreadable thermal image"),
        ("rgb/2_1.json", "unreadable label"),
        ("rgb/2_1.jpg", "no annotations"),
        ("rgb/3_2.jpg", "one thermal peak"),
        ("rgb/4_1.jpg", "no air temperature"),
    }
    assert summary.images == 33 and any("one peak" in warning for warning in summary.warnings)


def test_one_coco_file_gives_the_same_trials_as_labelme_files(seedlings, tmp_path):
    data = shutil.copytree(seedlings, tmp_path / "data")
    images, annotations, names = [], [], sorted(tomato._SYMPTOMS)
    for number, file in enumerate(sorted(data.glob("rgb/*.json"))):
        images.append({"id": number, "file_name": f"rgb/{file.stem}.jpg"})
        for shape in json.loads(file.read_text())["shapes"]:
            outline = [np.ravel(shape["points"]).tolist()]
            annotations.append(
                {"image_id": number, "category_id": names.index(shape["label"]), "segmentation": outline}
            )
    categories = [{"id": number, "name": name} for number, name in enumerate(names)]
    (data / "all.json").write_text(
        json.dumps({"images": images, "annotations": annotations, "categories": categories})
    )

    def trials(annotations):
        plan = cropsweep.plan(
            job(data / "plants.csv", {"annotations": annotations}), out=tmp_path / "out", quiet=True
        )
        return [trial.settings.name for trial in plan.trials]

    assert trials("all.json") == trials("outlines") == trials("photo")


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"data.thermal": None, "grader.inputs": "both"}, "needs data.thermal"),
        ({"data.thermal": "infrared"}, "data.thermal: There is no column 'infrared'"),
        ({"data.annotations": "labels/{plant}.json"}, "names no Labelme or COCO file"),
        ({"grader.classes": "wilted"}, "Did you mean 'wilt'"),
        ({"grader.masks": "labelled"}, "needs annotations in every row"),
        ({"train.metric": "accuracy"}, "Set grader.metric=accuracy"),
        ({"ablate": {"grader.metric": ["accuracy"]}}, "cannot vary"),
        ({"search": {"trials": 2, "space": {"grader.masks": ["predicted"]}}}, "cannot be searched"),
        ({"task": "classify", "model": "resnet18"}, "grader has no effect"),
    ],
)
def test_mistakes_are_refused_before_training(seedlings, tmp_path, overrides, message):
    with pytest.raises(cropsweep.InputError, match=message):
        cropsweep.plan(job(seedlings / "plants.csv"), overrides, out=tmp_path, quiet=True)


def test_the_tomato_study_trains_three_segmenters_for_eight_graders(seedlings, tmp_path):
    overrides = {"data.source": str(seedlings / "plants.csv"), "repeat.seeds": 1}
    plan = cropsweep.plan(job_file("tomato"), overrides, out=tmp_path, quiet=True)
    trials = {trial.settings.name: trial.settings for trial in plan.trials}.values()
    backbones = [settings.model.options["backbone"] for settings in trials if not settings.grading]
    assert backbones == ["resnet101", "resnet50", "mobilenetv1"] and len(trials) == 3 + 8
