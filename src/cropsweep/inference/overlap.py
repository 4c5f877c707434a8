"""Which new images are copies of each other, or of images that the model learnt from."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass, replace

from cropsweep.datasets import copies, memo
from cropsweep.datasets.facts import Progress, recall_facts, recall_signatures, recall_thumbnails
from cropsweep.datasets.links import Link, link_equal, merge
from cropsweep.datasets.parallel import map_in_threads, one_thread_per_call
from cropsweep.datasets.readers import read_source
from cropsweep.datasets.scan import ImageFile, scan
from cropsweep.datasets.usable import usable_files
from cropsweep.errors import InputError
from cropsweep.images import decode
from cropsweep.records import TrialSettings
from cropsweep.runs import Run, SeenImage
from cropsweep.storage import Location


@dataclass(frozen=True)
class Overlap:
    links: list[Link]  # between new images that show one photo
    copies: dict[int, tuple[str, str]]  # by new image: a training or validation image, and the evidence
    caveat: str | None  # what could not be checked


def find_overlap(run: Run, settings: TrialSettings, files: list[ImageFile], progress: Progress) -> Overlap:
    used = {"train", "val", *(["excluded"] if settings.leaks == "keep" else [])}
    names = {image for image, part in run.parts(settings.fold).items() if part in used}
    recorded = run.seen_images()
    seen = (
        [one for one in recorded if one.image in names]
        if recorded
        else _from_source(run, settings, names, progress)
    )
    pictured = [one for one in seen if one.jpeg]

    # One numbering for both: the new images, then those seen with a thumbnail, then the rest.
    digests = [file.digest for file in files]
    seen = pictured + [one for one in seen if not one.jpeg]
    signatures = recall_signatures(digests) + _signatures(pictured, progress)
    altered = copies.find_copies(
        signatures, lambda done: progress("Finding copies", done, len(files)), new=len(files)
    )
    progress("Finding copies", len(files), len(files))
    evidence = {(pair.first, pair.second): pair.detail for pair in altered}
    evidence |= dict.fromkeys(link_equal(digests + [one.digest for one in seen]), "identical files")

    photos = merge(len(files) + len(seen), evidence).tolist()
    originals = {photo: one.image for photo, one in zip(photos[len(files) :], seen, strict=True)}
    found = {
        row: (originals[photo], "by way of another copy")
        for row, photo in enumerate(photos[: len(files)])
        if photo in originals
    }
    for (row, other), detail in evidence.items():
        if row < len(files) <= other:
            found[row] = seen[other - len(files)].image, detail
    return Overlap(link_equal(photos[: len(files)]), found, _caveat(len(names), len(seen), len(pictured)))


def _signatures(seen: list[SeenImage], progress: Progress) -> list[bytes]:
    """The audit's, if it was made on this machine. Others come from the thumbnails, once."""
    audited = [
        digest for digest, facts in recall_facts([one.digest for one in seen]).items() if not facts.unreadable
    ]
    keys = {one.digest: f"seen/{copies.REVISION}/{one.digest}" for one in seen}
    known = {digest: entry for digest, entry in zip(keys, memo.recall(keys.values()), strict=True) if entry}
    known |= zip(audited, recall_signatures(audited), strict=True)
    unknown = [one for one in seen if one.digest not in known]
    with one_thread_per_call():
        described = map_in_threads(lambda one: copies.describe(decode(one.jpeg or b"")), unknown)
        for done, (one, signature) in enumerate(zip(unknown, described, strict=True), 1):
            known[one.digest] = signature
            progress("Reading training images", done, len(unknown))
    memo.remember({keys[one.digest]: known[one.digest] for one in unknown})
    return [known[one.digest] for one in seen]


def _from_source(run: Run, settings: TrialSettings, names: set[str], progress: Progress) -> list[SeenImage]:
    """An earlier version kept no record, but the dataset may still be on this machine."""
    data = run.manifest().job.data
    if not Location.of(data.source).is_remote:
        with suppress(InputError):
            table = read_source(data, settings.task)
            table = replace(table, samples=[s for s in table.samples if s.image in names], problems=[])
            files = usable_files(scan(table), None, progress)[0]
            jpegs = recall_thumbnails([file.digest for file in files])
            return [
                SeenImage(file.sample.image, file.digest, jpeg)
                for file, jpeg in zip(files, jpegs, strict=True)
            ]
    return []


def _caveat(used: int, known: int, pictured: int) -> str | None:
    if known < used:
        return (
            f"Copies of {used - known:,} of the {used:,} training and validation images could not be looked "
            "for: the run has no record of them, and they are not on this machine. Running its job again "
            "adds the record, and trains nothing."
        )
    if pictured < used:
        return f"Only exact copies were looked for of {used - pictured:,} of the {used:,} training images."
    return None
