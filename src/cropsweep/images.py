"""Finding image files and decoding them as a viewer shows them."""

from __future__ import annotations

import io
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image, UnidentifiedImageError

from cropsweep.errors import InputError

if TYPE_CHECKING:
    from PIL.ImageCms import ImageCmsTransform

# Copy detection needs this much detail, whatever size the model takes.
ANALYSIS_SIDE = 384
# Above the 200 megapixels of the largest phone cameras.
MAX_PIXELS = 250_000_000

IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".tif", ".tiff", ".bmp"),
    *(".webp", ".heic", ".heif", ".avif", ".gif", ".jp2", ".pgm", ".ppm"),
)
# Contents decide the decoder, not the name. Pillow's other decoders include one that runs Ghostscript.
_DECODERS = ("JPEG", "PNG", "TIFF", "BMP", "WEBP", "AVIF", "HEIF", "GIF", "JPEG2000", "PPM")
_JUNK = {"__macosx", "__pycache__", "thumbs.db", "desktop.ini", "@eadir", "$recycle.bin"}
_TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_ORIENTATION_TAG, _BITS_TAG, _PLANAR_TAG = 274, 258, 284

_COPY_AGAIN = "Copy it again from the original, or remove it."
_CONVERT = "Save it as an 8-bit or 16-bit grey or RGB PNG, with one scale for the whole dataset."


class UnreadableImage(InputError):
    def __init__(self, name: str, reason: str, remedy: str = _COPY_AGAIN) -> None:
        super().__init__(name, reason, remedy)  # all three, so that it survives pickling
        self.reason = reason

    def __str__(self) -> str:
        return "{} cannot be read: {}. {}".format(*self.args)


def is_junk(name: str) -> bool:
    """Whether a file or folder is one that systems and editors leave behind."""
    return name.startswith((".", "~$")) or name.lower() in _JUNK


def is_image_name(name: str) -> bool:
    return name.lower().endswith(IMAGE_SUFFIXES) and not is_junk(name.rpartition("/")[2])


def list_files(folder: Path) -> list[str]:
    """The files below a folder, junk aside: sorted, relative, with forward slashes."""
    try:
        return sorted(_walk(folder, "", (folder.resolve(),)))
    except OSError as error:
        raise InputError(
            f"{error.filename} cannot be listed: {error.strerror}. Check the path and its permissions."
        ) from error


def _walk(folder: Path, prefix: str, visited: tuple[Path, ...]) -> Iterator[str]:
    with os.scandir(folder) as scan:
        entries = [entry for entry in scan if not is_junk(entry.name)]
    if prefix and {"split.csv", "problems.csv"} <= {entry.name for entry in entries}:
        return  # an OUT kept beside the images: its figures are not a class
    for entry in entries:
        if os.path.isdir(entry) if entry.is_symlink() else entry.is_dir():  # noqa: PTH112
            target = Path(entry.path).resolve()
            if not any(above.is_relative_to(target) for above in visited):
                yield from _walk(Path(entry.path), f"{prefix}{entry.name}/", (*visited, target))
        elif entry.is_symlink() or entry.is_file():  # a broken link is listed, so that it gets reported
            yield prefix + entry.name


def upright_size(path: Path | bytes) -> tuple[int, int]:
    """Width and height as a viewer shows them, from the header alone."""
    with _opened(path) as image:
        return (image.height, image.width) if _orientation(image) >= 5 else image.size


def exif_orientation(path: Path) -> int:
    """The EXIF code, 1 to 8, of the turn from the stored pixels to the upright image."""
    with _opened(path) as image:
        return _orientation(image)


