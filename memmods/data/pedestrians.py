"""The ETH and UCY pedestrian recordings."""

from pathlib import Path

import numpy as np

from memmods.data.files import require
from memmods.data.trajectories import Splits, Trajectories, concatenate, with_velocities

_RECORDINGS = {
    "biwi_eth.txt": "eth",
    "biwi_hotel.txt": "hotel",
    "crowds_zara01.txt": "zara1",
    "crowds_zara02.txt": "zara2",
    "crowds_zara03.txt": None,
    "students001.txt": "univ",
    "students003.txt": "univ",
    "uni_examples.txt": None,
}


def eth_ucy(folder: str | Path, held_out: str) -> Splits:
    """Read windows of 20 frames at stride 1, with one place held out for testing."""
    train, valid, test = [], [], []
    for path in require(folder, _RECORDINGS, "get them"):
        rows = np.loadtxt(path)
        frame = ((rows[:, 0] - rows[:, 0].min()) / 10).round().astype(int)
        entity = np.unique(rows[:, 1], return_inverse=True)[1]
        positions = np.full((frame.max() + 1, entity.max() + 1, 2), np.nan)
        positions[frame, entity] = rows[:, 2:]
        x = with_velocities(positions).astype(np.float32)[None]
        cut = x.shape[1] * 4 // 5
        if _RECORDINGS[path.name] == held_out:
            test.append(Trajectories(x).windows(20, 1))
        else:
            train.append(Trajectories(x[:, :cut]).windows(20, 1))
            valid.append(Trajectories(x[:, cut:]).windows(20, 1))
    return Splits(*map(concatenate, (train, valid, test)))
