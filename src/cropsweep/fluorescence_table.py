"""From chlorophyll-fluorescence frames to false-colour Fv/Fm images and a table that `run` accepts."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import astuple, dataclass, fields
from typing import Literal

import numpy as np

from cropsweep.errors import InputError
from cropsweep.sensors import fluorescence as sensor
from cropsweep.sensors.fluorescence_files import (
    NAMING,
    SUFFIXES,
    Frames,
    pair_frames,
    read_frames,
    role_and_plant,
)
from cropsweep.sensors.sensor_files import GivenFiles, Place, signed_png, some, table_at, write_own
from cropsweep.spreadsheets import csv_text
from cropsweep.storage import Location

_SIGNATURE = "cropsweep fluorescence"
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


_HEADER = [column.name for column in fields(Plant)]


@dataclass(frozen=True)
class Measurements:
    table: Location
    images: Location  # the folder
    plants: list[Plant]
    notes: list[str]  # what the user should know, as whole sentences


def fluorescence(
    files: Place | Sequence[Place],
    out: Place = "fluorescence.csv",
    *,
    grades: Mapping[str, float] | str | None = None,
    grade_by: Literal["median", "mean"] = "median",
    control: str | None = None,
    interval: tuple[float, float] = (0, 1),
    scale: tuple[float, float] = (0, 0.9),
    size: int = 224,
    subtract_dark: bool = False,
    plant_gap: int | None = None,
    map_unit: float = 1,
) -> Measurements:
    """Measure Fv/Fm = (Fm − F0) / Fm for each plant, and write its cropped false-colour image and a table.

    Args:
        files: Files or folders, local or on S3. A word in each name tells the kind of frame (F0 or min,
            Fm or max, dark, mask, FvFm), and the rest of the name tells the plant.
        out: The CSV table. The images go into a folder beside it.
        grades: Each grade's lowest Fv/Fm, as a mapping or as text such as "S=0,MR=0.6,R=0.75".
        grade_by: The statistic that is compared with those limits.
        control: A regular expression. Plants whose name contains it get the grade "control".
        interval: Only pixels with Fv/Fm inside it are measured and drawn.
        scale: The Fv/Fm values at the two ends of the colour scale, the same for every image.
        size: The side of the square images, in pixels.
        subtract_dark: Take the dark frame from F0 and Fm first. Many cameras already have, so it is
            never done unasked.
        plant_gap: For frames that hold several plants: parts more than this many pixels apart are
            separate plants, numbered in reading order.
        map_unit: The value in ready-made maps that stands for Fv/Fm = 1, such as 100 or 255.

    Example:
        >>> result = fluorescence("frames", "graded/plants.csv", grades={"S": 0, "R": 0.7})
        >>> result.plants[0].median, result.plants[0].grade
        (0.71, 'R')
    """
    limits = _parse_limits(grades)
    controls = _parse_pattern(control)
    _check_settings(interval, scale, size, grade_by, plant_gap, map_unit)
    table = table_at(out)
    images = table.parent / f"{table.path.stem}_images"
    key = table.parent / f"{table.path.stem}_scale.png"

    notes: list[str] = []
    plants: list[Plant] = []
    outputs = {key: signed_png(sensor.colour_bar(scale), _SIGNATURE)}
    for name, frames in _find_plants(files, table, images, key, subtract_dark, notes).items():
        values, mask = _read_plant(frames, map_unit, notes)
        for plant, region in _regions(name, mask, plant_gap):
            kept = region & sensor.within(values, interval)
            if not kept.any():
                notes.append(f"{plant} is left out: it has no pixel with Fv/Fm in {_span(interval)}.")
                continue
            found = sensor.summarise(values[kept])
            # Grading the rounded value keeps each grade in agreement with the number beside it.
            median, mean, sd, p05, p95 = (round(value, _DECIMALS) for value in astuple(found)[1:])
            if controls and controls.search(plant):
                grade = "control"
            else:
                grade = sensor.grade(mean if grade_by == "mean" else median, limits)
            image = f"{images.name}/{plant}.png"
            if table.parent / image in outputs:
                raise InputError(f"Two plants would both be called {plant}. Rename one's frames.")
            outputs[table.parent / image] = signed_png(
                sensor.false_colour(sensor.crop_plant(values, kept, size), scale), _SIGNATURE
            )
            share = round(found.pixels / int(region.sum()), _DECIMALS)
            subtracted = "dark" in frames
            plants.append(
                Plant(image, plant, grade, median, mean, sd, p05, p95, found.pixels, share, subtracted)
            )
    if not plants:
        raise InputError(
            f"No plant has a pixel with Fv/Fm in {_span(interval)}. Check the masks and the interval."
        )
    if limits and (ungraded := [plant.plant for plant in plants if not plant.grade]):
        notes.append(f"Below the lowest limit, so not graded: {some(ungraded)}. Start the lowest grade at 0.")
    if controls and not any(plant.grade == "control" for plant in plants):
        notes.append(f"No plant's name contains the control pattern '{control}'.")

    outputs[table] = csv_text(_HEADER, map(astuple, plants)).encode()
    write_own(outputs, [_SIGNATURE, csv_text(_HEADER, [])])
    return Measurements(table, images, plants, notes)


def _parse_limits(grades: Mapping[str, float] | str | None) -> dict[str, float]:
    remedy = "Give each grade its own lowest Fv/Fm between 0 and 1, such as S=0,MR=0.6,R=0.75."
    pairs = (
        [part.split("=") for part in grades.split(",")] if isinstance(grades, str) else (grades or {}).items()
    )
    try:
        limits = {str(name).strip(): float(limit) for name, limit in pairs}
    except (TypeError, ValueError) as error:
        raise InputError(f"The grades {grades!r} cannot be read. {remedy}") from error
    if len(set(limits.values())) < len(pairs) or not all(
        n and 0 <= limit <= 1 for n, limit in limits.items()
    ):
        raise InputError(f"The grades {grades!r} repeat a name or a limit, or lie outside 0 to 1. {remedy}")
    return limits


def _parse_pattern(control: str | None) -> re.Pattern[str] | None:
    try:
        return re.compile(control) if control else None
    except re.error as error:
        raise InputError(f"The control pattern '{control}' is not a regular expression: {error}.") from error


def _check_settings(
    interval: tuple[float, float],
    scale: tuple[float, float],
    size: int,
    grade_by: str,
    plant_gap: int | None,
    map_unit: float,
) -> None:
    for name, bounds in (("interval", interval), ("scale", scale)):
        if len(bounds) != 2 or not 0 <= bounds[0] < bounds[1] <= 1:
            raise InputError(f"The {name} cannot be {bounds}. Give a lower and a higher Fv/Fm, from 0 to 1.")
    if not 16 <= size <= 4096:
        raise InputError(f"The size cannot be {size}. Give 16 to 4096 pixels.")
    if grade_by not in ("median", "mean"):
        raise InputError(f"Plants cannot be graded by '{grade_by}'. Choose median or mean.")
    if plant_gap is not None and not 0 <= plant_gap <= 4096:
        raise InputError(f"The gap between plants cannot be {plant_gap}. Give 0 to 4096 pixels.")
    if not map_unit > 0:
        raise InputError(f"The map unit cannot be {map_unit}. Give the value that stands for Fv/Fm = 1.")


def _find_plants(
    files: Place | Sequence[Place],
    table: Location,
    images: Location,
    key: Location,
    subtract_dark: bool,
    notes: list[str],
) -> dict[str, Frames]:
    """The frames to read for each plant, by the plant's name."""
    given = GivenFiles(files, SUFFIXES, [table, key, images], "frames")
    named, root, paths = given.named, given.root, given.by_path
    for file in named:
        if file.path.suffix.lower() not in SUFFIXES:
            raise InputError(f"{file} is not a lossless frame. Export it as one of: {', '.join(SUFFIXES)}.")

    roles = {path: role_and_plant(path)[0] for path in paths}
    if {"F0", "Fm", "map"} & set(roles.values()):
        strays = sorted(path for path, file in paths.items() if not roles[path] and file not in named)
        if strays:
            notes.append(f"Not used, as the name tells no kind of frame: {some(strays)}.")
            paths = {path: file for path, file in paths.items() if path not in strays}

    paired = pair_frames(paths)
    if not paired:
        raise InputError(f"{given.places[0]} holds only an earlier run's output. Give the frames' folder.")
    plants = {name or (root[-1] if root else "") or "plant": frames for name, frames in paired.items()}
    if len(plants) < len(paired):
        raise InputError(f"Two plants would both be called {root[-1]}. {NAMING}")
    return _choose_frames(plants, subtract_dark, notes)


