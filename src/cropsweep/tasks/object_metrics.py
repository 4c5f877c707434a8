"""Detection and segmentation scores from a table of matches, equal to pycocotools'.

`kind` is "box" or "mask". `weights` are (draws, images): how often each image counts in each resample.
"""

import math

import numpy as np
from scipy import sparse

from cropsweep.tasks.class_metrics import ratio
from cropsweep.tasks.matching import IOU_LEVELS

RECALLS = np.linspace(0, 1, 101)
# The kind of overlap, and at how many IoU levels.
AVERAGES = {
    "map50": ("box", 1),
    "map": ("box", len(IOU_LEVELS)),
    "mask_map50": ("mask", 1),
    "mask_map": ("mask", len(IOU_LEVELS)),
}
_MOST_CELLS = 4_000_000  # draws × objects at a time, which bounds the memory
_ROUGH_CORNERS = 500
_WITHOUT_HITS = 0.5  # the threshold of a model that found nothing true


def metric_names(kind: str) -> list[str]:
    of_masks = ["mask_map50", "mask_map", "mask_iou"] if kind == "mask" else []
    return [*of_masks, "map50", "map", "precision", "recall", "f1"]


def scores(matches: np.ndarray, kind: str) -> dict[str, float]:
    once = np.ones((1, matches["image"].max(initial=0) + 1))
    return {name: float(weighted(name, matches, kind, once)[0]) for name in metric_names(kind)}


def weighted(
    metric: str, matches: np.ndarray, kind: str, weights: np.ndarray, rough: bool = False
) -> np.ndarray:
    """The score on each draw. Precision, recall, F1 and IoU are of the kept finds, at IoU 0.5.

    `rough` thins out long curves, which lowers AP a little and keeps its variance between draws.
    """
    corners = _ROUGH_CORNERS if rough else max(1, matches["truth"].sum())
    if len(weights) > (step := max(1, _MOST_CELLS // corners)):
        blocks = (weights[start : start + step] for start in range(0, len(weights), step))
        return np.concatenate([weighted(metric, matches, kind, block, rough) for block in blocks])
    if metric in AVERAGES:
        kind, levels = AVERAGES[metric]
        labels = np.unique(matches["label"][matches["truth"]])
        by_class = [
            np.mean([average_precision(own, kind, level, weights, rough) for level in range(levels)], 0)
            for own in (matches[matches["label"] == label] for label in labels)
        ]
        # A class counts in the draws that hold one of its objects.
        found = np.reshape(by_class, (len(labels), len(weights)))
        return ratio(np.nansum(found, 0), np.isfinite(found).sum(0), math.nan)

    def total(rows: np.ndarray, values: np.ndarray | None = None) -> np.ndarray:
        return weights @ np.bincount(rows["image"], values, minlength=weights.shape[1])

    finds, hit = ranked(matches[matches["kept"]], kind, 0)
    right, true = total(finds[hit]), total(matches[matches["truth"]])
    part, whole = {
        "precision": (right, total(finds)),
        "recall": (right, true),
        "f1": (2 * right, total(finds) + true),
        "mask_iou": (total(finds[hit], finds["mask_iou"][hit]), right),
    }[metric]
    return ratio(part, whole, math.nan if metric == "recall" else 0)


def ranked(matches: np.ndarray, kind: str, level: int) -> tuple[np.ndarray, np.ndarray]:
    """The finds that count, the most confident first, and whether each is right."""
    finds = matches[~matches["truth"] & (matches[f"{kind}_excused"] >> level & 1 == 0)]
    finds = finds[np.argsort(-finds["score"], kind="stable")]
    return finds, finds[f"{kind}_hit"] >> level & 1 == 1


def average_precision(
    of_class: np.ndarray, kind: str, level: int, weights: np.ndarray, rough: bool = False
) -> np.ndarray:
    """On each draw; NaN where it holds no true object."""
    precision, recall, true = _curve(of_class, kind, level, weights, rough)
    # Each of the 101 recall levels takes the precision of the first right find that reaches it.
    reached = np.diff(np.searchsorted(RECALLS, recall, side="right"), axis=1, prepend=0)
    return np.where(true > 0, (precision * reached).sum(1) / len(RECALLS), math.nan)


def precision_at_recalls(of_class: np.ndarray, kind: str) -> np.ndarray:
    """The precision at each of RECALLS, at IoU 0.5."""
    precision, recall, _ = _curve(of_class, kind, 0, np.ones((1, of_class["image"].max(initial=0) + 1)))
    return np.append(precision[0], 0)[np.searchsorted(recall[0], RECALLS)]


def best_threshold(matches: np.ndarray, kind: str) -> float:
    """The confidence that gives the best F1, midway to the next find so that rounding cannot move it."""
    finds, hit = ranked(matches, kind, 0)
    if not hit.any():
        return _WITHOUT_HITS
    confidence = np.append(finds["score"].astype(np.float64), 0)
    f1 = 2 * hit.cumsum() / (np.arange(1, len(hit) + 1) + matches["truth"].sum())
    last = np.where(np.diff(confidence) < 0, f1, 0).argmax()  # equal scores are kept or dropped together
    return float(confidence[last : last + 2].mean())


def _curve(
    of_class: np.ndarray, kind: str, level: int, weights: np.ndarray, rough: bool = False
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Interpolated precision and recall at each right find, as (draws, finds), and the true objects."""
    true = weights @ np.bincount(of_class["image"][of_class["truth"]], minlength=weights.shape[1])
    finds, hit = ranked(of_class, kind, level)
    # Only right finds are corners of the curve, so the many wrong ones are summed between them.
    step = hit.sum() // _ROUGH_CORNERS + 1 if rough else 1
    corners, spare = -(-hit.sum() // step), -hit.sum() % step  # the last right find is always a corner
    corner = (hit.cumsum() - hit + spare) // step

    def so_far(chosen: np.ndarray) -> np.ndarray:
        chosen = chosen & (corner < corners)
        cells = (np.ones(chosen.sum()), (finds["image"][chosen], corner[chosen]))
        return (weights @ sparse.csr_array(cells, shape=(weights.shape[1], corners))).cumsum(1)

    right, wrong = so_far(hit), so_far(~hit)
    precision = np.maximum.accumulate(ratio(right, right + wrong, 0)[:, ::-1], axis=1)[:, ::-1]
    return precision, right / np.maximum(true, 1)[:, None], true
