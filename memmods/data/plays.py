"""Basketball plays in the layout of Zhan et al. (2019)."""

from pathlib import Path

import numpy as np
from einops import rearrange

from memmods.data.files import require
from memmods.data.trajectories import Splits, Trajectories, with_velocities

_PAPERS_PLAYS, _PAPERS_VALID = 107_146, 27_690
_ADVICE = (
    "the plays need a licence: see github.com/ezhan94/multiagent-programmatic-supervision. "
    "Save them as train.npz and test.npz, each with an array 'data' of shape (plays, 50, 22): "
    "x and y of the ball, five attackers and five defenders"
)


def basketball(folder: str | Path) -> Splits:
    """Read the five attackers of each play from ``train.npz`` and ``test.npz``.

    The last plays of ``train.npz`` validate: 27,690 of the papers' 107,146, or a fifth of any
    other number. Velocity is the change from the previous frame, so 50 frames become 49.

    Shapes:
        - in each file, ``data``: ``(plays, 50, 22)``; x and y of the ball, attackers, defenders
        - each split: ``(plays, 49, 5, 4)``
    """
    train, test = map(_attackers, require(folder, ["train.npz", "test.npz"], _ADVICE))
    cut = _PAPERS_PLAYS - _PAPERS_VALID if len(train) == _PAPERS_PLAYS else len(train) * 4 // 5
    return Splits(train[:cut], train[cut:], test)


def _attackers(path: Path) -> Trajectories:
    with np.load(path, allow_pickle=False) as arrays:
        if "data" not in arrays:
            raise ValueError(
                f"{path}: expected an array named 'data', got {arrays.files}; "
                "save the plays with numpy.savez(path, data=plays)"
            )
        plays = arrays["data"]
    if plays.ndim != 3 or plays.shape[-1] != 22:
        raise ValueError(
            f"{path}: expected data of shape (plays, frames, 22), got {plays.shape}; "
            "give x and y of the ball, five attackers and five defenders"
        )
    positions = rearrange(plays[..., 2:12], "scene time (entity xy) -> scene time entity xy", xy=2)
    return Trajectories(with_velocities(positions.astype(np.float32)))
