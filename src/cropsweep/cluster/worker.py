"""What each process of a crew does: take a trial, carry it out, and ask for the next."""

import gc

import torch

from cropsweep.cluster.capacity import Allotment
from cropsweep.cluster.mailbox import DriverLine
from cropsweep.cluster.shared_out import not_shared
from cropsweep.errors import ClaimLost, InputError, Unavailable
from cropsweep.runs import Run
from cropsweep.studies.plan import TrialOrder
from cropsweep.studies.trial import carry_out, failure_recorded
from cropsweep.training.device import best_device
from cropsweep.training.loop import Diverged
from cropsweep.training.team import Team


def work(line: DriverLine, allotment: Allotment) -> None:
    torch.set_num_threads(allotment.cpus)
    team, device = Team(), best_device(allotment.device != "cpu")  # Ray Train has set the current GPU
    has_seen_out = False
    try:
        while order := team.gather(line.next_order(device.type) if team.is_leader else None)[0]:
            if not has_seen_out:
                _check_out(order, line)
                has_seen_out = True
            _attempt(order, line, device, team)
            gc.collect()
            if device.type == "cuda":  # other trials may share it
                torch.cuda.empty_cache()
    except (ClaimLost, Unavailable) as error:
        line.report(error)
        raise


def _check_out(order: TrialOrder, line: DriverLine) -> None:
    """A node that joined after the driver's own check may lack the mount, or the keys."""
    try:
        if not Run(order.out).has_manifest():
            raise not_shared(order.out)
    except InputError as error:
        line.report(InputError(f"On a worker node: {error}"))
        raise


def _attempt(order: TrialOrder, line: DriverLine, device: torch.device, team: Team) -> None:
    try:
        carry_out(order, line, device)
    except Diverged:  # on every worker at once, and harming none
        if team.is_leader:
            with failure_recorded(order):
                raise
    except Exception as error:
        if not (team.size > 1 and _is_lost_peer(error)):
            with failure_recorded(order):
                raise
        # The crew ends: after a CUDA error every later call fails too, and peers would wait for this one.
        raise


def _is_lost_peer(error: Exception) -> bool:
    # Gloo raises a plain RuntimeError, which names its source file.
    return isinstance(error, torch.distributed.DistError) or "gloo/transport" in str(error)
