"""What a run says before it trains: the data it found, and the settings it derived."""

from cropsweep.datasets.phrases import class_noun, counted, listed
from cropsweep.records import AuditSummary, TrialSettings
from cropsweep.studies.watcher import Watcher


def announce_data(audit: AuditSummary, watcher: Watcher) -> None:
    parts = ", ".join(f"{size:,} {part}" for part, size in audit.part_sizes.items() if size)
    classes = counted(len(audit.classes), *class_noun(audit.task))
    watcher.say(f"Data: {audit.images:,} images in {classes} ({audit.source_format}); {parts}.")
    for finding in audit.findings:
        watcher.say(f"  {finding}")
    for warning in audit.warnings:
        watcher.warn(warning)


def describe_settings(settings: TrialSettings) -> str:
    if grading := settings.grading:
        grader = grading.grader
        inputs = ["thermal features"] * bool(grading.canopy)
        inputs += [f"the {listed(grader.symptoms)} of {grader.masks} masks"] * bool(grading.symptoms)
        return f"{grader.name} on {listed(inputs)}"
    train, (height, width) = settings.train, settings.preprocessing.image_size
    stages = ", then ".join(
        f"{stage.epochs} epochs at lr {stage.lr:.3g}"
        + ("" if stage.unfreeze == "all" else f" with {stage.unfreeze} layers unfrozen")
        for stage in train.stages or []
    )
    return (
        f"{settings.model.name} ({'pretrained' if settings.weights else 'from scratch'}), "
        f"{height}×{width} images, batch {train.batch_size}, {train.optimizer}, {stages}, "
        f"{train.schedule} schedule{', quick fine-tuning' * bool(train.quick)}"
    )
