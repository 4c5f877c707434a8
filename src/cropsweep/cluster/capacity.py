"""What a machine or a cluster offers, and each trial's share of it. Only the machine's needs torch."""

import math
from dataclasses import dataclass
from typing import Literal

from cropsweep.errors import InputError
from cropsweep.job import Resources

# Beyond this, more threads speed one CPU trial up less than a second trial would.
_CPU_TRIAL_CORES = 4
# For a cluster without a limit of its own: one driver answers every trial.
_MOST_TRIALS_AT_ONCE = 256


@dataclass(frozen=True)
class Nodes:
    """`count` machines of one kind, each with these cores and GPUs."""

    cpus: int
    gpus: int
    count: int = 1

    def room(self, cpus: int, gpus: float) -> int:
        """How many workers of this size fit on one of them."""
        by_gpu = self.gpus * math.floor(1 / gpus + 1e-9) if gpus else math.inf
        return int(min(self.cpus // cpus, by_gpu))


@dataclass(frozen=True)
class Capacity:
    standing: tuple[Nodes, ...]
    launchable: tuple[Nodes, ...] = ()  # by an autoscaler, whether or not they are up now
    most_launched: int = 0  # of all kinds together
    mps: bool = False
    is_cluster: bool = False

    @classmethod
    def of_this_machine(cls) -> "Capacity":
        import torch

        machine = Nodes(torch.get_num_threads(), torch.cuda.device_count())
        return cls((machine,), mps=torch.backends.mps.is_available())

    @property
    def kinds(self) -> list[Nodes]:
        """Those that can train: a head is often given no cores."""
        launchable = self.launchable if self.most_launched else ()
        return [kind for kind in self.standing + launchable if kind.cpus and kind.count]

    @property
    def is_several_nodes(self) -> bool:
        return sum(kind.count for kind in self.standing) + self.most_launched > 1

    def room(self, cpus: int, gpus: float) -> int:
        """The most workers of this size that can ever run at once."""
        total, left = sum(kind.count * kind.room(cpus, gpus) for kind in self.standing), self.most_launched
        for kind in sorted(self.launchable, key=lambda kind: -kind.room(cpus, gpus)):
            total += min(kind.count, left) * kind.room(cpus, gpus)
            left -= min(kind.count, left)
        return total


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
    """Raises InputError for a trial that could never be scheduled."""
    workers, kinds = resources.workers, capacity.kinds
    if not kinds:
        raise InputError(
            "No node of the cluster has a CPU core to train on, and it has no autoscaler that adds one. "
            "Add a worker node."
        )
    gpus = float(any(kind.gpus for kind in kinds)) if resources.gpus == "auto" else resources.gpus
    # Ray does not schedule Apple's GPU, and torch cannot share it between workers.
    mps = capacity.mps and workers == 1 and resources.gpus != 0
    if mps:
        gpus = 0
    if workers > 1 and 0 < gpus < 1:
        raise InputError(
            "Workers of one trial cannot share a GPU. Set resources.gpus=1 or resources.workers=1."
        )
    there_are = "the cluster can have at most" if capacity.is_cluster else "there are"
    if gpus and workers > capacity.room(1, gpus):
        raise InputError(
            f"Each trial needs {workers * gpus:g} GPU(s), and {there_are} {capacity.room(1, 1)}. "
            "Lower resources.workers, or set resources.gpus=0 to train on the CPU."
        )
    cpus = _cores(kinds, workers, gpus, mps) if resources.cpus == "auto" else resources.cpus
    if workers > (room := capacity.room(cpus, gpus)):
        need = (
            f"{workers} worker(s) of {cpus} CPU core(s), and the cluster's nodes can hold at most {room}"
            if capacity.is_cluster
            else f"{workers * cpus} CPU cores, and there are {kinds[0].cpus}"
        )
        raise InputError(f"Each trial needs {need}. Lower resources.workers or resources.cpus.")
    return Allotment(workers, cpus, gpus, mps, min(room // workers, _MOST_TRIALS_AT_ONCE))


def _cores(kinds: list[Nodes], workers: int, gpus: float, mps: bool) -> int:
    """Per worker: what the poorest node can give, so that no GPU and no node stands idle."""
    if gpus:
        return min(_CPU_TRIAL_CORES, *(kind.cpus // kind.room(1, gpus) for kind in kinds if kind.gpus))
    smallest = min(kind.cpus for kind in kinds)
    on_one_node = math.ceil(workers / sum(kind.count for kind in kinds))
    sharing = 1 if mps else max(1, smallest // (_CPU_TRIAL_CORES * on_one_node))
    return max(1, smallest // (sharing * on_one_node))
