"""Messages whose function depends on the type of the relation."""

from collections.abc import Callable, Iterable
from typing import Any

from torch import Tensor, nn

from memmods.backends.linear import Linear
from memmods.backends.modes import unmodified
from memmods.backends.shortcuts import prefers_sparse_messages, sparse_messages
from memmods.graph.blocks import PairLinear
from memmods.graph.edges import sender_index


class TypedMessages(nn.Module):
    """Eq 18 and 19: each receiver's sum of messages, one two-layer network per type but 0.

    Shapes:
        - nodes: ``(batch, time, entity, node_size)``
        - weights: ``(batch, time, receiver, other, edge_types)``, zero on absent edges
        - output: ``(batch, time, entity, size)``
    """

    def __init__(
        self, node_size: int, size: int, edge_types: int, activation: Callable[[Tensor], Tensor]
    ) -> None:
        super().__init__()
        self.first = nn.ModuleList(PairLinear(node_size, 0, size) for _ in range(1, edge_types))
        self.second = nn.ModuleList(Linear(size, size) for _ in range(1, edge_types))
        self.activation = activation

    def forward(self, nodes: Tensor, weights: Tensor) -> Tensor:
        typed: Iterable[Any] = zip(self.first, self.second, weights.unbind(-1)[1:], strict=True)
        first, *rest = (self._send(nodes, *layers_and_weight) for layers_and_weight in typed)
        return sum(rest, first)

    def _send(self, nodes: Tensor, first: PairLinear, second: Linear, weight: Tensor) -> Tensor:
        def message(pairs: Tensor) -> Tensor:
            return self.activation(second(self.activation(pairs)))

        plain = unmodified(first, PairLinear) and unmodified(second, Linear)
        if plain and prefers_sparse_messages(nodes):
            senders = sender_index(nodes.shape[2], nodes.device)
            return sparse_messages(first.ends(nodes), message, weight, senders)
        messages = message(first(nodes))
        return (weight.to(messages.dtype).unsqueeze(-2) @ messages).squeeze(-2)
