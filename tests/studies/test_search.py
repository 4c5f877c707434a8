import numpy as np
import pytest
import toy

import cropsweep
from cropsweep.cluster import execute
from cropsweep.models.droughtnet import Gate
from cropsweep.runs import Run
from cropsweep.studies.study import Study

SPACE = {"train.lr": {"log": [1e-6, 1e-2]}, "train.optimizer": ["adam", "sgd"]}


@pytest.fixture
def run(tmp_path):
    source = toy.split_folders(tmp_path / "leaves", train=16)

    def run(*overrides, out="out", **sections):
        results = cropsweep.run(toy.job(source, **sections), overrides, out=tmp_path / out, quiet=True)
        folder = Run(tmp_path / out)
        return results, [folder.ledger(search.ledger) for search in folder.manifest().searches]

    return run


def test_the_winner_is_retrained_and_ablations_inherit_it(run, trained, tmp_path):
    results, (ledger,) = run(
        "train.epochs=3",
        search={"trials": 6, "space": SPACE},
        repeat={"seeds": 2},
        ablate={"model.drop_rate": [0.3]},
    )
    winner = ledger.suggestions[ledger.winner]
    assert winner.score == max(s.score for s in ledger.suggestions if s.status == "done")
    assert [settings.purpose for settings in trained] == ["search"] * 6 + ["final"] * 4
    for settings in trained[6:]:
        assert {"train.lr": settings.train.lr, "train.optimizer": settings.train.optimizer} == winner.values
    assert len(results.rows) == 4

    assert "pruned" in {suggestion.status for suggestion in ledger.suggestions}
    for suggestion in ledger.suggestions:
        folder = Run(tmp_path / "out").trial(suggestion.trial)
        assert max(epoch.lr for epoch in folder.history()) == pytest.approx(
            suggestion.values["train.lr"], rel=0.3
        )
        assert (len(folder.history()) < 3) == (suggestion.status == "pruned")
        assert not folder.result().test
        assert not list(folder.location.path.glob("*.safetensors"))


def test_a_killed_search_resumes_as_if_undisturbed_and_can_be_extended(run, trained, monkeypatch):
    search, on_epoch = {"trials": 8, "space": SPACE}, Study.on_epoch
    _, (undisturbed,) = run(search=search, out="reference")
    trained.clear()

    def dying(study, name, history):
        if len(trained) == 4:
            raise KeyboardInterrupt
        return on_epoch(study, name, history)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Study, "on_epoch", dying)
        run(search=search)
    finished = {settings.name for settings in trained[:3]}
    trained.clear()
    _, (ledger,) = run(search=search)

    assert len({suggestion.trial for suggestion in ledger.suggestions}) == len(ledger.suggestions) == 8
    assert not finished & {settings.name for settings in trained}
    assert [(s.values, s.status) for s in ledger.suggestions] == [
        (s.values, s.status) for s in undisturbed.suggestions
    ]

    trained.clear()
    _, (extended,) = run(search=search | {"trials": 10})
    assert extended.suggestions[:8] == ledger.suggestions
    assert [settings.purpose for settings in trained].count("search") == 2


def test_scrambled_test_labels_change_no_choice(run, tmp_path):
    def choices(out):
        results, ledgers = run(
            search={"trials": 3, "space": SPACE},
            compare={"b": {"train.batch_size": 4}},
            repeat={"seeds": 2},
            out=out,
        )
        trials, chosen = (
            [Run(tmp_path / out).trial(row["trial"]) for row in results.rows],
            cropsweep.load(tmp_path / out),
        )
        return [row["accuracy"] for row in results.rows], (
            [
                ([(s.values, s.status, s.score) for s in ledger.suggestions], ledger.winner)
                for ledger in ledgers
            ],
            [
                (t.settings().train, t.result().best_epoch, t.predictions().probabilities.tolist())
                for t in trials
            ],
            (chosen.variant, chosen.settings.seed),
        )

    scores, before = choices("before")
    test, random = tmp_path / "leaves/test", np.random.default_rng(1)
    images = sorted(test.rglob("*.png"))
    for number, (image, label) in enumerate(zip(images, random.permutation(list("aaaaabbbc")), strict=True)):
        image.rename(test / label / f"moved-{number}.png")
    scrambled_scores, after = choices("after")
    assert after == before
    assert scrambled_scores != scores


