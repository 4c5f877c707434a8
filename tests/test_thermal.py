"""Reading thermal images, finding the canopy, and the `thermal` command."""

import io
import struct

import cv2
import numpy as np
import pytest
from PIL import Image
from scipy import stats
from toy import read_csv
from typer.testing import CliRunner

import cropsweep
from cropsweep.cli import app
from cropsweep.job import Canopy
from cropsweep.sensors.thermal import features, find_valley, separate
from cropsweep.storage import Location

GRID = np.random.default_rng(0).uniform(-5, 40, (6, 8)).round(2)


def text(grid=GRID, separator=",", decimal=".", first="", others="", end="\n"):
    rows = [separator.join(f"{value:.3f}".replace(".", decimal) for value in row) for row in grid]
    return "".join((others if number else first) + row + end for number, row in enumerate(rows))


def scene(canopy=31.0, background=23.0, size=80, seed=0):
    mask = np.hypot(*(np.mgrid[:size, :size] - size / 2)) < size / 4
    return np.where(mask, canopy, background) + np.random.default_rng(seed).normal(0, 0.6, mask.shape), mask


def save(path, celsius):
    path.parent.mkdir(parents=True, exist_ok=True)
    np.savetxt(path, celsius, "%.3f", ",")
    return path


def test_jpegs_agree_with_flir_tools(real_data):
    jpegs = sorted((real_data / "thermal/pairs").glob("*.jpg"))
    assert len(jpegs) == 9
    for jpeg in jpegs:
        export = jpeg.with_suffix(".csv")
        lines = export.read_text("utf-8-sig").replace(",", " ").splitlines()
        expected = np.loadtxt(lines)
        np.testing.assert_array_equal(cropsweep.read_thermal(export), expected)
        assert np.percentile(np.abs(cropsweep.read_thermal(jpeg) - expected), 99) < 0.35, jpeg.name


def test_the_plants_median_under_its_mask(real_data, tmp_path):
    plants = real_data / "thermal/plants"
    result = cropsweep.thermal(
        plants / "FLIR2600.csv", tmp_path / "t.csv", mask=plants / "thermal_img_mask.png", plots=0
    )
    assert (result.rows[0]["pixels"], result.rows[0]["median"]) == (115_440, 33.20922)


def test_real_plants_are_found_unaided(real_data, tmp_path):
    # Both are cooler than their background. The rosette's background has a dip of its own, at 23.8 °C.
    grasses, rosette = cropsweep.thermal(real_data / "thermal/plants", tmp_path / "t.csv", plots=0).rows
    assert grasses["canopy_side"] == rosette["canopy_side"] == "cooler"
    assert 33 < grasses["threshold"] < 34 and 22.8 < rosette["threshold"] < 23.3


