"""What a TIFF says of itself, beyond the first page's pixels, which are all that OpenCV gives."""

import io
from contextlib import suppress

from PIL.TiffImagePlugin import BITSPERSAMPLE, ImageFileDirectory_v2

from cropsweep.errors import InputError

_KIND, _GDAL_NODATA = 254, 42113
_OVERVIEW_OR_MASK = 0b101
_MOST_PAGES = 64  # a damaged file's pages may form a loop


def check_one_page(content: bytes, name: str) -> None:
    """A map's overviews and mask, and a preview in colours, are not further measurements."""
    pages = _pages(content)
    for page in pages[1:]:
        is_aid = page.get(_KIND, 0) & _OVERVIEW_OR_MASK
        if not is_aid and page.get(BITSPERSAMPLE) == pages[0].get(BITSPERSAMPLE):
            raise InputError(f"{name} is a TIFF of several pages. Save each frame as a file of its own.")


def no_data(content: bytes) -> float:
    """The value that a GeoTIFF has outside the mapped area, which is often 0. Otherwise NaN."""
    with suppress(IndexError, KeyError, ValueError):
        return float(_pages(content)[0][_GDAL_NODATA])
    return float("nan")


def _pages(content: bytes) -> list[ImageFileDirectory_v2]:
    """Each page's tags. Other formats have none."""
    header, stream = content[: 16 if content[2:3] == b"+" else 8], io.BytesIO(content)
    pages: list[ImageFileDirectory_v2] = []
    with suppress(SyntaxError, ValueError, OverflowError):
        start = ImageFileDirectory_v2(header).next
        while start and len(pages) < _MOST_PAGES:
            stream.seek(start)
            (page := ImageFileDirectory_v2(header)).load(stream)
            pages.append(page)
            start = page.next
    return pages
