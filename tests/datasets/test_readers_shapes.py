"""Pascal VOC, YOLO, COCO and Labelme."""

import base64
import io
import json
from collections import Counter

import numpy as np
import pytest
from PIL import Image
from pycocotools import mask as reference

from cropsweep.datasets.readers import read_source
from cropsweep.errors import InputError
from cropsweep.images import decode
from cropsweep.job import Data

WIDTH, HEIGHT = 80, 40
BOX, FRACTIONS = (8, 4, 40, 30), (0.1, 0.1, 0.5, 0.75)
YOLO_BOX = "0.3 0.425 0.4 0.65"


def picture(pixels=None, kind="JPEG", **options):
    stream = io.BytesIO()
    image = Image.new("RGB", (WIDTH, HEIGHT)) if pixels is None else Image.fromarray(pixels)
    image.save(stream, kind, **options)
    return stream.getvalue()


PHOTO = picture()


def read(root, files, entry="", task=None):
    for name, content in files.items():
        text = json.dumps(content) if isinstance(content, dict) else content
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(text.encode() if isinstance(text, str) else text)
    return read_source(Data(source=str(root / entry)), task)


def rows(table):
    return [(one.image, one.part, [shape.label for shape in one.shapes]) for one in table.samples]


def boxes(table):
    return np.array([shape.box for sample in table.samples for shape in sample.shapes])


def problems(table):
    return sorted((problem.image, problem.problem, problem.left_out) for problem in table.problems)


def voc(objects=(("rust", BOX),), size=(WIDTH, HEIGHT), filename="stale.jpg"):
    template = "<xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax>"
    body = "".join(
        f"<object><name>{label}</name><bndbox>{template.format(*box)}</bndbox></object>"
        for label, box in objects
    )
    return (
        f"<annotation><filename>{filename}</filename><path>C:\\old\\{filename}</path>"
        f"<size><width>{size[0]}</width><height>{size[1]}</height></size>{body}</annotation>"
    )


def labelme(*shapes, size=(WIDTH, HEIGHT), **keys):
    listed = [
        {"label": label, "shape_type": kind, "points": points, **rest} for label, kind, points, rest in shapes
    ]
    return {"shapes": listed, "imagePath": "a.jpg", "imageWidth": size[0], "imageHeight": size[1], **keys}


def coco(annotations, categories=("rust",), size=(WIDTH, HEIGHT), file_name="a.jpg"):
    return {
        "images": [{"id": 1, "file_name": file_name, "width": size[0], "height": size[1]}],
        "categories": [{"id": index, "name": name} for index, name in enumerate(categories)],
        "annotations": [{"image_id": 1, "category_id": 0, **annotation} for annotation in annotations],
    }


def in_format(name, drawn, size):
    """The label file for a.jpg, from boxes in pixels."""
    if name == "Pascal VOC":
        return {"a.xml": voc([("0", box) for box in drawn], size)}
    if name == "Labelme":
        return {"a.json": labelme(*(("0", "rectangle", [b[2:], b[:2]], {}) for b in drawn), size=size)}
    if name == "COCO":
        return {"c.json": coco([{"bbox": [x, y, r - x, b - y]} for x, y, r, b in drawn], ["0"], size)}
    fractions = np.array(drawn) / (*size, *size)
    lines = [f"0 {(x + r) / 2} {(y + b) / 2} {r - x} {b - y}" for x, y, r, b in fractions]
    return {"a.txt": "\n".join(lines)}


FORMATS = ["Pascal VOC", "Labelme", "COCO", "YOLO"]


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize("seed", range(5))
def test_every_format_gives_the_same_random_boxes(tmp_path, name, seed):
    chance = np.random.default_rng(seed)
    width, height = chance.integers(20, 200, 2).tolist()
    drawn = np.sort(chance.uniform(-0.05, 1.05, (6, 2, 2)), axis=1).reshape(6, 4)
    files = in_format(name, (drawn * (width, height, width, height)).tolist(), (width, height))
    table = read(tmp_path, {"a.jpg": picture(np.zeros((height, width, 3), np.uint8)), **files})
    clipped = drawn.clip(0, 1)
    assert (table.format, table.task, table.classes) == (name, "detect", ["0"])
    assert np.allclose(boxes(table), clipped[(clipped[:, 2:] > clipped[:, :2]).all(axis=1)])


