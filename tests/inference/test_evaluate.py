import shutil

import numpy as np
import pytest
import shapes
import toy
from PIL import Image
from sklearn import metrics

import cropsweep
from cropsweep.datasets.readers import read_source
from cropsweep.datasets.uploads import upload
from cropsweep.job import Data
from cropsweep.reporting import report, results
from cropsweep.storage import Location


def evaluate(run, *arguments, **options):
    return cropsweep.evaluate(run.out, *arguments, model_file=run.model_file, quiet=True, **options)


@pytest.mark.parametrize("name", ["classify", "regress", "row-anchor", "oracle-tiles", "mask-rcnn", "grade"])
def test_the_saved_model_scores_on_its_test_images_what_the_run_reported(trained, name):
    run = trained(name)
    for variant in {row["variant"] for row in run.rows}:
        result, trial = evaluate(run, variant=variant), run.load(variant).trials[0]
        [row] = [row for row in run.rows if row["trial"] == trial]
        assert result.scores == pytest.approx({metric: row[metric] for metric in result.scores}, abs=1e-5)
        assert len(result.scores) >= 3 and max(result.scores.values()) > 0
        assert (result.images, result.warnings) == (len(run.images("test")), [])


def test_a_moved_dataset_is_asked_for_and_then_used(trained, command, tmp_path):
    run = trained("regress")
    out = shutil.copytree(run.out, tmp_path / "out")
    record = out / "records/run.json"
    record.write_text(record.read_text().replace(str(run.data), str(tmp_path / "gone")))
    assert "--test-images" in command("evaluate", out)[2]
    status, printed, _ = command("evaluate", out, run.data / "spad.csv", "--test-images", "--out", "scores")
    assert status == 0 and printed.count(f"{run.rows[0]['mae']:.4f}") >= 2
    mae = toy.read_csv(tmp_path / "scores/scores.csv")[0]
    assert float(mae["low"]) < float(mae["score"]) == pytest.approx(float(mae["reported"]))


def test_another_sites_classes_are_matched_by_name(trained, tmp_path):
    run, site = trained("classify"), toy.class_folders(tmp_path / "site", 15, "bcd", seed=7)
    (site / "b").rename(site / "B")
    (site / "c/cut.png").write_bytes((site / "c/0.png").read_bytes()[:60])
    for ensemble in (False, True):
        result = evaluate(run, site, ensemble=ensemble)
        found = [one for one in run.load(ensemble=ensemble).predict([site / "B", site / "c"]) if one.label]
        truth, predicted = [one.image.split("/")[-2].lower() for one in found], [one.label for one in found]
        assert result.scores["macro_f1"] == pytest.approx(metrics.f1_score(truth, predicted, average="macro"))
        recalls = metrics.recall_score(truth, predicted, labels=["b", "c"], average=None)
        assert [row["recall"] for row in result.classes] == pytest.approx([None, *recalls])
    unknown, unusable = result.warnings
    assert "'d' (15 images)" in unknown and "c/cut.png" in unusable and not result.copies
    with pytest.raises(cropsweep.InputError, match=r"\('d'\) is one of the model's \('a', 'b' and 'c'\)"):
        evaluate(run, toy.class_folders(tmp_path / "other", 3, "d"))
    with pytest.raises(cropsweep.InputError, match=r"'train\.epochs' cannot be set"):
        evaluate(run, site, ["train.epochs=3"])


