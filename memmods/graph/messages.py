"""Messages whose function depends on the type of the relation."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor, nn

from memmods.graph.blocks import PairLinear
from memmods.graph.edges import sender_index
from memmods.ops.linear import Linear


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
        # Finding the non-zero weights would stall a GPU, and hide gradients from the others.
        sparse = not torch.is_grad_enabled() and nodes.is_cpu and not torch.compiler.is_compiling()
        send = self._sparse if sparse else self._dense
        typed: Iterable[Any] = zip(self.first, self.second, weights.unbind(-1)[1:], strict=True)
        first, *rest = (send(nodes, *layers_and_weight) for layers_and_weight in typed)
        return sum(rest, first)

    def _dense(self, nodes: Tensor, first: PairLinear, second: Linear, weight: Tensor) -> Tensor:
        messages = self.activation(second(self.activation(first(nodes))))
        return _weighted_sum(weight.to(messages.dtype), messages)

    def _sparse(self, nodes: Tensor, first: PairLinear, second: Linear, weight: Tensor) -> Tensor:
        entities = nodes.shape[2]
        weight = weight.flatten(0, 2)
        receiver, other = weight.nonzero(as_tuple=True)
        local = receiver % entities
        sender = receiver - local + sender_index(entities, nodes.device)[local, other]
        sent, received = first.ends(nodes.flatten(0, 2))
        pairs = sent.index_select(0, sender).add_(received.index_select(0, receiver))
        messages = self.activation(second(self.activation(pairs)))
        messages.mul_(weight[receiver, other, None])
        total = torch.zeros_like(sent).index_add_(0, receiver, messages)
        return total.unflatten(0, nodes.shape[:3])


def _weighted_sum(weight: Tensor, messages: Tensor) -> Tensor:
    return (weight.unsqueeze(-2) @ messages).squeeze(-2)