def turned_photo(orientation):
    pixels = np.zeros((HEIGHT, WIDTH, 3), np.uint8)
    pixels[4:30, 8:40] = 255
    exif = Image.Exif()
    exif[274] = orientation
    return picture(pixels, exif=exif, quality=95)


def white_box(photo):
    white = decode(photo)[..., 0] > 127
    down, across = np.nonzero(white)
    return [int(side) for side in (across.min(), down.min(), across.max() + 1, down.max() + 1)], white.shape[
        ::-1
    ]


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize("orientation", [3, 6, 8])
def test_boxes_drawn_on_the_upright_image_cover_their_pixels(tmp_path, name, orientation):
    photo = turned_photo(orientation)
    box, size = white_box(photo)
    table = read(tmp_path, {"a.jpg": photo, **in_format(name, [box], size)})
    assert np.allclose(boxes(table) * (*size, *size), [box])


@pytest.mark.parametrize("name", FORMATS[:3])
@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
def test_boxes_from_a_tool_that_ignores_exif_turn_with_the_image(tmp_path, name, orientation):
    photo = turned_photo(orientation)
    box, size = white_box(photo)
    table = read(tmp_path, {"a.jpg": photo, **in_format(name, [BOX], (WIDTH, HEIGHT))})
    assert np.allclose(boxes(table) * (*size, *size), [box])
    assert problems(table) == [("a.jpg", "labelled sideways", False)]


@pytest.mark.parametrize("label_file", ["JPEGImages/a.xml", "Annotations/a.xml"])
@pytest.mark.parametrize(
    "text",
    [
        voc(size=(0, 0)),
        voc([(" rust\n", ("8.0", "4.0", "40.00", "3e1"))], size=("", "")),
        voc([("rust", (16, 8, 80, 60))], size=(160, 80)),
        '\ufeff\n<?xml version="1.0"?>' + voc().replace("<annotation>", '<annotation xmlns="urn:x">'),
    ],
)
def test_voc_as_tools_write_it(tmp_path, label_file, text):
    table = read(tmp_path, {"JPEGImages/a.JPG": PHOTO, "SegmentationClass/a.png": PHOTO, label_file: text})
    assert rows(table) == [("JPEGImages/a.JPG", None, ["rust"])]
    assert np.allclose(boxes(table), [FRACTIONS])


def test_voc_image_sets(tmp_path):
    files = {f"JPEGImages/{n}.jpg": PHOTO for n in "abcd"} | {f"Annotations/{n}.xml": voc() for n in "abcd"}
    lists = {"trainval": "a\nb\n", "val": "b\r\n", "test": "c.jpg", "rust_train": "d 1\n"}
    table = read(tmp_path, files | {f"ImageSets/Main/{name}.txt": text for name, text in lists.items()})
    assert [sample.part for sample in table.samples] == ["train", "val", "test"]
    assert problems(table) == [("JPEGImages/d.jpg", "outside the split", False)]


def test_voc_faults_cost_one_image_each(tmp_path):
    files = {f"x/{name}.jpg": PHOTO for name in ("good", "cut", "nan", "size", "bare", "renamed")}
    files |= {
        "x/good.xml": voc([("rust", BOX), ("rust", (5, 5, 5, 9))]),
        "x/cut.xml": voc()[:50],
        "x/nan.xml": voc([("rust", (1, 2, "nan", 4))]),
        "x/size.xml": voc(size=(HEIGHT, WIDTH)),
        "x/empty.jpg": b"",
        "x/empty.xml": voc(),
        "x/old.xml": voc([], filename="renamed.jpg"),
        "x/a-copy.xml": voc([("scab", BOX)], filename="good.jpg"),
        "w/other.jpg": PHOTO,
        "w/good.xml": voc([("scab", BOX)]),
    }
    table = read(tmp_path, files)
    assert rows(table) == [("x/good.jpg", None, ["rust"]), ("x/renamed.jpg", None, [])]
    assert problems(table) == [
        ("w/good.xml", "missing image", True),
        ("x/a-copy.xml", "missing image", True),
        ("x/bare.jpg", "no label", True),
        ("x/cut.xml", "unreadable label", True),
        ("x/empty.xml", "unreadable image", True),
        ("x/good.jpg", "shape with no area", False),
        ("x/nan.xml", "unreadable label", True),
        ("x/size.xml", "unreadable label", True),
    ]


