"""A folder per class, on its own or inside train, val and test folders."""

from cropsweep.datasets.readers.collect import Collector
from cropsweep.datasets.readers.files import SourceFiles
from cropsweep.datasets.readers.label_table import add_metadata
from cropsweep.datasets.readers.names import part_named, plain, tidy
from cropsweep.datasets.samples import Part, Sample, SampleTable
from cropsweep.job import Data

_Folders = dict[str, list[str]]  # image → the folders above it, outermost first


def read(files: SourceFiles, data: Data) -> SampleTable | None:
    if files.given:
        return None
    folders = _without_wrappers({image: image.split("/")[:-1] for image in files.images})
    if not any(folders.values()):
        return None
    found = Collector(files, "class folders")
    parts = _part_folders(folders)
    inner_parts = _inner_parts(folders)
    unlabelled = _unlabelled_tests(folders, parts)
    for folder in unlabelled:
        found.lose(folder, "no label", "The folder has no class folders, so its images cannot be scored.")

    for image, steps in folders.items():
        part: Part | None = None
        if steps and steps[0] in unlabelled:
            continue
        if steps and steps[0] in parts:
            part = parts[steps[0]]
            # Unpacking train.zip into a folder of its name gives train/train.
            doubled = len(steps) > 2 and plain(steps[1]) in (plain(steps[0]), "images")
            steps = steps[2 if doubled else 1 :]
        elif steps and parts:
            if "train" in parts.values():
                found.lose(image, "outside the split", f"Move it into one of: {', '.join(parts)}.")
                continue
            part = "train"
        elif steps and inner_parts:
            part = inner_parts.get(image)
            if part is None:
                found.lose(image, "outside the split", "Move it into a part folder of its class.")
                continue
        if steps:
            found.add(Sample(image, files.root / image, tidy(steps[0]), part))
        else:
            found.lose(image, "no label", "It is not in a class folder.")
    add_metadata(found, data)
    return found.table()


def _without_wrappers(folders: _Folders) -> _Folders:
    """Drop a folder that holds everything, unless it is a part or the only class."""
    while len(outermost := {steps[0] for steps in folders.values() if steps}) == 1:
        depths = [len(steps) for steps in folders.values()]
        if part_named(outermost.pop()) or 2 * sum(depth > 1 for depth in depths) <= len(depths):
            break
        folders = {image: steps[1:] for image, steps in folders.items()}
    return folders


def _part_folders(folders: _Folders) -> dict[str, Part]:
    """Empty unless the source is split. Beside `control`, a folder of images called `test` is a class."""
    outermost = sorted({steps[0] for steps in folders.values() if steps})
    parts = {folder: part for folder in outermost if (part := part_named(folder))}
    has_classes = any(len(steps) > 1 and steps[0] in parts for steps in folders.values())
    return parts if has_classes or len(parts) == len(outermost) else {}


def _inner_parts(folders: _Folders) -> dict[str, Part]:
    """Each image's part, where the nesting is rust/train, rust/test. A few strays do not undo that split."""
    inside = {image: steps[1] for image, steps in folders.items() if len(steps) > 1}
    parts = {image: part for image, folder in inside.items() if (part := part_named(folder))}
    in_classes = sum(map(bool, folders.values()))
    mostly = "train" in parts.values() and 2 * len(parts) > in_classes
    return parts if mostly or len(parts) == in_classes else {}


def _unlabelled_tests(folders: _Folders, parts: dict[str, Part]) -> list[str]:
    """Competitions publish a test folder without its answers."""
    labelled = {
        steps[0] for steps in folders.values() if len(steps) > 1 and plain(steps[-1]) != plain(steps[0])
    }
    return [folder for folder, part in parts.items() if part == "test" and folder not in labelled]
