"""Every command and its Python verb on synthetic inputs of two sizes, on disk and on S3, as one table.

    python benchmarks/breadth.py [key=value ...] [--verbs predict export] [--sizes 40 400] [--places disk]

A command is timed from start to exit, with its peak memory. A Python verb is timed in a process that has
called it before. The verbs follow each other with one cache that starts empty, so `pack` finds the images
audited and `run` finds them packed. `pack` has no command: a process calls the function that `run` uses.
Settings go to `run`: repeat.seeds=10 gives `report` and `status` more to read, and model=vgg16 `export`.
S3 is a SeaweedFS on loopback (`weed` must be on PATH), behind a relay that delays and counts requests.
"""

import argparse
import os
import re
import socket
import socketserver
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import numpy as np
from PIL import Image

import cropsweep
from cropsweep.demo.drawing import texture
from cropsweep.storage import Location
from cropsweep.threads import in_parallel

TRAINING = ["audit", "pack", "run"]
OF_A_RUN = ["report", "status", "predict", "evaluate", "export"]
VERBS = [*TRAINING, *OF_A_RUN, "thermal", "fluorescence"]
TINY = ["model=test_resnet", "model.pretrained=false", "train.epochs=2", "train.image_size=64"]
PACK = """
from cropsweep.datasets import readers, scan, usable
from cropsweep.job import Data
usable.usable_files(scan.scan(readers.read_source(Data(source={!r}))), (64, 64), lambda *_: None)
"""
# A process inherits the peak memory of the one that starts it, so a small one stands between.
MEASURED = """
import resource, subprocess, sys, time
started = time.perf_counter()
subprocess.run([sys.executable, *sys.argv[1:]], check=True, stdout=subprocess.DEVNULL)
print(time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def draw(folder: Path, count: int) -> Location:
    """`count` each of photos to train on, photos from another site, thermal CSVs and pairs of frames."""
    random, plant = np.random.default_rng(count), np.hypot(*(np.mgrid[:128, :128] - 64)) < 40
    for name in ("photos/0", "photos/1", "site/0", "site/1", "thermal", "fluorescence"):
        (folder / name).mkdir(parents=True)
    for number in range(count):
        for name in ("photos", "site"):
            colours = np.dstack([texture(random, 128, 12) for _ in "rgb"]) * 35 + 110 + 30 * (number % 2)
            Image.fromarray(colours.clip(0, 255).astype(np.uint8)).save(
                folder / f"{name}/{number % 2}/{number}.jpg"
            )
        noise = texture(random, 128, 32)
        np.savetxt(folder / f"thermal/{number}.csv", 23 + 8 * plant + noise / 2, "%.2f", ",")
        for name, level in (("F0", 2000), ("Fm", 8000)):
            frame = (plant * (level + 200 * noise)).astype(np.uint16)
            Image.fromarray(frame).save(folder / f"fluorescence/{number}_{name}.png")
    return Location.of(folder)


def arguments(verb: str, data: Location, out: Location, settings: list[str]) -> tuple[list, Location | None]:
    """The positional arguments, which a command and its verb share, and --out."""
    run = out / "run"
    return {
        "audit": ([data / "photos"], out / "audit"),
        "pack": ([data / "photos"], None),
        "run": ([data / "photos", *TINY, *settings], run),
        "report": ([run], None),
        "status": ([run], None),
        "predict": ([run, data / "site"], out / "predicted.csv"),
        "evaluate": ([run, data / "site"], out / "scores"),
        "export": ([run], out / "export"),
    }.get(verb, ([data / verb], out / f"{verb}.csv"))


def as_command(verb: str, given: list, out: Location | None) -> tuple[float, float]:
    """Seconds and megabytes."""
    line = ["-m", "cropsweep", verb, *given, *(["--out", out] if out else [])]
    line = ["-c", PACK.format(str(given[0]))] if verb == "pack" else line
    seconds, peak = subprocess.check_output([sys.executable, "-c", MEASURED, *map(str, line)]).split()
    return float(seconds), int(peak) / (1e6 if sys.platform == "darwin" else 1e3)


def as_verb(verb: str, given: list, out: Location | None) -> float:
    first, *others = map(str, given)
    options = ({"out": str(out)} if out else {}) | (
        {"quiet": True} if verb in ("audit", "run", "predict", "evaluate") else {}
    )
    started = time.perf_counter()
    if verb == "pack":
        exec(PACK.format(first), {})
    else:
        getattr(cropsweep, verb)(first, *([others] if verb == "run" else others), **options)
    return time.perf_counter() - started


class Relay(socketserver.ThreadingTCPServer):
    daemon_threads, request_queue_size = True, 128

    def __init__(self, port: int, delay: float) -> None:
        super().__init__(("127.0.0.1", 0), socketserver.BaseRequestHandler)
        self.port, self.delay, self.requests = port, delay, []

    def finish_request(self, client, address) -> None:
        with socket.create_connection(("127.0.0.1", self.port)) as store:
            threading.Thread(target=self.carry, args=(store, client), daemon=True).start()
            self.carry(client, store)

    def carry(self, source: socket.socket, target: socket.socket) -> None:
        with suppress(OSError):
            target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while chunk := source.recv(1 << 18):
                if request := re.match(rb"(GET|HEAD|PUT|POST|DELETE) /\S*", chunk):
                    self.requests.append(request[0])
                    time.sleep(self.delay)
                target.sendall(chunk)
            target.shutdown(socket.SHUT_RDWR)


@contextmanager
def s3(folder: Path, delay: float) -> Iterator[Relay]:
    """Serves the bucket s3://breadth."""
    import boto3

    sys.path.append(str(Path(__file__).parents[1] / "tests"))
    from seaweed import S3Server

    folder.mkdir()
    server = S3Server(folder)
    with Relay(int(server.variables["AWS_ENDPOINT_URL"].rpartition(":")[2]), delay) as relay:
        threading.Thread(target=relay.serve_forever, daemon=True).start()
        os.environ.update(server.variables, AWS_ENDPOINT_URL=f"http://127.0.0.1:{relay.server_address[1]}")
        try:
            server.start()
            boto3.client("s3").create_bucket(Bucket="breadth")
            yield relay
        finally:
            relay.shutdown()
            server.kill()