def test_class_folders_with_boxes_can_be_classified(tmp_path):
    files = {"a/1.jpg": PHOTO, "a/1.xml": voc(), "b/1.jpg": PHOTO, "b/1.xml": voc()}
    assert read(tmp_path, files).classes == ["rust"]
    assert read(tmp_path, files, task="classify").classes == ["a", "b"]


@pytest.mark.parametrize(
    "extra",
    [
        {"data.yaml": "train: ../train/images\nval: ../valid/images\rtest: ../t\rnames: [x, no, 01]"},
        {"data.yaml": "path: /set\ntrain: [train/images]\nval: valid\ntest:\nnames: {2: 01, 1: no}"},
        {"a.yml": "train: C:\\set\\train\\images\nval: /content/set/valid/images\nnames:\n- x\n- 'no'\n- 01"},
        {
            "data.yaml": "train: train.txt\nval: val.txt\nnames: [x, no, 01]",
            "train.txt": "./train/images/a.jpg\n/content/train/images/b.jpg\n",
            "val.txt": "data/valid/images/a.jpg",
        },
        {"classes.txt": "x\r\nno\r\n01\r\n\r\n"},
        {"train/labels/classes.txt": "x\nno", "valid/labels/classes.txt": "no\nx\n01"},
    ],
)
def test_yolo_layouts(tmp_path, extra):
    files = dict.fromkeys(["train/images/a.jpg", "train/images/b.jpg", "valid/images/a.jpg"], PHOTO)
    files |= {"train/labels/a.txt": f"1 {YOLO_BOX}\n\n", "train/labels/b.txt": "", "README.txt": "Hello"}
    files |= {"valid/labels/a.txt": f"\ufeff2.0\t{YOLO_BOX} 0.93\r\n", **extra}
    for entry in ["", *(name for name in extra if name.endswith("ml"))]:
        table = read(tmp_path, files, entry)
        assert rows(table) == [
            ("train/images/a.jpg", "train", ["no"]),
            ("train/images/b.jpg", "train", []),
            ("valid/images/a.jpg", "val", ["01"]),
        ]
        assert table.classes == ["01", "no"]
        assert np.allclose(boxes(table), [FRACTIONS] * 2)
        assert not any(problem.left_out for problem in table.problems)


def test_yolo_settings_kept_apart_from_the_data(tmp_path):
    files = {
        "cfg/d.yaml": "path: ../set\ntrain: images/all\nval: images/all\nnames: [leaf]",
        "set/images/all/a.jpg": PHOTO,
        "set/labels/all/a.txt": "0 0.1 0.1 0.5 0.1 0.5 0.75",
    }
    table = read(tmp_path, files, "cfg/d.yaml")
    assert (table.task, rows(table)) == ("segment", [("../set/images/all/a.jpg", "train", ["leaf"])])
    assert np.allclose(table.samples[0].shapes[0].polygons, [[[0.1, 0.1], [0.5, 0.1], [0.5, 0.75]]])


def test_yolo_faults(tmp_path):
    texts = {"a": f"0 {YOLO_BOX}", "pixels": "0 24 17 32 26", "class": f"7 {YOLO_BOX}", "short": "0 0.5 0.5"}
    files = {f"labels/{name}.txt": text for name, text in (texts | {"orphan": texts["a"]}).items()}
    files |= {f"images/{name}.jpg": PHOTO for name in [*texts, "clear"]}
    table = read(tmp_path, files | {"classes.txt": "rust"})
    assert rows(table) == [("images/a.jpg", None, ["rust"]), ("images/clear.jpg", None, [])]
    assert problems(table) == [
        ("images/clear.jpg", "no label file", False),
        ("labels/class.txt", "unreadable label", True),
        ("labels/orphan.txt", "missing image", True),
        ("labels/pixels.txt", "unreadable label", True),
        ("labels/short.txt", "unreadable label", True),
    ]
    for text, message in [
        ("names: [a", "not valid YAML"),
        ("names: a", "list"),
        ("train: x\nnames: [a]", "x"),
    ]:
        with pytest.raises(InputError, match=rf"data\.yaml.*{message}"):
            read(tmp_path, {"data.yaml": text})


