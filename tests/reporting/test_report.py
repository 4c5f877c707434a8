import html
import json
import math
import re
import shutil
import subprocess
import sys
from xml.etree import ElementTree

import docx
import numpy as np
import pytest
from PIL import Image
from reporting.browser import loaded_page
from reporting.made_up_runs import add_search, blank_charts, epoch, make_run, variant
from sklearn.metrics import f1_score

from cropsweep.errors import InputError
from cropsweep.records import TrialResult
from cropsweep.reporting import exhibits, fonts
from cropsweep.reporting.report import write_report
from cropsweep.reporting.results import result_rows
from cropsweep.reporting.searches import importances
from cropsweep.runs import Predictions, Run
from cropsweep.spreadsheets import parse_csv

AWKWARD = ["锈病", "brûlé", "NA", "01", "=1+1", "<b>", "_$a_1$ 5% \\x & [y]"]


def table(run, name):
    header, *rows = parse_csv((run.tables / f"{name}.csv").read_bytes().decode("utf-8-sig"))
    return [dict(zip(header, row, strict=True)) for row in rows]


def column(run, name, heading):
    return [row[heading] for row in table(run, name)]


def page_text(run):
    return html.unescape(re.sub(r"<[^>]+>", "", run.report.read_bytes().decode()))


def svg_texts(path):
    return {element.text for element in ElementTree.parse(path).iter("{http://www.w3.org/2000/svg}text")}


@pytest.fixture
def no_drawing(monkeypatch):
    """Drawing takes most of a report's time, and these tests read its tables and words."""
    monkeypatch.setattr(exhibits, "draw_charts", blank_charts)


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    variants = [
        variant("base", 2, val=[0.6, 0.6, 0.6]),
        variant("../_$strong$ <b>", 5, val=[0.7, 0.7, 0.7]),
        variant("blocks=6", 2, val=[0.7, 0.9, 0.8], ablates=("model.blocks", 6, 5)),
        variant("blocks=4", 0, ablates=("model.blocks", 4, 5)),
    ]
    out = tmp_path_factory.mktemp("study") / "out"
    run = make_run(out, variants, AWKWARD, images=140, synthetic=True, ordered=True, strata=["site"])
    add_search(run, 30)
    assert write_report(run) == run.report
    return run


def test_results_csv_has_a_row_per_trial_with_fractions(study):
    header, *rows = parse_csv((study.location / "results.csv").read_bytes().decode())
    assert header[:9] == [
        "variant",
        "seed",
        "fold",
        "trial",
        "status",
        "params",
        "train_seconds",
        "accuracy",
        "macro_f1",
    ]
    assert len(rows) == 12
    assert float(rows[0][8]) == study.trial("v0-s0-f0").result().test["macro_f1"]


def test_tables_give_the_mean_and_sample_sd_of_the_trials_scores(study):
    scores = [100 * row["macro_f1"] for row in result_rows(study) if row["variant"] == "base"]
    expected = f"{np.mean(scores):.1f} ± {np.std(scores, ddof=1):.1f}"
    assert column(study, "comparison", "Test macro F1 (%)")[0] == expected
    assert {"MCC", "Weighted kappa", "MAE"} <= set(table(study, "scores")[0])


def test_the_best_variant_is_chosen_on_validation_though_another_tests_better(study):
    assert "The best variant on validation data is blocks=6" in page_text(study)
    assert column(study, "comparison", "Against the base") == ["base", "better"]
    assert "mistakes of blocks=6, seed 1" in page_text(study)


def test_an_ablation_has_the_base_in_place_and_says_what_is_chance(study):
    assert column(study, "ablation-model-blocks", "model.blocks") == ["4", "5 (base)", "6"]
    assert column(study, "ablation-model-blocks", "Against the base") == ["worse", "base", "could be chance"]
    assert "cannot be told from chance for blocks=6" in page_text(study)


