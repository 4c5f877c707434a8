"""Synthetic rice leaf scans from twelve plots. More nitrogen makes a leaf darker and wider."""

from pathlib import Path

import numpy as np
from numpy.random import Generator

from cropsweep.demo.drawing import blend, leaf, save_photo, texture
from cropsweep.spreadsheets import csv_text

SOURCE = "labels.csv"

_SCRATCH = ("vgg16-scratch", "vgg19-scratch", "alexnet-scratch")
OVERRIDES = [
    "model.pretrained=false",
    *(f"compare.{name}.model.pretrained=false" for name in ("vgg16", "resnet50", "mobilenetv1")),
    "train.image_size=32",
    "train.batch_size=16",
    "train.views=5",
    "model.dropout=0.1",
    "train.schedule=cosine",
    "train.stages=[{epochs: 30, lr: 1e-2, unfreeze: 0}, {epochs: 2, lr: 1e-6, unfreeze: all}]",
    *(f"compare.{name}.train={{epochs: 6, lr: 1e-4}}" for name in _SCRATCH),
    # Frozen at random, with batch-norm statistics that fit nothing, these two would pass on no signal.
    *(f"compare.{name}.train={{stages: null, epochs: 12, lr: 1e-3}}" for name in ("resnet50", "mobilenetv1")),
    # At full size, updating and saving VGG's first dense layer would take most of the demo's time.
    *(f"compare.{name}.model.mlp_ratio=0.03125" for name in ("vgg16", "vgg16-scratch", "vgg19-scratch")),
    "compare.alexnet-scratch.train.image_size=64",  # the least it can take
    "repeat.seeds=1",
]

_LEVELS = {"N1": 0.0, "N2": 0.35, "N3": 0.68, "N4": 1.0}
# The first block trains, so it gets the most leaves.
_LEAVES_BY_BLOCK = {1: 28, 2: 10, 3: 14}
_SIZE = 128


def draw(folder: Path) -> None:
    rows = []
    for index, (level, nitrogen) in enumerate(_LEVELS.items()):
        for block, leaves in _LEAVES_BY_BLOCK.items():
            random = np.random.default_rng([2, index, block])
            fertility = random.normal(nitrogen, 0.02)
            for number in range(leaves):
                image = f"scans/{level}-{block}_{number:02}.jpg"
                save_photo(random, _scan(random, random.normal(fertility, 0.05)), folder / image)
                rows.append([image, level, f"{level}-{block}", block])
    (folder / SOURCE).write_text(csv_text(["image", "nitrogen", "plot", "block"], rows), encoding="utf-8")


def _scan(random: Generator, nitrogen: float) -> np.ndarray:
    """A leaf in three pieces, laid side by side on paper."""
    image = np.full((_SIZE, _SIZE, 3), random.uniform(238, 248))
    green = np.array([165, 180, 60]) + nitrogen * np.array([-130, -90, -15])
    for x in (0.2, 0.5, 0.8):
        centre, angle = random.normal((0.5, x), 0.04), random.normal(-np.pi / 2, 0.15)
        width = (0.2 + 0.06 * nitrogen) * random.uniform(0.8, 1.2)
        mask, along, across = leaf(random, _SIZE, centre, angle, random.uniform(0.7, 1), width)
        shading = 0.05 * np.cos(across * random.uniform(8, 14)) + 0.06 * texture(random, _SIZE, 20)
        blade = blend(green * (1 + shading)[..., None], (205, 180, 80), 3 * (along - 0.65 - 0.35 * nitrogen))
        image = blend(image, blade, mask)
    return image
