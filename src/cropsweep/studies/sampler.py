"""A search's next point, at a cost that does not grow with the search."""

import heapq
from typing import Any

import optuna
from optuna.distributions import BaseDistribution
from optuna.study import StudyDirection
from optuna.trial import TrialState

_RANDOM_TRIALS = 5  # Optuna's default of 10 would leave a short search nothing but chance
# TPE learns from this many of the best trials and of the latest. It weighs old trials down in any case.
_BEST, _LATEST = 25, 75


def draw(
    study: optuna.Study, distributions: dict[str, BaseDistribution], seed: int, at_random: bool
) -> dict[str, Any]:
    """`study` is left as it is."""
    if at_random:
        return optuna.create_study(sampler=optuna.samplers.RandomSampler(seed)).ask(distributions).params
    sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=_RANDOM_TRIALS)
    teacher = optuna.create_study(direction=study.direction, sampler=sampler)
    trials = study.get_trials(deepcopy=False)
    if len(trials) > _BEST + _LATEST:
        sign = -1 if study.direction == StudyDirection.MAXIMIZE else 1
        done = (trial for trial in trials[:-_LATEST] if trial.state == TrialState.COMPLETE)
        trials = heapq.nsmallest(_BEST, done, key=lambda trial: sign * (trial.value or 0)) + trials[-_LATEST:]
    teacher.add_trials(trials)
    return teacher.ask(distributions).params
