"""Faster ways to run two parts of the models, each with the test of when it is faster."""

from collections.abc import Callable

import torch
from einops import rearrange
from torch import Tensor, nn

from memmods.backends.modes import readable, unmodified

FEW_ROWS = 512
"""On a CPU, ``nn.LSTM`` beats a loop over cells only below about this many rows."""

LSTMState = tuple[Tensor, Tensor]


def lstm_cell(lstm: nn.LSTM, x: Tensor, state: LSTMState) -> LSTMState:
    """One step with the weights of a one-layer ``lstm``."""
    if unmodified(lstm, nn.LSTM):
        return torch.lstm_cell(x, state, *lstm.all_weights[0])
    return _call_lstm(lstm, x[None], state)[1]


def prefers_fused_lstm(x: Tensor) -> bool:
    """Whether :func:`fused_lstm` beats a loop over ``x``, (batch, time, entity, feature)."""
    rows = x.shape[0] * x.shape[2]
    faster = not x.is_cpu or (rows < FEW_ROWS and not torch.is_autocast_enabled("cpu"))
    return faster and rows > 0 and not torch.compiler.is_compiling()


def fused_lstm(
    lstm: nn.LSTM, x: Tensor, state: LSTMState, reverse: bool
) -> tuple[Tensor, LSTMState]:
    """Run ``lstm`` over every entity of ``x`` in one call."""
    rows = rearrange(x, "batch time entity feature -> time (batch entity) feature")
    y, state = _call_lstm(lstm, rows.flip(0) if reverse else rows, state)
    y = (y.flip(0) if reverse else y).unflatten(1, (len(x), -1)).transpose(0, 1)
    return y, state


def _call_lstm(lstm: nn.LSTM, x: Tensor, state: LSTMState) -> tuple[Tensor, LSTMState]:
    # cuDNN has no backward pass in evaluation mode. Without dropout, the modes give one result.
    training = lstm.training
    lstm.training = training or torch.is_grad_enabled()
    try:
        y, (hidden, cell) = lstm(x, (state[0][None], state[1][None]))
    finally:
        lstm.training = training
    return y, (hidden[0], cell[0])


def prefers_sparse_messages(nodes: Tensor) -> bool:
    """Finding the non-zero weights would stall a GPU, and hide gradients from the other edges."""
    return not torch.is_grad_enabled() and nodes.is_cpu and readable(nodes)


def sparse_messages(
    ends: tuple[Tensor, Tensor],
    message: Callable[[Tensor], Tensor],
    weight: Tensor,
    senders: Tensor,
) -> Tensor:
    """Each receiver's weighted sum of ``message(sent + received)``, skipping weights of zero.

    Shapes:
        ends: what each node adds as a sender and as a receiver, both (batch, time, entity, size)
        weight: (batch, time, receiver, other)
        senders: (receiver, other)
    """
    (sent, received), weight = (end.flatten(0, 2) for end in ends), weight.flatten(0, 2)
    receiver, other = weight.nonzero(as_tuple=True)
    local = receiver % len(senders)
    sender = receiver - local + senders[local, other]
    messages = message(sent.index_select(0, sender).add_(received.index_select(0, receiver)))
    messages.mul_(weight[receiver, other, None])
    return torch.zeros_like(sent).index_add_(0, receiver, messages).view_as(ends[0])
