"""OUT folders with made-up results, written through Run's own writers."""

import io
import zlib

import numpy as np
import pyarrow as pa
from PIL import Image

from cropsweep.job import Job, Model, Train
from cropsweep.records import (
    AuditSummary,
    Epoch,
    Ledger,
    Manifest,
    ModelCost,
    PlannedSearch,
    PlannedTrial,
    Preprocessing,
    Problem,
    Suggestion,
    TrialResult,
    TrialSettings,
    Variant,
)
from cropsweep.runs import Predictions, Run
from cropsweep.tasks.class_metrics import confusion, scores

CLASSES = ["healthy", "leaf miner", "rust"]


def variant(name, skill=2.0, val=None, trial=None, ablates=None, leaks="remove"):
    """`skill` is added to the true class's logit. `ablates` is (key, value, the base's value)."""
    return {"name": name, "skill": skill, "val": val, "trial": trial, "ablates": ablates, "leaks": leaks}


def trial_settings(name="trial", classes=CLASSES, seed=0, fold=0, leaks="remove", metric="macro_f1"):
    return TrialSettings(
        name=name,
        fingerprint=name,
        purpose="final",
        task="classify",
        classes=classes,
        ordered=False,
        seed=seed,
        fold=fold,
        leaks=leaks,
        model=Model(name="resnet18"),
        weights="resnet18.a1_in1k",
        train=Train(batch_size=16, stages=[{"epochs": 6, "lr": 0.003}], metric=metric),
        preprocessing=Preprocessing(image_size=(112, 224), mean=(0, 0, 0), std=(1, 1, 1)),
    )


def epoch(number, score=0.5, loss=1.0):
    val = {"macro_f1": score, "accuracy": score}
    return Epoch(epoch=number, stage=1, lr=0.003, train_loss=loss, val_loss=loss * 1.2, val=val, seconds=1)


