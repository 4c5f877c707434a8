"""Planning and timing one trial in this process, without a study."""

import time

import torch

from cropsweep.job_file import load_job
from cropsweep.models import registry
from cropsweep.storage import Location
from cropsweep.studies.plan import Planner, TrialOrder
from cropsweep.training.device import Hardware, best_device
from cropsweep.training.winograd import use_winograd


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
