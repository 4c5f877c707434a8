import math

import pytest
from reporting.made_up_runs import make_run, variant

from cropsweep.errors import InputError
from cropsweep.selection import best_trial


def chosen(run, name=None):
    best = best_trial(run, name)
    return best.variant, best.seed


def test_the_mean_validation_score_decides_and_the_test_score_does_not(tmp_path):
    lucky, steady = variant("lucky", skill=9, val=[0.5, 0.99, 0.5]), variant("steady", 0, [0.7, 0.7, 0.8])
    run = make_run(tmp_path, [lucky, steady])
    assert chosen(run) == ("steady", 2)
    assert chosen(run, "lucky") == ("lucky", 1)


def test_a_lower_error_wins_and_nan_never_does(tmp_path):
    variants = [variant("nan", val=[math.nan, 0]), variant("far", val=[2, 2]), variant("near", val=[1, 0.5])]
    run = make_run(tmp_path, variants, seeds=2, metric="mae", ordered=True)
    assert chosen(run) == ("near", 1)
    assert chosen(run, "nan") == ("nan", 1)


def test_a_leaky_variant_wins_only_when_asked_for_or_alone(tmp_path):
    run = make_run(tmp_path, [variant("leaky", val=[1], leaks="keep"), variant("clean", val=[0.6])], seeds=1)
    assert chosen(run) == ("clean", 0)
    assert chosen(run, "leaky") == ("leaky", 0)
    run.trial("v1-s0-f0").clear_result()
    assert chosen(run) == ("leaky", 0)


def test_an_unknown_or_unfinished_variant_is_explained(tmp_path):
    run = make_run(tmp_path, [variant("resnet50")], seeds=1)
    with pytest.raises(InputError, match="Did you mean 'resnet50'"):
        best_trial(run, "resnet5")
    run.trial("v0-s0-f0").clear_result()
    with pytest.raises(InputError, match="No trial has finished"):
        best_trial(run)
