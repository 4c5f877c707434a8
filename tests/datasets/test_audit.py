import os
import shutil
from collections import Counter

import numpy as np
import pytest
from audited import audit_of, parts_of, picture, save, write_folders, write_table
from PIL import Image, ImageEnhance, ImageOps

from cropsweep import images
from cropsweep.datasets import copies
from cropsweep.datasets.audit import audit
from cropsweep.datasets.facts import recall_thumbnails
from cropsweep.datasets.pack import Pack
from cropsweep.datasets.readers import read_source
from cropsweep.datasets.scan import scan
from cropsweep.errors import InputError
from cropsweep.job import Data


@pytest.fixture
def calls(monkeypatch):
    """Counts the expensive steps."""
    made = []

    def count(module, name):
        original = getattr(module, name)
        monkeypatch.setattr(module, name, lambda *arguments: made.append(name) or original(*arguments))

    for module, name in [(images, "decode"), (images, "upright_size"), (copies, "describe")]:
        count(module, name)
    count(copies, "find_copies")

    def since_last_asked():
        counts = Counter(made)
        made.clear()
        return counts

    return since_last_asked


def truncate(path):
    path.write_bytes(path.read_bytes()[:-200])


def test_a_flat_folder_gets_a_stratified_split_that_survives_renaming(tmp_path):
    first = audit_of(write_folders(tmp_path / "one", {"rust": 10, "healthy": 20}), pack_size=(16, 16))
    assert first.summary.counts["val"] == first.summary.counts["test"] == {"healthy": 2, "rust": 1}
    assert [first.classes[label] for label in first.labels] == [s.image.split("/")[0] for s in first.samples]
    assert any("No data.group is declared" in warning for warning in first.summary.warnings)

    moved = (tmp_path / "one").rename(tmp_path / "two")
    for path in list(moved.glob("*/*.jpg")):
        path.rename(path.with_name(f"photo {99 - int(path.stem)}.jpg"))
    second = audit_of(moved)
    assert second.digests == first.digests
    assert list(parts_of(second).values()) == list(parts_of(first).values())
    assert second.pack(16, 16) == first.pack(16, 16)


def test_unreadable_files_are_named_and_never_replaced(tmp_path):
    write_folders(tmp_path, {"a": 11, "b": 11})
    (tmp_path / "a/0.jpg").write_bytes(b"")
    truncate(tmp_path / "b/0.jpg")
    result = audit_of(tmp_path, pack_size=(24, 24))
    assert {(p.image, p.detail, p.left_out) for p in result.summary.problems} == {
        ("a/0.jpg", "empty", True),
        ("b/0.jpg", "truncated", True),
    }
    assert "a/0.jpg and b/0.jpg" in result.summary.warnings[0]
    pack = Pack(result.pack(24, 24))
    assert len(pack) == len(result.samples) == 20
    for row, sample in enumerate(result.samples):
        assert np.array_equal(pack.pixels(row), images.load_fitted(sample.path, 24, 24))


def test_over_a_tenth_unusable_stops_counting_the_readers_problems(tmp_path):
    table = write_table(tmp_path, [{"label": "ab"[row % 2]} for row in range(20)])
    (tmp_path / "0.jpg").unlink()
    (tmp_path / "1.jpg").write_bytes(b"")
    assert len(audit_of(table).samples) == 18
    truncate(tmp_path / "2.jpg")
    with pytest.raises(InputError, match=r"3 of 20 files cannot be used.*0\.jpg.*1\.jpg.*2\.jpg"):
        audit_of(table)


def test_labels_match_by_name_and_a_class_that_training_lacks_is_named(tmp_path):
    write_folders(tmp_path, {"train/a": 3, "train/b": 3, "train/c": 3, "val/b": 1, "val/c": 1})
    result = audit_of(tmp_path)
    assert sorted(result.labels[result.split(0, "remove").val]) == [1, 2]
    assert any("no validation images of 'a'" in warning for warning in result.summary.warnings)
    write_folders(tmp_path, {"val/d": 1})
    with pytest.raises(InputError, match="'d' occurs in the validation images but not in the training"):
        audit_of(tmp_path)


@pytest.mark.parametrize("held_out", ["val", "valid", "Validation", "test"])
def test_a_missing_part_comes_out_of_training_by_group(tmp_path, held_out):
    write_folders(tmp_path, {"Train/a": 6, "Train/b": 6, f"{held_out}/a": 1, f"{held_out}/b": 1})
    parts = parts_of(audit_of(tmp_path, group=r"^(\w+)/.*(\d)\.jpg"))
    given, drawn = ("test", "val") if held_out == "test" else ("val", "test")
    assert {image for image in parts if parts[image] == given} == {f"{held_out}/{c}/0.jpg" for c in "ab"}
    first, second = sorted(image for image in parts if parts[image] == drawn)
    assert first.startswith("Train/a/") and second == first.replace("/a/", "/b/")


