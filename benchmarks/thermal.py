"""Radiometric JPEGs to the table of features, against unpacking them with flyr alone.

python benchmarks/thermal.py FLIR.jpg [--copies 200]
"""

import argparse
import shutil
import tempfile
import time
from pathlib import Path

import flyr

import cropsweep


def rates(work, count):
    """Images a second, by the clock and by the time of all cores together."""
    wall, cpu = time.perf_counter(), time.process_time()
    work()
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    return f"{count / wall:.1f} images/s ({count / cpu:.1f} per core)"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("jpeg")
    parser.add_argument("--copies", type=int, default=200)
    given = parser.parse_args()
    height, width = cropsweep.read_thermal(given.jpeg).shape
    print(f"{width}×{height} pixels, {given.copies} copies")
    with tempfile.TemporaryDirectory() as scratch:
        files = [shutil.copy(given.jpeg, Path(scratch, f"{number}.jpg")) for number in range(given.copies)]
        measure, table = cropsweep.thermal, Path(scratch, "thermal.csv")
        print("cropsweep, to features:", rates(lambda: measure(files, table, plots=0), len(files)))
        few = files[:10]
        print("flyr, to temperatures:", rates(lambda: [flyr.unpack(str(f)).celsius for f in few], len(few)))


if __name__ == "__main__":
    main()
