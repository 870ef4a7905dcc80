"""The default decoder: relations add forces, and an outlook guesses many frames at once."""

from typing import Any

import torch
from torch import Tensor, nn

from memmods.graph.blocks import VectorHead
from memmods.graph.frames import Scene
from memmods.graph.relative import RelativeFrame
from memmods.models.decoders import Edges, Prediction
from memmods.models.outlook import Outlook
from memmods.ops.linear import Linear

SLOW = 0.07  # the pace of a long-range force's direction, beside an ordinary force's
LOG_RANGE = 5


class Force(nn.Module):
    """One type of relation: what a sender tells a receiver, and how it then pushes it.

    Both depend on the pair's geometry alone. Given the entities' states too, a force can stand in
    for any other, and the types no longer mean anything.
    """

    def __init__(self, frame: RelativeFrame, size: int, lean: float) -> None:
        super().__init__()
        self.message = nn.Sequential(Linear(frame.pair_size, size), nn.SiLU())
        self.hidden = nn.Sequential(Linear(size, size), nn.SiLU())
        self.push = VectorHead(size, 1, frame.edge_axes, frame.dimensions, not frame.isotropic)
        nn.init.constant_(self.push.linear.bias[:1], lean)

    def forward(self, pair: Tensor, axes: Tensor) -> tuple[Tensor, Tensor]:
        message = self.message(pair)
        return message, self._push(self.hidden(message), axes)

    def _push(self, hidden: Tensor, axes: Tensor) -> Tensor:
        return self.push(hidden, axes).squeeze(-2)


class LongRangeForce(Force):
    """A force whose size may span orders of magnitude, so the network gives its logarithm.

    Its direction learns slowly. Otherwise every type turns to follow the strongest forces, before
    the posterior can tell the types apart.
    """

    def __init__(self, frame: RelativeFrame, size: int, lean: float) -> None:
        super().__init__(frame, size, 2 * lean / SLOW)
        self.log_size = Linear(size, 1)

    def _push(self, hidden: Tensor, axes: Tensor) -> Tensor:
        log_size = LOG_RANGE * (self.log_size(hidden) / LOG_RANGE).tanh()
        return SLOW * log_size.exp() * super()._push(hidden, axes)


class ForceDecoder(nn.Module):
    """An entity's velocity changes by its own drive plus one force per incoming relation.

    As forces add, the mean and variance of the change under uncertain relations are exact, and
    training needs no sampling. Messages depend on frames alone, so the recurrence runs in one call.
    """

    def __init__(
        self,
        frame: RelativeFrame,
        recurrence: nn.Module,
        outlook: Outlook,
        size: int,
        edge_size: int,
        edge_types: int,
        long_range: bool,
    ) -> None:
        super().__init__()
        self.recurrence, self.outlook = recurrence, outlook
        # Types start spread from attraction to repulsion, or they would all learn one mean force.
        leans = torch.linspace(-0.5, 0.5, edge_types + 1)[1:-1].tolist()
        kind = LongRangeForce if long_range else Force
        self.forces = nn.ModuleList(kind(frame, edge_size, lean) for lean in leans)
        self.noise = Linear(size, 1) if long_range else None
        self.embed = nn.Sequential(
            Linear(frame.node_size + edge_size, size), nn.LayerNorm(size), nn.SiLU()
        )
        self.drive = VectorHead(
            size, 2 * frame.stride, frame.own_axes, frame.dimensions, not frame.isotropic
        )

    def forward(self, scene: Scene, edges: Edges, state: Any) -> tuple[Prediction, Any]:
        sent = [force(scene.geometry.pair, scene.geometry.edge_axes) for force in self.forces]
        messages, pushes = zip(*sent, strict=True)
        gates = edges.causal.split(1, -1)[1:]
        heard = [(gate * message).sum(3) for gate, message in zip(gates, messages, strict=True)]
        nodes = self.embed(torch.cat([scene.nodes, sum(heard[1:], heard[0])], -1))
        hidden, state = self.recurrence(nodes, state, mask=scene.mask)
        hidden = hidden + nodes
        forces = torch.stack([torch.zeros_like(pushes[0]), *pushes], -2)
        total = (edges.weights.unsqueeze(-1) * forces).sum((3, 4))
        drive = self.drive(hidden, scene.geometry.own_axes)
        slip, turned = drive.chunk(2, -2)
        slip = slip * scene.geometry.slip[: slip.shape[-2]]
        change = torch.cat([slip, turned + total.unsqueeze(-2)], -1)
        # The outlook's gradient is far noisier than the relations' own, and would drown it.
        outlook = self.outlook(
            scene, hidden, None if edges.context is None else edges.context.detach()
        )
        noise = None if self.noise is None else self.noise(hidden)
        return Prediction(change, forces, outlook, noise), state
