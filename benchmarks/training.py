"""Training speed on this machine's best device. It needs no Ray and no pretrained weights.

    python benchmarks/training.py throughput SOURCE [key=value ...]
    python benchmarks/training.py frozen SOURCE [key=value ...]

`throughput` sets whole epochs, with their validation and checkpoint, against the bare model step on a
tensor that is already on the device. `frozen` times the rice schedule's 100 frozen epochs with cached
features, against recomputing the backbone.
"""

import argparse
import statistics
import tempfile

import torch
from trials import Clock, bare_step, plan

from cropsweep.studies.trial import carry_out
from cropsweep.training.device import best_device, device_name

FROZEN_EPOCHS = 100
RECOMPUTED_EPOCHS = 10  # each costs the same, so the rest are extrapolated


def throughput(source: str, overrides: list[str], out: str, device: torch.device) -> None:
    base = ["model=resnet18", "model.pretrained=false", "train.image_size=224", "train.batch_size=32"]
    order = plan(source, [*base, "train.epochs=3", *overrides], out)
    rate, bare_rates = bare_step(order, device), []
    # The two take turns, so that both meet the same state of the machine.
    clock = Clock(lambda: bare_rates.append(rate()))
    carry_out(order, clock, device)
    ours, bare = len(order.train_rows) / statistics.median(clock.seconds), statistics.median(bare_rates)
    print(f"{order.settings.model.name} at {order.settings.preprocessing.image_size}")
    print(
        f"bare step {bare:.1f} images/s; whole epochs {ours:.1f} images/s; {ours / bare:.0%} of the bare step"
    )


def frozen(source: str, overrides: list[str], out: str, device: torch.device) -> None:
    def seconds(epochs: int, views: int) -> float:
        base = ["model=vgg16-gap", "model.pretrained=false", "train.batch_size=64", f"train.views={views}"]
        stages = f"train.stages=[{{epochs: {epochs}, lr: 1e-5, unfreeze: 0}}]"
        clock = Clock()
        carry_out(plan(source, [*base, stages, *overrides], out), clock, device)
        return sum(clock.seconds)

    recomputed = seconds(RECOMPUTED_EPOCHS, views=0) * FROZEN_EPOCHS / RECOMPUTED_EPOCHS
    cached = seconds(FROZEN_EPOCHS, views=10)
    print(
        f"{FROZEN_EPOCHS} frozen epochs: cached {cached:.1f} s; recomputed {recomputed:.0f} s "
        f"(from {RECOMPUTED_EPOCHS} epochs); {recomputed / cached:.1f}× faster"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("what", choices=["throughput", "frozen"])
    parser.add_argument("source")
    parser.add_argument("overrides", nargs="*")
    arguments = parser.parse_args()
    print(device_name(best_device()))
    with tempfile.TemporaryDirectory() as scratch:
        measure = throughput if arguments.what == "throughput" else frozen
        measure(arguments.source, arguments.overrides, scratch, best_device())
