"""Synthetic images of bright rectangles with exact Labelme outlines, for detection tests."""

import json

import numpy as np
from PIL import Image, ImageDraw

INKS = {"spot": (250, 40, 40), "patch": (40, 40, 250)}


def labelme(root, count=30, size=(96, 64), seed=0, side=(14, 26)):
    """Every fifth image has no object. Objects never touch."""
    random = np.random.default_rng(seed)
    root.mkdir(parents=True, exist_ok=True)
    for number in range(count):
        ground = random.integers(0, 110, (6, 6, 3), dtype=np.uint8)
        picture, shapes = Image.fromarray(ground).resize(size, Image.Resampling.NEAREST), []
        for half, label in enumerate(random.permutation(list(INKS)) if number % 5 else []):
            extent = random.integers(*side, 2)
            corner = random.integers(1, np.array([size[0] // 2, size[1]]) - extent - 1)
            (left, top), (width, height) = (
                (corner + np.array([half * size[0] // 2, 0])).tolist(),
                extent.tolist(),
            )
            points = [[left, top], [left + width, top], [left + width, top + height], [left, top + height]]
            ImageDraw.Draw(picture).rectangle([left, top, left + width - 1, top + height - 1], INKS[label])
            shapes.append({"label": label, "points": points, "shape_type": "polygon"})
        picture.save(root / f"{number}.png")
        content = {
            "shapes": shapes,
            "imagePath": f"{number}.png",
            "imageWidth": size[0],
            "imageHeight": size[1],
        }
        (root / f"{number}.json").write_text(json.dumps(content))
    return root


def true_boxes(image):
    labelled = json.loads(image.with_suffix(".json").read_text())["shapes"]
    return sorted([shape["label"], *np.ravel(shape["points"][::2]).tolist()] for shape in labelled)


# A detector and segmenter that needs no training, as a user's own model: it thresholds the two inks.
ORACLE = """
import torch
from scipy import ndimage
from torch import nn


class Oracle(nn.Module):
    def __init__(self, masks, miss):
        super().__init__()
        self.masks, self.miss, self.unused = masks, miss, nn.Parameter(torch.ones(1))

    def forward(self, images, objects=None):
        if objects is not None:
            return {"none": self.unused.square().sum()}
        return [self.find(image) for image in images]

    def find(self, image):
        boxes, labels = [], []
        for label, channel in enumerate((2, 0)):  # patch, spot
            for rows, columns in ndimage.find_objects(ndimage.label(image[channel].cpu() > 1)[0]):
                if label != self.miss:
                    boxes.append([columns.start, rows.start, columns.stop, rows.stop])
                    labels.append(label)
        found = {
            "boxes": torch.tensor(boxes, dtype=torch.float32).reshape(-1, 4),
            "labels": torch.tensor(labels, dtype=torch.int64),
            "scores": torch.full((len(labels),), 0.9),
        }
        return found | ({"masks": torch.ones(len(labels), 8, 8)} if self.masks else {})


def build(num_classes, masks=False, miss=-1):
    return Oracle(masks, miss)
"""
