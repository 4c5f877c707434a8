import io
import pickle
import struct
import zlib
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import pytest
from PIL import Image, ImageCms, ImageOps

from cropsweep import images
from cropsweep.images import (
    UnreadableImage,
    decode,
    fit,
    is_image_name,
    list_files,
    load_fitted,
    upright_size,
)


def noise(height=24, width=40, dtype=np.uint8, top=256):
    return np.random.default_rng(0).integers(0, top, (height, width, 3)).astype(dtype)


def encoded(image, kind, **options):
    stream = io.BytesIO()
    image.save(stream, kind, **options)
    return stream.getvalue()


def exif_turn(orientation):
    exif = Image.Exif()
    exif[274] = orientation
    return exif


def difference(first, second):
    return np.abs(np.asarray(first, float) - np.asarray(second, float)).mean()


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF", "WEBP"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_orientation_comes_out_upright(tmp_path, kind, orientation):
    path = tmp_path / "a.jpg"
    path.write_bytes(encoded(Image.fromarray(noise()), kind, exif=exif_turn(orientation)))
    expected = ImageOps.exif_transpose(Image.open(io.BytesIO(path.read_bytes())))
    assert np.array_equal(decode(path), np.asarray(expected))
    assert upright_size(path) == ((24, 40) if orientation >= 5 else (40, 24))


def test_damaged_exif_is_ignored():
    assert decode(encoded(Image.fromarray(noise()), "JPEG", exif=b"Exif\0\0nonsense")).shape == (24, 40, 3)


@pytest.mark.parametrize("suffix", [".png", ".tif", ".ppm"])
@pytest.mark.parametrize("grey", [True, False])
def test_sixteen_bit_values_are_kept(suffix, grey):
    values = noise(dtype=np.uint16, top=4096)
    values[0, 0], values[0, 1] = 29_500, 29_550
    if grey:
        values, suffix = values[..., :1].repeat(3, axis=2), suffix.replace("ppm", "pgm")
    pixels = decode(cv2.imencode(suffix, values[..., 0] if grey else values[..., ::-1])[1].tobytes())
    assert pixels.dtype == np.uint16
    assert np.array_equal(pixels, values)


def deep_tiff(values, orientation=1, planar=False):
    """Neither Pillow nor OpenCV writes 16-bit colour with these tags."""
    height, width = values.shape[:2]
    strips = [values[..., band].tobytes() for band in range(3)] if planar else [values.tobytes()]
    size, count = len(strips[0]), len(strips)
    arrays = struct.pack("<4H6I", 16, 16, 16, 0, 40, 40 + size, 40 + 2 * size, size, size, size)
    tags = [(256, 4, 1, width), (257, 4, 1, height), (258, 3, 3, 8), (259, 3, 1, 1), (262, 3, 1, 2)]
    tags += [(273, 4, count, 16 if planar else 40), (274, 3, 1, orientation), (277, 3, 1, 3)]
    tags += [(278, 4, 1, height), (279, 4, count, 28 if planar else size), (284, 3, 1, 1 + planar)]
    directory = struct.pack("<H", len(tags)) + b"".join(struct.pack("<HHII", *tag) for tag in tags)
    return b"II*\0" + struct.pack("<I", 40 + size * count) + arrays + b"".join(strips) + directory + bytes(4)


@pytest.mark.parametrize(("orientation", "quarter_turns"), [(3, 2), (6, -1), (8, 1)])
def test_sixteen_bit_colour_is_turned_once(orientation, quarter_turns):
    values = noise(dtype=np.uint16, top=65536)
    assert np.array_equal(decode(deep_tiff(values, orientation)), np.rot90(values, quarter_turns))


def test_sixteen_bit_transparency_stays_within_the_measured_range():
    values = np.dstack([noise(dtype=np.uint16, top=4096), np.full((24, 40), 65535, np.uint16)])
    values[0, 0, 3] = 0
    pixels = decode(cv2.imencode(".png", values)[1].tobytes())
    assert np.array_equal(pixels[1:], values[1:, :, 2::-1])
    assert (pixels[0, 0] == values[..., :3].max()).all()


@pytest.mark.parametrize(
    ("image", "kind", "expected"),
    [
        (Image.new("RGBA", (8, 8), (0, 0, 0, 0)), "PNG", (255, 255, 255)),
        (Image.new("RGBA", (8, 8), (0, 200, 0, 128)), "PNG", (127, 227, 127)),
        (Image.new("LA", (8, 8), (0, 0)), "PNG", (255, 255, 255)),
        (Image.new("L", (8, 8), 90), "JPEG", (90, 90, 90)),
        (Image.new("1", (8, 8), 1), "TIFF", (255, 255, 255)),
        (Image.new("CMYK", (8, 8), (255, 0, 255, 0)), "JPEG", (0, 255, 0)),
        (Image.new("RGB", (8, 8), (10, 200, 30)).quantize(), "GIF", (10, 200, 30)),
        (Image.new("RGB", (8, 8), (10, 200, 30)), "BMP", (10, 200, 30)),
    ],
)
def test_colours_are_those_a_viewer_shows(image, kind, expected):
    pixels = decode(encoded(image, kind) + b"trailing bytes")
    assert pixels.shape == (8, 8, 3)
    assert difference(pixels, expected) < 2


