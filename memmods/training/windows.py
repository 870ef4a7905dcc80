"""The windows that a model is validated on."""

import math

from memmods.data import Trajectories
from memmods.graph.edges import edge_count
from memmods.models import RelationalModel

LONGEST_WINDOW = 200  # in model steps
FEW_WINDOWS = 64  # with fewer, they slide in smaller steps
MOST_WINDOWS, MOST_EDGES = 256, 2**18


def like_training(valid: Trajectories, window: int, overlap: bool) -> Trajectories:
    """Windows like those of training."""
    first, end = valid.spans()
    length = min(window, int((end - first).max()))
    if valid.x.shape[1] == length:
        return valid
    return valid.windows(length, max(length // 2, 1) if overlap else length)


def forecast_tasks(
    model: RelationalModel, valid: Trajectories, window: int, seen: int | None, effort: int = 1
) -> list[tuple[Trajectories, int, int]]:
    """Windows, with the frames to see and to forecast. ``effort`` multiplies their number."""
    windows, tasks = like_training(valid, window, overlap=True), []
    frames, horizon = windows.x.shape[1], max(model.frame.horizon, model.elbo.horizon)
    wanted = {frames // 5, frames // 2} if seen is None else {seen}
    starts = sorted({min(max(start, 2), frames - 1) for start in wanted})
    first, end = valid.spans()
    affordable = MOST_EDGES * len(windows) // max(_edges(model, windows), 1)
    enough = effort * min(FEW_WINDOWS, affordable)
    for start in starts:
        length, part = min(start + horizon, frames), windows
        if len(windows) < enough:
            places = int((end - first - length + 1).clamp(min=0).sum())
            part = valid.windows(length, max(places // enough, 1))
        part = _sample(model, part, effort)
        if (part.mask[:, start - 1] & part.mask[:, start]).any():
            tasks.append((part, start, length - start))
    if not tasks:
        raise ValueError(
            f"expected an entity to forecast after {' or '.join(map(str, starts))} frames "
            "of some validation window, got none; pass another seen, or more validation data"
        )
    return tasks


def _edges(model: RelationalModel, windows: Trajectories) -> int:
    frames = windows.mask.sum(-1).flatten().bincount().tolist()
    edges = sum(n * edge_count(crowd, model.frame.neighbours) for crowd, n in enumerate(frames))
    return edges // model.frame.stride


def _sample(model: RelationalModel, windows: Trajectories, effort: int) -> Trajectories:
    """An even sample of bounded size."""
    excess = max(len(windows) / MOST_WINDOWS, _edges(model, windows) / MOST_EDGES) / effort
    return windows[:: min(math.ceil(excess), max(len(windows) // 8, 1))]
