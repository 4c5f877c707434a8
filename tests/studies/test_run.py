import shutil

import numpy as np
import pytest
import toy
import yaml
from PIL import Image, ImageOps
from sklearn.metrics import accuracy_score, f1_score

import cropsweep
from cropsweep import InputError
from cropsweep.claims import claimed
from cropsweep.cluster import execute
from cropsweep.runs import Run
from cropsweep.studies.plan import Planner


@pytest.fixture
def source(tmp_path):
    return toy.class_folders(tmp_path / "leaves")


@pytest.fixture
def run(source, tmp_path):
    def run(*overrides, **sections):
        return cropsweep.run(toy.job(source, **sections), overrides, out=tmp_path / "out", quiet=True)

    return run


def test_a_rerun_trains_only_what_is_new(run, trained):
    first = run("repeat.seeds=2")
    assert run("repeat.seeds=2", "resources.cpus=1").rows == first.rows
    assert len(trained) == 2

    grown = run("repeat.seeds=2", compare={"plain": {"train.optimizer": "sgd"}})
    assert [settings.train.optimizer for settings in trained[2:]] == ["sgd", "sgd"]
    assert grown.rows[:2] == first.rows


@pytest.mark.parametrize(
    "change", ["train.lr=0.001", "model.drop_rate=0.1", "train.augment.flip=0", "repeat.seeds=[7]"]
)
def test_a_changed_setting_never_returns_an_old_result(run, change):
    assert run().rows[0]["trial"] != run(change).rows[0]["trial"]


def test_changed_pixels_or_labels_retrain_and_renamed_files_do_not(run, source, tmp_path, trained):
    name = run().rows[0]["trial"]
    for image in list(source.rglob("*.png")):
        image.rename(image.with_name(f"new {image.name}"))
    assert run().rows[0]["trial"] == name
    assert all((source / image).is_file() for image in Run(tmp_path / "out").trial(name).predictions().images)

    toy.draw(source / "a/new 0.png", "a", np.random.default_rng(99))
    run()
    (source / "a/new 1.png").rename(source / "b/moved.png")
    run()
    assert len({settings.name for settings in trained}) == len(trained) == 3


def test_an_ablation_value_equal_to_the_base_is_the_same_trial(run, trained):
    rows = run(ablate={"model.drop_rate": [0, 0.2], "train.optimizer": ["adamw"]}).rows
    assert [row["variant"] for row in rows] == [
        "base",
        "model.drop_rate=0",
        "model.drop_rate=0.2",
        "train.optimizer=adamw",
    ]
    assert rows[0]["trial"] == rows[1]["trial"] == rows[3]["trial"] != rows[2]["trial"]
    assert len(trained) == 2


def test_the_reported_score_is_the_saved_models(run, source, tmp_path):
    row = run("train.epochs=1", "train.lr=0.0003", "data.split=[0.4, 0.2, 0.4]").rows[0]
    tested = [line["image"] for line in toy.read_csv(tmp_path / "out/split.csv") if line["split"] == "test"]
    found = dict(
        zip(tested, cropsweep.load(tmp_path / "out").predict([source / i for i in tested]), strict=True)
    )
    truth, predicted = [image[0] for image in tested], [found[image].label for image in tested]
    assert row["accuracy"] == pytest.approx(accuracy_score(truth, predicted))
    assert row["macro_f1"] == pytest.approx(f1_score(truth, predicted, average="macro"))

    saved = Run(tmp_path / "out").trial(row["trial"]).predictions()
    again = [list(found[image].probabilities.values()) for image in saved.images]
    np.testing.assert_allclose(again, saved.probabilities, atol=1e-5)


def test_a_flip_averaged_model_is_saved_as_it_was_scored_and_ignores_that_flip(run, source, tmp_path):
    (row,) = run("train.flip_average=true", "train.augment.vertical_flip=0").rows
    scored, model = Run(tmp_path / "out").trial(row["trial"]).predictions(), cropsweep.load(tmp_path / "out")
    with Image.open(source / scored.images[0]) as image:
        found = model.predict([image, ImageOps.mirror(image), ImageOps.flip(image)])
    plain, mirrored, upside_down = (list(one.probabilities.values()) for one in found)
    assert plain == pytest.approx(scored.probabilities[0], abs=1e-4)
    assert plain == pytest.approx(mirrored, rel=1e-3)
    assert plain != pytest.approx(upside_down, rel=1e-3)


def test_sixteen_bit_images_train_and_predict_on_one_stored_scale(tmp_path):
    random = np.random.default_rng(0)
    for label, level in {"low": 29_500, "high": 29_550}.items():
        (tmp_path / "deep" / label).mkdir(parents=True)
        for number in range(15):
            pixels = np.kron(random.integers(level - 15, level + 15, (8, 8)), np.ones((4, 4))).astype(
                np.uint16
            )
            Image.fromarray(pixels).save(tmp_path / "deep" / label / f"{number}.png")
    cropsweep.run(toy.job(tmp_path / "deep"), ["train.epochs=8"], out=tmp_path / "out", quiet=True)
    predictor = cropsweep.load(tmp_path / "out")
    assert predictor.settings.preprocessing.deep_range == (29_485, 29_564)
    assert {found.label for found in predictor.predict(tmp_path / "deep/high")} == {"high"}
    assert {found.label for found in predictor.predict(tmp_path / "deep/low")} == {"low"}


def test_folds_test_every_image_once_and_seeds_never_alter_the_split(run, tmp_path):
    rows = run("train.epochs=1", repeat={"folds": 3, "seeds": 2}).rows
    tested = {
        (r["seed"], r["fold"]): Run(tmp_path / "out").trial(r["trial"]).predictions().images for r in rows
    }
    assert all(tested[0, fold] == tested[1, fold] for fold in (1, 2, 3))
    images = [image for fold in (1, 2, 3) for image in tested[0, fold]]
    assert len(images) == len(set(images)) == 42


