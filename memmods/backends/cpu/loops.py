"""The two kernels: a run over time, and its gradient. The reference is ``ops/recurrence.py``.

Each takes the pools from ``start`` to ``stop``, a few at a time through all steps so that they stay
in the cache. The other arguments are tuples of tensors, which ``autograd`` describes. Without a
controller the hidden state has width 0, and the interface vectors are given whole. ``launch``
compiles a copy of each kernel for each kind of rule, with ``prepare``, ``access`` and
``access_backward`` replaced by that rule's.
"""

from typing import Any

from memmods.backends.cpu.access import access, prepare
from memmods.backends.cpu.access_backward import access_backward
from memmods.backends.cpu.cells import gru, gru_backward, lstm, lstm_backward
from memmods.backends.cpu.config import Config
from memmods.backends.cpu.simd.lanes import outlined
from memmods.backends.cpu.simd.matrix import add_product, pack
from memmods.backends.cpu.simd.rows import add_to, copy
from memmods.backends.cpu.simd.views import View, as_lanes, flat, views
from memmods.backends.cpu.state import copy_parts, exchange


@outlined
def _copy(target: View, source: View) -> None:
    copy(flat(target), flat(source))


@outlined
def _add(target: View, source: View) -> None:
    add_to(flat(target), flat(source))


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


@outlined
def _any(flags: View) -> bool:
    for r in range(len(flags)):  # noqa: SIM110, as Numba has no `any`
        if flags[r]:
            return True
    return False


@outlined
def _restarted(spare: View, rows: View, initial: View, reset: View) -> View:
    """``rows`` with the flagged ones from ``initial``, in ``spare`` unless there are none."""
    if not _any(reset):
        return rows
    for r in range(len(reset)):
        copy(spare[r], initial[r] if reset[r] else rows[r])
    return spare[: len(reset)]


@outlined
def _clear_rows(rows: View, flags: View) -> None:
    for r in range(len(flags)):
        if flags[r]:
            copy(rows[r], rows[r][:0])


def forward(
    config: Any,
    start: int,
    stop: int,
    scratch: Any,
    inputs: Any,
    history: Any,
    initial: Any,
    old: Any,
    new: Any,
) -> None:
    """Fill ``history`` and the last carry, ``new``, from the first carry, ``old``."""
    c, spare, given_inputs = Config(*config), views(scratch), views(inputs)
    x, given, present, reset, reset_pool = given_inputs[:5]
    read_weight, hidden_weight, hidden_bias, head_weight, rule_weights = given_inputs[5:]
    reads, hiddens, cells, states, kept, interfaces = views(history)
    work = as_lanes(spare[0]), as_lanes(spare[1]), spare[2], spare[3], spare[4]
    spare_states, restarted, spare_reads, spare_cells, spare_gates = spare[5:10]
    from_read, from_hidden, to_heads = as_lanes(spare[10]), as_lanes(spare[11]), as_lanes(spare[12])
    fresh, first, last = views(initial), views(old), views(new)
    writers, steps, keep = len(first[2][0]), len(x), len(states) > 0
    controlled, is_lstm = len(hidden_weight) > 0, len(hidden_bias[0]) == 0
    pack(from_read, read_weight, True)
    pack(from_hidden, hidden_weight, True)
    pack(to_heads, head_weight, True)
    for top in range(start, stop, len(spare_states)):
        end = min(top + len(spare_states), stop)
        own = slice(top * writers, end * writers)
        gates = spare_gates[0][: (end - top) * writers]
        recurrent = gates if is_lstm else spare_gates[1][: len(gates)]
        state = as_lanes(states[0][top:end] if keep else spare_states)
        for pool in range(top, end):
            exchange(c, state[pool - top], first, pool, True)
            prepare(c, state[pool - top])
        _copy(reads[0][own], flat(first[2])[own])
        _copy(hiddens[0][own], first[6][own])
        _copy(cells[0][own], first[7][own])
        for t in range(steps):
            now, then = (t, t + 1) if keep else (0, 0)
            flags, resets, raw = present[t][own], reset[t][own], given[min(t, len(given) - 1)]
            raw = raw[own] if len(raw) > 1 else raw
            read = _restarted(spare_reads, reads[t][own], flat(fresh[2])[own], resets)
            if controlled:
                hidden = _restarted(spare_cells[0], hiddens[t][own], fresh[6][own], resets)
                cell, next_hidden = cells[now][own], hiddens[t + 1][own]
                if is_lstm:
                    cell = _restarted(spare_cells[1], cell, fresh[7][own], resets)
                add_product(gates, x[t][own], read, from_read)
                add_product(recurrent, gates if is_lstm else hidden_bias, hidden, from_hidden)
                _cells(
                    gates,
                    recurrent,
                    flags,
                    kept[now][own],
                    hidden,
                    cell,
                    next_hidden,
                    cells[then][own],
                )
                add_product(interfaces[now][own], raw, next_hidden, to_heads)
                raw = interfaces[now][own]
            _copy(reads[t + 1][own], read)
            next_state = as_lanes(states[then][top:end]) if keep else state
            for j in range(end - top):
                part, before = slice(j * writers, (j + 1) * writers), state[j]
                if _any(resets[part]):
                    before = as_lanes(restarted)
                    exchange(c, before, fresh, top + j, True)
                    prepare(c, before)
                    copy_parts(c, before, state[j], reset_pool[t, top + j], resets[part], False)
                read = reads[t + 1][own][part]
                access(
                    c, work, rule_weights[0], before, next_state[j], raw[part], flags[part], read
                )
            state = next_state
        for pool in range(top, end):
            exchange(c, state[pool - top], last, pool, False)
        _copy(flat(last[2])[own], reads[steps][own])
        _copy(last[6][own], hiddens[steps][own])
        _copy(last[7][own], cells[len(cells) - 1][own])