def test_our_decoding_equals_flyrs_in_either_byte_order(real_data, tmp_path):
    import flyr
    from flyr.records import extract_flir_app1, parse_flir_records
    from flyr.thermal import parse_raw_data

    jpeg = real_data / "thermal/pairs/Linear_load.jpg"
    expected = flyr.unpack(str(jpeg)).celsius
    np.testing.assert_allclose(cropsweep.read_thermal(jpeg), expected)

    # The same image as an older camera writes it: every record big-endian.
    stream = extract_flir_app1(io.BytesIO(jpeg.read_bytes()))
    places = parse_flir_records(stream)
    width, height, raw = parse_raw_data(stream, places[1])
    _, _, offset, length = places[32]
    camera = np.frombuffer(stream.getvalue(), "<u4", length // 4, offset).astype(">u4").tobytes()
    camera, frame = (
        b"\0\2" + camera[2:],
        struct.pack(">3H26x", 2, width, height) + raw.astype(">u2").tobytes(),
    )
    header = struct.pack(">4s16x3I32x", b"FFF\0", 100, 64, 4)
    header += struct.pack(">H10x2I12x", 1, 192, len(frame)) + struct.pack(
        ">H10x2I12x", 32, 192 + len(frame), len(camera)
    )
    body = b"FLIR\0\1\0\0" + header + bytes(64) + frame + camera
    old = tmp_path / "old.jpg"
    old.write_bytes(b"\xff\xd8\xff\xe1" + struct.pack(">H", len(body) + 2) + body)
    with pytest.raises(ValueError):
        flyr.unpack(str(old))
    np.testing.assert_allclose(cropsweep.read_thermal(old), expected)

    old.write_bytes(jpeg.read_bytes()[:20_000])
    with pytest.raises(cropsweep.InputError, match=r"old\.jpg .*CSV"):
        cropsweep.read_thermal(old)


@pytest.mark.parametrize(
    "content",
    [
        text(separator="\t").encode(),
        text(end="\r\n").encode("utf-8-sig"),
        ("File:,C:\\IR_0001.jpg\nEmissivity:,0.95\n\n" + text(first="Frame 1,", others=",")).encode(),
        ("Frame 1\n" + text(separator=" ")).encode(),
        text(separator=";", decimal=",", end=";\n").encode(),
        ("Temperatur (°C);\n" + text(separator=";", decimal=",", first="Frame 1;", others=";")).encode(
            "cp1252"
        ),
        ("Temperature (°F)\n" + text(GRID * 1.8 + 32)).encode(),
        ("Temperature (°F)\n" + text(GRID * 1.8 + 32)).encode("cp1252"),
        ("Units = K\n" + text(GRID + 273.15)).encode(),
        text(separator='","', decimal=",", first='"', others='"', end='"\n').encode(),
        (",0,1,2,3,4,5,6,7\n" + "".join(f"{n},{row}\n" for n, row in enumerate(text().split()))).encode(),
        (",,,,,,,\n" + text() + ",,,,,,,\n").encode(),
        ("Temp_F\n" + text(GRID * 1.8 + 32)).encode(),
        ("Temperature/K\n" + text(GRID + 273.15)).encode(),
        ("File:,C:\\Users\\Kelvin\\a.jpg\n" + text()).encode(),
        ("File:,D:\\temp\\F-12.jpg\n" + text()).encode(),
        ("File:,heat_40°C.jpg,Unit:,°F\n" + text(GRID * 1.8 + 32)).encode(),
    ],
)
def test_exports_give_the_same_temperatures(tmp_path, content):
    (tmp_path / "a.csv").write_bytes(content)
    np.testing.assert_allclose(cropsweep.read_thermal(tmp_path / "a.csv"), GRID, atol=1e-3)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "no rows of numbers"),
        (text(decimal=",").encode(), "whole numbers"),
        (text().encode()[:-20], "line 6 has"),
        (("#" + text()).encode(), "line 1 holds"),
        ((text() + "mean,20\n").encode(), "line 7 holds 'mean'"),
        ((text(first="Frame 1,", others=",") + text(first="Frame 2,", others=",")).encode(), "second frame"),
        (text(GRID + 273.15).encode(), "not °C"),
        (text(GRID / 4 + 80).encode(), "not °C"),
        (("Air: 295 kelvin\n" + text()).encode(), "not K.*header"),
        (
            ("x,y,temp\n" + "".join(f"{n % 8},{n // 8},{v}\n" for n, v in enumerate(GRID.flat))).encode(),
            "a list",
        ),
        (text().encode("utf-16"), "not UTF-8"),
        (cv2.imencode(".jpg", np.zeros((8, 8, 3), np.uint8))[1].tobytes(), "no FLIR radiometric data"),
        (cv2.imencode(".tif", np.zeros((8, 8), np.uint16))[1].tobytes(), "no known scale"),
    ],
)
def test_what_is_not_temperatures_is_refused_by_name(tmp_path, content, cause):
    (tmp_path / "plant7.csv").write_bytes(content)
    with pytest.raises(cropsweep.InputError, match=f"plant7.csv .*{cause}"):
        cropsweep.read_thermal(tmp_path / "plant7.csv")


def test_a_float_tiff_keeps_its_gaps(tmp_path):
    values = (GRID + 273.15).astype(np.float32)
    values[0, 0] = -9999
    Image.fromarray(values).save(tmp_path / "a.tif")
    expected = np.where(values > 0, GRID, np.nan)
    np.testing.assert_allclose(cropsweep.read_thermal(tmp_path / "a.tif", "K"), expected, atol=1e-3)


