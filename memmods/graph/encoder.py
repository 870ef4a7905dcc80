"""The graph network that embeds every edge of every frame."""

from collections.abc import Callable

from torch import Tensor, nn

from memmods.backends.linear import Linear
from memmods.graph.blocks import PairLinear
from memmods.graph.edges import edge_mask, incoming_mean


class Tail(nn.Sequential):
    """The layers that follow the first of a stage. They are told which rows are present."""

    def forward(self, x: Tensor, present: Tensor | None = None) -> Tensor:
        return super().forward(x)


class EdgeEncoder(nn.Module):
    """Eq 4 to 7: nodes to edges to nodes to edges, with a skip between the two edge stages.

    Each of the four stages is a linear layer followed by a new ``tail(size)``.

    Shapes:
        - nodes: ``(batch, time, entity, node_size)``
        - edges: ``(batch, time, receiver, other, edge_size)``, or ``None`` if ``edge_size`` is 0
        - mask: ``(batch, time, entity)``, or ``None``
        - output: ``(batch, time, receiver, other, size)``
    """

    def __init__(
        self, node_size: int, edge_size: int, size: int, tail: Callable[[int], Tail]
    ) -> None:
        super().__init__()
        self.node1, self.node1_tail = Linear(node_size, size), tail(size)
        self.edge1, self.edge1_tail = PairLinear(size, edge_size, size), tail(size)
        self.node2, self.node2_tail = Linear(size, size), tail(size)
        self.edge2, self.edge2_tail = PairLinear(size, size, size), tail(size)

    def forward(
        self,
        nodes: Tensor,
        edges: Tensor | None,
        mask: Tensor | None,
        senders: Tensor | None = None,
    ) -> Tensor:
        present = edge_mask(mask, senders)
        nodes = self.node1_tail(self.node1(nodes), mask)
        edges = self.edge1_tail(self.edge1(nodes, edges, senders), present)
        nodes = self.node2_tail(self.node2(incoming_mean(edges, present)), mask)
        return self.edge2_tail(self.edge2(nodes, edges, senders), present)
