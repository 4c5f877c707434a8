"""The user's own masks of the canopy."""

import io
import re
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageOps

from cropsweep.errors import InputError
from cropsweep.images import IMAGE_SUFFIXES, UnreadableImage, decode
from cropsweep.sensors.sensor_files import list_folder
from cropsweep.sensors.thermal_files import SUFFIXES
from cropsweep.storage import Location

_THERMAL = f"({'|'.join(map(re.escape, SUFFIXES))})"
_PLOT = re.compile(rf"{_THERMAL}\.png$", re.IGNORECASE)  # as the `thermal` command writes it
_ENDING = re.compile(rf"{_THERMAL}?([-_ ]?mask)?\.\w+$")


class Masks:
    """One file for all images, or a folder where that of day1/a.jpg is day1/a.png or day1/a_mask.png."""

    def __init__(self, place: Location, thermal: Sequence[Location]) -> None:
        self._place, self._for_all = place, _read(place) if place.is_file() else None
        files = list_folder(place, IMAGE_SUFFIXES, "masks") if self._for_all is None else []
        # Among the thermal files, a picture of the same name is a photo or a rendering.
        if any(given.path.is_relative_to(place.path) for given in thermal):
            files = [file for file in files if file.path.stem.casefold().endswith("mask")]
        self._files = {place, *files}
        self._by_key: dict[str, list[Location]] = defaultdict(list)
        for file in files:
            if not _PLOT.search(file.name):
                self._by_key[_key(file.path.relative_to(place.path).as_posix())].append(file)

    def holds(self, file: Location) -> bool:
        return file in self._files

    def of(self, name: str, shape: tuple[int, ...]) -> np.ndarray:
        found = self._by_key.get(_key(name), []) if self._for_all is None else [self._place]
        if len(found) != 1:
            raise InputError(
                f"{name} needs one mask in {self._place}, like {_key(name)}_mask.png, and has {len(found)}."
            )
        [file] = found
        pixels = _read(file) if self._for_all is None else self._for_all
        if pixels.shape != shape:
            sizes = ["×".join(map(str, size[::-1])) for size in (pixels.shape, shape)]
            raise InputError(f"The mask {file} is {sizes[0]} pixels, but {name} has {sizes[1]} temperatures.")
        return pixels


def _key(path: str) -> str:
    return _ENDING.sub("", path.casefold())


def _read(file: Location) -> np.ndarray:
    try:
        pixels = decode(content := file.read_bytes()).max(2)
    except UnreadableImage as error:
        raise InputError(f"The mask {file} cannot be read: {error.reason}. Save it as a PNG.") from error
    if content.startswith(b"\x89PNG") and (image := Image.open(io.BytesIO(content))).has_transparency_data:
        # `decode` lays it on white, which would make its empty background canopy.
        pixels = pixels * (np.asarray(ImageOps.exif_transpose(image).convert("RGBA"))[..., 3] > 127)
    # A JPEG's black is not quite black.
    return pixels > (127 if content.startswith(b"\xff\xd8") else 0)
