import csv

import numpy as np
import pytest
from PIL import Image

from cropsweep import fluorescence
from cropsweep.errors import InputError
from cropsweep.sensors.fluorescence import false_colour, fv_fm


def plant(value):
    """An Fv/Fm map of an oblong plant, 20 by 40 pixels, away from the centre."""
    values = np.zeros((60, 80), np.float32)
    values[10:30, 5:45] = value
    return values


def save(path, array):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(array).save(path)


def save_frames(f0_path, fm_path, values, offset=0):
    fm = (values != 0) * 10_000
    save(f0_path, np.rint(fm * (1 - values) + offset).astype(np.uint16))
    save(fm_path, (fm + offset).astype(np.uint16))


@pytest.fixture
def frames(tmp_path):
    return tmp_path / "frames"


@pytest.fixture
def add(frames):
    return lambda name, values, offset=0: save_frames(
        frames / f"{name}_F0.png", frames / f"{name}_Fm.png", values, offset
    )


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out/plants.csv"


def medians(result):
    return {row.plant: row.median for row in result.plants}


def test_the_real_plant(real_data, out):
    folder = real_data / "fluorescence"
    result = fluorescence(folder, out)
    assert medians(result) == {"FLUO_TV": 0.71}
    assert result.plants[0].pixels == 25_302
    assert "not subtracted" in result.notes[0]
    assert medians(fluorescence(folder, out, subtract_dark=True)) == {"FLUO_TV": 0.7186}

    unmasked = fluorescence([folder / "FLUO_TV_min.png", folder / "FLUO_TV_max.png"], out)
    assert unmasked.plants[0].median == pytest.approx(0.71, abs=0.005)
    # Specks around the pot would stretch the crop and leave the plant tiny.
    assert np.array(Image.open((unmasked.images / "FLUO_TV.png").path)).any(2).mean() > 0.15


def test_unsigned_frames_do_not_wrap_and_no_signal_is_not_a_number():
    values = fv_fm(np.array([200, 150, 5], np.uint16), np.array([1000, 100, 0], np.uint16))
    np.testing.assert_allclose(values, [0.8, -0.5, np.nan])


def test_table_grades_and_images(add, frames, out):
    for name, value in {"a_drought": 0.4, "b_drought": 0.7, "b_ck": 0.8, "=c": 0.69}.items():
        add(name, plant(value))
    fluorescence(frames, out, grades="R=0.7, S=0", control="_ck", size=44)

    with out.open() as table:
        rows = {row["plant"]: row for row in csv.DictReader(table)}
    grades = {name: row["grade"] for name, row in rows.items()}
    assert grades == {"'=c": "S", "a_drought": "S", "b_ck": "control", "b_drought": "R"}
    for name, value in (("a_drought", 0.4), ("b_ck", 0.8)):
        image = np.array(Image.open(out.parent / rows[name]["image"]))
        shown = image.any(2)
        assert (shown.any(0).sum(), shown.any(1).sum(), image.shape) == (40, 20, (44, 44, 3))
        assert (image[shown] == false_colour(np.array([[value]]), (0, 0.9))[0, 0]).all()


def test_resizing_keeps_background_out_of_the_edge(add, frames, out):
    add("a", plant(0.8))
    image = np.array(Image.open((fluorescence(frames, out, size=17).images / "a.png").path))
    assert len(np.unique(image.reshape(-1, 3), axis=0)) == 2


@pytest.mark.parametrize(
    "names",
    [
        ("{}_F0.png", "{}_Fm.png"),
        ("Fo-{}.tif", "FM-{}.tif"),
        ("{}/min.png", "{}/max.png"),
        ("F0/{}.png", "Fm/{}.png"),
        ("F0/{}_F0.png", "Fm/{}_Fm.png"),
    ],
)
def test_frames_pair_by_name(names, frames, out):
    expected = {"绿豆 1": 0.5, "maximilian.2": 0.75}
    for name, value in expected.items():
        save_frames(*(frames / pattern.format(name) for pattern in names), plant(value))
    (frames / "._junk_F0.png").write_bytes(b"junk")
    (frames / "notes.txt").write_text("watered on Monday")
    result = fluorescence(frames, out)
    assert medians(result) == expected
    assert result.notes == ["Not used, as the name tells no kind of frame: notes.txt."]


def test_one_dark_frame_serves_its_folder_unless_a_plant_has_its_own(add, frames, out):
    add("a", plant(0.8), offset=1000)
    add("b", plant(0.6), offset=500)
    with pytest.raises(InputError, match="cannot be subtracted for a and b"):
        fluorescence(frames, out, subtract_dark=True)
    save(frames / "dark.png", np.full((60, 80), 1000, np.uint16))
    save(frames / "b_dark.png", np.full((60, 80), 500, np.uint16))
    assert medians(fluorescence(frames, out, subtract_dark=True)) == {"a": 0.8, "b": 0.6}
    assert medians(fluorescence(frames, out))["a"] == round(8000 / 11_000, 4)


