import time
from pathlib import Path

import numpy as np
import pytest

from cropsweep.datasets.groups import declared_groups, roboflow_sources
from cropsweep.datasets.links import merge
from cropsweep.datasets.samples import Sample, Shape
from cropsweep.datasets.split import Splitter
from cropsweep.datasets.split_rule import split_rule
from cropsweep.errors import InputError
from cropsweep.job import Data


def samples_of(labels, parts=None, **columns):
    return [
        Sample(
            f"{row}.jpg",
            Path(),
            str(label),
            parts[row] if parts is not None else None,
            {name: str(values[row]) for name, values in columns.items()},
        )
        for row, label in enumerate(labels)
    ]


def splitter_of(samples, groups=None, folds=1, split=None):
    classes = sorted({s.label for s in samples if s.label} | {o.label for s in samples for o in s.shapes})
    rule = split_rule(samples, Data(source=".", split=split), folds)
    return Splitter(rule, samples, classes, np.arange(len(samples)) if groups is None else np.array(groups))


def random_dataset(seed):
    """Groups of very unequal sizes. On odd seeds, a group mixes classes."""
    random = np.random.default_rng(seed)
    count, classes = random.integers(24, 90), random.integers(2, 5)
    groups = random.permutation(np.repeat(np.arange(count), random.geometric(0.2, count)))
    labels = random.integers(classes, size=len(groups)) if seed % 2 else groups % classes
    return random, labels, groups


def assert_apart(split, groups):
    train, val, test = (set(groups[rows]) for rows in split.parts().values())
    assert train and val and test
    assert not (train & val or train & test or val & test)


@pytest.mark.parametrize("seed", range(12))
def test_a_drawn_split_uses_every_row_and_divides_no_group(seed):
    _, labels, groups = random_dataset(seed)
    split = splitter_of(samples_of(labels), groups).split(0, "remove")
    assert_apart(split, groups)
    assert sorted(np.concatenate([*split.parts().values()])) == list(range(len(labels)))
    assert all(set(labels[rows]) == set(labels) for rows in split.parts().values())
    assert len(split.train) / len(labels) == pytest.approx(0.8, abs=0.06)


@pytest.mark.parametrize("seed", range(8))
def test_folds_test_each_row_once(seed):
    random, labels, groups = random_dataset(seed)
    folds = int(random.integers(2, 6))
    splitter = splitter_of(samples_of(labels), groups, folds)
    splits = [splitter.split(fold, "remove") for fold in range(folds)]
    assert sorted(np.concatenate([split.test for split in splits])) == list(range(len(labels)))
    for split in splits:
        assert_apart(split, groups)
        assert sum(map(len, split.parts().values())) == len(labels)
        assert all(set(labels[rows]) == set(labels) for rows in split.parts().values())


@pytest.mark.parametrize("seed", range(12))
def test_a_leaky_given_split_keeps_its_test_rows_and_loses_only_leaks(seed):
    random, labels, groups = random_dataset(seed)
    held_out = [["val", "test"], ["val"], ["test"]][seed % 3]
    parts = np.where(random.random(len(labels)) < 0.05, random.choice(held_out, len(labels)), "train")
    splitter = splitter_of(samples_of(labels, parts.tolist()), groups)
    removed, kept = splitter.split(0, "remove"), splitter.split(0, "keep")
    assert_apart(removed, groups)
    assert np.array_equal(removed.test, kept.test)
    for part in held_out:
        assert np.array_equal(kept.parts()[part], np.flatnonzero(parts == part))
    assert sum(map(len, kept.parts().values())) == len(labels)
    excluded = np.flatnonzero(np.array(removed.part_names(len(labels))) == "excluded")
    assert np.array_equal(excluded, np.union1d(*splitter.leaked()))
    assert set(groups[excluded]) <= set(groups[np.union1d(removed.val, removed.test)])


def test_single_images_are_stratified_exactly():
    labels = np.repeat([0, 1, 2], [200, 50, 10])
    split = splitter_of(samples_of(labels)).split(0, "remove")
    counts = [np.bincount(labels[rows]).tolist() for rows in split.parts().values()]
    assert counts == [[160, 40, 8], [20, 5, 1], [20, 5, 1]]