def test_twelve_searched_settings_keep_paths_short(run, tmp_path):
    augment = [
        "flip",
        "vertical_flip",
        "shift",
        "zoom",
        "crop",
        "brightness",
        "contrast",
        "saturation",
        "noise",
    ]
    space = SPACE | {f"train.augment.{name}": {"uniform": [0, 0.3]} for name in augment}
    _, (ledger,) = run(search={"trials": 2, "space": space | {"model.drop_rate": {"uniform": [0, 0.5]}}})
    assert len(ledger.suggestions[0].values) == 12
    assert max(len(str(path.relative_to(tmp_path))) for path in (tmp_path / "out").rglob("*")) < 120


def test_a_model_option_is_searched_only_where_it_exists(run, tmp_path):
    _, (own, baseline) = run(
        "train.epochs=1",
        model={"name": "mungbean-droughtnet", "width": 0.05},
        compare={"small": {"model": toy.QUICK["model"]}},
        search={"trials": 2, "space": {"model.glaf_blocks": [1, 2], "train.lr": [0.001]}},
    )
    assert sorted(s.values["model.glaf_blocks"] for s in own.suggestions) == [1, 2]
    assert [s.values for s in baseline.suggestions] == [{"train.lr": 0.001}]
    model = cropsweep.load(tmp_path / "out", "base").model
    blocks = sum(isinstance(module, Gate) for module in model.modules())
    assert blocks == own.suggestions[own.winner].values["model.glaf_blocks"]


def test_a_failed_suggestion_is_reported_and_the_rest_go_on(run):
    results, (ledger,) = run("train.optimizer=sgd", search={"trials": 5, "space": {"train.lr": [1e30, 0.01]}})
    assert sorted(suggestion.status for suggestion in ledger.suggestions) == ["done", "failed"]
    assert ledger.suggestions[ledger.winner].values == {"train.lr": 0.01}
    assert [row["status"] for row in results.rows] == ["done"]
    assert "diverged" in next(iter(results.failures.values()))


def test_a_time_limit_and_the_default_space(run):
    _, (ledger,) = run(search={"minutes": 1e-6})
    assert len(ledger.suggestions) == 1
    assert "train.lr" in ledger.space


def test_pruning_waits_for_the_last_stage(run, tmp_path):
    stages = [{"epochs": 2}, {"epochs": 3}]
    _, (ledger,) = run(
        train={"stages": stages, "image_size": 32, "batch_size": 8}, search={"trials": 6, "space": SPACE}
    )
    pruned = [
        Run(tmp_path / "out").trial(s.trial).history() for s in ledger.suggestions if s.status == "pruned"
    ]
    assert pruned
    assert all(history[-1].stage == 2 for history in pruned)


def test_each_fold_has_a_search_of_its_own(run):
    _, ledgers = run("train.epochs=1", search={"trials": 2}, repeat={"folds": 2})
    assert len({suggestion.trial for ledger in ledgers for suggestion in ledger.suggestions}) == 4


def test_the_default_space_leaves_a_comparisons_own_settings_alone(run, trained):
    run("train.epochs=1", search={"trials": 1}, compare={"sharp": {"train.label_smoothing": 0}})
    assert [settings.train.label_smoothing == 0 for settings in trained[2:]] == [False, True]


def test_a_spent_space_skips_impossible_points_and_stays_spent(run, tmp_path):
    space = {"train.stages": [None, [{"epochs": 1}]], "train.epochs": [None, 1]}
    _, (ledger,) = run(search={"trials": 9, "space": space})
    assert not any(s.values["train.stages"] and s.values["train.epochs"] for s in ledger.suggestions)
    assert len(ledger.suggestions) == 2  # one epoch is the same trial, however it is written

    job = toy.job(tmp_path / "leaves", search={"trials": 9, "space": space})
    plan = cropsweep.plan(job, out=tmp_path / "out", quiet=True)
    assert (plan.search_trials, [trial.done for trial in plan.trials]) == (0, [True])


def test_a_passing_fault_ends_a_timed_search_and_is_retried_later(run, monkeypatch):
    def out_of_memory(*_):
        raise MemoryError

    with monkeypatch.context() as patch:
        patch.setattr(execute, "carry_out", out_of_memory)
        results, (ledger,) = run("train.epochs=1", search={"minutes": 1})
    assert len(results.failures) == len(ledger.suggestions) == 20
    assert "Out of memory" in ledger.suggestions[0].error
    assert not run("train.epochs=1", search={"trials": 2})[0].failures
