"""What a decoder is given, and what it returns."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, NamedTuple

from torch import Tensor, nn

from memmods.graph import Scene


class Edges(NamedTuple):
    """Relations as a decoder takes them. Each tensor starts ``(batch, time, receiver, other)``.

    The ``other`` axis lists a receiver's ``entities - 1`` senders in order, or ``scene.senders``.
    """

    weights: Tensor
    """The weight of each type, zero on absent edges. In training it comes from the posterior."""
    causal: Tensor
    """The same, but never from a later frame."""
    context: Tensor | None = None
    """The recurrent state that the prior was read from, if it has one."""
    step_only: bool = False
    """Whether only ``Prediction.change`` will be used, so that a decoder may skip the rest."""

    def within(self, scene: Scene) -> "Edges":
        """The same edges, with those that are absent from ``scene`` switched off."""
        if scene.edge_mask is None:
            return self
        present = scene.edge_mask.unsqueeze(-1)
        return self._replace(weights=self.weights * present, causal=self.causal * present)


@dataclass
class Prediction:
    """What a decoder predicts at each step. A subclass may add tensors that start (batch, time)."""

    change: Tensor
    """``(batch, time, entity, frame.stride, frame.change_size)``, which the frame turns into the
    frames up to the next step."""

    def last(self, direct: bool) -> Tensor:
        """The changes that a forecast follows from the last step."""
        return self.change[:, -1]

    def squared_error(self, change: Tensor, weights: Tensor) -> Tensor:
        """The error of each frame against the true ``change``, given the edges' ``weights``."""
        return (self.change - change).square().sum(-1)


class Decoder(nn.Module, ABC):
    """Predicts how entities move, given their relations. Pass one to a model as ``decoder=``.

    Attributes:
        has_outlook: Whether its predictions also hold a direct forecast of many frames, which
            ``Prediction.last(direct=True)`` returns.
    """

    has_outlook = False

    @abstractmethod
    def forward(self, scene: Scene, edges: Edges, state: Any) -> tuple[Prediction, Any]:
        """The prediction at every step of ``scene``, and the state to go on from.

        ``state`` is ``None`` at first. No step may depend on a later one.
        """

    def muon_weights(self) -> list[Tensor]:
        """The matrices that the default training policy may step with Muon in place of AdamW."""
        return []
