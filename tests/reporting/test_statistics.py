import numpy as np
import pytest
from scipy import stats

from cropsweep.reporting.statistics import Estimate, difference, group_draws, holm
from cropsweep.tasks.class_metrics import group_tallies, tally_scores
from cropsweep.tasks.matching import MATCH
from cropsweep.tasks.object_metrics import weighted

CLASSES, PER_GROUP = 3, 6


def rejection_rate(groups, seeds, group_noise, seed_noise, gain=0.0, studies=400):
    """Two variants whose skill varies by group, by seed and by image; the second is `gain` better."""
    random = np.random.default_rng(0)
    draws = np.concatenate(list(group_draws(groups, resamples=200)))
    group = np.arange(groups).repeat(PER_GROUP)
    rejected = 0
    for _ in range(studies):
        labels = random.integers(CLASSES, size=len(group))
        ease = random.normal(1, 1, groups)
        estimates = []
        for shift in (0, gain):
            by_group = (ease + random.normal(0, group_noise, groups))[group]
            skill = shift + by_group + random.normal(0, seed_noise, (seeds, 1))
            right = random.logistic(size=skill.shape) < skill
            predicted = np.where(right, labels, (labels + random.integers(1, CLASSES, skill.shape)) % CLASSES)
            tallies = np.stack([group_tallies(labels, row, CLASSES, group) for row in predicted])
            whole, resampled = (tally_scores(t, False)["macro_f1"] for t in (tallies.sum(1), draws @ tallies))
            estimates.append(Estimate(whole, resampled.mean(0)))
        rejected += difference(estimates[1], estimates[0], groups).p < 0.05
    return rejected / studies


@pytest.mark.parametrize(
    ("groups", "seeds", "group_noise", "seed_noise"),
    [(40, 3, 1, 0.4), (40, 3, 1.5, 0), (100, 3, 0, 0.6), (10, 5, 1, 0.4)],
)
def test_equal_variants_are_rarely_called_different(groups, seeds, group_noise, seed_noise):
    # 5%, plus two standard errors of 400 studies.
    assert rejection_rate(groups, seeds, group_noise, seed_noise) <= 0.072


def test_a_real_difference_is_usually_found():
    assert rejection_rate(100, 3, 0.5, 0.15, gain=0.8, studies=100) > 0.85


def test_with_seed_noise_alone_it_is_welchs_test():
    first, second = np.array([0.91, 0.93, 0.90]), np.array([0.85, 0.89, 0.80, 0.86])
    found = difference(Estimate(first, np.zeros(9)), Estimate(second, np.zeros(9)), groups=50)
    welch = stats.ttest_ind(first, second, equal_var=False)
    assert (found.p, found.low, found.high) == pytest.approx((welch.pvalue, *welch.confidence_interval()))


def test_with_one_seed_it_is_the_paired_t_test_over_groups():
    first, second = np.random.default_rng(1).uniform(size=(2, 12))
    draws = np.concatenate(list(group_draws(12, resamples=50_000)))
    found = difference(*(Estimate(np.array([x.mean()]), draws @ x / 12) for x in (first, second)), groups=12)
    assert (found.low, found.high) == pytest.approx(
        stats.ttest_rel(first, second).confidence_interval(), abs=0.003
    )


def test_data_without_variation_give_no_false_certainty():
    right, wrong = Estimate(np.ones(3), np.ones(9)), Estimate(np.zeros(3), np.zeros(9))
    assert difference(right, right, groups=30).p == 1
    assert difference(right, wrong, groups=2).p == 0.5
    assert difference(right, wrong, groups=1) is None


def test_thinning_a_long_curve_keeps_the_variance_of_map():
    random, matches = np.random.default_rng(0), np.zeros(9000, MATCH)
    true, right, wrong = np.split(matches, [3000, 5700])
    matches["image"], true["truth"] = random.integers(300, size=len(matches)), True
    right["image"], right["box_hit"] = true["image"][: len(right)], 1
    right["score"], wrong["score"] = random.beta(5, 2, len(right)), random.beta(2, 4, len(wrong))
    draws = next(group_draws(300, resamples=300))
    exact, thinned = (weighted("map50", matches, "box", draws, rough) for rough in (False, True))
    assert not np.array_equal(exact, thinned)
    assert thinned.std() == pytest.approx(exact.std(), rel=0.01)


def test_holm_steps_down_and_keeps_the_order():
    assert holm([0.04, 0.01, 0.03, 0.9]) == pytest.approx([0.09, 0.04, 0.09, 0.9])
