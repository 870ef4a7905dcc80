"""The kernels' form of a state, which they keep from step to step.

One pool's state is a stack of rows: the pool as a table, ``free``, any more that the rule keeps for
each slot, and then for each writer its read weights and its write weights. The reads are kept
apart, as the controller takes them.
"""

from typing import Any

from memmods.backends.cpu.config import Config
from memmods.backends.cpu.simd import LANES
from memmods.backends.cpu.simd.lanes import inlined, outlined
from memmods.backends.cpu.simd.rows import copy
from memmods.backends.cpu.simd.views import View, as_floats, flat, load_column, store


@inlined
def addresses(c: Config, state: View, writer: int) -> View:
    """A writer's rows of weights, one for each head."""
    start = c.pool_rows + writer * (c.heads + 1)
    return state[start : start + c.heads + 1]


@outlined
def transpose(target: View, source: View) -> None:
    """``target = source.T`` for views of floats, cut off or padded with zeros to fit."""
    for start in range(0, len(target[0]), LANES):
        for row in range(len(target)):
            store(target[row], start, load_column(source, start, row))


@outlined
def _exchange_row(ours: View, theirs: View, inward: bool) -> None:
    copy(ours if inward else theirs, theirs if inward else ours)


@outlined
def exchange(c: Config, state: View, carry: Any, pool: int, inward: bool) -> None:
    """Fill ``state`` from the caller's tensors, or the other way round."""
    pools, free, _, read_weights, write_weights, age = carry[:6]
    rows = as_floats(state)
    table, slots = rows[: c.size], pools[pool]
    transpose(table if inward else slots, slots if inward else table)
    _exchange_row(rows[c.size], free[pool, 0], inward)
    if c.pool_rows > c.size + 1:
        _exchange_row(rows[c.size + 1], age[pool, 0], inward)
    for writer in range(len(write_weights[pool])):
        weights = addresses(c, rows, writer)
        _exchange_row(weights[c.heads], write_weights[pool, writer], inward)
        for h in range(c.heads):
            _exchange_row(weights[h], read_weights[pool, writer, h], inward)


@outlined
def copy_parts(
    c: Config, target: View, source: View, pool: float, writers: View, flag: bool
) -> None:
    """Copy the pool, and each writer's weights, if its own flag is ``flag``. No source is zeros."""
    for part in range(len(writers) + 1):
        if ((writers[part - 1] if part else pool) != 0) == flag:
            start = c.pool_rows + (part - 1) * (c.heads + 1) if part else 0
            rows = slice(start, start + c.heads + 1 if part else c.pool_rows)
            values = as_floats(flat(source[rows])) if len(source) else as_floats(flat(source))
            copy(as_floats(flat(target[rows])), values)