def test_intervals_follow_the_groups(trained, tmp_path):
    run, site = trained("regress"), tmp_path / "site"
    random, lines = np.random.default_rng(5), ["id,SPAD,plot,site"]
    for number in range(60):
        toy.draw(site / f"leaf{number}.png", "b", random)
        lines.append(f"{number},{100 + 20 * (number // 10)},{number},{number // 10}")
    (site / "new.csv").write_text("\n".join(lines))
    errors = np.array(
        [100 + 20 * (n // 10) - one.value for n, one in enumerate(run.load().predict(site / "new.csv"))]
    )
    # Student's intervals of a mean, over 60 images and over 6 sites.
    for overrides, units, t in (
        ([], errors, 2.001),
        (["data.group=site"], errors.reshape(6, 10).mean(1), 2.571),
    ):
        result = evaluate(run, site / "new.csv", overrides)
        assert (result.groups, result.scores["mae"]) == (len(units), pytest.approx(errors.mean()))
        assert np.ptp(result.intervals["mae"]) / 2 == pytest.approx(
            t * units.std(ddof=1) / len(units) ** 0.5, rel=0.06
        )


def test_a_faulty_label_column_is_not_exchanged_for_another(trained, tmp_path):
    run = trained("regress")
    site = shutil.copytree(run.data, tmp_path / "site")
    lines = [f"leaf{number}.png,{'high' if number % 2 else 30},{number}" for number in range(20)]
    (site / "scores.csv").write_text("\n".join(["image,SPAD,class", *lines]))
    with pytest.raises(cropsweep.InputError, match="high"):
        evaluate(run, site / "scores.csv")
    with pytest.raises(cropsweep.InputError, match="is an input"):
        evaluate(run, site / "scores.csv", out=site, overwrite=True)


def test_a_submitted_run_on_s3_is_evaluated_and_exported(trained, s3_bucket, monkeypatch, tmp_path):
    pytest.importorskip("onnxruntime")
    bucket, table = Location.of(s3_bucket), trained("regress").data / "spad.csv"
    data = Data(source=str(table), image="leaf{id}.png", label="SPAD", group="plot")
    sent = upload(read_source(data), data, None, bucket / "data", lambda *_: None)
    job, out = toy.job(table, data=data.model_dump() | {"source": str(sent.source)}), f"{bucket}/out"
    monkeypatch.setattr(report, "write_report", results.write_results)
    [row] = cropsweep.run(job, out=out, quiet=True).rows

    monkeypatch.setenv("CROPSWEEP_CACHE", str(tmp_path / "laptop"))
    for _ in range(2):
        result = cropsweep.evaluate(out, out=f"{bucket}/scores", quiet=True)
    assert result.scores["mae"] == pytest.approx(row["mae"], abs=1e-4)
    assert (bucket / "scores/scores.csv").read_bytes().startswith(b"metric,score")
    assert len(cropsweep.evaluate(out, table, quiet=True).copies) == 48 - result.images
    exported = cropsweep.export(out, int8=True)
    assert exported.int8.float_score == pytest.approx(row["mae"], abs=1e-4)
    assert len((bucket / "out/export").files()) == 3

    (bucket / "data/by-content" / (bucket / "data/by-content").files()[0].path).delete()
    with pytest.raises(cropsweep.InputError, match="have been removed"):
        cropsweep.evaluate(out, quiet=True)


def test_objects_of_an_unknown_class_are_named(trained, tmp_path):
    site = shapes.labelme(tmp_path / "site", count=10, seed=3)
    (site / "1.json").write_text((site / "1.json").read_text().replace("spot", "<mould>"))
    result = evaluate(trained("oracle-masks"), site)
    assert (result.scores["recall"], result.scores["precision"]) == (1, pytest.approx(15 / 16))
    assert [(row["class"], row["objects"], row["found"]) for row in result.classes] == [
        ("patch", 8, 8),
        ("spot", 7, 8),
    ]
    assert "'<mould>' (1 object)" in result.warnings[0] and "<mould>" not in result._repr_html_()


def test_copies_of_training_images_are_found_from_out_alone(real_data, tmp_path, monkeypatch):
    photos = sorted((real_data / "coffee-leaves/leaf").glob("*.jpg"))[::40][:36]
    for number, photo in enumerate(photos):
        folder = tmp_path / ("data" if number < 30 else "site") / "ab"[number % 2]
        folder.mkdir(parents=True, exist_ok=True)
        shutil.copy(photo, folder)
    data, site, out = tmp_path / "data", tmp_path / "site", tmp_path / "out"
    monkeypatch.setattr(report, "write_report", results.write_results)
    cropsweep.run(toy.job(data), ["train.epochs=1"], out=out, quiet=True)
    parts = {row["image"]: row["split"] for row in toy.read_csv(out / "split.csv")}
    same, turned, cropped = [image for image in parts if parts[image] == "train"][:3]
    shutil.copy(data / same, site / "a/same.jpg")
    shutil.copy(data / next(image for image in parts if parts[image] == "test"), site / "a/tested.jpg")
    Image.open(data / turned).transpose(Image.Transpose.TRANSPOSE).save(site / "a/turned.jpg", quality=70)
    Image.open(data / cropped).crop((50, 25, 460, 235)).save(site / "b/cropped.png")
    expected = {"a/same.jpg": same, "a/turned.jpg": turned, "b/cropped.png": cropped}

    def copies():
        result = cropsweep.evaluate(out, site, quiet=True)
        return {row["image"]: row["copy_of"] for row in result.copies}, " ".join(result.warnings)

    data.rename(tmp_path / "elsewhere")
    assert copies()[0] == expected  # by the audit's signatures
    monkeypatch.setenv("CROPSWEEP_CACHE", str(tmp_path / "another machine"))
    for _ in range(2):  # by OUT's thumbnails, and by what was kept of those
        found, warnings = copies()
        assert found == expected and "3 of the 10 images are copies" in warnings
    (out / "records/seen.parquet").unlink()  # as the first release left its runs
    found, warnings = copies()
    assert not found and "could not be looked for" in warnings
    (tmp_path / "elsewhere").rename(data)
    assert copies()[0] == expected


def test_the_training_set_itself_is_warned_of(trained):
    run = trained("classify")
    result = evaluate(run, run.data)
    assert [row["image"] for row in result.copies] == sorted(run.images("train") + run.images("val"))
    assert f"On the others, macro_f1 is {evaluate(run).scores['macro_f1']:.4f}" in result.warnings[0]
