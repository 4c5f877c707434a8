"""Synthetic leaves in four class folders, of any size."""

from pathlib import Path

import cv2
import numpy as np
from commands import in_new_process
from PIL import Image

from cropsweep.datasets.parallel import map_in_threads
from cropsweep.demo.drawing import blend, leaf, texture

DRAWN_SIDE = 192
PHOTO_SIZE = (4000, 3000)


def leaf_path(folder: Path, number: int) -> Path:
    return folder / f"class{number % 4}" / f"{number}.jpg"


def draw_leaves(folder: Path, count: int, size: tuple[int, int]) -> Path:
    # Grain keeps the files as large, and as slow to decode, as a camera's.
    grain = np.random.default_rng(0).integers(0, 9, (size[1] + 64, size[0] + 64, 1), dtype=np.uint8)

    def draw(number: int) -> None:
        random = np.random.default_rng(number)

        def noise(cells: int) -> np.ndarray:
            return texture(random, DRAWN_SIDE, cells)

        mask, _, _ = leaf(random, DRAWN_SIDE, random.uniform(0.4, 0.6, 2), random.uniform(0, 6.3), 1, 0.6)
        soil = np.array((90, 75, 60)) * (1 + 0.15 * noise(9) + 0.15 * noise(50))[..., None]
        blade = np.array((66, 132, 54)) * (1 + 0.1 * noise(6) + 0.08 * noise(40))[..., None]
        image = blend(soil, blend(blade, (170, 105, 35), 4 * (noise(22) - 1)), mask)
        pixels = cv2.resize(image.clip(0, 240).astype(np.uint8), size)
        left, top = random.integers(64, size=2)
        path = leaf_path(folder, number)
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels + grain[top : top + size[1], left : left + size[0]]).save(path, quality=90)

    list(map_in_threads(draw, range(count)))
    return folder


def leaves(folder: Path, count: int, size: tuple[int, int]) -> Path:
    """Drawn in a child, since later children would inherit this process's peak memory."""
    return in_new_process(draw_leaves, folder, count, size)
