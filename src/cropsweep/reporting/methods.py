"""A methods section, written from the resolved job and the settings that the trials really had."""

from __future__ import annotations

from cropsweep.datasets.phrases import counted, listed
from cropsweep.job import QUICK_FROZEN_SHARE, Augment, Stage
from cropsweep.records import AuditSummary, TrialSettings
from cropsweep.reporting.comparison import Evidence
from cropsweep.reporting.statistics import RESAMPLES
from cropsweep.reporting.study import Study
from cropsweep.reporting.wording import setting
from cropsweep.tasks.table import TASKS

OPTIMIZERS = {"adamw": "AdamW", "adam": "Adam", "sgd": "SGD"}
SCHEDULES = {"cosine": "linear warm-up followed by cosine decay", "constant": "a constant learning rate"}
AUGMENTATIONS = {
    "flip": "horizontal flips (probability {:g})",
    "vertical_flip": "vertical flips (probability {:g})",
    "rotate": "rotation (up to {:g}°)",
    "shift": "shifts (up to {:.0%})",
    "zoom": "zoom (up to {:.0%})",
    "crop": "cropping (up to {:.0%})",
    "brightness": "brightness changes (up to {:.0%})",
    "contrast": "contrast changes (up to {:.0%})",
    "saturation": "saturation changes (up to {:.0%})",
    "noise": "Gaussian noise (SD up to {:.0%} of the range)",
    "mask": "a masked rectangle (probability {:g})",
    "binarize": "binarisation (probability {:g})",
    "mosaic": "mosaics of four images (probability {:g}, except in the last fifth of the epochs)",
}


def methods_paragraphs(
    study: Study, audit: AuditSummary | None, evidence: Evidence, training: list[str], scoring: list[str]
) -> list[str]:
    paragraphs = [
        _data(study, audit),
        training + _variants(study) + _search(study),
        scoring + _evaluation(study, evidence),
    ]
    return [" ".join(sentences) for sentences in paragraphs if sentences]


def _data(study: Study, audit: AuditSummary | None) -> list[str]:
    if audit is None:
        return []
    job, sizes = study.manifest.job, audit.part_sizes
    classes = f"of {counted(len(audit.classes), 'class', 'classes')}"
    if audit.task == "regress":
        classes = f"with a measured {study.manifest.classes[0]}"
    images = counted(audit.images, "synthetic image" if job.data.synthetic else "image")
    first = f" in the first of {job.repeat.folds} folds" if job.repeat.folds > 1 else ""
    sentences = [
        f"The dataset held {images} {classes}, in {counted(audit.groups, 'group')}.",
        f"Images were split {audit.split_method}, giving {sizes['train']:,} for training, "
        f"{sizes['val']:,} for validation and {sizes['test']:,} for testing{first}.",
    ]
    if excluded := sizes["excluded"]:
        sentences.append(
            f"Another {counted(excluded, 'image was', 'images were')} excluded to prevent leakage."
        )
    if leaky := [entry.name for entry in study.entries if entry.leaky]:
        sentences.append(
            f"For {listed(leaky, None)}, copies of held-out images were kept in the training data, "
            "to reproduce a leaky split."
        )
    return sentences


def training_sentences(study: Study, settings: TrialSettings) -> list[str]:
    train, model = settings.train, settings.model
    given = {key: value for key, value in model.options.items() if value is not None}
    options = f" ({_settings(given)})" if given else ""
    start = f"pretrained weights ({settings.weights})" if settings.weights else "random weights"
    if model.sha256:
        start = "pretrained weights" if model.pretrained else "the weights that its code gave it"
    height, width = settings.preprocessing.image_size
    details = [f"batch size {train.batch_size}", SCHEDULES[train.schedule]]
    if train.optimizer == "sgd":
        details.append(f"momentum {train.momentum:g}")
    if train.weight_decay:
        details.append(f"weight decay {setting(train.weight_decay)}")
    if train.label_smoothing:
        details.append(f"label smoothing {train.label_smoothing:g}")
    if train.class_weights == "balanced":
        details.append("classes weighted by their inverse frequency")
    stages = ", then for ".join(_stage(stage, train.unfreeze_from) for stage in train.stages or [])
    sentences = [
        f"The {'base ' * (len(study.entries) > 1)}model, {model.name}{options}, started from {start} "
        f"and took images of {height} × {width} pixels (height × width).",
        f"It was trained for {stages}, using {OPTIMIZERS[train.optimizer]} with {listed(details, None)}.",
        _augmentation(train.augment),
    ]
    if train.quick:
        sentences.append(
            f"The first {QUICK_FROZEN_SHARE:.0%} of the backbone's layers were frozen (quick fine-tuning)."
        )
    if train.flip_average:
        sentences.append(
            "Each prediction was the mean of the outputs for the image and for a flipped copy; "
            "the operations and latency count both."
        )
    if train.tiles:
        sentences.append(
            f"Each photo was cut into overlapping tiles of that size, {train.tiles} along its longer side, "
            "and the objects that neighbouring tiles shared were merged."
        )
    augmented = any(value for _, value in train.augment)
    cached = train.views and not (TASKS[settings.task].has_objects or model.sha256)
    if cached and augmented and any(stage.unfreeze == 0 for stage in train.stages or []):
        views = counted(train.views, "fixed augmented view")
        sentences.append(
            f"While the backbone was frozen, its features were cached for {views} of each image."
        )
    if train.patience:
        sentences.append(
            f"{'A stage' if len(train.stages or []) > 1 else 'Training'} stopped early "
            f"after {counted(train.patience, 'epoch')} without improvement."
        )
    sentences.append(f"The weights of the epoch with the best validation {study.measure.name} were kept.")
    return sentences