def test_large_groups_reach_the_test_part_too():
    groups = np.repeat(np.arange(400), [10] * 100 + [1] * 300)
    split = splitter_of(samples_of(groups % 2), groups).split(0, "remove")
    assert len(set(groups[split.test]) & set(range(100))) == 10


def test_renaming_classes_changes_nothing():
    _, labels, groups = random_dataset(3)
    first, second = (
        splitter_of(samples_of(names), groups).split(0, "remove") for names in (labels, 9 - labels)
    )
    assert first.part_names(len(labels)) == second.part_names(len(labels))


@pytest.mark.parametrize("folds", [1, 3])
def test_three_plots_per_class_put_every_class_in_every_part(folds):
    groups = np.repeat(np.arange(12), [30, 28, 5, 9, 9, 9, 100, 2, 40, 1, 1, 1])
    labels = groups // 3
    splitter = splitter_of(samples_of(labels), groups, folds)
    for fold in range(folds):
        assert all(
            set(labels[rows]) == {0, 1, 2, 3} for rows in splitter.split(fold, "remove").parts().values()
        )


@pytest.mark.parametrize("shares", [None, [0.1, 0.2, 0.7]])
def test_scarce_classes_go_to_training_then_to_testing(shares):
    labels = np.array([0] * 30 + [1] * 2 + [2])
    split = splitter_of(samples_of(labels), split=shares).split(0, "remove")
    assert [set(labels[rows]) for rows in split.parts().values()] == [{0, 1, 2}, {0}, {0, 1}]


def test_too_few_groups_are_explained():
    with pytest.raises(InputError, match=r"too few groups.*form 2 groups"):
        splitter_of(samples_of([0, 0, 1, 1]), [0, 0, 1, 1]).split(0, "remove")
    with pytest.raises(InputError, match="while training keeps every class"):
        splitter_of(samples_of([0, 0, 1, 1, 2, 2]), [0, 0, 1, 1, 2, 2]).split(0, "remove")
    with pytest.raises(InputError, match="too few groups to make 5 folds"):
        splitter_of(samples_of([0, 1, 0, 1]), folds=5)
    splitter = splitter_of(samples_of(["a"] * 10 + ["b"] * 10 + ["rare"]), folds=2)
    with pytest.raises(InputError, match=r"'rare' has no training images in fold.*only 1 group"):
        [splitter.split(fold, "remove") for fold in range(2)]


def test_images_with_shapes_are_stratified_by_every_class_they_show():
    shown = [["spot"]] * 60 + [["spot", "mite"]] * 3 + [[]] * 20
    samples = [
        Sample(f"{row}.jpg", Path(), shapes=[Shape(label, (0, 0, 1, 1)) for label in labels])
        for row, labels in enumerate(shown)
    ]
    split = splitter_of(samples).split(0, "remove")
    for rows in (split.val, split.test):
        assert [sum(shown[row] == kind for row in rows) for kind in (["spot", "mite"], [])] == [1, 2]


def test_ratios_and_folds_override_the_sources_split():
    samples = samples_of([0, 1] * 20, ["train"] * 36 + ["val"] * 2 + ["test"] * 2)
    assert splitter_of(samples).split(0, "remove").test.tolist() == [38, 39]
    by_ratio = splitter_of(samples, split=[0.5, 0.2, 0.3])
    assert [len(rows) for rows in by_ratio.split(0, "remove").parts().values()] == [20, 8, 12]
    assert "in place of the source's own" in by_ratio.rule.method
    assert len(splitter_of(samples, folds=4).split(0, "remove").test) == 10


def test_split_by_column():
    samples = samples_of([0, 1] * 4, Stage=["Train"] * 4 + ["valid"] * 2 + ["TEST"] * 2, site="AAAABBBB")
    split = splitter_of(samples, split="stage").split(0, "remove")
    assert (split.val.tolist(), split.test.tolist()) == ([4, 5], [6, 7])
    with pytest.raises(InputError, match=r"'site' holds 'A' for 0\.jpg"):
        splitter_of(samples, split="site")
    with pytest.raises(InputError, match=r"data\.split.*Did you mean 'Stage'"):
        splitter_of(samples, split="Stagee")
    with pytest.raises(InputError, match=r"repeat\.folds"):
        splitter_of(samples, split="stage", folds=2)