def test_a_colour_profile_is_applied_unless_damaged():
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    renamed = profile.replace("sRGB".encode("utf-16-be"), "Swap".encode("utf-16-be"))
    red_for_green = renamed.replace(b"rXYZ", b"????").replace(b"gXYZ", b"rXYZ").replace(b"????", b"gXYZ")
    red = Image.new("RGB", (8, 8), (255, 0, 0))
    assert difference(decode(encoded(red, "PNG", icc_profile=red_for_green)), (0, 255, 0)) < 2
    assert difference(decode(encoded(red, "PNG", icc_profile=b"damaged")), (255, 0, 0)) == 0


def png_claiming(width, height):
    content = encoded(Image.new("L", (1, 1)), "PNG")
    header = b"IHDR" + struct.pack(">II", width, height) + content[24:29]
    return content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:]


PHOTO = encoded(Image.fromarray(noise(200, 200)), "JPEG")
BAD_FILES = {
    "empty": [b""],
    "not an image": [b"<html>404</html>", b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 8 8\n"],
    "truncated": [
        PHOTO[:5000],
        PHOTO[:100],
        encoded(Image.fromarray(noise()), "PNG")[:1000],
        cv2.imencode(".png", noise(dtype=np.uint16))[1].tobytes()[:1000],
    ],
    "250 megapixels": [png_claiming(17_000, 17_000), png_claiming(90_000, 90_000)],
    "floating-point": [
        encoded(Image.new("F", (8, 8), 0.5), "TIFF"),
        cv2.imencode(".tif", noise(dtype=np.float32))[1].tobytes(),
    ],
    "outside 0–65535": [encoded(Image.new("I", (8, 8), value), "TIFF") for value in (-1, 70_000)],
    "separate planes": [deep_tiff(noise(dtype=np.uint16), planar=True)],
}


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("reason", BAD_FILES)
def test_bad_files_are_named_with_the_reason(tmp_path, reason):
    for content in BAD_FILES[reason]:
        (tmp_path / "leaf.jpg").write_bytes(content)
        with pytest.raises(UnreadableImage, match=r"leaf\.jpg cannot be read") as caught:
            decode(tmp_path / "leaf.jpg", 32)
        assert reason in pickle.loads(pickle.dumps(caught.value)).reason


def test_a_missing_file_is_unreadable(tmp_path):
    with pytest.raises(UnreadableImage, match="missing"):
        upright_size(tmp_path / "gone.jpg")


@pytest.mark.parametrize(
    ("size", "at_least", "expected"),
    [((3200, 80), 384, 400), ((3200, 80), 401, 800), ((80, 3200), 384, 400), ((300, 200), 384, 300)],
)
def test_reduced_decoding_keeps_the_longer_side_long_enough(size, at_least, expected):
    assert max(decode(encoded(Image.new("RGB", size), "JPEG"), at_least).shape) == expected


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.parametrize(
    ("shape", "expected"), [((100, 400), (16, 64)), ((10, 5), (32, 16)), ((1, 5000), (1, 64))]
)
def test_fit_keeps_the_aspect_and_the_type(dtype, shape, expected):
    fitted = fit(noise(*shape, dtype), 32, 64)
    assert (fitted.shape, fitted.dtype) == ((*expected, 3), dtype)


def test_fit_averages_fine_stripes():
    stripes = np.zeros((300, 300, 3), np.uint8)
    stripes[:, ::2] = 255
    assert np.abs(fit(stripes, 20, 20) - 127.5).max() < 12


def test_threads_and_bytes_give_the_same_pixels(tmp_path):
    (tmp_path / "a.jpg").write_bytes(PHOTO)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda source: load_fitted(source, 48, 48), [PHOTO, tmp_path / "a.jpg"] * 8))
    assert all(np.array_equal(result, fit(decode(PHOTO), 48, 48)) for result in results)


def test_listing_skips_junk_and_follows_links_without_looping(tmp_path):
    kept = ["a/1.JPG", "a/a.jpg?w=3&h=2.jpg", "b/叶 é.png"]
    junk = ["a/._1.jpg", "a/.DS_Store", "a/Thumbs.db", "__MACOSX/a/1.jpg", "a/.ipynb_checkpoints/1.jpg"]
    out = ["out/split.csv", "out/problems.csv", "out/figures/curves.png"]
    root = tmp_path / "set"
    for name in [*kept, *junk, *out, "../elsewhere/2.jpg"]:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    (root / "c").symlink_to(tmp_path / "elsewhere")
    (root / "a/loop").symlink_to(root)
    (root / "b/up").symlink_to(tmp_path)
    assert list_files(root) == [*kept, "c/2.jpg"]


def test_real_files_match_an_independent_reading(real_data):
    for path in sorted((real_data / "formats/images").iterdir()):
        assert is_image_name(path.name)
        pixels = decode(path)
        assert pixels.shape == (*upright_size(path)[::-1], 3), path.name
        assert (pixels.dtype == np.uint16) == ("16bit" in path.name)
        assert pixels.std() > 5, path.name
        if path.suffix != ".HEIC" and "cmyk" not in path.name and not Image.open(path).has_transparency_data:
            expected = cv2.imread(str(path), cv2.IMREAD_COLOR | cv2.IMREAD_ANYDEPTH)[..., ::-1]
            assert difference(pixels, expected) < 3, path.name


def test_real_orientations_show_one_scene(real_data):
    first, *others = (
        load_fitted(real_data / f"formats/images/Portrait_{turn}.jpg", images.ANALYSIS_SIDE, 64)
        for turn in (1, 3, 6)
    )
    assert all(difference(first, other) < 3 for other in others)