def test_subset_scores_and_hard_images_follow_from_the_predictions(study):
    seeds = [study.trial(f"v2-s{seed}-f0").predictions() for seed in range(3)]
    north = np.arange(140) % 4 < 2
    accuracy = np.mean([(p.probabilities.argmax(1) == p.labels)[north].mean() for p in seeds])
    row = table(study, "by-site")[0]
    assert (row["site"], row["Variant"], row["Test images"]) == ("north", "blocks=6", "70")
    assert row["Accuracy (%)"].startswith(f"{100 * accuracy:.1f} ±")

    shares, labels = seeds[1].probabilities, seeds[1].labels
    worst = np.where(shares.argmax(1) != labels, shares.max(1), 0).argmax()
    assert column(study, "mistakes", "Image")[0] == seeds[1].images[worst]

    everyone = np.mean([study.trial(t.trial).predictions().probabilities for t in study.manifest().trials], 0)
    hardest = [seeds[0].images[np.where(labels == n, everyone[:, n], 2).argmin()] for n in range(7)]
    assert column(study, "hardest", "Image") == hardest


def test_the_search_the_audit_and_the_methods_are_told(study):
    assert importances(study.ledger("base"))["train.lr"] > 0.6
    assert importances(study.ledger("base"))["train.optimizer"] < 0.15
    for phrase in [
        "failed: the loss diverged",
        "One class has few images.",
        "cut.jpg",
        "6 epochs at a learning rate of 0.003, using AdamW",
        "train.lr from 1e-05 to 0.01 (log scale)",
        "resamples of the 70 test groups",
    ]:
        assert phrase in page_text(study)
    assert "someone" not in page_text(study)


def test_awkward_names_stay_text_in_every_format(study):
    tables, figures = study.tables.path, study.figures.path
    assert column(study, "classes-base", "Class") == AWKWARD
    assert (tables / "classes-base.csv").read_bytes().startswith(b"\xef\xbb\xbf")
    assert "\n'=1+1," in (tables / "classes-base.csv").read_text("utf-8")
    latex = (tables / "classes-base.tex").read_text("utf-8")
    assert r"\_\$a\_1\$ 5\% \textbackslash{}x \& {[}y{]}" in latex
    assert r"\textless{}b\textgreater{}" in latex
    first_columns = [
        [row.cells[0].text for row in t.rows] for t in docx.Document(tables / "tables.docx").tables
    ]
    assert ["Class", *AWKWARD] in first_columns
    assert set(AWKWARD) <= svg_texts(figures / "confusion-base.svg")
    assert "../_$strong$ <b>" in svg_texts(figures / "curves.svg")
    assert (figures / "confusion-strong-b.png").is_file()
    assert [path.name for path in study.location.path.parent.iterdir()] == ["out"]


def test_every_table_and_figure_is_marked_synthetic_and_ready_to_print(study):
    for path in [*study.tables.path.glob("*.csv"), *study.tables.path.glob("*.tex")]:
        assert "synthetic data" in path.read_text("utf-8")
    paragraphs = docx.Document(study.tables.path / "tables.docx").paragraphs
    assert {"synthetic data" in p.text for p in paragraphs if p.text.startswith("Table")} == {True}
    drawings = list(study.figures.path.glob("*.svg"))
    assert len(drawings) == 8
    for path in drawings:
        assert "synthetic data" in svg_texts(path)
        assert path.with_suffix(".pdf").read_bytes().startswith(b"%PDF")
        with Image.open(path.with_suffix(".png")) as picture:
            assert picture.info["dpi"] == pytest.approx((300, 300), abs=0.1)


