"""A dataset that `submit` has uploaded reads as it did on the machine that sent it."""

import hashlib
import shutil
from dataclasses import asdict, replace

import numpy as np
import pytest
from shapes import labelme
from toy import class_folders, draw

import cropsweep
from cropsweep.cluster.submit import _upload
from cropsweep.datasets import uploads
from cropsweep.datasets.audit import audit
from cropsweep.datasets.readers import read_source
from cropsweep.datasets.scan import scan
from cropsweep.demo import tomato
from cropsweep.errors import InputError
from cropsweep.job import Data
from cropsweep.job_file import load_job
from cropsweep.runs import Run
from cropsweep.storage import Location
from cropsweep.studies.watcher import Watcher


def upload(data, bucket, task=None):
    done = uploads.upload(read_source(data, task), data, task, Location(bucket) / "data", lambda *_: None)
    return done, data.model_copy(update={"source": str(done.source)})


def contents(data, task=None):
    """All that was read, with each file's bytes in place of its path."""

    def plain(value):
        if isinstance(value, dict):
            return {key: plain(inner) for key, inner in value.items()}
        if isinstance(value, list):
            return [plain(inner) for inner in value]
        if hasattr(value, "read_bytes"):
            return value.read_bytes()
        return (value.dtype, value.tolist()) if isinstance(value, np.ndarray) else value

    table = read_source(data, task)
    scanned = scan(table)
    usable = replace(table, samples=[file.sample for file in scanned.files], problems=[])
    return plain(asdict(usable)), scanned.problems


def stored(bucket):
    return {entry.path: entry.modified_ns for entry in Location(bucket).files()}


@pytest.fixture
def table(tmp_path):
    """A table whose images lie beside it, above it and far away, among files that it does not name."""
    home, random, rows = tmp_path / "mine" / "study", np.random.default_rng(0), []
    for number in range(30):
        written = [f"near/{number}.PNG", f"../above/é {number}.png", f"{tmp_path}/far/{number}.png"][
            number % 3
        ]
        draw((home / written).resolve(), "ab"[number % 2], random)
        rows.append(f"{written},{'ab'[number % 2]},{number / 7:.3f},p{number // 2}")
    draw(home / "near" / "holiday.png", "c", random)
    (home / ".env").write_text("KEY=secret")
    (home / "near" / "broken.png").symlink_to(home / ".env")
    rows += ["near/gone.png,a,1.5,p0", "near/broken.png,a,2.5,p0"]
    (home / "labels.csv").write_text("\n".join(["image,label,water,file", *rows]), encoding="utf-8")
    return Data(source=str(home / "labels.csv"), image="image", label="label")


@pytest.mark.parametrize("label", ["label", "water"])
def test_a_table_reads_the_same_without_the_senders_files(table, label, s3_bucket, tmp_path):
    data = table.model_copy(update={"label": label})
    expected = contents(data)
    done, remote = upload(data, s3_bucket)
    for folder in ("mine", "far"):
        shutil.rmtree(tmp_path / folder)

    assert contents(remote) == expected
    assert {problem.problem for problem in expected[1]} == {"missing image", "unreadable image"}
    assert done.files == done.sent_files == 30
    assert len(stored(s3_bucket)) == 31  # those and the table: neither holiday.png nor the linked .env


@pytest.mark.parametrize("task", [None, "detect"])
def test_outlines_arrive_exactly(task, s3_bucket, tmp_path):
    data = Data(source=str(labelme(tmp_path / "spots", 10, size=(97, 61))))
    assert contents(upload(data, s3_bucket, task)[1], task) == contents(data, task)


def test_a_graded_table_brings_its_thermal_files_and_outlines_and_is_grouped_alike(s3_bucket, tmp_path):
    folder = tmp_path / "tomato"
    tomato.draw(folder, plants=8)
    shutil.copy(folder / "thermal/0_1.csv", folder / "thermal/2_1.csv")  # one file there, and two here
    columns = {"image": "photo", "label": "grade", "thermal": "thermal", "annotations": "outlines"}
    data = Data(source=str(folder / tomato.SOURCE), air_temperature="air", **columns)

    def groups(data):
        return list(audit(scan(read_source(data, "grade")), data, 1, None, lambda *_: None).groups)

    expected = contents(data, "grade"), groups(data)
    done, remote = upload(data, s3_bucket, "grade")
    shutil.rmtree(folder)
    assert done.files == 24 + 23
    assert (contents(remote, "grade"), groups(remote)) == expected


