"""A job's searches, final trials and their parents, and which of them OUT already holds."""

from dataclasses import dataclass
from functools import partial
from typing import Any

from cropsweep.job_file import with_model_paths
from cropsweep.records import PlannedParent, PlannedSearch, PlannedTrial, TrialSettings, Variant
from cropsweep.runs import Run
from cropsweep.studies.plan import Planner, fingerprint
from cropsweep.studies.search import Search
from cropsweep.studies.search_space import extremes, space_for
from cropsweep.studies.trial_queue import Pending, TrialQueue


@dataclass(frozen=True)
class _Branch:
    """One variant on one fold. Its final trials are known once its search, if any, is over."""

    variant: Variant
    fold: int
    search: Search | None


class StudyPlan:
    """It only reads OUT, so a dry run can list its trials."""

    def __init__(self, planner: Planner, run: Run) -> None:
        self._planner, self._run = planner, run
        self._seeds = planner.job.repeat.seed_values
        self.searches: dict[str, Search] = {}
        self.planned_searches: list[PlannedSearch] = []
        self.planned: list[PlannedTrial] = []
        self.parents: list[PlannedParent] = []
        self._parent_keys: set[tuple[object, ...]] = set()
        self.settings: dict[str, TrialSettings] = {}  # of the final trials and the parents
        self.finished: set[str] = set()
        self._queue = TrialQueue()
        self._unchecked: list[TrialSettings] = []  # finished by an earlier run
        self._outdated: list[str] = []  # finished, but on a parent that has to be trained again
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
        choices = with_model_paths(space, planner.model_digest)
        name = fingerprint(unsearched.fingerprint, choices, job.search.prune)[:12]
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
            if (key := tuple(vars(planned).values())) not in self._parent_keys:
                self._parent_keys.add(key)
                self.parents.append(planned)
            label = self._label(variant, f"{planned.role}, seed {child.seed}", child.fold)
            self._queue_once(Pending(label, settings), urgent=True)
        return tuple(settings.name for settings in parents.values())

    def _queue_once(self, pending: Pending, urgent: bool) -> None:
        settings, name = pending.settings, pending.settings.name
        if name in self.settings:
            return
        self.settings[name] = settings
        if (result := self._run.trial(name).result()) and result.status == "done":
            if self.finished.issuperset(pending.parents):
                self.finished.add(name)
                self._unchecked.append(settings)
                return
            self._outdated.append(name)
        self._queue.add(pending, urgent)
