import csv
import io
import pickle
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
import toy
from PIL import Image

import cropsweep
from cropsweep import prediction
from cropsweep.inference.saved import SavedModel
from cropsweep.runs import Run
from cropsweep.storage import Location
from cropsweep.tabular import Table


def shares(predictions):
    return np.array([list(found.probabilities.values()) for found in predictions])


def rows_of(text):
    return list(csv.DictReader(io.StringIO(text)))


@pytest.fixture(scope="module")
def leaves(trained):
    return trained("classify")


@pytest.fixture(scope="module")
def model(leaves):
    return leaves.load()


def test_confidence_is_calibrated_as_the_trial_recorded_it(leaves, model):
    recorded = Run(leaves.out).trial(model.trials[0]).predictions()
    found = model.predict([leaves.data / image for image in recorded.images])
    assert model.calibration.temperature != 1
    np.testing.assert_allclose(shares(found), recorded.probabilities, atol=1e-5)


def test_an_ensemble_is_the_mean_of_its_seeds(leaves, trained):
    recorded = [Run(leaves.out).trial(row["trial"]).predictions() for row in leaves.rows]
    found = leaves.load(ensemble=True).predict([leaves.data / image for image in recorded[0].images])
    np.testing.assert_allclose(shares(found), np.mean([one.probabilities for one in recorded], 0), atol=1e-5)
    with pytest.raises(cropsweep.InputError, match=r"repeat\.seeds"):
        trained("regress").load(ensemble=True)
    with pytest.raises(cropsweep.InputError, match="objects of its own"):
        trained("oracle-boxes").load(ensemble=True)


def test_images_in_memory_give_what_their_files_give(model, tmp_path):
    random = np.random.default_rng(0)
    pixels, turned = random.integers(0, 256, (40, 60, 4), dtype=np.uint8), Image.Exif()
    turned[274] = 6
    Image.fromarray(pixels[..., :3]).save(tmp_path / "turned.jpg", exif=turned)
    Image.fromarray(pixels).save(tmp_path / "alpha.png")
    Image.fromarray(pixels[..., :3]).quantize(16).save(tmp_path / "palette.png", transparency=3)
    Image.fromarray(pixels, "CMYK").save(tmp_path / "cmyk.tif")
    Image.fromarray(pixels[..., 0].astype(np.uint16) * 200).save(tmp_path / "deep.png")
    Image.fromarray(pixels[..., 0]).save(tmp_path / "grey.png")
    files = sorted(tmp_path.iterdir())
    expected = model.predict(files)
    for images in ([Image.open(file) for file in files], [Image.open(file).copy() for file in files]):
        found = model.predict(images)
        np.testing.assert_allclose(shares(found), shares(expected), atol=1e-6)
        assert found[-1].size == (40, 60)
    for name in ("alpha.png", "deep.png", "grey.png"):
        given = [np.asarray(Image.open(tmp_path / name)), (tmp_path / name).read_bytes(), tmp_path / name]
        np.testing.assert_allclose(np.ptp(shares(model.predict(given)), axis=0), 0, atol=1e-6)
    assert [found.image for found in model.predict(np.stack([pixels] * 2))] == ["image 1", "image 2"]


@pytest.mark.parametrize("given", [np.zeros((8, 8, 3)), np.zeros((3, 8, 8), np.uint8), 7, [None]])
def test_what_is_no_image_is_refused(model, given):
    with pytest.raises(cropsweep.InputError, match="is not an image"):
        model.predict(given)


def test_a_stream_reads_only_a_little_ahead_and_survives_a_reused_buffer(model):
    buffer, taken = np.zeros((32, 32, 3), np.uint8), []

    def frames():
        for number in range(1000):
            buffer[:] = toy.COLOURS["abc"[number % 3]]
            taken.append(number)
            yield buffer

    stream = model.stream(frames())
    first = [next(stream) for _ in range(3)]
    assert len(taken) <= 64
    alone = model.predict([np.full_like(buffer, toy.COLOURS[label]) for label in "abc"])
    np.testing.assert_allclose(shares(first), shares(alone), atol=1e-5)


