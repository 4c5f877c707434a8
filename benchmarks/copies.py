"""Recall, false merges and CPU time of copy detection, on public photos and synthetic copies of them.

    python benchmarks/copies.py DATA [--photos 300] [--seed 1] [--only recall props ...] [--growth 20000]

DATA holds coffee-leaves, apple-leaves and strawberry-boxes. Seed 0 was used to choose the thresholds.
"""

import argparse
import resource
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from cropsweep.datasets.copies import describe, find_copies
from cropsweep.datasets.links import merge

Random = np.random.Generator
Edit = Callable[[np.ndarray, Random], np.ndarray]
# The number of the photo an image came from, the kind of copy it is, and its pixels.
Image = tuple[int, str, np.ndarray]


def flip(pixels: np.ndarray, random: Random) -> np.ndarray:
    return cv2.flip(pixels, int(random.integers(2)))


def rotate(pixels: np.ndarray, random: Random) -> np.ndarray:
    """Any angle, in the same or an enlarged frame, with the corners filled as common libraries fill them."""
    height, width = pixels.shape[:2]
    matrix = cv2.getRotationMatrix2D(((width - 1) / 2, (height - 1) / 2), random.uniform(0, 360), 1)
    size = np.array([width, height])
    if random.random() < 0.3:
        size = np.ceil(np.abs(matrix[:, :2]) @ size).astype(int)
        matrix[:, 2] += (size - [width, height]) / 2
        border = cv2.BORDER_CONSTANT
    else:
        border = random.choice([cv2.BORDER_CONSTANT] * 2 + [cv2.BORDER_REFLECT_101, cv2.BORDER_REPLICATE])
    fill = (int(random.choice([0, 0, 114, 255])),) * 3
    return cv2.warpAffine(pixels, matrix, size.tolist(), borderMode=int(border), borderValue=fill)


def crop(pixels: np.ndarray, random: Random) -> np.ndarray:
    height, width = (int(side * random.uniform(0.55, 0.95)) for side in pixels.shape[:2])
    top, left = random.integers(pixels.shape[0] - height + 1), random.integers(pixels.shape[1] - width + 1)
    return pixels[top : top + height, left : left + width]


def rescale(pixels: np.ndarray, random: Random) -> np.ndarray:
    scale = random.uniform(0.4, 1.5)
    return cv2.resize(pixels, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)


def stretch(pixels: np.ndarray, random: Random) -> np.ndarray:
    return cv2.resize(pixels, (224, 224) if pixels.shape[0] != pixels.shape[1] else (320, 240))


def brighten(pixels: np.ndarray, random: Random) -> np.ndarray:
    levels = 255 * (np.arange(256) / 255) ** random.uniform(0.8, 1.25) * random.uniform(0.6, 1.4)
    return cv2.LUT(pixels, levels.clip(0, 255).astype(np.uint8))


def add_noise(pixels: np.ndarray, random: Random) -> np.ndarray:
    noise = random.standard_normal(pixels.shape, np.float32) * random.uniform(5, 20)
    return (pixels + noise).clip(0, 255).astype(np.uint8)


def recompress(pixels: np.ndarray, random: Random) -> np.ndarray:
    encoded = cv2.imencode(".jpg", pixels, [cv2.IMWRITE_JPEG_QUALITY, int(random.integers(20, 71))])[1]
    return cv2.imdecode(encoded, cv2.IMREAD_COLOR)


def combine(pixels: np.ndarray, random: Random) -> np.ndarray:
    """Three or four different edits, in any order."""
    edits = [flip, rotate, crop, rescale, brighten, add_noise, recompress]
    for index in random.permutation(len(edits))[: random.integers(3, 5)]:
        pixels = edits[index](pixels, random)
    return pixels


EDITS: dict[str, Edit] = {
    "flipped": flip,
    "rotated": rotate,
    "cropped": crop,
    "rescaled": rescale,
    "stretched": stretch,
    "brightened": brighten,
    "noised": add_noise,
    "recompressed": recompress,
    "combined": combine,
}


