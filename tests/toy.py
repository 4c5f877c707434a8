"""Tiny synthetic datasets, and jobs that train on them in a moment."""

import csv

import numpy as np
from PIL import Image

COLOURS = {"a": (200, 60, 60), "b": (60, 200, 60), "c": (60, 60, 200), "d": (200, 200, 60)}

# A small network without downloaded weights, on small images.
QUICK = {
    "model": {"name": "test_resnet", "pretrained": False},
    "train": {"epochs": 2, "image_size": 32, "batch_size": 8, "lr": 0.003, "precision": "fp32"},
    "resources": {"gpus": 0},
}


def draw(path, label, random):
    """Coarse random patches tinted by class: easy to learn, and no two look like copies."""
    patches = random.normal(COLOURS[label], 45, (6, 6, 3)).clip(0, 255).astype(np.uint8)
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(patches).resize((48, 48), Image.Resampling.NEAREST).save(path)


def class_folders(root, per_class=14, classes="abc", seed=0):
    random = np.random.default_rng(seed)
    for label in classes:
        for number in range(per_class):
            draw(root / label / f"{number}.png", label, random)
    return root


def split_folders(root, train=8, val=3, test=3, classes="abc"):
    """The counts are per class."""
    for seed, (part, count) in enumerate({"train": train, "val": val, "test": test}.items()):
        class_folders(root / part, count, classes, seed)
    return root


def job(source, **sections):
    return {"data": {"source": str(source)}, **QUICK, **sections}


def without_ray(monkeypatch):
    """Every study carries out its trials in this process, on one thread."""
    from cropsweep.cluster import execute

    monkeypatch.setattr(execute, "execute", lambda study, _, share, __: execute.run_here(study, share, 1))


def read_csv(path):
    with path.open(newline="", encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))
