"""The markings of a basketball court, 94 by 50 feet."""

from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def draw_court(axes: "Axes") -> None:
    from matplotlib.collections import LineCollection

    hoop = 5.25
    three_point = _arc(hoop, 23.75, np.arcsin(22 / 23.75))
    half = [
        np.array([(47, 0), (0, 0), (0, 50), (47, 50), (47, 0)]),
        np.array([(0, 17), (19, 17), (19, 33), (0, 33)]),
        np.array([(4, 22), (4, 28)]),
        np.vstack([(0, 3), three_point, (0, 47)]),
        _arc(hoop, 0.75),
        _arc(19, 6),
        _arc(47, 6),
    ]
    lines = half + [line * (-1, 1) + (94, 0) for line in half]
    axes.fill([0, 94, 94, 0], [0, 0, 50, 50], color="#fbf3e4", zorder=0)
    axes.add_collection(LineCollection(lines, colors="#cdb893", linewidths=0.9, zorder=1))
    axes.set(xlim=(-3, 97), ylim=(-3, 53), aspect="equal")
    axes.set_axis_off()


def _arc(centre: float, radius: float, half_angle: float = np.pi) -> np.ndarray:
    angle = np.linspace(-half_angle, half_angle, 60)
    return np.stack([centre + radius * np.cos(angle), 25 + radius * np.sin(angle)], axis=-1)
