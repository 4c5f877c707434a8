import shutil

import numpy as np
import pytest
from audited import audit_of, parts_of, picture, save, write_table

from cropsweep.datasets.audit import audit
from cropsweep.datasets.pack import Pack
from cropsweep.datasets.samples import Sample, SampleTable, Shape
from cropsweep.datasets.scan import scan
from cropsweep.errors import InputError
from cropsweep.job import Data
from cropsweep.reporting.audit_page import write_audit_page
from cropsweep.runs import Run
from cropsweep.spreadsheets import parse_csv
from cropsweep.studies.audit_output import write_audit

LABELS = ["<b>锈病</b>", "=1+1"]


@pytest.fixture
def table(tmp_path):
    rows = [{"label": LABELS[row % 2], "Field Site": "NS"[row % 3 > 0]} for row in range(20)]
    table = write_table(tmp_path / "data", rows)
    shutil.copy(table.parent / "0.jpg", table.parent / "1.jpg")
    (table.parent / "2.jpg").write_bytes(b"")
    return table


def read_csv(run, name):
    header, *rows = parse_csv((run.location / name).read_bytes().decode())
    return [dict(zip(header, row, strict=True)) for row in rows]


def test_out_holds_the_split_problems_samples_and_thumbnails(table, tmp_path):
    result, run = audit_of(table, strata="field_site"), Run(tmp_path / "out")
    write_audit(result, run)
    split = {row["image"]: row for row in read_csv(run, "split.csv")}
    assert list(split["0.jpg"]) == ["image", "group", "split"]
    assert {image: row["split"] for image, row in split.items()} == parts_of(result)
    assert split["0.jpg"]["group"] == split["1.jpg"]["group"] != split["3.jpg"]["group"]
    assert [(row["image"], row["problem"]) for row in read_csv(run, "problems.csv")] == [
        ("0.jpg", "conflicting labels"),
        ("1.jpg", "conflicting labels"),
        ("2.jpg", "unreadable image"),
    ]
    assert run.audit() == result.summary
    assert run.samples().to_pylist()[0] == {
        "image": "0.jpg",
        "label": LABELS[0],
        "group": split["0.jpg"]["group"],
        "width": 48,
        "height": 40,
        "metadata": [("Field Site", "N"), ("field_site", "N")],
    }
    assert {image for image, row in split.items() if row["split"] == "test"} <= run.thumbnails().keys()


def test_folds_get_a_column_each_and_every_image_a_thumbnail(table, tmp_path):
    run = Run(tmp_path / "out")
    write_audit(audit_of(table, folds=3), run)
    rows = read_csv(run, "split.csv")
    assert all([row[f"fold_{fold}"] for fold in (1, 2, 3)].count("test") == 1 for row in rows)
    assert run.thumbnails().keys() == {row["image"] for row in rows}


def test_the_page_needs_only_out_and_keeps_text_as_text(table, tmp_path, private_cache):
    run = Run(tmp_path / "out")
    write_audit(audit_of(table), run)
    shutil.rmtree(table.parent)
    shutil.rmtree(private_cache)
    page = write_audit_page(run).read_bytes().decode()
    assert "&lt;b&gt;锈病&lt;/b&gt;" in page and LABELS[0] not in page
    for expected in (
        "48 × 40",
        "identical files",
        "2 copies of one photo",
        "unreadable image",
        "data:image/jpeg",
    ):
        assert expected in page
    assert "://" not in page
    assert "leak-free" not in page


def test_shapes_reach_the_pack_and_the_page(tmp_path):
    from faster_coco_eval.core.mask import encode

    mask = np.zeros((40, 48), np.uint8, order="F")
    mask[10:20, 24:36] = 1
    rle = encode(mask)
    shapes = [
        Shape("spot", (0.125, 0.25, 0.5, 0.75)),
        Shape("leaf", (0, 0, 1, 0.5), [np.array([[0, 0], [1, 0], [1, 0.5]], np.float32)]),
        Shape("leaf", (0.5, 0.25, 0.75, 0.5), rle={"size": [40, 48], "counts": rle["counts"].decode()}),
    ]
    samples = [Sample(f"{n}.png", save(tmp_path / f"{n}.png", picture(n)), shapes=shapes) for n in range(5)]
    result = audit(scan(SampleTable("COCO", "segment", ["leaf", "spot"], samples)), Data(source="."))
    assert [shape.box for shape in Pack(result.pack(16, 16)).shapes(4)] == [shape.box for shape in shapes]

    run = Run(tmp_path / "out")
    write_audit(result, run)
    page = write_audit_page(run).read_bytes().decode()
    assert '<rect x="0.125" y="0.25" width="0.375" height="0.5"/>' in page
    assert '<polygon points="0.0,0.0 1.0,0.0 1.0,0.5 "/>' in page
    [traced] = np.array(result.summary.sheet[0].outlines[2].polygons)
    assert [*traced.min(axis=0), *traced.max(axis=0)] == pytest.approx(shapes[2].box, abs=0.02)


def test_a_folder_without_an_audit_is_explained(tmp_path):
    with pytest.raises(InputError, match="holds no audit"):
        write_audit_page(Run(tmp_path))