def make_run(out, variants, classes=CLASSES, seeds=3, folds=1, images=120, metric="macro_f1", **data):
    run = Run(out)
    names = [f"plot {n // 2}/{n:04}.jpg" for n in range(images)]
    labels = np.arange(images) // 2 % len(classes)
    _write_data(run, names, labels, classes)

    ordered, planned, listed, ablate = bool(data.get("ordered")), [], [], {}
    for number, spec in enumerate(variants):
        if spec["ablates"]:
            key, value, base_value = spec["ablates"]
            ablate.setdefault(key, []).append(value)
            listed.append(
                Variant(name=spec["name"], kind="ablate", overrides={key: value}, base_value=base_value)
            )
        else:
            overrides = {"model": spec["name"]} if number else {}
            listed.append(
                Variant(name=spec["name"], kind="compare" if number else "base", overrides=overrides)
            )
        for seed in range(seeds):
            for fold in range(folds):
                trial = f"{spec['trial'] or f'v{number}'}-s{seed}-f{fold}"
                planned.append(PlannedTrial(variant=spec["name"], seed=seed, fold=fold, trial=trial))
                if not spec["trial"]:
                    settings = trial_settings(trial, classes, seed, fold, spec["leaks"], metric)
                    tested = np.flatnonzero(np.arange(images) // 2 * folds // (images // 2) == fold)
                    _write_trial(run, settings, spec, [names[n] for n in tested], labels[tested], ordered)

    job = Job(
        data={"source": "/home/someone/leaves", **data},
        ablate=ablate,
        repeat={"seeds": seeds, "folds": folds},
    )
    run.write_manifest(
        Manifest(
            job=job,
            versions={"cropsweep": "0.1.0"},
            classes=classes,
            ordered=ordered,
            metric=metric,
            variants=listed,
            trials=planned,
        )
    )
    return run


def add_search(run, trials):
    """A search of the base in which only the learning rate matters, with its best at 0.001."""
    random, suggestions = np.random.default_rng(0), []
    for number in range(trials):
        exponent = random.uniform(-5, -2)
        score = 0.9 - 0.15 * abs(exponent + 3) + random.normal(0, 0.01)
        values = {"train.lr": 10**exponent, "train.optimizer": str(random.choice(["adam", "sgd"]))}
        outcome = {"status": "done" if score > 0.75 else "pruned", "score": score}
        if number == 2:
            outcome = {"status": "failed", "error": "the loss diverged"}
        suggestions.append(Suggestion(number=number, values=values, trial=f"search-{number}", **outcome))
    space = {"train.lr": {"log": [1e-5, 1e-2]}, "train.optimizer": ["adam", "sgd"]}
    winner = max(suggestions, key=lambda suggestion: suggestion.score or 0).number
    ledger = Ledger(name="base", space=space, suggestions=suggestions, winner=winner)
    run.write_ledger(ledger)
    manifest = run.manifest()
    manifest.job = Job(**manifest.job.model_dump() | {"search": {"trials": trials}})
    manifest.searches = [PlannedSearch(variant=manifest.variants[0].name, fold=0, ledger="base")]
    run.write_manifest(manifest)
    return ledger


def blank_charts(charts, synthetic):
    """Stands in for `exhibits.draw_charts`, which takes most of a report's time."""
    return [{f"{name}.{kind}": b"<svg></svg>" for kind in ("pdf", "png", "svg")} for name in charts]


def _write_data(run, names, labels, classes):
    metadata = [[("site", "north" if n % 4 < 2 else "south")] for n in range(len(names))]
    run.write_samples(
        pa.table(
            {
                "image": names,
                "label": [classes[label] for label in labels],
                "group": [name.split("/")[0] for name in names],
                "metadata": pa.array(metadata, pa.map_(pa.string(), pa.string())),
            }
        )
    )
    jpeg = io.BytesIO()
    Image.new("RGB", (96, 64), (70, 130, 60)).save(jpeg, "JPEG")
    run.write_thumbnails(dict.fromkeys(names, jpeg.getvalue()))
    run.write_audit(
        AuditSummary(
            source_format="class folders",
            task="classify",
            classes=classes,
            images=len(names) * 3,
            groups=len(names) * 3 // 2,
            counts={
                part: dict.fromkeys(classes, len(names) // len(classes)) for part in ("train", "val", "test")
            },
            part_sizes=dict.fromkeys(("train", "val", "test"), len(names)) | {"excluded": 0},
            split_method="at random by plot",
            copy_pairs=0,
            leaked=0,
            findings=["No copies were found."],
            warnings=["One class has few images."],
            problems=[
                Problem(image="cut.jpg", problem="unreadable image", detail="truncated", left_out=True)
            ],
        )
    )


def _write_trial(run, settings, spec, images, labels, ordered):
    random = np.random.default_rng(zlib.crc32(settings.name.encode()))
    size = len(settings.classes)
    odds = np.exp(random.normal(size=(len(labels), size)) + spec["skill"] * np.eye(size)[labels])
    shares = (odds / odds.sum(1, keepdims=True)).astype(np.float32)
    test = scores(confusion(labels, shares.argmax(1), size), ordered)
    val = dict(test) if spec["val"] is None else dict.fromkeys(test, spec["val"][settings.seed])
    folder = run.trial(settings.name)
    folder.write_settings(settings)
    folder.write_history(
        [epoch(n, test["macro_f1"] * (1 - 0.5**n), 1 / n + random.uniform(0, 0.1)) for n in range(1, 7)]
    )
    folder.write_predictions(Predictions(images, labels, shares), settings.classes)
    cost = ModelCost(params=11_178_051, gmac=0.91, size_mb=44.8, latency_ms=17.3)
    folder.write_result(
        TrialResult(
            status="done",
            best_epoch=6,
            val=val,
            test=test,
            train_seconds=81,
            device="CPU",
            precision="fp32",
            cost=cost,
        )
    )