def decode(source: Path | bytes, at_least: int | None = None) -> np.ndarray:
    """Upright (height, width, 3) RGB: uint8, or uint16 with the raw values for a 16-bit file.

    A JPEG is decoded at a half, a quarter or an eighth of its size if its longer side stays `at_least`.
    """
    with _opened(source) as image:
        orientation = _orientation(image)
        if image.mode == "F" or image.mode.startswith("I"):
            pixels = _deep_grey(image, source)
        elif _has_deep_colour(image):
            pixels = _deep_colour(image, source)
        else:
            if at_least:
                _reduce(image, at_least)
            pixels = np.array(_as_srgb(image))
    return np.ascontiguousarray(turn_upright(pixels, orientation))


def decoded_area(path: Path, at_least: int) -> int:
    """The number of pixels that `decode` would give, from the header alone."""
    with _opened(path) as image:
        _reduce(image, at_least)
        return image.width * image.height


def _reduce(image: Image.Image, at_least: int) -> None:
    width, height = (max(1, side * at_least // max(image.size)) for side in image.size)
    image.draft(None, (width, height))


def fit(pixels: np.ndarray, height: int, width: int) -> np.ndarray:
    """Resize to the largest size inside height × width that keeps the aspect ratio."""
    import cv2

    scale = min(height / pixels.shape[0], width / pixels.shape[1])
    rows, columns = (max(1, round(side * scale)) for side in pixels.shape[:2])
    if (rows, columns) == pixels.shape[:2]:
        return pixels
    # Neither method overshoots, so 16-bit values stay within their measured range.
    method = cv2.INTER_AREA if scale < 1 else cv2.INTER_LINEAR
    return cv2.resize(pixels, (columns, rows), interpolation=method)


def decode_side(height: int, width: int) -> int:
    return max(ANALYSIS_SIDE, height, width)


def load_fitted(source: Path | bytes, height: int, width: int) -> np.ndarray:
    """The one way from a file to a model's pixels, for packing and prediction alike."""
    return fit(decode(source, decode_side(height, width)), height, width)


@cache
def _prepare_pillow() -> None:
    import pillow_heif

    pillow_heif.register_heif_opener(thumbnails=False, depth_images=False, aux_images=False)
    Image.init()
    if Image.MAX_IMAGE_PIXELS is not None:
        Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)
    # Pillow warns of odd EXIF data and large sizes without naming the file; _opened judges each file.
    warnings.filterwarnings("ignore", module=r"PIL\.")


def _name_of(source: Path | bytes) -> str:
    return "The image" if isinstance(source, bytes) else str(source)


@contextmanager
def _opened(source: Path | bytes) -> Iterator[Image.Image]:
    """Open the header. Any failure to decode, here or in the block, becomes UnreadableImage."""
    _prepare_pillow()
    name = _name_of(source)
    try:
        stream = io.BytesIO(source) if isinstance(source, bytes) else source.open("rb")
    except OSError as error:
        reason = "missing" if isinstance(error, FileNotFoundError) else str(error.strerror).lower()
        raise UnreadableImage(name, reason, "Check the path and its permissions.") from error
    with stream:
        signature = stream.read(4)
        if not signature:
            raise UnreadableImage(name, "empty")
        try:
            with Image.open(stream, formats=[kind for kind in _DECODERS if kind in Image.OPEN]) as image:
                if image.width * image.height > MAX_PIXELS:
                    raise Image.DecompressionBombError
                yield image
        except (UnreadableImage, MemoryError):
            raise
        except Image.DecompressionBombError as error:
            reason = f"over the limit of {MAX_PIXELS // 10**6} megapixels"
            raise UnreadableImage(name, reason, "Reduce it or cut it into tiles.") from error
        except UnidentifiedImageError as error:
            if signature in _TIFF_SIGNATURES:
                reason = "a TIFF that is truncated, multiband or floating-point"
                raise UnreadableImage(name, reason, _CONVERT) from error
            began_well = signature.startswith((b"\xff\xd8\xff", b"\x89PNG"))
            raise UnreadableImage(name, "truncated" if began_well else "not an image") from error
        except Exception as error:  # each decoder raises its own kinds
            reason = "truncated" if "truncated" in str(error).lower() else "truncated or damaged"
            raise UnreadableImage(name, reason) from error


def _orientation(image: Image.Image) -> int:
    """The EXIF turn that the decoder leaves to us."""
    if image.format == "TIFF":
        return 1
    try:
        # The base method reads the header alone; PNG's own would decode the pixels.
        orientation = Image.Image.getexif(image).get(_ORIENTATION_TAG)
    except (SyntaxError, ValueError, OSError):  # viewers ignore a damaged EXIF block
        return 1
    return orientation if isinstance(orientation, int) and 1 <= orientation <= 8 else 1


def turn_upright(pixels: np.ndarray, orientation: int) -> np.ndarray:
    if orientation >= 5:
        pixels = pixels.swapaxes(0, 1)
    if orientation in (2, 3, 6, 7):
        pixels = pixels[:, ::-1]
    if orientation in (3, 4, 7, 8):
        pixels = pixels[::-1]
    return pixels


def _as_srgb(image: Image.Image) -> Image.Image:
    profile = image.info.get("icc_profile")
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA")).convert("RGB")
    # Colour is the symptom: one leaf must not differ between an sRGB camera and a Display P3 phone.
    if profile and image.mode in ("RGB", "CMYK") and (transform := _srgb_transform(profile, image.mode)):
        return transform.apply(image)
    return image if image.mode == "RGB" else image.convert("RGB")


@lru_cache(maxsize=32)
def _srgb_transform(profile: bytes, mode: str) -> ImageCmsTransform | None:
    """None for a profile that is sRGB already, or is damaged, which viewers ignore."""
    from PIL import ImageCms

    try:
        embedded = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        if "srgb" in ImageCms.getProfileDescription(embedded).lower():
            return None
        return ImageCms.buildTransform(embedded, ImageCms.createProfile("sRGB"), mode, "RGB")
    except (OSError, ImageCms.PyCMSError):
        return None


def _deep_grey(image: Image.Image, source: Path | bytes) -> np.ndarray:
    if image.mode == "F":
        raise UnreadableImage(_name_of(source), "floating-point pixels", _CONVERT)
    values = np.asarray(image)
    if values.min() < 0 or values.max() > 65535:
        raise UnreadableImage(_name_of(source), "values outside 0–65535", _CONVERT)
    return np.repeat(values.astype(np.uint16)[..., None], 3, axis=2)


def _has_deep_colour(image: Image.Image) -> bool:
    """Whether Pillow would drop the low byte of each value."""
    if image.format == "TIFF":
        return 16 in getattr(image, "tag_v2", {}).get(_BITS_TAG, ())
    decoder_arguments = [tile.args for tile in getattr(image, "tile", ())]
    if image.format == "PPM":
        return any(isinstance(given, tuple) and given[-1] > 255 for given in decoder_arguments)
    return image.format == "PNG" and ";16" in str(decoder_arguments)


def _deep_colour(image: Image.Image, source: Path | bytes) -> np.ndarray:
    import cv2

    if image.mode == "CMYK" or getattr(image, "tag_v2", {}).get(_PLANAR_TAG) == 2:
        raise UnreadableImage(_name_of(source), "a 16-bit TIFF in CMYK or in separate planes", _CONVERT)
    content = source if isinstance(source, bytes) else source.read_bytes()
    values = cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_UNCHANGED)
    if values is None or values.dtype != np.uint16 or values.ndim != 3:
        raise UnreadableImage(_name_of(source), "truncated or damaged")
    colour = values[..., 2::-1]
    if image.mode != "RGBA" or values.shape[2] < 4:
        return colour
    # White is the brightest value present: 65535 would swamp the range of a 12-bit camera.
    opacity = values[..., 3:].astype(np.float32) / 65535
    return np.rint(colour * opacity + colour.max() * (1 - opacity)).astype(np.uint16)