def uploaded(data: Location) -> Location:
    copy = Location(f"s3://breadth/{data.name}")
    in_parallel(lambda file: (copy / file.path).upload(data.path / file.path), data.files())
    return copy


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("settings", nargs="*")
    parser.add_argument("--verbs", nargs="+", choices=VERBS, default=VERBS)
    parser.add_argument("--sizes", nargs="+", type=int, default=[40, 400], help="images of each kind")
    parser.add_argument("--places", nargs="+", choices=["disk", "s3"], default=["disk", "s3"])
    parser.add_argument("--latency", type=float, default=30, help="milliseconds added to each S3 request")
    given = parser.parse_args()
    # Earlier steps are taken even if they are not shown, so that a figure does not depend on the choice.
    last = max(
        2 if verb in OF_A_RUN else TRAINING.index(verb) if verb in TRAINING else -1 for verb in given.verbs
    )
    steps = [verb for number, verb in enumerate(VERBS) if number <= last or verb in given.verbs]
    rows: dict[str, list[str]] = {verb: [] for verb in steps}

    with tempfile.TemporaryDirectory() as scratch, ExitStack() as servers:
        relay = "s3" in given.places and servers.enter_context(s3(Path(scratch, "s3"), given.latency / 1000))

        def take(way, data: Location, name: str) -> Iterator[tuple]:
            """Each step's measurement, and its number of requests."""
            os.environ["CROPSWEEP_CACHE"] = tempfile.mkdtemp(dir=scratch)
            for verb in steps:
                print(f"{data}, {name}: {verb}", file=sys.stderr)
                before = len(relay.requests) if relay else 0
                found = way(verb, *arguments(verb, data, data.parent / f"{data.name}-{name}", given.settings))
                yield found, f"{len(relay.requests) - before:,}" if data.is_remote else ""

        list(take(as_verb, draw(Path(scratch, "first"), 20), "warm-up"))
        for size in given.sizes:
            local = draw(Path(scratch, str(size)), size)
            for place in given.places:
                data = uploaded(local) if place == "s3" else local
                commands, verbs = list(take(as_command, data, "command")), take(as_verb, data, "python")
                for verb, ((whole, peak), requests), (warm, _) in zip(steps, commands, verbs, strict=True):
                    cells = f"{whole:.2f} | {peak:,.0f} | {warm:.2f} | {requests}"
                    rows[verb].append(f"| `{verb}` | {size:,} | {place} | {cells} |")

    print("| Verb | Synthetic images | Place | Command, s | Its peak, MB | In Python, s | S3 requests |")
    print("|---|--:|---|--:|--:|--:|--:|")
    print(*(row for verb in given.verbs for row in rows[verb]), sep="\n")


if __name__ == "__main__":
    main()
