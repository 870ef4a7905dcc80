"""The kernels' form of a bank, which they keep from step to step.

One pool's bank is a stack of rows: the pool as a table, then ``free``, and then for each writer
its read weights and its write weights. The reads are kept apart, as the controller takes them.
"""

from memmods.ops.access import Bank
from memmods.ops.fused.lanes import inlined, outlined
from memmods.ops.fused.shape import LANES, Shape
from memmods.ops.fused.slots import copy
from memmods.ops.fused.views import View, as_floats, load_column, store


@inlined
def addresses(s: Shape, bank: View, writer: int) -> View:
    """A writer's rows of weights, one for each head."""
    start = s.size + 1 + writer * (s.heads + 1)
    return bank[start : start + s.heads + 1]


@outlined
def transpose(target: View, source: View) -> None:
    """``target = source.T`` for views of floats, cut off or padded with zeros to fit."""
    for start in range(0, len(target[0]), LANES):
        for row in range(len(target)):
            store(target[row], start, load_column(source, start, row))


@outlined
def exchange(s: Shape, bank: View, tensors: Bank, pool: int, inward: bool) -> None:
    """Fill ``bank`` from the caller's tensors, or the other way round."""
    rows = as_floats(bank)
    table, slots = rows[: s.size], tensors.pool[pool]
    transpose(table if inward else slots, slots if inward else table)
    for row in range(s.size, len(rows)):
        writer, h = divmod(row - s.size - 1, s.heads + 1)
        if row == s.size:
            theirs = tensors.free[pool, 0]
        elif h < s.heads:
            theirs = tensors.read_weights[pool, writer, h]
        else:
            theirs = tensors.write_weights[pool, writer]
        copy(rows[row] if inward else theirs, theirs if inward else rows[row])
