"""The LSTM and GRU controllers (Eq 10 and 20), once their input has been projected."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import linear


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
    weights: CellWeights, projected: Tensor, read: Tensor, hidden: Tensor, cell: Tensor
) -> tuple[Tensor, Tensor]:
    """The next hidden and cell states. A GRU passes ``cell`` through.

    Shapes:
        projected: (rows, gates * hidden_size)
        read: (rows, read_size)
        hidden, cell: (rows, hidden_size)
    """
    gates = linear(read, weights.read, projected)
    if weights.bias is None:
        enter, forget, candidate, leave = linear(hidden, weights.hidden, gates).chunk(4, 1)
        cell = torch.addcmul(forget.sigmoid() * cell, enter.sigmoid(), candidate.tanh())
        return leave.sigmoid() * cell.tanh(), cell
    sizes = [2 * hidden.shape[1], hidden.shape[1]]
    gates, candidate = gates.split_with_sizes(sizes, 1)
    old_gates, old = linear(hidden, weights.hidden, weights.bias).split_with_sizes(sizes, 1)
    recall, keep = (gates + old_gates).sigmoid().chunk(2, 1)
    candidate = torch.addcmul(candidate, recall, old).tanh()
    return torch.addcmul(candidate, keep, hidden - candidate), cell
