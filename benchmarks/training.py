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
import time

import torch

from cropsweep.job_file import load_job
from cropsweep.models import registry
from cropsweep.storage import Location
from cropsweep.studies.plan import Planner, TrialOrder
from cropsweep.studies.trial import carry_out
from cropsweep.training.device import Hardware, best_device, device_name
from cropsweep.training.winograd import use_winograd

FROZEN_EPOCHS = 100
RECOMPUTED_EPOCHS = 10  # each costs the same, so the rest are extrapolated


class Clock:
    """Stands where the study would, and times each epoch up to the end of its checkpoint."""

    def __init__(self, between_epochs=None):
        self.seconds, self._between_epochs, self._started = [], between_epochs, None

    def on_step(self, name, epochs_done):
        self._started = self._started or time.perf_counter()

    def on_epoch(self, name, history):
        self.seconds.append(time.perf_counter() - self._started)
        if self._between_epochs:
            self._between_epochs()
        self._started = time.perf_counter()
        return True


def plan(source: str, overrides: list[str], out: str) -> TrialOrder:
    planner = Planner(load_job(source, overrides), best_device().type, lambda *_: None)
    settings = planner.settings(planner.variant_job(planner.variants[0], {}), 0, 0, search="benchmark")
    return planner.order(settings, Location.of(out))


def bare_step(order: TrialOrder, device: torch.device):
    """A function that gives images/s for the same model, precision, layout and optimiser."""
    settings, size = order.settings, order.settings.preprocessing.image_size
    hardware, count = Hardware.choose(device, settings.train.precision), settings.train.batch_size
    model = registry.build_for(settings, load_weights=False)
    model.to(device, memory_format=torch.channels_last)
    if hardware.winograd:
        use_winograd(model)
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    images = torch.randn(count, 3, *size, device=device).contiguous(memory_format=torch.channels_last)
    labels = torch.randint(len(settings.classes), (count,), device=device)

    def rate(steps=4 if device.type == "cpu" else 50) -> float:
        started = time.perf_counter()
        for _ in range(steps):
            with hardware.autocast():
                loss = torch.nn.functional.cross_entropy(model(images), labels)
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
        loss.item()
        return steps * count / (time.perf_counter() - started)

    rate(2)
    return rate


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
