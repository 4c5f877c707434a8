"""Synthetic leaves on soil, in class folders. Mild cases are hard to tell from healthy ones."""

from pathlib import Path

import numpy as np
from numpy.random import Generator

from cropsweep.demo.drawing import blend, leaf, save_photo, texture

SOURCE = ""
OVERRIDES: list[str] = []

_CLASSES = ("healthy", "blight", "mildew", "rust")
_PER_CLASS = 100
_SIZE = 128


def draw(folder: Path) -> None:
    for index, label in enumerate(_CLASSES):
        for number in range(_PER_CLASS):
            random = np.random.default_rng([1, index, number])
            save_photo(random, _photo(random, label), folder / label / f"{label}_{number:03}.jpg")


def _photo(random: Generator, label: str) -> np.ndarray:
    def noise(cells: int) -> np.ndarray:
        return texture(random, _SIZE, cells)

    soil = random.normal((72, 68, 66), 4) * (1 + 0.12 * noise(7) + 0.12 * noise(40))[..., None]
    centre, angle = random.uniform(0.45, 0.55, 2), random.uniform(0, 2 * np.pi)
    mask, along, across = leaf(
        random, _SIZE, centre, angle, random.uniform(0.85, 1.05), random.uniform(0.5, 0.7)
    )

    blade = random.normal((66, 132, 54), (8, 10, 6)) * (1 + 0.07 * noise(5) + 0.04 * noise(32))[..., None]
    side_veins = np.cos((along - 0.2 * np.abs(across)) * random.uniform(35, 60)) > 0.93
    blade = blend(blade, (140, 185, 105), 0.3 * side_veins + 0.6 * (np.abs(across) < 0.035))

    cover = random.uniform(0.03, 0.3)

    def lesions(cells: int) -> np.ndarray:
        """Above zero on the share of the leaf that is affected."""
        field = noise(cells)
        return field - np.quantile(field[mask], 1 - cover)

    if label == "blight":
        depth = lesions(7)
        blade = blend(blend(blade, (170, 165, 60), 4 * depth + 1), (62, 38, 22), 6 * depth)
    elif label == "mildew":
        blade = blend(blade, (215, 222, 210), (2 * lesions(11) + 0.4) * (0.8 + 0.2 * noise(64)))
    elif label == "rust":
        blade = blend(blade, (214, 112, 28), 5 * lesions(26) + 0.3)
    return blend(soil, blade, mask) * random.uniform(0.85, 1.15)
