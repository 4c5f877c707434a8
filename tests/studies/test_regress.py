import numpy as np
import pytest
from PIL import Image
from sklearn import metrics
from toy import job, read_csv

import cropsweep
from cropsweep.datasets.readers import read_source
from cropsweep.job import Data
from cropsweep.reporting.report import write_report
from cropsweep.runs import Run
from cropsweep.tasks.value_metrics import group_tallies, tally_scores

VALUES = np.random.default_rng(0).uniform(20, 60, 80).round(2)


def table(root, cells=VALUES, separator=",", sites=None):
    """Synthetic images that are greener the higher their value."""
    random = np.random.default_rng(1)
    root.mkdir(exist_ok=True)
    for number, value in enumerate(VALUES):
        patches = random.normal((90, 4 * value, 90), 20, (6, 6, 3)).clip(0, 255).astype(np.uint8)
        Image.fromarray(patches).resize((48, 48), Image.Resampling.NEAREST).save(root / f"{number}.png")
    rows = [(f"{n}.png", str(cell), sites[n] if sites else "A") for n, cell in enumerate(cells)]
    (root / "spad.csv").write_text("\n".join(map(separator.join, [("image", "SPAD", "site"), *rows])))
    return Data(source=str(root / "spad.csv"), label="SPAD")


def test_a_measured_column_is_learnt_scored_and_plotted(tmp_path):
    data, out = table(tmp_path / "data"), tmp_path / "out"
    settings = {
        "data.label": "SPAD",
        "data.split": [0.6, 0.2, 0.2],
        "train.epochs": 15,
        "train.augment": False,
    }
    (row,) = cropsweep.run(job(data.source), settings, out=out, quiet=True).rows
    rows = read_csv(out / "trials" / row["trial"] / "predictions.csv")
    measured, predicted = ([float(r[column]) for r in rows] for column in ("measured", "predicted"))
    assert measured == [VALUES[int(r["image"][:-4])] for r in rows]
    assert row["r2"] == pytest.approx(metrics.r2_score(measured, predicted))
    assert row["mae"] == pytest.approx(metrics.mean_absolute_error(measured, predicted))
    assert row["rmse"] == pytest.approx(metrics.root_mean_squared_error(measured, predicted))
    assert row["r2"] > 0.6

    trained_on = [VALUES[int(r["image"][:-4])] for r in read_csv(out / "split.csv") if r["split"] == "train"]
    scale = Run(out).trial(row["trial"]).settings().preprocessing.label_scale
    assert scale == pytest.approx((np.mean(trained_on), np.std(trained_on)))
    assert "Measured SPAD" in write_report(Run(out)).read_bytes().decode()


def test_a_held_out_site_may_have_values_that_training_lacks(tmp_path):
    data = table(tmp_path / "data", sites=["B" if value > 50 else "A" for value in VALUES])
    settings = {"data.label": "SPAD", "data.split": {"test": {"site": "B"}}}
    summary = cropsweep.audit(job(data.source), settings, out=tmp_path / "out", quiet=True)
    assert (summary.task, summary.part_sizes["test"]) == ("regress", (VALUES > 50).sum())


def test_decimal_commas_give_the_same_values_and_other_cells_are_named(tmp_path):
    cells = ["NA", "12 %", *(str(value).replace(".", ",") for value in VALUES[2:])]
    found = read_source(table(tmp_path, cells, ";"), "regress")
    assert sorted(sample.value for sample in found.samples) == sorted(VALUES[2:])
    assert sorted(problem.image for problem in found.problems if problem.left_out) == ["0.png", "1.png"]


@pytest.mark.parametrize(
    ("cells", "message"), [(["1,250", "980"], "decimals or thousands"), (["low", "high"], "not numbers")]
)
def test_unclear_labels_are_refused(cells, message, tmp_path):
    with pytest.raises(cropsweep.InputError, match=message):
        read_source(table(tmp_path, cells * 40, ";"), "regress")


def test_few_or_whole_numbers_stay_classes(tmp_path):
    assert read_source(table(tmp_path, [0.5, 1, 1.5, 2] * 20)).task == "classify"
    assert read_source(table(tmp_path, list(range(40)) * 2)).task == "classify"


def test_resampled_scores_equal_scikit_learns_weighted_ones():
    random = np.random.default_rng(0)
    measured, groups = random.normal(1e6, 1, 60), np.arange(60) % 12
    predicted, counts = measured + random.normal(0, 0.5, 60), random.multinomial(12, [1 / 12] * 12)
    found = tally_scores(counts @ group_tallies(measured, predicted, groups))
    assert found["r2"] == pytest.approx(metrics.r2_score(measured, predicted, sample_weight=counts[groups]))
