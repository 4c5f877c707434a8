"""From one set of frames to the plants in it, each with its row and its false-colour image."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import astuple, dataclass, field

import numpy as np

from cropsweep.errors import InputError
from cropsweep.sensors import fluorescence as sensor
from cropsweep.sensors.fluorescence_files import NAMING, Frames, read_frames
from cropsweep.sensors.fluorescence_settings import Settings
from cropsweep.sensors.sensor_files import signed_png

SIGNATURE = "cropsweep fluorescence"
_DECIMALS = 4


@dataclass(frozen=True)
class Plant:
    """A row of the table. The statistics are of Fv/Fm over the plant's pixels inside the interval."""

    image: str  # relative to the table
    plant: str
    grade: str  # empty without limits
    median: float
    mean: float
    sd: float
    p05: float
    p95: float
    pixels: int
    kept_share: float  # of the plant's pixels, those inside the interval
    dark_subtracted: bool


@dataclass(frozen=True)
class Measured:
    plants: list[tuple[Plant, bytes]] = field(default_factory=list)  # each with its PNG
    notes: list[str] = field(default_factory=list)


def measure(name: str, frames: Frames, settings: Settings, image_folder: str) -> Measured:
    measured = Measured()
    whole, mask = _read(frames, settings.map_unit, measured.notes)
    for plant, box, region in _regions(name, mask, settings.plant_gap):
        values = whole[box]
        kept = region & sensor.within(values, settings.interval)
        if not kept.any():
            measured.notes.append(f"{plant} is left out: it has no pixel with Fv/Fm in {settings.span}.")
            continue
        found = sensor.summarise(values[kept])
        # Grading the rounded value keeps each grade in agreement with the number beside it.
        median, mean, sd, p05, p95 = (round(value, _DECIMALS) for value in astuple(found)[1:])
        if settings.control and settings.control.search(plant):
            grade = "control"
        else:
            grade = sensor.grade(mean if settings.grade_by == "mean" else median, settings.limits)
        image, share = f"{image_folder}/{plant}.png", round(found.pixels / int(region.sum()), _DECIMALS)
        row = Plant(image, plant, grade, median, mean, sd, p05, p95, found.pixels, share, "dark" in frames)
        picture = sensor.false_colour(sensor.crop_plant(values, kept, settings.size), settings.scale)
        measured.plants.append((row, signed_png(picture, SIGNATURE)))
    return measured


def _read(frames: Frames, map_unit: float, notes: list[str]) -> tuple[np.ndarray, np.ndarray]:
    """Fv/Fm per pixel, and which pixels are plant."""
    arrays = read_frames(frames)
    mask = arrays["mask"] > 0 if "mask" in arrays else None
    if "map" in arrays:
        values = arrays["map"].astype(np.float64) / map_unit
        mask = np.isfinite(values) & (values > 0 if mask is None else mask)
        if mask.any() and np.median(values[mask]) > 1:
            raise InputError(
                f"{frames['map']} was read as an Fv/Fm map, but its values are above 1. If it is a map, give "
                f"the value that stands for 1 as --map-unit (map_unit in Python). If it is a frame: {NAMING}"
            )
        return values, mask

    fm = arrays["Fm"]
    values = sensor.fv_fm(arrays["F0"], fm, arrays.get("dark"))
    mask = np.isfinite(values) & (sensor.find_plant(fm) if mask is None else mask)
    if mask.any() and np.median(values[mask]) < -0.1:  # A dead plant's noise lies around zero.
        raise InputError(
            f"{frames['F0']} is brighter than {frames['Fm']}. Check that F0 and Fm are not swapped."
        )
    if mask.any() and fm.dtype.kind == "u" and (share := np.mean(fm[mask] == np.iinfo(fm.dtype).max)) > 0.01:
        notes.append(f"{frames['Fm']} is saturated on {share:.0%} of the plant, where Fv/Fm reads too low.")
    return values, mask


def _regions(name: str, mask: np.ndarray, gap: int | None) -> Iterator[tuple[str, sensor.Box, np.ndarray]]:
    if gap is None or not mask.any():
        yield name, np.s_[:, :], mask
    else:
        for number, (box, region) in enumerate(sensor.separate_plants(mask, gap), 1):
            yield f"{name}_{number}", box, region
