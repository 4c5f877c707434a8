"""The line between trials on workers and the study on the driver.

Pruning goes through it, not through a Tune scheduler: a trial that is told to stop ends by itself,
so it writes its result, and under Ray Train it gives its workers back.
"""

import asyncio
from typing import Any

import ray
from ray.actor import ActorHandle

Message = tuple[str, str, Any]  # kind (order, step or epoch), trial, content


class Mailbox:
    def __init__(self) -> None:
        self._to_driver: asyncio.Queue[Message] = asyncio.Queue()
        self._to_trial: dict[str, asyncio.Queue[Any]] = {}

    async def post(self, message: Message) -> None:
        self._to_driver.put_nowait(message)

    async def ask(self, message: Message) -> Any:
        # A fresh queue: an answer meant for a lost attempt must not reach this one.
        answers = self._to_trial[message[1]] = asyncio.Queue()
        self._to_driver.put_nowait(message)
        return await answers.get()

    async def answer(self, trial: str, content: Any) -> None:
        if answers := self._to_trial.pop(trial, None):
            answers.put_nowait(content)

    async def collect(self) -> list[Message]:
        first = await self._to_driver.get()
        return [first, *(self._to_driver.get_nowait() for _ in range(self._to_driver.qsize()))]


def open_mailbox() -> Any:
    # On the driver's own node, which the autoscaler never removes.
    here = ray.util.scheduling_strategies.NodeAffinitySchedulingStrategy(
        ray.get_runtime_context().get_node_id(), soft=False
    )
    return ray.remote(Mailbox).options(num_cpus=0, max_concurrency=100_000, scheduling_strategy=here).remote()


class DriverLine:
    """A trial's end of the line."""

    def __init__(self, mailbox: ActorHandle) -> None:
        self._mailbox = mailbox

    def order(self, name: str) -> Any:
        return ray.get(self._mailbox.ask.remote(("order", name, None)))

    def on_step(self, name: str, epochs_done: float) -> None:
        self._mailbox.post.remote(("step", name, epochs_done))

    def on_epoch(self, name: str, history: list[Any]) -> bool:
        return bool(ray.get(self._mailbox.ask.remote(("epoch", name, history))))
