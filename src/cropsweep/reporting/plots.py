"""The figures that every task shares. Sizes are in inches; 7.2 is a journal's full page width."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from matplotlib.figure import Figure

WIDTH = 7.2
# Okabe and Ito's palette, less the yellow that vanishes on white.
COLOURS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9"]
DASHES: list[Any] = ["-", "--", "-.", ":", (0, (5, 1, 1, 1, 1, 1)), (0, (8, 2))]
BLUE, VERMILION, GREY = COLOURS[0], COLOURS[1], "#8a8f8d"


def comparison(
    figure: Figure,
    names: list[str],
    seed_scores: list[list[float]],
    intervals: list[list[float] | None],
    score_label: str,
    difference_label: str,
) -> None:
    """`intervals` holds each variant's difference from the base as (value, low, high)."""
    figure.set_size_inches(WIDTH, 0.9 + 0.26 * len(names))
    tested = [(row, *interval) for row, interval in enumerate(intervals) if interval]
    panels = figure.subplots(1, 2 if tested else 1, squeeze=False)[0]
    rows = range(len(names))
    seed_rows = np.repeat(rows, [len(scores) for scores in seed_scores])
    panels[0].plot(np.concatenate(seed_scores), seed_rows, "o", color=BLUE, alpha=0.5, ms=4.5, mew=0)
    panels[0].plot([np.mean(scores) for scores in seed_scores], rows, "|", color="black", ms=11, mew=1.5)
    panels[0].set_yticks(rows, names)
    panels[0].set_xlabel(score_label)
    if tested:
        at, value, low, high = np.array(tested).T
        panels[1].axvline(0, color=GREY, lw=0.8, ls="--")
        panels[1].hlines(at, low, high, color=BLUE, lw=1.4)
        panels[1].plot(value, at, "s", color=BLUE, ms=4)
        panels[1].set(xlabel=difference_label, yticks=[])
    for axes in panels:
        axes.hlines(rows, 0, 1, transform=axes.get_yaxis_transform(), color="#e8ebe9", lw=0.6, zorder=0)
        axes.set_ylim(len(names) - 0.4, -0.6)
        axes.locator_params(axis="x", nbins=6)
        axes.tick_params(axis="y", length=0)
        axes.spines["left"].set_visible(False)


def curves(
    figure: Figure, names: list[str], histories: list[list[list[list[float]]]], labels: list[str]
) -> None:
    """`histories` holds per variant, per trial, per epoch: the epoch, then a value for each label."""
    columns = 3 if max(map(len, names)) < 32 else 2
    figure.set_size_inches(WIDTH, 2.3 + 0.18 * -(-len(names) // columns))
    handles = {}
    for column, (axes, label) in enumerate(zip(figure.subplots(1, len(labels)), labels, strict=True), 1):
        for number, trials in enumerate(histories):
            # A row of NaN lifts the pen, so all of a variant's trials are one line.
            points = np.array([row for trial in trials for row in [*trial, [np.nan] * (len(labels) + 1)]])
            handles[number] = axes.plot(
                points[:, 0],
                points[:, column],
                color=COLOURS[number],
                ls=DASHES[number],
                lw=1,
                marker="." if max(map(len, trials)) < 4 else "",
            )[0]
        axes.set(xlabel="Epoch", ylabel=label)
        axes.locator_params(nbins=5)
        axes.locator_params(axis="x", integer=True, min_n_ticks=1)
    legend_below(figure, list(handles.values()), names, columns)


def legend_below(figure: Figure, handles: list[Any], names: list[str], columns: int) -> None:
    legend = figure.legend(handles, ["."] * len(names), loc="outside lower center", ncols=columns)
    # Set afterwards, because a legend drops labels that start with an underscore.
    for text, name in zip(legend.get_texts(), names, strict=True):
        text.set_text(name)


def search(
    figure: Figure,
    finished: list[list[float]],
    pruned: list[list[float]],
    best_so_far: list[list[float]],
    score_label: str,
    keys: list[str],
    importances: list[float],
) -> None:
    """The first three hold (trial number, score) pairs."""
    figure.set_size_inches(WIDTH, max(2.5, 0.8 + 0.2 * len(keys)))
    panels = figure.subplots(1, 2 if keys else 1, squeeze=False, width_ratios=[3, 2] if keys else None)[0]
    series: list[tuple[list[list[float]], dict[str, Any]]] = [
        (pruned, {"label": "pruned", "color": GREY, "marker": "x", "ls": "", "ms": 3.5}),
        (finished, {"label": "finished", "color": BLUE, "marker": "o", "ls": "", "ms": 3.5}),
        (best_so_far, {"label": "best so far", "color": VERMILION, "drawstyle": "steps-post", "lw": 1}),
    ]
    for points, look in series:
        if points:
            panels[0].plot(*np.array(points).T, **look)
    panels[0].set(xlabel="Trial", ylabel=score_label)
    panels[0].locator_params(nbins=6)
    panels[0].locator_params(axis="x", integer=True, min_n_ticks=1)
    panels[0].legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=3, borderpad=0)
    if keys:
        panels[1].barh(range(len(keys)), importances, height=0.55, color=BLUE)
        panels[1].set_yticks(range(len(keys)), keys)
        panels[1].set(xlabel="Importance", xlim=(0, 1), xticks=[0, 0.5, 1], ylim=(len(keys) - 0.3, -0.7))
