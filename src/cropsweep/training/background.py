"""Storing a trial's files while it goes on training."""

from __future__ import annotations

import threading
from collections.abc import Callable
from types import TracebackType

_INTERRUPTED_SECONDS = 10


class Background:
    """Inside `with`, writes are done in order on other threads. Outside it, they are done at once."""

    def __init__(self) -> None:
        self._open = False
        self._last: threading.Thread | None = None
        self._error: BaseException | None = None

    def __enter__(self) -> Background:
        self._open = True
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: TracebackType | None) -> None:
        self._open = False
        if error is None or isinstance(error, Exception):
            self.wait()
        elif self._last:
            # Ctrl-C keeps the epoch that has just finished, but does not sit through an outage for it.
            self._last.join(_INTERRUPTED_SECONDS)
            self._error = error

    def do(self, write: Callable[[], None]) -> None:
        """`write` must use nothing that the caller goes on to change. None runs after one has failed."""
        if not self._open:
            write()
            return
        # Each waits for the one before. Few are alive at a time, as every checkpoint starts with `wait`.
        self._last = threading.Thread(target=self._after, args=(self._last, write), daemon=True)
        self._last.start()

    def wait(self) -> None:
        """Return once all is stored, or raise what prevented it."""
        if self._last:
            self._last.join()
        if self._error:
            raise self._error

    def _after(self, previous: threading.Thread | None, write: Callable[[], None]) -> None:
        if previous:
            previous.join()
        try:
            if not self._error:
                write()
        except Exception as error:
            self._error = error
