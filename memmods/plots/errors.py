"""Forecast error against the step (Figures 5 and 7)."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from memmods.plots import canvas
from memmods.plots.canvas import Values

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def error_curves(
    errors: Mapping[str, Values],
    *,
    title: str = "",
    ylabel: str = "mean squared error",
    log: bool = False,
) -> "Figure":
    """Draw each model's mean over seeds, in a band of one sample standard deviation.

    Args:
        errors: By model name, ``(seeds, steps)``, or ``(steps,)`` for a line with no band.
        title: Written above the panel.
        ylabel: The error's name and unit.
        log: Use a logarithmic error axis.

    >>> figure = error_curves({"MemDNRI": [[1, 2], [3, 4]], "constant velocity": [2, 9]})
    >>> figure.axes[0].lines[0].get_ydata()
    array([2., 3.])
    """
    if not errors:
        raise ValueError("expected one model or more, got none; pass {name: errors}")
    figure, grid = canvas.panels(1, 1, (7.4, 3.8))
    axes = grid.item()
    styles: dict[str, dict[str, Any]] = {}
    for index, (name, values) in enumerate(errors.items()):
        runs = canvas.checked(name, np.atleast_2d(canvas.to_numpy(values)), seeds=None, steps=None)
        steps, mean = np.arange(1, runs.shape[1] + 1), runs.mean(0)
        color = canvas.colour(index)
        styles[name] = {"color": color, "linewidth": 1.8, "linestyle": "-" if index < 6 else "--"}
        axes.plot(steps, mean, **styles[name])
        if len(runs) > 1:
            spread = runs.std(0, ddof=1)
            # A logarithmic axis has no zero, so there the band stops at the best seed.
            lower = np.where(log & (mean <= spread), runs.min(0), np.maximum(mean - spread, 0))
            axes.fill_between(steps, lower, mean + spread, color=color, alpha=0.16, linewidth=0)
    axes.set(xlabel="forecast step", yscale="log" if log else "linear")
    axes.set_ylabel(ylabel, parse_math=False)
    axes.locator_params(axis="x", integer=True)
    axes.margins(x=0)
    axes.grid(axis="y", color=canvas.GREY, alpha=0.35, linewidth=0.6)
    canvas.set_title(axes, title)
    canvas.legend(figure, styles, beside=True)
    return figure
