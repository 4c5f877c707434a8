"""FLIR's radiometric JPEGs. flyr finds the records and does the physics; the raw frame is decoded here.

flyr's own decoding loops over the pixels in Python, and takes every file to be little-endian, which those
of older cameras such as the ThermaCAM EX320 are not.
"""

import io
import struct

import cv2
import numpy as np
from flyr.records import extract_flir_app1, parse_flir_records
from flyr.thermal import parse_camera_info
from flyr.thermogram import FlyrThermogram

ABSOLUTE_ZERO = -273.15

_RAW_DATA, _CAMERA_INFO = 1, 32
_CLIP_OFFSET = 0x98
_RAW_HEADER_BYTES = 32
# Each record starts with the number 2, in the record's own byte order.
_BIG_ENDIAN = b"\0\2"


class NotRadiometric(ValueError):
    pass


def flir_celsius(content: bytes) -> np.ndarray:
    """Temperatures under the emissivity, distance and air that the camera recorded."""
    if b"FLIR\0" not in content or b"FF\0" not in content:
        raise NotRadiometric
    try:
        stream = extract_flir_app1(io.BytesIO(content))
        places = parse_flir_records(stream)
        stream.seek(0)
        data = stream.read()
        records = {kind: data[offset : offset + length] for _, kind, offset, length in places.values()}
        if _RAW_DATA not in records:
            raise NotRadiometric
        camera, (highest, lowest) = _camera(records[_CAMERA_INFO])
        with np.errstate(invalid="ignore", divide="ignore"):
            kelvin = FlyrThermogram(_raw_frame(records[_RAW_DATA]), camera).kelvin
        # As FLIR's own programs do: beyond its calibration, as in a clear sky, the curve means nothing.
        return (kelvin.clip(lowest, highest) if 0 < lowest < highest else kelvin) + ABSOLUTE_ZERO
    except (KeyError, struct.error, ArithmeticError, cv2.error) as error:
        raise ValueError("a record is missing or damaged") from error
    except ValueError as error:
        raise NotRadiometric if "no metadata" in str(error) else error from None


def _raw_frame(record: bytes) -> np.ndarray:
    order = ">" if record.startswith(_BIG_ENDIAN) else "<"
    width, height = struct.unpack_from(f"{order}2H", record, 2)
    pixels = record[_RAW_HEADER_BYTES:]
    if not pixels.startswith(b"\x89PNG"):
        return np.frombuffer(pixels, f"{order}u2", width * height).reshape(height, width).astype(np.float64)
    frame = cv2.imdecode(np.frombuffer(pixels, np.uint8), cv2.IMREAD_UNCHANGED)
    if frame is None or frame.dtype != np.uint16 or frame.ndim != 2:
        raise ValueError("the raw frame is damaged")
    # Most cameras swap the bytes of this PNG, and some do not. Read the wrong way, a scene is noise.
    readings = (frame.byteswap().astype(np.float64), frame.astype(np.float64))
    return min(readings, key=lambda values: np.abs(np.diff(values[::8])).mean())


def _camera(record: bytes) -> tuple[dict[str, float], tuple[float, float]]:
    """The constants of the conversion, and the highest and lowest kelvin that the camera can measure."""
    if record.startswith(_BIG_ENDIAN):  # every value that the physics uses takes four bytes
        record = np.frombuffer(record, ">u4", len(record) // 4).astype("<u4").tobytes()
    camera = parse_camera_info(io.BytesIO(record), (0, _CAMERA_INFO, 0, len(record)))
    if camera["relative_humidity"] > 2:  # some cameras record a percentage
        camera["relative_humidity"] /= 100
    return camera, struct.unpack_from("<2f", record, _CLIP_OFFSET)
