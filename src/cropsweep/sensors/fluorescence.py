"""Chlorophyll fluorescence on arrays: Fv/Fm, the plant's pixels, statistics, grades and false colour."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import cv2
import numpy as np

_MARGIN = 0.05  # around a cropped plant, as a share of its longer side
_SPECK = 0.01  # A region under this share of the largest one's area is debris, not a plant.

Box = tuple[slice, slice]


@dataclass(frozen=True)
class Statistics:
    """Fv/Fm over one plant's pixels."""

    pixels: int
    median: float
    mean: float
    sd: float
    p05: float
    p95: float


def fv_fm(f0: np.ndarray, fm: np.ndarray, dark: np.ndarray | None = None) -> np.ndarray:
    """(Fm − F0) / Fm per pixel, after taking any dark frame from both. NaN where Fm has no signal."""
    # In floats, since unsigned frames would wrap around below zero.
    values = np.subtract(fm, f0, dtype=np.float64)
    signal = fm if dark is None else np.subtract(fm, dark, dtype=np.float64)
    with np.errstate(divide="ignore", invalid="ignore"):
        values /= signal
    values[~(signal > 0)] = np.nan
    return values


def find_plant(fm: np.ndarray) -> np.ndarray:
    """The pixels that fluoresce, by Otsu's threshold on the Fm frame, without specks."""
    # The square root lifts dim, stressed leaves to the bright side of the threshold.
    brightness = np.sqrt(np.nan_to_num(fm.astype(np.float32), posinf=0).clip(min=0))
    levels = (brightness * (255 / brightness.max(initial=1e-12))).astype(np.uint8)
    _, mask = cv2.threshold(levels, 0, 1, cv2.THRESH_BINARY | cv2.THRESH_OTSU)
    _, regions, boxes, _ = cv2.connectedComponentsWithStats(mask)
    areas = boxes[:, cv2.CC_STAT_AREA].copy()
    areas[0] = 0  # the background
    return (mask > 0) & (areas >= _SPECK * areas.max())[np.asarray(regions, np.int32)]


def separate_plants(mask: np.ndarray, gap: int) -> Iterator[tuple[Box, np.ndarray]]:
    """Each plant's box and its mask in there, in reading order. Parts up to `gap` pixels apart are one."""
    joined = cv2.dilate(mask.astype(np.uint8), np.ones((gap + 1, gap + 1), np.uint8))
    count, regions, boxes, centres = cv2.connectedComponentsWithStats(joined)
    areas = np.bincount(regions[mask], minlength=count)
    waiting = [region for region in range(1, count) if areas[region] >= _SPECK * areas.max()]
    ordered: list[int] = []
    while waiting:
        highest = min(waiting, key=lambda region: centres[region, 1])
        bottom = boxes[highest, cv2.CC_STAT_TOP] + boxes[highest, cv2.CC_STAT_HEIGHT]
        row = [region for region in waiting if centres[region, 1] <= bottom]
        ordered += sorted(row, key=lambda region: centres[region, 0])
        waiting = [region for region in waiting if region not in row]
    for region in ordered:
        left, top, width, height, _ = boxes[region]
        box = np.s_[top : top + height, left : left + width]
        yield box, mask[box] & (regions[box] == region)


def within(values: np.ndarray, interval: tuple[float, float]) -> np.ndarray:
    return (values >= interval[0]) & (values <= interval[1])


def summarise(values: np.ndarray) -> Statistics:
    p05, median, p95 = np.percentile(values, [5, 50, 95]).tolist()
    return Statistics(values.size, median, float(values.mean()), float(values.std()), p05, p95)


def grade(value: float, lower_limits: Mapping[str, float]) -> str:
    """The grade with the highest lower limit that the value reaches; empty if it reaches none."""
    reached = [name for name, limit in lower_limits.items() if value >= limit]
    return max(reached, key=lambda name: lower_limits[name], default="")


def crop_plant(values: np.ndarray, mask: np.ndarray, size: int) -> np.ndarray:
    """The plant, centred in a square of `size` pixels with its proportions kept. NaN is background."""
    left, top, width, height = cv2.boundingRect(mask.astype(np.uint8))
    side = round(max(width, height) * (1 + 2 * _MARGIN))
    box = np.s_[top : top + height, left : left + width]
    y, x = (side - height) // 2, (side - width) // 2
    square = np.zeros((side, side, 2), np.float32)
    square[y : y + height, x : x + width] = np.dstack([np.where(mask[box], values[box], 0), mask[box]])
    # Dividing by the resized mask keeps background out of the edge pixels, where it would look like stress.
    resized = cv2.resize(
        square, (size, size), interpolation=cv2.INTER_AREA if side > size else cv2.INTER_LINEAR
    )
    total, cover = resized[..., 0], resized[..., 1]
    return np.divide(total, cover, out=np.full_like(total, np.nan), where=cover >= 0.5)


def false_colour(values: np.ndarray, scale: tuple[float, float]) -> np.ndarray:
    """RGB in which a colour always means the same value: blue at the scale's low end, red at its high end."""
    position = np.nan_to_num((values - scale[0]) / (scale[1] - scale[0])).clip(0, 1)
    colours = cv2.applyColorMap(np.rint(position * 255).astype(np.uint8), cv2.COLORMAP_TURBO)
    colours[np.isnan(values)] = 0
    return np.ascontiguousarray(colours[..., ::-1])


def colour_bar(scale: tuple[float, float]) -> np.ndarray:
    """The key to `false_colour`, as an RGB image."""
    length, edge = 600, 40
    bar = np.full((100, length + 2 * edge, 3), 255, np.uint8)
    bar[30:65, edge:-edge] = false_colour(np.linspace(*scale, length)[None], scale)
    labels = [("Fv/Fm", edge, 20)]
    for share in np.linspace(0, 1, 7):
        x = edge + round(share * (length - 1))
        bar[65:71, x] = 0
        labels.append((f"{scale[0] + share * (scale[1] - scale[0]):.2f}", x - 17, 88))
    for text, x, y in labels:
        cv2.putText(bar, text, (x, y), cv2.FONT_HERSHEY_SIMPLEX, 0.5, (0, 0, 0), 1, cv2.LINE_AA)
    return bar
