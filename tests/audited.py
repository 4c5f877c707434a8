"""Small datasets on disk, and their audits."""

import csv
import zlib

import numpy as np
from PIL import Image

from cropsweep.datasets.audit import audit
from cropsweep.datasets.readers import read_source
from cropsweep.datasets.scan import scan
from cropsweep.job import Data


def picture(seed, size=(48, 40)):
    """Coloured blobs that are unlike those of any other seed."""
    random = np.random.default_rng(zlib.crc32(str(seed).encode()))
    cells = random.integers(0, 256, (size[1] // 8, size[0] // 8, 3), dtype=np.uint8)
    return Image.fromarray(cells).resize(size, Image.Resampling.BICUBIC)


def save(path, image):
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path)
    return path


def write_folders(root, counts):
    """`counts` maps a folder, such as "train/rust", to its number of images."""
    for folder, count in counts.items():
        for number in range(count):
            save(root / folder / f"{number}.jpg", picture((folder, number)))
    return root


def write_table(root, rows):
    """An image per row, and labels.csv with the rows' columns."""
    for number in range(len(rows)):
        save(root / f"{number}.jpg", picture(number))
    with (root / "labels.csv").open("w", newline="", encoding="utf-8") as stream:
        writer = csv.DictWriter(stream, ["image", *rows[0]])
        writer.writeheader()
        writer.writerows({"image": f"{number}.jpg", **row} for number, row in enumerate(rows))
    return root / "labels.csv"


def audit_of(source, folds=1, pack_size=None, **settings):
    data = Data(source=str(source), **settings)
    return audit(scan(read_source(data)), data, folds, pack_size)


def parts_of(result, fold=0, leaks="remove"):
    names = result.split(fold, leaks).part_names(len(result.samples))
    return {sample.image: part for sample, part in zip(result.samples, names, strict=True)}
