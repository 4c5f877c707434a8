"""Matching and average precision, against pycocotools."""

import numpy as np
import pytest
from pycocotools import mask as coco_mask
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from cropsweep.datasets import masks
from cropsweep.datasets.objects import Objects
from cropsweep.datasets.samples import Shape
from cropsweep.tasks import object_metrics
from cropsweep.tasks.matching import match_image

CLASSES, HEIGHT, WIDTH = ["a", "b", "c"], 90, 140
PIXELS = np.array([WIDTH, HEIGHT, WIDTH, HEIGHT])


def scene(random):
    """True diamonds, some of them crowds, and finds that are near them, doubled, misclassed or stray."""
    corners = random.uniform(0, 0.6, (random.integers(5), 2))
    boxes = np.hstack([corners, corners + random.uniform(0.15, 0.4, corners.shape)])
    shapes = [
        Shape(str(random.choice(CLASSES)), tuple(box), [diamond(box)], crowd=random.random() < 0.15)
        for box in boxes
    ]
    source = random.integers(len(boxes), size=random.integers(9)) if len(boxes) else np.zeros(0, int)
    near = np.vstack([boxes[source] + random.normal(0, 0.015, (len(source), 4)), [[0.1, 0.1, 0.3, 0.4]]])
    labels = np.array([*(CLASSES.index(shapes[n].label) for n in source), 0])
    labels = np.where(random.random(len(labels)) < 0.2, random.integers(3, size=len(labels)), labels)
    down, across = np.abs(np.mgrid[-1:1:28j, -1:1:28j])
    grids = np.stack([down + across < reach for reach in random.uniform(0.8, 1.3, len(labels))])
    scores = np.sort(random.random(len(labels)))[::-1].astype(np.float32)
    return shapes, Objects(near.clip(0, 1).astype(np.float32), labels, scores, grids.astype(np.float32))


def diamond(box):
    (left, top, right, bottom), (x, y) = box, (box[:2] + box[2:]) / 2
    return np.array([[left, y], [x, top], [right, y], [x, bottom]], np.float32)


def matches_of(scenes, size=(HEIGHT, WIDTH), threshold=0):
    parts = [match_image(found, shapes, CLASSES, size) for shapes, found in scenes]
    for image, part in enumerate(parts):
        part["image"], part["kept"] = image, part["truth"] | (part["score"] >= threshold)
    return np.concatenate(parts)


def whole_mask(grid, box):
    window, top, left = masks.paste(grid, box, HEIGHT, WIDTH)
    whole = np.zeros((HEIGHT, WIDTH), np.uint8, order="F")
    whole[top : top + window.shape[0], left : left + window.shape[1]] = window
    return whole


def reference(scenes, kind):
    def entry(image, label, box, **rest):
        left, top, right, bottom = np.array(box, np.float64) * PIXELS
        return {
            "image_id": image,
            "category_id": int(label),
            "bbox": [left, top, right - left, bottom - top],
            **rest,
        }

    truths, finds = [], []
    for image, (shapes, found) in enumerate(scenes):
        for shape in shapes:
            outline = [(shape.polygons[0] * PIXELS[:2]).ravel().tolist()]
            rest = {"id": len(truths) + 1, "area": 1, "iscrowd": int(shape.crowd), "segmentation": outline}
            truths.append(entry(image, CLASSES.index(shape.label), shape.box, **rest))
        for box, label, score, grid in zip(*found.arrays().values(), strict=True):
            outline = coco_mask.encode(whole_mask(grid, box))
            finds.append(entry(image, label, box, score=float(score), segmentation=outline))
    truth = COCO()
    truth.dataset = {
        "info": {},
        "images": [{"id": n, "height": HEIGHT, "width": WIDTH} for n in range(len(scenes))],
        "categories": [{"id": n} for n in range(len(CLASSES))],
        "annotations": truths,
    }
    truth.createIndex()
    evaluation = COCOeval(truth, truth.loadRes(finds), kind)
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summarize()
    return evaluation


@pytest.mark.parametrize("seed", range(6))
def test_map_of_boxes_and_masks_equals_pycocotools(seed):
    random = np.random.default_rng(seed)
    scenes = [scene(random) for _ in range(25)]
    matches = matches_of(scenes)
    ours = object_metrics.scores(matches, "mask")
    boxes, outlines = reference(scenes, "bbox"), reference(scenes, "segm")
    assert 0.1 < ours["mask_map"] < ours["mask_map50"] < 0.95
    assert [ours["map"], ours["map50"]] == pytest.approx(boxes.stats[:2], abs=1e-9)
    assert [ours["mask_map"], ours["mask_map50"]] == pytest.approx(outlines.stats[:2], abs=1e-9)
    curve = object_metrics.precision_at_recalls(matches[matches["label"] == 1], "box")
    assert curve == pytest.approx(boxes.eval["precision"][0, :, 1, 0, -1])


@pytest.mark.parametrize("seed", range(4))
def test_weighting_images_equals_repeating_them(seed):
    random = np.random.default_rng(seed)
    scenes = [scene(random) for _ in range(12)]
    weights = random.multinomial(12, [1 / 12] * 12, size=3)
    for number, counts in enumerate(weights):
        repeated = [one for one, count in zip(scenes, counts, strict=True) for _ in range(count)]
        for metric, expected in object_metrics.scores(matches_of(repeated, threshold=0.4), "mask").items():
            found = object_metrics.weighted(metric, matches_of(scenes, threshold=0.4), "mask", weights * 1.0)
            assert found[number] == pytest.approx(expected)


def test_150_perfect_boxes_score_one():
    corners = np.array([[x / 15, y / 10] for x in range(15) for y in range(10)])
    boxes = np.hstack([corners, corners + 0.05])
    found = Objects(boxes.astype(np.float32), np.zeros(150, int), np.linspace(1, 0.5, 150))
    scores = object_metrics.scores(matches_of([([Shape("a", tuple(b)) for b in boxes], found)], None), "box")
    assert scores == pytest.approx(dict.fromkeys(scores, 1.0))


def test_a_false_box_on_a_healthy_image_counts_against_precision():
    box = (0.1, 0.1, 0.5, 0.5)
    right, false = (Objects(np.array([box]), np.zeros(1, int), np.array([score])) for score in (0.6, 0.9))
    scores = object_metrics.scores(matches_of([([Shape("a", box)], right), ([], false)], None), "box")
    assert (scores["precision"], scores["recall"], scores["map50"]) == (0.5, 1, pytest.approx(0.5))


@pytest.mark.parametrize("seed", range(4))
def test_no_threshold_beats_the_chosen_one(seed):
    random = np.random.default_rng(seed)
    scenes = [scene(random) for _ in range(10)]
    matches = matches_of(scenes, None)

    def f1(threshold):
        matches["kept"] = matches["truth"] | (matches["score"] >= threshold)
        return object_metrics.weighted("f1", matches, "box", np.ones((1, 10)))[0]

    assert f1(object_metrics.best_threshold(matches, "box")) == max(map(f1, matches["score"]))


@pytest.mark.parametrize("box", [(0, 0, 1, 1), (0.2, 0, 0.5, 1), (0.5, 0.5, 1, 1), (0.3, 0.3, 0.301, 0.301)])
def test_run_lengths_made_within_a_box_are_those_of_the_whole_image(box):
    for grid in (np.ones((8, 8), np.float32), np.random.default_rng(0).random((8, 8), np.float32)):
        ours = masks.rle_of_grid(grid, np.array(box), HEIGHT, WIDTH)
        assert (coco_mask.decode(ours) == whole_mask(grid, np.array(box))).all()
