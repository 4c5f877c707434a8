"""One trial on several workers, under Ray Train."""

import os
import uuid
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any

import ray.train
import torch
from ray.train.backend import Backend
from ray.train.torch import TorchConfig, TorchTrainer, get_device

from cropsweep.cluster.capacity import Allotment
from cropsweep.studies.plan import TrialOrder
from cropsweep.studies.trial import Driver, carry_out


def train_on_workers(order: TrialOrder, driver: Driver, allotment: Allotment, scratch: Path) -> None:
    def work() -> None:
        torch.set_num_threads(allotment.cpus)
        carry_out(order, driver, get_device() if allotment.gpus else torch.device("cpu"))

    name = uuid.uuid4().hex
    trainer = TorchTrainer(
        work,
        torch_config=_FileRendezvous(
            "nccl" if allotment.gpus else "gloo", file=str(scratch / f"{name}.rendezvous")
        ),
        scaling_config=ray.train.ScalingConfig(
            num_workers=allotment.workers,
            use_gpu=bool(allotment.gpus),
            resources_per_worker={
                "CPU": allotment.cpus,
                **({"GPU": allotment.gpus} if allotment.gpus else {}),
            },
        ),
        # Checkpoints go to OUT through the loop; this holds only Ray's own bookkeeping.
        run_config=ray.train.RunConfig(name=name, storage_path=str(scratch)),
    )
    try:
        trainer.fit()
    except ray.train.WorkerGroupError as error:
        raise next(iter(error.worker_failures.values())) from None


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
