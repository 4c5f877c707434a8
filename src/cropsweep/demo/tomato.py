"""Synthetic seedlings on white paper, with thermal images. Each modality shows part of the stress.

Mild stress warms the canopy but barely marks it. Severe stress marks many leaves but adds little warmth.
"""

import json
from pathlib import Path

import cv2
import numpy as np
from numpy.random import Generator

from cropsweep.demo.drawing import blend, leaf, save_photo, texture
from cropsweep.spreadsheets import csv_text

SOURCE = "plants.csv"

OVERRIDES = [
    "model={name: mask-rcnn, backbone: resnet101, pretrained: false, channels: 32, hidden: 64}",
    *(f"model.{option}" for option in ("proposals=40", "rois=32", "mask_layers=1", "mask_rois=8")),
    # A ResNet-50 or 101 learns nothing from random weights in a minute, so three shallow networks stand in.
    "model.backbone=resnet10t",
    "ablate.model.backbone=[test_resnet, resnet10t, test_efficientnet]",
    "train={image_size: 64, epochs: 14, batch_size: 4, optimizer: adamw, lr: 2e-3}",
    "repeat.seeds=1",
]

# Each symptom's colour, and its width as a share of a healthy leaf's.
_SYMPTOMS = {
    "curl": ((25, 70, 45), 0.8),
    "droop": ((70, 125, 160), 0.9),
    "shrink": ((165, 150, 185), 0.75),
    "wilt": ((130, 70, 30), 0.9),
    "yellowing": ((225, 200, 40), 1.0),
}
# By grade: the share of leaves with a symptom, and how far the canopy is below the air, in °C.
_MARKED, _COOLING = (0.1, 0.15, 0.75), (8.0, 4.5, 4.2)
_SIZE, _THERMAL_SIZE, _LEAVES = 96, 48, 6


def draw(folder: Path, plants: int = 36) -> None:
    rows = []
    (folder / "thermal").mkdir(parents=True)
    for plant in range(plants):
        for grade in range(3):
            random = np.random.default_rng([4, plant, grade])
            day = 2 * grade + 1 + plant % 2
            photo, thermal = f"rgb/{plant}_{day}.jpg", f"thermal/{plant}_{day}.csv"
            image, canopy, shapes = _seedling(random, _MARKED[grade])
            save_photo(random, image, folder / photo)
            air = round(random.uniform(35, 38), 1)
            np.savetxt(folder / thermal, _thermal(random, canopy, air - _COOLING[grade]), "%.2f", ",")
            # As in the study, only some photos are outlined.
            outlines = photo.replace(".jpg", ".json") if (plant + grade) % 6 else ""
            if outlines:
                saved = {"shapes": shapes, "imagePath": Path(photo).name}
                (folder / outlines).write_text(json.dumps(saved), encoding="utf-8")
            rows.append([plant, photo, thermal, air, outlines, grade])
    header = ["plant", "photo", "thermal", "air", "outlines", "grade"]
    (folder / SOURCE).write_text(csv_text(header, rows), encoding="utf-8")


def _seedling(random: Generator, marked: float) -> tuple[np.ndarray, np.ndarray, list[dict[str, object]]]:
    """A photo from above, the canopy's mask, and the Labelme shapes of the leaves with symptoms."""
    image = np.full((_SIZE, _SIZE, 3), random.uniform(228, 246)) + 5 * texture(random, _SIZE, 7)[..., None]
    canopy, shapes = np.zeros((_SIZE, _SIZE), bool), []
    for angle in (
        random.uniform(0, 7) + np.arange(_LEAVES) * 2 * np.pi / _LEAVES + random.normal(0, 0.1, _LEAVES)
    ):
        symptom = str(random.choice(list(_SYMPTOMS))) if random.random() < marked else None
        colour, width = _SYMPTOMS[symptom] if symptom else ((75, 150, 55), 1.0)
        centre = 0.5 + random.uniform(0.24, 0.33) * np.array([np.sin(angle), np.cos(angle)])
        length = random.uniform(0.26, 0.36)
        mask, _, _ = leaf(random, _SIZE, centre, random.normal(angle, 0.3), length, 0.62 * width * length)
        shading = random.normal(1, 0.08) + 0.1 * texture(random, _SIZE, 16)
        image, canopy = blend(image, np.array(colour) * shading[..., None], mask), canopy | mask
        if symptom:
            contours = cv2.findContours(mask.astype(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]
            points = max(contours, key=len)[:, 0] + 0.5
            shapes.append({"label": symptom, "shape_type": "polygon", "points": points.tolist()})
    return image, canopy, shapes


def _thermal(random: Generator, canopy: np.ndarray, warmth: float) -> np.ndarray:
    cover = cv2.resize(canopy.astype(np.float32), (_THERMAL_SIZE,) * 2, interpolation=cv2.INTER_NEAREST)
    leaves = random.normal(warmth, 0.6) + 0.6 * texture(random, _THERMAL_SIZE, 8)
    paper = random.normal(21, 0.5) + 0.3 * texture(random, _THERMAL_SIZE, 5)
    return paper + cover * (leaves - paper) + random.normal(0, 0.08, cover.shape)