def test_coco_parts_match_classes_by_name(tmp_path):
    bbox = ["8", "4", "32.0", 26]
    files = {
        "train2017/a.jpg": PHOTO,
        "val2017/a.jpg": PHOTO,
        "annotations/instances_train2017.json": coco([{"category_id": "1", "bbox": bbox}], ["all", "rust"]),
        "annotations/instances_val2017.json": coco(
            [{"category_id": 2, "image_id": "1", "bbox": bbox, "iscrowd": "0", "segmentation": []}],
            ["all", "scab", "rust"],
            size=("80", "40"),
        ),
        "annotations/captions_val2017.json": coco([{"caption": "A leaf"}]),
    }
    table = read(tmp_path, files)
    assert rows(table) == [("train2017/a.jpg", "train", ["rust"]), ("val2017/a.jpg", "val", ["rust"])]
    assert table.classes == ["rust"]
    assert np.allclose(boxes(table), [FRACTIONS] * 2)
    assert not table.samples[1].shapes[0].crowd
    alone = read(tmp_path, {}, "annotations/instances_val2017.json")
    assert [sample.image for sample in alone.samples] == ["val2017/a.jpg"]


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("seed", range(6))
def test_coco_masks_equal_pycocotools(tmp_path, seed):
    chance = np.random.default_rng(seed)
    mask = np.zeros((HEIGHT, WIDTH), np.uint8, order="F")
    mask[3:25, 9:60] = chance.random((22, 51)) < chance.uniform(0.05, 0.95)
    packed = reference.encode(mask)
    edges = np.flatnonzero(np.diff(mask.ravel("F"))) + 1
    runs = np.diff([0, *edges, mask.size]).tolist()
    outlines = (chance.uniform(0, 1, (2, 5, 2)) * (WIDTH, HEIGHT)).round(2).reshape(2, -1).tolist()
    annotations = [
        {"segmentation": {"size": [HEIGHT, WIDTH], "counts": packed["counts"].decode()}},
        {"segmentation": {"size": [HEIGHT, WIDTH], "counts": runs}, "iscrowd": 1},
        {"segmentation": outlines},
    ]
    table = read(tmp_path, {"a.jpg": PHOTO, "c.json": coco(annotations)})
    compressed, crowd, outlined = table.samples[0].shapes
    assert (table.task, compressed.crowd, crowd.crowd) == ("segment", False, True)
    x, y, across, down = reference.toBbox(packed)
    for shape in (compressed, crowd):
        assert np.array_equal(reference.decode(shape.rle), mask)
        assert np.allclose(np.multiply(shape.box, (WIDTH, HEIGHT) * 2), (x, y, x + across, y + down))
    assert np.allclose(
        [(polygon * (WIDTH, HEIGHT)).ravel() for polygon in outlined.polygons], outlines, atol=1e-4
    )

    sideways = read(tmp_path, {"a.jpg": turned_photo(6)}).samples[0].shapes[0]
    assert np.array_equal(reference.decode(sideways.rle), np.rot90(mask, -1))


