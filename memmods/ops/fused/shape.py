"""The sizes that the kernels and their caller agree on."""

import functools
import itertools
from typing import NamedTuple

from memmods.ops.heads import Rules, head_widths

LANES = 8
"""Floats in a vector."""

PANEL = 2 * LANES
"""Columns of a packed matrix that are multiplied together."""

WORK_TABLES, WORK_ROWS = 3, 10
"""The scratch space of a step: tables as large as a pool, and rows of one float per slot."""


class Shape(NamedTuple):
    """A pool's sizes and rules, and where each part of a writer's commands starts."""

    slots: int
    size: int
    heads: int
    key_strength: int
    conflicts: int
    paper: int
    add: int
    erase: int
    gates: int  # fill and overwrite, or the paper's gate
    gains: int  # the keys' strengths, then vacancy and advance, or the paper's sharpen
    gains_end: int
    shares: int  # three modes for each read head, or the paper's three shifts


@functools.cache
def shape_fields(rules: Rules, slots: int, size: int) -> tuple[int, ...]:
    """A ``Shape`` as a plain tuple, which Numba takes in faster."""
    widths = head_widths(rules, size)
    at = dict(zip([*widths, "end"], itertools.accumulate(widths.values(), initial=0), strict=True))
    paper = rules.addressing == "paper"
    names = ("gate", "read_strength", "end", "shift")
    if not paper:
        names = ("fill", "read_strength", "modes", "modes")
    options = rules.read_heads, rules.key_strength, rules.conflict_normalisation, paper
    return slots, size, *map(int, options), *(at[name] for name in ("add", "erase", *names))


def vectors(floats: int) -> int:
    """How many vectors hold this many floats."""
    return -(-floats // LANES)
