"""Thermal images as files: radiometric JPEGs, per-pixel CSV exports and float TIFFs."""

from __future__ import annotations

import os
import re
from typing import Literal

import cv2
import numpy as np

from cropsweep.errors import InputError
from cropsweep.sensors.flir import ABSOLUTE_ZERO, NotRadiometric, flir_celsius
from cropsweep.sensors.grids import parse_grid
from cropsweep.sensors.tiff_pages import check_one_page, no_data
from cropsweep.storage import Location

Unit = Literal["C", "F", "K", "cK"]

SUFFIXES = (".jpg", ".jpeg", ".csv", ".tsv", ".txt", ".tif", ".tiff")
MAX_BYTES = 1 << 30

_TO_CELSIUS = {"C": (1, 0), "F": (1 / 1.8, -32 / 1.8), "K": (1, ABSOLUTE_ZERO), "cK": (0.01, ABSOLUTE_ZERO)}
_SCENES = (-60, 70)  # °C; a median outside these is in another unit, or a sensor's raw counts
_GIVE_UNIT = "--unit, data.canopy.unit in a job, or unit= in Python"
_EXPORT = "Export its temperatures per pixel as CSV, in FLIR Tools or your camera's own program."
# A degree sign saved in a legacy encoding arrives as U+FFFD.
_UNIT = re.compile(
    r"(?:[°º˚\ufffd]\s?|\bdeg(?:rees?)?\.?[ _]?|\bunits?\W+|\btemp\w*?[\W_]+)([CFK])\b"
    r"|\b(celsius|fahrenheit|kelvin)\b",
    re.IGNORECASE,
)
# C:\Users\Kelvin and heat_40°C.jpg state no unit, but Temperature/K does.
_PATH = re.compile(r"\\|/.*/|\.(jpe?g|tiff?|csv|seq|csq)\b", re.IGNORECASE)


def read_thermal(path: str | os.PathLike[str] | Location, unit: Unit | None = None) -> np.ndarray:
    """The temperature of each pixel in °C, as (height, width). NaN marks a pixel without a reading.

    Args:
        path: A FLIR radiometric JPEG, a per-pixel CSV export or a float TIFF, on disk or on S3.
        unit: C, F, K or cK (hundredths of a kelvin), for a CSV or TIFF that does not state its own.

    Example:
        >>> read_thermal("plant7.jpg").max()
        34.6
    """
    file = Location.of(path)
    if not file.is_remote and (file.size() or 0) > MAX_BYTES:
        raise InputError(f"{file} is over 1 GiB, the limit for a thermal image. Cut it into plots.")
    if (content := file.read_if_there()) is None:
        raise InputError(f"{file} does not exist. Check the path.")
    return _decode(content, str(file), unit)


def _decode(content: bytes, name: str, unit: Unit | None) -> np.ndarray:
    """The contents decide the format. `name` is for messages."""
    if unit is not None and unit not in _TO_CELSIUS:
        raise InputError(f"There is no unit '{unit}'. Give C, F, K or cK.")
    stated: Unit | None = None
    if content.startswith(b"\xff\xd8"):
        values, unit = _from_jpeg(content, name), "C"
    elif content.startswith((b"II*\0", b"MM\0*", b"II+\0", b"MM\0+", b"\x89PNG")):
        values = _from_picture(content, name, whole=unit == "cK")
    else:
        values, stated = _from_text(content, name, whole=unit == "cK")
    scale, offset = _TO_CELSIUS[used := stated or unit or "C"]
    celsius = values * scale + offset
    # Mapping programs mark a missing pixel with a number such as -9999.
    known = (celsius > ABSOLUTE_ZERO) & (celsius < 10_000)
    if min(values.shape) < 2 or not known.any():
        raise InputError(f"{name} holds no image of temperatures. {_EXPORT}")
    if not used == unit == "C" and not _SCENES[0] <= np.median(celsius[known]) <= _SCENES[1]:
        remedy = "Correct the unit in its header." if stated else f"Give its unit ({_GIVE_UNIT})."
        raise InputError(
            f"{name} holds values around {np.median(values[known]):.0f}, which are not "
            f"{'°' * (used in 'CF')}{used} of plants. {remedy}"
        )
    return np.where(known, celsius, np.nan)


def _from_jpeg(content: bytes, name: str) -> np.ndarray:
    try:
        return flir_celsius(content)
    except NotRadiometric:
        raise InputError(
            f"{name} holds colours but no FLIR radiometric data, so it has no temperatures. Editors and "
            f"messaging apps strip that data: give the camera's original file. For other makes: {_EXPORT}"
        ) from None
    except ValueError as error:
        raise InputError(f"{name} has FLIR data that cannot be read ({error}). {_EXPORT}") from error


def _from_picture(content: bytes, name: str, whole: bool) -> np.ndarray:
    """`whole` allows 16-bit whole numbers."""
    try:
        values = cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_UNCHANGED)
    except cv2.error:
        values = None
    if (
        values is None
        or values.ndim != 2
        or not (values.dtype.kind == "f" or (whole and values.itemsize > 1))
    ):
        raise InputError(
            f"{name} is not a TIFF with one band of floating-point temperatures: colours and whole numbers "
            f"have no known scale. For hundredths of a kelvin, give cK ({_GIVE_UNIT}). Otherwise: {_EXPORT}"
        )
    check_one_page(content, name)
    return np.where(values == no_data(content), np.nan, values.astype(np.float64))


def _from_text(content: bytes, name: str, whole: bool) -> tuple[np.ndarray, Unit | None]:
    # Only the numbers and a unit matter, so a header in a legacy encoding does no harm.
    text = content.decode("utf-8-sig", errors="replace")
    try:
        values, header = parse_grid(text)
    except ValueError as error:
        raise InputError(f"{name} is not one grid of temperatures: {error}. {_EXPORT}") from error
    if len(values) > 10 * values.shape[1]:
        raise InputError(
            f"{name} has {len(values):,} rows of {values.shape[1]} numbers, so it is a list and not a grid "
            f"of pixels. {_EXPORT}"
        )
    if not whole and not (values > np.floor(values)).any() and not re.search(r"\.\d|;|\t", text[-2000:]):
        raise InputError(
            f"{name} holds only whole numbers, as when commas both separate cells and mark decimals. "
            "Export it with semicolons between cells, or with decimal points."
        )
    header = re.sub(r"[^\s,;|]+", lambda word: "" if _PATH.search(word[0]) else word[0], header)
    header = header.replace("℉", "°F").replace("℃", "°C")
    units = {(letter or word)[0].upper() for letter, word in _UNIT.findall(header)}
    if len(units) > 1:
        raise InputError(f"The header of {name} names several units. Remove all but that of the pixels.")
    return values, units.pop() if units else None
