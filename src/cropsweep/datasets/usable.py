"""The files that decode, in the order of their content, and their pack."""

from collections import deque
from collections.abc import Iterable, Sequence
from itertools import groupby
from pathlib import Path

from cropsweep.datasets.facts import Facts, Progress, read_images, recall_facts
from cropsweep.datasets.pack import draft_pack, pack_path, shapes_digest, write_pack
from cropsweep.datasets.samples import Sample
from cropsweep.datasets.scan import ImageFile, Scan, check_enough_usable, unreadable
from cropsweep.records import Problem


def usable_files(
    scan: Scan, pack_size: tuple[int, int] | None, progress: Progress
) -> tuple[list[ImageFile], dict[str, Facts], list[Problem]]:
    """The files that decode, in the order of a pack's rows, with their facts and all the problems."""
    candidates = sorted(scan.files, key=_content_order)
    facts = recall_facts(list({file.digest for file in candidates}))
    if pack_size:
        ensure_pack(candidates, facts, pack_size, progress)
    else:
        unseen = _distinct(file for file in candidates if file.digest not in facts)
        deque(read_images(unseen, facts, None, progress), maxlen=0)

    files = _readable(candidates, facts)
    problems = scan.problems + [
        unreadable(file.sample, reason) for file in scan.files if (reason := facts[file.digest].unreadable)
    ]
    check_enough_usable(len(files), problems)
    return files, facts, problems


def ensure_pack(
    files: Sequence[ImageFile], facts: dict[str, Facts], size: tuple[int, int], progress: Progress
) -> Path:
    def path_of_readable() -> Path:
        return pack_path(((file.digest, file.sample.shapes) for file in _readable(files, facts)), *size)

    path = path_of_readable()
    if path.is_file() and all(file.digest in facts for file in files):
        return path
    samples: dict[str, list[Sample]] = {}
    for file in files:
        samples.setdefault(file.digest, []).append(file.sample)
    decoded = read_images(_distinct(_readable(files, facts)), facts, size, progress)
    # Decoding may find more unreadable files, so the pack's name is known only once it is written.
    with draft_pack() as draft:
        write_pack(draft, ((pixels, s.shapes) for digest, pixels in decoded for s in samples[digest]))
        path = path_of_readable()
        # Windows cannot replace a file that another run has mapped.
        return path if path.is_file() else draft.replace(path)


def _content_order(file: ImageFile) -> tuple[str, ...]:
    """Names come last, so renaming or moving files changes no split, pack or fingerprint."""
    sample = file.sample
    label = (sample.label or "") if sample.value is None else repr(sample.value)
    return file.digest, shapes_digest(sample.shapes), label, sample.part or "", sample.image


def _distinct(files: Iterable[ImageFile]) -> list[ImageFile]:
    return [next(alike) for _, alike in groupby(files, key=lambda file: file.digest)]


def _readable(files: Iterable[ImageFile], facts: dict[str, Facts]) -> list[ImageFile]:
    """All but those known to be unreadable."""
    return [file for file in files if not (file.digest in facts and facts[file.digest].unreadable)]