def test_results_are_a_list_and_a_table(leaves, model, tmp_path):
    shutil.copy(leaves.data / "a/0.png", tmp_path / "<img src=x>.png")
    (tmp_path / "empty.jpg").touch()
    found = model.predict(tmp_path)
    assert isinstance(found, list) and [one.problem for one in found] == [None, "empty"]
    assert list(found.rows()[0]) == ["image", "label", "confidence", "p_a", "p_b", "p_c", "problem"]
    assert "&lt;img src=x&gt;" in found._repr_html_() and "<img" not in found._repr_html_()
    assert "confidence" in repr(found[:1]) and "problem" not in repr(found[:1])
    assert repr(Table({"n": n} for n in range(100))).endswith("40 more rows")
    pytest.importorskip("pandas")
    assert found.to_pandas()["confidence"][0] == pytest.approx(found[0].confidence, abs=1e-6)


def test_a_table_is_predicted_and_summed_up_by_its_column(leaves, model, command, tmp_path):
    shutil.copytree(leaves.data, tmp_path / "site")
    lines = ["Photo;Plant", "a\\0.png;=Rose 1", "b/1.png;=rose  1", "c/2.png;P2", "c/gone.png;P2", ";P3"]
    (tmp_path / "site/list.csv").write_text("\n".join(lines), encoding="utf-8-sig")
    status, _, complaints = command(
        "predict", leaves.out, "site/list.csv", "--group", "plant", "--out", "p.csv"
    )
    assert status == 0 and "c/gone.png: missing" in complaints and "list.csv, line 6" in complaints
    assert [row["group"] for row in toy.read_csv(tmp_path / "p.csv")] == ["'=Rose 1", "'=Rose 1", "P2"]
    rose, other = toy.read_csv(tmp_path / "p-groups.csv")
    mean = shares(model.predict([leaves.data / "a/0.png", leaves.data / "b/1.png"])).mean(0)
    assert [float(rose[f"p_{name}"]) for name in "abc"] == pytest.approx(mean, abs=1e-5)
    assert (rose["images"], rose["label"], other["images_agreeing"]) == ("2", "abc"[mean.argmax()], "1")

    by_folder = rows_of(command("predict", leaves.out, "site", "--group", "^(.)/")[1])
    assert [(row["group"], row["images"]) for row in by_folder] == [(name, "20") for name in "abc"]
    assert "Did you mean 'Plant'" in command("predict", leaves.out, "site/list.csv", "--group", "plnt")[2]


def test_a_regressor_reads_a_table_as_in_training_and_gives_values_in_its_units(trained):
    spad = trained("regress")
    found = spad.load().predict(spad.data / "spad.csv", group="plot")
    values = {one.image: one.value for one in found}
    for row in toy.read_csv(spad.out / "trials" / spad.rows[0]["trial"] / "predictions.csv"):
        assert values[row["image"]] == pytest.approx(float(row["predicted"]), abs=1e-4)
    pair = [values["leaf0.png"], values["leaf1.png"]]
    expected = {"group": "Plot 0", "images": 2, "value": np.mean(pair), "sd": np.std(pair, ddof=1)}
    assert found.by_group()[0] == pytest.approx(expected)


def test_a_grader_takes_a_table_or_one_plant(trained, command):
    plants = trained("grade")
    rows = {row["photo"]: row for row in toy.read_csv(plants.data / "plants.csv")}
    for variant, row in zip(("base", "thermal"), plants.rows, strict=True):
        recorded = Run(plants.out).trial(row["trial"]).predictions()
        found = {one.image: one for one in plants.load(variant).predict(plants.data / "plants.csv")}
        np.testing.assert_allclose(shares(map(found.get, recorded.images)), recorded.probabilities, atol=1e-5)

        plant = rows[recorded.images[0]]
        photo = [plants.data / plant["photo"]] if variant == "base" else []
        options = ["--thermal", plants.data / plant["thermal"], "--air-temperature", plant["air"]]
        [printed] = rows_of(command("predict", plants.out, *photo, "--variant", variant, *options)[1])
        assert float(printed["confidence"]) == pytest.approx(recorded.probabilities[0].max(), abs=1e-5)
    status, _, complaints = command("predict", plants.out, plants.data / plant["photo"])
    assert status == 2 and "needs a thermal image (--thermal" in complaints.splitlines()[-1]
    assert "read as an image" not in complaints


