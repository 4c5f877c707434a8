"""Speed and memory of the audit and the pack, on synthetic leaves.

    python benchmarks/audit.py [--images 1000] [--photos 40] [--scale 2000] [--source FOLDER]

A size of 0 skips that part. `--source` times the first part on your own class folders or label table.
Each measurement runs in a new process with an empty cache.
"""

import argparse
import os
import resource
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from commands import in_new_process
from PIL import Image
from synthetic import PHOTO_SIZE, leaf_path, leaves

from cropsweep.datasets.audit import Audit, audit
from cropsweep.datasets.parallel import map_in_threads
from cropsweep.datasets.readers import read_source
from cropsweep.datasets.scan import scan
from cropsweep.job import Data

PACK_SIDE = 224


def run_audit(data: Data, pack_size: tuple[int, int] | None) -> Audit:
    result = audit(scan(read_source(data)), data, pack_size=pack_size)
    _ = result.summary
    return result


def time_audit(data: Data) -> dict[str, float]:
    started = time.perf_counter()
    result = run_audit(data, (PACK_SIDE, PACK_SIDE))
    first = time.perf_counter()
    run_audit(data, (PACK_SIDE, PACK_SIDE))
    return {
        "images": len(result.samples),
        "groups": result.summary.groups,
        "first": first - started,
        "second": time.perf_counter() - first,
        "peak_gb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        / (1e9 if sys.platform == "darwin" else 1e6),
    }


def time_photos(data: Data) -> dict[str, float]:
    started = time.perf_counter()
    result = run_audit(data, (PACK_SIDE, PACK_SIDE))
    audited = time.perf_counter()
    result.pack(PACK_SIDE, PACK_SIDE).unlink()
    result.pack(PACK_SIDE, PACK_SIDE)
    packed = time.perf_counter()

    def plain(path: Path) -> None:
        with Image.open(path) as image:
            image.convert("RGB").resize((PACK_SIDE, PACK_SIDE * 3 // 4), Image.Resampling.BILINEAR)

    paths = [sample.path for sample in result.samples]
    for path in paths:
        plain(path)
    looped = time.perf_counter()
    list(map_in_threads(plain, paths))
    return {
        "Pillow loop": looped - packed,
        "Pillow loop on all cores": time.perf_counter() - looped,
        "pack": packed - audited,
        "audit and pack": audited - started,
    }


def measure(work: Callable[[Data], dict[str, float]], source: Path, **settings: str) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as cache:
        os.environ["CROPSWEEP_CACHE"] = cache
        return in_new_process(work, Data(source=str(source), **settings))


def report(name: str, result: dict[str, float]) -> None:
    print(
        f"{name}: {result['images']:,} images in {result['groups']:,} groups, {result['first']:.1f} s "
        f"({result['images'] / result['first']:.0f} images/s), peak {result['peak_gb']:.2f} GB; "
        f"second audit {result['second']:.2f} s",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--images", type=int, default=1000, help="512×512 images to audit and pack")
    parser.add_argument("--photos", type=int, default=40, help="12-megapixel photos to pack; at least 12")
    parser.add_argument("--scale", type=int, default=2000, help="N, to compare N images with 10 N")
    parser.add_argument("--scale-side", type=int, default=256, help="the side of those images")
    parser.add_argument("--source", type=Path, help="a dataset to time in place of the 512×512 images")
    parser.add_argument("--image", help="data.image, for a label table")
    parser.add_argument("--label", help="data.label, for a label table")
    options = parser.parse_args()
    print(f"{os.cpu_count()} cores; packing at {PACK_SIDE} px", flush=True)

    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch)
        if options.source:
            report(
                options.source.name,
                measure(time_audit, options.source, image=options.image, label=options.label),
            )
        elif options.images:
            report("512 px", measure(time_audit, leaves(root / "512", options.images, (512, 512))))
        if options.photos:
            seconds = measure(time_photos, leaves(root / "photos", options.photos, PHOTO_SIZE))
            for name, taken in seconds.items():
                speed = seconds["Pillow loop"] / taken
                print(f"12 MP, {name}: {options.photos / taken:.1f} images/s ({speed:.1f}×)", flush=True)
        if options.scale:
            folder = leaves(root / "scale", 10 * options.scale, (options.scale_side,) * 2)
            large = measure(time_audit, folder)
            for number in range(options.scale, 10 * options.scale):
                leaf_path(folder, number).unlink()
            small = measure(time_audit, folder)
            report("N", small)
            report("10 N", large)
            print(f"10 N takes {large['first'] / small['first']:.1f}× the time of N")


if __name__ == "__main__":
    main()