def _stage(stage: Stage, unfreeze_from: str) -> str:
    text = f"{counted(stage.epochs, 'epoch')} at a learning rate of {setting(stage.lr)}"
    if stage.unfreeze == "all":
        return text
    if stage.unfreeze == 0:
        return f"{text} with the backbone frozen"
    return f"{text} with {counted(stage.unfreeze, 'backbone layer')} unfrozen from the {unfreeze_from} end"


def _augmentation(augment: Augment) -> str:
    used = [AUGMENTATIONS.get(name, name + " ({:g})").format(value) for name, value in augment if value]
    return (
        f"Training images alone were augmented, by {listed(used, None)}."
        if used
        else "No augmentation was used."
    )


def _variants(study: Study) -> list[str]:
    sentences = []
    variants = study.manifest.variants
    if compared := [f"{v.name} ({_settings(v.overrides)})" for v in variants if v.kind == "compare"]:
        sentences.append(f"It was compared, on the same test images, with {listed(compared, None)}.")
    if ablated := [f"{key} {setting(values)}" for key, values in study.manifest.job.ablate.items()]:
        sentences.append(f"Ablations varied one setting of the base at a time: {listed(ablated, None)}.")
    # These switches apply only where they can, so a variant may lose one without naming it.
    trained = {entry.name: entry.settings.train for entry in study.entries if entry.settings}
    for switch, lack in {
        "quick": "Quick fine-tuning was not used",
        "flip_average": "No flipped copy was averaged",
    }.items():
        without = [name for name, train in trained.items() if not getattr(train, switch)]
        if 0 < len(without) < len(trained):
            sentences.append(f"{lack} for {listed(without, None)}.")
    return sentences


def _search(study: Study) -> list[str]:
    job = study.manifest.job
    ledgers = [ledger for planned in study.manifest.searches if (ledger := study.run.ledger(planned.ledger))]
    if not (job.search and ledgers):
        return []
    sizes = sorted({len(ledger.suggestions) for ledger in ledgers})
    trials = counted(sizes[0], "trial") if len(sizes) == 1 else f"{sizes[0]} to {sizes[-1]} trials"
    space = listed([f"{key} {_range(values)}" for key, values in ledgers[0].space.items()], None)
    pruning = " and early stopping by asynchronous successive halving" if job.search.prune else ""
    return [
        f"Settings were searched on validation data with Optuna{pruning}, in {trials} per model"
        f"{' and fold' * (job.repeat.folds > 1)}, over {space}.",
        "The winning settings were then trained anew"
        + (", and the ablations inherited those of the base." if job.ablate else "."),
    ]


def _evaluation(study: Study, evidence: Evidence) -> list[str]:
    manifest, measure = study.manifest, study.measure
    repeat = manifest.job.repeat
    seeds = repeat.seed_values
    sentences = [f"Each model was trained with {counted(len(seeds), 'seed')}, and test data decided nothing."]
    if short := [entry.name for entry in study.entries if len(entry.seeds) < len(seeds)]:
        sentences.append(f"Not every seed finished for {listed(short, 6)}.")
    if repeat.folds > 1:
        sentences.append(
            f"Each seed's predictions were pooled over {repeat.folds} folds, so every group was tested once."
        )
    if len(study.distinct(study.scored)) > 1 and study.entries[0].seeds and evidence.groups > 1:
        sentences.append(
            f"The variance of a difference in {measure.name} from the base was estimated from {RESAMPLES:,} "
            f"paired bootstrap resamples of the {evidence.groups:,} test groups"
            + (
                ", plus each variant's between-seed variance divided by its number of seeds."
                if len(seeds) > 1
                else "; with one seed, it holds for these trained weights only."
            )
        )
        sentences.append(
            "Intervals and two-sided tests used the t distribution with Welch–Satterthwaite degrees of "
            "freedom, and p-values were corrected by Holm's method."
        )
    results = [result for entry in study.entries for result in entry.done]
    if devices := sorted({f"{result.device} in {result.precision}" for result in results if result.device}):
        sentences.append(f"Training ran on {listed(devices, None)}.")
    if manifest.versions:
        sentences.append(
            f"The software was {listed([f'{k} {v}' for k, v in manifest.versions.items()], None)}."
        )
    return sentences


def _settings(values: dict[str, object]) -> str:
    return ", ".join(f"{key} = {setting(value)}" for key, value in values.items()) or "the same settings"


def _range(values: object) -> str:
    if not isinstance(values, dict):
        return f"in {setting(values)}"
    kind, (low, high) = next((kind, bounds) for kind, bounds in values.items() if bounds)
    return f"from {setting(low)} to {setting(high)}" + " (log scale)" * (kind == "log")
