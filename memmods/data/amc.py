"""Acclaim motion files (AMC), and the forward kinematics that turns them into positions."""

from itertools import pairwise
from pathlib import Path

import numpy as np

from memmods.data.asf import Segment, Skeleton, finite_numbers, rotations, without_comments
from memmods.data.files import read_text


def read_amc(path: str | Path, skeleton: Skeleton) -> np.ndarray:
    """Read an Acclaim motion as the world position of each of ``skeleton.joints``.

    Returns:
        Float64, ``(time, joints, 3)``, in the files' own length unit.
    """
    text = read_text(path)
    try:
        motion, degrees = _parse(text, skeleton)
    except ValueError as error:
        raise ValueError(
            f"{path}: {error}; check that the file is complete and belongs to this skeleton"
        ) from None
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


def _parse(text: str, skeleton: Skeleton) -> tuple[list[np.ndarray], bool]:
    """Each joint's channels, ``(time, channels)``, and whether angles are in degrees."""
    degrees = skeleton._degrees
    rows: dict[str, dict[int, str]] = {name: {} for name in skeleton.joints}
    frames: dict[int, int] = {}  # Like each joint's rows, by line number.
    for number, line in enumerate(without_comments(text).split("\n"), 1):
        words = line.split(None, 1)
        if not words:
            continue
        if words[0] in rows:
            rows[words[0]][number] = words[-1]
        elif len(words) == 1 and words[0].isdecimal():
            frames[number] = int(words[0])
        elif words[0].upper() in (":DEGREES", ":RADIANS"):
            degrees = words[0].upper() == ":DEGREES"
        elif not words[0].startswith(":"):
            raise ValueError(
                f"line {number}: expected a frame number or a joint of the skeleton, "
                f"got {words[0][:40]!r}"
            )
    if not frames:
        raise ValueError("expected numbered frames, got none")
    for (_, previous), (number, frame) in pairwise(frames.items()):
        if frame != previous + 1:
            raise ValueError(f"line {number}: expected frame {previous + 1}, got {frame}")
    return [
        _values(name, len(bone.channels), rows[name], frames)
        for name, bone in zip(skeleton.joints, skeleton._segments, strict=True)
    ], degrees


def _values(joint: str, channels: int, rows: dict[int, str], frames: dict[int, int]) -> np.ndarray:
    if not channels:
        return np.empty((len(frames), 0))
    starts = list(frames)
    counts = np.diff(np.searchsorted(list(rows), [*starts, np.inf]))
    if (counts != 1).any():
        frame = int((counts != 1).argmax())
        raise ValueError(
            f"line {starts[frame]}: expected one line for {joint} in frame "
            f"{frames[starts[frame]]}, got {counts[frame]}"
        )
    if len(rows) > len(frames):
        raise ValueError(f"line {min(rows)}: expected a frame number first, got {joint}")
    values = finite_numbers(list(rows.values()), channels)
    if values is None:
        number = next(n for n, row in rows.items() if finite_numbers([row], channels) is None)
        raise ValueError(
            f"line {number}: expected {channels} numbers for {joint}, got {rows[number].strip()!r}"
        )
    return values
