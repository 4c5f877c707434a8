"""Making many requests at once."""

import threading
from collections.abc import Callable, Iterable
from typing import Any


def in_parallel[T, R](function: Callable[[T], R], items: Iterable[T], threads: int = 32) -> list[R]:
    """`map`, up to the first error. Unlike an executor's, these threads let Ctrl-C end a wait for S3."""
    pending = list(enumerate(items))[::-1]
    results: list[Any] = [None] * len(pending)
    errors: list[Exception] = []

    def work() -> None:
        while not errors:
            try:
                number, item = pending.pop()
            except IndexError:
                return
            try:
                results[number] = function(item)
            except Exception as error:
                errors.append(error)

    workers = [threading.Thread(target=work, daemon=True) for _ in range(min(threads, len(pending)))]
    try:
        for worker in workers:
            worker.start()
        for worker in workers:
            worker.join()
    finally:
        pending.clear()
    if errors:
        raise errors[0]
    return results
