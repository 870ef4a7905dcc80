"""The step that training and forecasting share: observe frames, infer relations, decode."""

from collections.abc import Callable
from typing import Any, NamedTuple

from torch import Tensor

from memmods.graph import Frame, Scene
from memmods.models.decoder import Decoder, Prediction
from memmods.models.relations import Relations

Infer = Callable[[Scene, Any], tuple[Relations, Any]]


class State(NamedTuple):
    """What the frames so far have left in each part of a model."""

    frame: Any = None
    relations: Any = None
    decoder: Any = None


class Output(NamedTuple):
    """What a model makes of some frames."""

    scene: Scene
    """The frames at which it took a step."""
    prediction: Prediction
    """The decoder's prediction from each."""
    prior: Tensor
    """Logits ``(batch, time, receiver, other, type)`` that depend on no later frame."""
    posterior: Tensor
    """Logits that may depend on any frame. In a forecast they are the prior's."""


def step(
    frame: Frame, infer: Infer, decoder: Decoder, x: Tensor, mask: Tensor | None, state: State
) -> tuple[Output, State]:
    """Take in normalised frames, with any context, the last of which is a step."""
    scene, frame_state = frame.see(x, mask, state.frame)
    (prior, posterior, edges), relation_state = infer(scene, state.relations)
    prediction, decoder_state = decoder(scene, edges.within(scene), state.decoder)
    state = State(frame_state, relation_state, decoder_state)
    return Output(scene, prediction, prior, posterior), state
