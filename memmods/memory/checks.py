"""Checks of a layer's input and state."""

import warnings
from collections.abc import Sequence

from torch import Tensor

from memmods.checks import check_tensor
from memmods.memory.state import MemoryState
from memmods.ops.recurrence import autocasting


def check_input(x: Tensor, leading: tuple[str, ...], features: int, like: Tensor) -> None:
    """``x`` has the ``leading`` axes, perhaps entities, then features, and suits the layer."""
    check_tensor("x", x, like.device)
    if x.dim() - len(leading) not in (1, 2) or x.shape[-1] != features:
        if x.dim() <= len(leading):
            fix = "add the missing axes" + (", or call step for one frame" * (len(leading) > 1))
        elif x.dim() > len(leading) + 2:
            fix = "flatten the extra axes" + (", or call the layer itself" * (len(leading) == 1))
        elif features in x.shape[1:-1]:
            fix = "move the feature axis last"
        else:
            fix = f"build the layer with input_size={x.shape[-1]}"
        axes = ", ".join(leading)
        raise ValueError(
            f"expected x of shape ({axes}, entities, {features}) or ({axes}, {features}), "
            f"got {tuple(x.shape)}; {fix}"
        )
    if len(leading) > 1 and x.shape[leading.index("time")] == 0:
        raise ValueError(
            f"expected at least one step, got x of shape {tuple(x.shape)}; skip the call"
        )
    if x.dtype != like.dtype and not (x.is_floating_point() and autocasting(x)):
        raise TypeError(f"expected x of dtype {like.dtype}, got {x.dtype}; use x.to({like.dtype})")


def check_dropout(dropout: float, num_layers: int) -> None:
    """As ``nn.LSTM`` checks it."""
    if isinstance(dropout, bool) or not isinstance(dropout, int | float) or not 0 <= dropout <= 1:
        raise ValueError(f"expected dropout to be a probability from 0 to 1, got {dropout!r}")
    if dropout and num_layers == 1:
        warnings.warn(
            f"dropout acts between layers, so dropout={dropout} does nothing with num_layers=1",
            stacklevel=4,
        )


def checked_state(
    state: MemoryState, shapes: Sequence[tuple[int, ...]], like: Tensor
) -> MemoryState:
    """The state, if it has the given shapes and the layer's dtype and device.

    A part that the layer lacks may have been left out.
    """
    if not isinstance(state, MemoryState):
        raise TypeError(
            f"expected state to be a MemoryState, got {type(state).__name__}; pass None, the state "
            "that this layer returned, or its initial_state(batch, entities)"
        )
    for name, part, shape in zip(state._fields, state, shapes, strict=True):
        if isinstance(part, Tensor) and part.dim() == 1 and shape[-1] == 0:
            state = state._replace(**{name: like.new_empty(shape)})
            continue
        check_tensor(f"state.{name}", part, like.device)
        if part.shape != shape:
            raise ValueError(
                f"expected state.{name} of shape {shape}, got {tuple(part.shape)}; pass a state of "
                "this layer with the batch and entity counts of x (state.index_select picks rows)"
            )
        if part.dtype != like.dtype:
            raise TypeError(
                f"expected state.{name} of dtype {like.dtype}, got {part.dtype}; "
                f"use state.to({like.dtype})"
            )
    return state
