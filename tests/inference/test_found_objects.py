"""What `predict` writes for detectors and segmenters, with a model whose answers are known."""

import shutil

import numpy as np
import pytest
from PIL import Image
from pycocotools.coco import COCO
from shapes import true_boxes
from toy import read_csv

import cropsweep
from cropsweep.datasets.readers import read_source
from cropsweep.job import Data

EDGES = ("left", "top", "right", "bottom")


def predict(run, images, out, **options):
    return cropsweep.predict(run.out, images, out, model_file=run.model_file, quiet=True, **options)


@pytest.mark.parametrize("name", ["oracle-boxes", "oracle-tiles"])
def test_boxes_are_in_the_upright_originals_pixels_and_every_image_is_listed(trained, name, tmp_path):
    run, turned = trained(name), Image.Exif()
    turned[274] = 6
    (tmp_path / "new").mkdir()
    for number in range(10):
        upright = Image.open(run.data / f"{number}.png")
        larger = upright.resize((3 * upright.width, 3 * upright.height), Image.Resampling.NEAREST)
        larger.transpose(Image.Transpose.ROTATE_90).save(tmp_path / f"new/{number}.png", exif=turned)
    predict(run, tmp_path / "new", tmp_path / "p.csv")
    rows, counts = read_csv(tmp_path / "p.csv"), read_csv(tmp_path / "p-counts.csv")
    assert list(rows[0]) == ["image", "label", "confidence", *EDGES]
    for number in range(10):
        own = [row for row in rows if row["image"].endswith(f"/{number}.png")]
        found = sorted(
            [row["label"], *(float(row[edge]) / 3 for edge in EDGES)] for row in own if row["label"]
        )
        assert own and found == true_boxes(run.data / f"{number}.png")
        assert counts[number]["count_spot"] == counts[number]["count_patch"] == str(len(found) // 2)


def test_areas_are_counted_per_image_and_group(trained):
    run = trained("oracle-masks")
    found = run.load().predict([run.data / f"{number}.png" for number in range(3)], group="data")
    areas = [
        {label: (right - left) * (bottom - top) for label, left, top, right, bottom in true_boxes(image)}
        for image in (run.data / "1.png", run.data / "2.png")
    ]
    assert [one.areas for one in found] == [{"patch": 0, "spot": 0}, *areas]
    assert [row["area_spot"] for row in found.counts()] == [0, areas[0]["spot"], areas[1]["spot"]]
    [total] = found.by_group()
    assert (total["count_spot"], total["area_spot"]) == (2, areas[0]["spot"] + areas[1]["spot"])
    spot = next(one for one in found[1].objects if one.label == "spot")
    assert (spot.mask() == (np.asarray(Image.open(run.data / "1.png"))[..., 0] == 250)).all()


@pytest.mark.parametrize(("name", "task"), [("oracle-boxes", "detect"), ("oracle-masks", "segment")])
def test_coco_and_labelme_files_read_back_as_the_true_labels(trained, name, task, tmp_path):
    run, files = trained(name), {"coco": tmp_path / "coco/found.json", "labelme": tmp_path / "labelme"}
    predict(run, run.data, tmp_path / "p.csv", **files)
    for source in files.values():
        table = read_source(Data(source=str(source)))
        assert (table.task, len(table.samples), table.problems) == (task, 30, [])
        for sample in table.samples:
            expected = true_boxes(run.data / sample.path.name)
            found = sorted([shape.label, *np.multiply(shape.box, (96, 64) * 2)] for shape in sample.shapes)
            assert [box[0] for box in found] == [box[0] for box in expected]
            np.testing.assert_allclose([box[1:] for box in found], [box[1:] for box in expected], atol=0.02)
    coco = COCO(files["coco"])
    assert len(coco.anns) == 48
    if task == "segment":
        assert all(coco.annToMask(one).sum() == one["area"] > 0 for one in coco.anns.values())


def test_a_zips_images_are_named_as_if_it_were_unpacked_beside_itself(trained, tmp_path):
    run = trained("oracle-boxes")
    (tmp_path / "packed/day1").mkdir(parents=True)
    for folder in (tmp_path / "packed", tmp_path / "packed/day1", tmp_path):
        shutil.copy(run.data / "1.png", folder)
    archive = shutil.make_archive(tmp_path / "site", "zip", tmp_path / "packed")
    files = {"coco": tmp_path / "found.json", "labelme": tmp_path / "labelme"}
    predict(run, [archive, tmp_path / "1.png"], tmp_path / "p.csv", **files)
    names = [image["file_name"] for image in COCO(files["coco"]).imgs.values()]
    assert names == ["site/1.png", "site/day1/1.png", "1.png"]
    assert all((files["labelme"] / name).is_file() for name in names)


def test_corrected_files_and_the_users_images_are_kept(trained, tmp_path):
    run, photos = trained("oracle-masks"), tmp_path / "photos"
    photos.mkdir()
    for name in ("1.png", "2.png"):
        shutil.copy(run.data / name, photos)
    Image.open(run.data / "3.png").save(photos / "1.bmp")
    assert predict(run, photos, tmp_path / "p.csv", labelme=tmp_path / "apart").kept == []
    assert {path.name for path in (tmp_path / "apart").iterdir()} == {
        *("1.bmp", "1.json", "1-2.png", "1-2.json", "2.png", "2.json")
    }

    (photos / "1.bmp").unlink()
    predict(run, photos, tmp_path / "p.csv", labelme=photos)
    (photos / "2.json").write_text(corrected := (photos / "2.json").read_text().replace("spot", "rust"))
    assert predict(run, photos, tmp_path / "p.csv", labelme=photos, overwrite=True).kept == [
        f"{photos}/2.png"
    ]
    assert (photos / "2.json").read_text() == corrected
    assert sorted(path.name for path in photos.iterdir()) == ["1.json", "1.png", "2.json", "2.png"]


def test_a_picture_marks_the_objects_and_nothing_else(trained):
    run = trained("oracle-boxes")
    for found in run.load().predict([run.data / "0.png", run.data / "1.png"]):
        changed = (np.asarray(found.picture()) != np.asarray(Image.open(found.image))).any(2)
        assert changed.any() == bool(found.objects)
        assert all(changed[round(one.box[3]), round(one.box[0]) + 3] for one in found.objects)


def test_a_trained_segmenter_finds_what_its_trial_recorded(trained):
    run = trained("mask-rcnn")
    recorded = read_csv(run.out / "trials" / run.rows[0]["trial"] / "predictions.csv")
    images = dict.fromkeys(row["image"] for row in recorded)
    rows = run.load().predict([run.data / image for image in images]).rows()
    assert [row["label"] or "" for row in rows] == [row["label"] for row in recorded]
    boxes = [
        [[float(row[edge]) for edge in EDGES] for row in side if row["label"]] for side in (rows, recorded)
    ]
    assert boxes[0]
    np.testing.assert_allclose(*boxes, atol=0.11)
