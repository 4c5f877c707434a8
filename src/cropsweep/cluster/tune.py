"""Starting crews as Ray Tune trials. Tune finds each one its room, and tells of its end."""

import gc
import logging
import os
import queue
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

import ray
import ray.tune
from ray.actor import ActorHandle
from ray.air.execution._internal.actor_manager import RayActorManager
from ray.air.execution.resources.placement_group import PlacementGroupResourceManager
from ray.tune.experiment import Trial
from ray.tune.search import Searcher

from cropsweep.cluster.capacity import Allotment
from cropsweep.cluster.mailbox import DriverLine
from cropsweep.cluster.node_types import HEAD
from cropsweep.errors import Unavailable

_WAITING_BYTES = 2 * 10**9  # with the controller that Ray Train starts beside it
_SETTINGS = {
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",  # trials write their own history and events
    "TUNE_DISABLE_SIGINT_HANDLER": "1",  # Ctrl-C stops at once: every epoch is already saved
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000",  # a study resumes from OUT, never from Tune's snapshots
    "TUNE_MAX_PENDING_TRIALS_PG": "1000000",  # the dispatcher hires no more than it needs
    "RAY_CHDIR_TO_TRIAL_DIR": "0",
}


class _Closed(Exception):
    """Ends Tune's loop. Tune then frees what it has reserved."""


@contextmanager
def hiring(
    mailbox: ActorHandle, allotment: Allotment, scratch: Path, private: bool
) -> Iterator[tuple[Callable[[int], None], Callable[[], None]]]:
    """Run Tune in a thread. Yields a function that starts a crew, and one that raises if Tune has failed."""

    def crew(config: dict[str, int]) -> None:
        line = DriverLine(mailbox, config["crew"])
        line.die_with_driver()
        if allotment.workers == 1:
            _work(line, allotment)
            return

        def work_as_one_of_several() -> None:
            line.die_with_driver()
            line.tell_reservation()
            _work(line, allotment)

        from cropsweep.cluster.train import run_on_workers

        run_on_workers(work_as_one_of_several, allotment, scratch, private)

    share: dict[str, float] = {"CPU": allotment.cpus, "GPU": allotment.gpus}
    if allotment.workers > 1:
        share = _room_to_wait()
    vacancies = _Vacancies()
    tuner = ray.tune.Tuner(
        ray.tune.with_resources(crew, ray.tune.PlacementGroupFactory([share])),
        tune_config=ray.tune.TuneConfig(
            search_alg=vacancies, num_samples=-1, trial_dirname_creator=lambda trial: trial.trial_id
        ),
        run_config=ray.tune.RunConfig(
            name="study", storage_path=str(scratch), verbose=0, callbacks=[_Departures(mailbox)]
        ),
    )
    with (
        patch.dict(os.environ, _SETTINGS),
        _silenced("ray.tune"),
        _surviving_memory_kills(),
        patch("ray.tune.execution.tune_controller.PlacementGroupResourceManager", _Reservations),
        ThreadPoolExecutor(1) as thread,
    ):
        fitting = thread.submit(tuner.fit)

        def check() -> None:
            if fitting.done():
                fitting.result()
                raise Unavailable("Ray Tune ended before the study did. Run again to resume.")

        try:
            yield vacancies.crews.put, check
        finally:
            ray.kill(mailbox)  # and with it every crew
            vacancies.is_closed = True


def _work(line: DriverLine, allotment: Allotment) -> None:
    gc.disable()  # these imports make a million objects, and none is ever garbage
    import timm  # noqa: F401  # now, while the driver may still be auditing

    from cropsweep.cluster.worker import work

    gc.freeze()
    gc.enable()
    work(line, allotment)


def _room_to_wait() -> dict[str, float]:
    """A process that waits for Ray Train needs no core, but memory, on a node that is not taken away."""
    here = ray.get_runtime_context().get_node_id()
    resources = next(node["Resources"] for node in ray.nodes() if node["NodeID"] == here)
    node = HEAD if HEAD in resources else next(name for name in resources if name.startswith("node:"))
    return {node: 0.001, "memory": min(_WAITING_BYTES, int(resources.get("memory", 0)))}


class _Reservations(PlacementGroupResourceManager):
    def __del__(self) -> None:
        """They are freed already. Tune's own would call Ray while Python exits, and print a traceback."""


class _Vacancies(Searcher):
    def __init__(self) -> None:
        super().__init__(metric="done", mode="max")
        self.crews: queue.SimpleQueue[int] = queue.SimpleQueue()
        self.is_closed = False

    def __reduce__(self) -> tuple[Any, ...]:
        # Tune pickles its searcher for restoring, which is never done.
        return Searcher, ()

    def save(self, checkpoint_path: str) -> None:
        Path(checkpoint_path).touch()

    def suggest(self, trial_id: str) -> dict[str, int] | None:
        if self.is_closed:
            raise _Closed
        return None if self.crews.empty() else {"crew": self.crews.get()}

    def on_trial_complete(
        self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False
    ) -> None:
        """`_Departures` hears of it too, and with the cause."""


class _Departures(ray.tune.Callback):
    def __init__(self, mailbox: ActorHandle) -> None:
        self._mailbox = mailbox

    def on_trial_complete(self, iteration: int, trials: list[Trial], trial: Trial, **info: Any) -> None:
        self._mailbox.gone.remote(trial.config["crew"], None)

    def on_trial_error(self, iteration: int, trials: list[Trial], trial: Trial, **info: Any) -> None:
        # Not `get_error`, which looks for the file where only a snapshot would put it.
        self._mailbox.gone.remote(trial.config["crew"], Path(trial.error_file).read_text(errors="replace"))


@contextmanager
def _surviving_memory_kills() -> Iterator[None]:
    """Tune gives up the whole experiment when Ray's memory monitor kills one worker. Call that a death."""
    handle = RayActorManager._actor_task_failed

    def as_death(manager: RayActorManager, tracked_actor_task: Any, exception: Exception) -> None:
        if not isinstance(exception, ray.exceptions.RayActorError | ray.exceptions.RayTaskError):
            exception = ray.exceptions.RayActorError(error_msg=str(exception))
        handle(manager, tracked_actor_task, exception)

    with patch.object(RayActorManager, "_actor_task_failed", as_death):
        yield


@contextmanager
def _silenced(name: str) -> Iterator[None]:
    logger = logging.getLogger(name)
    level = logger.level
    logger.setLevel(logging.CRITICAL)
    try:
        yield
    finally:
        logger.setLevel(level)
