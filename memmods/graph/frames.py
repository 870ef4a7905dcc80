"""What a node and an edge see, and how a predicted change becomes the next frames."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from memmods.data.layout import FeatureLayout
from memmods.graph.edges import edge_mask


class Scene(NamedTuple):
    """The frames at which a model takes a step. Every field starts ``(batch, time, entity)``."""

    origin: Tensor
    """The normalised frame that changes are measured from."""
    nodes: Tensor
    """Node features."""
    mask: Tensor | None
    """Which entities are present."""
    edge_mask: Tensor | None
    """Which edges are present."""
    edges: Tensor | None = None
    """Edge features."""
    geometry: Any = None
    """Whatever else the frame's own decoder needs."""
    senders: Tensor | None = None
    """With ``neighbours``, the sender of each edge, or -1. Pass it to :func:`at_senders`."""
    rewired: Tensor | None = None
    """With ``neighbours``, which edges have another sender than at the step before."""


class Frame(nn.Module, ABC):
    """A coordinate frame. It holds the model's normalisation, as buffers.

    Attributes:
        layout: Which features are positions, and which velocities.
        context: How many known facts about each entity follow its features.
        node_size: Features that a node sees, with its context.
        edge_size: Features that an edge sees, which may be 0.
        change_size: Numbers that a decoder predicts per entity and frame.
        stride: Frames per model step.
        horizon: The most frames that one change covers.
        identities: If not 0, the number of entities that every scene has, in one order.
        neighbours: If not ``None``, the most edges that an entity receives.
        lead_in: Frames for which an entity must be seen before its change can be predicted.
    """

    node_size: int
    change_size: int
    edge_size: int = 0
    stride: int = 1
    horizon: int = 1
    identities: int = 0
    neighbours: int | None = None
    lead_in: int = 1
    centre: Tensor
    scale: Tensor
    context_centre: Tensor
    context_scale: Tensor

    def __init__(self, features: int, velocities: bool | None = None, context: int = 0) -> None:
        super().__init__()
        self.layout, self.context = FeatureLayout.of(features, velocities), context
        if context:
            self.register_buffer("context_centre", torch.zeros(context))
            self.register_buffer("context_scale", torch.ones(context))
        self.register_buffer("centre", torch.zeros(features))
        self.register_buffer("scale", torch.ones(features))

    def keywords(self) -> dict[str, Any]:
        """Arguments that build this frame again, if it is one of the package's."""
        features, velocities = self.layout.features, self.layout.velocities
        return {"features": features, "velocities": velocities, "context": self.context}

    def split(self, joined: Tensor) -> tuple[Tensor, Tensor]:
        """The features of frames, and the context that follows them."""
        return joined[..., : len(self.centre)], joined[..., len(self.centre) :]

    def calibrate_context(self, rows: Tensor) -> None:
        """Give each fact of ``(rows, context)`` a mean of 0 and, unless constant, a spread of 1."""
        spread, centre = torch.std_mean(rows.double(), 0, correction=0)
        self.context_centre.copy_(centre)
        self.context_scale.copy_(spread.where(spread > 1e-6 * centre.abs(), 1))

    def normalise_context(self, context: Tensor) -> Tensor:
        """As :meth:`normalise` does for features."""
        return _standardised(context, self.context_centre, self.context_scale)

    def see(self, joined: Tensor, mask: Tensor | None, state: Any) -> tuple[Scene, Any]:
        """:meth:`observe`, and then :meth:`inform` if there is context."""
        if not self.context:
            return self.observe(joined, mask, state)
        x, context = self.split(joined)
        scene, state = self.observe(x, mask, state)
        return self.inform(scene, context[:, (x.shape[1] - 1) % self.stride :: self.stride]), state

    def inform(self, scene: Scene, context: Tensor) -> Scene:
        """Add each entity's context to the scene."""
        return scene._replace(nodes=torch.cat([scene.nodes, context], -1))

    def normalise(self, x: Tensor) -> Tensor:
        """From the caller's units. Large float64 coordinates are centred before any rounding."""
        return _standardised(x, self.centre, self.scale)

    def restore(self, x: Tensor, dtype: torch.dtype) -> Tensor:
        """To the caller's units and dtype, on the device of ``x``."""
        return (x.to(dtype) * self.scale.to(x.device) + self.centre.to(x.device)).to(dtype)

    def check_layout(self, layout: FeatureLayout) -> None:
        """Refuse data whose layout would make this frame's forecasts wrong."""

    @abstractmethod
    def calibrate(self, x: Tensor, mask: Tensor) -> None:
        """Set the buffers from training data in the caller's units."""

    @abstractmethod
    def observe(self, x: Tensor, mask: Tensor | None, state: Any) -> tuple[Scene, Any]:
        """See normalised frames, the last of which is a step. ``state`` is ``None`` at first."""

    @abstractmethod
    def advance(self, origin: Tensor, change: Tensor) -> Tensor:
        """The frames ``(..., ahead, features)`` that ``change`` leads to from ``origin``."""

    @abstractmethod
    def change(self, origin: Tensor, future: Tensor) -> Tensor:
        """The inverse of :meth:`advance`: ``(..., ahead, change_size)``."""


class AbsoluteFrame(Frame):
    """The papers' frame: nodes see their coordinates, and every feature gets a residual."""

    def __init__(self, features: int, velocities: bool | None = None, context: int = 0) -> None:
        super().__init__(features, velocities, context)
        self.node_size, self.change_size = features + context, features

    def calibrate(self, x: Tensor, mask: Tensor) -> None:
        centre, scale = self.layout.range(x[mask])
        self.centre.copy_(centre)
        self.scale.copy_(scale)

    def observe(self, x: Tensor, mask: Tensor | None, state: None) -> tuple[Scene, None]:
        return Scene(x, x, mask, edge_mask(mask)), None

    def advance(self, origin: Tensor, change: Tensor) -> Tensor:
        return origin.unsqueeze(-2) + change

    def change(self, origin: Tensor, future: Tensor) -> Tensor:
        return future - origin.unsqueeze(-2)


def _standardised(x: Tensor, centre: Tensor, scale: Tensor) -> Tensor:
    return ((x - centre.to(x.device)) / scale.to(x.device)).to(scale.dtype).to(scale.device)
