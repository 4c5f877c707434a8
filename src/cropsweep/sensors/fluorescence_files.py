"""Fluorescence frames as files: which belong together, by their names, and the numbers in them."""

from __future__ import annotations

import io
import re
from collections import defaultdict
from collections.abc import Mapping
from pathlib import PurePosixPath

import cv2
import numpy as np

from cropsweep.errors import InputError
from cropsweep.sensors.grids import parse_grid
from cropsweep.sensors.tiff_pages import check_one_page
from cropsweep.storage import Location

SUFFIXES = (".png", ".tif", ".tiff", ".pgm", ".bmp", ".npy", ".csv", ".txt")
NAMING = "Name each plant's files alike, such as plant7_F0.png and plant7_Fm.png, or plant7_FvFm.tif."

_ROLE = re.compile(
    r"(?<![^\W_])(?:(?P<map>fv[-_ ]?fm|qy[-_ ]?max)|(?P<F0>f[0o]|f?min)|(?P<Fm>fm|f?max)"
    r"|(?P<dark>f?dark)|(?P<mask>masks?))(?![^\W_])",
    re.IGNORECASE,
)

Frames = dict[str, Location]  # by role: F0 and Fm, or map; and perhaps dark and mask


def role_and_plant(path: str) -> tuple[str | None, str]:
    """The last word of a relative path that names a kind of frame, and the path without that word."""
    stem = str(PurePosixPath(path).with_suffix(""))
    matches = list(_ROLE.finditer(stem))
    if not matches:
        return None, stem
    last = matches[-1]
    parts = (stem[: last.start()].rstrip("_-. ") + stem[last.end() :]).split("/")
    # A folder for each kind of frame, as in masks/plant7_mask.png, is no part of the plant's name.
    names = [part.strip("_-. ") for part in parts if not _names_role(part, last.lastgroup)]
    return last.lastgroup, "/".join(filter(None, names))


def _names_role(part: str, role: str | None) -> bool:
    return (match := _ROLE.fullmatch(part)) is not None and match.lastgroup == role


def pair_frames(files: Mapping[str, Location]) -> dict[str, Frames]:
    """Each plant's frames, from files keyed by relative path. A file that names no kind is a map."""
    found: dict[str, Frames] = defaultdict(dict)
    for path, file in sorted(files.items()):
        role, plant = role_and_plant(path)
        if (other := found[plant].setdefault(role or "map", file)) != file:
            raise InputError(
                f"{other} and {file} are both one plant's {role or 'map'}. Remove or rename one."
            )

    plants = {plant: frames for plant, frames in found.items() if frames.keys() - {"dark", "mask"}}
    for folder in sorted(found.keys() - plants.keys(), reverse=True):
        # A dark frame or mask that names no plant serves its whole folder; the nearest folder's wins.
        served = [frames for plant, frames in plants.items() if not folder or plant.startswith(folder + "/")]
        if not served:
            raise InputError(f"{next(iter(found[folder].values()))} matches no plant's frames. {NAMING}")
        for frames in served:
            frames.update(found[folder] | frames)
    for frames in plants.values():
        for present, absent in (("F0", "Fm"), ("Fm", "F0")):
            if present in frames and absent not in frames and "map" not in frames:
                raise InputError(f"{frames[present]} has no {absent} frame to go with it. {NAMING}")
    return plants


def read_frames(frames: Frames) -> dict[str, np.ndarray]:
    arrays = {role: _one_channel(_decode(file), file, role) for role, file in frames.items()}
    first, *others = frames
    for role in others:
        if arrays[role].shape != arrays[first].shape:
            sizes = ["×".join(map(str, arrays[name].shape[::-1])) for name in (role, first)]
            raise InputError(
                f"{frames[role]} is {sizes[0]} pixels but {frames[first]} is {sizes[1]}. "
                "Export all of a plant's frames at one size."
            )
    return arrays


def _decode(file: Location) -> np.ndarray:
    content, suffix = file.read_bytes(), file.path.suffix.lower()
    array: np.ndarray | None
    try:
        if suffix == ".npy":
            array = np.load(io.BytesIO(content), allow_pickle=False)
        elif suffix in (".csv", ".txt"):
            array = parse_grid(content.decode("utf-8-sig"))[0]
        else:
            array = cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_UNCHANGED)
    except (ValueError, EOFError, cv2.error):
        array = None
    if not isinstance(array, np.ndarray) or array.dtype.kind not in "buif" or array.size < 4:
        raise InputError(
            f"{file} cannot be read as an image or a grid of numbers. "
            "Export it again as a greyscale PNG or TIFF, or as CSV with a number for each pixel."
        )
    check_one_page(content, str(file))
    return array


def _one_channel(array: np.ndarray, file: Location, role: str) -> np.ndarray:
    if array.ndim == 2:
        return array
    if array.ndim == 3 and array.shape[2] <= 4:
        colour = array[..., :3]
        if role == "mask" or (colour == colour[..., :1]).all():
            return colour.max(axis=2)
    raise InputError(
        f"{file} is a colour picture or a stack, not one measurement per pixel. "
        "Export the raw frame as a greyscale PNG or TIFF."
    )
