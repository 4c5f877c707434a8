"""What a release stored still opens. The zip is a run of that release on synthetic images, less its pages."""

import json
import shutil
from pathlib import Path

import pytest

import cropsweep


@pytest.fixture
def out(tmp_path):
    shutil.unpack_archive(Path(__file__).with_name("release-0.1.0.zip"), tmp_path)
    return tmp_path / "out"


def test_its_model_gives_the_answer_that_it_gave(out):
    (found,) = cropsweep.load(out).predict(out.parent / "leaves/a/0.png")
    assert found.probabilities == pytest.approx({"a": 0.269863, "b": 0.364004, "c": 0.366133}, abs=1e-4)


def test_its_report_is_rebuilt_and_its_job_has_nothing_left_to_train(out):
    assert "22.2" in Path(cropsweep.report(out)).read_text()
    assert [trial.status for trial in cropsweep.status(out).trials] == ["done"] * 3
    plan = cropsweep.plan(out / "job.yaml", out=out, quiet=True)
    assert ([trial.done for trial in plan.trials], plan.search_trials) == ([True], 0)


def name(folder, *settings):
    plan = cropsweep.plan(folder.parent / "leaves", ["resources.gpus=0", *settings], out=folder, quiet=True)
    return plan.trials[0].settings.name


def test_the_default_job_names_the_trial_that_it_named(out):
    assert name(out) == name(out.parent / "new", "train.quick=false") == "resnet18-seed0-e212861498ff"
    cropsweep.run(out / "job.yaml", out=out, quiet=True)
    assert name(out) == "resnet18-seed0-e212861498ff"
    assert name(out, "train.quick=auto", "train.flip_average=auto") == name(out.parent / "new") != name(out)


def test_a_folder_of_0_3_0_stays_quick_and_without_flip_averaging(out):
    manifest = out / "records/run.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"quick_by_default": True}))
    cropsweep.run(out / "job.yaml", out=out, quiet=True)
    assert name(out) == name(out.parent / "new", "train.flip_average=false") == "resnet18-seed0-be9f8b253595"
