"""One thermal image's histogram, canopy and surface."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import style
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

from cropsweep.sensors.thermal import Separation

_SURFACE_CELLS = 70  # along the longer side
_CANOPY, _BACKGROUND = "#009E73", "#b4b8b6"


def plot(celsius: np.ndarray, found: Separation, bins: Sequence[float]) -> np.ndarray:
    """The three side by side, as an RGB image."""
    known = np.isfinite(celsius)
    low, high = np.percentile(celsius[known], [0.1, 99.9]) + np.array([-0.05, 0.05])
    with style.context(["default", {"font.size": 8, "axes.spines.top": False, "axes.spines.right": False}]):
        figure = Figure((10.5, 3.3), dpi=150)  # laid out by numbers: a layout engine draws it twice
        canvas = FigureCanvasAgg(figure)

        axes = figure.add_axes(
            (0.06, 0.13, 0.27, 0.81), xlabel="Temperature (°C)", ylabel="Pixels", xlim=(low, high)
        )
        for pixels, colour, label in ((known, _BACKGROUND, "background"), (found.mask, _CANOPY, "canopy")):
            axes.stairs(
                *np.histogram(celsius[pixels], 100, (low, high)), fill=True, color=colour, label=label
            )
        axes.plot(bins, [0] * len(bins), "^", color="black", ms=4, label="bin edges")
        if found.threshold is not None:
            axes.axvline(found.threshold, color="black", lw=1, ls="--", label=f"{found.threshold:.1f} °C")
        axes.ticklabel_format(axis="y", scilimits=(0, 4))  # so that the label keeps its room
        axes.legend(frameon=False)

        axes = figure.add_axes((0.35, 0.05, 0.31, 0.87), facecolor=_BACKGROUND, xticks=[], yticks=[])
        shown = axes.imshow(np.where(found.mask, celsius, np.nan), "inferno", interpolation="nearest")
        axes.set_title(f"Canopy ({found.method})")
        figure.colorbar(shown, label="°C", shrink=0.8)

        step = max(1, max(celsius.shape) // _SURFACE_CELLS)
        y, x = np.mgrid[: celsius.shape[0] : step, : celsius.shape[1] : step]
        surface: Any = figure.add_axes(
            (0.675, 0.02, 0.285, 0.98), projection="3d", xlabel="x", ylabel="y", zlabel="°C"
        )
        surface.plot_surface(
            x, y, celsius[::step, ::step], cmap="inferno", rstride=1, cstride=1, antialiased=False
        )
        surface.invert_yaxis()
        surface.locator_params(nbins=4)
        surface.set_box_aspect(None, zoom=0.88)
        canvas.draw()
        return np.asarray(canvas.buffer_rgba())[..., :3]
