"""One frame through a whole layer, from input to output, with no gradient.

For a few rows, a step costs less than the calls around it. This kernel replaces them all, and reads
the weights where they lie. The reference is ``Core.run`` under the priority rule.
"""

from typing import Any

from memmods.backends.cpu.cells import gru, lstm
from memmods.backends.cpu.config import Config
from memmods.backends.cpu.priority import access, prepare
from memmods.backends.cpu.simd import LANES
from memmods.backends.cpu.simd.functions import exp_negative
from memmods.backends.cpu.simd.lanes import fma, inlined, outlined, where
from memmods.backends.cpu.simd.rows import copy, totals
from memmods.backends.cpu.simd.views import View, as_lanes, flat, load, registers, store, views
from memmods.backends.cpu.state import exchange


@outlined
def affine(target: View, base: View, weight: View, x: View) -> None:
    """``target = base + weight @ x``. An empty ``base`` is zero."""
    for top in range(0, len(weight), LANES):
        sums = registers(LANES)
        for start in range(0, len(x), LANES):
            part = load(x, start)
            for j in range(LANES):
                sums[j] = fma(load(weight[min(top + j, len(weight) - 1)], start), part, sums[j])
        store(target, top, load(base, top) + totals(sums))


@outlined
def convolve(target: View, taps: View, recent: View, latest: View) -> None:
    for start in range(0, len(target), LANES):
        result = load(taps[len(recent)], start) * load(latest, start)
        for lag in range(len(recent)):
            result = fma(load(taps[lag], start), load(recent[lag], start), result)
        store(target, start, result)


@inlined
def one(row: Any) -> View:
    return views(((row[0], row[1]),))[0]


@inlined
def two(row: Any) -> View:
    return views(((row[0], row[1], row[2]),))[0]


@inlined
def three(row: Any) -> View:
    return views(((row[0], row[1], row[2], row[3]),))[0]


@inlined
def four(row: Any) -> View:
    return views(((row[0], row[1], row[2], row[3], row[4]),))[0]


@inlined
def state_views(t: Any) -> Any:
    """From the order of a ``MemoryState`` to that of a ``PoolState``, hidden, cell and recent."""
    pool, free, read, reading = three(t[0]), three(t[1]), three(t[4]), four(t[5])
    return pool, free, read, reading, three(t[6]), three(t[7]), two(t[2]), two(t[3]), three(t[8])


def frame(config: Any, table: Any) -> None:
    """Each row of ``table`` holds the address and the shape of a tensor that ``stepper`` lists."""
    c, t = Config(*config), table
    lag_scores, heads, head_bias, taps = one(t[0]), two(t[1]), one(t[2]), two(t[3])
    first, first_bias, second, second_bias = two(t[4]), one(t[5]), two(t[6]), one(t[7])
    from_input, input_bias, from_read = two(t[8]), one(t[9]), two(t[10])
    from_hidden, hidden_bias, feedback = two(t[11]), one(t[12]), two(t[13])
    x, old, present = two(t[14]), state_views(t[15:]), one(t[25])
    y, new, t = two(t[26]), state_views(t[27:]), t[37:]
    work = as_lanes(four(t[0])), as_lanes(three(t[1])), two(t[2]), three(t[3]), two(t[4])
    state, raw, gates = as_lanes(three(t[5])), two(t[6]), two(t[7])
    joined, inner, writers = one(t[8]), one(t[9]), len(raw)
    copy(flat(flat(new[2])), flat(flat(old[2])))
    for pool in range(len(old[0])):
        for w in range(writers):
            r = pool * writers + w
            hidden, cell, recent = old[6][r], old[7][r], old[8][r]
            if not present[r]:
                copy(new[6][r], hidden)
                copy(new[7][r], cell)
                copy(flat(new[8][r]), flat(recent))
                continue
            latest = new[8][r, len(recent) - 1]
            copy(flat(new[8][r]), flat(recent[1:]))
            affine(latest, head_bias, heads, x[r])
            convolve(raw[w], taps, recent, latest)
            if len(hidden):
                mixed, recurrent = gates[0][: len(from_input)], gates[1][: len(from_input)]
                affine(mixed, input_bias, from_input, x[r])
                affine(mixed, mixed, from_read, old[2][pool, w])
                affine(recurrent, mixed if len(cell) else hidden_bias, from_hidden, hidden)
                if len(cell):
                    lstm(recurrent, cell, gates[2], new[6][r], new[7][r])
                else:
                    gru(mixed, recurrent, hidden, gates[2], new[6][r])
                affine(raw[w], raw[w], feedback, new[6][r])
        exchange(c, state, old, pool, True)
        prepare(c, state)
        flags = present[pool * writers : (pool + 1) * writers]
        access(c, work, lag_scores, state, state, raw, flags, new[2][pool])
        exchange(c, state, new, pool, False)
        for w in range(writers):
            r, read = pool * writers + w, new[2][pool, w]
            if not present[r]:
                copy(y[r], y[r][:0])
                continue
            copy(joined, read)
            copy(joined[len(read) :], new[6][r] if len(new[6][r]) else x[r])
            affine(inner, first_bias, first, joined)
            for start in range(0, len(inner), LANES):
                z = load(inner, start)
                store(inner, start, where(z < 0, exp_negative(where(z < 0, z, 0)) - 1, z))
            affine(y[r], second_bias, second, inner)
