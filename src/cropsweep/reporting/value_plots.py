"""The figure of a regressor's predictions."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from cropsweep.reporting.plots import BLUE, GREY, WIDTH

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def scatter(
    figure: Figure, quantity: str, names: list[str], measured: list[float], predicted: list[list[float]]
) -> None:
    columns = min(3, len(names))
    rows, side = -(-len(names) // columns), min(3, WIDTH / columns)
    figure.set_size_inches(side * columns, (side + 0.1) * rows)
    panels = figure.subplots(rows, columns, squeeze=False).ravel()
    everything = measured + np.ravel(predicted).tolist()
    low, high = min(everything), max(everything)
    margin = 0.04 * (high - low) or 1
    for axes, name, values in zip(panels, names, predicted, strict=False):
        axes.axline((low, low), slope=1, color=GREY, lw=0.8, ls="--")
        axes.plot(measured, values, "o", color=BLUE, alpha=0.55, ms=3, mew=0)
        axes.set(title=name, xlabel=f"Measured {quantity}", ylabel=f"Predicted {quantity}", aspect="equal")
        axes.set(xlim=(low - margin, high + margin), ylim=(low - margin, high + margin))
        axes.locator_params(nbins=5)
    for axes in panels[len(names) :]:
        axes.remove()
