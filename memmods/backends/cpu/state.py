"""The kernels' form of a state, which they keep from step to step.

One pool's state is a stack of rows: the pool as a table, then ``free``, and then for each writer
its read weights and its write weights. The reads are kept apart, as the controller takes them.
"""

from memmods.backends.cpu.config import Config
from memmods.backends.cpu.simd import LANES
from memmods.backends.cpu.simd.lanes import inlined, outlined
from memmods.backends.cpu.simd.rows import copy
from memmods.backends.cpu.simd.views import View, as_floats, load_column, store
from memmods.ops.pool import PoolState


@inlined
def addresses(c: Config, state: View, writer: int) -> View:
    """A writer's rows of weights, one for each head."""
    start = c.size + 1 + writer * (c.heads + 1)
    return state[start : start + c.heads + 1]


@outlined
def transpose(target: View, source: View) -> None:
    """``target = source.T`` for views of floats, cut off or padded with zeros to fit."""
    for start in range(0, len(target[0]), LANES):
        for row in range(len(target)):
            store(target[row], start, load_column(source, start, row))


@outlined
def exchange(c: Config, state: View, tensors: PoolState, pool: int, inward: bool) -> None:
    """Fill ``state`` from the caller's tensors, or the other way round."""
    rows = as_floats(state)
    table, slots = rows[: c.size], tensors.pool[pool]
    transpose(table if inward else slots, slots if inward else table)
    for row in range(c.size, len(rows)):
        writer, h = divmod(row - c.size - 1, c.heads + 1)
        if row == c.size:
            theirs = tensors.free[pool, 0]
        elif h < c.heads:
            theirs = tensors.read_weights[pool, writer, h]
        else:
            theirs = tensors.write_weights[pool, writer]
        copy(rows[row] if inward else theirs, theirs if inward else rows[row])
