"""Small and large batches on a GPU, against timm's best flags. It needs no Ray, network or dataset.

    PYTHONPATH=src python benchmarks/gpu.py [--images 1920] [--size 224] [--models resnet50 swin]

A rate is training images/s over whole epochs with their validation, after two epochs to warm up, whose
seconds follow it. The images are synthetic and the weights random. cropsweep has resources.fast_gpu. timm
runs as it is, and compiled into CUDA graphs.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from classification import best_flags
from commands import as_folders
from rows import HEADER, Row
from synthetic import leaves
from trials import Clock, bare_step, plan

import cropsweep
from cropsweep.models.table import TABLE
from cropsweep.studies.plan import TrialOrder
from cropsweep.studies.trial import carry_out
from cropsweep.training.device import best_device, device_name

WARM_UP, EPOCHS, SMALL_BATCH = 2, 5, 16
MODELS = ["resnet50", "efficientnetv2", "swin", "mungbean-droughtnet"]
PEERS = {"timm": [], "timm compiled": ["--torchcompile", "--torchcompile-mode", "reduce-overhead"]}


class Peer:
    """Compiling takes minutes, so the peers warm up side by side. Each then waits for the card to be idle."""

    def __init__(self, folder: Path, model: str, size: int, extra: list[str]) -> None:
        flags = [*best_flags(size, size), "--model", TABLE[model].network, "--lr", 1e-4, "--epochs", EPOCHS]
        flags += ["--batch-size", SMALL_BATCH, "--device", best_device(), "--pause-after", WARM_UP]
        line = [sys.executable, Path(__file__).with_name("timm_recipe.py"), folder, "--unsaved", *flags]
        self._process = subprocess.Popen(
            [*map(str, line), *extra], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )

    def warm_up(self) -> None:
        epochs = [json.loads(self._process.stdout.readline()) for _ in range(WARM_UP)]
        self.warm_up_seconds = sum(epoch["seconds"] for epoch in epochs)

    def rate(self) -> float:
        print(file=self._process.stdin, flush=True)
        epochs = [json.loads(line) for line in self._process.stdout]
        self._process.wait()
        return statistics.harmonic_mean([epoch["images_per_second"] for epoch in epochs])


def ours(source: Path, model: str, batch: int, size: int, fast: bool = True) -> tuple[TrialOrder, float, str]:
    settings = [f"model={model}", "model.pretrained=false", f"train.batch_size={batch}"]
    settings += [
        f"train.image_size={size}",
        f"train.epochs={EPOCHS}",
        "train.lr=1e-4",
        f"resources.fast_gpu={fast}",
    ]
    with tempfile.TemporaryDirectory() as out:
        order, clock = plan(str(source), settings, out), Clock()
        carry_out(order, clock, best_device())
    rate = len(order.train_rows) / statistics.mean(clock.seconds[WARM_UP:])
    return order, rate, shown(rate, sum(clock.seconds[:WARM_UP]))


def shown(rate: float, warm_up_seconds: float) -> str:
    return f"{rate:,.0f} images/s after {warm_up_seconds:.0f} s"


def main(images: int, size: int, models: list[str], large_batch: int, scratch: Path) -> None:
    print(device_name(best_device()), *HEADER, sep="\n")
    source = leaves(scratch / "leaves", images, (256, 256))
    cropsweep.audit(source, out=scratch / "audit", quiet=True)
    folder = as_folders(scratch / "audit", source)

    def report(*cells: object) -> None:
        print(Row(*cells).markdown(), flush=True)

    order, rate, text = ours(source, models[0], large_batch, size)
    bare = bare_step(order, best_device())()
    report(f"`{models[0]}`, batch {large_batch}", text, f"The bare step: {bare:,.0f} images/s", rate / bare)
    own = {model: ours(source, model, SMALL_BATCH, size)[1:] for model in models}

    def against(model: str, name: str, rate: float, text: str) -> None:
        report(f"`{model}`, batch {SMALL_BATCH}", own[model][1], f"{name}: {text}", own[model][0] / rate)

    in_timm = [model for model in models if TABLE[model].source]
    for model in (model for model in models if model not in in_timm):
        against(model, "Without `fast_gpu`", *ours(source, model, SMALL_BATCH, size, fast=False)[1:])
    peers = {(model, name): Peer(folder, model, size, PEERS[name]) for model in in_timm for name in PEERS}
    for peer in peers.values():
        peer.warm_up()
    for (model, name), peer in peers.items():
        rate = peer.rate()
        against(model, name, rate, shown(rate, peer.warm_up_seconds))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--images", type=int, default=1920)
    parser.add_argument("--size", type=int, default=224)
    parser.add_argument("--models", nargs="+", default=MODELS, choices=TABLE, metavar="NAME")
    parser.add_argument("--large-batch", type=int, default=256)
    with tempfile.TemporaryDirectory() as folder:
        main(**vars(parser.parse_args()), scratch=Path(folder))
