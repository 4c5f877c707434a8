"""Small and large batches on a GPU, against timm's best flags. It needs no Ray, network or dataset.

    PYTHONPATH=src python benchmarks/gpu.py [--images 2000] [--size 224] [--models resnet50 swin]

Each figure is training images/s over whole epochs, with validation and checkpoints, leaving out the first.
The images are synthetic and the weights random. cropsweep runs without and with resources.fast_gpu, and
timm without and with torch.compile.
"""

import argparse
import statistics
import tempfile
from pathlib import Path

from audit import leaves
from classification import best_flags, timm
from commands import as_folders
from rows import HEADER, Row
from training import Clock, bare_step, plan

import cropsweep
from cropsweep.models.table import TABLE
from cropsweep.studies.plan import TrialOrder
from cropsweep.studies.trial import carry_out
from cropsweep.training.device import best_device, device_name

EPOCHS, SMALL_BATCH = 4, 16
MODELS = ["resnet50", "efficientnetv2", "swin", "mungbean-droughtnet"]


def our_rates(source: Path, model: str, batch: int, size: int) -> tuple[TrialOrder, list[float]]:
    settings = [f"model={model}", "model.pretrained=false", f"train.batch_size={batch}"]
    settings += [f"train.image_size={size}", f"train.epochs={EPOCHS}", "train.lr=1e-4"]
    rates = []
    for fast in ("false", "true"):
        with tempfile.TemporaryDirectory() as out:
            order, clock = plan(str(source), [*settings, f"resources.fast_gpu={fast}"], out), Clock()
            carry_out(order, clock, best_device())
            rates.append(len(order.train_rows) / statistics.mean(clock.seconds[1:]))
    return order, rates


def timm_rates(folder: Path, model: str, size: int) -> list[float]:
    flags = [*best_flags(size, size), "--model", TABLE[model].network, "--lr", 1e-4, "--epochs", EPOCHS]
    extras = [[], ["--torchcompile"]] if best_device().type == "cuda" else [[]]
    runs = [timm(folder, *flags, "--batch-size", SMALL_BATCH, *extra)[1] for extra in extras]
    return [statistics.harmonic_mean([epoch["images_per_second"] for epoch in run[1:]]) for run in runs]


def shown(rates: list[float]) -> str:
    return " and ".join(f"{rate:,.0f}" for rate in rates)


def main(images: int, size: int, models: list[str], large_batch: int, scratch: Path) -> None:
    print(device_name(best_device()), *HEADER, sep="\n")
    source = leaves(scratch / "leaves", images, (256, 256))
    cropsweep.audit(source, out=scratch / "audit", quiet=True)
    folder = as_folders(scratch / "audit", source)
    for model in models:
        _, own = our_rates(source, model, SMALL_BATCH, size)
        theirs = timm_rates(folder, model, size) if TABLE[model].source else []
        peer, ratio = (f"timm: {shown(theirs)}", max(own) / max(theirs)) if theirs else ("", None)
        print(Row(f"{model}, batch {SMALL_BATCH}", shown(own), peer, ratio).markdown(), flush=True)
    order, own = our_rates(source, models[0], large_batch, size)
    bare = bare_step(order, best_device())()
    work = f"{models[0]}, batch {large_batch}"
    print(Row(work, shown(own), f"the bare step: {bare:,.0f}", max(own) / bare).markdown())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--images", type=int, default=2000)
    parser.add_argument("--size", type=int, default=224)
    parser.add_argument("--models", nargs="+", default=MODELS, choices=TABLE, metavar="NAME")
    parser.add_argument("--large-batch", type=int, default=256)
    with tempfile.TemporaryDirectory() as folder:
        main(**vars(parser.parse_args()), scratch=Path(folder))
