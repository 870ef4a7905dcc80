"""Small networks on nodes, on pairs of nodes, and over time."""

from collections.abc import Callable
from itertools import pairwise

import torch
from torch import Tensor, nn

from memmods.backends.linear import Linear, linear
from memmods.backends.shortcuts import LSTMState, fused_lstm, lstm_cell, prefers_fused_lstm
from memmods.graph.edges import at_receivers, at_senders


def mlp(*sizes: int, activation: Callable[[], nn.Module]) -> nn.Sequential:
    """Linear layers through ``sizes``, with an activation between each two."""
    layers: list[nn.Module] = []
    for before, after in pairwise(sizes):
        layers += [Linear(before, after), activation()]
    return nn.Sequential(*layers[:-1])


def residual_branch(size: int) -> nn.Module:
    """Layer norm and a two-layer MLP, whose output is added to its input."""
    return nn.Sequential(nn.LayerNorm(size), mlp(size, 2 * size, size, activation=nn.SiLU))


class PairLinear(Linear):
    """A linear layer over ``[sender, receiver, edge]`` that never builds that concatenation.

    The two node blocks of the weight are applied once per node, not once per edge.
    """

    def __init__(self, node_size: int, edge_size: int, output_size: int) -> None:
        super().__init__(2 * node_size + edge_size, output_size)
        self.blocks = [node_size, node_size, edge_size]

    def ends(self, nodes: Tensor) -> tuple[Tensor, Tensor]:
        """What each node adds to an edge as its sender, and as its receiver."""
        sender, receiver, _ = self.weight.split(self.blocks, dim=1)
        return linear(nodes, sender), linear(nodes, receiver, self.bias)

    def forward(
        self, nodes: Tensor, edges: Tensor | None = None, senders: Tensor | None = None
    ) -> Tensor:
        sent, received = self.ends(nodes)
        pairs = at_senders(sent, senders) + at_receivers(received)
        if edges is None:
            return pairs
        return pairs.add_(linear(edges, self.weight[:, 2 * self.blocks[0] :]))


class VectorHead(nn.Module):
    """Predicts vectors as multiples of given axes, plus a free part if ``free``.

    Shapes:
        - x: ``(..., input_size)``; axes: ``(..., axes, dimension)``
        - output: ``(..., vectors, dimension)``
    """

    def __init__(
        self, input_size: int, vectors: int, axes: int, dimensions: int, free: bool
    ) -> None:
        super().__init__()
        self.vectors, self.axes = vectors, axes
        self.free = dimensions if free else 0
        self.linear = Linear(input_size, vectors * (axes + self.free))
        nn.init.normal_(self.linear.weight, std=0.02 * input_size**-0.5)
        nn.init.zeros_(self.linear.bias)

    def forward(self, x: Tensor, axes: Tensor) -> Tensor:
        out = self.linear(x).unflatten(-1, (self.vectors, -1))
        amounts, free = out.split([self.axes, self.free], -1)
        # A batch of one-row products is slower than multiplying and summing.
        vectors = amounts @ axes if self.vectors > 1 else (amounts.mT * axes).sum(-2, keepdim=True)
        return vectors + free if self.free else vectors


class EntityLSTM(nn.Module):
    """An LSTM per entity, called as the memory layers are: absent entities keep their state.

    No state crosses a ``reset``, which marks the first frame of a new sequence in either direction.

    Shapes:
        - x: ``(batch, time, entity, input_size)``; mask: ``(batch, time, entity)``
        - output: ``(batch, time, entity, hidden_size)``
    """

    def __init__(self, input_size: int, hidden_size: int, reverse: bool = False) -> None:
        super().__init__()
        self.lstm, self.reverse = nn.LSTM(input_size, hidden_size), reverse

    def forward(
        self,
        x: Tensor,
        state: LSTMState | None = None,
        mask: Tensor | None = None,
        reset: Tensor | None = None,
    ) -> tuple[Tensor, LSTMState]:
        batch, _, entities, _ = x.shape
        if state is None:
            zeros = x.new_zeros(batch * entities, self.lstm.hidden_size)
            state = zeros, zeros
        if mask is None and reset is None and prefers_fused_lstm(x):
            return fused_lstm(self.lstm, x, state, self.reverse)
        frames, outputs = x.unbind(1), {}
        for t in range(len(frames))[:: -1 if self.reverse else 1]:
            if reset is not None and not self.reverse:
                state = _cleared(state, reset[:, t])
            new = lstm_cell(self.lstm, frames[t].flatten(0, 1), state)
            if mask is not None:
                present = mask[:, t].reshape(-1, 1)
                new = torch.where(present, new[0], state[0]), torch.where(present, new[1], state[1])
            state = new
            outputs[t] = state[0].unflatten(0, (len(x), x.shape[2]))
            if reset is not None and self.reverse:
                state = _cleared(state, reset[:, t])
        y = torch.stack([outputs[t] for t in range(len(frames))], 1)
        return y if mask is None else y * mask.unsqueeze(-1), state


def _cleared(state: LSTMState, reset: Tensor) -> LSTMState:
    hidden, cell = (part.masked_fill(reset.reshape(-1, 1), 0) for part in state)
    return hidden, cell
