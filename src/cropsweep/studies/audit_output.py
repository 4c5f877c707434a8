"""Writes an audit into OUT."""

from itertools import zip_longest

import pyarrow as pa

from cropsweep.datasets.audit import Audit
from cropsweep.datasets.facts import recall_thumbnails
from cropsweep.datasets.groups import require_column
from cropsweep.runs import Run, SeenImage

# At about 4 kB each. Beyond these, `evaluate` knows an image's exact copies only.
MOST_SEEN_THUMBNAILS = 20_000


def write_audit(audit: Audit, run: Run) -> None:
    by_name = sorted(range(len(audit.samples)), key=lambda row: audit.samples[row].image)
    parts = [audit.split(fold, audit.data.leaks).part_names(len(by_name)) for fold in range(audit.folds)]
    columns = {"split": parts[0]}
    if audit.folds > 1:
        columns |= {f"fold_{fold}": names for fold, names in enumerate(parts, 1)}
    run.write_csv(
        "split.csv",
        ["image", "group", *columns],
        (
            [audit.samples[row].image, int(audit.groups[row]), *(names[row] for names in columns.values())]
            for row in by_name
        ),
    )
    problems = sorted((problem.image, problem.problem, problem.detail) for problem in audit.summary.problems)
    run.write_csv("problems.csv", ["image", "problem", "detail"], problems)
    run.write_samples(_sample_table(audit).take(by_name))
    run.write_thumbnails(_thumbnails(audit, parts))
    run.write_seen_images(_seen_images(audit, parts))
    # Last, so that an OUT with a summary has all that the summary refers to.
    run.write_audit(audit.summary)


def _sample_table(audit: Audit) -> pa.Table:
    # The report looks strata up by the names in the job, which may differ from the header in case or spacing.
    strata = {name: require_column(name, audit.samples, "data.strata") for name in audit.data.strata}
    metadata = [
        sample.metadata | {name: sample.metadata.get(column, "") for name, column in strata.items()}
        for sample in audit.samples
    ]
    return pa.table(
        {
            "image": [sample.image for sample in audit.samples],
            "label": pa.array([sample.label for sample in audit.samples], pa.string()),
            "group": audit.groups.astype(str).tolist(),
            "width": [file.width for file in audit.files],
            "height": [file.height for file in audit.files],
            "metadata": pa.array([list(row.items()) for row in metadata], pa.map_(pa.string(), pa.string())),
        }
    )


def _thumbnails(audit: Audit, parts: list[list[str]]) -> dict[str, bytes]:
    summary = audit.summary
    sets = [summary.sheet, *(found.images for found in summary.copy_examples + summary.conflict_examples)]
    shown = {image.image for images in sets for image in images}
    digests = {
        file.sample.image: file.digest
        for file, *roles in zip(audit.files, *parts, strict=True)
        if "test" in roles or file.sample.image in shown
    }
    return dict(zip(digests, recall_thumbnails(list(digests.values())), strict=True))


def _seen_images(audit: Audit, parts: list[list[str]]) -> list[SeenImage]:
    """Files are in the order of their digests, so the first ones are a random sample."""
    files = [file for file, *roles in zip(audit.files, *parts, strict=True) if set(roles) != {"test"}]
    jpegs = recall_thumbnails([file.digest for file in files[:MOST_SEEN_THUMBNAILS]])
    return [SeenImage(file.sample.image, file.digest, jpeg) for file, jpeg in zip_longest(files, jpegs)]
