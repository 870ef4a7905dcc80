"""Acclaim motion files (AMC), and the forward kinematics that turns them into positions."""

from pathlib import Path

import numpy as np

from memmods.data.asf import Segment, Skeleton, rotations
from memmods.data.files import read_text


def read_amc(path: str | Path, skeleton: Skeleton) -> np.ndarray:
    """Read an Acclaim motion as the world position of each of ``skeleton.joints``.

    Returns:
        Float64, ``(time, joints, 3)``, in the files' own length unit.
    """
    motion, degrees = _parse(path, skeleton)
    frames = len(motion[0])
    positions = np.empty((frames, len(skeleton.joints), 3))
    root = skeleton._segments[0]
    turns = {0: _turn(root, motion[0], degrees)}
    positions[:, 0] = root.offset + _shift(root, motion[0])
    for parent, child in skeleton.bones:
        bone = skeleton._segments[child]
        turns[child] = turns[parent] @ _turn(bone, motion[child], degrees)
        positions[:, child] = positions[:, parent] + turns[child] @ bone.offset
    return positions


def _turn(bone: Segment, values: np.ndarray, degrees: bool) -> np.ndarray:
    """The bone's rotation relative to its parent, in world axes."""
    columns = [column for column, name in enumerate(bone.channels) if name[0] == "r"]
    if not columns:
        return np.eye(3)
    order = "".join(bone.channels[column][1] for column in columns)
    return bone.axes @ rotations(order, values[:, columns], degrees) @ bone.axes.T


def _shift(bone: Segment, values: np.ndarray) -> np.ndarray:
    return values @ np.array([[name == f"t{axis}" for axis in "xyz"] for name in bone.channels])


def _parse(path: str | Path, skeleton: Skeleton) -> tuple[list[np.ndarray], bool]:
    """Each joint's channels, ``(time, channels)``, and whether angles are in degrees."""
    degrees = skeleton._degrees
    rows: dict[str, list[str]] = {name: [] for name in skeleton.joints}
    frames = 0
    for line in read_text(path).splitlines():
        words = line.split(None, 1)
        if len(words) == 2 and words[0] in rows:
            rows[words[0]].append(words[1])
        elif words and words[0].isdecimal():
            frames += 1
        elif words and words[0].upper() in (":DEGREES", ":RADIANS"):
            degrees = words[0].upper() == ":DEGREES"
    return [
        np.loadtxt(rows[name], ndmin=2) if bone.channels else np.empty((frames, 0))
        for name, bone in zip(skeleton.joints, skeleton._segments, strict=True)
    ], degrees
