"""The default decoder: relations add forces, and an outlook guesses many frames at once."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from memmods.backends.linear import Linear
from memmods.graph.blocks import VectorHead
from memmods.graph.frames import Scene
from memmods.graph.relative import RelativeFrame
from memmods.models.decoder import Decoder, Edges, Prediction
from memmods.models.recipes.default.outlook import Outlook
from memmods.models.recipes.default.reach import Reach

DIRECTION_SCALE = 0.07  # slows the learning of a long-range force's direction
LOG_RANGE = 5  # bounds the logarithm of its size
SIGNED_REPULSION = 1 / 6  # the start of a force that has an opposite


@dataclass
class ForcePrediction(Prediction):
    """A change, the forces that it sums, and the outlook."""

    forces: Tensor  # (batch, time, receiver, other, type, dimension)
    noise: Tensor  # (batch, time, entity, 1), added to the log variance of a long-range step
    outlook: Tensor  # as ``change``, but for ``horizon`` frames
    trusted: Tensor  # the same, blended with the fallback
    code: Tensor  # (batch, time, entity, size), that the outlook was read from
    trusted_code: Tensor  # the trusted share of it
    moves: Tensor  # (batch, time, entity, lag, dimension), newest first
    known_moves: Tensor  # (batch, time, entity); the oldest of them is repeated
    vectors: Tensor  # (batch, time, entity, vector, dimension), of the entity and its edges

    def last(self, direct: bool) -> Tensor:
        return (self.trusted if direct else self.change)[:, -1]

    def squared_error(self, change: Tensor, weights: Tensor) -> Tensor:
        """The mean over all graphs whose edges have the probabilities ``weights``.

        Forces add and edges are independent, so it is the mean's error plus each edge's variance.
        """
        mean = (weights.unsqueeze(-1) * self.forces).sum(-2, keepdim=True)
        variance = (weights * (self.forces - mean).square().sum(-1)).sum((3, 4))
        return super().squared_error(change, weights) + variance.unsqueeze(-1)


class Force(nn.Module):
    """One type of relation: what a sender tells a receiver, and how it then pushes it.

    Both depend on the pair's geometry alone. Given the entities' states too, a force can stand in
    for any other, and the types no longer mean anything.
    """

    def __init__(self, frame: RelativeFrame, size: int, repulsion: float) -> None:
        super().__init__()
        self.message = nn.Sequential(Linear(frame.pair_size, size), nn.SiLU())
        self.hidden = nn.Sequential(Linear(size, size), nn.SiLU())
        self.push = VectorHead(size, 1, frame.edge_axes, frame.dimensions, not frame.isotropic)
        nn.init.constant_(self.push.linear.bias[:1], repulsion)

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

    def __init__(
        self, frame: RelativeFrame, size: int, repulsion: float, stated: bool, signed: bool
    ) -> None:
        start = 2 * (SIGNED_REPULSION if signed else repulsion) / DIRECTION_SCALE
        super().__init__(frame, size, start if stated else repulsion)
        self.log_size, self.reach = Linear(size, 1), Reach(stated)
        self.head_start = 0.0 if stated else start - repulsion

    def _push(self, hidden: Tensor, axes: Tensor) -> Tensor:
        log_size = LOG_RANGE * (self.log_size(hidden) / LOG_RANGE).tanh()
        push = super()._push(hidden, axes)
        long = DIRECTION_SCALE * log_size.exp() * push.add(axes[..., 0, :], alpha=self.head_start)
        return self.reach(long, push)


class ForceDecoder(Decoder):
    """An entity's velocity changes by its own drive plus one force per incoming relation.

    As forces add, the mean and variance of the change under uncertain relations are exact, and
    training needs no sampling. Messages depend on frames alone, so the recurrence runs in one call.

    Attributes:
        outlook_gradient: The share of it that reaches the edges' states, or a function for that.
    """

    has_outlook = True

    def __init__(
        self,
        frame: RelativeFrame,
        recurrence: nn.Module,
        outlook: Outlook,
        size: int,
        edge_size: int,
        edge_types: int,
        long_range: bool | None,
    ) -> None:
        super().__init__()
        self.recurrence, self.outlook = recurrence, outlook
        self.outlook_gradient: float | Callable[[], Tensor] = 1.0
        # Types start spread from attraction to repulsion, or they would all learn one mean force.
        repulsions = torch.linspace(-0.5, 0.5, edge_types + 1, device="cpu")[1:-1].tolist()
        # Two types can tell long-range attraction from repulsion only if type 0 is a force too.
        signed = long_range is None and edge_types == 2
        self.opposite = Reach(stated=False) if signed else None
        ranged = partial(LongRangeForce, stated=bool(long_range), signed=signed)
        kind = Force if long_range is False else ranged
        self.forces = nn.ModuleList(kind(frame, edge_size, repulsion) for repulsion in repulsions)
        self.noise = None if long_range is False else Linear(size, 1)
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
        received = [(gate * message).sum(3) for gate, message in zip(gates, messages, strict=True)]
        nodes = self.embed(torch.cat([scene.nodes, sum(received[1:], received[0])], -1))
        hidden, state = self.recurrence(nodes, state, mask=scene.mask)
        hidden = hidden + nodes
        none = torch.zeros_like(pushes[0])
        first = none if self.opposite is None else self.opposite(-pushes[0], none)
        forces = torch.stack([first, *pushes], -2)
        total = (edges.weights.unsqueeze(-1) * forces).sum((3, 4))
        drive = self.drive(hidden, scene.geometry.own_axes)
        residual, dv = drive.chunk(2, -2)
        residual = residual * scene.geometry.residual_share[: residual.shape[-2]]
        change = torch.cat([residual, dv + total.unsqueeze(-2)], -1)
        if edges.step_only:
            return Prediction(change), state
        context, share = edges.context, self.outlook_gradient
        if context is not None:
            fixed = context.detach()
            context = fixed + (context - fixed) * (share() if callable(share) else share)
        outlook = self.outlook(scene, hidden, context)
        noise = torch.zeros_like(hidden[..., :1]) if self.noise is None else self.noise(hidden)
        return ForcePrediction(change, forces, noise, *outlook), state

    def muon_weights(self) -> list[Tensor]:
        """The outlook's hidden layers. On the step's own layers, Muon overfits small data."""
        return self.outlook.hidden_weights()
