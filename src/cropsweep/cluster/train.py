"""A crew of several workers, under Ray Train."""

import os
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any

import ray.train
import torch
from ray.train.backend import Backend
from ray.train.torch import TorchConfig, TorchTrainer

from cropsweep.cluster.capacity import Allotment


def run_on_workers(work: Callable[[], None], allotment: Allotment, scratch: Path, private: bool) -> None:
    """`private` is for workers that share this machine, and should open no port to others."""
    name, backend = uuid.uuid4().hex, "nccl" if allotment.gpus else "gloo"
    meeting = _FileRendezvous(backend, file=str(scratch / f"{name}.rendezvous"))
    TorchTrainer(
        work,
        torch_config=meeting if private else TorchConfig(backend),
        scaling_config=ray.train.ScalingConfig(
            num_workers=allotment.workers,
            use_gpu=bool(allotment.gpus),
            resources_per_worker={
                "CPU": allotment.cpus,
                **({"GPU": allotment.gpus} if allotment.gpus else {}),
            },
        ),
        # Checkpoints go to OUT through the loop. Only Ray Train's controller, on this node, writes here.
        run_config=ray.train.RunConfig(
            name=name,
            storage_path=str(scratch),
            # The dispatcher resumes a lost trial. A group that Ray Train restarted would ask for another.
            failure_config=ray.train.FailureConfig(max_preemption_failures=0),  # type: ignore[call-arg]
        ),
    ).fit()


@dataclass
class _FileRendezvous(TorchConfig):
    """Workers on one machine meet through a file, since torch's TCP store listens on every interface."""

    file: str = ""

    @property
    def backend_cls(self) -> type[Backend]:
        return _FileRendezvousBackend


class _FileRendezvousBackend(TorchConfig().backend_cls):  # type: ignore[misc]
    def on_start(self, worker_group: Any, config: _FileRendezvous) -> None:
        size = len(worker_group)
        ray.get([worker_group.execute_single_async(rank, _join, config, rank, size) for rank in range(size)])


def _join(config: _FileRendezvous, rank: int, size: int) -> None:
    os.environ["TORCH_NCCL_ASYNC_ERROR_HANDLING"] = "1"  # a lost peer is an error, not a hang
    torch.distributed.init_process_group(
        config.backend, Path(config.file).as_uri(), timedelta(seconds=config.timeout_s), size, rank
    )
