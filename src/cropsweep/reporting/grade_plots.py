"""The figure of a grader's features."""

from __future__ import annotations

from typing import TYPE_CHECKING

from cropsweep.reporting.plots import BLUE, GREY, VERMILION, WIDTH

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def features(
    figure: Figure,
    names: list[str],
    thermal: list[bool],
    correlations: list[float],
    contributions: list[float],
    kept: list[bool],
) -> None:
    from matplotlib.patches import Patch

    figure.set_size_inches(WIDTH, 1.0 + 0.17 * len(names))
    left, right = figure.subplots(1, 2, sharey=True)
    rows = range(len(names))
    colours = [
        (VERMILION if hot else BLUE, 1 if used else 0.3) for hot, used in zip(thermal, kept, strict=True)
    ]
    left.barh(rows, correlations, height=0.65, color=colours)
    left.axvline(0, color=GREY, lw=0.8)
    left.set_yticks(rows, names)
    left.set(
        xlabel="Correlation with the grade",
        xlim=(-1, 1),
        xticks=[-1, -0.5, 0, 0.5, 1],
        ylim=(len(names) - 0.4, -0.6),
    )
    right.barh(rows, [100 * share for share in contributions], height=0.65, color=colours)
    right.set(xlabel="Contribution within its source (%)", xlim=(0, None))
    right.tick_params(axis="y", length=0)
    sources = {True: Patch(color=VERMILION, label="thermal"), False: Patch(color=BLUE, label="symptom")}
    figure.legend(
        handles=[sources[hot] for hot in dict.fromkeys(thermal)], loc="outside lower center", ncols=2
    )
