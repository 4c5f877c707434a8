"""The line between the crews on the cluster and the study on the driver.

Pruning goes through it, not through a Tune scheduler: a trial that is told to stop ends by itself,
so it writes its result, and its crew goes on to the next one.
"""

import asyncio
import os
import pickle
import threading
from typing import Any

import ray
from ray.actor import ActorHandle
from ray.util.placement_group import PlacementGroup

from cropsweep.errors import Unavailable

Message = tuple[str, int, bytes]  # kind (see Dispatcher.hear), crew, content

_TICK_SECONDS = 1


class Mailbox:
    """Contents pass as bytes, so that this process need not import what they are made of."""

    def __init__(self) -> None:
        self._to_driver: list[Message] = []
        self._news = asyncio.Event()
        self._to_crew: dict[int, asyncio.Future[bytes]] = {}
        self._reserved: dict[int, PlacementGroup] = {}

    async def post(self, message: Message) -> None:
        self._to_driver.append(message)
        self._news.set()

    async def ask(self, message: Message) -> bytes:
        answer = self._to_crew[message[1]] = asyncio.get_running_loop().create_future()
        await self.post(message)
        return await answer

    async def answer(self, crew: int, content: bytes) -> None:
        self._to_crew.pop(crew).set_result(content)

    async def collect(self, seconds: float) -> list[Message]:
        timer = asyncio.get_running_loop().call_later(seconds, self._news.set)
        await self._news.wait()
        timer.cancel()
        self._news.clear()
        messages, self._to_driver = self._to_driver, []
        return messages

    async def reserved(self, crew: int, group: PlacementGroup) -> None:
        self._reserved[crew] = group

    async def gone(self, crew: int, error: str | None) -> None:
        # A Ray Train run that was killed leaves its cores and GPUs reserved, and its successor waiting.
        if group := self._reserved.pop(crew, None):
            ray.util.remove_placement_group(group)
        await self.post(("gone", crew, pickle.dumps(error)))

    async def forever(self) -> None:
        await asyncio.Event().wait()


class CrewsLine:
    """The driver's end of the line."""

    def __init__(self) -> None:
        # On the driver's own node, which the autoscaler never removes.
        here = {"ray.io/node-id": ray.get_runtime_context().get_node_id()}
        kind: Any = ray.remote(Mailbox)
        self.mailbox = kind.options(num_cpus=0, max_concurrency=100_000, label_selector=here).remote()

    def collect(self) -> list[tuple[str, int, Any]]:
        """Waits a moment if there is nothing."""
        try:
            messages = ray.get(self.mailbox.collect.remote(_TICK_SECONDS))
        except ray.exceptions.RayError as error:
            raise Unavailable(
                "Ray failed on the driver's node, perhaps for lack of memory. Run again to resume."
            ) from error
        return [(kind, crew, pickle.loads(content)) for kind, crew, content in messages]

    def answer(self, crew: int, content: Any) -> None:
        self.mailbox.answer.remote(crew, pickle.dumps(content))


class DriverLine:
    """A crew's end of the line."""

    def __init__(self, mailbox: ActorHandle, crew: int) -> None:
        self._mailbox, self._crew = mailbox, crew

    def die_with_driver(self) -> None:
        """End this process when the line closes, so that no orphan writes to OUT."""
        threading.Thread(target=self._wait, args=(self._mailbox.forever.remote(),), daemon=True).start()

    def tell_reservation(self) -> None:
        self._mailbox.reserved.remote(self._crew, ray.util.get_current_placement_group())

    def next_order(self, device: str) -> Any:
        """Also says that the last one is over. None dismisses the crew."""
        return self._ask("next", device)

    def on_step(self, name: str, epochs_done: float) -> None:
        self._post("step", epochs_done)

    def on_epoch(self, name: str, history: list[Any]) -> bool:
        return bool(self._ask("epoch", history))

    def say(self, text: str) -> None:
        self._post("say", text)

    def report(self, error: Exception) -> None:
        """A fault that is not the trial's own."""
        self._wait(self._post("fault", error))

    def _post(self, kind: str, content: Any) -> Any:
        return self._mailbox.post.remote((kind, self._crew, pickle.dumps(content)))

    def _ask(self, kind: str, content: Any) -> Any:
        return pickle.loads(self._wait(self._mailbox.ask.remote((kind, self._crew, pickle.dumps(content)))))

    def _wait(self, call: Any) -> Any:
        try:
            return ray.get(call)
        except ray.exceptions.RayError:
            os._exit(1)  # an exception would be recorded as the trial's failure
