"""The driver's side of a job: which trial comes next, and what each result unlocks."""

from dataclasses import replace

from cropsweep.claims import claim_token
from cropsweep.records import Epoch, TrialResult
from cropsweep.runs import Run
from cropsweep.studies.manifest import resolved_job, with_base_value, write_manifest
from cropsweep.studies.plan import Planner, TrialOrder
from cropsweep.studies.search import Search
from cropsweep.studies.study_plan import StudyPlan
from cropsweep.studies.trial_queue import Pending
from cropsweep.studies.watcher import Watcher


class Study(StudyPlan):
    """A plan being carried out. Nothing is written before `start`. Not thread-safe."""

    def __init__(self, planner: Planner, run: Run, watcher: Watcher) -> None:
        super().__init__(planner, run)
        self._watcher = watcher
        self._failures: dict[str, str] = {}
        self._running: dict[str, Search | None] = {}

    @property
    def search_trials_left(self) -> int:
        return sum(search.trials_left for search in self.searches.values())

    @property
    def trials_left(self) -> int:
        finals = len(self.waiting) * len(self._seeds) + len(self._queue)
        return self.search_trials_left + finals + len(self._running)

    @property
    def trials_unlocked(self) -> int:
        """Those not handed out yet that wait for no search's winner."""
        return self.search_trials_left + len(self._queue)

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
        self._tell_left()

    def next_order(self) -> TrialOrder | None:
        """A trial that can start now. None means that running trials must finish first, or that all have."""
        for planned in self.planned_searches:
            search = self.searches[planned.ledger]
            while self._queue.wants_more_of(search) and (settings := search.next_trial()):
                number = next(s.number for s in search.suggestions if s.trial == settings.name)
                label = self._label(planned.variant, f"search {number + 1}", planned.fold)
                known = len(self.parents)
                parents = self._plan_parents(planned.variant, settings, " for a search")
                self._queue.add(Pending(label, settings, search, parents), urgent=True)
                if len(self.parents) > known:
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

    def _advance(self) -> None:
        if unlocked := self._plan_unlocked():
            for search in {branch.search for branch in unlocked if branch.search}:
                search.save()
            self._publish()
        self._tell_left()

    def _tell_left(self) -> None:
        graders = sum(bool(settings.grading) for settings in self._queue.settings) if self.parents else 0
        self._watcher.trials_left(self.trials_left, graders)

    def _publish(self) -> None:
        planner = self._planner
        while self._outdated:
            self._run.trial(self._outdated.pop()).clear_result()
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
