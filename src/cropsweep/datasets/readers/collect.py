"""What every reader shares: gathering samples and problems into one sample table."""

import os
import posixpath
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from cropsweep.datasets.readers.files import SourceFiles, stem_of
from cropsweep.datasets.readers.names import natural_order, plain
from cropsweep.datasets.samples import Sample, SampleTable
from cropsweep.errors import InputError
from cropsweep.images import UnreadableImage
from cropsweep.records import Problem

_HELD_OUT_RANK = {None: 0, "train": 1, "val": 2, "test": 3}


class Collector:
    def __init__(self, files: SourceFiles, source_format: str) -> None:
        self.files = files
        self.format = source_format
        self.samples: dict[str, Sample] = {}
        self.problems: list[Problem] = []

    def note(self, name: str, problem: str, detail: str, left_out: bool = False) -> None:
        name = name.encode(errors="backslashreplace").decode()
        self.problems.append(Problem(image=name, problem=problem, detail=detail, left_out=left_out))

    def lose(self, name: str, problem: str, detail: str) -> None:
        self.note(name, problem, detail, left_out=True)

    def only_match(self, matches: list[str], written: str, where: str) -> str | None:
        """The one image that a label means, or None with the problem recorded."""
        if len(matches) == 1:
            return matches[0]
        if matches:
            self.lose(written, "ambiguous image", f"{where} could mean {matches[0]} or {matches[1]}.")
        else:
            self.lose(written or where, "missing image", f"{where} labels an image that is not there.")
        return None

    def add(self, sample: Sample, where: str = "The source") -> None:
        """An image that is listed twice counts once, on the held-out side."""
        if sample.image != sample.image.encode(errors="replace").decode():
            self.lose(sample.image, "unusable name", "The name is not UTF-8. Rename the file or its folder.")
            return
        earlier = self.samples.setdefault(sample.image, sample)
        if earlier is sample:
            return
        kept = self.samples[sample.image] = max(earlier, sample, key=lambda one: _HELD_OUT_RANK[one.part])
        side = f", in {kept.part}" if kept.part else ""
        self.note(sample.image, "listed twice", f"{where}: the image counts once{side}.")

    def lose_unlabelled(self, suffix: str) -> None:
        """Report the images that lie among labelled ones. Other folders may hold masks or previews."""
        folders = {posixpath.dirname(image) for image in self.samples}
        stems = {stem_of(problem.image) for problem in self.problems if problem.left_out}
        for image in self.files.images:
            if (
                image not in self.samples
                and posixpath.dirname(image) in folders
                and stem_of(image) not in stems
            ):
                detail = f"It has no {suffix} file. If it shows no objects, save one without any."
                self.lose(image, "no label", detail)

    @contextmanager
    def reading(self, name: str) -> Iterator[None]:
        """One bad label file or image costs that image, not the dataset."""
        try:
            yield
        except UnreadableImage as error:
            self.lose(name, "unreadable image", f"{Path(error.args[0]).name}: {error.reason}")
        except InputError as error:
            self.lose(name, "unreadable label", str(error).replace(f"{self.files.root}{os.sep}", ""))
        except (KeyError, IndexError, TypeError, ValueError, AttributeError, OverflowError) as error:
            cause = f"{error} is missing" if isinstance(error, KeyError) else str(error)
            self.lose(name, "unreadable label", f"Not valid {self.format}: {cause}. Export it again.")

    def table(self) -> SampleTable:
        samples = [self.samples[image] for image in sorted(self.samples)]
        if not samples:
            raise InputError(self._explain_nothing_read())
        shapes = [shape for sample in samples for shape in sample.shapes]
        labels = {sample.label for sample in samples if sample.label is not None}
        classes = natural_order(labels | {shape.label for shape in shapes})
        if not classes:
            cause = "".join(f"{problem.image}: {problem.detail} " for problem in self.problems[:1])
            raise InputError(
                f"The {self.format} files in {self.files.root} mark no objects. {cause}Export them again."
            )
        self._note_similar(classes)
        outlined = sum(bool(shape.polygons or shape.rle) for shape in shapes)
        if labels:
            return SampleTable(self.format, "classify", classes, samples, self.problems)
        # A few outlines among boxes, as Roboflow's smart polygon leaves, do not make a set of masks.
        if 2 * outlined > len(shapes):
            return SampleTable(self.format, "segment", classes, samples, self.problems)
        return SampleTable(self.format, "detect", classes, samples, self.problems)

    def _note_similar(self, classes: list[str]) -> None:
        spellings = defaultdict(list)
        for name in classes:
            if any(map(str.isalpha, name)):
                spellings[plain(name)].append(name)
        for first, *others in spellings.values():
            for other in others:
                detail = f"'{first}' and '{other}' count as two classes. If they are one, spell them alike."
                self.note(other, "similar class names", detail)

    def _explain_nothing_read(self) -> str:
        opening = f"No labelled image was found in {self.files.root} (read as {self.format})."
        if not self.problems:
            return f"{opening} Check data.source."
        commonest, count = Counter(problem.problem for problem in self.problems).most_common(1)[0]
        example = next(problem for problem in self.problems if problem.problem == commonest)
        remedy = " Keep the images in or below that folder." if commonest == "missing image" else ""
        return f"{opening} {count} × {commonest}, such as '{example.image}': {example.detail}{remedy}"
