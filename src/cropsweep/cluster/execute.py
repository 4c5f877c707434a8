"""Choosing where a study's trials run."""

from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from cropsweep.cluster.capacity import Allotment, Capacity
from cropsweep.cluster.embedded import embedded_ray
from cropsweep.job import Resources
from cropsweep.studies.study import Study
from cropsweep.studies.trial import carry_out, failure_recorded
from cropsweep.training.device import best_device


def execute(study: Study, resources: Resources, allotment: Allotment, capacity: Capacity) -> None:
    if study.is_finished:
        return
    machine = capacity.standing[0]
    if study.is_lone and allotment.workers == 1 and not capacity.is_cluster:
        run_here(study, allotment, machine.cpus if resources.cpus == "auto" else resources.cpus)
        return
    with TemporaryDirectory() if capacity.is_cluster else embedded_ray(machine.cpus, machine.gpus) as scratch:
        from cropsweep.cluster.on_ray import run_on_ray

        run_on_ray(study, allotment, capacity, Path(scratch))


def run_here(study: Study, allotment: Allotment, threads: int) -> None:
    """One trial on one device gains nothing from Ray's start-up."""
    threads_before = torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        while order := study.next_order():
            with failure_recorded(order):
                carry_out(order, study, best_device(allotment.device != "cpu"))
            study.on_end(order.settings.name)
    finally:
        torch.set_num_threads(threads_before)
