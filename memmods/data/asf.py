"""Acclaim skeleton files (ASF): the bones of a body, and how each may move."""

import re
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from memmods.data.files import read_text

_TURNS = ("rx", "ry", "rz")
_SHIFTS = ("tx", "ty", "tz")


@dataclass(frozen=True, eq=False)
class Segment:
    """A bone at rest: its start-to-end vector, its own axes, and what a motion gives for it."""

    offset: np.ndarray
    axes: np.ndarray
    channels: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class Skeleton:
    """A body read from an ASF file.

    Attributes:
        joints: ``"root"``, then the bones' names in file order. A joint is its bone's far end.
        bones: ``(parent, child)`` indices into ``joints``, each parent before its children.
    """

    joints: tuple[str, ...]
    bones: tuple[tuple[int, int], ...]
    _segments: tuple[Segment, ...] = field(repr=False)
    _degrees: bool = field(repr=False)


def read_asf(path: str | Path) -> Skeleton:
    """Read an Acclaim skeleton file. :func:`read_amc` then turns its motions into positions."""
    text = without_comments(read_text(path))
    _, *parts = re.split(r"(?m)^[ \t]*:(\w+)", text)
    sections = dict(zip(map(str.lower, parts[::2]), parts[1::2], strict=True))
    try:
        return _skeleton(sections)
    except KeyError as error:
        raise ValueError(
            f"{path}: expected an ASF skeleton that defines {error}, found none; "
            "check that this is the complete .asf file"
        ) from None
    except ValueError as error:
        raise ValueError(f"{path}: {error}; correct the file or export it again") from None


def without_comments(text: str) -> str:
    return re.sub(r"#.*", "", text)


def finite_numbers(lines: list[str], count: int) -> np.ndarray | None:
    """The lines as an array, or None unless each holds exactly ``count`` finite numbers."""
    try:
        values = np.loadtxt(lines, ndmin=2)
    except ValueError:
        return None
    return values if values.shape[1] == count and np.isfinite(values).all() else None


def rotations(order: str, angles: np.ndarray, degrees: bool) -> np.ndarray:
    """Matrices that turn about the fixed axes in ``order``, the first one first."""
    from scipy.spatial.transform import Rotation

    return Rotation.from_euler(order.lower(), angles, degrees=degrees).as_matrix()


def _skeleton(sections: dict[str, str]) -> Skeleton:
    unit = "".join(_fields(sections.get("units", "")).get("angle", []))
    degrees = not unit.lower().startswith("rad")
    root = _fields(sections["root"])
    axes = _axes(root["orientation"], root["axis"], degrees)
    joints = ["root"]
    segments = [
        Segment(_numbers(root["position"], 3), axes, _channels(root["order"], _SHIFTS + _TURNS))
    ]
    for block in re.findall(r"(?ims)^\s*begin\b(.*?)^\s*end\b", sections["bonedata"]):
        bone = _fields(block)
        offset = _numbers(bone["direction"], 3) * _numbers(bone["length"], 1)
        axes = _axes(bone["axis"][:3], bone["axis"][3:], degrees)
        joints.append(" ".join(bone["name"]))
        segments.append(Segment(offset, axes, _channels(bone.get("dof", []), _TURNS)))
    return Skeleton(tuple(joints), _bones(sections["hierarchy"], joints), tuple(segments), degrees)


def _bones(hierarchy: str, joints: list[str]) -> tuple[tuple[int, int], ...]:
    index = {name: joint for joint, name in enumerate(joints)}
    lines = [words for line in hierarchy.splitlines() if len(words := line.split()) > 1]
    pairs = [(index[parent], index[child]) for parent, *children in lines for child in children]
    if sorted(child for _, child in pairs) != list(range(1, len(joints))):
        raise ValueError("expected :hierarchy to give each bone exactly one parent")
    ordered: list[tuple[int, int]] = []
    pending = [0]
    while pending:
        joint = pending.pop()
        below = [pair for pair in pairs if pair[0] == joint]
        ordered += below
        pending += [child for _, child in reversed(below)]
    if len(ordered) != len(pairs):
        raise ValueError("expected :hierarchy to join every bone to the root, got a loop")
    return tuple(ordered)


def _fields(block: str) -> dict[str, list[str]]:
    return {words[0].lower(): words[1:] for line in block.splitlines() if (words := line.split())}


def _numbers(words: list[str], count: int) -> np.ndarray:
    line = " ".join(words)
    values = finite_numbers([line], count) if words else None
    if values is None:
        raise ValueError(f"expected {count} numbers, got {line!r}")
    return values[0]


def _axes(angles: list[str], order: list[str], degrees: bool) -> np.ndarray:
    letters = "".join(order).lower()
    if sorted(letters) != list("xyz"):
        raise ValueError(f"expected an axis order such as XYZ, got {letters!r}")
    return rotations(letters, _numbers(angles, 3)[["xyz".index(a) for a in letters]], degrees)


def _channels(words: list[str], allowed: tuple[str, ...]) -> tuple[str, ...]:
    channels = tuple(word.lower() for word in words)
    if not set(channels) <= set(allowed):
        raise ValueError(f"expected degrees of freedom among {allowed}, got {channels}")
    return channels
