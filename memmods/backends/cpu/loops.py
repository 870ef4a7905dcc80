"""The two kernels: a run over time, and its gradient. The reference is ``ops/recurrence.py``.

Each takes the pools from ``start`` to ``stop``, a few at a time through all steps so that they stay
in the cache. The other arguments are tuples of tensors, which ``autograd`` describes. Without a
controller the hidden state has width 0, and the interface vectors are given.
"""

from typing import Any

from memmods.backends.cpu.access import access
from memmods.backends.cpu.access_backward import access_backward
from memmods.backends.cpu.cells import gru, gru_backward, lstm, lstm_backward
from memmods.backends.cpu.config import Config
from memmods.backends.cpu.simd import LANES
from memmods.backends.cpu.simd.lanes import outlined
from memmods.backends.cpu.simd.matrix import add_product, pack
from memmods.backends.cpu.simd.rows import copy
from memmods.backends.cpu.simd.views import View, as_lanes, flat, load, store, views
from memmods.backends.cpu.state import exchange
from memmods.ops.pool import PoolState


@outlined
def _copy(target: View, source: View) -> None:
    copy(flat(target), flat(source))


@outlined
def _add(target: View, source: View) -> None:
    target, source = flat(target), flat(source)
    for start in range(0, len(target), LANES):
        store(target, start, load(target, start) + load(source, start))


@outlined
def _cells(
    gates: View,
    recurrent: View,
    present: View,
    kept: View,
    hidden: View,
    cell: View,
    next_hidden: View,
    next_cell: View,
) -> None:
    for r in range(len(present)):
        if not present[r]:
            copy(next_hidden[r], hidden[r])
            copy(next_cell[r], cell[r])
        elif len(cell[r]):
            lstm(gates[r], cell[r], kept[r], next_hidden[r], next_cell[r])
        else:
            gru(gates[r], recurrent[r], hidden[r], kept[r], next_hidden[r])


@outlined
def _cells_backward(
    present: View,
    kept: View,
    hidden: View,
    cell: View,
    next_cell: View,
    d_hidden: View,
    d_cell: View,
    d_gates: View,
    d_recurrent: View,
) -> None:
    for r in range(len(present)):
        if not present[r]:
            copy(d_gates[r], d_gates[r][:0])
            copy(d_recurrent[r], d_gates[r][:0])
        elif len(cell[r]):
            lstm_backward(kept[r], cell[r], next_cell[r], d_hidden[r], d_cell[r], d_gates[r])
        else:
            gru_backward(kept[r], hidden[r], d_hidden[r], d_gates[r], d_recurrent[r])


def forward(
    config: Any, start: int, stop: int, scratch: Any, inputs: Any, history: Any, old: Any, new: Any
) -> None:
    """Fill ``history`` and the last carry, ``new``, from the first carry, ``old``."""
    c = Config(*config)
    x, present, read_weight, hidden_weight, hidden_bias, head_weight, head_bias = views(inputs)
    reads, hiddens, cells, states, kept, interface = views(history)
    tables, rows, vectors, spare_states, work, from_read, from_hidden, to_heads = views(scratch)
    first, last = views(old), views(new)
    writers, steps, keep = len(first[2][0]), len(x), len(states) > 0
    controlled, is_lstm = len(hidden_weight) > 0, len(hidden_bias[0]) == 0
    for panels, weight in (
        (from_read, read_weight),
        (from_hidden, hidden_weight),
        (to_heads, head_weight),
    ):
        pack(as_lanes(panels), weight, True)
    for top in range(start, stop, len(spare_states)):
        end = min(top + len(spare_states), stop)
        own = slice(top * writers, end * writers)
        gates = work[0][: (end - top) * writers]
        recurrent = gates if is_lstm else work[1][: len(gates)]
        state = as_lanes(states[0][top:end] if keep else spare_states)
        for pool in range(top, end):
            exchange(c, state[pool - top], PoolState(*first[:5]), pool, True)
        _copy(reads[0][own], flat(first[2])[own])
        _copy(hiddens[0][own], first[5][own])
        _copy(cells[0][own], first[6][own])
        for t in range(steps):
            now, then = (t, t + 1) if keep else (0, 0)
            hidden, next_hidden = hiddens[t][own], hiddens[t + 1][own]
            raw = interface[now][own] if controlled else x[t][own]
            if controlled:
                add_product(gates, x[t][own], reads[t][own], as_lanes(from_read))
                add_product(
                    recurrent, gates if is_lstm else hidden_bias, hidden, as_lanes(from_hidden)
                )
                cell, next_cell = cells[now][own], cells[then][own]
                _cells(
                    gates,
                    recurrent,
                    present[t][own],
                    kept[now][own],
                    hidden,
                    cell,
                    next_hidden,
                    next_cell,
                )
                add_product(raw, head_bias, next_hidden, as_lanes(to_heads))
            _copy(reads[t + 1][own], reads[t][own])
            next_state = as_lanes(states[then][top:end]) if keep else state
            for j in range(end - top):
                part = slice(j * writers, (j + 1) * writers)
                flags, read = present[t][own][part], reads[t + 1][own][part]
                access(
                    c,
                    as_lanes(tables),
                    as_lanes(rows),
                    vectors[0],
                    state[j],
                    next_state[j],
                    raw[part],
                    flags,
                    read,
                )
            state = next_state
        for pool in range(top, end):
            exchange(c, state[pool - top], PoolState(*last[:5]), pool, False)
        _copy(flat(last[2])[own], reads[steps][own])
        _copy(last[5][own], hiddens[steps][own])
        _copy(last[6][own], cells[len(cells) - 1][own])


