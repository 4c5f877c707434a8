"""Whether two variants differ, counting both sources of chance: the groups tested and the seeds drawn."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

RESAMPLES = 2000
LEVEL = 0.05


@dataclass(frozen=True)
class Estimate:
    """One variant's score."""

    by_seed: np.ndarray  # on the whole test set
    resampled: np.ndarray  # the mean over seeds, on each draw of `group_draws`


@dataclass(frozen=True)
class Difference:
    value: float
    low: float
    high: float
    p: float  # two-sided, before any correction


def group_draws(groups: int, resamples: int = RESAMPLES) -> Iterator[np.ndarray]:
    """Blocks of (draws, groups) counts: how often each group occurs in each resample.

    Every call gives the same draws. That pairs all variants and seeds, and makes a report repeatable.
    """
    random = np.random.default_rng(0)
    block = max(1, 4_000_000 // groups)
    for start in range(0, resamples, block):
        draws = min(block, resamples - start)
        picks = random.integers(groups, size=(draws, groups)) + groups * np.arange(draws)[:, None]
        yield np.bincount(picks.ravel(), minlength=picks.size).reshape(picks.shape).astype(np.float64)


def difference(variant: Estimate, base: Estimate, groups: int) -> Difference | None:
    """Variant minus base, with a 95% t interval; None where the data cannot give one."""
    from scipy.special import stdtr, stdtrit

    value = float(variant.by_seed.mean() - base.by_seed.mean())
    resampled = variant.resampled - base.resampled
    resampled = resampled[np.isfinite(resampled)]
    if groups < 2 or len(resampled) < 2 or not math.isfinite(value):
        return None

    # Each source of chance as (variance, degrees of freedom). Resampling G groups gives (G - 1) / G
    # of the true variance, which matters when there are few.
    sources = [(resampled.var(ddof=1) * groups / (groups - 1), groups - 1)]
    for scores in (variant.by_seed, base.by_seed):
        if len(scores) > 1:
            sources.append((scores.var(ddof=1) / len(scores), len(scores) - 1))
    variance = sum(part for part, _ in sources)
    if variance < 1e-24:
        # Every group and seed agrees exactly, so only a sign test is left.
        return Difference(value, value, value, 1.0 if abs(value) < 1e-12 else 0.5 ** (groups - 1))

    freedom = variance**2 / sum(part**2 / degrees for part, degrees in sources)
    error = math.sqrt(variance)
    margin = float(stdtrit(freedom, 1 - LEVEL / 2)) * error
    return Difference(value, value - margin, value + margin, float(2 * stdtr(freedom, -abs(value) / error)))


def interval(score: Estimate, groups: int) -> Difference | None:
    """A score's own 95% interval."""
    return difference(score, Estimate(np.zeros(1), np.zeros_like(score.resampled)), groups)


def holm(p_values: Sequence[float]) -> list[float]:
    """Holm's step-down correction, in the order given."""
    corrected, floor = [1.0] * len(p_values), 0.0
    for rank, index in enumerate(np.argsort(p_values).tolist()):
        floor = max(floor, min(1.0, (len(p_values) - rank) * p_values[index]))
        corrected[index] = floor
    return corrected
