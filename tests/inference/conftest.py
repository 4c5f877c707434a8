"""Each task's tiny model, trained once per session in this process. All the images are synthetic."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

import graded
import numpy as np
import pytest
import shapes
import toy
from PIL import Image

import cropsweep
from cropsweep.demo import tomato
from cropsweep.reporting import report, results

TINY = {"backbone": "test_resnet", "pretrained": False, "channels": 16}
MASK_RCNN = {"name": "mask-rcnn", "hidden": 32, "proposals": 20, "rois": 16, "mask_layers": 1, **TINY}


@dataclass
class Trained:
    data: Path
    out: Path
    rows: list
    model_file: Path | None

    def load(self, *variant, **options):
        return cropsweep.load(self.out, *variant, model_file=self.model_file, **options)

    def images(self, part):
        return [row["image"] for row in toy.read_csv(self.out / "split.csv") if row["split"] == part]


def classify(data):
    """Trained too briefly to be always right, which would hide a wrong score."""
    toy.class_folders(data, per_class=20)
    job = toy.job(data, repeat={"seeds": 2})
    return job, {"data.split": [0.4, 0.2, 0.4], "train.epochs": 1, "train.lr": 0.0006}


def regress(data):
    random, lines = np.random.default_rng(0), ["id,SPAD,plot"]
    data.mkdir()
    for number, value in enumerate(random.uniform(20, 60, 48).round(2)):
        patches = random.normal((90, 4 * value, 90), 20, (6, 6, 3)).clip(0, 255).astype(np.uint8)
        Image.fromarray(patches).resize((48, 48), Image.Resampling.NEAREST).save(data / f"leaf{number}.png")
        lines.append(f"{number},{value},Plot {number // 2}")
    (data / "spad.csv").write_text("\n".join(lines))
    columns = {"data.image": "leaf{id}.png", "data.label": "SPAD", "data.group": "plot"}
    return toy.job(data / "spad.csv"), columns | {"data.split": [0.5, 0.2, 0.3], "train.epochs": 4}


def objects(data, task, model, size=(96, 64), **train):
    shapes.labelme(data, size=size)
    return {
        "data": {"source": str(data), "split": [0.5, 0.2, 0.3]},
        "task": task,
        "model": model,
        "train": {"epochs": 1, "image_size": [64, 96], "precision": "fp32", **train},
        "resources": {"gpus": 0},
    }, {}


def oracle(data, task, size=(96, 64), **train):
    """A model that is always right, so that every box and mask is known."""
    (data.parent / "own.py").write_text(shapes.ORACLE)
    return objects(
        data, task, {"name": f"{data.parent}/own.py:build", "masks": task == "segment"}, size, **train
    )


def grade(data):
    data.mkdir()
    tomato.draw(data, plants=12)
    compare = {"thermal": {"grader.inputs": "thermal"}}
    return graded.job(data / "plants.csv", task="grade", compare=compare), {}


JOBS = {
    "classify": classify,
    "regress": regress,
    "grade": grade,
    "oracle-boxes": lambda data: oracle(data, "detect"),
    "oracle-masks": lambda data: oracle(data, "segment"),
    "oracle-tiles": lambda data: oracle(data, "detect", (172, 64), tiles=2),
    "row-anchor": lambda data: objects(data, "detect", {"name": "row-anchor", **TINY}, epochs=25, lr=0.005),
    "yolov5n": lambda data: objects(data, "detect", {"name": "yolov5n"}),
    "ssd": lambda data: objects(data, "detect", {"name": "ssd", **TINY}),
    "mask-rcnn": lambda data: objects(data, "segment", MASK_RCNN, epochs=8, lr=0.005),
}


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    """`trained(name)`. Tests get a cache of their own, so they meet each run as another machine would."""

    @cache
    def trained(name):
        folder = tmp_path_factory.mktemp(name)
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("CROPSWEEP_CACHE", str(folder / "cache"))
            toy.without_ray(patch)
            patch.setattr(report, "write_report", results.write_results)
            done = cropsweep.run(*JOBS[name](folder / "data"), out=folder / "out", quiet=True)
        assert not done.failures
        return Trained(folder / "data", folder / "out", done.rows, next(folder.glob("own.py"), None))

    return trained
