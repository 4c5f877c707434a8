"""A study's trials on Ray Tune's reused workers."""

import logging
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

import ray
import ray.tune
from ray.actor import ActorHandle
from ray.tune.search import Searcher

from cropsweep.cluster.capacity import Allotment
from cropsweep.cluster.mailbox import DriverLine, Message, open_mailbox
from cropsweep.cluster.worker import work_on
from cropsweep.studies.plan import TrialOrder
from cropsweep.studies.study import Study

_TUNE_SETTINGS = {
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",  # trials write their own history and events
    "TUNE_DISABLE_SIGINT_HANDLER": "1",  # Ctrl-C stops at once: every epoch is already saved
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000",  # a study resumes from OUT, never from Tune's snapshots
    "RAY_CHDIR_TO_TRIAL_DIR": "0",
}
_RETRIES = 2  # for lost workers only: a trial's own error becomes its result and never reaches Tune


def run_on_tune(study: Study, allotment: Allotment, scratch: Path) -> None:
    mailbox = open_mailbox()
    line, feed = DriverLine(mailbox), _StudyFeed(study)

    def trainable(config: dict[str, str]) -> None:
        work_on(config["trial"], line, allotment, scratch)

    # With several workers this process only waits for Ray Train; a whole core for it could deadlock.
    share: dict[str, float] = {"memory": 1 << 20}
    if allotment.workers == 1:
        share = {"CPU": allotment.cpus, "GPU": allotment.gpus}
    with patch.dict(os.environ, _TUNE_SETTINGS), _silenced("ray.tune"), feed.answering(mailbox):
        ray.tune.Tuner(
            ray.tune.with_resources(trainable, ray.tune.PlacementGroupFactory([share])),
            tune_config=ray.tune.TuneConfig(
                search_alg=feed,
                num_samples=-1,
                max_concurrent_trials=allotment.trials_at_once,
                reuse_actors=True,
                trial_dirname_creator=lambda trial: trial.trial_id,
            ),
            run_config=ray.tune.RunConfig(
                name="study",
                storage_path=str(scratch),
                verbose=0,
                failure_config=ray.tune.FailureConfig(max_failures=_RETRIES),
            ),
        ).fit()


@contextmanager
def _silenced(name: str) -> Iterator[None]:
    logger = logging.getLogger(name)
    level = logger.level
    logger.setLevel(logging.CRITICAL)
    try:
        yield
    finally:
        logger.setLevel(level)


class _StudyFeed(Searcher):
    """Gives Tune the study's trials. Searches and final trials share one experiment, and so its workers."""

    def __init__(self, study: Study) -> None:
        super().__init__(metric="done", mode="max")
        self._study, self._lock = study, threading.Lock()
        self._names: dict[str, str] = {}  # by Tune's id
        self._orders: dict[str, TrialOrder] = {}
        self._fault: BaseException | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        # Tune pickles its searcher for restoring, which is never done.
        return Searcher, ()

    def save(self, checkpoint_path: str) -> None:
        Path(checkpoint_path).touch()

    def suggest(self, trial_id: str) -> Any:
        with self._lock:
            if order := self._study.next_order():
                name = self._names[trial_id] = order.settings.name
                self._orders[name] = order
                return {"trial": name}
            return Searcher.FINISHED if self._study.is_finished else None

    def on_trial_complete(
        self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False
    ) -> None:
        lost = (
            f"Its worker died {_RETRIES + 1} times, most likely out of memory. "
            "Lower train.batch_size or train.image_size, or run fewer trials at once with resources.cpus."
        )
        with self._lock:
            name = self._names.pop(trial_id)
            del self._orders[name]
            self._study.on_end(name, lost if error else None)

    @contextmanager
    def answering(self, mailbox: ActorHandle) -> Iterator[None]:
        """Answer the trials from a thread, so that none waits for Tune's event loop."""
        thread = threading.Thread(target=self._answer, args=(mailbox,), daemon=True)
        thread.start()
        try:
            yield
        finally:
            ray.kill(mailbox)
            thread.join()
            if self._fault:
                raise self._fault

    def _answer(self, mailbox: ActorHandle) -> None:
        try:
            while True:
                messages: list[Message] = ray.get(mailbox.collect.remote())
                for kind, name, content in messages:
                    with self._lock:
                        if name not in self._orders:
                            continue  # late news of a trial that has ended
                        if kind == "step":
                            self._study.on_step(name, content)
                        elif kind == "epoch":
                            mailbox.answer.remote(name, self._study.on_epoch(name, content))
                        else:
                            mailbox.answer.remote(name, self._orders[name])
        except ray.exceptions.RayActorError:
            pass  # the mailbox was closed
        except Exception as error:
            # Closing the line fails the waiting trials, which would otherwise wait forever.
            self._fault = error
            ray.kill(mailbox)
