"""Mapping a function that is costly to build, such as a model, over a cluster. Ray is imported late."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Any

from cropsweep.cluster.attached import capacity_in_use, has_cluster
from cropsweep.cluster.capacity import Allotment, allot
from cropsweep.errors import InputError, Unavailable
from cropsweep.job import Resources

__all__ = ["has_cluster", "spread"]


_ITEMS_PER_WORKER = 2  # held at once, so that one slow item does not stall the other workers
_RETRIES = 2  # of an item whose worker was lost


def spread[Item, Result](
    start: Callable[[], Callable[[Item], Result]], items: Iterable[Item]
) -> Iterator[Result]:
    """`map(start(), items)`, in order, on the chosen cluster. Each worker calls `start` once."""
    import ray

    with capacity_in_use() as capacity:
        pool = _Pool(start, allot(Resources(), capacity))
        try:
            yield from pool.map(iter(items))
        except ray.exceptions.RayTaskError as error:
            raise (error.cause if isinstance(error.cause, InputError | Unavailable) else error) from None
        finally:
            for worker in pool.workers:
                ray.kill(worker)


class _Worker:
    def __init__(self, start: Callable[[], Callable[[Any], Any]]) -> None:
        self._start = start
        self._function: Callable[[Any], Any] | None = None

    def ready(self) -> None:
        """Answers once the worker has a node."""

    def call(self, item: Any) -> Any:
        # Not built sooner: an error in a constructor would arrive as the worker's death.
        self._function = self._function or self._start()
        return self._function(item)


class _Pool:
    """Items go only to workers that are up, so none waits for a node that the cloud cannot supply."""

    def __init__(self, start: Callable[[], Callable[[Any], Any]], allotment: Allotment) -> None:
        import ray

        self._start, self._most = ray.put(start), allotment.trials_at_once
        self._kind: Any = ray.remote(num_cpus=allotment.cpus, num_gpus=allotment.gpus)(_Worker)
        self.workers: list[Any] = []
        self._calls: dict[Any, tuple[Any, int | None]] = {}  # the worker, and its item's number

    def map(self, items: Iterator[Any]) -> Iterator[Any]:
        import ray

        numbered = enumerate(items)
        held: dict[int, Any] = {}  # in order, until their results are given out
        results: dict[int, Any] = {}
        queue: deque[int] = deque()
        idle: list[Any] = []
        losses = 0  # since the last result
        while True:
            for number, item in islice(numbered, _ITEMS_PER_WORKER * self._most - len(held)):
                held[number] = item
                queue.append(number)
            if not held:
                return
            while idle and queue:
                worker, number = idle.pop(), queue.popleft()
                self._calls[worker.call.remote(held[number])] = worker, number
            while len(self.workers) < min(self._most, len(held) - len(results)):
                self.workers.append(worker := self._kind.remote(self._start))
                self._calls[worker.ready.remote()] = worker, None
            (call,), _ = ray.wait(list(self._calls))
            worker, done = self._calls.pop(call)
            try:
                result = ray.get(call)
            except (ray.exceptions.RayActorError, ray.exceptions.OutOfMemoryError) as error:
                if (losses := losses + 1) > _RETRIES * len(self.workers):
                    raise InputError(
                        "The cluster's workers keep dying, most likely out of memory. Use nodes with more."
                    ) from error
                self.workers.remove(worker)
                queue.extendleft([] if done is None else [done])
                continue
            idle.append(worker)
            if done is not None:
                results[done], losses = result, 0
            while (first := next(iter(held), None)) in results:
                del held[first]
                yield results.pop(first)