def test_mask_and_interval_choose_the_pixels(add, frames, out):
    values = plant(0.8)
    values[10:30, 5:15] = 0.2
    add("a", values)
    add("dead", plant(0.05))
    result = fluorescence(frames, out, interval=(0.3, 0.9))
    assert [(row.mean, row.pixels, row.kept_share) for row in result.plants] == [(0.8, 600, 0.75)]
    assert "dead is left out" in result.notes[0]
    save(frames / "a_mask.png", values == np.float32(0.2))
    assert medians(fluorescence(frames, out))["a"] == 0.2


def test_ready_made_maps(frames, out):
    save(frames / "a.tif", plant(0.5))
    np.save(frames / "b.npy", np.where(plant(1), 0.6, np.nan))
    (frames / "c.csv").write_text("0;0,7\n;0,7\n")
    assert medians(fluorescence(frames, out)) == {"a": 0.5, "b": 0.6, "c": 0.7}
    save(frames / "d_FvFm.png", plant(80).astype(np.uint8))
    with pytest.raises(InputError, match="map-unit"):
        fluorescence(frames / "d_FvFm.png", out)
    assert medians(fluorescence(frames / "d_FvFm.png", out, map_unit=100)) == {"d": 0.8}


def test_a_tiff_of_several_frames_is_refused(tmp_path, out):
    first, second = (Image.fromarray(plant(value)) for value in (0.5, 0.7))
    first.save(tmp_path / "a.tif", save_all=True, append_images=[second])
    with pytest.raises(InputError, match="several pages"):
        fluorescence(tmp_path / "a.tif", out)


def test_plants_in_a_tray_are_numbered_in_reading_order(add, frames, out):
    tray = np.zeros((100, 100))
    tray[12:32, 10:30], tray[8:28, 60:80], tray[60:80, 10:30] = 0.5, 0.6, 0.7
    tray[60:80, 18:21] = 0  # a stem too thin to show
    add("tray", tray)
    assert medians(fluorescence(frames, out, plant_gap=5)) == {"tray_1": 0.5, "tray_2": 0.6, "tray_3": 0.7}


def test_saturation_and_ungraded_plants_are_noted(frames, out):
    save(frames / "a_F0.png", plant(51).astype(np.uint8))
    save(frames / "a_Fm.png", plant(255).astype(np.uint8))
    saturated, ungraded = fluorescence(frames, out, grades={"R": 0.85}).notes
    assert "saturated on 100%" in saturated
    assert "not graded: a" in ungraded


def test_only_its_own_output_is_replaced(frames):
    save(frames / "a.tif", plant(0.5))
    first = fluorescence(frames, frames / "plants.csv")
    assert fluorescence(frames, frames / "plants.csv") == first

    grid = frames / "b.csv"
    grid.write_text("0.5,0.5\n0.5,0.5\n")
    with pytest.raises(InputError, match="not an earlier output"):
        fluorescence(grid, grid)
    assert grid.read_text() == "0.5,0.5\n0.5,0.5\n"
    assert not (frames / "b_images").exists()


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda folder: (folder / "a_Fm.png").unlink(), "a_F0.png has no Fm frame"),
        (lambda folder: (folder / "a_Fm.png").write_bytes(b""), "a_Fm.png cannot be read"),
        (lambda folder: save(folder / "a_mask.png", np.ones((9, 8), np.uint8)), "a_mask.png is 8×9 pixels"),
        (
            lambda folder: save(folder / "b_mask.png", np.ones((9, 8), np.uint8)),
            "b_mask.png matches no plant",
        ),
        (lambda folder: save(folder / "a_max.png", np.ones((9, 8), np.uint8)), "both one plant's Fm"),
        (lambda folder: save(folder / "a_Fm.png", false_colour(plant(0.5), (0, 1))), "colour picture"),
        (lambda folder: save_frames(folder / "a_Fm.png", folder / "a_F0.png", plant(0.5)), "swapped"),
    ],
)
def test_bad_frames_are_named(damage, message, add, frames, out):
    add("a", plant(0.5))
    damage(frames)
    with pytest.raises(InputError, match=message):
        fluorescence(frames, out)
    assert not out.parent.exists()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"grades": "S:0"}, "cannot be read"),
        ({"grades": "S=0,S=0.5"}, "repeat a name"),
        ({"grades": {"S": 0, "R": 70}}, "outside 0 to 1"),
        ({"interval": (0.9, 0.1)}, "interval cannot be"),
        ({"control": "("}, "not a regular expression"),
        ({}, "missing or holds no frames"),
    ],
)
def test_bad_settings_are_refused(settings, message, frames, out):
    with pytest.raises(InputError, match=message):
        fluorescence(frames, out, **settings)
