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
        node_size: Features that a node sees.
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

    def __init__(self, features: int, velocities: bool | None = None) -> None:
        super().__init__()
        self.layout = FeatureLayout.of(features, velocities)
        self.register_buffer("centre", torch.zeros(features))
        self.register_buffer("scale", torch.ones(features))

    def keywords(self) -> dict[str, Any]:
        """Arguments that build this frame again, if it is one of the package's."""
        return {"features": self.layout.features, "velocities": self.layout.velocities}

    def normalise(self, x: Tensor) -> Tensor:
        """From the caller's units. Large float64 coordinates are centred before any rounding."""
        centre, scale = self.centre.to(x.device), self.scale.to(x.device)
        return ((x - centre) / scale).to(scale.dtype).to(self.scale.device)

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

    def __init__(self, features: int, velocities: bool | None = None) -> None:
        super().__init__(features, velocities)
        self.node_size = self.change_size = features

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
