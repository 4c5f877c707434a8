"""The driver's side of a job: which trial comes next, and what each result unlocks."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from cropsweep.claims import claim_token
from cropsweep.records import (
    Epoch,
    PlannedParent,
    PlannedSearch,
    PlannedTrial,
    TrialResult,
    TrialSettings,
    Variant,
)
from cropsweep.runs import Run
from cropsweep.studies.manifest import resolved_job, with_base_value, write_manifest
from cropsweep.studies.plan import Planner, TrialOrder, fingerprint
from cropsweep.studies.search import Search
from cropsweep.studies.search_space import extremes, space_for
from cropsweep.studies.trial_queue import Pending, TrialQueue
from cropsweep.studies.watcher import Watcher


@dataclass(frozen=True)
class _Branch:
    """One variant on one fold. Its final trials are known once its search, if any, is over."""

    variant: Variant
    fold: int
    search: Search | None


class Study:
    """Building one only reads OUT, so a dry run can list its trials. Not thread-safe."""

    def __init__(self, planner: Planner, run: Run, watcher: Watcher) -> None:
        self._planner, self._run, self._watcher = planner, run, watcher
        self._seeds = planner.job.repeat.seed_values
        self.searches: dict[str, Search] = {}
        self.planned_searches: list[PlannedSearch] = []
        self.planned: list[PlannedTrial] = []
        self.parents: list[PlannedParent] = []
        self.settings: dict[str, TrialSettings] = {}  # of the final trials and the parents
        self.finished: set[str] = set()
        self._failures: dict[str, str] = {}
        self._queue = TrialQueue()
        self._running: dict[str, Search | None] = {}
        self._unchecked: list[TrialSettings] = []  # finished by an earlier run
        self._to_check: list[TrialSettings] = []
        self.waiting: list[_Branch] = []
        for fold in range(planner.job.repeat.folds):
            base_search = self._plan_search(planner.variants[0], fold)
            for variant in planner.variants:
                search = self._plan_search(variant, fold) if variant.kind == "compare" else base_search
                self.waiting.append(_Branch(variant, fold, search))
        self.base = self._final_settings(self.waiting[0], {}, self._seeds[0])
        for branch in self.waiting:
            some_winner = extremes(branch.search.ledger.space)[0] if branch.search else {}
            self._to_check.append(self._final_settings(branch, some_winner, self._seeds[0]))
        self._plan_unlocked()

    @property
    def search_trials_left(self) -> int:
        return sum(search.trials_left for search in self.searches.values())

    @property
    def trials_left(self) -> int:
        finals = len(self.waiting) * len(self._seeds) + len(self._queue)
        return self.search_trials_left + finals + len(self._running)

    @property
    def is_lone(self) -> bool:
        """Whether at most one network is left to train. Graders fit in moments."""
        return not self.waiting and sum(not settings.grading for settings in self._queue.settings) <= 1

    @property
    def is_finished(self) -> bool:
        return not (self.waiting or self._queue or self._running)

    @property
    def failures(self) -> dict[str, str]:
        """The cause of each failed trial, by name."""
        suggestions = (suggestion for search in self.searches.values() for suggestion in search.suggestions)
        return {s.trial: s.error or "" for s in suggestions if s.status == "failed"} | self._failures

    def check_ready(self) -> None:
        if not self.is_finished:
            for settings in self._to_check:
                self._planner.check_ready(settings)

    def start(self) -> None:
        """Write the plan to OUT."""
        for search in self.searches.values():
            search.save()
        self._publish()
        self._watcher.trials_left(self.trials_left)

    def next_order(self) -> TrialOrder | None:
        """A trial that can start now. None means that running trials must finish first, or that all have."""
        for planned in self.planned_searches:
            search = self.searches[planned.ledger]
            while self._queue.wants_more_of(search) and (settings := search.next_trial()):
                number = next(s.number for s in search.suggestions if s.trial == settings.name)
                label = self._label(planned.variant, f"search {number + 1}", planned.fold)
                parents = self._plan_parents(planned.variant, settings, " for a search")
                self._queue.add(Pending(label, settings, search, parents), urgent=True)
                if parents:
                    self._publish()
        self._advance()
        return self._hand_out(pending) if (pending := self._queue.take()) else None

    def say(self, text: str) -> None:
        self._watcher.say(text)

    def on_step(self, name: str, epochs_done: float) -> None:
        self._watcher.trial_step(name, epochs_done)

    def on_epoch(self, name: str, history: list[Epoch]) -> bool:
        """Whether the trial should go on."""
        self._watcher.trial_epoch(name, history[-1])
        search = self._running[name]
        return search is None or search.on_epoch(name, history)

    def on_end(self, name: str, lost: str | None = None) -> None:
        """`lost` is why the worker could not write a result, if it could not."""
        search = self._running.pop(name)
        self._queue.end(name)
        folder = self._run.trial(name)
        if not (result := folder.result()):
            result = TrialResult(status="failed", error=lost or "The worker ended without a result.")
            folder.write_result(result)
        self._watcher.trial_ended(name, result)
        if search:
            search.on_end(name, result)
        elif result.status == "failed":
            self._failures[name] = result.error or ""
        self._advance()

    def _hand_out(self, pending: Pending) -> TrialOrder:
        settings, out = pending.settings, self._run.location
        folder = self._run.trial(settings.name)
        folder.clear_result()  # of an earlier, failed attempt
        folder.write_settings(settings)
        order = replace(self._planner.order(settings, out), claim=claim_token(out))
        self._running[settings.name] = pending.search
        self._watcher.trial_started(pending.label, settings)
        return order

    def _label(self, variant: str, trial: str, fold: int) -> str:
        return f"{variant}, {trial}" + (f", fold {fold + 1}" if self._planner.job.repeat.folds > 1 else "")

    def _plan_search(self, variant: Variant, fold: int) -> Search | None:
        planner, seed = self._planner, self._seeds[0]
        job = planner.variant_job(variant, {})
        if not job.search:
            return None
        unsearched = planner.settings(job, seed, fold, search="unsearched")
        space = space_for(variant, job, planner.variant_job(planner.variants[0], {}), unsearched)
        if not space:
            return None
        # The budget is left out, so that raising it extends the same search.
        name = fingerprint(unsearched.fingerprint, space, job.search.prune)[:12]
        settings_for = partial(self._search_settings, variant, fold, name)
        self._to_check += [settings_for(values) for values in extremes(space)]
        if name not in self.searches:
            self.searches[name] = Search(name, space, job.search, unsearched, settings_for, self._run)
        self.planned_searches.append(PlannedSearch(variant=variant.name, fold=fold, ledger=name))
        return self.searches[name]

    def _search_settings(
        self, variant: Variant, fold: int, name: str, values: dict[str, Any]
    ) -> TrialSettings:
        return self._planner.settings(self._planner.variant_job(variant, values), self._seeds[0], fold, name)

    def _final_settings(self, branch: _Branch, values: dict[str, Any], seed: int) -> TrialSettings:
        return self._planner.settings(self._planner.variant_job(branch.variant, values), seed, branch.fold)

    def _advance(self) -> None:
        if unlocked := self._plan_unlocked():
            for search in {branch.search for branch in unlocked if branch.search}:
                search.save()
            self._publish()
        self._watcher.trials_left(self.trials_left)

    def _plan_unlocked(self) -> list[_Branch]:
        unlocked = [branch for branch in self.waiting if not branch.search or branch.search.is_over]
        for branch in unlocked:
            self.waiting.remove(branch)
            winner = branch.search and branch.search.winner
            if branch.search and not winner:
                continue  # every trial of its search failed, and is reported as such
            for seed in self._seeds:
                self._plan_final(branch, self._final_settings(branch, winner.values if winner else {}, seed))
        return unlocked

    def _plan_final(self, branch: _Branch, settings: TrialSettings) -> None:
        name, variant = settings.name, branch.variant.name
        parents = self._plan_parents(variant, settings)
        self.planned.append(PlannedTrial(variant=variant, seed=settings.seed, fold=branch.fold, trial=name))
        label = self._label(variant, f"seed {settings.seed}", branch.fold)
        self._queue_once(Pending(label, settings, parents=parents), urgent=False)

    def _plan_parents(self, variant: str, child: TrialSettings, purpose: str = "") -> tuple[str, ...]:
        """A child whose parent fails is still handed out, and fails with that cause."""
        parents = self._planner.parents(child)
        for role, settings in parents.items():
            planned = PlannedParent(
                variant=variant, seed=child.seed, fold=child.fold, trial=settings.name, role=role + purpose
            )
            self.parents += [planned] * (planned not in self.parents)
            label = self._label(variant, f"{planned.role}, seed {child.seed}", child.fold)
            self._queue_once(Pending(label, settings), urgent=True)
        return tuple(settings.name for settings in parents.values())

    def _queue_once(self, pending: Pending, urgent: bool) -> None:
        settings, name = pending.settings, pending.settings.name
        if name not in self.settings:
            self.settings[name] = settings
            if (result := self._run.trial(name).result()) and result.status == "done":
                self.finished.add(name)
                self._unchecked.append(settings)
            else:
                self._queue.add(pending, urgent)

    def _publish(self) -> None:
        planner = self._planner
        # Fingerprints ignore file names, so a finished trial may know its test images by their old ones.
        while self._unchecked:
            settings = self._unchecked.pop()
            self._run.trial(settings.name).rename_test_images(planner.test_images(settings))
        first = {trial.variant: self.settings[trial.trial] for trial in reversed(self.planned)}
        base = first.get(planner.variants[0].name, self.base)
        variants = [with_base_value(variant, base, planner.network(base)) for variant in planner.variants]
        position = {variant.name: index for index, variant in enumerate(variants)}
        self.planned.sort(key=lambda trial: (position[trial.variant], trial.seed, trial.fold))
        unsearched = {
            v.name: planner.network(planner.settings(planner.variant_job(v, {}), 0, 0)) for v in variants
        }
        job = resolved_job(planner.job, unsearched)
        write_manifest(self._run, job, base, variants, self.planned, self.planned_searches, self.parents)
