"""A study on the Ray that this process has started or joined."""

import os
import pickle
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Any

import ray
from ray.util.placement_group import PlacementGroup

from cropsweep.cluster.capacity import Allotment, Capacity
from cropsweep.cluster.dispatch import Dispatcher
from cropsweep.cluster.mailbox import open_mailbox
from cropsweep.cluster.tune import hiring
from cropsweep.errors import Unavailable
from cropsweep.studies.staging import share
from cropsweep.studies.study import Study

_TICK_SECONDS = 1


def run_on_ray(study: Study, allotment: Allotment, capacity: Capacity, scratch: Path) -> None:
    mailbox = open_mailbox()

    def answer(crew: int, content: Any) -> None:
        mailbox.answer.remote(crew, pickle.dumps(content))

    with (
        Path(os.devnull).open("w", encoding="utf-8") as nowhere,
        redirect_stdout(nowhere),  # Tune and the raylet print there at every verbosity
        _reservations_dropped(),
        hiring(mailbox, allotment, scratch, private=not capacity.is_cluster) as (hire, check_tune),
    ):
        prepare = share if capacity.is_cluster else lambda order: order
        dispatcher = Dispatcher(study, allotment, prepare, hire, answer)
        while not dispatcher.is_done:
            dispatcher.assign()
            check_tune()
            try:
                messages = ray.get(mailbox.collect.remote(_TICK_SECONDS))
            except ray.exceptions.RayError as error:
                raise Unavailable(
                    "Ray failed on the driver's node, perhaps for lack of memory. Run again to resume."
                ) from error
            for message in messages:
                dispatcher.hear(*message)


@contextmanager
def _reservations_dropped() -> Iterator[None]:
    """Ray Train's requests for nodes outlive a crew that never got them, for as long as the caller lives."""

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
