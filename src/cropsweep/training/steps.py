"""A stage's steps: from a batch to changed weights."""

import torch
from torch import Tensor, nn

from cropsweep.datasets.batches import Batch
from cropsweep.job import Train
from cropsweep.tasks.task import Task
from cropsweep.training.cuda_graphs import Graphs, Replayed
from cropsweep.training.device import Hardware
from cropsweep.training.optimizers import make_optimizer
from cropsweep.training.team import Team


class Steps:
    def __init__(self, network: nn.Module, task: Task, train: Train, hardware: Hardware, team: Team) -> None:
        self._task, self._hardware = task, hardware
        self._network = team.synchronised(network)
        self.rate = 0.0  # of the latest step
        self.optimizer, self.scaler = make_optimizer(network, train, self.rate), hardware.gradient_scaler()
        self.for_evaluation = network

    def take(self, batch: Batch, rate: float, weight: float) -> Tensor:
        """Returns the loss. `weight` scales its gradients."""
        self.rate = rate
        for group in self.optimizer.param_groups:
            group["lr"] = rate
        return self._descend(batch, weight)

    def _descend(self, batch: Batch, weight: float) -> Tensor:
        with self._hardware.autocast():
            loss = torch.stack(list(self._task.losses(self._network, batch).values())).sum()
        self.scaler.scale(loss * weight).backward()
        self.scaler.step(self.optimizer)
        self.scaler.update()
        self.optimizer.zero_grad()
        return loss.detach()


class ReplayedSteps(Steps):
    """Each whole step is one CUDA graph. For a lone worker, and a network that always does the same."""

    def __init__(self, network: nn.Module, task: Task, train: Train, hardware: Hardware, team: Team) -> None:
        super().__init__(network, task, train, hardware, team)
        self._graphs = Graphs(hardware.device)
        self._rate = torch.zeros((), device=hardware.device)  # a number would be recorded as a constant
        self.for_evaluation = Replayed(network, self._graphs)

    def take(self, batch: Batch, rate: float, weight: float) -> Tensor:
        def step(inputs: Tensor, rows: Tensor) -> Tensor:
            for group in self.optimizer.param_groups:
                # Adam refuses to be recorded without the flag, and warns when it runs unrecorded with it.
                group.update(lr=self._rate, capturable=torch.cuda.is_current_stream_capturing())
            return self._descend(Batch(inputs, rows), weight)

        self.rate = rate
        self._rate.fill_(rate)
        return self._graphs.run("step", step, batch.inputs, batch.rows)