def _choose_frames(plants: dict[str, Frames], subtract_dark: bool, notes: list[str]) -> dict[str, Frames]:
    """Prefer raw frames to a ready-made map, and keep a dark frame only if it is to be subtracted."""
    raw = {name: frames for name, frames in plants.items() if {"F0", "Fm"} <= frames.keys()}
    if subtract_dark and (lacking := [name for name in plants if "dark" not in raw.get(name, {})]):
        raise InputError(
            f"A dark frame cannot be subtracted for {some(lacking)}: that needs F0, Fm and dark frames. "
            "Add plant7_dark.png for each plant, or one dark.png for the folder."
        )
    if not subtract_dark and any("dark" in frames for frames in raw.values()):
        notes.append(
            "A dark frame was found and not subtracted. If your camera has not done that already, "
            "use --subtract-dark (subtract_dark=True in Python)."
        )
    raw_roles = ["Fm", "F0", "mask", *(["dark"] if subtract_dark else [])]
    return {
        name: {
            role: frames[role] for role in (raw_roles if name in raw else ["map", "mask"]) if role in frames
        }
        for name, frames in plants.items()
    }


def _read_plant(frames: Frames, map_unit: float, notes: list[str]) -> tuple[np.ndarray, np.ndarray]:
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


def _regions(name: str, mask: np.ndarray, gap: int | None) -> Iterator[tuple[str, np.ndarray]]:
    if gap is None or not mask.any():
        yield name, mask
    else:
        for number, region in enumerate(sensor.separate_plants(mask, gap), 1):
            yield f"{name}_{number}", region


def _span(interval: tuple[float, float]) -> str:
    return f"{interval[0]:g} to {interval[1]:g}"