def test_only_its_own_unchanged_files_are_replaced(leaves, command, tmp_path):
    image, table = leaves.data / "a/0.png", tmp_path / "p.csv"
    assert [command("predict", leaves.out, image, "--out", table)[0] for _ in range(2)] == [0, 0]
    table.write_text(corrected := table.read_text() + "note\n")
    status, _, complaints = command("predict", leaves.out, image, "--out", table)
    assert (status, table.read_text()) == (2, corrected) and "--overwrite" in complaints
    assert "is an input" in command("predict", leaves.out, table, "--out", table, "--overwrite")[2]
    assert command("predict", leaves.out, image, "--out", table, "--overwrite")[0] == 0
    assert len(toy.read_csv(table)) == 1


HEADER = "image,label,confidence,p_=x,p_y\n"


@pytest.mark.parametrize(
    ("content", "replaced"),
    [
        ("", True),
        (HEADER, True),
        (HEADER + "1.jpg,'=x,0.75,0.75,0.25\n2.jpg,y,1.0,0.0,1.0\n", True),
        (HEADER + "1.jpg,y,0.75,0.75,0.25\n", False),  # a corrected label
        (HEADER + "1.jpg,z,0.75,0.75,0.25\n", False),
        (HEADER + "1.jpg,y,1.0,0.0,1.0,check this\n", False),
        ("image,label,confidence,p_x,note\n", False),
        ("image,label,confidence\n1.jpg,y,1\n", False),
        ("image,label\n1.jpg,y\n", False),
        ("image,value\n1.jpg,31.5\n", False),
        ("\n", False),
        ("h\xf6he\n", False),
    ],
)
def test_a_table_from_elsewhere_is_replaced_only_if_it_holds_no_work(
    leaves, command, tmp_path, content, replaced
):
    (table := tmp_path / "p.csv").write_bytes(content.encode("latin-1"))
    assert command("predict", leaves.out, leaves.data / "a/0.png", "--out", table)[0] == (
        0 if replaced else 2
    )
    assert (table.read_bytes().decode("latin-1") != content) == replaced


def test_a_wildcard_may_match_notes_and_a_table_of_the_same_photos(leaves, command, tmp_path):
    shutil.copy(leaves.data / "a/0.png", tmp_path)
    (tmp_path / "labels.csv").write_text("image,label\n0.png,a\n")
    (tmp_path / "notes.txt").write_text("Taken after rain.")
    status, printed, complaints = command("predict", leaves.out, "0.png", "labels.csv", "notes.txt")
    assert (status, [row["image"] for row in rows_of(printed)]) == (0, ["0.png"])
    assert complaints.startswith("Skipped notes.txt")
    assert command("predict", leaves.out, "labels.csv", "notes.txt")[0] == 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["photos", "--out", "p.csv"], "None of the 1 file(s)"),
        (["photos", "nowhere", "--out", "p.csv"], "nowhere does not exist"),
        (["photos", "--out", "p.xlsx"], "not a CSV"),
        (["photos", "--coco", "c.json"], "task is classify"),
        (["photos", "--pictures", "photos/maps"], "taken for photos"),
        (["photos", "--thermal", "t.jpg"], "Only a grader"),
        (["photos", "--group", "plant_(\\d+)"], "fails to match"),
        ([], "Give image files"),
    ],
)
def test_bad_input_is_a_message_and_leaves_no_file(leaves, command, tmp_path, arguments, message):
    (tmp_path / "photos").mkdir()
    (tmp_path / "photos/notes.jpg").write_text("text")
    status, printed, complaints = command("predict", leaves.out, *arguments)
    assert (status, printed) == (2, "") and message in complaints
    assert [path.name for path in tmp_path.rglob("*")] == ["photos", "notes.jpg"]


def test_one_image_from_the_command_line_loads_neither_ray_nor_the_compiler(leaves, model):
    image = leaves.data / "b/3.png"
    line = [sys.executable, "-X", "importtime", "-m", "cropsweep", "predict", leaves.out, image]
    ended = subprocess.run(line, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in ended.stderr.splitlines()}
    assert "timm" in imported and not imported & {"ray", "torch._dynamo", "scipy", "sklearn", "matplotlib"}
    [row] = rows_of(ended.stdout)
    assert float(row["confidence"]) == pytest.approx(model.predict(image)[0].confidence, abs=1e-5)


