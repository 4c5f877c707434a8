"""Ray, and the crews hired on it. Ray is imported only once it is needed."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout
from pathlib import Path
from tempfile import TemporaryDirectory

from cropsweep.cluster.capacity import Allotment, Capacity
from cropsweep.cluster.embedded import embedded_ray
from cropsweep.job import Job
from cropsweep.studies.variants import list_variants


class Crews(ExitStack):
    """`line`, `hire` and `check` work from `start` until `close`, which ends every crew."""

    def __init__(self, allotment: Allotment, capacity: Capacity) -> None:
        super().__init__()
        self.allotment, self.capacity = allotment, capacity
        self.hired_early = 0

    def hire_early(self, job: Job) -> None:
        """For a job without results, so that its workers import torch while the driver audits the data."""
        # A cluster's nodes would be paid for during the audit, and a grade job may have no network to train.
        if self.capacity.is_cluster or job.data.is_paired:
            return
        trials = len(list_variants(job)) * len(job.repeat.seed_values) * job.repeat.folds
        if trials > 1 or job.search or self.allotment.workers > 1:
            self.start()
            trials *= (job.search and job.search.trials) or 1
            self.hired_early = min(trials, self.allotment.trials_at_once)
            for crew in range(self.hired_early):
                self.hire(crew)

    def start(self) -> None:
        private, machine = not self.capacity.is_cluster, self.capacity.standing[0]
        place = embedded_ray(machine.cpus, machine.gpus) if private else TemporaryDirectory()
        scratch = Path(self.enter_context(place))  # type: ignore[arg-type]

        from cropsweep.cluster.mailbox import CrewsLine

        self.line = CrewsLine()  # first, so that its process starts during the next import

        from cropsweep.cluster.tune import hiring

        self.enter_context(_muted())
        self.enter_context(_reservations_dropped())
        self.hire, self.check = self.enter_context(
            hiring(self.line.mailbox, self.allotment, scratch, private)
        )


@contextmanager
def _muted() -> Iterator[None]:
    """Tune and the raylet print at every verbosity."""
    with Path(os.devnull).open("w", encoding="utf-8") as nowhere, redirect_stdout(nowhere):
        yield


@contextmanager
def _reservations_dropped() -> Iterator[None]:
    """Ray Train's requests for nodes outlive a crew that never got them, for as long as the caller lives."""
    import ray
    from ray.util.placement_group import PlacementGroup

    def of_this_job() -> set[str]:
        job = ray.get_runtime_context().get_job_id()
        groups = ray.util.placement_group_table().items()
        return {key for key, group in groups if key.endswith(job) and group["state"] != "REMOVED"}

    before = of_this_job()
    try:
        yield
    finally:
        for key in of_this_job() - before:
            group = PlacementGroup(ray.PlacementGroupID.from_hex(key))
            ray.util.remove_placement_group(group)
