"""The sizes and options that the kernels and their caller agree on."""

import functools
from typing import NamedTuple

from memmods.backends.base import RuleOptions

ALLOCATING, PAPER = range(2)

WORK_TABLES, WORK_ROWS = 3, 10
"""The scratch space of a step: tables as large as a pool, and rows of one float per slot."""


class Config(NamedTuple):
    """A pool's sizes, its rule, and the columns of the interface vector, by their activation."""

    slots: int
    size: int
    heads: int
    key_strength: int
    conflicts: int
    add: int
    erase: int
    gains: int  # softplus: the keys' strengths, then vacancy and advance, or sharpen
    rule: int
    allocates: int  # whether writes are gated by how free a slot is, and lower that
    content_heads: int  # how many heads' scores pass through a softmax of their own
    least_gain: int
    gates: int  # sigmoid: fill and overwrite, or the interpolation gate
    gates_end: int
    scaled_end: int  # of the gains that GAIN multiplies
    gains_end: int
    shares: int  # softmax in threes: each read head's modes, or the shift
    shares_end: int


@functools.cache
def config_fields(options: RuleOptions, slots: int, size: int, heads: int) -> tuple[int, ...]:
    """A ``Config`` as a plain tuple, which Numba takes in faster."""
    at = options.columns(size, heads)
    flags = int(options.key_strength), int(options.conflict_normalisation)
    common = slots, size, heads, *flags, at["add"], at["erase"], at["read_strength"]
    if options.name == "paper":
        columns = "gate", "shift", "sharpen", "width", "shift", "read_strength"
        return *common, PAPER, 0, heads + 1, 1, *(at[name] for name in columns)
    columns = "fill", "read_strength", "modes", "modes", "modes", "width"
    return *common, ALLOCATING, 1, heads, 0, *(at[name] for name in columns)