def test_ablating_leaks_trains_on_the_copies_and_keeps_the_test_set(tmp_path):
    source = toy.split_folders(tmp_path / "leaky")
    shutil.copy(source / "test/a/0.png", source / "train/a/copy.png")
    job = toy.job(source, ablate={"data.leaks": ["remove", "keep"]})
    base, removed, kept = (row["trial"] for row in cropsweep.run(job, out=tmp_path / "out", quiet=True).rows)
    out = Run(tmp_path / "out")
    assert base == removed != kept
    assert out.trial(base).predictions().images == out.trial(kept).predictions().images


def test_a_diverged_trial_fails_alone_and_never_wins(run, tmp_path):
    results = run(compare={"wild": {"train.optimizer": "sgd", "train.lr": 1e30}, "calm": {"train.lr": 0.001}})
    assert [row["status"] for row in results.rows] == ["done", "failed", "done"]
    assert "diverged" in results.failures[results.rows[1]["trial"]]
    assert cropsweep.load(tmp_path / "out").variant != "wild"
    assert [t.status for t in cropsweep.status(tmp_path / "out").trials] == ["done", "failed", "done"]


STAGED = {"stages": [{"epochs": 1, "unfreeze": 2}]}


@pytest.mark.parametrize(
    "sections",
    [
        {
            "compare": {
                "sgd": {"train.optimizer": "sgd"},
                "staged": {"train": STAGED},
                "vit": {"model": "deit"},
            }
        },
        {"ablate": {"train.optimizer": ["adam"], "train.stages": [STAGED["stages"]]}},
        {"train": STAGED, "ablate": {"train.lr": [0.1], "train.optimizer": ["sgd"]}},
        {"ablate": {"model.name": ["mungbean-droughtnet"], "train.epochs": [1]}},
    ],
)
def test_the_resolved_job_names_the_same_trials(sections, source, tmp_path, monkeypatch):
    monkeypatch.setattr(execute, "execute", lambda *_: None)
    monkeypatch.setattr(Planner, "check_ready", lambda *_: None)
    job = {"data": {"source": source}, **sections}
    first = cropsweep.run(job, out=tmp_path / "out", quiet=True)
    assert "torch" in yaml.safe_load((tmp_path / "out/job.yaml").read_text())["versions"]
    assert cropsweep.run(tmp_path / "out/job.yaml", out=tmp_path / "out", quiet=True).rows == first.rows


def test_an_interrupted_run_leaves_no_old_numbers_beside_its_job(run, tmp_path, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    run()
    assert yaml.safe_load((tmp_path / "out/job.yaml").read_text())["train"]["image_size"] == [32, 32]
    (tmp_path / "out/report.html").write_text("old")
    monkeypatch.setattr(execute, "carry_out", interrupt)
    with pytest.raises(KeyboardInterrupt):
        run("train.lr=0.1")
    assert [row["status"] for row in toy.read_csv(tmp_path / "out/results.csv")] == ["pending"]
    assert not (tmp_path / "out/report.html").exists()


def test_a_dry_run_lists_the_trials_and_writes_nothing(run, source, tmp_path):
    def plan():
        return cropsweep.plan(toy.job(source), ["repeat.seeds=2"], out=tmp_path / "out", quiet=True).trials

    assert [(trial.seed, trial.done) for trial in plan()] == [(0, False), (1, False)]
    assert not (tmp_path / "out").exists()
    assert run().rows[0]["trial"] == plan()[0].settings.name
    assert [trial.done for trial in plan()] == [True, False]


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["model=resnet81"], "Did you mean"),
        (["model.glaf_blocks=4"], "not an option of test_resnet"),
        (["train.stages=[{epochs: 1}]"], "both set"),
        (["train.precision=fp16"], "needs a GPU"),
        (
            [
                "search.trials=1",
                "train={epochs: null, lr: null}",
                "ablate.train.stages=[[{epochs: 1, lr: 1}]]",
            ],
            "no effect",
        ),
        (["train.metric=mae"], "data.ordered"),
        (["resources.workers=4096"], "CPU cores"),
        (["search.trials=2", "search.space.train.lr=[0.1]", "ablate.train.lr=[0.2]"], "searched and ablated"),
        (["search.trials=2", "search.space.train.optimizer=[adam, lion]"], "lion"),
    ],
)
def test_a_bad_job_is_refused_before_training(run, overrides, message, trained):
    with pytest.raises(InputError, match=message):
        run(*overrides)
    assert not trained


def test_weights_that_cannot_be_had_are_an_error(run, monkeypatch, tmp_path):
    from huggingface_hub import constants

    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "empty"))
    with pytest.raises(InputError, match="pretrained=false"):
        run("model=resnet18")


def test_the_users_files_are_never_written(run, source, tmp_path):
    with pytest.raises(InputError, match="inside the dataset"):
        cropsweep.run(toy.job(source), out=source / "out")
    (tmp_path / "out").mkdir()
    (tmp_path / "out/results.csv").write_text("my own")
    with pytest.raises(InputError, match=r"results\.csv that cropsweep did not write"):
        run()
    assert (tmp_path / "out/results.csv").read_text() == "my own"


def test_a_second_run_on_a_live_out_is_refused(run, tmp_path):
    run()
    with claimed(Run(tmp_path / "out")):
        assert cropsweep.status(tmp_path / "out").running
        with pytest.raises(InputError, match="Another run"):
            run()
    assert not cropsweep.status(tmp_path / "out").running