def test_a_tiff_of_several_frames_is_refused_but_overviews_and_previews_are_not(tmp_path):
    frame, file = Image.fromarray(GRID.astype(np.float32)), tmp_path / "a.tif"
    overview = frame.reduce(2)
    overview.encoderinfo = {"tiffinfo": {254: 1}}
    for big in (False, True):
        frame.save(file, save_all=True, append_images=[overview, Image.new("RGB", (8, 6))], big_tiff=big)
        np.testing.assert_allclose(cropsweep.read_thermal(file), GRID, atol=1e-5)
        frame.save(file, save_all=True, append_images=[overview, frame.copy()], big_tiff=big)
        with pytest.raises(cropsweep.InputError, match=r"a\.tif is a TIFF of several pages"):
            cropsweep.read_thermal(file)


def test_a_given_unit_is_only_for_files_that_state_none(tmp_path):
    (tmp_path / "a.csv").write_bytes(("Unit: ℃\n" + text()).encode())
    np.testing.assert_allclose(cropsweep.read_thermal(tmp_path / "a.csv", "F"), GRID)
    with pytest.raises(cropsweep.InputError, match="not K"):
        cropsweep.read_thermal(save(tmp_path / "b.csv", GRID), "K")


def test_hundredths_of_a_kelvin(tmp_path):
    counts = ((GRID + 273.15) * 100).round().astype(np.uint16)
    Image.fromarray(counts).save(tmp_path / "a.TIF")
    np.savetxt(tmp_path / "a.csv", counts, "%d", ",")
    for name in ("a.TIF", "a.csv"):
        np.testing.assert_allclose(cropsweep.read_thermal(tmp_path / name, "cK"), GRID, atol=1e-6)


@pytest.mark.parametrize("gap", ["", "NA", "NaN"])
def test_a_missing_cell_changes_no_other(tmp_path, gap):
    content = text(first="Frame 1,", others=",", end=",\n").replace(f"{GRID[2, 3]:.3f}", gap)
    (tmp_path / "a.csv").write_text(content)
    expected = np.where(GRID[2, 3] == GRID, np.nan, GRID)
    np.testing.assert_allclose(cropsweep.read_thermal(tmp_path / "a.csv"), expected)


def test_a_maps_border_is_neither_background_nor_edge(tmp_path):
    celsius, mask = scene(24, 38)
    Image.fromarray(np.pad(celsius, 9).astype(np.float32)).save(tmp_path / "a.tif", tiffinfo={42113: "0"})
    found = separate(cropsweep.read_thermal(tmp_path / "a.tif"), "a", Canopy())
    np.testing.assert_array_equal(found.mask, np.pad(mask, 9))


def test_transparent_masks_beside_the_thermal_files(tmp_path):
    celsius, mask = scene()
    save(tmp_path / "a.TXT", celsius)
    Image.new("RGB", (80, 80), "red").save(tmp_path / "a.png")  # the camera's rendering
    Image.fromarray(np.repeat(mask[..., None], 4, 2) * np.uint8(255)).save(tmp_path / "a.TXT_mask.png")
    [row] = cropsweep.thermal(tmp_path, tmp_path / "t.csv", mask=tmp_path, plots=0).rows
    assert row["pixels"] == mask.sum()


@pytest.mark.parametrize(("canopy", "background"), [(31, 23), (24, 38), (27, 24)])
@pytest.mark.parametrize("decimals", [1, 3])
def test_the_valley_finds_a_warmer_or_a_cooler_canopy(canopy, background, decimals):
    celsius, mask = scene(canopy, background)
    celsius[0, 0] = 300  # a dead pixel
    found = separate(celsius.round(decimals), "a", Canopy())
    assert (found.method, found.side) == ("valley", "warmer" if canopy > background else "cooler")
    assert np.mean(found.mask == mask) > 0.99


def test_one_peak_has_no_valley_whatever_its_noise_or_rounding():
    for seed in range(60):
        random = np.random.default_rng(seed)
        values = 25 + random.gamma(random.uniform(2, 30), 0.2, random.choice([2000, 19_200, 300_000]))
        assert find_valley(values.round(seed % 3 + 1)) is None
    assert find_valley(np.full(100, 20.0)) is None


