"""What a Tune worker does with a trial's name."""

from pathlib import Path

import torch

from cropsweep.cluster.capacity import Allotment
from cropsweep.cluster.mailbox import DriverLine
from cropsweep.studies.trial import carry_out, failure_recorded
from cropsweep.training.device import best_device


def work_on(name: str, line: DriverLine, allotment: Allotment, scratch: Path) -> None:
    order = line.order(name)
    with failure_recorded(order):
        if allotment.workers > 1:
            from cropsweep.cluster.train import train_on_workers

            train_on_workers(order, line, allotment, scratch)
        else:
            torch.set_num_threads(allotment.cpus)
            carry_out(order, line, best_device(allotment.device != "cpu"))