def test_a_browser_shows_the_page_alone_and_offline(study, tmp_path):
    probe = """<script>addEventListener("load", () => {
        document.querySelectorAll("details").forEach(folded => folded.open = true);
        const all = selector => [...document.querySelectorAll(selector)];
        const comparison = document.querySelector("#table-comparison").parentNode;
        const address = element => element.src || element.href.baseVal || element.href;
        document.body.textContent = JSON.stringify({
            outside: all("[src], link, image").filter(e => !address(e).startsWith("data:")).length,
            pictures: all("img").map(image => image.naturalWidth),
            figures: all("figure > svg").map(svg => svg.getBoundingClientRect().height),
            classes: all("#table-classes-base td:first-child").map(cell => cell.innerText),
            overflows: [document.documentElement, comparison].some(e => e.scrollWidth > e.clientWidth),
        })})</script>"""
    alone = tmp_path / "report.html"
    alone.write_bytes(study.report.read_bytes() + probe.encode())
    seen = json.loads(
        html.unescape(re.search(r"<body>(.*)</body>", loaded_page(alone, tmp_path / "profile"))[1])
    )
    assert seen["classes"] == AWKWARD
    assert (seen["outside"], seen["overflows"], set(seen["pictures"])) == (0, False, {96})
    assert len(seen["figures"]) == 8
    assert min(seen["figures"]) > 100


def test_latex_tables_compile(tmp_path, no_drawing):
    if not shutil.which("pdflatex"):
        pytest.skip("pdflatex is not installed")
    classes = [*AWKWARD[1:], "[x]", "*~^#{}--", *map(str, range(40))]
    run = make_run(tmp_path, [variant("base"), variant("a_b & c", 0)], classes, seeds=2)
    write_report(run)
    inputs = "".join(rf"\input{{{path.stem}}}\clearpage" for path in run.tables.path.glob("*.tex"))
    paper = rf"\documentclass{{article}}\usepackage{{booktabs,graphicx,longtable}}\begin{{document}}{inputs}"
    (run.tables.path / "paper.tex").write_text(paper + r"\end{document}")
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "-draftmode", "paper.tex"]
    done = subprocess.run(command, cwd=run.tables.path, capture_output=True, timeout=60)
    assert done.returncode == 0, done.stdout[-800:]


@pytest.mark.filterwarnings("error:Glyph")
def test_without_a_font_for_a_name_figures_number_it_and_give_a_key(tmp_path, monkeypatch):
    bundled = {fonts.MAIN_FONT: fonts.installed_fonts()[fonts.MAIN_FONT]}
    monkeypatch.setattr(fonts, "installed_fonts", lambda: bundled)
    pictures = []
    for name in ("锈病", "霉斑"):
        run = make_run(tmp_path / name, [variant("base")], ["healthy", name], seeds=1, images=20)
        write_report(run)
        assert name in svg_texts(run.figures.path / "confusion-base.svg")
        assert f"#1,{name}" in (run.figures.path / "confusion-base-key.csv").read_text("utf-8")
        pictures.append((run.figures.path / "confusion-base.png").read_bytes())
    # The names differ and the pictures do not, so the number stands in for the name.
    assert pictures[0] == pictures[1]


def test_a_second_report_redraws_only_what_changed_and_removes_only_its_own_files(study, tmp_path):
    run = Run(shutil.copytree(study.location.path, tmp_path / "out"))
    figures = run.figures.path
    (figures / "my own.png").write_bytes(b"mine")
    before = {path.name: path.stat().st_mtime_ns for path in figures.iterdir()}
    run.trial("v0-s0-f0").write_history([epoch(1, loss=math.nan), epoch(2, math.nan, math.inf)])
    manifest = run.manifest()
    manifest.searches = []
    run.write_manifest(manifest)
    write_report(run)
    after = {path.name: path.stat().st_mtime_ns for path in figures.iterdir()}
    assert after["curves.png"] != before["curves.png"]
    assert after["comparison.png"] == before["comparison.png"]
    assert {name.split(".")[0] for name in set(before) - set(after)} == {"search-base"}
    assert not (run.tables / "search.tex").is_file()


