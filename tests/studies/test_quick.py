"""Which trials are fine-tuned quickly. Nothing is trained or downloaded here."""

import pytest
import toy
import yaml

import cropsweep
from cropsweep import InputError
from cropsweep.job_file import load_job
from cropsweep.studies.manifest import resolved_job
from cropsweep.studies.plan import Planner


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return toy.class_folders(tmp_path_factory.mktemp("leaves"))


@pytest.fixture
def planned(source, tmp_path):
    def planned(*overrides, job=source):
        trials = cropsweep.plan(
            job, ["resources.gpus=0", *overrides], out=tmp_path / "out", quiet=True
        ).trials
        return {trial.variant: trial.settings for trial in trials}

    return planned


def test_it_is_the_default_and_leaves_named_sizes_alone(planned):
    train = planned("train={epochs: 7, batch_size: 4, image_size: 40}")["base"].train
    assert (train.quick, train.epochs, train.batch_size, train.image_size) == (True, 7, 4, (40, 40))
    assert (train.label_smoothing, planned("train.label_smoothing=0")["base"].train.label_smoothing) == (
        0.1,
        0,
    )


def test_a_short_schedule_blurs_no_image_unless_asked_to(planned):
    def moves(*named):
        augment = planned(*named)["base"].train.augment
        return augment.flip, augment.rotate, augment.shift, augment.zoom

    assert moves() == (0.5, 0, 0.05, 0)
    assert moves("train.augment.rotate=10") == (0.5, 10, 0.05, 0)
    assert moves("train.epochs=30") == moves("train.quick=false") == (0.5, 10, 0.05, 0.1)


@pytest.mark.parametrize(
    "named",
    [
        "train.quick=false",
        "train.lr=1e-3",
        "train.optimizer=adamw",
        "train.schedule=cosine",
        "train.stages=[{epochs: 2}]",
        "model.pretrained=false",
        "model=resnet18.tv_in1k",
    ],
)
def test_a_job_with_a_recipe_of_its_own_keeps_it(planned, named):
    train = planned(named)["base"].train
    assert (train.quick, train.lr) == (None, 1e-3)


VARIANTS = [
    "compare.small={model: mobilenetv3}",
    "compare.staged={train.stages: [{epochs: 2}]}",
    "ablate={model.pretrained: [false], train.lr: [1e-4], train.quick: [true, false]}",
]


def test_variants_leave_the_base_alone_and_change_only_what_they_name(planned):
    found = planned(*VARIANTS)
    assert found["base"].name == planned()["base"].name == found["train.quick=true"].name
    assert [name for name in found if found[name].train.quick] == [
        "base",
        "train.lr=0.0001",
        "train.quick=true",
    ]


def test_variants_of_a_quick_base_average_over_a_flip_if_they_are_trained_with_flips(planned):
    found = planned(*VARIANTS[:2], "ablate={train.augment: [false], train.flip_average: [false]}")
    assert [name for name in found if found[name].train.flip_average] == ["base", "small", "staged"]
    assert not planned("train.lr=1e-3")["base"].train.flip_average
    with pytest.raises(InputError, match=r"train\.flip_average=auto"):
        planned("train.flip_average=true", "train.augment=false")


@pytest.mark.parametrize("variants", [[], VARIANTS[:1], VARIANTS[::2]])
def test_the_resolved_job_names_the_same_trials(planned, source, tmp_path, variants):
    found = planned(*variants)
    job = resolved_job(Planner(load_job(source, variants), "cpu", lambda *_: None).job, found)
    (tmp_path / "job.yaml").write_text(yaml.safe_dump(job.model_dump(mode="json", exclude_none=True)))
    assert planned(job=tmp_path / "job.yaml") == found


@pytest.mark.parametrize("named", ["model.pretrained=false", "train.stages=[{epochs: 2}]"])
def test_it_is_refused_where_it_cannot_apply(planned, named):
    with pytest.raises(InputError, match=r"train\.quick=auto"):
        planned("train.quick=true", named)