@pytest.mark.parametrize("task", ["regress", "detect", "segment", "grade"])
def test_an_upload_names_the_trials_that_its_source_does(task, table, s3_bucket, tmp_path):
    if task == "regress":
        data = {"source": table.source, "image": "image", "label": "water"}
    elif task == "grade":
        tomato.draw(tmp_path / "tomato", plants=8)
        data = {"source": str(tmp_path / "tomato" / tomato.SOURCE), "image": "photo", "label": "grade"}
        data |= {"thermal": "thermal", "air_temperature": "air", "annotations": "outlines"}
    else:
        data = {"source": str(labelme(tmp_path / "spots", 12, size=(97, 61)))}
    job = {"data": data | {"split": [0.5, 0.25, 0.25]}, "task": task, "grader": {"folds": 1}}
    job = job if task == "grade" else job | {"grader": None}
    sent = _upload(load_job(job), Run(f"{s3_bucket}/study"), Watcher())

    local, remote = (
        cropsweep.plan(job, {"data.source": source}, out=tmp_path / "out", quiet=True).trials
        for source in (data["source"], str(sent))
    )
    assert remote == local and local[-1].settings.task == task


def test_a_zip_with_a_copy_and_a_folder_with_a_broken_link_read_the_same(s3_bucket, tmp_path):
    folder = class_folders(tmp_path / "leaves", 6)
    shutil.copy(folder / "a/0.png", folder / "a/copy.png")
    zipped = Data(source=shutil.make_archive(tmp_path / "packed", "zip", folder))
    (folder / "a/link.png").symlink_to("nowhere")
    linked = Data(source=str(folder))

    for data, sent in ((zipped, 18), (linked, 0)):
        done, remote = upload(data, s3_bucket)
        assert contents(remote) == contents(data)
        assert done.sent_files == sent


def test_only_new_content_is_sent(s3_bucket, tmp_path):
    folder = class_folders(tmp_path / "first" / "leaves", 4)
    first, _ = upload(Data(source=str(folder)), s3_bucket)
    before = stored(s3_bucket)
    data = Data(source=str(shutil.copytree(folder, tmp_path / "moved" / "leaves")))

    again, _ = upload(data, s3_bucket)
    assert (again.source, again.sent_files, stored(s3_bucket)) == (first.source, 0, before)

    draw(tmp_path / "moved/leaves/a/0.png", "a", np.random.default_rng(9))
    edited, remote = upload(data, s3_bucket)
    assert edited.sent_files == 1 and edited.source != first.source
    assert contents(remote) == contents(data)


def test_a_file_that_changes_during_the_upload_is_not_stored_under_its_old_name(
    s3_bucket, tmp_path, monkeypatch
):
    folder = class_folders(tmp_path / "leaves", 2)
    monkeypatch.setattr(uploads, "check_limits", lambda *_: (folder / "a/0.png").write_bytes(b"edited"))

    with pytest.raises(InputError, match=r"0\.png changed"):
        upload(Data(source=str(folder)), s3_bucket)
    assert b"edited" not in [(Location(s3_bucket) / name).read_bytes() for name in stored(s3_bucket)]


def test_an_upload_takes_another_split_but_not_another_label(table, s3_bucket):
    _, remote = upload(table, s3_bucket)

    assert read_source(remote.model_copy(update={"group": "file"}), "classify").classes == ["a", "b"]
    with pytest.raises(InputError, match=r"data\.label=label"):
        read_source(remote.model_copy(update={"label": "water"}))
    with pytest.raises(InputError, match="task=classify"):
        read_source(remote, "regress")


def test_an_upload_cannot_name_a_file_outside_the_cache(table, s3_bucket):
    done, remote = upload(table, s3_bucket)
    content = done.source.read_bytes().replace(b'"files": [', b'"files": ["../../outside.png", ', 1)
    edited = done.source.parent / f"{hashlib.sha256(content).hexdigest()[:16]}.upload"
    edited.write_bytes(content)

    with pytest.raises(InputError, match="not as it was uploaded"):
        read_source(remote.model_copy(update={"source": str(edited)}))


def test_a_removed_file_is_named_as_the_cause_and_sent_again(table, s3_bucket):
    _, remote = upload(table, s3_bucket)
    (Location(s3_bucket) / next(name for name in stored(s3_bucket) if name.endswith(".png"))).delete()

    with pytest.raises(InputError, match=r"1 of the files .* Submit the job again"):
        read_source(remote)
    assert upload(table, s3_bucket)[0].sent_files == 1
    assert contents(remote) == contents(table)