def test_a_changed_list_of_written_files_removes_nothing_outside_its_folder(tmp_path):
    run = Run(tmp_path)
    (run.location / "split.csv").write_bytes(b"kept")
    (run.tables / "old.csv").write_bytes(b"")
    (run.tables / exhibits.WRITTEN).write_bytes(b"../split.csv\r\nold.csv\r\n\xff")
    exhibits.keep_only(run.tables, [])
    assert [entry.path for entry in run.location.files()] == ["split.csv", "tables/.written"]


def test_failed_and_pending_trials_are_shown_and_not_scored(tmp_path, no_drawing):
    run = make_run(tmp_path, [variant("base"), variant("other"), variant("waiting")], seeds=2)
    run.trial("v1-s1-f0").write_result(TrialResult(status="failed", error="out of <memory>"))
    for seed in range(2):
        run.trial(f"v2-s{seed}-f0").clear_result()
    write_report(run)
    assert [row["status"] for row in result_rows(run)] == ["done"] * 3 + ["failed"] + ["pending"] * 2
    assert column(run, "comparison", "Seeds") == ["2", "1 of 2", "0 of 2"]
    for phrase in ["out of <memory>", "2 of 6 trials pending", "these trained weights only"]:
        assert phrase in page_text(run)


def test_a_run_with_nothing_finished_has_a_report(tmp_path, no_drawing):
    run = make_run(tmp_path, [variant("base"), variant("lr=1", ablates=("train.lr", 1, 0.1))], seeds=1)
    add_search(run, 1)
    run.write_manifest(run.manifest().model_copy(update={"trials": []}))
    write_report(run)
    assert "no search has yet chosen settings for base" in page_text(run)
    assert column(run, "ablation-train-lr", "train.lr") == ["0.1 (base)", "1"]


def test_without_the_base_no_difference_is_tested(tmp_path, no_drawing):
    run = make_run(tmp_path, [variant("base"), variant("a"), variant("b")], seeds=1)
    run.trial("v0-s0-f0").clear_result()
    write_report(run)
    assert "The base has no result" in page_text(run)
    assert "p (Holm)" not in table(run, "comparison")[0]


def test_folds_are_pooled_and_a_seed_that_lacks_one_is_left_out(tmp_path, no_drawing):
    run = make_run(tmp_path, [variant("base", 1)], seeds=2, folds=3)
    run.trial("v0-s1-f2").clear_result()
    write_report(run)
    folds = [run.trial(f"v0-s0-f{fold}").predictions() for fold in range(3)]
    labels = np.concatenate([fold.labels for fold in folds])
    predicted = np.concatenate([fold.probabilities.argmax(1) for fold in folds])
    assert column(run, "scores", "Macro F1 (%)") == [
        f"{100 * f1_score(labels, predicted, average='macro'):.1f}"
    ]
    assert "3 folds are pooled" in page_text(run)


def test_variants_that_share_trials_are_one_comparison(tmp_path, no_drawing):
    variants = [
        variant("base"),
        variant("twin", trial="v0"),
        variant("leaky", 9, leaks="keep"),
        variant("blocks=5", trial="v0", ablates=("blocks", 5, 5)),
    ]
    run = make_run(tmp_path, variants)
    write_report(run)
    assert column(run, "comparison", "Against the base") == ["base", "same as base", "better"]
    assert column(run, "comparison", "Variant")[2] == "leaky (leaky split)"
    assert column(run, "ablation-blocks", "blocks") == ["5 (base)"]
    assert "corrected for 1 comparison," in page_text(run)
    assert "leaky splits aside, is base" in page_text(run)


def test_the_methods_name_a_variant_that_lacks_the_bases_flip_averaging(tmp_path, no_drawing):
    run = make_run(tmp_path / "out", [variant("base"), variant("own")], seeds=1)
    settings = run.trial("v0-s0-f0").settings()
    settings.train = settings.train.model_copy(update={"flip_average": True})
    run.trial("v0-s0-f0").write_settings(settings)
    page = write_report(run).read_bytes().decode()
    assert "No flipped copy was averaged for own." in page
    assert "Quick fine-tuning" not in page


