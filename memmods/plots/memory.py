"""Where a memory reads and writes, and which writes its reads recall (Figure 4)."""

from typing import TYPE_CHECKING, Any

import numpy as np
from einops import reduce

from memmods.plots import canvas
from memmods.plots.canvas import Values

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_CRISP_CELLS = 256  # More than this outnumber the pixels, and must be blended.
_RANKS: dict[str, dict[str, Any]] = {
    "most correlated write": {"color": canvas.BLUE, "marker": "o", "markersize": 4},
    "second most": {"color": canvas.RED, "marker": "x", "markersize": 4, "linestyle": "none"},
}


def memory_trace(read: Values, write: Values) -> "Figure":
    """Draw one sequence's write and read weights over time and slots, summed over entities.

    Shapes:
        - read: ``(time, entities, read_heads, slots)``, such as ``memory.trace(x).read[0]``
        - write: ``(time, entities, slots)``

        Either may leave out the axes between time and slots.

    >>> memory_trace(np.eye(8)[::-1], np.eye(8)).axes[0].get_title()
    'writes'
    """
    reads, writes = _per_slot(read, write)
    figure, grid = canvas.panels(2, 1, (8, 2.5), sharex=True)
    views = [("writes", writes, "Reds"), ("reads", reads, "Blues")]
    for axes, (name, weights, cmap) in zip(grid.flat, views, strict=True):
        image = axes.imshow(weights.T, cmap=cmap, vmin=0, aspect="auto", origin="lower")
        if max(weights.shape) <= _MOST_CRISP_CELLS:
            image.set_interpolation("nearest")
        axes.set_ylabel("slot")
        axes.locator_params(integer=True)
        canvas.set_title(axes, name)
        canvas.colour_bar(axes, image, "weight")
    axes.set_xlabel("step")
    return figure


def read_write_correlation(read: Values, write: Values, seen: int) -> "Figure":
    """Draw each write's score on every later read, and each read's two best-scoring writes.

    The score is the dot product of the write weights and the read weights, each summed over
    entities. Step ``t`` takes in frame ``t`` and predicts the next, so the first forecast step,
    which is numbered 1, is ``t = seen - 1``.

    Args:
        read: As for :func:`memory_trace`, over the seen and the forecast frames.
        write: Likewise.
        seen: How many frames came before the forecast.

    >>> figure = read_write_correlation(np.eye(4)[[3, 0, 1, 0]], np.eye(4), seen=3)
    >>> figure.axes[1].lines[0].get_xydata().tolist()
    [[0.0, -1.0], [1.0, 0.0], [2.0, -1.0]]
    """
    from matplotlib import cm, colors

    reads, writes = _per_slot(read, write)
    time = len(reads)
    if time < 2 or not 1 <= seen <= time:
        raise ValueError(
            f"expected 2 steps or more and seen from 1 to their number, got {time} steps and "
            f"seen={seen}; trace the seen and the forecast frames of one sequence"
        )
    steps = np.arange(time) - seen + 2
    scores = writes @ reads.T
    figure, grid = canvas.panels(1, 2, (5.2, 3.6), sharex=True)
    curves, best = grid.flat

    shades = cm.ScalarMappable(colors.Normalize(steps[0], steps[-2]), "viridis")
    for t, color in enumerate(shades.to_rgba(steps[:-1])):
        curves.plot(steps[t + 1 :], scores[t, t + 1 :], color=color, linewidth=1, alpha=0.85)
    curves.set_ylabel("score")
    canvas.set_title(curves, "(a) read-write correlation")
    canvas.colour_bar(curves, shades, "each curve's write step")

    earlier = np.where(steps[:, None] < steps, scores, -np.inf)
    ranking = np.argsort(-earlier, axis=0, kind="stable")
    for rank, style in enumerate(_RANKS.values()):
        best.plot(steps[rank + 1 :], steps[ranking[rank, rank + 1 :]], linewidth=1, **style)
    best.set_ylabel("write step")
    canvas.set_title(best, "(b) the writes that each read recalls")
    for axes in grid.flat:
        axes.axvspan(steps[0], 0.5, color=canvas.GREY, alpha=0.18, linewidth=0, zorder=0)
        axes.set(xlabel="read step (shaded: seen)", xlim=(steps[0], steps[-1] + 0.5))
        axes.locator_params(axis="x", integer=True)
    canvas.legend(figure, _RANKS)
    return figure


def _per_slot(read: Values, write: Values) -> tuple[np.ndarray, np.ndarray]:
    read, write = canvas.to_numpy(read), canvas.to_numpy(write)
    ranks_fit = 2 <= read.ndim <= 4 and 2 <= write.ndim <= 3
    if not ranks_fit or (len(read), read.shape[-1]) != (len(write), write.shape[-1]):
        raise ValueError(
            "expected read (time, entities, read_heads, slots) and write (time, entities, slots), "
            f"got {read.shape} and {write.shape}; pass one sequence, such as trace.read[0]"
        )
    pattern = "time ... slot -> time slot"
    return reduce(read, pattern, "sum"), reduce(write, pattern, "sum")
