import csv
from collections import Counter
from pathlib import Path

import pytest

from cropsweep import demo
from cropsweep.demo import rice
from cropsweep.errors import InputError
from cropsweep.job_file import load_job
from cropsweep.models.registry import check_input, describe
from cropsweep.studies.variants import list_variants, variant_job


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("demo")


def variants(file, overrides=()):
    loaded = load_job(file, overrides)
    return {variant.name: variant_job(loaded.tree, variant, {}) for variant in list_variants(loaded.job)}


@pytest.mark.parametrize(
    ("name", "count"),
    [("mungbean", 1 + 9 + 9), ("rice", 1 + 6 + 5), ("grape", 1 + 4 + 3), ("coffee", 1 + 2 + 2)],
)
def test_every_variant_of_a_study_names_a_real_model(name, count):
    jobs = variants(demo.job_file(name))
    assert len([describe(job.model) for job in jobs.values()]) == count


def test_rice_baselines_transfer_or_not_as_in_the_paper():
    for name, job in variants(demo.job_file("rice")).items():
        transfers = not name.endswith("-scratch")
        assert describe(job.model).pretrained == bool(job.train.stages) == transfers


@pytest.mark.parametrize("name", demo.NAMES)
def test_a_demo_keeps_every_variant_and_needs_no_download(name, folder):
    file, overrides = demo.prepare(name, folder)
    jobs = variants(file, overrides)
    # The tomato demo has three shallower backbones, and so other names for them.
    assert [n.partition("backbone=")[0] for n in jobs] == [
        n.partition("backbone=")[0] for n in variants(file)
    ]
    for job in jobs.values():
        assert job.data.synthetic and "synthetic" in job.data.source and Path(job.data.source).exists()
        assert not describe(job.model).pretrained
        check_input(job.model, (job.train.image_size,) * 2)


def test_mungbean_images_cover_all_six_classes(folder):
    demo.prepare("mungbean", folder)
    with (folder / "synthetic-mungbean/plants.csv").open() as table:
        counts = Counter(row["grade"] for row in csv.DictReader(table))
    assert counts.keys() == {"HR", "R", "MR", "S", "HS", "control"}
    assert min(counts.values()) >= 30


def test_images_are_seeded_distinct_and_drawn_once(folder, tmp_path, monkeypatch):
    def contents(place):
        demo.prepare("rice", place)
        return [file.read_bytes() for file in sorted(place.glob("synthetic-rice/scans/*"))]

    first = contents(folder)
    assert first == contents(tmp_path)
    assert len(set(first)) == len(first) > 100
    monkeypatch.setattr(rice, "draw", None)
    assert first == contents(tmp_path)


def test_an_interrupted_drawing_leaves_nothing(tmp_path, monkeypatch):
    def draw(place):
        (place / "labels.csv").touch()
        raise KeyboardInterrupt

    monkeypatch.setattr(rice, "draw", draw)
    with pytest.raises(KeyboardInterrupt):
        demo.prepare("rice", tmp_path)
    assert list(tmp_path.iterdir()) == []


def test_an_unknown_demo_is_refused(tmp_path):
    with pytest.raises(InputError, match="Did you mean 'mungbean'"):
        demo.prepare("mung-bean", tmp_path)