def test_one_file_in_training_and_test_under_two_classes(tmp_path):
    write_folders(tmp_path, {"train/a": 4, "train/b": 4, "val/a": 1, "val/b": 1, "test/a": 1, "test/b": 1})
    shutil.copy(tmp_path / "test/a/0.jpg", tmp_path / "train/b/copy.jpg")
    shutil.copy(tmp_path / "test/b/0.jpg", tmp_path / "val/b/copy.jpg")
    result = audit_of(tmp_path, pack_size=(16, 16))
    excluded = {image for image, part in parts_of(result).items() if part == "excluded"}
    assert excluded == {"train/b/copy.jpg", "val/b/copy.jpg"}
    assert "excluded" not in parts_of(result, leaks="keep").values()
    assert len(Pack(result.pack(16, 16))) == 14

    summary = result.summary
    assert (summary.leaked, summary.copy_pairs, summary.groups) == (2, 2, 12)
    assert any("1 training image and 1 validation image" in finding for finding in summary.findings)
    conflicts = {p.image: p.detail for p in summary.problems if p.problem == "conflicting labels"}
    assert conflicts.keys() == {"test/a/0.jpg", "train/b/copy.jpg"}
    assert "train/b/copy.jpg is 'b'" in conflicts["test/a/0.jpg"]

    kept = audit_of(tmp_path, leaks="keep").summary
    assert (kept.leaked, kept.part_sizes["excluded"]) == (2, 0)
    assert any("inflated" in warning for warning in kept.warnings)


def test_losing_much_of_training_to_leaks_suggests_a_fresh_split(tmp_path):
    write_folders(tmp_path, {"train/a": 2, "train/b": 2, "val/a": 1, "val/b": 1, "test/a": 1, "test/b": 1})
    for label in "ab":
        shutil.copy(tmp_path / f"test/{label}/0.jpg", tmp_path / f"train/{label}/copy.jpg")
    assert "removed 2 training images and left 4" in audit_of(tmp_path).summary.warnings[0]
    assert audit_of(tmp_path, split=[0.6, 0.2, 0.2]).summary.part_sizes["excluded"] == 0


def test_altered_copies_of_real_leaves_stay_out_of_training(tmp_path, real_data):
    for label in ("scab", "black_rot"):
        for number, path in enumerate(sorted((real_data / "apple-leaves" / label).iterdir())[:8]):
            save(tmp_path / ("test" if number < 4 else "train") / label / f"{number}.jpg", Image.open(path))
    edits = {
        "flipped": ImageOps.mirror,
        "rotated": lambda image: image.rotate(37, Image.Resampling.BILINEAR),
        "cropped": lambda image: image.crop((25, 20, 235, 230)),
        "brightened": lambda image: ImageEnhance.Brightness(image).enhance(1.25),
    }
    for number, (name, edit) in enumerate(edits.items()):
        save(tmp_path / f"train/scab/{name}.jpg", edit(Image.open(tmp_path / f"test/scab/{number}.jpg")))
    excluded = {image for image, part in parts_of(audit_of(tmp_path)).items() if part == "excluded"}
    assert excluded == {f"train/scab/{name}.jpg" for name in edits}


def test_copies_declared_groups_and_roboflow_siblings_merge(tmp_path):
    write_folders(tmp_path, {"a": 5, "b": 5})
    shutil.copy(tmp_path / "a/0.jpg", tmp_path / "a/1x_jpg.rf.aa.jpg")
    save(tmp_path / "a/1x_jpg.rf.bb.jpg", picture("unlike"))
    result = audit_of(tmp_path, group=r"./\d(?:x_jpg.rf.b)?")
    group = dict(zip((sample.image for sample in result.samples), result.groups, strict=True))
    assert {image for image in group if group[image] == group["a/0.jpg"]} == {
        *("a/0.jpg", "a/1.jpg", "a/1x_jpg.rf.aa.jpg", "a/1x_jpg.rf.bb.jpg")
    }


def test_each_image_is_decoded_once_and_a_second_audit_decodes_nothing(tmp_path, calls):
    write_folders(tmp_path, {"a": 6, "b": 6})
    truncate(tmp_path / "a/0.jpg")
    first = audit_of(tmp_path, pack_size=(32, 32))
    assert calls() == {"upright_size": 12, "decode": 12, "describe": 11, "find_copies": 1}

    second = audit_of(tmp_path, pack_size=(32, 32))
    assert second.summary == first.summary and second.pack(32, 32) == first.pack(32, 32)
    assert calls() == {}

    second.pack(16, 16)
    assert calls() == {"decode": 11}

    save(tmp_path / "b/new.jpg", picture("new"))
    audit_of(tmp_path)
    assert calls() == {"upright_size": 1, "decode": 1, "describe": 1, "find_copies": 1}


