import shutil
from pathlib import Path

import pytest
import yaml
from toy import QUICK, class_folders

import cropsweep
from cropsweep.models.tensors import load_tensors, save_tensors
from cropsweep.runs import Run

NET = """
from dataclasses import dataclass
from torch import nn

@dataclass
class Shape:
    width: int

def build(num_classes, width=4):
    layers = [nn.Conv2d(3, Shape(width).width, 3), nn.AdaptiveAvgPool2d(1), nn.Flatten()]
    return nn.Sequential(*layers, nn.Linear(width, num_classes))
"""


@pytest.fixture
def project(tmp_path):
    """A job file beside its model, away from the working folder."""
    folder = tmp_path / "project"
    class_folders(folder / "leaves")
    (folder / "net.py").write_text(NET)
    job = QUICK | {"data": {"source": "leaves"}, "model": "net.py:build"}
    (folder / "job.yaml").write_text(yaml.safe_dump(job))
    return folder


def run(project, settings=(), job="job.yaml"):
    return cropsweep.run(project / job, settings, out=project.parent / "out", quiet=True)


def test_it_is_compared_and_ablated_and_an_edit_retrains_only_its_trials(project, trained):
    settings = {"ablate.model.width": [4, 6], "compare.stock": {"model": QUICK["model"]}}
    rows = {row["variant"]: row for row in run(project, settings).rows}
    assert rows["base"]["trial"] == rows["model.width=4"]["trial"]
    assert rows["model.width=6"]["params"] == 28 * 6 + 7 * 3
    assert len(trained) == 3

    moved = Path(shutil.move(project, project.with_name("moved")))
    run(moved, settings)
    run(moved, job=moved.parent / "out/job.yaml")
    assert len(trained) == 3
    (moved / "net.py").write_text(NET.replace(", 3),", ", 5),"))
    run(moved, settings)
    assert [settings.model.name for settings in trained[3:]] == ["net.py:build"] * 2


def test_its_options_are_searched(project, trained):
    run(project, {"search": {"trials": 2, "space": {"model.width": [3, 5]}}})
    assert {settings.model.options["width"] for settings in trained} == {3, 5}


def test_a_search_over_model_files_follows_their_content_not_their_folder(project, trained):
    (project / "wide.py").write_text(NET.replace("width=4", "width=9"))
    with (project / "job.yaml").open("a") as job:
        job.write("search: {trials: 2, space: {model: ['net.py:build', 'wide.py:build']}}")
    run(project)
    moved = Path(shutil.move(project, project.with_name("moved")))
    run(moved)
    assert len(trained) == 3
    (moved / "wide.py").write_text(NET.replace("width=4", "width=8"))
    run(moved)
    assert 8 in {settings.model.options["width"] for settings in trained[3:]}


def test_loading_runs_no_code_that_this_machine_was_not_given(project, tmp_path, monkeypatch):
    results = run(project)
    image = project / "leaves/a/0.png"
    expected = cropsweep.load(results.out).predict(image)[0]
    monkeypatch.setenv("CROPSWEEP_CACHE", str(tmp_path / "another-machine"))
    with pytest.raises(cropsweep.InputError, match="--model-file"):
        cropsweep.load(results.out)
    copy = Run(results.out).trial(results.rows[0]["trial"]).model_source.path
    assert cropsweep.load(results.out, model_file=copy).predict(image)[0] == expected


def test_a_run_cannot_point_at_code_for_loading_to_run(project, tmp_path):
    results = run(project)
    weights = Run(results.out).trial(results.rows[0]["trial"]).weights
    (tmp_path / "other.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    tensors, header = load_tensors(weights)
    save_tensors(weights, tensors, header | {"model": {"name": f"{tmp_path}/other.py:build"}})
    with pytest.raises(cropsweep.InputError, match="--model-file"):
        cropsweep.load(results.out)
    assert not (tmp_path / "ran").exists()


def test_a_view_of_a_parameter_and_a_3d_convolution_are_fine(project):
    (project / "net.py").write_text(
        "import torch\nfrom torch import nn\n"
        "class Net(nn.Module):\n"
        "    def __init__(self, num_classes, name='odd'):\n"
        "        super().__init__()\n"
        "        self.query, self.head = nn.Parameter(torch.ones(1, 4)), nn.Linear(4, num_classes)\n"
        "        self.bands = nn.Conv3d(1, 4, 3)\n"
        "    def forward(self, x):\n"
        "        pooled = self.bands(x[:, None]).mean((2, 3, 4))\n"
        "        return self.head(self.query.expand(len(x), -1)) + self.head(pooled)\n"
    )
    results = run(project, {"model": f"{project}/net.py:Net"})
    assert len(cropsweep.load(results.out).predict(project / "leaves/a")) == 14


def test_the_worked_example_trains_in_stages(project):
    example = Path(__file__).parents[2] / "models/my_net.py"
    model = {"name": f"{example}:build", "backbone": "test_resnet", "pretrained": False}
    stages = [{"epochs": 1, "unfreeze": 0}, {"epochs": 1}]
    results = run(project, {"model": model, "train.epochs": None, "train.stages": stages})
    assert results.rows[0]["status"] == "done"


@pytest.mark.parametrize(
    ("old", "new", "settings", "message"),
    [
        ("width, num_classes)", "width, 10)", {}, r"shape \(2, 10\).*shape \(2, 3\)"),
        ("num_classes))", "num_classes), nn.Softmax(1))", {}, "Remove its final softmax"),
        ("Linear(width", "Linear(99", {}, "cannot take a batch of shape"),
        ("nn.Flatten()", "nn.Flaten()", {}, "at line 10: AttributeError"),
        ("width=4):", "width=4)", {}, "at line 9: SyntaxError"),
        ("from torch", "import my_helpers\nfrom torch", {}, "only that one file travels"),
        ("def build", "def built", {}, "no function 'build'.*built"),
        ("return nn", "nn", {}, "returned NoneType"),
        ("", "", {"model.widht": 3}, "not an option.*width"),
        ("", "", {"model": "absent.py:build"}, "does not exist"),
        ("", "", {"model": "net.py"}, "net.py:build"),
        ("", "", {"train.epochs": None, "train.stages": [{"epochs": 1, "unfreeze": 0}]}, "called backbone"),
    ],
)
def test_a_faulty_model_is_explained_before_training(project, old, new, settings, message, trained):
    (project / "net.py").write_text(NET.replace(old, new))
    with pytest.raises(cropsweep.InputError, match=message):
        run(project, settings)
    assert not trained
