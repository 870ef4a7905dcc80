"""Who influences whom, as a labelled matrix."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from memmods.plots import canvas
from memmods.plots.canvas import Values

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_NUMBERED, _MOST_LABELLED, _LONGEST_LABEL = 12, 80, 30


def influence(
    strength: Values,
    ids: Sequence[object] | None = None,
    *,
    title: str = "",
    marked: Values | None = None,
    unit: str | None = None,
) -> "Figure":
    """Draw how strongly each row's entity acts on each column's.

    Args:
        strength: ``(sender, receiver)``, from 0 to 1, such as the mean over time of
            ``1 - relations[..., 0]``. NaN and the diagonal are grey.
        ids: The entities' names, written as they are. Above 80, only some are written.
        title: Written above the matrix.
        marked: ``(sender, receiver)``, true for the pairs to draw, such as those that pass
            :func:`memmods.influence`. The others stay white.
        unit: What ``strength`` measures, if it is no share. The colours then run to the largest.

    >>> figure = influence([[0, 0.9], [0.1, 0]], ["cat", "mouse"])
    >>> [label.get_text() for label in figure.axes[0].get_yticklabels()]
    ['cat', 'mouse']
    """
    count = len(canvas.checked("strength", strength, sender=None, receiver=None))
    strength = canvas.checked("strength", strength, sender=count, receiver=count)
    strength = np.where(np.eye(count, dtype=bool), np.nan, strength)
    shown = np.isfinite(strength)
    if marked is not None:
        shown &= canvas.checked("marked", marked, sender=count, receiver=count) != 0
    top = 1 if unit is None else strength[shown].max(initial=0) or 1
    names = canvas.checked_labels("ids", range(count) if ids is None else ids, count)
    ticks = range(0, count, -(-count // _MOST_LABELLED))
    labels = [_shortened(names[tick]) for tick in ticks]

    side = max(3.8, 0.15 * len(ticks)) + 0.06 * max(map(len, labels))
    figure, grid = canvas.panels(1, 1, (side + 1.3, side))
    axes = grid.item()
    colours = np.where(shown, strength, 0 * strength)
    image = axes.imshow(colours, cmap="Blues", vmin=0, vmax=top, interpolation="nearest")
    axes.set(xlabel="on this entity", ylabel="influence of this entity", facecolor="#e4e5e8")
    axes.set_xticks(
        ticks, labels, rotation=60, ha="right", rotation_mode="anchor", parse_math=False
    )
    axes.set_yticks(ticks, labels, parse_math=False)
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    if count <= _MOST_NUMBERED:
        for sender, receiver in np.argwhere(shown):
            value = strength[sender, receiver]
            color = "white" if value > 0.55 * top else canvas.INK
            text = f"{value:.2f}" if unit is None else f"{value:.2g}"
            axes.text(receiver, sender, text, c=color, size=7.5, ha="center", va="center")
    canvas.colour_bar(axes, image, unit or "strength")
    canvas.set_title(axes, title)
    return figure


def _shortened(name: str) -> str:
    half = _LONGEST_LABEL // 2
    return name if len(name) <= _LONGEST_LABEL else f"{name[:half]}\u2026{name[-half:]}"
