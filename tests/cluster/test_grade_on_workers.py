"""A grade job under Ray Train: the segmenter and its graders go to one group of two workers."""

import numpy as np
import pytest
from graded import job
from toy import read_csv

import cropsweep
from cropsweep.demo import tomato
from cropsweep.inference.grading import Grader
from cropsweep.runs import Run

pytestmark = [pytest.mark.ray, pytest.mark.slow]


def test_graders_fitted_on_two_workers_answer_as_their_saved_models_do(tmp_path):
    data, run = tmp_path / "data", Run(tmp_path / "out")
    tomato.draw(data, plants=12)
    study = job(
        data / "plants.csv", ablate={"grader.inputs": ["thermal"]}, resources={"workers": 2, "gpus": 0}
    )
    results = cropsweep.run(study, out=run.location, quiet=True)
    assert not results.failures and len(results.rows) == 2

    rows = {row["photo"]: row for row in read_csv(data / "plants.csv")}
    for result in results.rows:
        grader, saved = Grader(run, result["trial"]), run.trial(result["trial"]).predictions()
        again = [
            grader.grade(data / image, data / rows[image]["thermal"], float(rows[image]["air"]))
            for image in saved.images
        ]
        assert len(again) == 9
        np.testing.assert_allclose(again, saved.probabilities, atol=1e-5)
