"""Readers of published recordings of people and traffic.

They are the ETH (Pellegrini et al. 2009) and UCY (Lerner et al. 2007) pedestrians, the Stanford
Drone tracks (Robicquet et al. 2016), basketball plays in the layout of Zhan et al. (2019), and the
inD road users (Bock et al. 2020).
"""

from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from einops import rearrange
from torch import Tensor

from memmods.data.files import require
from memmods.data.own_tracks import read_tracks
from memmods.data.tables.columns import Columns
from memmods.data.tracks import Tracks
from memmods.data.trajectories import Splits, Trajectories, concatenate, with_velocities

_PLACES = {
    "biwi_eth.txt": "eth",
    "biwi_hotel.txt": "hotel",
    "crowds_zara01.txt": "zara1",
    "crowds_zara02.txt": "zara2",
    "crowds_zara03.txt": None,
    "students001.txt": "univ",
    "students003.txt": "univ",
    "uni_examples.txt": None,
}
_PEDESTRIANS_ADVICE = (
    "copy the eight files of 'frame id x y' lines from experiments/pedestrians/raw/raw/all_data "
    "in github.com/StanfordASL/Trajectron-plus-plus"
)


def eth_ucy(folder: str | Path, held_out: str) -> Splits:
    """Read windows of 20 frames at stride 1, with one place held out for testing.

    The last fifth in time of every other recording validates, and no window crosses that cut.
    These are the published windows, and each is made from its own 20 positions alone. Velocity is
    the change from the previous frame, so the first frame of a pedestrian who enters is masked. A
    window's first frame repeats the velocity of its second, so forecast from two frames or more.

    Args:
        folder: Holds ``biwi_eth.txt`` and the seven other recordings.
        held_out: ``"eth"``, ``"hotel"``, ``"univ"``, ``"zara1"`` or ``"zara2"``.

    Shapes:
        - each split: ``(windows, 20, pedestrians in the fullest, 4)``, masked
    """
    places = sorted(set(filter(None, _PLACES.values())))
    if held_out not in places:
        raise ValueError(f"expected held_out among {places}, got {held_out!r}; choose one of them")
    train, valid, test = [], [], []
    for path in require(folder, _PLACES, _PEDESTRIANS_ADVICE):
        # With y in the place of a velocity, none is computed, and every first row is kept.
        tracks = read_tracks(path, names=["frame", "id", "x", "y"], position=["x"], velocity=["y"])
        x, mask = tracks.x, tracks.mask
        cut = x.shape[1] * 4 // 5
        if _PLACES[path.name] == held_out:
            test.append(_pedestrian_windows(x, mask))
        else:
            train.append(_pedestrian_windows(x[:, :cut], mask[:, :cut]))
            valid.append(_pedestrian_windows(x[:, cut:], mask[:, cut:]))
    return Splits(*map(concatenate, (train, valid, test)))


def _pedestrian_windows(positions: Tensor, mask: Tensor) -> Trajectories:
    windows = Trajectories(positions, mask).windows(20, 1)
    moves, known = windows.x.diff(dim=1), windows.mask[:, 1:] & windows.mask[:, :-1]
    moves, known = (torch.cat([part[:, :1], part], 1) for part in (moves, known))
    scenes = Trajectories(torch.cat([windows.x, moves], -1).float(), known, velocities=True)
    return scenes[known.flatten(1).any(1)]


_DRONE_ADVICE = (
    "take PECNet's split from datasets/stanford in github.com/gist-ailab/MART, and save it as "
    "train.npz and test.npz, each with arrays 'xy' of shape (people, 20, 2) and 'scene', which "
    "numbers the groups that were seen together"
)
_DRONE_BLOCK = 300


def stanford_drone(folder: str | Path) -> Splits:
    """Read the windows of Mangalam et al. (2020) from ``train.npz`` and ``test.npz``, in pixels.

    Every fifth block of 300 training scenes validates, as scenes in a row share a video. Velocities
    are made as in :func:`eth_ucy`.

    Shapes:
        - in each file, ``xy``: ``(people, 20, 2)``; ``scene``: ``(people,)``
        - each split: ``(scenes, 20, people in the fullest, 4)``, masked
    """
    train, test = map(_drone_scenes, require(folder, ["train.npz", "test.npz"], _DRONE_ADVICE))
    held = torch.arange(len(train)) // max(min(_DRONE_BLOCK, len(train) // 5), 1) % 5 == 2
    return Splits(train[~held], train[held], test)


