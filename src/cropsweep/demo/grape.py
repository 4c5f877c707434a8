"""Synthetic vines from above, with labelImg's boxes around two kinds of rot. Most images have neither."""

from pathlib import Path
from xml.etree.ElementTree import Element, ElementTree, SubElement, indent

import numpy as np
from numpy.random import Generator

from cropsweep.demo.drawing import blend, save_photo, texture

SOURCE = "flights"

_BASELINES = ("ssd", "faster-rcnn", "yolov5n", "yolov5s")
OVERRIDES = [
    "model={name: row-anchor, backbone: test_resnet, channels: 64, slots: 32, rows: 32, cells: 32}",
    "model.pretrained=false",
    *(f"compare.{name}.model.pretrained=false" for name in _BASELINES),
    *(f"compare.{name}.model.backbone=test_resnet" for name in ("ssd", "faster-rcnn")),
    "compare.ssd.model.channels=64",
    *(
        f"compare.faster-rcnn.model.{size}"
        for size in ("channels=32", "hidden=128", "proposals=50", "rois=32")
    ),
    "compare.faster-rcnn.model.stock=false",
    "compare.faster-rcnn.train.lr=3e-3",
    "train.image_size=96",
    "train.epochs=12",
    "train.batch_size=8",
    "train.lr=3e-3",
    "repeat.seeds=1",
]

# The colours of a lesion's rim and of its middle.
_ROTS = {"white rot": ((190, 160, 95), (235, 225, 195)), "black rot": ((135, 60, 35), (45, 25, 25))}
_FLIGHTS, _PHOTOS, _DISEASED = 20, 12, 5
_SIZE = 96
_Y, _X = np.mgrid[:_SIZE, :_SIZE].astype(np.float32) / _SIZE

_Lesion = tuple[str, list[int]]


def draw(folder: Path) -> None:
    for flight in range(_FLIGHTS):
        random = np.random.default_rng([4, flight])
        light = random.uniform(0.85, 1.15)
        for number, rank in enumerate(random.permutation(_PHOTOS)):
            photo = folder / SOURCE / f"flight{flight:02}" / f"DJI_{flight * _PHOTOS + number:04}.jpg"
            image, canopy = _vines(random)
            count = int(random.integers(2, 5)) if rank < _DISEASED else 0
            image, lesions = _infect(random, image, canopy, count)
            save_photo(random, image * light, photo)
            _save_labels(photo, lesions)


def _vines(random: Generator) -> tuple[np.ndarray, np.ndarray]:
    """Five-lobed leaves over soil, each shading those below, and where the leaves are."""
    image = np.array([112, 96, 74]) * (1 + 0.1 * texture(random, _SIZE, 24))[..., None]
    canopy = np.zeros((_SIZE, _SIZE), bool)
    for y, x in random.uniform(0, 1, (22, 2)):
        angle = np.arctan2(_Y - y, _X - x) + random.uniform(0, 2 * np.pi)
        outline = random.uniform(0.13, 0.22) * (1 + 0.14 * np.cos(5 * angle) + 0.04 * np.cos(20 * angle))
        outward = np.hypot(_Y - y, _X - x) / outline
        green = np.array([62, 122, 48]) * random.uniform(0.75, 1.25) + random.normal(0, 5, 3)
        blade = green * (1 + 0.06 * texture(random, _SIZE, 12) + 0.25 * (np.cos(5 * angle) > 0.96))[..., None]
        image = blend(blend(image, (10, 20, 10), 1.6 * (1.25 - outward)), blade, outward < 1)
        canopy |= outward < 1
    return image, canopy


def _infect(
    random: Generator, image: np.ndarray, canopy: np.ndarray, count: int
) -> tuple[np.ndarray, list[_Lesion]]:
    lesions, free = [], canopy & (np.maximum(abs(_Y - 0.5), abs(_X - 0.5)) < 0.42)
    for _ in range(count):
        y, x = random.choice(np.argwhere(free)) / _SIZE
        free &= np.hypot(_Y - y, _X - x) > 0.24
        height, width = random.uniform(0.07, 0.13, 2)
        outward = np.hypot((_Y - y) / height, (_X - x) / width) * (1 + 0.08 * texture(random, _SIZE, 16))
        name = str(random.choice(list(_ROTS)))
        rim, middle = _ROTS[name]
        image = blend(blend(image, rim, outward < 1), middle, 3 * (0.85 - outward))
        rows, columns = np.nonzero(outward < 1)
        lesions.append((name, [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]))
    return image, lesions


def _save_labels(photo: Path, lesions: list[_Lesion]) -> None:
    def fill(parent: Element, **fields: object) -> Element:
        for tag, value in fields.items():
            SubElement(parent, tag).text = str(value)
        return parent

    root = fill(Element("annotation", verified="yes"), folder=photo.parent.name, filename=photo.name)
    fill(SubElement(root, "size"), width=_SIZE, height=_SIZE, depth=3)
    for name, (left, top, right, bottom) in lesions:
        lesion = fill(SubElement(root, "object"), name=name, pose="Unspecified", truncated=0, difficult=0)
        fill(SubElement(lesion, "bndbox"), xmin=left, ymin=top, xmax=right, ymax=bottom)
    indent(root, "\t")
    ElementTree(root).write(photo.with_suffix(".xml"))
