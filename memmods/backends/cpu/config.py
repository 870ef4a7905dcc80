"""The sizes and options that the kernels and their caller agree on."""

import functools
from typing import NamedTuple

from memmods.backends.base import RuleOptions

ALLOCATING, PAPER, PRIORITY = range(3)

WORK_TABLES, WORK_ROWS, WORK_VECTORS = 3, 16, 4
"""The scratch of a step: tables as large as a pool, rows of a float per slot, interface vectors."""


class Config(NamedTuple):
    """A pool's sizes, its rule, and the columns of the interface vector, by their activation."""

    slots: int
    size: int
    heads: int
    key_strength: int
    conflicts: int
    rule: int
    pool_rows: int  # the rows of a state that belong to no writer
    add: int  # or the value
    gains: int  # softplus: the strengths, and then vacancy and advance, sharpen or the recencies
    gates: int  # sigmoid: fill and overwrite, the interpolation gate, or the gate and overwrite
    shares: int  # softmax: each read head's modes, or the shift
    # The priority rule has no use for the rest.
    erase: int
    allocates: int  # whether writes are gated by how free a slot is, and lower that
    content_heads: int  # how many heads' scores pass through a softmax of their own
    least_gain: int
    gates_end: int
    scaled_end: int  # of the gains that GAIN multiplies
    gains_end: int
    shares_end: int


@functools.cache
def config_of(options: RuleOptions, slots: int, size: int, heads: int) -> Config:
    """The constants for pools of (slots, size) with this many read heads."""
    at = options.columns(size, heads)
    common = slots, size, heads, int(options.key_strength), int(options.conflict_normalisation)

    def columns(names: str) -> list[int]:
        return [at[name] for name in names.split()]

    if options.name == "priority":
        return Config._make(
            [*common, PRIORITY, size + 3, *columns("value strength gate modes"), *[0] * 8]
        )
    if options.name == "paper":
        starts = columns("add read_strength gate shift erase")
        ends = columns("shift sharpen width read_strength")
        return Config._make([*common, PAPER, size + 1, *starts, 0, heads + 1, 1, *ends])
    starts = columns("add read_strength fill modes erase")
    ends = columns("read_strength modes modes width")
    return Config._make([*common, ALLOCATING, size + 1, *starts, 1, heads, 0, *ends])