def _drone_scenes(path: Path) -> Trajectories:
    xy, scene = _arrays(path, "xy", "scene")
    if xy.shape[1:] != (20, 2) or scene.shape != xy.shape[:1]:
        raise ValueError(
            f"{path}: expected xy of shape (people, 20, 2) and a scene for each, got {xy.shape} "
            f"and {scene.shape}; {_DRONE_ADVICE}"
        )
    _, sizes = np.unique(scene, return_counts=True)
    groups = np.split(xy[scene.argsort(kind="stable")], sizes.cumsum()[:-1])
    scenes = Trajectories.stack([group.swapaxes(0, 1) for group in groups])
    return _pedestrian_windows(scenes.x, scenes.mask)


def _arrays(path: Path, *names: str) -> list[np.ndarray]:
    with np.load(path, allow_pickle=False) as arrays:
        for name in names:
            if name not in arrays:
                raise ValueError(
                    f"{path}: expected an array named {name!r}, got {arrays.files}; "
                    f"save it with numpy.savez(path, {name}=...)"
                )
        return [arrays[name] for name in names]


_PAPERS_PLAYS, _PAPERS_VALID = 107_146, 27_690
_PLAYS_ADVICE = (
    "the plays need a licence: see github.com/ezhan94/multiagent-programmatic-supervision. "
    "Save them as train.npz and test.npz, each with an array 'data' of shape (plays, 50, 22): "
    "x and y of the ball, five attackers and five defenders"
)


def basketball(folder: str | Path, everyone: bool = False) -> Splits:
    """Read the five attackers of each play from ``train.npz`` and ``test.npz``.

    The last plays of ``train.npz`` validate: 27,690 of the papers' 107,146, or a fifth of any
    other number. Velocity is the change from the previous frame, so 50 frames become 49.

    With ``everyone``, the ball and the defenders are entities too, in the files' order, and the
    context says which of the three kinds each is.

    Shapes:
        - in each file, ``data``: ``(plays, 50, 22)``; x and y of the ball, attackers, defenders
        - each split: ``(plays, 49, 5 or 11, 4)``
    """
    paths = require(folder, ["train.npz", "test.npz"], _PLAYS_ADVICE)
    train, test = (_plays(path, everyone) for path in paths)
    cut = _PAPERS_PLAYS - _PAPERS_VALID if len(train) == _PAPERS_PLAYS else len(train) * 4 // 5
    return Splits(train[:cut], train[cut:], test)


def _plays(path: Path, everyone: bool) -> Trajectories:
    (plays,) = _arrays(path, "data")
    if plays.ndim != 3 or plays.shape[-1] != 22:
        raise ValueError(
            f"{path}: expected data of shape (plays, frames, 22), got {plays.shape}; "
            "give x and y of the ball, five attackers and five defenders"
        )
    x = with_velocities(rearrange(plays, "... (entity xy) -> ... entity xy", xy=2).astype("f4"))
    if not everyone:
        return Trajectories(x[:, :, 1:6], velocities=True)
    roles = np.eye(3).repeat([1, 5, 5], axis=0)
    return Trajectories(x, context=np.broadcast_to(roles, (len(x), 11, 3)), velocities=True)


_IND_COLUMNS = Columns("frame", "trackId", None, ["xCenter", "yCenter"], ["xVelocity", "yVelocity"])
_IND_EVERY = 10


def ind(folder: str | Path, window: int = 100, test_window: int = 50) -> Splits:
    """Read every 10th frame of each ``NN_tracks.csv``, in windows that do not overlap.

    The 33 recordings split 19 / 7 / 7 in file-name order, and any other number in proportion.
    Windows count back from a recording's end, so its first is padded at the start. Frames are
    0.4 s apart; positions are in metres and velocities in metres per second. The default windows
    are those of dNRI (Graber and Schwing 2020).

    Shapes:
        - each split: ``(windows, window or test_window, road users in the fullest, 4)``, masked
    """
    paths = sorted(Path(folder).expanduser().glob("[0-9]*_tracks.csv"))
    if len(paths) < 3:
        raise FileNotFoundError(
            f"expected 3 or more recordings in {folder}, got {len(paths)}; inD needs a licence: "
            "request it at levelxdata.com/ind-dataset, and pass its folder 'data', which holds "
            "00_tracks.csv to 32_tracks.csv"
        )
    held = round(len(paths) * 7 / 33)
    recordings = [_recording(path, window) for path in paths[:-held]]
    recordings += [_recording(path, test_window) for path in paths[-held:]]
    parts = recordings[: -2 * held], recordings[-2 * held : -held], recordings[-held:]
    return Splits(*map(concatenate, parts))


def _recording(path: Path, window: int) -> Trajectories:
    from memmods.data.tables.observations import read_observations

    table = read_observations(path, _IND_COLUMNS, step=1)
    kept = table.frame % _IND_EVERY == 0
    scene, entity, frame = table.scene[kept], table.entity[kept], table.frame[kept] // _IND_EVERY
    tracks = Tracks(
        replace(table, scene=scene, entity=entity, frame=frame, x=table.x[kept]), window
    )
    return tracks.like(tracks.x.float(), tracks.mask)
