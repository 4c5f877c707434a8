"""Synthetic F0 and Fm frames of seedlings, turned into graded images by `cropsweep fluorescence`."""

from pathlib import Path

import numpy as np
from numpy.random import Generator
from PIL import Image

from cropsweep.demo.drawing import leaf, texture
from cropsweep.fluorescence_table import fluorescence

SOURCE = "plants.csv"

OVERRIDES = [
    "model.width=0.125",
    "compare.vit.model.depth=2",
    "compare.deit.model.depth=4",
    "train.image_size=32",
    "train.epochs=7",
    "train.lr=1e-3",
    *(f"compare.{name}.train.lr=1e-4" for name in ("convnext", "vit", "deit", "swin")),
    "train.schedule=cosine",
    "repeat.seeds=1",
]

# Invented for these images: the study's own limits are not in its text.
_LOWER_LIMITS = {"HS": 0, "S": 0.3, "MR": 0.44, "R": 0.58, "HR": 0.7}
_TYPICAL = (0.23, 0.37, 0.51, 0.64, 0.745)
_ACCESSIONS = 100
_SIZE = 112


def draw(folder: Path) -> None:
    frames = folder / "frames"
    frames.mkdir()
    for accession in range(_ACCESSIONS):
        random = np.random.default_rng([3, accession])
        typical = _TYPICAL[accession % len(_TYPICAL)]
        plants = {f"drought_{number}": random.normal(typical, 0.025) for number in (1, 2)}
        if accession % 7 < 3:  # about as many controls as plants of each grade
            plants["control_1"] = random.normal(0.83, 0.01)
        for plant, efficiency in plants.items():
            for kind, frame in _frames(random, efficiency).items():
                image = Image.fromarray(frame.clip(0, 65535).astype(np.uint16))
                image.save(frames / f"acc{accession:03}_{plant}_{kind}.png", compress_level=1)
    fluorescence(
        frames, folder / SOURCE, grades=_LOWER_LIMITS, control="control", interval=(0.05, 0.9), size=_SIZE
    )


def _frames(random: Generator, efficiency: float) -> dict[str, np.ndarray]:
    """A seedling from above. Drought narrows its leaves and lowers Fv/Fm, most at their edges."""
    plant, edge = np.zeros((_SIZE, _SIZE), bool), np.zeros((_SIZE, _SIZE))
    count, first = random.integers(2, 6), random.uniform(0, 2 * np.pi)
    for number in range(count):
        angle, length = first + 2 * np.pi * number / count + random.normal(0, 0.3), random.uniform(0.28, 0.47)
        centre = 0.5 + 0.48 * length * np.array([np.sin(angle), np.cos(angle)])
        width = length * random.uniform(0.4, 0.6) * (0.8 + 0.6 * efficiency)
        mask, _, across = leaf(random, _SIZE, centre, angle, length, width)
        plant |= mask
        edge[mask] = across[mask] ** 2 - 0.25
    patches = 0.6 * texture(random, _SIZE, 12) + 0.4 * texture(random, _SIZE, 36)
    fv_fm = efficiency - (0.95 - efficiency) * 0.12 * (edge + patches)
    fm = plant * 25_000 * (1 + 0.1 * texture(random, _SIZE, 8))
    return {"F0": random.normal(fm * (1 - fv_fm) + 60, 40), "Fm": random.normal(fm + 60, 40)}
