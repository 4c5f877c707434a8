"""Trials that wait for a worker, some of them for other trials too."""

from collections import Counter
from dataclasses import dataclass

from cropsweep.records import TrialSettings
from cropsweep.studies.search import Search


@dataclass(frozen=True, eq=False)
class Pending:
    label: str
    settings: TrialSettings
    search: Search | None = None
    parents: tuple[str, ...] = ()  # trials that have to end first


class TrialQueue:
    """A parent's first child runs alone, since it leaves what it measures with the parent for the others."""

    def __init__(self) -> None:
        self._urgent: list[Pending] = []  # parents and search trials, which others wait for
        self._others: list[Pending] = []
        self._running: dict[str, Pending] = {}
        self._unended: set[str] = set()
        self._in_first_use: set[str] = set()
        self._used: set[str] = set()

    def __len__(self) -> int:
        return len(self._urgent) + len(self._others)

    @property
    def settings(self) -> list[TrialSettings]:
        return [pending.settings for pending in self._urgent + self._others]

    def add(self, pending: Pending, urgent: bool) -> None:
        (self._urgent if urgent else self._others).append(pending)
        self._unended.add(pending.settings.name)

    def wants_more_of(self, search: Search) -> bool:
        """Not while urgent work can start, or its trials line up for one parent: they could learn nothing."""
        awaited = Counter(pending.parents for pending in self._urgent if pending.search is search)
        return not any(map(self._is_ready, self._urgent)) and all(count < 2 for count in awaited.values())

    def take(self) -> Pending | None:
        for line in (self._urgent, self._others):
            if pending := next(filter(self._is_ready, line), None):
                line.remove(pending)
                self._running[pending.settings.name] = pending
                self._in_first_use |= set(pending.parents) - self._used
                return pending
        return None

    def end(self, name: str) -> None:
        parents = set(self._running.pop(name).parents)
        self._unended.remove(name)
        self._used |= parents
        self._in_first_use -= parents

    def _is_ready(self, pending: Pending) -> bool:
        return not any(name in self._unended or name in self._in_first_use for name in pending.parents)