def test_features_equal_their_definitions():
    canopy = np.random.default_rng(0).normal(28, 3, 5000).round(1)
    found = features(canopy, Canopy().bins, 35)
    spread = canopy.mean() - canopy.min()
    shares = np.histogram(canopy, np.array([20, 23, 26, 29, 32, 35]) - 0.01)[0] / 5000
    expected = [
        *(canopy.max(), canopy.min(), canopy.mean(), canopy.std()),
        *(spread / np.ptp(canopy), spread / (np.quantile(canopy, 0.95) - canopy.min())),
        *(stats.variation(canopy), canopy.mean() - 35),
        stats.entropy(np.unique(canopy, return_counts=True)[1], base=2),
        *shares,
    ]
    assert len(found) == 14
    np.testing.assert_allclose(list(found.values()), expected)


def test_the_command_measures_a_folder_flags_doubts_and_can_be_run_again(tmp_path):
    save(tmp_path / "day1/=a.csv", scene()[0])
    save(tmp_path / "day2/flat.csv", scene(25, 25)[0])
    (tmp_path / "day1/._a.csv").write_bytes(b"\0")
    Image.new("RGB", (8, 8)).save(tmp_path / "day1/photo.jpg")
    command = [
        "thermal",
        str(tmp_path),
        "--out",
        str(tmp_path / "t.csv"),
        "--bins",
        "20,30,40",
        "--air-temperature",
        "35",
    ]
    for plots in "10":
        done = CliRunner().invoke(app, [*command, "--plots", plots], catch_exceptions=False)
        assert done.output.count("Left out") == 1 and "photo.jpg holds colours" in done.output
        assert "one peak, so every pixel counts as canopy, in day2/flat.csv" in done.output
    plant, flat = read_csv(tmp_path / "t.csv")
    assert (plant["method"], flat["method"], flat["pixels"]) == ("valley", "one peak", "6400")
    assert float(plant["air_difference"]) == pytest.approx(-4, abs=0.1) and float(plant["share_30_40"]) > 0.9
    np.testing.assert_array_equal(
        np.array(Image.open(tmp_path / "t_plots/day1/=a.csv_mask.png")) > 0, scene()[1]
    )

    # Its masks, perhaps corrected, can be given back.
    again = cropsweep.thermal(
        tmp_path / "day1/=a.csv", tmp_path / "u.csv", mask=tmp_path / "t_plots/day1", plots=0
    )
    assert (again.rows[0]["method"], again.rows[0]["mean"]) == ("mask", float(plant["mean"]))


def test_a_threshold_overrides_the_valley(tmp_path):
    celsius = scene()[0].round(3)
    result = cropsweep.thermal(
        save(tmp_path / "a.csv", celsius), tmp_path / "t.csv", threshold=23, side="cooler", plots=0
    )
    assert result.rows[0]["pixels"] == (celsius <= 23).sum()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"out": "a.csv"}, "not an earlier output"),
        ({"threshold": 90, "side": "warmer"}, "has no canopy"),
        ({"bins": "30,20"}, "rising edges"),
        ({"air_temperature": 98}, "Give °C"),
        ({"mask": "small.png"}, "is 8×8 pixels"),
    ],
)
def test_mistakes_are_refused_and_nothing_is_written(tmp_path, monkeypatch, options, message):
    monkeypatch.chdir(tmp_path)
    before = save(tmp_path / "a.csv", scene()[0]).read_bytes()
    Image.new("L", (8, 8), 255).save("small.png")
    with pytest.raises(cropsweep.InputError, match=message):
        cropsweep.thermal("a.csv", **options, plots=0)
    assert len(list(tmp_path.iterdir())) == 2 and (tmp_path / "a.csv").read_bytes() == before


def test_files_and_table_on_s3(s3_bucket):
    Location(f"{s3_bucket}/flir/a.csv").write_bytes(text(scene()[0]).encode())
    result = cropsweep.thermal(f"{s3_bucket}/flir", f"{s3_bucket}/t.csv", plots=0)
    assert result.rows[0]["mean"] == pytest.approx(31, abs=0.1)
    assert result.table.read_bytes().startswith(b"image,method")
