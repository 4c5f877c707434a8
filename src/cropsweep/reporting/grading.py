"""What a report says about graders: their grades, their features, and the segmenters behind them."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import pyarrow as pa

from cropsweep.datasets.phrases import counted, listed
from cropsweep.models.graders import METHODS
from cropsweep.records import SEGMENTER, Feature, Grading, Manifest
from cropsweep.reporting import grade_plots
from cropsweep.reporting.blocks import Block, Chart, Section, Table, Text
from cropsweep.reporting.classification import ClassReport
from cropsweep.reporting.comparison import Comparison
from cropsweep.reporting.comparison_tables import result_sections
from cropsweep.reporting.objects import ObjectReport
from cropsweep.reporting.sections import curve_section
from cropsweep.reporting.study import Entry, Study, read_study
from cropsweep.reporting.wording import MEASURES, SHARE, setting
from cropsweep.runs import Run


class GradeReport(ClassReport):
    def __init__(self, study: Study) -> None:
        super().__init__(study)
        view = _SegmenterRun(study)
        self._segmenters = ObjectReport(read_study(view)) if view.manifest().trials else None

    def sections(self) -> list[Section]:
        return [Section("Features", self._feature_blocks()), *super().sections(), *self._segmenter_sections()]

    def training(self) -> list[str]:
        segmenter = self._segmenters.training() if self._segmenters else []
        grading = _grading(self.study.entries[0])
        if not grading:
            return segmenter
        grader, sentences = grading.grader, []
        if grading.canopy:
            limit = grading.canopy.threshold
            sentences.append(
                "The canopy was separated from the background of each thermal image at "
                + ("the valley of its histogram" if limit is None else f"{limit:g} °C")
                + f", and those of its features that contributed over {grader.min_contribution:.0%} to a "
                "partial least squares model of the training grades were kept."
            )
        if grading.symptoms:
            sentences.append(
                f"Symptoms were measured as the {listed(grader.symptoms, None)} of the {grader.masks} "
                f"masks of {listed(grader.classes or [], None)}."
            )
        method = METHODS[grader.name]
        values = {key: getattr(grader, key) for key in method.options}
        options = [f"{k} by grid search" if v is None else f"{k} = {setting(v)}" for k, v in values.items()]
        sentences.append(
            f"The {'base ' * (len(self.study.entries) > 1)}grader, {method.description}"
            f"{f' ({listed(options, None)})' * bool(options)}, took these features, "
            "standardised on training data."
        )
        if segmenter:
            segmenter.insert(0, "Symptoms were segmented first, on the annotated photos of the same split.")
        return segmenter + sentences

    def methods(self) -> list[str]:
        if not self._segmenters:
            return self._count_notes()
        costs = "A grader's size and latency are those of its segmenter; its training time is its own."
        return [*self._count_notes(), costs, *self._segmenters.methods()]

    def _count_notes(self) -> list[str]:
        graders = {entry.name: grading.grader for entry in self.shown if (grading := _grading(entry))}
        folds = {grader.folds for grader in graders.values() if grader.needs_segmenter}
        notes = []
        if 1 in folds:
            notes.append(
                "Graders without grader.folds were fitted on symptoms that the segmenter measured on its own "
                "training photos, which are cleaner than those of new photos; this can lower their test "
                "scores, and does not inflate them."
            )
        notes += [
            f"With grader.folds = {count}, each training photo's symptoms were measured by a segmenter "
            "trained on the other folds of the training plants."
            for count in sorted(filter(None, folds - {1}))
        ]
        if labelled := [name for name, grader in graders.items() if grader.masks == "labelled"]:
            notes.append(
                f"The true masks, of test photos too, were given to {listed(labelled, None)}: this shows "
                "what a perfect segmenter would allow, and is never chosen over a variant that can grade new "
                "photos."
            )
        return notes

    def _feature_blocks(self) -> list[Block]:
        blocks: list[Block] = [Text(note, "note") for note in self._count_notes()]
        seen: list[list[list[Feature]]] = []
        for entry in self.shown:
            fits = [self.study.run.trial(name).features() for names in entry.seeds.values() for name in names]
            if fits not in seen:  # graders that differ only in their method share their features
                blocks += _features(entry, fits, folded=bool(seen))
                seen.append(fits)
        return blocks

    def _segmenter_sections(self) -> list[Section]:
        if not self._segmenters:
            return []
        report = self._segmenters
        parts = [*result_sections(Comparison(report.study, report.evidence())), *report.sections()]
        sections = []
        for part in [*parts, curve_section(report.study)]:
            blocks = [
                replace(b, name=f"segmenter-{b.name}") if isinstance(b, Table | Chart) else b
                for b in part.blocks
            ]
            sections.append(Section(f"Segmenter: {part.title.lower()}", blocks))
        return sections


class _SegmenterRun(Run):
    """OUT as if its job had been to segment: each segmenter once, named after the first variant to use it."""

    def __init__(self, study: Study) -> None:
        vars(self).update(vars(study.run))
        self._study = study
        self._grade_column = study.manifest.job.data.label or "grade"

    def manifest(self) -> Manifest:
        whole, first = self._study.manifest, dict[str, str]()
        position = {variant.name: number for number, variant in enumerate(whole.variants)}
        parents = sorted((p for p in whole.parents if p.role == SEGMENTER), key=lambda p: position[p.variant])
        names = {first.setdefault(parent.trial, parent.variant) for parent in parents}
        trials = [parent for parent in parents if parent.variant in names]
        settings = next(filter(None, (self.trial(parent.trial).settings() for parent in trials)), None)
        variants = [variant for variant in whole.variants if variant.name in names]
        data = whole.job.data.model_copy(update={"strata": [self._grade_column, *whole.job.data.strata]})
        return whole.model_copy(
            update={
                "job": whole.job.model_copy(update={"task": "segment", "data": data}),
                "classes": settings.classes if settings else [],
                "ordered": False,
                "metric": whole.job.train.metric,
                "variants": [
                    v.model_copy(update={"kind": "compare" if n else "base"}) for n, v in enumerate(variants)
                ],
                "trials": trials,
                "searches": [],
            }
        )

    def samples(self) -> pa.Table:
        """With the grade among the metadata, so that mild and severe stress are scored apart."""
        table = super().samples()
        rows = zip(table["metadata"].to_pylist(), table["label"].to_pylist(), strict=True)
        metadata = [[*(pairs or []), (self._grade_column, label)] for pairs, label in rows]
        return table.drop_columns("metadata").append_column(
            "metadata", pa.array(metadata, table["metadata"].type)
        )


def _grading(entry: Entry) -> Grading | None:
    return entry.settings.grading if entry.settings else None


def _features(entry: Entry, fits: list[list[Feature]], folded: bool) -> list[Block]:
    """Folds may differ in their features, once a search has chosen for each."""
    found: dict[tuple[str, str], list[Feature]] = {}
    for feature in (feature for fit in fits for feature in fit):
        found.setdefault((feature.name, feature.source), []).append(feature)
    correlations = [float(np.mean([f.correlation for f in own])) for own in found.values()]
    contributions = [float(np.mean([f.contribution for f in own])) for own in found.values()]
    kept = [sum(f.kept for f in own) for own in found.values()]
    rows = [
        [*key, MEASURES["mcc"].number(correlation), SHARE.number(share), _how_often(times, len(fits))]
        for key, correlation, share, times in zip(found, correlations, contributions, kept, strict=True)
    ]
    ordered = entry.settings and entry.settings.ordered
    note = (
        f"On training data{', as a mean over ' + counted(len(fits), 'fit') if len(fits) > 1 else ''}. "
        + ("Correlation is Pearson's, with the grade's rank. " if ordered else "Correlation is the ratio η. ")
        + "Contribution is the share of what partial least squares explains of the grade, among the thermal "
        "features and among the symptoms; only thermal features are dropped by it."
    )
    data = {
        "names": [name for name, _ in found],
        "thermal": [source == "thermal" for _, source in found],
        "correlations": correlations,
        "contributions": contributions,
        "kept": [2 * times >= len(fits) for times in kept],
    }
    name, title = f"features-{entry.name}", f"The features of {entry.label}"
    header = ["Feature", "Source", "Correlation", "Contribution (%)", "Used"]
    table = Table(name, title, header, rows, (0, 1, 4), [note], folded=folded)
    chart = Chart(name, f"{title}, on training data. Pale ones were dropped.", grade_plots.features, data)
    return [table] if folded else [chart, table]


def _how_often(times: int, fits: int) -> str:
    return "yes" if times == fits else f"{times} of {fits}" if times else "no"