@pytest.mark.skipif(os.name == "nt", reason="Windows has no change time")
def test_a_file_replaced_with_the_same_size_and_date_is_read_again(tmp_path):
    write_folders(tmp_path, {"a": 4, "b": 4})
    path = save(tmp_path / "a/scan.bmp", picture("before"))
    before, status = audit_of(tmp_path), path.stat()
    save(path, picture("after"))
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert audit_of(tmp_path).digests != before.digests
    with pytest.raises(InputError, match=r"scan\.bmp changed while it was being read"):
        before.pack(16, 16)


def test_facts_do_not_depend_on_the_packs_size(tmp_path, monkeypatch):
    root = write_folders(tmp_path / "data", {"a": 3, "b": 3})
    save(root / "a/large.jpg", picture("large", (1600, 1200)))
    seen = []
    for size in (None, (500, 700)):
        monkeypatch.setenv("CROPSWEEP_CACHE", str(tmp_path / f"cache {size}"))
        result = audit_of(root, pack_size=size)
        seen.append((result.facts, recall_thumbnails(result.digests)))
    assert seen[0] == seen[1]
    pack = Pack(result.pack(500, 700))
    for row, sample in enumerate(result.samples):
        assert np.array_equal(pack.pixels(row), images.load_fitted(sample.path, 500, 700))


def test_a_larger_pack_decodes_twice_only_where_that_gives_other_pixels(tmp_path, calls):
    write_folders(tmp_path, {"a": 3, "b": 3})
    for name, size in {
        "a/whole.png": (900, 600),
        "a/halved.jpg": (1000, 700),
        "b/twice.jpg": (800, 600),
    }.items():
        save(tmp_path / name, picture(name, size))
    audit_of(tmp_path, pack_size=(448, 448))
    assert calls()["decode"] == 9 + 1


def test_another_label_column_reuses_the_pack(tmp_path):
    table = write_table(tmp_path, [{"stress": row % 2, "severity": row % 3} for row in range(12)])
    assert audit_of(table, label="stress").pack(16, 16) == audit_of(table, label="severity").pack(16, 16)


def test_deep_range_covers_only_the_16_bit_rows_asked_for(tmp_path):
    write_folders(tmp_path, {"a": 3, "b": 3})
    for name, low, high in [("a/dim.png", 100, 4095), ("b/warm.png", 29_500, 29_550)]:
        values = np.linspace(low, high, 40 * 48).round().astype(np.uint16).reshape(40, 48)
        save(tmp_path / name, Image.fromarray(values))
    result = audit_of(tmp_path, pack_size=(40, 48))
    row = {sample.image: row for row, sample in enumerate(result.samples)}
    assert result.deep_range([row["a/0.jpg"]]) is None
    assert result.deep_range([row["a/0.jpg"], row["b/warm.png"]]) == (29_500, 29_550)
    assert result.deep_range(np.arange(8)) == (100, 29_550)
    assert Pack(result.pack(40, 48)).pixels(row["b/warm.png"]).max() == 29_550


def test_typical_size_follows_the_median_aspect_ratio(tmp_path):
    for number, size in enumerate([(64, 32), (96, 48), (128, 64), (32, 64), (800, 16)]):
        save(tmp_path / "ab"[number % 2] / f"{number}.png", picture(number, size))
    assert scan(read_source(Data(source=str(tmp_path)))).typical_size == (96, 48)


def test_ordered_classes_take_the_given_order(tmp_path):
    write_folders(tmp_path, {"high": 3, "low": 3, "mid": 3})
    result = audit_of(tmp_path, ordered=["low", "mid", "high"])
    assert result.classes == ["low", "mid", "high"]
    assert [result.classes[label] for label in result.labels] == [sample.label for sample in result.samples]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"ordered": ["a"]}, "leaves out 'b'"),
        ({"ordered": ["a", "b", "c"]}, "names 'c'"),
        ({"ordered": ["a", "b", "a"]}, "repeats 'a'"),
        ({"group": "plant"}, "fails to match"),
        ({"strata": "site"}, r"data\.strata.*'site'"),
        ({"split": "stage"}, r"data\.split.*'stage'"),
    ],
)
def test_a_slip_in_the_settings_is_reported_before_any_decoding(tmp_path, calls, settings, message):
    with pytest.raises(InputError, match=message):
        audit_of(write_folders(tmp_path, {"a": 3, "b": 3}), **settings)
    assert not calls()["decode"]


