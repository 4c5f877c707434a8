"""Random shapes and textures. No two images share any, so none looks like a copy of another."""

from __future__ import annotations

from pathlib import Path

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike
from PIL import Image


def texture(random: Generator, size: int, cells: int) -> np.ndarray:
    """Smooth noise of about unit spread, with `cells` features along a side."""
    coarse = random.standard_normal((cells, cells), dtype=np.float32)
    return cv2.resize(coarse, (size, size), interpolation=cv2.INTER_CUBIC)


def leaf(
    random: Generator, size: int, centre: ArrayLike, angle: float, length: float, width: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A bent, uneven leaf. `centre`, `length` and `width` are shares of the image's side.

    Returns its mask, and each pixel's place along it (0 at the base, 1 at the tip) and across it (±1).
    """
    y, x = np.mgrid[:size, :size].astype(np.float32) / size - np.reshape(centre, (2, 1, 1))
    along = (x * np.cos(angle) + y * np.sin(angle)) / length + 0.5
    aside = y * np.cos(angle) - x * np.sin(angle) + random.uniform(-0.35, 0.35) * length * (along - 0.5) ** 2
    outline = np.sin(np.pi * along.clip(0, 1) ** random.uniform(0.6, 1)).clip(1e-4) ** random.uniform(0.6, 1)
    across = aside / (width / 2 * outline * (1 + 0.06 * texture(random, size, 9)))
    return (np.abs(across) < 1) & (along > 0) & (along < 1), along, across


def blend(image: np.ndarray, colour: ArrayLike, amount: np.ndarray) -> np.ndarray:
    """Lay a colour, or another image, over an RGB image, by an amount from 0 to 1 per pixel."""
    return image + (np.asarray(colour) - image) * amount.astype(np.float32).clip(0, 1)[..., None]


def save_photo(random: Generator, image: np.ndarray, path: Path) -> None:
    """Save as a camera would: slightly soft, with sensor noise."""
    soft = cv2.GaussianBlur(image.astype(np.float32), (0, 0), 0.6) + random.normal(0, 2, image.shape)
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(soft.clip(0, 255).astype(np.uint8)).save(path, quality=90)
