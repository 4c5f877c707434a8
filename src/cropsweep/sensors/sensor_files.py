"""What the `thermal` and `fluorescence` commands share: finding files, and replacing only their own."""

from __future__ import annotations

import io
import os
from collections.abc import Mapping, Sequence
from itertools import takewhile

import numpy as np
from PIL import Image
from PIL.PngImagePlugin import PngInfo

from cropsweep.errors import InputError
from cropsweep.images import is_junk
from cropsweep.storage import Location
from cropsweep.threads import in_parallel

Place = str | os.PathLike[str] | Location


class GivenFiles:
    """Files and folders, local or on S3, less those at or under `outputs`. `noun` is for messages."""

    def __init__(
        self,
        files: Place | Sequence[Place],
        suffixes: tuple[str, ...],
        outputs: Sequence[Location],
        noun: str,
    ) -> None:
        places = [files] if isinstance(files, str | os.PathLike | Location) else files
        self.places = [Location.of(place) for place in places]
        if not self.places:
            raise InputError(f"No {noun} were given. Give their files or their folder.")
        self.is_remote = any(place.is_remote for place in self.places)
        self.named = {place for place in self.places if place.is_file()}
        listed = {
            file
            for place in self.places
            if place not in self.named
            for file in list_folder(place, suffixes, noun)
            if not any(file.path.is_relative_to(output.path) for output in outputs)
        }
        # Files are named by their path below the deepest folder that holds everything given.
        folders = [(place.parent if place in self.named else place).path.parts for place in self.places]
        levels = takewhile(lambda level: len(set(level)) == 1, zip(*folders, strict=False))
        self.root = [level[0] for level in levels]
        self.by_path = {"/".join(file.path.parts[len(self.root) :]): file for file in self.named | listed}


def list_folder(folder: Location, suffixes: tuple[str, ...], noun: str) -> list[Location]:
    paths = [entry.path for entry in folder.files() if entry.path.lower().endswith(suffixes)]
    files = [folder / path for path in paths if not any(map(is_junk, path.split("/")))]
    if not files:
        raise InputError(f"{folder} is missing or holds no {noun} ({', '.join(suffixes)}). Check the path.")
    return files


def table_at(out: Place) -> Location:
    table = Location.of(out)
    if table.path.suffix.lower() != ".csv":
        raise InputError(f"{table} is not a CSV file's name. Give one such as {table / 'plants.csv'}.")
    return table


def signed_png(pixels: np.ndarray, signature: str) -> bytes:
    details, content = PngInfo(), io.BytesIO()
    details.add_text("Software", signature)
    Image.fromarray(pixels).save(content, "PNG", pnginfo=details, compress_level=3)
    return content.getvalue()


def write_own(outputs: Mapping[Location, bytes], marks: Sequence[str]) -> None:
    """Replace only files that begin with a mark, and write nothing unless all of it can be written.

    The last file is the table, which appears once the images that it names are there.
    """

    def check(file: Location) -> None:
        content = file.read_if_there()
        if content is not None and not any(mark.encode() in content[:256] for mark in marks):
            raise InputError(
                f"{file} exists and is not an earlier output of this command. Choose another --out."
            )

    in_parallel(check, outputs)
    *images, table = outputs
    in_parallel(lambda file: file.write_bytes(outputs[file]), images)
    table.write_bytes(outputs[table])
