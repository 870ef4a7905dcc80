"""The graph network that embeds every edge of every frame."""

from collections.abc import Callable

from torch import Tensor, nn

from memmods.backends.linear import Linear
from memmods.graph.blocks import PairLinear
from memmods.graph.edges import incoming_mean


class EdgeEncoder(nn.Module):
    """Eq 4 to 7: nodes to edges to nodes to edges, with a skip between the two edge stages.

    Each of the four stages is a linear layer followed by a new ``tail(size)``.

    Shapes:
        - nodes: ``(batch, time, entity, node_size)``
        - edges: ``(batch, time, receiver, other, edge_size)``, or ``None`` if ``edge_size`` is 0
        - output: ``(batch, time, receiver, other, size)``
    """

    def __init__(
        self, node_size: int, edge_size: int, size: int, tail: Callable[[int], nn.Module]
    ) -> None:
        super().__init__()
        self.node1, self.node1_tail = Linear(node_size, size), tail(size)
        self.edge1, self.edge1_tail = PairLinear(size, edge_size, size), tail(size)
        self.node2, self.node2_tail = Linear(size, size), tail(size)
        self.edge2, self.edge2_tail = PairLinear(size, size, size), tail(size)

    def forward(self, nodes: Tensor, edges: Tensor | None, present: Tensor | None) -> Tensor:
        nodes = self.node1_tail(self.node1(nodes))
        edges = self.edge1_tail(self.edge1(nodes, edges))
        nodes = self.node2_tail(self.node2(incoming_mean(edges, present)))
        return self.edge2_tail(self.edge2(nodes, edges))
