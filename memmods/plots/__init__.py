"""Figures from plain tensors or arrays. Each is a matplotlib ``Figure`` that pyplot never holds."""

from memmods.plots.errors import error_curves
from memmods.plots.matrix import influence
from memmods.plots.memory import memory_trace, read_write_correlation
from memmods.plots.paths import trajectories
from memmods.plots.poses import skeleton_animation, skeleton_relations, skeletons

__all__ = [
    "error_curves",
    "influence",
    "memory_trace",
    "read_write_correlation",
    "skeleton_animation",
    "skeleton_relations",
    "skeletons",
    "trajectories",
]