def backward(
    config: Any,
    start: int,
    stop: int,
    scratch: Any,
    inputs: Any,
    history: Any,
    grads: Any,
    carry: Any,
) -> None:
    """``carry`` comes in as the gradient of the last carry, and leaves as that of the first."""
    c = Config(*config)
    x, present, read_weight, hidden_weight, _, head_weight, _ = views(inputs)
    _, hiddens, cells, states, kept, interface = views(history)
    tables, rows, vectors, spare_states, _, to_read, to_hidden, from_heads = views(scratch)
    d_reads, d_queries, d_gates, d_recurrent, d_interface = views(grads)
    d_carry = views(carry)
    d_states, writers, controlled = (
        as_lanes(spare_states),
        len(d_carry[2][0]),
        len(hidden_weight) > 0,
    )
    for panels, weight in (
        (to_read, read_weight),
        (to_hidden, hidden_weight),
        (from_heads, head_weight),
    ):
        pack(as_lanes(panels), weight, False)
    for top in range(start, stop, len(d_states)):
        end = min(top + len(d_states), stop)
        own = slice(top * writers, end * writers)
        d_read, d_hidden, d_cell = flat(d_carry[2])[own], d_carry[5][own], d_carry[6][own]
        for pool in range(top, end):
            exchange(c, d_states[pool - top], PoolState(*d_carry[:5]), pool, True)
        for t in range(len(x) - 1, -1, -1):
            _add(d_read, d_reads[t][own])
            _add(d_hidden, d_queries[t][own])
            raw, d_raw = interface[t][own] if controlled else x[t][own], d_interface[t][own]
            for j in range(end - top):
                part = slice(j * writers, (j + 1) * writers)
                old, new = as_lanes(states[t, top + j]), as_lanes(states[t + 1, top + j])
                access_backward(
                    c,
                    as_lanes(tables),
                    as_lanes(rows),
                    vectors,
                    old,
                    new,
                    raw[part],
                    present[t][own][part],
                    d_states[j],
                    d_read[part],
                    d_raw[part],
                )
            if controlled:
                d_new, d_old = d_gates[t][own], d_recurrent[t][own]
                add_product(d_hidden, d_hidden, d_raw, as_lanes(from_heads))
                _cells_backward(
                    present[t][own],
                    kept[t][own],
                    hiddens[t][own],
                    cells[t][own],
                    cells[t + 1][own],
                    d_hidden,
                    d_cell,
                    d_new,
                    d_old,
                )
                add_product(d_read, d_read, d_new, as_lanes(to_read))
                add_product(d_hidden, d_hidden, d_old, as_lanes(to_hidden))
        for pool in range(top, end):
            exchange(c, d_states[pool - top], PoolState(*d_carry[:5]), pool, False)
