"""Boxes and masks follow their pixels through warps, mosaics and tiles."""

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw
from scipy import ndimage

from cropsweep.datasets import masks, tiles
from cropsweep.datasets.object_batches import ObjectBatches
from cropsweep.datasets.objects import Objects, areas, intersection
from cropsweep.datasets.samples import Shape
from cropsweep.job import Augment, Train
from cropsweep.records import Preprocessing, TrialSettings

OFF = dict.fromkeys(Augment.model_fields, 0)
WILD = OFF | {"flip": 0.5, "vertical_flip": 0.5, "rotate": 180, "shift": 0.1, "zoom": 0.3, "crop": 0.2}
CANVAS = (96, 128)


class Triangles:
    """A pack with one triangle per image: red, green or blue by its class. Image 0 has none."""

    def __init__(self, size, seed):
        random, self.images, self.found = np.random.default_rng(seed), [], []
        for row in range(9):
            points = random.uniform(0.25, 0.45, 2) + np.array([[0, 0], [0.35, 0.05], [0.1, 0.35]])
            picture = Image.new("RGB", (4 * size[0], 4 * size[1]))
            if row:
                ink = tuple(255 * np.eye(3, dtype=int)[row % 3])
                ImageDraw.Draw(picture).polygon((points * picture.size).ravel().tolist(), ink)
            self.images.append(np.asarray(picture.reduce(4)))
            box = (*points.min(0), *points.max(0))
            self.found.append([Shape("rgb"[row % 3], box, [points.astype(np.float32)])] * bool(row))

    def pixels(self, row):
        return self.images[row]

    def shapes(self, row):
        return self.found[row]


def make(augment, seed=0, size=(128, 80)):
    settings = TrialSettings.model_construct(
        classes=list("rgb"),
        seed=seed,
        train=Train(epochs=10, augment=augment),
        preprocessing=Preprocessing(image_size=CANVAS, mean=(0, 0, 0), std=(1, 1, 1)),
    )
    return ObjectBatches(Triangles(size, seed), np.arange(9), settings, True, torch.device("cpu"))


def everything(batches, view=1):
    (batch,) = batches.augmented([np.arange(len(batches.train_rows))], view)
    return batch


def painted(objects, label):
    whole = np.zeros(CANVAS, bool)
    for index in np.flatnonzero(objects["labels"] == label):
        box = objects["boxes"][index].numpy() / (CANVAS[::-1] * 2)
        window, top, left = masks.paste(objects["masks"][index].numpy(), box, *CANVAS)
        whole[top : top + window.shape[0], left : left + window.shape[1]] |= window
    return whole


def inked(image, label):
    return (image[label] - image[(label + 1) % 3] > 0.5).numpy()


@pytest.mark.parametrize("seed", range(5))
def test_a_warped_box_is_tight_and_its_mask_exact(seed):
    batch = everything(make(WILD, seed))
    assert not len(batch.objects[0]["boxes"])
    for row in range(1, 9):
        ink, objects = inked(batch.inputs[row], row % 3), batch.objects[row]
        ((rows, columns),) = ndimage.find_objects(ink.astype(int))
        assert objects["boxes"][0].tolist() == pytest.approx(
            [columns.start, rows.start, columns.stop, rows.stop], abs=4
        )
        mask = painted(objects, row % 3)
        assert (mask & ink).sum() / (mask | ink).sum() > 0.9


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("augment", "size"), [(WILD | {"mosaic": 1}, (128, 80)), (WILD, (300, 220))])
def test_masks_lie_on_their_objects_in_mosaics_and_tiles(seed, augment, size):
    batch = everything(make(augment, seed, size))
    pairs = [
        (painted(objects, label), inked(image, label))
        for image, objects in zip(batch.inputs, batch.objects, strict=True)
        for label in range(3)
    ]
    shared = sum((mask & ink).sum() for mask, ink in pairs)
    assert shared / sum(mask.sum() for mask, _ in pairs) > 0.93
    assert shared / sum(ink.sum() for _, ink in pairs) > 0.7  # slivers of objects go unlabelled


def test_a_mosaic_mixes_images_until_the_last_epochs():
    batches = make(OFF | {"mosaic": 1})
    assert max(len(objects["labels"].unique()) for objects in everything(batches, 8).objects) > 1
    assert torch.equal(everything(batches, 9).inputs, everything(make(OFF), 9).inputs)


def test_a_sample_ignores_how_the_batch_is_divided():
    batches = make(WILD | {"mosaic": 0.5, "brightness": 0.2})
    whole, (part,) = everything(batches), batches.augmented([np.array([7, 2])], 1)
    assert torch.allclose(part.inputs, whole.inputs[[7, 2]], atol=1e-6)
    assert torch.equal(part.objects[0]["boxes"], whole.objects[7]["boxes"])
    assert not torch.equal(everything(batches, 2).inputs, whole.inputs)


def test_without_augmentation_training_sees_what_prediction_sees():
    batches = make(OFF, size=(128, 77))
    (fitted,) = batches.plain([np.arange(9)])
    assert torch.allclose(everything(batches).inputs, batches._preprocessor.inputs(fitted))


@pytest.mark.parametrize("count", range(2, 12))
def test_tiles_cover_the_frame_and_overlap(count):
    side = tiles.frame_side((96, 96), count)
    windows = tiles.windows((side // 2, side), (96, 96))
    lefts = np.unique(windows[:, 0])
    assert (len(lefts), lefts[0], lefts[-1] + 96) == (count, 0, side)
    assert np.diff(lefts).max() <= 96 * (1 - tiles.OVERLAP) + 1


@pytest.mark.parametrize("seed", range(10))
def test_objects_cut_by_tiles_are_joined_once_each(seed):
    random = np.random.default_rng(seed)
    # Small objects that never touch, and one of another class that is larger than a tile.
    corners = np.array([[x, y] for x in range(0, 250, 50) for y in range(0, 200, 50)]) + random.uniform(
        0, 15, (20, 2)
    )
    boxes = np.vstack([np.hstack([corners, corners + random.uniform(8, 34, (20, 2))]), [20, 30, 230, 170]])
    truth = Objects(boxes, np.array([0] * 20 + [1]), random.uniform(0.6, 1, 21))
    windows, seen = tiles.windows((200, 250), (96, 96)), []
    for window in windows:
        parts = intersection(boxes, window)
        seen.append(Objects(parts, truth.labels, truth.scores)[areas(parts) > 0])
    joined = tiles.join(seen, windows)
    assert np.array(sorted(joined.boxes.tolist())) == pytest.approx(np.array(sorted(boxes.tolist())))
