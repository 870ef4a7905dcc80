"""`fit` with no options on short real recordings, beside ridge regression and constant velocity.

python benchmarks/small_data.py DIR

DIR holds these files, as published on github.com:
  test_trajectories.npy          fjhheras/trajectorytools, trajectorytools/data
  t-cells.txt                    ingewortel/celltrackR, inst/extdata
  intersection_04_traj_veh.csv   dongfang-steven-yang/vci-dataset-dut, data/trajectories
  roundabout_03_traj_veh.csv     the same
  Real_vs_Barcelona_Calma.csv    Friends-of-Tracking-Data-FoTD/Last-Row, datasets/positional_data
  LIV_[2]-1_CHE.csv              the same
"""

import argparse
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from tables import print_header, print_row

from memmods import MemDNRI, evaluate, fit
from memmods.data import Splits, Trajectories, read_tracks
from memmods.data.trajectories import with_velocities
from memmods.models import Ridge, constant_velocity

SEEN, STEPS = 8, 12


def by_time(data: Trajectories) -> Splits:
    """The first three fifths train, the next validates, and the last tests."""
    cuts = [data.x.shape[1] * fifths // 5 for fifths in (3, 4)]
    parts = (part.tensor_split(cuts, 1) for part in (data.x, data.mask))
    return Splits(*map(data.like, *parts))


def fish(folder: Path) -> Splits:
    """The first eight of a school."""
    positions = np.load(folder / "test_trajectories.npy", allow_pickle=False)[None, :, :8]
    return by_time(Trajectories(with_velocities(positions), velocities=True))


def cells(folder: Path) -> Splits:
    """The tracks are too short to cut, so each is a scene, and the cells are split."""
    table = pd.read_csv(folder / "t-cells.txt", sep=" ", names=["row", "id", "t", "x", "y", "z"])
    tracks = read_tracks(table.assign(scene=table.id))
    fifth = torch.arange(len(tracks)) % 5
    return Splits(tracks[fifth < 3], tracks[fifth == 3], tracks[fifth == 4])


def cars(folder: Path, name: str) -> Splits:
    return by_time(read_tracks(folder / name, position=["x_c", "y_c"]))


def football(folder: Path, name: str) -> Splits:
    """The attacking team."""
    table = pd.read_csv(folder / name).query("team == 'attack'")
    return by_time(read_tracks(table, id="player", position=["x", "y"]))


RECORDINGS = {
    "cells": cells,
    "roundabout": partial(cars, name="roundabout_03_traj_veh.csv"),
    "liverpool": partial(football, name="LIV_[2]-1_CHE.csv"),
    "fish": fish,
    "crossing": partial(cars, name="intersection_04_traj_veh.csv"),
    "madrid": partial(football, name="Real_vs_Barcelona_Calma.csv"),
}


def measure(train: Trajectories, valid: Trajectories, test: Trajectories, seed: int) -> list[str]:
    torch.manual_seed(seed)
    model = MemDNRI(train.x.shape[-1])
    fit(model, train, valid, seed=seed, progress=False)
    *windows, test = (part.windows(SEEN + STEPS, 1) for part in (train, valid, test))
    ours = evaluate(model, test, SEEN, STEPS, samples=19)
    # One entity at a time, so that the regression is the one per entity.
    alone = [
        part.like(*(t.movedim(2, 1).flatten(0, 1)[:, :, None] for t in (part.x, part.mask)))
        for part in windows
    ]
    rivals = [
        evaluate(rival, test, SEEN, STEPS) for rival in (Ridge(*alone, SEEN), constant_velocity)
    ]
    errors = [f"{1e4 * scores.squared.mean():.3g}" for scores in (ours, *rivals)]
    return [*errors, f"{ours.coverage.min():.2f} to {ours.coverage.max():.2f}"]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("--recording", nargs="+", default=RECORDINGS, choices=RECORDINGS)
    parser.add_argument("--seed", nargs="+", type=int, default=[0])
    options = parser.parse_args()
    torch.set_num_threads(1)
    print_header(
        "recording", "seed", "MemDNRI", "ridge regression", "constant velocity", "coverage"
    )
    for name in options.recording:
        for seed in options.seed:
            print_row(name, seed, *measure(*RECORDINGS[name](options.folder), seed))


if __name__ == "__main__":
    main()