def with_props(pixels: np.ndarray, random: Random, moving: bool) -> np.ndarray:
    """The photo on a plain board with the same ruler, colour bar and printed label as every other."""
    props = np.full((110, 440, 3), 245, np.uint8)
    printing = np.random.default_rng(0)
    for x in range(10, 430, 6):
        cv2.line(props, (x, 0), (x, 22 if x % 30 == 10 else 12), (0, 0, 0), 2)
    for number, x in enumerate(range(5, 420, 30)):
        cv2.putText(props, str(number), (x, 42), cv2.FONT_HERSHEY_SIMPLEX, 0.6, (0, 0, 0), 2)
    cv2.putText(props, "PLOT 7B/K4", (5, 92), cv2.FONT_HERSHEY_SIMPLEX, 1.1, (0, 0, 0), 3)
    props[55:105, 230:430] = printing.integers(256, size=(5, 20, 3)).repeat(10, 0).repeat(10, 1)
    board = np.full((384, 512, 3), 225, np.uint8)
    height, width = pixels.shape[:2]
    subject = cv2.resize(pixels, (width * 200 // height, 200), interpolation=cv2.INTER_AREA)[:, :500]
    top, left = (random.integers(0, 50), random.integers(0, 72)) if moving else (20, 36)
    below = not moving or random.random() < 0.5
    top += 220 * below
    board[top : top + 110, left : left + 440] = props
    top, left = 10 if below else 174, (512 - subject.shape[1]) // 2
    board[top : top + 200, left : left + subject.shape[1]] = subject
    return (board + 2 * random.standard_normal(board.shape, np.float32)).clip(0, 255).astype(np.uint8)


def in_pot(pixels: np.ndarray) -> np.ndarray:
    """The photo on 3% of a richly textured scene that is the same for every photo."""
    grain = np.random.default_rng(0).integers(256, size=(48, 48, 3), dtype=np.uint8)
    scene = cv2.resize(grain, (384, 384), interpolation=cv2.INTER_CUBIC)
    scene[160:226, 160:226] = cv2.resize(pixels, (66, 66), interpolation=cv2.INTER_AREA)
    return scene


def blobs(random: Random, side: int = 256) -> np.ndarray:
    """One to four soft ellipses on black, like a fluorescence frame."""
    frame = np.zeros((side, side), np.uint8)
    for _ in range(random.integers(1, 5)):
        centre, axes = random.uniform(0.25, 0.75, 2) * side, random.uniform(0.08, 0.4, 2) * side
        cv2.ellipse(frame, (centre, axes, random.uniform(0, 180)), int(random.integers(90, 256)), -1)
    return cv2.cvtColor(cv2.GaussianBlur(frame, (0, 0), side / 100), cv2.COLOR_GRAY2RGB)


def read(path: Path) -> np.ndarray:
    return cv2.cvtColor(cv2.imread(str(path)), cv2.COLOR_BGR2RGB)


def photo_paths(folder: Path) -> list[Path]:
    return sorted(path for path in folder.rglob("*") if path.suffix.lower() == ".jpg")


def photos(folder: Path, count: int, seed: int) -> Iterator[np.ndarray]:
    """A random sample. Seed 0 draws from every third file and other seeds from the rest."""
    paths = [path for number, path in enumerate(photo_paths(folder)) if (number % 3 == 0) == (seed == 0)]
    return (read(paths[index]) for index in np.random.default_rng(seed).permutation(len(paths))[:count])


def with_copies(
    originals: Iterable[np.ndarray], random: Random, kinds: Iterable[str] = EDITS, each: int = 1
) -> Iterator[Image]:
    """Every original, then its copies. With one copy each, no copy can be reached through an easier one."""
    kinds = list(kinds)
    for photo, pixels in enumerate(originals):
        yield photo, "original", pixels
        for copy in range(each):
            kind = kinds[(photo * each + copy) % len(kinds)]
            yield photo, kind, EDITS[kind](pixels, random)


@dataclass
class Outcome:
    photos: list[int]
    kinds: list[str]
    groups: list[int]
    describe_seconds: float
    search_seconds: float

    def found(self) -> dict[str, list[bool]]:
        """Per kind, whether each copy is in the group of its photo's first image."""
        home: dict[int, int] = {}
        found = defaultdict(list)
        for photo, kind, group in zip(self.photos, self.kinds, self.groups, strict=True):
            if photo in home:
                found[kind].append(home[photo] == group)
            home.setdefault(photo, group)
        return found

    def recall(self) -> float:
        return float(np.concatenate(list(self.found().values())).mean())

    def merged(self) -> int:
        """The number of photos that share a group with another photo."""
        members = set(zip(self.groups, self.photos, strict=True))
        sizes = Counter(group for group, _ in members)
        return len({photo for group, photo in members if sizes[group] > 1})


def measure(images: Iterable[Image]) -> Outcome:
    photo_numbers, kinds, signatures, describe_seconds = [], [], [], 0.0
    for photo, kind, pixels in images:
        start = time.process_time()
        signatures.append(describe(pixels))
        describe_seconds += time.process_time() - start
        photo_numbers.append(photo)
        kinds.append(kind)
    # In an audit the order is that of the content digests, so copies are not next to each other.
    order = np.random.default_rng(0).permutation(len(signatures))
    start = time.process_time()
    pairs = find_copies([signatures[index] for index in order])
    search_seconds = time.process_time() - start
    groups = merge(len(order), (order[[pair.first, pair.second]].tolist() for pair in pairs))
    return Outcome(photo_numbers, kinds, groups.tolist(), describe_seconds, search_seconds)


def strawberries(paths: list[Path]) -> tuple[Outcome, int, int]:
    """The outcome, and how many source photos that cross splits are wholly grouped, of how many."""
    sources = np.unique([path.name.split(".rf.")[0] for path in paths], return_inverse=True)[1].tolist()
    outcome = measure((source, "exported", read(path)) for source, path in zip(sources, paths, strict=True))
    splits, groups = defaultdict(set), defaultdict(set)
    for source, path, group in zip(sources, paths, outcome.groups, strict=True):
        splits[source].add(path.parent.parent.name)
        groups[source].add(group)
    crossing = [source for source in splits if len(splits[source]) > 1]
    return outcome, sum(len(groups[source]) == 1 for source in crossing), len(crossing)


def report(title: str, outcome: Outcome) -> None:
    count = len(outcome.photos)
    print(f"{title}: {count} images")
    print(f"  grouped {outcome.recall():.1%}; merged {outcome.merged()} of {len(set(outcome.photos))} photos")
    print("  " + ", ".join(f"{kind} {sum(hits)}/{len(hits)}" for kind, hits in outcome.found().items()))
    describing, searching = (
        1000 * each / count for each in (outcome.describe_seconds, outcome.search_seconds)
    )
    print(f"  CPU ms per image: describe {describing:.1f}, search {searching:.1f}", flush=True)


def report_published(folder: Path) -> None:
    """Name every pair in a dataset as it was published, so that each can be looked at."""
    paths = photo_paths(folder)
    pairs = find_copies([describe(read(path)) for path in paths])
    print(f"{folder.name} as published: {len(pairs)} pairs among {len(paths)} photos")
    for pair in pairs:
        print(f"  {paths[pair.first].name} and {paths[pair.second].name}: {pair.detail}")


def scenes(data: Path, count: int, seed: int) -> Iterator[tuple[str, str, Iterable[Image]]]:
    """The part of the benchmark, a title and the images, for each synthetic dataset."""
    random = np.random.default_rng(seed)
    for name in ("coffee-leaves", "apple-leaves"):
        yield "recall", f"{name}, one copy each", with_copies(photos(data / name, count, seed), random)
        images = with_copies(photos(data / name, count // 2, seed), random, each=2)
        yield (
            "orphans",
            f"{name}, two copies, no original",
            (each for each in images if each[1] != "original"),
        )
        images = with_copies(photos(data / name, count // 10, seed), random, each=18)
        yield "crowds", f"{name}, 18 copies each", images
        for moving in (False, True):
            boards = (with_props(each, random, moving) for each in photos(data / name, count // 2, seed))
            yield "props", f"{name}, {'moving' if moving else 'fixed'} ruler", with_copies(boards, random)
    boards = (with_props(each, random, True) for each in photos(data / "coffee-leaves", count // 10, seed))
    yield "props", "coffee-leaves, moving ruler, 12 copies each", with_copies(boards, random, each=12)
    leaves = photos(data / "apple-leaves", count // 2, seed)
    yield (
        "props",
        "apple-leaves as seedlings in one pot",
        with_copies((in_pot(each) for each in leaves), random),
    )
    plain = ["flipped", "recompressed"]
    yield "plain", "blobs on black", with_copies((blobs(random) for _ in range(count)), random, plain)
    leaves = photos(data / "coffee-leaves", count, seed)
    tiny = (cv2.resize(each, (32, 16), interpolation=cv2.INTER_AREA) for each in leaves)
    yield "plain", "coffee-leaves at 32×16", with_copies(tiny, random, ["flipped"])


def distorted(pixels: np.ndarray, random: Random) -> np.ndarray:
    """A photo bent too far to be a copy, which stands in for another photo of the same kind."""
    rows, columns = np.indices((384, 512), np.float32)
    bend = cv2.resize(
        random.normal(0, 0.07, (7, 9, 2)).astype(np.float32), (512, 384), interpolation=cv2.INTER_CUBIC
    )
    x, y = (columns / 512 + bend[..., 0]) * pixels.shape[1], (rows / 384 + bend[..., 1]) * pixels.shape[0]
    return cv2.remap(pixels, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REFLECT_101)


def padded_to(count: int, data: Path, originals: int, seed: int) -> Iterator[Image]:
    """Coffee leaves with a copy each, among distorted leaves and strawberries: `count` images in all."""
    random = np.random.default_rng(seed)
    yield from with_copies(photos(data / "coffee-leaves", originals, seed), random)
    paths = sorted([*data.glob("coffee-leaves/leaf/*.jpg"), *data.glob("strawberry-boxes/*/images/*.jpg")])
    for photo in range(2 * originals, count):
        yield photo, "original", distorted(read(paths[random.integers(len(paths))]), random)


def report_growth(count: int, data: Path, seed: int) -> None:
    seconds = []
    for size in (count // 10, count):
        outcome = measure(padded_to(size, data, min(count // 25, 400), seed))
        report("growth (synthetic copies and distorted photos)", outcome)
        seconds.append(outcome.describe_seconds + outcome.search_seconds)
    print(f"  ten times the images took {seconds[1] / seconds[0]:.1f} times the CPU time")


def main() -> None:
    parts = ["recall", "orphans", "crowds", "props", "plain", "strawberry", "published"]
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("--photos", type=int, default=300)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument(
        "--growth", type=int, metavar="N", help="instead, time N images against a tenth as many"
    )
    arguments = parser.parse_args()
    cv2.setNumThreads(1)
    if arguments.growth:
        report_growth(arguments.growth, arguments.data, arguments.seed)
        arguments.only = []
    for part, title, images in scenes(arguments.data, arguments.photos, arguments.seed):
        if part in arguments.only:
            report(f"{title} (synthetic copies)", measure(images))
    if "strawberry" in arguments.only:
        paths = sorted(arguments.data.glob("strawberry-boxes/*/images/*.jpg"))
        outcome, caught, crossing = strawberries(paths)
        report("strawberry-boxes", outcome)
        print(f"  caught {caught} of {crossing} source photos that cross splits")
    if "published" in arguments.only:
        report_published(arguments.data / "coffee-leaves")
        report_published(arguments.data / "apple-leaves")
    print(f"peak memory {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:.0f} MB (on Linux)")


if __name__ == "__main__":
    main()
