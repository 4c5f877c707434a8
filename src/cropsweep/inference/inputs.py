"""From the paths that a user gives `predict` to the images behind them."""

import os
from collections.abc import Iterable

from cropsweep.datasets.images import is_image_name, is_junk, list_files
from cropsweep.errors import InputError
from cropsweep.storage import Location


def find_images(given: Iterable[str | os.PathLike[str]]) -> list[tuple[str, Location]]:
    """Each image with its name as the user would write it."""
    found = []
    for text in map(str, given):
        place = Location.of(text)
        if place.is_file():
            found.append((text, place))
            continue
        if place.is_remote:
            names = [entry.path for entry in place.files() if not any(map(is_junk, entry.path.split("/")))]
        elif place.path.is_dir():
            names = list_files(place.path)
        else:
            raise InputError(f"{text} does not exist. Give image files or folders of images.")
        if not (names := list(filter(is_image_name, names))):
            raise InputError(f"{text} holds no images. Give image files or folders of images.")
        found += [(f"{text.rstrip('/')}/{name}", place / name) for name in names]
    return found
