"""Pillow images and arrays, made to give the pixels that their files would."""

import io
import os
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from cropsweep.errors import InputError
from cropsweep.images import UnreadableImage, decode
from cropsweep.inference.predictions import Source
from cropsweep.storage import Location

_PNG_MODES = ("1", "L", "LA", "P", "RGB", "RGBA")


def as_source(image: object) -> Source:
    if isinstance(image, bytes):
        return image
    if isinstance(image, np.ndarray):
        return _from_array(image)
    if not isinstance(image, Image.Image):
        raise InputError(f"A {type(image).__name__} is not an image. Give paths, Pillow images or arrays.")
    # An image that was only opened still equals its file, which has the bits that Pillow would drop.
    file = Path(os.fsdecode(getattr(image, "filename", "")))
    if getattr(image, "tile", None) and not image.tell() and file.is_file():
        return Location.of(file)
    return _from_pillow(image)


def _from_pillow(image: Image.Image) -> np.ndarray:
    """By way of a lossless file, so that orientation, colour profile and transparency act as in training."""
    try:
        upright = ImageOps.exif_transpose(image)
    except (OSError, ValueError) as error:
        raise UnreadableImage("The image", "truncated or closed") from error
    if upright.mode in ("YCbCr", "HSV", "LAB", "RGBX"):
        upright = upright.convert("RGB")
    content, kind = io.BytesIO(), "PNG" if upright.mode in _PNG_MODES else "TIFF"
    upright.save(content, kind, compress_level=0, icc_profile=upright.info.get("icc_profile"))
    return decode(content.getvalue())


def _from_array(pixels: np.ndarray) -> np.ndarray:
    channels = pixels.shape[2] if pixels.ndim == 3 else 1
    allowed: dict[object, tuple[int, ...]] = {np.uint8: (1, 3, 4), np.uint16: (1, 3)}
    if pixels.ndim not in (2, 3) or not pixels.size or channels not in allowed.get(pixels.dtype.type, ()):
        raise InputError(
            f"An array of {pixels.dtype} with the shape {pixels.shape} is not an image. Give uint8 or uint16 "
            "values as (height, width) or, in RGB order, (height, width, 3)."
        )
    if channels == 4:
        return _from_pillow(Image.fromarray(pixels))
    # Always a copy: a camera's driver may fill the same buffer again before this one is used.
    return np.repeat(pixels.reshape(*pixels.shape[:2], channels), 3 // channels, 2).astype(pixels.dtype.type)


def decodable(source: Source | None) -> Path | bytes | np.ndarray:
    """A file on S3 is fetched into memory."""
    content: Path | bytes | np.ndarray | None
    if not isinstance(source, Location):
        content = source
    else:
        try:
            content = source.read_if_there() if source.is_remote else source.path
        except InputError as error:  # such as one object that may not be read; an outage is not among these
            raise UnreadableImage(str(source), str(error).rstrip(".")) from error
    if content is None:
        raise UnreadableImage(str(source), "missing")
    return content


def as_file(source: Source | None) -> Path | bytes:
    """Pixels become a PNG's content."""
    content = decodable(source)
    if not isinstance(content, np.ndarray):
        return content

    import cv2

    return cv2.imencode(".png", content[..., ::-1])[1].tobytes()
