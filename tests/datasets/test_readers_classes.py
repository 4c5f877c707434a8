"""Class folders and label tables. No pixels are read, so the images here are empty files."""

import csv
import io
import random
from collections import Counter

import openpyxl
import pytest

from cropsweep.datasets.readers import find_column, natural_order, part_named, read_rows, read_source
from cropsweep.errors import InputError
from cropsweep.job import Data

ODD_CLASSES = ["NA", "01", "1", "=1+1", "<b>", "叶锈病", "mildiou précoce", 'a "b", c; d']


def make(root, *images, **texts):
    for name in images:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    for stem, text in texts.items():
        (root / f"{stem}.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    return root


def read(source, **settings):
    return read_source(Data(source=str(source), **settings))


def rows(table):
    return [(sample.image, sample.label, sample.part) for sample in table.samples]


def problems(table):
    return [(problem.image, problem.problem, problem.left_out) for problem in table.problems]


@pytest.mark.parametrize(
    "expected",
    [
        [("a/1.jpg", "a", None), ("b/day 1/plant 2/1.JPG", "b", None)],
        [("Train/a/1.jpg", "a", "train"), ("Train/b/1.jpg", "b", "train"), ("valid/b/1.jpg", "b", "val")],
        [
            ("testing/a/1.jpg", "a", "test"),
            ("train/a/1.jpg", "a", "train"),
            ("validation/d/1.jpg", "d", "val"),
        ],
        [("set/v2/a/1.jpg", "a", None), ("set/v2/b/1.jpg", "b", None)],
        [("test/test/a/1.jpg", "a", "test"), ("train/train/a/1.jpg", "a", "train")],
        [("a/test/1.jpg", "a", "test"), ("a/train/1.jpg", "a", "train"), ("b/train/1.jpg", "b", "train")],
        [("a/1.jpg", "a", "train"), ("b/1.jpg", "b", "train"), ("test/a/1.jpg", "a", "test")],
        [("control/1.jpg", "control", None), ("test/1.jpg", "test", None)],
        [("only/1.jpg", "only", None)],
    ],
)
def test_class_folder_layouts(tmp_path, expected):
    junk = [".ipynb_checkpoints/1.jpg", "__MACOSX/a/._1.jpg", ".DS_Store"]
    table = read(make(tmp_path, *(row[0] for row in expected), *junk))
    assert (table.format, table.task, rows(table), table.problems) == (
        "class folders",
        "classify",
        expected,
        [],
    )
    assert table.classes == sorted({row[1] for row in expected})
    assert all(sample.path == tmp_path / sample.image for sample in table.samples)


def test_images_without_a_class_are_reported(tmp_path):
    table = read(make(tmp_path, "train/a/1.jpg", "train/2.jpg", "test/1.jpg", "test/2.jpg", "extra/a/1.jpg"))
    assert rows(table) == [("train/a/1.jpg", "a", "train")]
    assert sorted(problems(table)) == [
        ("extra/a/1.jpg", "outside the split", True),
        ("test", "no label", True),
        ("train/2.jpg", "no label", True),
    ]


def test_loose_images_get_the_list_of_formats(tmp_path):
    with pytest.raises(InputError, match="a folder per class"):
        read(make(tmp_path, "1.jpg", "2.jpg"))


def test_class_names_are_matched_across_systems_and_near_misses_named(tmp_path):
    table = read(
        make(tmp_path, "train/e\u0301/1.jpg", "val/\xe9/1.jpg", "train/rust/1.jpg", "val/Rust/1.jpg")
    )
    assert table.classes == ["Rust", "rust", "\xe9"]
    assert problems(table) == [("rust", "similar class names", False)]


def test_a_name_that_is_not_text_is_left_out(tmp_path):
    table = read(make(tmp_path, "a/1.jpg", "b/1.jpg", "b/\udce9.jpg"))
    assert problems(table) == [("b/\\udce9.jpg", "unusable name", True)]


@pytest.mark.parametrize(
    "text",
    [
        "image,label,plant\nleaf/1.jpg,NA,p1\nleaf/2.jpg,01,p2\n",
        "\ufeffimage;label;plant\r\nleaf\\1.jpg;NA;p1\r\nleaf\\2.jpg;01;p2",
        "Trial 3, by plant,,\n\nFile name,Label ,plant\n,,\n1.jpg,\xa0NA\u200b ,p1\n\n2.JPG,01,p2\n",
        "sep=;\nexported;2024\nclass;plant;image_id;\nNA;p1;1;\n01;p2;2;\n",
        "image\tlabel\tplant\rC:\\old\\leaf\\1.jpg\tNA\tp1\rimage\tlabel\tplant\r/old/leaf/2.png\t01\tp2\r",
        ',shot,label,plant\n0, "./leaf/1.jpg",NA,p1\n1,leaf/2.jpg,"01",p2\n',
    ],
)
def test_untidy_tables_read_like_the_clean_one(tmp_path, text):
    make(tmp_path, "leaf/1.jpg", "leaf/2.jpg", labels=text)
    for source in (tmp_path, tmp_path / "labels.csv"):
        table = read(source)
        assert rows(table) == [("leaf/1.jpg", "NA", None), ("leaf/2.jpg", "01", None)]
        assert [sample.metadata for sample in table.samples] == [{"plant": "p1"}, {"plant": "p2"}]
        assert table.problems == []


def test_a_workbook_with_a_template(tmp_path):
    workbook = openpyxl.Workbook()
    workbook.active.append(["Notes", "on the trial"])
    sheet = workbook.create_sheet()
    for row in [["Trial 3"], [], ["ID", "Severity ", "Set"], [1, 10.0, "Train"], [2.0, 2, "valid"]]:
        sheet.append(row)
    workbook.save(make(tmp_path, "leaf/001.jpg", "leaf/002.jpg", "~$a.xlsx") / "a.xlsx")
    table = read(tmp_path, image="leaf/{id:03}.jpg", label="severity")
    assert rows(table) == [("leaf/001.jpg", "10", "train"), ("leaf/002.jpg", "2", "val")]
    assert table.classes == ["2", "10"]
    assert table.samples[0].metadata == {"ID": "1", "Set": "Train"}


@pytest.mark.parametrize(
    ("text", "settings", "message"),
    [
        ("id,stress\n1,a\n", {}, "Set data.image.*id, stress"),
        ("image,stress\n1.jpg,a\n", {}, "Set data.label.*image, stress"),
        ("image,stress\n1.jpg,a\n", {"label": "stres"}, "Did you mean 'stress'"),
        ("image,label\n1.jpg,é\n".encode("cp1252"), {}, "Save it as UTF-8"),
        ("image,label\n1.jpg,a\n".encode("utf-16-le"), {}, "Save it as UTF-8"),
        ("image,label\n1.jpg,a\n2.jpg,a,b\n", {}, "line 3: 3 cells"),
        ("image,label\n1.jpg,a,b\n2.jpg,a,b\n", {}, "line 2: 3 cells"),
        ('image,label\n1.jpg,"a\n2.jpg,b\n', {}, "line 2: a quote is never closed"),
        ("image,label,label\n1.jpg,a,b\n", {}, "two columns called 'label'"),
        ("1.jpg,a\n2.jpg,b\n", {}, "no header"),
        ("filename,class,xmin,ymin,xmax,ymax\n1.jpg,a,0,0,1,1\n", {}, "table of boxes"),
        ("image,label\n", {}, "no rows"),
        ("", {}, "is empty"),
    ],
)
def test_unreadable_tables_name_the_file_and_the_cause(tmp_path, text, settings, message):
    with pytest.raises(InputError, match=rf"labels\.csv.*{message}"):
        read(make(tmp_path, "1.jpg", "2.jpg", labels=text), **settings)


def test_bad_rows_become_problems_and_never_take_another_image(tmp_path):
    text = "image,label\na/1.jpg,x\na/1.jpg,x\nb/1.jpg,x\n2.jpg,x\na/3.jpg,\na/4.jpg,x\na/4.jpg,y\n5.jpg,x\n"
    table = read(make(tmp_path, "a/1.jpg", "a/2.jpg", "b/2.jpg", "a/3.jpg", "a/4.jpg", "masks/5.png", t=text))
    assert rows(table) == [("a/1.jpg", "x", None)]
    assert sorted(problems(table)) == [
        ("2.jpg", "ambiguous image", True),
        ("5.jpg", "missing image", True),
        ("a/1.jpg", "listed twice", False),
        ("a/3.jpg", "no label", True),
        ("a/4.jpg", "conflicting labels", True),
        ("b/1.jpg", "missing image", True),
    ]


def test_a_table_per_part(tmp_path):
    texts = {"train": "image,label\n1.jpg,a\n", "val": "image,label\n1.jpg,b\n", "test": "image\n1.jpg\n"}
    table = read(make(tmp_path, "train_images/1.jpg", "val_images/1.jpg", "test_images/1.jpg", **texts))
    assert rows(table) == [("train_images/1.jpg", "a", "train"), ("val_images/1.jpg", "b", "val")]
    assert problems(table) == [("test.csv", "table not used", False)]


def test_a_split_column_is_never_half_understood(tmp_path):
    make(tmp_path, "1.jpg", "2.jpg", t="image,label,set\n1.jpg,a,north\n2.jpg,a,south\n")
    assert [sample.part for sample in read(tmp_path).samples] == [None, None]
    make(tmp_path, t="image,label,set\n(name),(class),(part)\n1.jpg,a,Test.\n2.jpg,a,train\nTotal,2,\n")
    assert [sample.part for sample in read(tmp_path).samples] == ["test", "train"]
    make(tmp_path, t="image,label,set\n1.jpg,a,test\n2.jpg,a,trian\n")
    with pytest.raises(InputError, match="line 3, 'set' holds 'trian'"):
        read(tmp_path)
    assert [sample.part for sample in read(tmp_path, split=[0.6, 0.2, 0.2]).samples] == [None, None]


def test_a_table_beside_class_folders_gives_metadata_unless_asked_for_labels(tmp_path):
    make(tmp_path, "a/1.jpg", "b/2.jpg", notes="file,plant\n1.jpg,p1\n2.jpg,p2\n")
    table = read(tmp_path)
    assert [(sample.label, sample.metadata) for sample in table.samples] == [
        ("a", {"plant": "p1"}),
        ("b", {"plant": "p2"}),
    ]
    assert read(tmp_path, label="plant").classes == ["p1", "p2"]
    make(tmp_path, notes="day,rain\n1,0\n")
    assert problems(read(tmp_path)) == [("notes.csv", "table not used", False)]


@pytest.mark.parametrize("seed", range(20))
def test_folders_and_any_dialect_of_table_agree(tmp_path, seed):
    chance = random.Random(seed)
    labels = [chance.choice(ODD_CLASSES) for _ in range(12)]
    expected = sorted((f"train/{label}/{index} é.jpg", label, "train") for index, label in enumerate(labels))
    assert rows(read(make(tmp_path, *(row[0] for row in expected)))) == expected
    order = chance.sample(range(3), 3)
    text = io.StringIO()
    writer = csv.writer(text, delimiter=chance.choice(",;\t"), quoting=chance.choice([0, csv.QUOTE_ALL]))
    writer.writerows([["Trial"], []][: chance.randrange(3)])
    for row in [("Image", "Label", "Split"), *chance.sample(expected, len(expected))]:
        writer.writerow([row[index] for index in order])
    assert rows(read(make(tmp_path, t=text.getvalue()) / "t.csv")) == expected


def test_rows_keep_the_line_numbers_users_see(tmp_path):
    found = read_rows(make(tmp_path, t="Title\n\nplot;air\nA;21,5\n\nB\n") / "t.csv")
    assert found.by_line == {4: {"plot": "A", "air": "21,5"}, 6: {"plot": "B", "air": ""}}


def test_names():
    assert find_column("plant id", ["site", "Plant_ID "]) == "Plant_ID "
    with pytest.raises(InputError, match="Spell it exactly"):
        find_column("SITE", ["site", "Site"])
    named = ["Train", "training set", "VALID", "validation", "val2017", "test_images", "trainval", "contest"]
    assert list(map(part_named, named)) == ["train", "train", "val", "val", "val", "test", None, None]
    ordered = ["-1", "0.25", "0.5", "2", "10", "day 2", "Day 10"]
    assert natural_order(reversed(ordered)) == ordered


def test_real_class_folders_and_tables(real_data):
    apple = read(real_data / "apple-leaves")
    assert (len(apple.samples), len(apple.classes), apple.problems) == (400, 4, [])
    coffee = read(real_data / "coffee-leaves", image="leaf/{id}.jpg", label="severity")
    assert (len(coffee.samples), coffee.classes, coffee.problems) == (1685, list("01234"), [])
    graded = read(real_data / "coffee-lesions", label="severity")
    assert Counter(sample.part for sample in graded.samples) == {"train": 400, "val": 50, "test": 50}
