"""The gates of an LSTM or a GRU, for one row. The reference is ``ops/cells.py``.

A forward function leaves in ``kept`` the four vectors that its backward needs. A backward function
turns ``d_hidden`` and ``d_cell`` from the gradient of the next state into that of the last, less
the part that passes through the gates' matrix products.
"""

from memmods.backends.cpu.simd import LANES
from memmods.backends.cpu.simd.functions import sigmoid, tanh
from memmods.backends.cpu.simd.lanes import fma, inlined, lane_numbers, splat, where
from memmods.backends.cpu.simd.views import View, load, store


@inlined
def _parts(row: View, size: int) -> tuple[View, View, View, View]:
    return row[:size], row[size : 2 * size], row[2 * size : 3 * size], row[3 * size :]


@inlined
def lstm(gates: View, cell: View, kept: View, next_hidden: View, next_cell: View) -> None:
    size = len(cell)
    for start in range(0, len(gates), LANES):  # tanh(x) = 2 sigmoid(2 x) - 1
        place = lane_numbers() + (start - 2 * size)
        scale = where(place < 0, 1, where(place < size, 2, 1))
        store(kept, start, fma(scale, sigmoid(scale * load(gates, start)), 1 - scale))
    enter, forget, candidate, leave = _parts(kept, size)
    for j in range(0, size, LANES):
        value = fma(load(forget, j), load(cell, j), load(enter, j) * load(candidate, j))
        store(next_cell, j, value)
        store(next_hidden, j, load(leave, j) * tanh(value))


@inlined
def lstm_backward(
    kept: View, cell: View, next_cell: View, d_hidden: View, d_cell: View, d_gates: View
) -> None:
    gate, d_gate = _parts(kept, len(cell)), _parts(d_gates, len(cell))
    for j in range(0, len(cell), LANES):
        enter, forget = load(gate[0], j), load(gate[1], j)
        candidate, leave = load(gate[2], j), load(gate[3], j)
        squashed, d_out = tanh(load(next_cell, j)), load(d_hidden, j)
        d_next = fma(d_out * leave, 1 - squashed * squashed, load(d_cell, j))
        store(d_gate[0], j, d_next * candidate * enter * (1 - enter))
        store(d_gate[1], j, d_next * load(cell, j) * forget * (1 - forget))
        store(d_gate[2], j, d_next * enter * (1 - candidate * candidate))
        store(d_gate[3], j, d_out * squashed * leave * (1 - leave))
        store(d_cell, j, d_next * forget)
        store(d_hidden, j, splat(0))


@inlined
def gru(gates: View, recurrent: View, hidden: View, kept: View, next_hidden: View) -> None:
    size = len(hidden)
    for j in range(0, 2 * size, LANES):
        store(kept[: 2 * size], j, sigmoid(load(gates, j) + load(recurrent, j)))
    recall, keep, candidates, olds = _parts(kept, size)
    for j in range(0, size, LANES):
        old = load(recurrent, 2 * size + j)
        candidate = tanh(fma(load(recall, j), old, load(gates, 2 * size + j)))
        store(candidates, j, candidate)
        store(olds, j, old)
        store(next_hidden, j, fma(load(keep, j), load(hidden, j) - candidate, candidate))


@inlined
def gru_backward(
    kept: View, hidden: View, d_hidden: View, d_gates: View, d_recurrent: View
) -> None:
    size = len(hidden)
    gate, d_new, d_old = _parts(kept, size), _parts(d_gates, size), _parts(d_recurrent, size)
    for j in range(0, size, LANES):
        recall, keep, candidate = load(gate[0], j), load(gate[1], j), load(gate[2], j)
        d_out = load(d_hidden, j)
        d_candidate = d_out * (1 - keep) * (1 - candidate * candidate)
        d_recall = d_candidate * load(gate[3], j) * recall * (1 - recall)
        d_keep = d_out * (load(hidden, j) - candidate) * keep * (1 - keep)
        store(d_new[0], j, d_recall)
        store(d_old[0], j, d_recall)
        store(d_new[1], j, d_keep)
        store(d_old[1], j, d_keep)
        store(d_new[2], j, d_candidate)
        store(d_old[2], j, d_candidate * recall)
        store(d_hidden, j, d_out * keep)
