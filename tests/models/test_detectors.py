"""One contract over every detector and segmenter in the table."""

import shutil
from unittest.mock import Mock

import pytest
import shapes
import torch
from toy import read_csv

import cropsweep
from cropsweep.job import Model
from cropsweep.models import registry
from cropsweep.models.table import TABLE
from cropsweep.runs import Run
from cropsweep.tasks import find_objects

FINDERS = [name for name, entry in TABLE.items() if entry.kind != "classifier"]
SIZE = (96, 128)
OVERFIT_EPOCHS = {"yolov5n": 100, "yolov5s": 80}  # these start from random weights
DEVICES = [
    "cpu",
    pytest.param(
        "cuda",
        marks=[pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")],
    ),
]


def build(name):
    torch.manual_seed(0)
    return registry.build(Model(name=name, pretrained=False), 3, SIZE, load_weights=False)


def objects(name, count, device):
    found = {
        "boxes": torch.tensor([[10.0, 12, 50, 60], [60, 20, 120, 50]])[:count],
        "labels": torch.tensor([0, 2])[:count],
    }
    found |= {"masks": torch.ones(count, 56, 56)} if TABLE[name].kind == "segmenter" else {}
    return {key: values.to(device) for key, values in found.items()}


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", FINDERS)
def test_it_trains_with_and_without_objects_and_its_saved_state_finds_the_same(name, device):
    model = build(name).to(device, memory_format=torch.channels_last)
    images = torch.randn(2, 3, *SIZE, device=device).contiguous(memory_format=torch.channels_last)
    if hasattr(model, "fit_boxes"):
        model.fit_boxes([objects(name, count, "cpu")["boxes"] for count in (2, 0)])
    for counts in ((2, 0), (0, 0)):
        model.zero_grad()
        with torch.autocast(device, torch.bfloat16, enabled=device == "cuda"):
            losses = model.train()(images, [objects(name, count, device) for count in counts])
        assert all(loss.shape == () and loss.isfinite() for loss in losses.values())
        sum(losses.values()).backward()
        gradients = [p.grad for p in model.backbone.parameters() if p.grad is not None]
        assert 0 < torch.nn.utils.get_total_norm(gradients) < torch.inf

    loaded = build(name).to(device, memory_format=torch.channels_last)
    loaded.load_state_dict(model.state_dict())
    with torch.no_grad():
        found, again = model.eval()(images), loaded.eval()(images)
    assert len(found) == 2
    for one, other in zip(found, again, strict=True):
        assert set(one) == {"scores", *objects(name, 0, device)}
        assert all(torch.equal(one[key], other[key]) and len(one[key]) == len(one["boxes"]) for key in one)
        assert set(one["labels"].tolist()) <= {0, 1, 2}
        assert ((one["scores"] >= 0) & (one["scores"] <= 1)).all()
        assert (one["boxes"][:, 2:] >= one["boxes"][:, :2]).all()


def test_a_named_detector_sets_the_task_and_runs_on_outlines(tmp_path, monkeypatch):
    monkeypatch.setattr(find_objects, "match_image", matcher := Mock(wraps=find_objects.match_image))
    job = {
        "data": {"source": str(shapes.labelme(tmp_path / "data", 20))},
        "model": "yolov5n",
        "train": {"epochs": 1, "image_size": 96},
        "resources": {"gpus": 0},
    }
    results = cropsweep.run(job, out=tmp_path / "out", quiet=True)
    assert Run(results.out).manifest().job.task == "detect"
    assert 0 <= results.rows[0]["map50"] <= 1
    # Validation finds are matched for the epoch and for the threshold; test finds once, for all their uses.
    parts = [row["split"] for row in read_csv(tmp_path / "out/split.csv")]
    assert matcher.call_count == 2 * parts.count("val") + parts.count("test")


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in FINDERS if TABLE[name].kind == "detector"])
def test_it_overfits_eight_real_images(name, real_data, tmp_path):
    """Every part holds the same eight photos, so the test score is the training score."""
    source = real_data / "strawberry-boxes"
    labelled = [path for path in sorted((source / "train/labels").iterdir()) if path.stat().st_size]
    for part in ("train", "valid", "test"):
        for label in labelled[:: len(labelled) // 8][:8]:
            for file in (label, source / "train/images" / f"{label.stem}.jpg"):
                (tmp_path / "data" / part / file.parent.name).mkdir(parents=True, exist_ok=True)
                shutil.copy(file, tmp_path / "data" / part / file.parent.name)
    shutil.copy(source / "data.yaml", tmp_path / "data")
    job = {
        "data": {"source": str(tmp_path / "data"), "leaks": "keep"},
        "model": name,
        "train": {
            "epochs": OVERFIT_EPOCHS.get(name, 40),
            "batch_size": 4,
            "image_size": 160,
            "augment": False,
        },
    }
    (row,) = cropsweep.run(job, out=tmp_path / "out", quiet=True).rows
    assert row["map50"] >= 0.9
