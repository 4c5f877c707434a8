"""Carrying out a study's trials, in this process or on Ray."""

import torch

from cropsweep.cluster.capacity import Allotment
from cropsweep.cluster.crews import Crews
from cropsweep.cluster.dispatch import Dispatcher
from cropsweep.job import Resources
from cropsweep.studies.staging import share
from cropsweep.studies.study import Study
from cropsweep.studies.trial import carry_out, failure_recorded
from cropsweep.training.device import best_device


def execute(study: Study, resources: Resources, allotment: Allotment, crews: Crews) -> None:
    if study.is_finished:
        return
    capacity = crews.capacity
    if study.is_lone and allotment.workers == 1 and not (capacity.is_cluster or crews.hired_early):
        run_here(study, allotment, capacity.standing[0].cpus if resources.cpus == "auto" else resources.cpus)
        return
    with crews:  # they end before the run lets go of OUT
        if not crews.hired_early:
            crews.start()
        prepare = share if capacity.is_cluster else lambda order: order
        dispatcher = Dispatcher(study, allotment, prepare, crews.hire, crews.line.answer, crews.hired_early)
        while not dispatcher.is_done:
            dispatcher.assign()
            crews.check()
            for message in crews.line.collect():
                dispatcher.hear(*message)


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
