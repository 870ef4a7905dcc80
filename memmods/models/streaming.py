"""What a model keeps of a stream of frames, so that each new one costs the same."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from memmods.models.inputs import Array, frames_for, split_context
from memmods.models.limits import check_room
from memmods.models.step import State

Advance = Callable[[Tensor, Tensor, State], State]


class Past(NamedTuple):
    """The frames so far, as :meth:`RelationalModel.observe` sums them up, at a fixed size."""

    x: Tensor
    """The frames of the latest step, which a forecast starts from."""
    mask: Tensor
    """Where entities are present in them."""
    states: tuple[State, ...]
    """The model's state before each of those frames. A forecast needs its last frame to be a step,
    so a model with a ``stride`` follows that many interleaved series of steps."""


def past_for(
    model: Any, x: Array | Past, mask: Array | None, context: Array | None, steps: int
) -> tuple[Tensor, Tensor | None, State | None, Tensor | None]:
    """A forecast's checked frames and mask, the state before them, and any context to come."""
    state, streamed = None, isinstance(x, Past)
    if isinstance(x, Past):
        if mask is not None:
            raise ValueError("expected no mask with a Past, got one; pass it to observe")
        state, mask, x = x.states[0], x.mask, x.x
    context, ahead = split_context(context, None if streamed else x, steps)
    x, mask = frames_for(model, x, mask, None if streamed else context)
    check_room(model, len(x), x.shape[2])
    return x, mask, state, ahead


def extend(past: Past | None, x: Tensor, mask: Tensor, stride: int, advance: Advance) -> Past:
    """``past`` with more frames. ``advance`` takes a state over frames that end on a step."""
    past = past or Past(x[:, :0], mask[:, :0], (State(),) * stride)
    if (past.x.shape[0], *past.x.shape[2:]) != (x.shape[0], *x.shape[2:]):
        raise ValueError(
            f"expected {len(past.x)} scenes of {past.x.shape[2]} entities, as in past, got "
            f"{tuple(x.shape)}; keep each entity's place, and leave NaN in those not yet taken"
        )
    held, added = past.x.shape[1], x.shape[1]
    x, mask, states = torch.cat([past.x, x], 1), torch.cat([past.mask, mask], 1), []
    for number in range(stride):
        source = (number + added) % stride
        frames = slice(max(held - stride + source, 0), max(held + added - stride + number, 0))
        state = past.states[source]
        states.append(
            advance(x[:, frames], mask[:, frames], state) if frames.stop > frames.start else state
        )
    return Past(x[:, -stride:].clone(), mask[:, -stride:].clone(), tuple(states))