def test_split_by_held_out_value():
    samples = samples_of([0, 1] * 15, site=["North"] * 20 + ["South"] * 10, year=[2020] * 26 + [2021] * 4)
    split = splitter_of(samples, split={"test": {"site": "South"}}).split(0, "remove")
    assert (split.test.tolist(), len(split.val)) == (list(range(20, 30)), 2)
    split = splitter_of(samples, split={"val": {"site": "South"}, "test": {"year": 2021}}).split(0, "remove")
    assert (split.val.tolist(), split.test.tolist()) == (list(range(20, 26)), list(range(26, 30)))
    with pytest.raises(InputError, match=r"no image has 'Suoth'.*Did you mean 'South'"):
        splitter_of(samples, split={"test": {"site": "Suoth"}})
    with pytest.raises(InputError, match="matches no image"):
        splitter_of(samples, split={"test": {"site": "North", "year": 2021}})
    with pytest.raises(InputError, match="none for training"):
        splitter_of(samples, split={"test": {"site": ["North", "South"]}})


def test_validation_that_repeats_the_test_images_is_replaced():
    samples = samples_of([0, 1] * 12, ["train"] * 20 + ["val"] * 2 + ["test"] * 2)
    groups = np.array([*range(22), 20, 21])
    splitter = splitter_of(samples, groups)
    assert_apart(splitter.split(0, "remove"), groups)
    assert splitter.split(0, "keep").val.tolist() == [20, 21]


def test_a_class_lost_to_leak_removal_is_named():
    samples = samples_of("aaaaabab", ["train"] * 4 + ["val", "train", "test", "test"])
    splitter = splitter_of(samples, [0, 1, 2, 3, 4, 5, 6, 5])
    with pytest.raises(InputError, match="Every training image of the class 'b' is a copy"):
        splitter.split(0, "remove")
    assert 5 in splitter.split(0, "keep").train


def test_200_000_rows_split_in_seconds():
    random = np.random.default_rng(0)
    labels, groups = random.integers(40, size=200_000), random.integers(150_000, size=200_000)
    samples = samples_of(labels)
    started = time.process_time()
    split = splitter_of(samples, groups).split(0, "remove")
    assert time.process_time() - started < 15
    assert np.abs(np.bincount(labels[split.test]) - 0.1 * np.bincount(labels)).max() < 3


def test_links_merge_transitively():
    assert merge(6, [(4, 5), (1, 3), (3, 5)]).tolist() == [0, 1, 2, 1, 1, 1]


def test_groups_come_from_a_column_or_a_pattern():
    samples = [
        Sample("a/plot1_day2.jpg", Path(), metadata={"Plant ID": "7 "}),
        Sample("b/plot12_day2.jpg", Path(), metadata={"Plant ID": ""}),
    ]
    assert declared_groups(samples, "plant_id") == ["7", None]
    assert declared_groups(samples, r"plot\d+") == ["plot1", "plot12"]
    assert declared_groups(samples, r"(\w)/.*day(\d)") == ["a/2", "b/2"]
    with pytest.raises(InputError, match=r"fails to match 1 of 2 paths, such as b/plot12_day2\.jpg"):
        declared_groups(samples, r"plot(\d)_")
    with pytest.raises(InputError, match="Did you mean 'Plant ID'"):
        declared_groups(samples, "Plnat ID")
    with pytest.raises(InputError, match="valid regular expression"):
        declared_groups(samples, "plot(")


def test_roboflow_siblings_share_a_source_across_parts():
    names = ["train/x_jpg.rf.0a1b.jpg", "test/x_jpg.rf.ffe3.jpg", "test/y_jpg.rf.ffe4.jpg", "test/x.jpg"]
    first, second, other, plain = roboflow_sources([Sample(name, Path()) for name in names])
    assert first == second != other
    assert plain is None
