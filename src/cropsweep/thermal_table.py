"""From thermal images to a table of canopy temperatures and their features, with plots to check them by."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from cropsweep.datasets.parallel import map_in_threads, one_thread_per_call
from cropsweep.datasets.phrases import listed
from cropsweep.errors import InputError
from cropsweep.job import Canopy
from cropsweep.sensors import thermal as sensor
from cropsweep.sensors.sensor_files import GivenFiles, Place, signed_png, table_at, write_own
from cropsweep.sensors.thermal_files import SUFFIXES, Unit, read_thermal
from cropsweep.sensors.thermal_masks import Masks
from cropsweep.spreadsheets import csv_text
from cropsweep.storage import Location

_SIGNATURE = "cropsweep thermal"
_FIRST_COLUMNS = "image,method,threshold,canopy_side,"
_DECIMALS = 5


@dataclass(frozen=True)
class Canopies:
    table: Location
    plots: Location  # the folder
    rows: list[dict[str, Any]]  # as in the table
    notes: list[str]  # what the user should know, as whole sentences


def thermal(
    files: Place | Sequence[Place],
    out: Place = "thermal.csv",
    *,
    side: sensor.Side = "auto",
    threshold: float | None = None,
    mask: Place | None = None,
    bins: Sequence[float] | str | None = None,
    air_temperature: float | None = None,
    unit: Unit | None = None,
    plots: int = 6,
) -> Canopies:
    """Separate each image's canopy from its background, and write a table of its temperatures' features.

    Args:
        files: FLIR radiometric JPEGs, per-pixel CSV exports, float TIFFs or folders, local or on S3.
        out: The CSV table. The plots go into a folder beside it.
        side: Whether the canopy is `warmer` or `cooler` than the background. With `auto`, the background
            is the side that holds most of the frame's edge.
        threshold: The °C that separate the two, in place of the valley of each image's histogram.
        mask: In place of both, an image that is black outside the canopy, or a folder with one per image.
        bins: The edges of the temperature bins in °C, as numbers or as text such as "20,25,30".
        air_temperature: In °C, for the difference between canopy and air.
        unit: C, F, K or cK (hundredths of a kelvin), for CSV and TIFF files that do not state theirs.
        plots: How many images, evenly spread, get a histogram, a mask and a surface plot.

    Example:
        >>> thermal("flir/", "canopies.csv", air_temperature=35).rows[0]["mean"]
        31.2
    """
    canopy = _settings(side, threshold, bins)
    sensor.check_air(air_temperature)
    if mask is not None and threshold is not None:
        raise InputError("A mask and a threshold were both given. Choose one.")
    table = table_at(out)
    folder = table.parent / f"{table.path.stem}_plots"
    given = GivenFiles(files, SUFFIXES, [table, folder], "thermal images")
    masks = None if mask is None else Masks(Location.of(mask), given.places)
    names = sorted(name for name, file in given.by_path.items() if not (masks and masks.holds(file)))

    def separated(name: str) -> tuple[np.ndarray, sensor.Separation]:
        celsius = read_thermal(file := given.by_path[name], unit)
        pixels = masks.of(name, celsius.shape) if masks else None
        return celsius, sensor.separate(celsius, str(file), canopy, pixels)

    def measure(name: str) -> dict[str, Any] | str:
        try:
            return _row(name, *separated(name), canopy.bins, air_temperature)
        except InputError as error:
            if given.by_path[name] in given.named:
                raise
            return str(error)  # a folder may also hold photos and other tables

    with one_thread_per_call():
        measured = list(map_in_threads(measure, names, remote=given.is_remote))
    rows, faults = [m for m in measured if isinstance(m, dict)], [m for m in measured if isinstance(m, str)]
    if not rows:
        raise InputError(faults[0] if faults else f"{given.places[0]} holds only an earlier run's output.")

    positions = np.linspace(0, len(rows) - 1, max(0, min(plots, len(rows)))).round().astype(int)
    outputs = {}
    for name in (rows[position]["image"] for position in positions):
        from cropsweep.sensors.thermal_plots import plot

        celsius, found = separated(name)
        outputs[folder / f"{name}.png"] = signed_png(plot(celsius, found, canopy.bins), _SIGNATURE)
        outputs[folder / f"{name}_mask.png"] = signed_png(found.mask * np.uint8(255), _SIGNATURE)
    outputs[table] = csv_text(list(rows[0]), (list(row.values()) for row in rows)).encode()
    write_own(outputs, [_SIGNATURE, _FIRST_COLUMNS])
    return Canopies(table, folder, rows, _notes(rows, faults, canopy.bins))


def _settings(side: sensor.Side, threshold: float | None, bins: Sequence[float] | str | None) -> Canopy:
    try:
        edges = [float(edge) for edge in bins.split(",")] if isinstance(bins, str) else bins
        return Canopy(side=side, threshold=threshold, bins=Canopy().bins if edges is None else list(edges))
    except ValueError as error:
        raise InputError(
            f"The side '{side}', the threshold {threshold} or the bins {bins} cannot be used. Give auto, "
            "warmer or cooler; a number in °C; and 2 to 101 rising edges, such as 20,23,26,29."
        ) from error


def _row(
    name: str, celsius: np.ndarray, found: sensor.Separation, bins: Sequence[float], air: float | None
) -> dict[str, Any]:
    values = celsius[found.mask]
    numbers = {
        "canopy_share": len(values) / celsius.size,
        "median": float(np.median(values)),
        "range": float(np.ptp(values)),
        **sensor.features(values, bins, air),
    }
    return {
        "image": name,
        "method": found.method,
        "threshold": None if found.threshold is None else round(found.threshold, 2),
        "canopy_side": found.side,
        "pixels": len(values),
        **{key: None if math.isnan(value) else round(value, _DECIMALS) for key, value in numbers.items()},
    }


def _notes(rows: list[dict[str, Any]], faults: list[str], bins: Sequence[float]) -> list[str]:
    notes = [f"Left out: {fault}" for fault in faults[:10]]
    if len(faults) > 10:
        notes.append(f"Another {len(faults) - 10:,} file(s) were left out.")
    if flat := [row["image"] for row in rows if row["method"] == "one peak"]:
        notes.append(
            f"The histogram has one peak, so every pixel counts as canopy, in {listed(flat)}. "
            "If they show background too, give a threshold or a mask."
        )
    sides = [[row["image"] for row in rows if row["canopy_side"] == side] for side in ("warmer", "cooler")]
    if all(sides):
        fewer = min(sides, key=len)
        notes.append(
            f"The canopy was taken to be the warmer side in some images and the cooler in others, such as "
            f"{listed(fewer)}. If it is always one, give the side."
        )
    if outside := [row["image"] for row in rows if not bins[0] <= row["median"] < bins[-1]]:
        notes.append(
            f"Most of the canopy is outside the bins ({bins[0]:g} to {bins[-1]:g} °C) in {listed(outside)}."
        )
    return notes
