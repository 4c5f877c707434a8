"""cropsweep and its peers side by side, as the table in docs/performance.md.

    python benchmarks/compare.py DATA [--only coffee square ...] [--write docs/performance.md]

DATA holds the public datasets that docs/performance.md lists. ResNet-18's weights must be cached or within
reach; `python benchmarks/detection.py --help` says how to add Ultralytics. It takes 40 minutes on two cores.
With --only, --write replaces only those parts of the table. The search's peer starts Ray with its defaults,
which listen on the network and ask the cloud's metadata address where they run.
"""

import argparse
import platform
import re
import tempfile
from importlib.metadata import version
from pathlib import Path

import classification
import detection
import psutil
import search
import segmentation
from rows import HEADER

from cropsweep.training.device import Hardware, best_device, device_name

PARTS = {
    "coffee": lambda data, scratch: classification.time_to_accuracy(data / "coffee-leaves", scratch),
    "square": lambda data, scratch: classification.square_photos(data / "apple-leaves", scratch),
    "large": lambda _, scratch: classification.large_photos(scratch),
    "search": lambda data, scratch: search.recipe(data / "apple-leaves", scratch),
    "detect": lambda data, _: detection.measure(str(data / "strawberry-boxes")),
    "segment": lambda data, _: segmentation.measure(str(data / "coffee-lesions"), ["train.image_size=320"]),
}
BLOCK = re.compile(r"(?<=<!-- compare.py -->\n).*?(?=<!-- end -->)", re.DOTALL)


def hardware() -> str:
    info = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    device = best_device()
    card = "" if device.type == "cpu" else f" and {device_name(device)}"
    return (
        f"Measured on {psutil.cpu_count()} cores ({named[1] if named else platform.processor()}){card}, in "
        f"{Hardware.choose(device, 'auto').precision}, with Python {platform.python_version()}, "
        f"{', '.join(f'{name} {version(name)}' for name in ('torch', 'timm', 'ray'))}."
    )


def table(lines: dict[str, list[str]]) -> str:
    body = [f"| {part} {line}" for part in PARTS for line in lines.get(part, [])]
    return "\n".join([f"| Part {HEADER[0]}", f"|---{HEADER[1]}", *body, "", hardware(), ""])


def written(page: str) -> dict[str, list[str]]:
    return {part: re.findall(rf"^\| {part} (\|.*)$", BLOCK.search(page)[0], re.MULTILINE) for part in PARTS}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--write", type=Path, help="a page with the markers of docs/performance.md")
    given = parser.parse_args()
    lines = written(given.write.read_text("utf-8")) if given.write else {}
    if given.write and set(given.only) != set(PARTS) and hardware() not in given.write.read_text("utf-8"):
        parser.error("the table's other parts were measured on another setup. Leave out --only")
    for part in given.only:
        with tempfile.TemporaryDirectory() as scratch:
            lines[part] = [row.markdown() for row in PARTS[part](given.data, Path(scratch))]
        print(*lines[part], sep="\n", flush=True)
        if given.write:
            page = BLOCK.sub(lambda _: table(lines), given.write.read_text("utf-8"))
            given.write.write_text(page, "utf-8")
    print(f"\n{table(lines)}")


if __name__ == "__main__":
    main()