def test_warnings_name_a_dominant_group_blank_groups_and_a_scarce_class(tmp_path):
    rows = [{"label": "ab"[row % 2], "plot": "big" if row < 12 else row} for row in range(20)]
    rows += [{"label": "rare", "plot": ""}]
    warnings = " ".join(audit_of(write_table(tmp_path, rows), group="plot").summary.warnings)
    assert "holds 12 of the 21 images" in warnings
    assert "1 image has no value in the column 'plot'" in warnings
    assert "no test images of 'rare' (1 group in all)" in warnings
    assert "No data.group" not in warnings


def test_shortcuts_are_judged_without_the_test_images(tmp_path):
    rows = [
        {
            "label": "ab"[row % 2],
            "split": "test" if row < 36 else "train",
            "camera": row % 2 if row >= 36 else "x",
            "day": row % 2 if row < 36 else "x",
        }
        for row in range(60)
    ]
    [warning] = [w for w in audit_of(write_table(tmp_path, rows)).summary.warnings if "predict" in w]
    assert "'camera' (100%)" in warning and "day" not in warning


def test_a_damaged_cache_is_explained(tmp_path, private_cache):
    (private_cache / "images-1.sqlite").write_bytes(b"not a database" * 100)
    with pytest.raises(InputError, match=r"images-1\.sqlite cannot be used.*delete"):
        audit_of(write_folders(tmp_path, {"a": 3, "b": 3}))


def test_the_copy_search_reports_real_progress_and_none_when_remembered(tmp_path):
    data, steps = Data(source=str(write_folders(tmp_path, {"a": 4, "b": 4}))), []
    audit(scan(read_source(data)), data, progress=lambda *step: steps.append(step))
    searched = [(done, total) for what, done, total in steps if what == "Finding copies"]
    assert searched == sorted(set(searched)) and searched[0] == (1, 8) and searched[-1] == (8, 8)
    audit(scan(read_source(data)), data, progress=lambda *step: pytest.fail(str(step)))


def test_a_group_spelt_differently_in_two_tables_does_not_leak(tmp_path):
    for number in range(12):
        save(tmp_path / f"{number}.jpg", picture(number))
    plants = ["3.0", "p  4", *range(10, 18)]
    rows = [f"{number}.jpg,{'ab'[number % 2]},{plant}" for number, plant in enumerate(plants)]
    (tmp_path / "train.csv").write_text("\n".join(["image,label,Plant", *rows]))
    (tmp_path / "test.csv").write_text("image,label,plant\n10.jpg,a,3\n11.jpg,b,P 4")
    parts = parts_of(audit_of(tmp_path, group="plant"))
    assert {image for image in parts if parts[image] == "excluded"} == {"0.jpg", "1.jpg"}


def test_a_held_out_value_matches_in_any_case_and_blanks_are_warned_of(tmp_path):
    sites = ["B", "b", "", *"AAAAAAAAA"]
    table = write_table(tmp_path, [{"label": "ab"[row % 2], "site": site} for row, site in enumerate(sites)])
    result = audit_of(table, split={"test": {"site": "B"}})
    assert {image for image, part in parts_of(result).items() if part == "test"} == {"0.jpg", "1.jpg"}
    assert any("1 image has no value in the column 'site'" in w for w in result.summary.warnings)


def test_a_stray_image_does_not_undo_a_split_inside_the_classes(tmp_path):
    write_folders(tmp_path, {"a/train": 5, "b/train": 5, "a/test": 1, "b/test": 1, "a": 1})
    result = audit_of(tmp_path)
    assert result.summary.split_method.startswith("as the source gives them")
    assert [(p.image, p.problem) for p in result.problems] == [("a/0.jpg", "outside the split")]


def test_errors_number_folds_from_one(tmp_path):
    table = write_table(
        tmp_path, [{"label": "a", "plot": row // 2} for row in range(6)] + [{"label": "b", "plot": 9}] * 4
    )
    with pytest.raises(InputError, match="no training images in fold 1"):
        audit_of(table, group="plot", folds=2)


def test_a_passing_system_error_is_not_remembered(tmp_path, monkeypatch):
    write_folders(tmp_path, {"a": 6, "b": 6})
    decode = images.decode

    def flaky(path, side):
        if path == tmp_path / "a/0.jpg":
            raise images.UnreadableImage(str(path), "input/output error") from OSError(5, "I/O error")
        return decode(path, side)

    with monkeypatch.context() as patch:
        patch.setattr(images, "decode", flaky)
        assert len(audit_of(tmp_path, pack_size=(8, 8)).samples) == 11
    assert len(Pack(audit_of(tmp_path, pack_size=(8, 8)).pack(8, 8))) == 12
