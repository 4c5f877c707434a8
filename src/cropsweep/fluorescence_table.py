"""From chlorophyll-fluorescence frames to false-colour Fv/Fm images and a table that `run` accepts."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import astuple, dataclass, fields
from typing import Literal

from cropsweep.datasets.parallel import map_in_threads, one_thread_per_call
from cropsweep.datasets.phrases import listed
from cropsweep.errors import InputError
from cropsweep.sensors.fluorescence import colour_bar
from cropsweep.sensors.fluorescence_files import NAMING, SUFFIXES, Frames, pair_frames, role_and_plant
from cropsweep.sensors.fluorescence_plants import SIGNATURE, Plant, measure
from cropsweep.sensors.fluorescence_settings import Settings, parse_limits, parse_pattern
from cropsweep.sensors.sensor_files import GivenFiles, Place, signed_png, table_at, write_own
from cropsweep.spreadsheets import csv_text
from cropsweep.storage import Location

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
    limits, controls = parse_limits(grades), parse_pattern(control)
    settings = Settings(limits, grade_by, controls, interval, scale, size, plant_gap, map_unit)
    table = table_at(out)
    images = table.parent / f"{table.path.stem}_images"
    key = table.parent / f"{table.path.stem}_scale.png"
    given = GivenFiles(files, SUFFIXES, [table, key, images], "frames")

    notes: list[str] = []
    plants: list[Plant] = []
    outputs = {key: signed_png(colour_bar(scale), SIGNATURE)}
    frames = _choose_frames(_find_plants(given, notes), subtract_dark, notes)
    with one_thread_per_call():
        results = list(
            map_in_threads(
                lambda name: measure(name, frames[name], settings, images.name),
                frames,
                remote=given.is_remote,
            )
        )
    for measured in results:
        notes += measured.notes
        for plant, picture in measured.plants:
            if table.parent / plant.image in outputs:
                raise InputError(f"Two plants would both be called {plant.plant}. Rename one's frames.")
            outputs[table.parent / plant.image] = picture
            plants.append(plant)
    if not plants:
        raise InputError(
            f"No plant has a pixel with Fv/Fm in {settings.span}. Check the masks and the interval."
        )
    if limits and (ungraded := [plant.plant for plant in plants if not plant.grade]):
        notes.append(
            f"Below the lowest limit, so not graded: {listed(ungraded)}. Start the lowest grade at 0."
        )
    if controls and not any(plant.grade == "control" for plant in plants):
        notes.append(f"No plant's name contains the control pattern '{control}'.")

    outputs[table] = csv_text(_HEADER, map(astuple, plants)).encode()
    write_own(outputs, [SIGNATURE, csv_text(_HEADER, [])])
    return Measurements(table, images, plants, notes)


def _find_plants(given: GivenFiles, notes: list[str]) -> dict[str, Frames]:
    """Each plant's frames, by the plant's name."""
    named, root, paths = given.named, given.root, given.by_path
    for file in named:
        if file.path.suffix.lower() not in SUFFIXES:
            raise InputError(f"{file} is not a lossless frame. Export it as one of: {', '.join(SUFFIXES)}.")

    roles = {path: role_and_plant(path)[0] for path in paths}
    if {"F0", "Fm", "map"} & set(roles.values()):
        strays = sorted(path for path, file in paths.items() if not roles[path] and file not in named)
        if strays:
            notes.append(f"Not used, as the name tells no kind of frame: {listed(strays)}.")
            paths = {path: file for path, file in paths.items() if path not in strays}

    paired = pair_frames(paths)
    if not paired:
        raise InputError(f"{given.places[0]} holds only an earlier run's output. Give the frames' folder.")
    plants = {name or (root[-1] if root else "") or "plant": frames for name, frames in paired.items()}
    if len(plants) < len(paired):
        raise InputError(f"Two plants would both be called {root[-1]}. {NAMING}")
    return plants


def _choose_frames(plants: dict[str, Frames], subtract_dark: bool, notes: list[str]) -> dict[str, Frames]:
    """Prefer raw frames to a ready-made map, and keep a dark frame only if it is to be subtracted."""
    raw = {name: frames for name, frames in plants.items() if {"F0", "Fm"} <= frames.keys()}
    if subtract_dark and (lacking := [name for name in plants if "dark" not in raw.get(name, {})]):
        raise InputError(
            f"A dark frame cannot be subtracted for {listed(lacking)}: that needs F0, Fm and dark frames. "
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
