"""Each task on CUDA, from synthetic files to a saved model that answers the same on a CPU."""

import graded
import numpy as np
import pytest
import shapes
import torch
import toy

import cropsweep
from cropsweep.demo import tomato
from cropsweep.models.table import TABLE
from cropsweep.runs import Run

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")]


@pytest.fixture
def run(tmp_path):
    def run(data, model, train, **sections):
        job = {"data": data, "model": {"pretrained": False, **model}, "train": train, **sections}
        results = cropsweep.run(job, out=tmp_path / "out", quiet=True)
        assert not results.failures
        (row,) = results.rows
        assert Run(results.out).trial(row["trial"]).result().status == "done"
        return row

    return run


@pytest.fixture
def on_both(tmp_path, monkeypatch):
    """The saved model's predictions on the GPU, and on the CPU."""

    def on_both(images, **options):
        torch.cuda.reset_peak_memory_stats()
        idle = torch.cuda.memory_allocated()
        on_gpu = cropsweep.load(tmp_path / "out").predict(images, **options)
        assert torch.cuda.max_memory_allocated() > idle
        with monkeypatch.context() as patch:
            patch.setattr(torch.cuda, "is_available", lambda: False)
            return zip(on_gpu, cropsweep.load(tmp_path / "out").predict(images, **options), strict=True)

    return on_both


def test_classify(run, on_both, tmp_path):
    source = toy.class_folders(tmp_path / "data", per_class=30)
    train = {"epochs": 10, "image_size": 32, "batch_size": 8, "lr": 0.003, "flip_average": True}
    assert run({"source": str(source)}, {"name": "resnet18"}, train)["accuracy"] > 0.8
    for gpu, cpu in on_both(source / "a", explain=True):
        assert gpu.probabilities == pytest.approx(cpu.probabilities, abs=0.01)
        np.testing.assert_allclose(gpu.heatmaps[""], cpu.heatmaps[""], atol=0.05)


def test_regress(run, on_both, tmp_path):
    source = toy.class_folders(tmp_path / "data", per_class=30)
    values = {"a": 20.5, "b": 40.5, "c": 60.5}
    lines = [f"{name}/{number}.png,{values[name] + number / 10}" for name in values for number in range(30)]
    (source / "spad.csv").write_text("\n".join(["image,SPAD", *lines]))
    data, train = {"source": str(source / "spad.csv"), "label": "SPAD"}, {"epochs": 15, "image_size": 32}
    assert run(data, {"name": "resnet18"}, train, task="regress")["r2"] > 0.6
    for gpu, cpu in on_both(source / "a"):
        assert gpu.value == pytest.approx(cpu.value, abs=0.2)


@pytest.mark.parametrize("name", [name for name, entry in TABLE.items() if entry.kind != "classifier"])
def test_detect_and_segment(name, run, on_both, tmp_path):
    source = shapes.labelme(tmp_path / "data", 60)
    train = {"epochs": 20, "image_size": 96, "batch_size": 8, "lr": 0.002}
    assert run({"source": str(source)}, {"name": name}, train)["map50"] > 0.3
    pairs = list(on_both([source / f"{number}.png" for number in range(1, 5)]))
    surest = [[max((found.confidence for found in one.objects), default=0) for one in two] for two in pairs]
    assert np.max(surest) > 0
    np.testing.assert_allclose(*np.transpose(surest), atol=0.02)


def test_grade(run, on_both, tmp_path):
    (source := tmp_path / "data").mkdir()
    tomato.draw(source, plants=12)
    job = graded.job(source / "plants.csv")
    run(job["data"], job["model"], {"epochs": 2, "image_size": 64})
    assert np.mean([gpu.label == cpu.label is not None for gpu, cpu in on_both(source / "plants.csv")]) > 0.9