@pytest.mark.parametrize(
    ("document", "message"),
    [
        (json.dumps(coco([{"bbox": BOX}]))[:-9], "not valid JSON"),
        (coco([{"bbox": BOX}]) | {"categories": None}, "not valid COCO"),
        (coco([{"bbox": BOX, "category_id": 5}]), "category 5 is used but not listed"),
        (coco([{"bbox": BOX}], file_name="b.jpg"), "missing image"),
        (coco([{"segmentation": {"size": [HEIGHT, WIDTH], "counts": "99999"}}]), "do not add up"),
        (coco([{"segmentation": {"size": [9, 9], "counts": [0, 81]}}]), "does not fit"),
        (coco([]), "mark no objects"),
    ],
)
def test_coco_faults_are_explained(tmp_path, document, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, {"a.jpg": PHOTO, "c.json": document})


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_labelme_shapes(tmp_path):
    patch = base64.b64encode(picture(np.eye(4, dtype=np.uint8), "PNG")).decode()
    document = labelme(
        ("backwards", "rectangle", [[40, 30], [8, 4]], {}),
        ("circle", "circle", [[20, 20], [26, 28]], {}),
        ("leaf", "polygon", [[0, 0], [8, 0], [8, 8]], {"group_id": 0}),
        ("leaf", "polygon", [[72, 32], [80, 32], [80, 40]], {"group_id": 0}),
        ("mask", "mask", [[8, 4], [11, 7]], {"mask": patch}),
        ("vein", "line", [[0, 0], [9, 9]], {}),
        ("flat", "polygon", [[0, 0], [5, 5], [9, 9]], {}),
        imagePath="..\\photos\\b.jpg",
    )
    table = read(tmp_path, {"photos/b.jpg": PHOTO, "json/a.json": document})
    assert rows(table) == [("photos/b.jpg", None, ["backwards", "circle", "leaf", "mask"])]
    expected = [BOX, (10, 10, 30, 30), (0, 0, 80, 40), (8, 4, 12, 8)]
    assert np.allclose(boxes(table) * (WIDTH, HEIGHT, WIDTH, HEIGHT), expected)
    _, _, leaf, mask = table.samples[0].shapes
    assert len(leaf.polygons) == 2
    assert np.array_equal(reference.decode(mask.rle)[4:8, 8:12], np.eye(4))
    assert problems(table) == [("photos/b.jpg", "shape with no area", False)] * 2
    assert ["'vein'" in table.problems[0].detail, "'flat'" in table.problems[1].detail] == [True, True]


def test_labelme_embedded_images_leave_the_source_untouched(tmp_path):
    document = labelme(
        ("rust", "rectangle", [BOX[:2], BOX[2:]], {}), imageData=base64.b64encode(PHOTO).decode()
    )
    (sample,) = read(tmp_path, {"a.json": document}).samples
    modified = sample.path.stat().st_mtime_ns
    assert (sample.image, sample.path.read_bytes()) == ("a.json", PHOTO)
    assert read(tmp_path, {}).samples[0].path.stat().st_mtime_ns == modified
    assert [path.name for path in tmp_path.iterdir()] == ["a.json"]


@pytest.mark.parametrize(
    ("version", "shapes", "skipped"),
    [("v2.12.0", 4, 0), ("v3.6.7", 4, 3), ("v4.3.0", 3, 1), ("v5.3.0", 4, 3)],
)
def test_real_labelme_versions(real_data, version, shapes, skipped):
    table = read(real_data / "formats/labelme" / version, {})
    assert (len(table.samples), len(boxes(table)), len(table.problems)) == (1, shapes, skipped)


def test_real_coco_boxes_match_the_file(real_data):
    folder = real_data / "formats/coco"
    table = read(folder, {})
    saved = json.loads((folder / "_annotations.coco.json").read_text())["annotations"]
    expected = np.array([annotation["bbox"] for annotation in saved], float)
    expected[:, 2:] += expected[:, :2]
    assert (table.task, table.classes, table.problems) == ("segment", ["leaf", "root", "stem"], [])
    assert np.allclose(np.sort(boxes(table) * (2048, 1536, 2048, 1536), 0), np.sort(expected, 0), atol=1.5)


def test_real_datasets(real_data):
    lesions = read(real_data / "coffee-lesions", {})
    assert Counter(label for _, _, labels in rows(lesions) for label in labels) == {
        "leaf": 500,
        "lesion": 2221,
    }
    berries = read(real_data / "strawberry-boxes", {})
    assert (len(berries.samples), len(berries.classes), berries.problems) == (611, 4, [])
    assert {sample.part for sample in berries.samples} == {"train", "val", "test"}
