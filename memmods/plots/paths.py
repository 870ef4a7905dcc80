"""Seen, true and forecast paths (Figure 3)."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from memmods.plots import canvas
from memmods.plots.canvas import Values
from memmods.plots.court import draw_court

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_STYLES: dict[str, dict[str, Any]] = {
    "seen": {"linewidth": 2.6, "alpha": 0.28},
    "true": {"linewidth": 1.1},
    "forecast": {"linewidth": 2, "linestyle": (0, (2, 1.5))},
    "futures": {"linewidth": 0.7, "alpha": 0.3},
}
_TEXT: dict[str, Any] = {"fontsize": 8, "color": canvas.INK, "parse_math": False}


def trajectories(
    x: Values,
    seen: int,
    forecast: Values | None = None,
    *,
    mask: Values | None = None,
    futures: Values | None = None,
    relations: Values | None = None,
    ids: Sequence[Sequence[object]] | None = None,
    axis_names: Sequence[object] | None = None,
    court: bool = False,
    titles: Sequence[object] | None = None,
) -> "Figure":
    """Draw one panel for each scene, with a dot on each entity's last seen position.

    The first two features are drawn. A single feature is drawn against the frame number.

    Args:
        x: The true frames. They may stop where the forecast starts.
        seen: How many of them came before the forecast.
        forecast: The frames that a model gave after those.
        mask: True where an entity is present. Past the end of ``x``, its last frame holds.
        futures: Several forecasts, drawn as a fan.
        relations: Strengths from 0 to 1, drawn as arrows at the last seen frame.
        ids: For each scene, the names of its entities, as ``Tracks.ids`` has them.
        axis_names: For the horizontal and the vertical axis.
        court: Draw a basketball court underneath, for positions in feet.
        titles: One for each scene.

    Shapes:
        - x: ``(scenes, time, entities, features)``; mask: ``(scenes, time, entities)``
        - forecast: ``(scenes, steps, entities, features)``
        - futures: ``(samples, scenes, steps, entities, features)``
        - relations: ``(scenes, sender, receiver)``

    >>> x = np.random.default_rng(0).normal(size=(2, 20, 3, 4)).cumsum(1)
    >>> len(trajectories(x, 12, x[:, 12:] + 0.5).axes)
    2
    """
    x = canvas.checked("x", x, scenes=None, time=None, entities=None, features=None)
    scenes, time, entities, _ = x.shape
    if not 1 <= seen <= time:
        raise ValueError(f"expected seen from 1 to {time}, got {seen}; count frames of x")
    present = np.isfinite(x).all(-1)
    if mask is not None:
        present &= canvas.checked("mask", mask, scenes=scenes, time=time, entities=entities) != 0
    points = _points(x, 0, present)
    paths = {"seen": points[:, :seen]}
    if seen < time:
        paths["true"] = points[:, seen - 1 :]

    def onward(values: np.ndarray) -> np.ndarray:
        frames = np.minimum(seen + np.arange(values.shape[1]), time - 1)
        ahead = _points(values, seen, present[:, frames])
        return np.concatenate([points[:, seen - 1 : seen], ahead], axis=1)

    sizes = {"scenes": scenes, "steps": None, "entities": entities, "features": None}
    if forecast is not None:
        paths["forecast"] = onward(canvas.checked("forecast", forecast, **sizes))
    if futures is not None:
        futures = canvas.checked("futures", futures, samples=None, **sizes)
        paths["futures"] = np.stack([*map(onward, futures)], axis=-2)
    if ids is not None:
        canvas.checked_labels("lists of ids", ids, scenes)
    labels = canvas.checked_labels("axis_names", axis_names or ["", ""], 2)
    if relations is not None:
        relations = canvas.checked(
            "relations", relations, scenes=scenes, sender=entities, receiver=entities
        )
    names = canvas.checked_labels("titles", [""] * scenes if titles is None else titles, scenes)

    rows = -(-scenes // (2 if court else 4))
    size = (5.2, 3.1) if court else (5.5, 5.0) if scenes == 1 else (3.2, 3.1)
    figure, grid = canvas.panels(rows, -(-scenes // rows), size)
    for axes in grid.flat[scenes:]:
        axes.remove()
    for scene, axes in enumerate(grid.flat[:scenes]):
        _draw(axes, {kind: path[scene] for kind, path in paths.items()})
        if relations is not None:
            canvas.arrows(axes, points[scene, seen - 1], relations[scene], canvas.INK)
        if court:
            draw_court(axes)
        elif x.shape[-1] > 1:
            axes.set_aspect("equal", adjustable="datalim")
        for name, point in zip(ids[scene] if ids else (), points[scene, seen - 1], strict=False):
            axes.annotate(str(name), point, (5, 5), textcoords="offset points", **_TEXT)
        axes.set_xlabel(labels[0], **_TEXT)
        axes.set_ylabel(labels[1], **_TEXT)
        canvas.set_title(axes, names[scene])
    canvas.legend(figure, {kind: {"color": canvas.INK, **_STYLES[kind]} for kind in paths})
    return figure


def _points(x: np.ndarray, first_frame: int, present: np.ndarray) -> np.ndarray:
    """Two coordinates for each entity and frame, with NaN, which breaks a line, where absent."""
    if x.shape[-1] == 1:
        frames = first_frame + np.arange(x.shape[1])[:, None, None]
        x = np.concatenate([np.broadcast_to(frames, x.shape), x], axis=-1)
    return np.where(present[..., None], x[..., :2], np.nan)


def _draw(axes: "Axes", paths: dict[str, np.ndarray]) -> None:
    for entity, now in enumerate(paths["seen"][-1]):
        color = canvas.colour(entity)
        for kind, path in paths.items():
            axes.plot(
                *np.moveaxis(path[:, entity], -1, 0), color=color, label=kind, **_STYLES[kind]
            )
        axes.plot(*now, "o", color=color, markersize=6.5, markeredgecolor="white", zorder=3)
