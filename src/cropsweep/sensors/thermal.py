"""Thermal images on arrays: the canopy's pixels, and the features of their temperatures."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

import numpy as np

from cropsweep.errors import InputError
from cropsweep.job import Canopy

Side = Literal["auto", "warmer", "cooler"]

AIR_DIFFERENCE = "air_difference"

_AIR_RANGE = (-50, 65)  # °C
_LEVELS = 256
_SMOOTHING = 3.0  # in levels
_SMALLEST_SIDE = 0.01  # of the pixels
_HIGHEST_VALLEY = 0.75  # as a share of the lower peak
_ENTROPY_STEP = 0.1  # °C, about a camera's sensitivity


@dataclass(frozen=True)
class Separation:
    mask: np.ndarray  # True on the canopy
    method: Literal["valley", "threshold", "mask", "one peak"]
    threshold: float | None = None
    side: Literal["warmer", "cooler"] | None = None  # of the canopy


def find_valley(values: np.ndarray) -> float | None:
    """The temperature at the bottom of the histogram's clearest valley, or None if it has one peak."""
    ordered = np.sort(values[:: max(1, len(values) // 100_000) | 1])
    low, high = ordered[len(ordered) // 1000], ordered[-1 - len(ordered) // 1000]
    if high <= low:
        return None
    counts, edges = np.histogram(ordered, _LEVELS, (low, high))
    # Rounded exports fill only every few levels, and the gaps between those are not valleys.
    steps = np.diff(np.unique(ordered))
    spread = max(_SMOOTHING, np.median(steps) / (edges[1] - edges[0]) if len(steps) > 2 else 0)
    weights = np.exp(-0.5 * ((np.arange(_LEVELS)[:, None] - np.arange(_LEVELS)) / spread) ** 2)
    heights = weights @ counts / (spread * math.sqrt(2 * math.pi))

    peaks = np.minimum(np.maximum.accumulate(heights), np.maximum.accumulate(heights[::-1])[::-1])
    below = counts.cumsum() / counts.sum()
    noise = np.sqrt(peaks / (2 * math.sqrt(math.pi) * spread))
    depths = peaks - heights
    depths[
        (np.minimum(below, 1 - below) < _SMALLEST_SIDE)
        | (heights > _HIGHEST_VALLEY * peaks)
        | (depths < 5 * noise)
    ] = 0
    if not depths.any():
        return None
    # A dip within the background can be deep too, so a valley also has to part distant temperatures: this is
    # Otsu's variance between the two sides.
    moments = (counts * np.arange(_LEVELS)).cumsum() / counts.sum()
    between = (moments[-1] * below - moments) ** 2 / np.maximum(below * (1 - below), 1e-12)
    depths[peaks != peaks[(between * depths / np.maximum(peaks, 1e-12)).argmax()]] = 0
    # Peaks far apart have a flat floor between them, and its middle is the safest place.
    floor = np.flatnonzero(depths >= depths.max() * (1 - 1e-6))
    level = floor[len(floor) // 2]
    return float(edges[level : level + 2].mean())


def separate(celsius: np.ndarray, name: str, canopy: Canopy, mask: np.ndarray | None = None) -> Separation:
    """The canopy: a given mask, or one side of a given threshold or of the valley, or else every pixel."""
    known = np.isfinite(celsius)
    if mask is not None:
        found = Separation(mask & known, "mask")
    elif (limit := find_valley(celsius[known]) if canopy.threshold is None else canopy.threshold) is None:
        found = Separation(known, "one peak")
    else:
        warmer = celsius > limit
        side = _inner_side(warmer, known) if canopy.side == "auto" else canopy.side
        pixels = warmer if side == "warmer" else known & ~warmer
        found = Separation(pixels, "valley" if canopy.threshold is None else "threshold", limit, side)
    if not found.mask.any():
        low, high = np.nanmin(celsius), np.nanmax(celsius)
        raise InputError(f"{name} ({low:.1f} to {high:.1f} °C) has no canopy. Check the {found.method}.")
    return found


def _inner_side(warmer: np.ndarray, known: np.ndarray) -> Literal["warmer", "cooler"]:
    """The background is the side that holds most of the edge: the frame's, or that of a map's known area."""
    around = np.pad(known, 1)
    edge = known & ~(around[:-2, 1:-1] & around[2:, 1:-1] & around[1:-1, :-2] & around[1:-1, 2:])
    return "cooler" if 2 * warmer[edge].sum() > edge.sum() else "warmer"


def check_air(air: float | None) -> None:
    """Catches most readings in °F or kelvin."""
    low, high = _AIR_RANGE
    if air is not None and not low <= air <= high:
        raise InputError(f"The air temperature cannot be {air:g}. Give °C, from {low} to {high}.")


def feature_names(bins: Sequence[float]) -> list[str]:
    named = ["max", "min", "mean", "sd", "normalised", "normalised_p95", "cv", AIR_DIFFERENCE, "entropy"]
    return [*named, *(f"share_{low:g}_{high:g}" for low, high in pairwise(bins))]


def features(canopy: np.ndarray, bins: Sequence[float], air: float | None = None) -> dict[str, float]:
    """Of the canopy's temperatures: the tomato study's 14 features, in its order, for five bins."""
    lowest, highest, mean, sd = (float(f(canopy)) for f in (np.min, np.max, np.mean, np.std))
    upper = float(np.percentile(canopy, 95))
    levels = np.bincount(np.rint((canopy - lowest) / _ENTROPY_STEP).astype(np.int64))
    shares = levels[levels > 0] / len(canopy)
    below = np.array([np.count_nonzero(canopy < edge) for edge in bins]) / len(canopy)
    values = [
        *(highest, lowest, mean, sd),
        *((mean - lowest) / (top - lowest) if top > lowest else 0.5 for top in (highest, upper)),
        sd / abs(mean) if mean else 0.0,
        math.nan if air is None else mean - air,
        float(shares @ np.log2(1 / shares)),
        *np.diff(below).tolist(),
    ]
    return dict(zip(feature_names(bins), values, strict=True))
