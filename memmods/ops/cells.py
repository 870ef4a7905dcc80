"""The LSTM and GRU controllers (Eq 10 and 20), once their input has been projected."""

from typing import NamedTuple

import torch
from torch import Tensor


class CellWeights(NamedTuple):
    """The weights that a cell needs inside the time loop, in the gate order of ``torch.nn``.

    Shapes:
        read: (gates * hidden_size, read_size)
        hidden: (gates * hidden_size, hidden_size)
        bias: (3 * hidden_size,) for a GRU. None for an LSTM, whose bias is in the projection.
    """

    read: Tensor
    hidden: Tensor
    bias: Tensor | None


def cell_step(
    from_input: Tensor, from_hidden: Tensor, hidden: Tensor, cell: Tensor
) -> tuple[Tensor, Tensor]:
    """The next hidden and cell states. Without a cell state it is a GRU, and with one an LSTM.

    Shapes:
        from_input, from_hidden: (rows, gates * hidden_size), the first including the last read
        hidden: (rows, hidden_size)
        cell: (rows, hidden_size or 0)
    """
    if cell.shape[1]:
        enter, forget, candidate, leave = (from_input + from_hidden).chunk(4, 1)
        cell = torch.addcmul(forget.sigmoid() * cell, enter.sigmoid(), candidate.tanh())
        return leave.sigmoid() * cell.tanh(), cell
    sizes = [2 * hidden.shape[1], hidden.shape[1]]
    gates, candidate = from_input.split_with_sizes(sizes, 1)
    old_gates, old = from_hidden.split_with_sizes(sizes, 1)
    recall, keep = (gates + old_gates).sigmoid().chunk(2, 1)
    candidate = torch.addcmul(candidate, recall, old).tanh()
    return torch.addcmul(candidate, keep, hidden - candidate), cell
