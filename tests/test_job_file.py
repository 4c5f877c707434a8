import pytest

from cropsweep import InputError
from cropsweep.job_file import load_job
from cropsweep.studies.variants import list_variants, variant_job


@pytest.fixture
def load(tmp_path):
    def load(text, *overrides):
        (tmp_path / "job.yaml").write_text("data: {source: leaves}\n" + text, encoding="utf-8")
        return load_job(tmp_path / "job.yaml", overrides)

    return load


def variants(loaded):
    return {v.name: variant_job(loaded.tree, v, {}) for v in list_variants(loaded.job)}


def test_an_exponent_without_a_point_is_a_number(load):
    job = load("train: {lr: 1e-4}\nablate: {train.weight_decay: [1e-2]}").job
    assert job.train.lr == 0.0001
    assert job.ablate == {"train.weight_decay": [0.01]}
    assert load("", "train.lr=3e-5").job.train.lr == 0.00003


def test_class_names_that_look_like_other_things_stay_text(load):
    job = load("", "data.ordered=[no, 01, NA, 2, 2024-05-01]").job
    assert job.data.ordered == ["no", "01", "NA", "2", "2024-05-01"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("train: {epoch: 3}", "train.epoch: unknown key. Did you mean 'epochs'"),
        ("epochs: 3", "Did you mean 'train.epochs'"),
        ("trian: {epochs: 3}", "Did you mean 'train'"),
        ("train: {stages: [{epochs: 1, unfreez: 0}]}", "train.stages.0.unfreez: .*'unfreeze'"),
        ("train: {epochs: 0}", "train.epochs: give greater than or equal to 1"),
        ("train: {epochs: true}", "train.epochs: give a number"),
        ("train: {optimizer: lion}", "'adamw', 'adam' or 'sgd' .got 'lion'"),
        ("train: {lr: 1}\ntrain: {epochs: 2}", "line 3: 'train' is given twice"),
        ("train:\n\tlr: 1", "line 3.*indent with spaces"),
        ("search: {space: {train.lr: {log: [1, 2]}}}", "give a budget"),
        ("search: {trials: 2, space: {train.lr: {log: [2, 1]}}}", "train.lr: give one of log"),
        ("model: !!python/object/apply:os.getcwd []", "line 2"),
    ],
)
def test_a_mistake_is_named_with_its_remedy(load, text, message):
    with pytest.raises(InputError, match=f"job.yaml.*{message}"):
        load(text)


def test_an_alias_bomb_is_refused(load):
    levels = [f"x{n + 1}: &x{n + 1} [{', '.join([f'*x{n}'] * 9)}]" for n in range(12)]
    with pytest.raises(InputError, match="aliases"):
        load("\n".join(["x0: &x0 [1]", *levels]))


def test_paths_start_at_the_file_that_names_them(tmp_path, monkeypatch):
    for folder in ("jobs", "datasets", "elsewhere"):
        (tmp_path / folder).mkdir()
    (tmp_path / "datasets/set.yaml").write_text("source: images/labels.csv\nlabel: grade")
    (tmp_path / "jobs/job.yaml").write_text("data: ../datasets/set.yaml")
    monkeypatch.chdir(tmp_path / "elsewhere")

    data = load_job("../jobs/job.yaml", ["data.image={id}.jpg"]).job.data
    assert data.source == str(tmp_path / "datasets/images/labels.csv")
    assert (data.label, data.image) == ("grade", "{id}.jpg")
    assert load_job("../jobs/job.yaml", ["data.source=x"]).job.data.source == str(tmp_path / "elsewhere/x")
    assert load_job("../datasets/set.yaml").job.data == load_job("../jobs/job.yaml").job.data


def test_later_layers_win_and_maps_merge(load):
    loaded = load(
        "train: {lr: 0.1, epochs: 7, augment: {rotate: 5}}\ncompare: {fast: {train: {lr: 0.3}}}",
        "train.lr=0.2",
        "train.augment.noise=0.1",
    )
    base, fast = variants(loaded).values()
    assert (base.train.lr, fast.train.lr, fast.train.epochs) == (0.2, 0.3, 7)
    assert (fast.train.augment.rotate, fast.train.augment.noise) == (5, 0.1)
    assert variant_job(loaded.tree, list_variants(loaded.job)[1], {"train.lr": 0.4}).train.lr == 0.4


def test_naming_a_model_replaces_its_section_and_a_dotted_key_edits_it(load):
    found = variants(
        load(
            "model: {name: mungbean-droughtnet, glaf_blocks: 4}\n"
            "compare: {v1.0: {model.pretrained: false, model: resnet50}, wide: {model.width: 2}}"
        )
    )
    assert found["v1.0"].model.model_dump() == {"name": "resnet50", "pretrained": False}
    assert found["wide"].model.options == {"glaf_blocks": 4, "width": 2}


def test_the_command_line_reaches_lists_ablations_and_search_spaces(load):
    job = load(
        "train: {stages: [{epochs: 1}, {epochs: 2}]}\ncompare: {a: {model: vit}, b: {model: swin}}\n"
        "search: {trials: 3, space: {train.lr: {log: [1, 2]}}}",
        "train.stages.1.epochs=9",
        "ablate.train.batch_size=[4, 8]",
        "search.space.train.lr={uniform: [3, 4]}",
        "compare.a=null",
    ).job
    assert [stage.epochs for stage in job.train.stages] == [1, 9]
    assert job.ablate == {"train.batch_size": [4, 8]}
    assert job.search.space["train.lr"].model_dump(exclude_none=True) == {"uniform": (3, 4)}
    assert list(job.compare) == ["b"]


def test_a_variant_cannot_change_the_test_set(load):
    with pytest.raises(InputError, match="share one test set"):
        variants(load("compare: {other: {data.split: [0.6, 0.2, 0.2]}}"))


def test_adding_one_augmentation_to_none_adds_only_that_one(load):
    _, turned = variants(load("train: {augment: off}\nablate: {train.augment.rotate: [20]}")).values()
    assert {name: value for name, value in turned.train.augment if value} == {"rotate": 20}


def test_a_variant_left_blank_is_not_dropped_silently(load):
    with pytest.raises(InputError, match=r"compare\.resnet50 is empty"):
        load("compare:\n  resnet50:")
