"""Giving a study's trials to crews. Nothing here imports Ray.

A crew is one worker, or the several workers of one Ray Train run. It takes trials one after another,
so starting it is paid for once, and Ray keeps a record per crew, not per trial.
"""

import itertools
import time
from collections import Counter, deque
from collections.abc import Callable
from typing import Any

from cropsweep.cluster.capacity import Allotment
from cropsweep.errors import InputError, Unavailable
from cropsweep.runs import Run
from cropsweep.studies.plan import TrialOrder
from cropsweep.studies.study import Study
from cropsweep.studies.trial import out_of_memory

ATTEMPTS = 3  # in a row without a new epoch: a long trial on spot nodes may lose any number of them
LINGER_SECONDS = 60  # that a crew waits for a trial before it gives its node back
_PATIENCE_SECONDS = 120  # before saying that no worker has come


class Dispatcher:
    def __init__(
        self,
        study: Study,
        allotment: Allotment,
        prepare: Callable[[TrialOrder], TrialOrder],
        hire: Callable[[int], None],
        answer: Callable[[int, Any], None],
        hired: int = 0,
    ) -> None:
        """The crews numbered below `hired` are on their way already."""
        self._study, self._allotment = study, allotment
        self._prepare, self._hire, self._answer = prepare, hire, answer
        self._numbers = itertools.count(hired)
        self._starting = set(range(hired))
        self._started: set[int] = set()
        self._idle: dict[int, float] = {}  # since when
        self._busy: dict[int, TrialOrder] = {}
        self._ready: deque[TrialOrder] = deque()
        self._blocked = False  # the study has nothing more until a trial ends
        self._epochs: Counter[str] = Counter()  # the most that each running trial has reached
        self._losses: Counter[str] = Counter()
        self._outages: dict[int, str] = {}
        self._failed_starts = 0
        self._last_work = time.monotonic()
        self._has_warned_of_device = False

    @property
    def is_done(self) -> bool:
        return self._study.is_finished and not self._started

    def assign(self) -> None:
        """Hand out what can start, and hire or dismiss crews to match."""
        self._draw()
        while self._ready and self._idle:
            crew, _ = self._idle.popitem()
            self._busy[crew] = self._ready.popleft()
            self._answer(crew, self._busy[crew])
        now = time.monotonic()
        for crew, since in list(self._idle.items()):
            if self._study.is_finished or now - since > LINGER_SECONDS:
                del self._idle[crew]
                self._answer(crew, None)
        # Crews that wait for a node are the demand that the autoscaler sees.
        startable = len(self._ready) + (0 if self._blocked else self._study.trials_unlocked)
        while len(self._starting) < min(startable, self._allotment.trials_at_once - len(self._busy)):
            self._starting.add(crew := next(self._numbers))
            self._hire(crew)
        if self._started:
            self._last_work = now
        elif now - self._last_work > _PATIENCE_SECONDS:
            self._last_work = now
            self._study.say("Waiting for room on the cluster. `ray status` on its head shows why.")

    def hear(self, kind: str, crew: int, content: Any) -> None:
        if crew not in self._starting and crew not in self._started:
            return  # given up for lost; without an answer it can go no further
        if kind == "next":
            self._on_next(crew, content)
        elif kind == "gone":
            self._on_gone(crew, content)
        elif kind == "say":
            self._study.say(content)
        elif kind == "fault":
            if not isinstance(content, Unavailable):
                raise content
            self._outages[crew] = str(content)
        elif order := self._busy.get(crew):
            name = order.settings.name
            if kind == "step":
                self._study.on_step(name, content)
                return
            if len(content) > self._epochs[name]:
                self._epochs[name], self._losses[name] = len(content), 0
            self._answer(crew, self._study.on_epoch(name, content))

    def _draw(self) -> None:
        while not self._blocked and len(self._ready) + len(self._busy) < self._allotment.trials_at_once:
            # A search suggests better the later it is asked, so only for a crew that is there.
            # The first is drawn sooner, since it packs and uploads the data.
            if self._study.search_trials_left and len(self._ready) >= max(len(self._idle), not self._busy):
                return
            if order := self._study.next_order():
                self._ready.append(self._prepare(order))
            else:
                self._blocked = True

    def _on_next(self, crew: int, device: str) -> None:
        self._starting.discard(crew)
        self._started.add(crew)
        self._idle[crew], self._failed_starts = time.monotonic(), 0
        if device != self._allotment.device and not self._has_warned_of_device:
            self._has_warned_of_device = True
            self._study.say(
                "Warning: a worker was given a GPU that torch cannot use, and trains on the CPU. "
                "Check the node's driver, and that its torch is a CUDA build."
            )
        if order := self._busy.pop(crew, None):
            self._end(order)

    def _on_gone(self, crew: int, error: str | None) -> None:
        outage = self._outages.pop(crew, None)
        if crew in self._starting:
            self._starting.remove(crew)
            self._failed_starts += 1
            crews = min(self._allotment.trials_at_once, self._study.trials_left)
            if not self._started and self._failed_starts >= ATTEMPTS * max(crews, 1):
                raise InputError(
                    f"Ray's workers cannot start ({_gist(error)}). Every node needs free memory, and the "
                    "same versions of cropsweep and its libraries."
                )
            return
        self._started.remove(crew)
        self._idle.pop(crew, None)
        if not (order := self._busy.pop(crew, None)):
            return
        name = order.settings.name
        self._losses[name] += 1
        if Run(order.out).trial(name).result():  # its own error, which would only come again
            self._end(order)
        elif self._losses[name] >= ATTEMPTS:
            died = f"Its worker died {ATTEMPTS} times without finishing an epoch ({_gist(error)})."
            self._end(order, outage or f"{died} The usual cause: {out_of_memory(order.settings)}")
        else:
            self._study.say(f"{name} lost its worker ({outage or _gist(error)}), and goes on with another.")
            self._ready.appendleft(order)

    def _end(self, order: TrialOrder, lost: str | None = None) -> None:
        name, self._blocked = order.settings.name, False
        del self._epochs[name], self._losses[name]
        self._study.on_end(name, lost)


def _gist(error: str | None) -> str:
    """Ray's accounts run to pages."""
    text = (error or "").strip()
    for sign, gist in (
        ("low on memory", "its node ran low on memory"),
        ("node has died", "its node was lost"),
        ("node was terminated", "its node was lost"),
        ("process has died", "its process was killed"),
        ("by peer", "one of its workers was lost"),
    ):
        if sign in text:
            return gist
    return text.rpartition("\n")[2].strip().rstrip(".")[:200] or "no cause given"
