"""Skeletons: true beside forecast (Figure 6), in motion, and with their inferred relations."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from memmods.plots import canvas
from memmods.plots.canvas import Values

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

type Bones = Sequence[tuple[int, int]]

_LIMB = {"linewidth": 2, "marker": "o", "markersize": 2.6, "solid_capstyle": "round"}
_STYLES: dict[str, dict[str, Any]] = {
    "true": {"color": canvas.RED, **_LIMB},
    "forecast": {"color": canvas.BLUE, "alpha": 0.85, **_LIMB},
}


def skeletons(
    truth: Values,
    forecast: Values | Mapping[str, Values],
    bones: Bones,
    steps: Sequence[int],
    *,
    azimuth: float = 60,
) -> "Figure":
    """Draw true and forecast poses at one scale: a column for each step, a row for each model.

    Args:
        truth: ``(steps, joints, features)``: the frames that were forecast. The first three
            features are x, y and z, with y up.
        forecast: The same shape, or one such array for each model's name.
        bones: Pairs of joint indices, such as ``Skeleton.bones``.
        steps: The steps to draw, counting the first forecast step as 1.
        azimuth: The view's turn about the vertical, in degrees. At 0, x runs to the right.

    >>> truth = np.random.default_rng(0).normal(size=(10, 3, 6))
    >>> len(skeletons(truth, truth + 0.1, [(0, 1), (1, 2)], steps=[1, 10]).axes)
    2
    """
    models = forecast if isinstance(forecast, Mapping) else {"": forecast}
    motions = _motions(truth, list(models.values()), azimuth)
    if not len(steps) or not all(1 <= step <= motions.shape[1] for step in steps):
        raise ValueError(
            f"expected steps from 1 to {motions.shape[1]}, got {list(steps)}; count from 1"
        )
    poses = motions[:, np.subtract(steps, 1)]
    # Each column is centred on its own poses, and heights stay comparable between columns.
    across = poses[..., 0]
    across -= (across.min((0, 2), keepdims=True) + across.max((0, 2), keepdims=True)) / 2
    figure, grid = _stage(len(models), len(steps), poses, 2.9)
    for (row, column), axes in np.ndenumerate(grid):
        _limbs(axes, poses[0, column], bones, _STYLES["true"])
        _limbs(axes, poses[1 + row, column], bones, _STYLES["forecast"])
    for axes, step in zip(grid[0], steps, strict=True):
        canvas.set_title(axes, f"step {step}")
    for axes, name in zip(grid[:, 0], models, strict=True):
        axes.set_ylabel(name, parse_math=False)
    canvas.legend(figure, _STYLES)
    return figure


def skeleton_animation(
    truth: Values,
    forecast: Values,
    bones: Bones,
    path: str | Path,
    *,
    fps: int = 20,
    azimuth: float = 60,
) -> "Figure":
    """Write a GIF of the true and the forecast motion to ``path``, and return its last frame.

    The other arguments are those of :func:`skeletons`.
    """
    from matplotlib.animation import PillowWriter

    motions = _motions(truth, [forecast], azimuth)
    figure, grid = _stage(1, 1, motions, 3.8)
    axes = grid.item()
    canvas.legend(figure, _STYLES)
    writer = PillowWriter(fps)
    with writer.saving(figure, path, dpi=90):
        for step in range(motions.shape[1]):
            for line in list(axes.lines):
                line.remove()
            for motion, style in zip(motions, _STYLES.values(), strict=True):
                _limbs(axes, motion[step], bones, style)
            canvas.set_title(axes, f"step {step + 1}")
            writer.grab_frame()
            figure.set_layout_engine("none")  # Laid out once, so that the frames hold still.
    return figure


def skeleton_relations(
    poses: Values,
    relations: Values,
    bones: Bones,
    *,
    top: int = 25,
    titles: Sequence[object] | None = None,
    azimuth: float = 60,
) -> "Figure":
    """Draw each pose with arrows, from sender to receiver, for its ``top`` strongest relations.

    ``titles`` has one entry for each panel. The rest is as in :func:`skeletons`.

    Shapes:
        - poses: ``(panels, joints, features)``
        - relations: ``(panels, sender, receiver)``, strengths from 0 to 1

    >>> figure = skeleton_relations(np.eye(3)[None], np.ones((1, 3, 3)), [(0, 1), (1, 2)], top=2)
    >>> len(figure.axes[0].patches)
    2
    """
    points = _project(
        canvas.checked("poses", poses, panels=None, joints=None, features=None), azimuth
    )
    count, joints, _ = points.shape
    relations = canvas.checked("relations", relations, panels=count, sender=joints, receiver=joints)
    names = canvas.checked_labels("titles", [""] * count if titles is None else titles, count)
    points[..., 0] -= points[..., 0].mean(1, keepdims=True)
    figure, grid = _stage(1, count, points, 4.4)
    for axes, pose, strength, name in zip(grid.flat, points, relations, names, strict=True):
        strength = strength * ~np.eye(joints, dtype=bool)
        strength.flat[np.argsort(-strength, axis=None, kind="stable")[top:]] = 0
        _limbs(axes, pose, bones, {**_LIMB, "color": canvas.GREY, "markersize": 4})
        canvas.arrows(axes, pose, strength, canvas.BLUE)
        canvas.set_title(axes, name)
    return figure


def _motions(truth: Values, forecasts: list[Values], azimuth: float) -> np.ndarray:
    """The truth, then each forecast, on screen: ``(1 + forecasts, steps, joints, 2)``."""
    truth = canvas.checked("truth", truth, steps=None, joints=None, features=None)
    steps, joints, _ = truth.shape
    others = [
        canvas.checked("forecast", f, steps=steps, joints=joints, features=None) for f in forecasts
    ]
    return np.stack([_project(motion, azimuth) for motion in (truth, *others)])


def _project(x: np.ndarray, azimuth: float) -> np.ndarray:
    if x.shape[-1] < 3 or not np.isfinite(x[..., :3]).all():
        raise ValueError(
            f"expected finite x, y and z for every joint, got {x.shape[-1]} features with "
            f"{(~np.isfinite(x)).sum()} values that are not finite; pass 3-D positions first"
        )
    turn = np.radians(azimuth)
    return x[..., :3] @ np.array([[np.cos(turn), 0], [0, 1], [np.sin(turn), 0]])


def _stage(
    rows: int, columns: int, points: np.ndarray, height: float
) -> tuple["Figure", np.ndarray]:
    """Bare panels, each large enough for all the points."""
    low, high = points.reshape(-1, 2).min(0), points.reshape(-1, 2).max(0)
    margin = 0.05 * (high - low).max() or 1
    low, high = low - margin, high + margin
    width = height * np.clip((high[0] - low[0]) / (high[1] - low[1]), 0.5, 2)
    figure, grid = canvas.panels(rows, columns, (max(width, 2.8 / columns), height))
    for axes in grid.flat:
        axes.set(
            xlim=(low[0], high[0]), ylim=(low[1], high[1]), aspect="equal", xticks=[], yticks=[]
        )
        axes.spines[:].set_visible(False)
    return figure, grid


def _limbs(axes: "Axes", pose: np.ndarray, bones: Bones, style: dict[str, Any]) -> None:
    """All the bones as one line, broken by NaN."""
    ends = np.asarray(bones)
    if ends.shape[1:] != (2,) or ends.max() >= len(pose):
        raise ValueError(
            f"expected bones as pairs of joints below {len(pose)}, got {ends.tolist()!r:.80}; "
            "pass the bones of the skeleton that these poses belong to"
        )
    broken = np.pad(pose[ends], ((0, 0), (0, 1), (0, 0)), constant_values=np.nan)
    axes.plot(*broken.reshape(-1, 2).T, **style)