def test_folders_and_tables_on_s3_are_streamed(leaves, model, s3_bucket, private_cache, monkeypatch):
    bucket, names = Location.of(s3_bucket), ["a/0.png", "b/0.png"]
    for name in names:
        (bucket / f"site/{name}").write_bytes((leaves.data / name).read_bytes())
    (bucket / "site/list.csv").write_bytes(f"file\na/0.png\n{bucket}/site/b/0.png\n{bucket}/x.png\n".encode())
    expected = shares(model.predict([leaves.data / name for name in names]))
    np.testing.assert_allclose(shares(model.predict(f"{bucket}/site")), expected, atol=1e-6)
    for machine in ("first", "first", "second"):
        monkeypatch.setenv("CROPSWEEP_CACHE", str(private_cache / machine))
        written = cropsweep.predict(leaves.out, f"{bucket}/site/list.csv", f"{bucket}/p.csv", quiet=True)
    assert written.skipped == {f"{bucket}/x.png": "missing"}
    rows = rows_of((bucket / "p.csv").read_bytes().decode())
    assert [float(row["confidence"]) for row in rows] == pytest.approx(expected.max(1), abs=1e-5)
    assert not list(private_cache.rglob("*.png"))

    table, image = bucket / "p.csv", leaves.data / "c/0.png"
    monkeypatch.setenv("CROPSWEEP_CACHE", str(private_cache / "first"))
    table.write_bytes(table.read_bytes().replace(b"a/0.png", b"from another machine.png"))
    assert cropsweep.predict(leaves.out, image, str(table)).images == 1
    table.write_bytes(re.sub(rb"png,[abc],", b"png,corrected,", table.read_bytes()))
    with pytest.raises(cropsweep.InputError, match="--overwrite"):
        cropsweep.predict(leaves.out, image, str(table))


def test_a_grader_reads_plants_on_s3(trained, s3_bucket):
    plants, bucket = trained("grade"), Location.of(s3_bucket)
    first, second, *_ = toy.read_csv(plants.data / "plants.csv")
    for name in (first["photo"], first["thermal"], second["photo"]):
        (bucket / name).upload(plants.data / name)
    lines = [f"{row['photo']},{row['thermal']},{row['air']}" for row in (first, second)]
    (bucket / "new.csv").write_bytes("\n".join(["photo,thermal,air", *lines]).encode())
    model = plants.load("base")
    found, lacking = model.predict(f"{bucket}/new.csv")
    here = model.predict(
        plants.data / first["photo"],
        thermal=plants.data / first["thermal"],
        air_temperature=float(first["air"]),
    )
    np.testing.assert_allclose(shares([found]), shares(here), atol=1e-6)
    assert second["thermal"] in lacking.problem


def test_a_worker_needs_nothing_of_this_machine(trained, monkeypatch, tmp_path):
    boxes = trained("oracle-boxes")
    options = {"model_file": boxes.model_file, "quiet": True}
    cropsweep.predict(boxes.out, boxes.data, tmp_path / "here.csv", **options)

    def spread(start, batches):
        monkeypatch.setenv("CROPSWEEP_CACHE", str(tmp_path / "node"))
        worker = pickle.loads(pickle.dumps(start))()
        for batch in batches:
            assert {type(item.source) for item in batch} == {bytes}
            yield pickle.loads(pickle.dumps(worker(batch)))

    for name, value in {"spread": spread, "has_cluster": lambda: True, "FEWEST_SPREAD": 1}.items():
        monkeypatch.setattr(prediction, name, value)
    cropsweep.predict(boxes.out, boxes.data, tmp_path / "there.csv", pictures=tmp_path / "drawn", **options)
    assert (tmp_path / "there.csv").read_text() == (tmp_path / "here.csv").read_text()
    assert (tmp_path / "node/code").is_dir() and len(list((tmp_path / "drawn").iterdir())) == 30


def test_a_users_model_runs_only_once_its_file_is_named(trained, command):
    boxes = trained("oracle-boxes")
    with pytest.raises(cropsweep.InputError, match="--model-file"):
        SavedModel(Run(boxes.out).trial(boxes.rows[0]["trial"]).weights)
    assert command("predict", boxes.out, boxes.data / "1.png", "--model-file", boxes.model_file)[0] == 0
