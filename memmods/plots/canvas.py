"""What the figures share: checked arrays, panels, colours, legends and arrows."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike
from torch import Tensor

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

type Values = Tensor | ArrayLike

BLUE, RED, INK, GREY = "#1f6fb4", "#d1402f", "#33363b", "#b9bdc4"
_COLOURS = (BLUE, RED, "#1b9e77", "#e69f00", "#8159b5", "#56b4e9", "#cc79a7", "#8c613c", "#7a8a1e")


def colour(index: int) -> str:
    return _COLOURS[index % len(_COLOURS)]


def to_numpy(values: Values) -> np.ndarray:
    if isinstance(values, Tensor):
        values = values.detach().cpu().double().numpy()
    return np.asarray(values, dtype=float)


def checked(name: str, values: Values, **axes: int | None) -> np.ndarray:
    """``values`` as an array with the named axes, each of the given size or, for None, any."""
    array = to_numpy(values)
    sizes = zip(axes.values(), array.shape, strict=False)
    if array.ndim != len(axes) or not array.size or any(n not in (None, got) for n, got in sizes):
        shape = ", ".join(axis if size is None else f"{axis}={size}" for axis, size in axes.items())
        raise ValueError(
            f"expected {name} of shape ({shape}), got {array.shape}; "
            "index or reshape it to those axes"
        )
    return array


def checked_labels(name: str, labels: Sequence[object], count: int) -> list[str]:
    if len(labels) != count:
        raise ValueError(f"expected {count} {name}, got {len(labels)}; give one for each")
    return [str(label) for label in labels]


def panels(
    rows: int, columns: int, size: tuple[float, float], **options: Any
) -> tuple["Figure", np.ndarray]:
    """A figure and its ``(rows, columns)`` axes, each taking ``size`` inches."""
    from matplotlib.figure import Figure

    figure = Figure((size[0] * columns, size[1] * rows + 0.4), dpi=130, layout="constrained")
    grid = figure.subplots(rows, columns, squeeze=False, **options)
    for axes in grid.flat:
        axes.spines[["top", "right"]].set_visible(False)
        axes.spines[["left", "bottom"]].set_color(GREY)
        axes.tick_params(color=GREY, labelcolor=INK, labelsize=8)
    return figure, grid


def set_title(axes: "Axes", text: str) -> None:
    axes.set_title(text, fontsize=10, color=INK, parse_math=False)


def legend(figure: "Figure", lines: dict[str, dict[str, Any]], beside: bool = False) -> None:
    """A key, below the panels or beside them, from each label's line style."""
    from matplotlib.lines import Line2D

    key = figure.legend(
        [Line2D([], [], **style) for style in lines.values()],
        [" "] * len(lines),
        loc="outside right center" if beside else "outside lower center",
        ncols=1 if beside else len(lines),
        frameon=False,
        fontsize=9,
    )
    # Set afterwards, because matplotlib hides labels that start with an underscore.
    for text, label in zip(key.get_texts(), lines, strict=True):
        text.set(text=label, parse_math=False)


def colour_bar(axes: "Axes", image: Any, label: str) -> None:
    bar = axes.figure.colorbar(image, ax=axes, label=label, shrink=0.85, pad=0.02)
    bar.ax.tick_params(labelsize=8, length=0)
    bar.ax.spines[:].set_visible(False)


def arrows(axes: "Axes", points: np.ndarray, strength: np.ndarray, color: str) -> None:
    """An arrow from sender to receiver for each strength above zero, fainter when weaker."""
    from matplotlib.patches import FancyArrowPatch

    placed = np.isfinite(points).all(-1)
    drawn = (strength > 0) & placed & placed[:, None] & ~np.eye(len(points), dtype=bool)
    for sender, receiver in np.argwhere(drawn):
        arrow = FancyArrowPatch(
            tuple(points[sender]),
            tuple(points[receiver]),
            arrowstyle="-|>",
            connectionstyle="arc3,rad=0.15",
            mutation_scale=9,
            shrinkA=3,
            shrinkB=4,
            color=color,
            alpha=0.85 * min(strength[sender, receiver], 1),
            zorder=4,
        )
        axes.add_patch(arrow)
