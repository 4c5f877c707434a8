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
from cropsweep.storage import Location

Unit = Literal["C", "F", "K"]

SUFFIXES = (".jpg", ".jpeg", ".csv", ".tsv", ".txt", ".tif", ".tiff")
MAX_BYTES = 1 << 30

_HOTTEST_SCENE = 150  # °C; a median above this is kelvin or a sensor's raw counts
_EXPORT = "Export its temperatures per pixel as CSV, in FLIR Tools or your camera's own program."
# A degree sign saved in a legacy encoding arrives as U+FFFD.
_UNIT = re.compile(
    r"(?:[°º˚\ufffd]\s?|\bdeg(?:rees?)?\.?[ _]?|\bunits?\W+|\btemp\w*\W+)([CFK])\b"
    r"|\b(celsius|fahrenheit|kelvin)\b",
    re.IGNORECASE,
)


def read_thermal(path: str | os.PathLike[str] | Location, unit: Unit | None = None) -> np.ndarray:
    """The temperature of each pixel in °C, as (height, width). NaN marks a pixel without a reading.

    Args:
        path: A FLIR radiometric JPEG, a per-pixel CSV export or a float TIFF, on disk or on S3.
        unit: C, F or K, for a CSV or TIFF whose numbers are not in °C and which does not say so.

    Example:
        >>> read_thermal("plant7.jpg").max()
        34.6
    """
    file = Location.of(path)
    if not file.is_file():
        raise InputError(f"{file} does not exist. Check the path.")
    if not file.is_remote and file.path.stat().st_size > MAX_BYTES:
        raise InputError(f"{file} is over 1 GiB, the limit for a thermal image. Cut it into plots.")
    return decode_thermal(file.read_bytes(), str(file), unit)


def decode_thermal(content: bytes, name: str, unit: Unit | None = None) -> np.ndarray:
    """The contents decide the format. `name` is for messages."""
    if unit not in (None, "C", "F", "K"):
        raise InputError(f"There is no unit '{unit}'. Give C, F or K.")
    if content.startswith(b"\xff\xd8"):
        values, unit = _from_jpeg(content, name), "C"
    elif content.startswith((b"II*\0", b"MM\0*", b"II+\0", b"MM\0+", b"\x89PNG")):
        values = _from_picture(content, name)
    else:
        values, stated = _from_text(content, name)
        unit = unit or stated
    values = (values - 32) / 1.8 if unit == "F" else values + ABSOLUTE_ZERO if unit == "K" else values
    # Mapping programs mark a missing pixel with a number such as -9999.
    known = (values > ABSOLUTE_ZERO) & (values < 10_000)
    if min(values.shape) < 2 or not known.any():
        raise InputError(f"{name} holds no image of temperatures. {_EXPORT}")
    if unit is None and (middle := np.median(values[known])) > _HOTTEST_SCENE:
        raise InputError(
            f"{name} holds values around {middle:.0f}, which are not °C. Export °C, or give the unit "
            "(--unit K; unit='K' in Python)."
        )
    return np.where(known, values, np.nan)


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


def _from_picture(content: bytes, name: str) -> np.ndarray:
    try:
        values = cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_UNCHANGED)
    except cv2.error:
        values = None
    if values is None or values.dtype.kind != "f" or values.ndim != 2:
        raise InputError(
            f"{name} is not a TIFF with one band of floating-point temperatures: colours and whole numbers "
            f"have no known scale. {_EXPORT}"
        )
    return values.astype(np.float64)


def _from_text(content: bytes, name: str) -> tuple[np.ndarray, Unit | None]:
    # Only the numbers and a unit matter, so a header in a legacy encoding does no harm.
    text = content.decode("utf-8-sig", errors="replace")
    try:
        values, header = parse_grid(text)
    except ValueError as error:
        raise InputError(f"{name} is not one grid of temperatures: {error}. {_EXPORT}") from error
    if not np.nansum(values % 1) and not re.search(r"\.\d|;|\t", text[-2000:]):
        raise InputError(
            f"{name} holds only whole numbers, as when commas both separate cells and mark decimals. "
            "Export it with semicolons between cells, or with decimal points."
        )
    units = {(letter or word)[0].upper() for letter, word in _UNIT.findall(header.replace("℉", "°F"))}
    if len(units) > 1:
        raise InputError(f"The header of {name} names several units. Remove all but that of the pixels.")
    return values, units.pop() if units else None
