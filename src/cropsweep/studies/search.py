"""One search: Optuna suggests, ASHA prunes, and the ledger in OUT is all that has to survive."""

import math
from collections.abc import Callable
from itertools import accumulate
from typing import Any

import optuna
from optuna.trial import TrialState

from cropsweep.errors import InputError
from cropsweep.job import Search as Budget
from cropsweep.records import Epoch, Ledger, Suggestion, TrialResult, TrialSettings
from cropsweep.runs import Run
from cropsweep.studies.sampler import draw
from cropsweep.studies.search_space import Space, distributions, from_point, to_point
from cropsweep.tasks.table import higher_is_better

_REDUCTION = 3  # each rung lets the best third through
_DRAWS = 200  # that all repeat earlier points before a space counts as exhausted
_MOST_EARLY_FAILURES = 20
_STATES = {"done": TrialState.COMPLETE, "pruned": TrialState.PRUNED, "failed": TrialState.FAIL}


class Search:
    def __init__(
        self,
        name: str,
        space: Space,
        budget: Budget,
        unsearched: TrialSettings,
        settings_for: Callable[[dict[str, Any]], TrialSettings],
        run: Run,
    ) -> None:
        self.name, self._budget, self._settings_for, self._run = name, budget, settings_for, run
        self._metric, self._seed = unsearched.train.metric, unsearched.seed
        self._better = max if higher_is_better(self._metric) else min
        self.ledger = run.ledger(name) or Ledger(name=name, space=space)
        _follow_moved_files(self.ledger, space)
        self._distributions = distributions(space)
        self._open: dict[str, tuple[Suggestion, optuna.Trial, TrialSettings]] = {}
        self._interrupted: list[TrialSettings] = []
        # ASHA judges a score once, but a trial that resumes tells of its last epochs again.
        self._verdicts: dict[str, list[bool]] = {}

        optuna.logging.set_verbosity(optuna.logging.ERROR)
        last_stage = (unsearched.train.stages or [])[-1]
        self._study = optuna.create_study(
            direction="maximize" if self._better is max else "minimize",
            sampler=optuna.samplers.RandomSampler(),  # never asked: every point is enqueued
            pruner=optuna.pruners.SuccessiveHalvingPruner(
                max(1, last_stage.epochs // _REDUCTION**2), _REDUCTION
            ),
        )
        self._replay()

    @property
    def suggestions(self) -> list[Suggestion]:
        """Those within the budget. A ledger keeps any more that a larger budget once allowed."""
        return self.ledger.suggestions[: self._budget.trials]

    @property
    def is_over(self) -> bool:
        return not self._open and self._is_spent()

    @property
    def trials_left(self) -> int:
        """Not yet handed out; under a time limit, an estimate."""
        if self._is_spent():
            return len(self._interrupted)
        left = (self._budget.trials or math.inf) - len(self.suggestions)
        if self._budget.minutes:
            spent = [s.seconds for s in self.suggestions if s.seconds]
            left = min(left, (self._budget.minutes * 60 / sum(spent) - 1) * len(spent) if spent else 1)
        return math.ceil(left) + len(self._interrupted)

    @property
    def winner(self) -> Suggestion | None:
        done = [suggestion for suggestion in self.suggestions if suggestion.status == "done"]
        return self._better(done, key=lambda suggestion: suggestion.score or 0) if done else None

    def next_trial(self) -> TrialSettings | None:
        if self._interrupted:
            return self._interrupted.pop(0)
        if self._is_spent() or not (trial := self._ask_unseen()):
            return None
        values = from_point(trial.params, self.ledger.space)
        settings = self._settings_for(values)
        suggestion = Suggestion(number=len(self.ledger.suggestions), values=values, trial=settings.name)
        self.ledger.suggestions.append(suggestion)
        self._open[settings.name] = (suggestion, trial, settings)
        self.save()
        return settings

    def on_epoch(self, name: str, history: list[Epoch]) -> bool:
        """Whether the trial is still worth training. Only the first half of its last stage can prune it."""
        suggestion, trial, settings = self._open[name]
        self._follow(suggestion, history, settings)
        early = len(suggestion.curve) <= (settings.train.stages or [])[-1].epochs / 2
        verdicts = self._verdicts.setdefault(name, [])
        verdicts += self._report(trial, suggestion.curve, len(verdicts))
        is_beaten = bool(suggestion.curve) and verdicts[len(suggestion.curve) - 1]
        return not (is_beaten and early and self._budget.prune)

    def on_end(self, name: str, result: TrialResult) -> None:
        suggestion, trial, _ = self._open.pop(name)
        self._verdicts.pop(name, None)
        self._record(suggestion, result)
        self._tell(trial, suggestion)
        self.save()

    def save(self) -> None:
        winner = self.winner if self.is_over else None
        self.ledger.winner = winner.number if winner else None
        self._run.write_ledger(self.ledger)

    def _replay(self) -> None:
        """Rebuild the sampler's knowledge and ASHA's rungs. A trial's own files outrank the ledger."""
        for suggestion in self.suggestions:
            trial = self._enter(to_point(suggestion.values, self.ledger.space))
            if suggestion.status in {"running", "failed"}:
                settings, folder = self._settings_for(suggestion.values), self._run.trial(suggestion.trial)
                self._follow(suggestion, folder.history(), settings)
                # Any failure but divergence may have been the machine's, and mended since.
                if (result := folder.result()) and (result.status != "failed" or result.diverged):
                    self._record(suggestion, result)
                else:
                    suggestion.status, suggestion.error = "running", None
                    self._open[settings.name] = (suggestion, trial, settings)
                    self._interrupted.append(settings)
            if suggestion.status != "running":  # an interrupted trial reports for itself when it resumes
                self._report(trial, suggestion.curve)
                self._tell(trial, suggestion)

    def _is_spent(self) -> bool:
        seconds = sum(suggestion.seconds for suggestion in self.suggestions)
        # Trials that fail at once spend no minutes, so a time limit alone would never end them.
        broken = sum(s.status == "failed" and not s.seconds for s in self.suggestions) >= _MOST_EARLY_FAILURES
        broken &= self._budget.trials is None
        return (
            self.ledger.exhausted
            or broken
            or len(self.suggestions) >= (self._budget.trials or math.inf)
            or seconds >= (self._budget.minutes or math.inf) * 60
        )

    def _ask_unseen(self) -> optuna.Trial | None:
        useless = [suggestion.values for suggestion in self.ledger.suggestions]
        for attempt in range(_DRAWS):
            # Seeded by position, because a restarted sampler with one seed would repeat its first points.
            seed = hash((self._seed, len(self.ledger.suggestions), attempt)) % 2**32
            point = draw(self._study, self._distributions, seed, at_random=attempt > 0)
            values = from_point(point, self.ledger.space)
            if values not in useless and self._is_new_trial(values):
                return self._enter(point)
            useless.append(values)
        self.ledger.exhausted = True
        return None

    def _enter(self, point: dict[str, Any]) -> optuna.Trial:
        self._study.enqueue_trial(point)
        return self._study.ask(self._distributions)

    def _is_new_trial(self, values: dict[str, Any]) -> bool:
        try:
            name = self._settings_for(values).name
        except InputError:  # each value was checked beforehand, but not every combination
            return False
        # Points can differ and still be one trial: 16 and [16, 16] on square images, say.
        return all(suggestion.trial != name for suggestion in self.ledger.suggestions)

    def _follow(self, suggestion: Suggestion, history: list[Epoch], settings: TrialSettings) -> None:
        """Note how far the trial is, and the best score so far after each epoch of its last stage."""

        def keep_best(best: float, score: float) -> float:
            return score if math.isnan(best) else best if math.isnan(score) else self._better(best, score)

        last_stage = len(settings.train.stages or [])
        best = accumulate((epoch.val[self._metric] for epoch in history), keep_best)
        suggestion.curve = [score for score, e in zip(best, history, strict=True) if e.stage == last_stage]
        suggestion.epochs_done, suggestion.epochs = len(history), settings.train.epochs

    def _report(self, trial: optuna.Trial, curve: list[float], reported: int = 0) -> list[bool]:
        """Enter the new scores at their rungs, and say of each whether ASHA would stop the trial there."""
        verdicts = []
        for step, score in enumerate(curve[reported:], reported + 1):
            trial.report(score, step)
            verdicts.append(trial.should_prune())
        return verdicts

    def _record(self, suggestion: Suggestion, result: TrialResult) -> None:
        suggestion.status, suggestion.error = result.status, result.error
        suggestion.score, suggestion.seconds = result.val.get(self._metric), result.train_seconds

    def _tell(self, trial: optuna.Trial, suggestion: Suggestion) -> None:
        score = suggestion.score if suggestion.status == "done" else None
        self._study.tell(trial, score, state=_STATES[suggestion.status])


def _follow_moved_files(ledger: Ledger, space: Space) -> None:
    """A search knows the model files among its choices by their content, so their paths may have changed."""
    for key, choices in space.items():
        if isinstance(choices, list) and choices != ledger.space[key]:
            for suggestion in ledger.suggestions:
                suggestion.values[key] = choices[ledger.space[key].index(suggestion.values[key])]
            ledger.space[key] = choices
