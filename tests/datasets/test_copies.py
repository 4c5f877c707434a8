import importlib.util
import mmap
import re
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cv2
import numpy as np
import pytest

from cropsweep.datasets.copies import CopyPair, describe, descriptors, find_copies
from cropsweep.datasets.copies.alignment import align
from cropsweep.datasets.copies.neighbours import CELL_SIZE, DescriptorIndex
from cropsweep.datasets.copies.signature import Signature

# The benchmark's generators, so that tests and published figures mean the same by "a copy".
_spec = importlib.util.spec_from_file_location(
    "copies_benchmark", Path(__file__).parents[2] / "benchmarks/copies.py"
)
bench = importlib.util.module_from_spec(_spec)
_spec.loader.exec_module(bench)


def photo(seed, width=320, height=240):
    """Smooth random texture at three scales."""
    random = np.random.default_rng(seed)
    layers = (random.normal(0, 25, (cells, cells * width // height, 3)) for cells in (6, 15, 36))
    texture = sum(cv2.resize(layer, (width, height), interpolation=cv2.INTER_CUBIC) for layer in layers)
    return (128 + texture).clip(0, 255).astype(np.uint8)


def pairs_in(*images):
    return [(pair.first, pair.second) for pair in find_copies([describe(image) for image in images])]


@pytest.mark.parametrize("kind", bench.EDITS)
def test_each_kind_of_copy_is_paired_with_its_original_only(kind):
    copy = bench.EDITS[kind](photo(1), np.random.default_rng(5))
    assert pairs_in(photo(0), photo(1), photo(2), copy) == [(1, 3)]


def test_detail_says_how_to_get_the_second_image_from_the_first():
    turn = cv2.getRotationMatrix2D((160, 120), 37, 0.8)
    copy = cv2.warpAffine(cv2.flip(photo(0), 1), turn, (320, 240))
    [pair] = find_copies([describe(photo(0)), describe(copy)])
    assert re.fullmatch(r"mirrored, rotated 37°, scaled ×0.80, \d+ matching points", pair.detail)


def test_two_crops_are_paired_without_their_original():
    assert pairs_in(photo(0)[:200, :260], photo(1), np.rot90(photo(0)[30:, 50:])) == [(0, 2)]


def test_padding_around_a_rotated_crop_is_not_held_against_it():
    rotated = cv2.warpAffine(photo(0)[40:200, 60:260], cv2.getRotationMatrix2D((100, 80), 40, 1), (200, 160))
    assert pairs_in(photo(0), rotated) == [(0, 1)]


def test_two_crowds_of_close_copies_of_one_photo_become_one_group():
    random = np.random.default_rng(0)
    views = photo(0), np.rot90(photo(0)[20:180, 30:250])
    noisy = [(view + random.normal(0, 2, view.shape)).clip(0, 255) for view in views for _ in range(15)]
    outcome = bench.measure((0, "noised", image.astype(np.uint8)) for image in noisy)
    assert len(set(outcome.groups)) == 1


@pytest.mark.parametrize("moving", [False, True])
def test_a_shared_ruler_merges_nothing_and_hides_no_copy(moving):
    random = np.random.default_rng(1)
    boards = (bench.with_props(photo(seed), random, moving) for seed in range(14))
    outcome = bench.measure(bench.with_copies(boards, random))
    assert (outcome.merged(), outcome.recall()) == (0, 1)


def test_a_close_up_of_the_ruler_does_not_join_the_photos_it_appears_in():
    random = np.random.default_rng(1)
    boards = [bench.with_props(photo(seed), random, moving=False) for seed in range(6)]
    images = [
        *bench.with_copies(boards, random, ["noised", "flipped"], each=8),
        (6, "ruler", boards[0][220:, 20:490]),
    ]
    outcome = bench.measure(images)
    assert (outcome.merged(), outcome.recall()) == (0, 1)


def test_small_seedlings_in_one_pot_stay_apart():
    pots = [bench.in_pot(photo(seed)) for seed in range(8)]
    assert pairs_in(*pots, pots[3][:, ::-1]) == [(3, 8)]


def test_a_copy_with_a_small_stamp_is_found():
    stamped = cv2.putText(photo(0), "12:05", (240, 225), cv2.FONT_HERSHEY_SIMPLEX, 0.7, (255, 255, 255), 2)
    assert pairs_in(photo(0), photo(1), stamped) == [(0, 2)]


def test_blobs_on_black_match_only_their_own_copies():
    random = np.random.default_rng(1)
    outcome = bench.measure(bench.with_copies((bench.blobs(random) for _ in range(40)), random, ["flipped"]))
    assert (outcome.merged(), outcome.recall()) == (0, 1)


@pytest.mark.parametrize("turns", range(4))
@pytest.mark.parametrize("mirrored", [False, True])
def test_an_image_without_keypoints_is_found_in_every_orientation(turns, mirrored):
    wedge = cv2.fillConvexPoly(
        np.zeros((90, 140, 3), np.uint8), np.array([[0, 0], [100, 0], [0, 50]]), (90, 200, 60)
    )
    copy = np.rot90(wedge[:, ::-1] if mirrored else wedge, turns)
    assert pairs_in(wedge, photo(0), copy) == pairs_in(copy, photo(0), wedge) == [(0, 2)]


def test_blank_images_match_only_the_same_pixels():
    blanks = [np.full((40, 40, 3), colour, np.uint8) for colour in (0, 255, (150, 0, 0), (0, 76, 0), 255)]
    assert find_copies([describe(image) for image in blanks]) == [CopyPair(1, 4, "same pixels")]


def test_tiny_and_thin_images_are_accepted_and_kept_apart():
    random = np.random.default_rng(0)
    shapes = [(1, 1), (1, 1), (1, 800), (800, 2), (8, 8), (8, 8), (16, 16), (16, 16)]
    images = [random.integers(256, size=(*shape, 3), dtype=np.uint8) for shape in shapes]
    assert pairs_in(*images, images[6][::-1]) == [(6, 8)]


def test_fewer_than_two_images_have_no_pairs():
    assert pairs_in() == pairs_in(photo(0)) == []


def test_results_are_the_same_from_threads_and_from_a_mapped_file(tmp_path):
    images = [image for _, _, image in bench.with_copies(map(photo, range(4)), np.random.default_rng(0))]
    signatures = [describe(image) for image in images]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(describe, images)) == signatures
    (tmp_path / "signatures").write_bytes(b"".join(signatures))
    with (tmp_path / "signatures").open("rb") as file:
        mapped = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
    ends = np.cumsum([len(each) for each in signatures])
    views = [mapped[end - len(each) : end] for end, each in zip(ends, signatures, strict=True)]
    pairs = find_copies(signatures)
    assert len(pairs) == 4
    assert find_copies(views) == pairs


def test_a_pair_aligns_alike_alone_and_among_pairs_with_more_or_no_keypoints():
    images = photo(0), photo(0)[60:130, 80:180], photo(0)[:, ::-1], np.zeros((40, 40, 3), np.uint8)
    whole, cropped, flipped, blank = (Signature.from_bytes(describe(image)) for image in images)
    pairs = [(whole, cropped), (blank, whole), (flipped, whole), (blank, blank), (cropped, flipped)]
    together = list(align(pairs))
    assert [bool(found) for found in together] == [True, False, True, False, True]
    for pair, found in zip(pairs, together, strict=True):
        [alone] = align([pair])
        np.testing.assert_equal(alone and vars(alone), found and vars(found))


def test_only_copies_of_new_images_are_sought_and_opencv_keeps_its_threads():
    threads = cv2.getNumThreads()
    signatures = [describe(image) for image in (photo(0), photo(1), photo(1)[::-1], photo(0)[:200])]
    assert [(pair.first, pair.second) for pair in find_copies(signatures, new=1)] == [(0, 3)]
    assert cv2.getNumThreads() == threads


def test_an_index_of_one_cell_agrees_with_trying_every_pair():
    vectors = descriptors.quantise(np.random.default_rng(0).normal(size=(500, descriptors.LENGTH)))
    groups, plain = np.arange(500) // 50, vectors.astype(int)
    mirrored = plain * np.where(np.arange(descriptors.LENGTH) < descriptors.EVEN, 1, -1)
    expected = np.maximum(plain @ plain.T, plain @ mirrored.T) * (groups[:, None] != groups)
    neighbours, similarities = DescriptorIndex(vectors).search(np.arange(500), groups, 5)
    assert np.array_equal(similarities, -np.sort(-expected)[:, :5])
    assert np.array_equal(similarities, np.take_along_axis(expected, neighbours, axis=1))


def test_an_index_of_many_cells_finds_mirrored_neighbours_outside_the_own_group():
    random = np.random.default_rng(0)
    vectors = random.normal(size=(65 * CELL_SIZE, descriptors.LENGTH))
    vectors[100:200] = vectors[:100] + random.normal(0, 0.1, (100, descriptors.LENGTH))
    vectors[100:200, descriptors.EVEN :] *= -1
    index = DescriptorIndex(descriptors.quantise(vectors))
    neighbours, _ = index.search(np.arange(100), np.arange(len(vectors)), 2)
    assert (neighbours[:, 0] == np.arange(100, 200)).mean() >= 0.95


@pytest.mark.parametrize("name", ["coffee-leaves", "apple-leaves"])
def test_synthetic_copies_of_look_alike_leaves(real_data, name):
    outcome = bench.measure(
        bench.with_copies(bench.photos(real_data / name, 45, 2), np.random.default_rng(2))
    )
    assert outcome.recall() >= 0.95
    assert outcome.merged() == 0


def test_strawberry_photos_that_cross_splits_are_caught_by_content(real_data):
    paths = sorted(real_data.glob("strawberry-boxes/*/images/*.jpg"))
    exports = Counter(path.name.split(".rf.")[0] for path in paths)
    repeated = [path for path in paths if exports[path.name.split(".rf.")[0]] > 1]
    outcome, caught, crossing = bench.strawberries(repeated)
    assert crossing == 119
    assert caught / crossing >= 0.98
    # Some source photos are shots of one scene, so a few groups fewer is right.
    assert len(set(outcome.groups)) > 0.85 * len(set(outcome.photos))
