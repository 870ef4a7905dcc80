"""Small networks on nodes and on pairs of nodes."""

from collections.abc import Callable
from itertools import pairwise

from torch import Tensor, nn

from memmods.graph.edges import at_receivers, at_senders
from memmods.ops.linear import Linear, linear


def mlp(*sizes: int, activation: Callable[[], nn.Module]) -> nn.Sequential:
    """Linear layers through ``sizes``, with an activation between each two."""
    layers: list[nn.Module] = []
    for before, after in pairwise(sizes):
        layers += [Linear(before, after), activation()]
    return nn.Sequential(*layers[:-1])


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

    def forward(self, nodes: Tensor, edges: Tensor | None = None) -> Tensor:
        sent, received = self.ends(nodes)
        pairs = at_senders(sent) + at_receivers(received)
        if edges is None:
            return pairs
        return pairs.add_(linear(edges, self.weight[:, 2 * self.blocks[0] :]))


class FlatBatchNorm(nn.BatchNorm1d):
    """Batch norm over every axis but the last."""

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input.flatten(0, -2)).view_as(input)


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
