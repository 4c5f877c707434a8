"""What the machine offers, and each trial's share of it. Nothing here imports Ray."""

import math
from dataclasses import dataclass
from typing import Literal

import torch

from cropsweep.errors import InputError
from cropsweep.job import Resources

# Beyond this, more threads speed one CPU trial up less than a second trial would.
_CPU_TRIAL_CORES = 4


@dataclass(frozen=True)
class Capacity:
    cpus: int
    gpus: int
    mps: bool = False

    @classmethod
    def of_this_machine(cls) -> "Capacity":
        return cls(torch.get_num_threads(), torch.cuda.device_count(), torch.backends.mps.is_available())


@dataclass(frozen=True)
class Allotment:
    workers: int
    cpus: int  # per worker
    gpus: float  # per worker
    mps: bool
    trials_at_once: int

    @property
    def device(self) -> Literal["cpu", "cuda", "mps"]:
        return "cuda" if self.gpus else "mps" if self.mps else "cpu"

    def __str__(self) -> str:
        device = f"{self.gpus:g} GPU" if self.gpus else "Apple's GPU" if self.mps else "the CPU"
        workers = f"{self.workers} workers, each on " if self.workers > 1 else ""
        return f"{self.trials_at_once} at a time on {workers}{device}"


def allot(resources: Resources, capacity: Capacity) -> Allotment:
    workers = resources.workers
    gpus = min(capacity.gpus, 1) if resources.gpus == "auto" else resources.gpus
    # Ray does not schedule Apple's GPU, and torch cannot share it between workers.
    mps = capacity.mps and workers == 1 and resources.gpus != 0
    if mps:
        gpus = 0
    if workers > 1 and 0 < gpus < 1:
        raise InputError(
            "Workers of one trial cannot share a GPU. Set resources.gpus=1 or resources.workers=1."
        )
    gpu_slots = capacity.gpus * math.floor(1 / gpus + 1e-9) if gpus else math.inf
    if workers > gpu_slots:
        raise InputError(
            f"Each trial needs {workers * gpus:g} GPU(s), and there are {capacity.gpus}. "
            "Lower resources.workers, or set resources.gpus=0 to train on the CPU."
        )
    if resources.cpus != "auto":
        cpus = resources.cpus
    elif gpus:
        cpus = max(1, min(_CPU_TRIAL_CORES, int(capacity.cpus // gpu_slots)))
    else:
        sharing = 1 if mps else max(1, capacity.cpus // (_CPU_TRIAL_CORES * workers))
        cpus = max(1, capacity.cpus // (sharing * workers))
    if workers * cpus > capacity.cpus:
        raise InputError(
            f"Each trial needs {workers * cpus} CPU cores, and there are {capacity.cpus}. "
            "Lower resources.workers or resources.cpus."
        )
    return Allotment(workers, cpus, gpus, mps, int(min(capacity.cpus // cpus, gpu_slots) // workers))