def test_a_lower_mae_is_better(tmp_path, no_drawing):
    run = make_run(tmp_path, [variant("base", 0), variant("near", 4)], metric="mae", ordered=True)
    write_report(run)
    assert column(run, "comparison", "Against the base")[1] == "better"
    assert float(column(run, "comparison", "Difference in MAE")[1]) < 0


def test_variants_tested_on_different_images_are_refused(tmp_path):
    run = make_run(tmp_path, [variant("base"), variant("other")], seeds=1)
    whole = run.trial("v1-s0-f0").predictions()
    fewer = Predictions(whole.images[1:], whole.labels[1:], whole.probabilities[1:])
    run.trial("v1-s0-f0").write_predictions(fewer, run.manifest().classes)
    with pytest.raises(InputError, match="tested on other images"):
        write_report(run)


@pytest.mark.parametrize(
    ("file", "remedy"),
    [("trials/v0-s0-f0/predictions.csv", ".*v0-s0-f0"), ("records/samples.parquet", "it")],
)
def test_a_file_cut_short_is_named_with_what_to_delete(tmp_path, file, remedy):
    run = make_run(tmp_path, [variant("base")], seeds=1, images=6)
    (tmp_path / file).write_bytes((tmp_path / file).read_bytes()[:-30])
    with pytest.raises(InputError, match=f"{file} is damaged. Delete {remedy} and run"):
        write_report(run)


def test_predictions_are_read_back_exactly_whatever_the_names(tmp_path):
    names = [*AWKWARD, "'=quoted", 'a "b", c\nd', "nan", " 1.0 "]
    shares = np.random.default_rng(0).dirichlet(np.full(len(names), 0.05), len(names)).astype(np.float32)
    shares[0] = np.nan
    folder = Run(tmp_path).trial("trial")
    folder.write_predictions(Predictions(names, np.arange(len(names)), shares), names)
    found = folder.predictions()
    assert (found.images, found.labels.tolist()) == (names, list(range(len(names))))
    np.testing.assert_array_equal(found.probabilities, shares, strict=True)


def test_a_large_study_keeps_every_variant_class_and_search_trial(tmp_path, no_drawing):
    variants = [variant("模型" + "甲" * n, 3) for n in range(40)]
    run = make_run(tmp_path, variants, [f"class {n}" for n in range(100)], seeds=1, images=40)
    add_search(run, 500)
    write_report(run)
    assert len(table(run, "comparison")) == 40
    assert len(list(run.tables.path.glob("classes*.csv"))) == 40
    assert len(table(run, "classes-40")) == 100
    assert len(table(run, "search-2")) == 500


def test_a_report_is_written_and_tidied_on_s3(s3_bucket, no_drawing):
    write_report(make_run(f"{s3_bucket}/out", [variant("base"), variant("old")], AWKWARD, seeds=1))
    run = make_run(f"{s3_bucket}/out", [variant("base")], AWKWARD, seeds=1)
    assert (run.figures / "confusion-old.svg").is_file()
    assert str(write_report(run)) == f"{s3_bucket}/out/report.html"
    assert column(run, "classes-base", "Class") == AWKWARD
    assert not (run.figures / "confusion-old.svg").is_file()


def test_status_and_a_report_of_unchanged_figures_load_no_heavy_library(tmp_path):
    code = (
        "import sys, cropsweep, cropsweep.reporting.board; heavy = {'torch', 'ray', 'matplotlib', 'pandas'};"
        "cropsweep.status(sys.argv[1]); print((heavy | {'numpy', 'pyarrow'}) & set(sys.modules));"
        "import cropsweep.studies.events; cropsweep.report(sys.argv[1]); print(heavy & set(sys.modules))"
    )
    run = make_run(tmp_path, [variant("base")], seeds=1, images=6)
    write_report(run)
    assert subprocess.check_output([sys.executable, "-c", code, tmp_path], text=True).split() == ["set()"] * 2
