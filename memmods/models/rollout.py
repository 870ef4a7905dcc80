"""The loop that feeds a model its own predictions."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from memmods.graph.edges import to_square
from memmods.graph.frames import Frame, Scene
from memmods.models.decoders import Edges, Prediction
from memmods.models.inputs import frames_of
from memmods.models.relations import Belief

PIECE_EDGES = 2**14  # seen frames are read in pieces of about this many edges


class Forecast(NamedTuple):
    """The frames that follow those given."""

    trajectory: Tensor
    """``(batch, steps, entities, features)`` in the caller's units; 0 where not ``mask``."""
    relations: Tensor
    """``(batch, steps, sender, receiver, edge_types)``: the prior that led into each frame."""
    mask: Tensor
    """``(batch, steps, entities)``: which entities are present."""


def most_probable(logits: Tensor) -> Tensor:
    """One-hot weights of each edge's likeliest type."""
    return torch.zeros_like(logits).scatter_(-1, logits.argmax(-1, keepdim=True), 1)


def draw(logits: Tensor) -> Tensor:
    """One-hot weights of a type drawn for each edge."""
    return nn.functional.gumbel_softmax(logits, hard=True)


@dataclass
class Rollout:
    """A model in motion: its parts, and the state that the frames so far have left them in.

    Attributes:
        believe: Gives the relation logits of a scene, carrying a state.
        pick: Turns those into the weights that the decoder takes.
        direct: Follow the decoder's outlook, and renew it only when it runs out.
        disturb: Gives the last change of a prediction, or its last outlook, with noise added.
    """

    frame: Frame
    believe: Callable[[Scene, Any], tuple[Belief, Any]]
    decoder: nn.Module
    pick: Callable[[Tensor], Tensor]
    direct: bool = False
    disturb: Callable[[Prediction, bool], Tensor] | None = None
    frame_state: Any = None
    relation_state: Any = None
    decoder_state: Any = None

    def see(self, x: Tensor, mask: Tensor | None) -> Prediction:
        """Take in normalised frames, the last of which is a step."""
        self.scene, self.frame_state = self.frame.observe(x, mask, self.frame_state)
        self.belief, self.relation_state = self.believe(self.scene, self.relation_state)
        weights = self.pick(self.belief.logits)
        edges = Edges.within(self.scene, weights, weights, self.belief.context)
        self.prediction, self.decoder_state = self.decoder(self.scene, edges, self.decoder_state)
        prediction: Prediction = self.prediction
        return prediction

    def see_in_pieces(self, x: Tensor, mask: Tensor | None) -> None:
        """The same, holding only a few frames' edges at a time."""
        batch, time, entities, _ = x.shape
        length = self.frame.stride * max(PIECE_EDGES // (batch * entities**2), 1)
        for end in reversed(range(time, 0, -length)):
            self.see(*frames_of(x, mask, max(end - length, 0), end))

    def run(self, steps: int, given: Tensor | None, stays: Tensor | None) -> Forecast:
        """The next ``steps`` normalised frames.

        Finite values of ``given`` replace predictions, and entities leave where ``stays`` is false.
        """
        stride, pieces = self.frame.stride, []
        plan = known = None
        for done in range(0, steps, stride):
            if plan is None or plan.shape[1] < stride:
                plan = self._plan()
            elif known is not None:
                plan = torch.where(known.unsqueeze(-1), self._plan()[:, : plan.shape[1]], plan)
            x, plan = plan[:, :stride], plan[:, stride:]
            mask = torch.ones_like(x[..., 0], dtype=torch.bool)
            if self.scene.mask is not None:
                mask = mask & self.scene.mask[:, -1:]
            if given is not None:
                known = given[:, done, None].isfinite().all(-1)
                x, mask = torch.where(known.unsqueeze(-1), given[:, done, None], x), mask | known
            if stays is not None:
                mask = mask & stays[:, done, None]
            pieces.append((x, self._relations().expand(-1, stride, -1, -1, -1), mask))
            if done + stride < steps:
                self.see(x, None if self.scene.mask is None and stays is None else mask)
        return Forecast(*(torch.cat(field, 1)[:, :steps] for field in zip(*pieces, strict=True)))

    def _plan(self) -> Tensor:
        if self.disturb is None:
            change = self.prediction.last(self.direct)
        else:
            change = self.disturb(self.prediction, self.direct)
        return self.frame.advance(self.scene.origin[:, -1], change).transpose(1, 2)

    def _relations(self) -> Tensor:
        present = None if self.scene.edge_mask is None else self.scene.edge_mask[:, -1:]
        return to_square(self.belief.logits[:, -1:].detach().softmax(-1), present)