def backward(
    config: Any,
    start: int,
    stop: int,
    scratch: Any,
    inputs: Any,
    history: Any,
    initial: Any,
    grads: Any,
    carry: Any,
) -> None:
    """``carry`` comes in as the gradient of the last carry, and leaves as that of the first."""
    c, spare, given_inputs = Config(*config), views(scratch), views(inputs)
    x, given, present, reset, reset_pool = given_inputs[:5]
    read_weight, hidden_weight, _, head_weight, rule_weights = given_inputs[5:]
    _, hiddens, cells, states, kept, interfaces = views(history)
    work = as_lanes(spare[0]), as_lanes(spare[1]), spare[2], spare[3], spare[4]
    d_states, restarted, spare_cells = as_lanes(spare[5]), as_lanes(spare[6]), spare[8]
    to_read, to_hidden, from_heads = as_lanes(spare[10]), as_lanes(spare[11]), as_lanes(spare[12])
    d_reads, d_queries, d_gates, d_recurrent, d_interfaces, d_rule_weights = views(grads)
    fresh, d_carry, controlled = views(initial), views(carry), len(hidden_weight) > 0
    writers = len(d_carry[2][0])
    pack(to_read, read_weight, False)
    pack(to_hidden, hidden_weight, False)
    pack(from_heads, head_weight, False)
    for top in range(start, stop, len(d_states)):
        end = min(top + len(d_states), stop)
        own = slice(top * writers, end * writers)
        d_read, d_hidden, d_cell = flat(d_carry[2])[own], d_carry[6][own], d_carry[7][own]
        for pool in range(top, end):
            exchange(c, d_states[pool - top], d_carry, pool, True)
        for t in range(len(x) - 1, -1, -1):
            _add(d_read, d_reads[t][own])
            _add(d_hidden, d_queries[t][own])
            raw, d_raw = (interfaces if controlled else given)[t][own], d_interfaces[t][own]
            flags, resets = present[t][own], reset[t][own]
            for j in range(end - top):
                pool, part = top + j, slice(j * writers, (j + 1) * writers)
                before = old = as_lanes(states[t, pool])
                if _any(resets[part]):
                    before = restarted
                    exchange(c, before, fresh, pool, True)
                    prepare(c, before)
                    copy_parts(c, before, old, reset_pool[t, pool], resets[part], False)
                access_backward(
                    c,
                    work,
                    rule_weights[0],
                    d_rule_weights[pool],
                    before,
                    as_lanes(states[t + 1, pool]),
                    raw[part],
                    flags[part],
                    d_states[j],
                    d_read[part],
                    d_raw[part],
                )
                if _any(resets[part]):
                    copy_parts(c, d_states[j], old[:0], reset_pool[t, pool], resets[part], True)
            if controlled:
                d_new, d_old, cell = d_gates[t][own], d_recurrent[t][own], cells[t][own]
                hidden = _restarted(spare_cells[0], hiddens[t][own], fresh[6][own], resets)
                if len(cell[0]):
                    cell = _restarted(spare_cells[1], cell, fresh[7][own], resets)
                add_product(d_hidden, d_hidden, d_raw, from_heads)
                _cells_backward(
                    flags,
                    kept[t][own],
                    hidden,
                    cell,
                    cells[t + 1][own],
                    d_hidden,
                    d_cell,
                    d_new,
                    d_old,
                )
                add_product(d_read, d_read, d_new, to_read)
                add_product(d_hidden, d_hidden, d_old, to_hidden)
            _clear_rows(d_read, resets)
            _clear_rows(d_hidden, resets)
            _clear_rows(d_cell, resets)
        for pool in range(top, end):
            exchange(c, d_states[pool - top], d_carry, pool, False)
