"""A layer's ``step`` as one kernel, if the layer is as it was built and no gradient is wanted."""

from typing import Any

from torch import Tensor, nn

from memmods.backends.cpu.stepper import Sizes, fused_step, may_fuse_step
from memmods.backends.linear import Linear
from memmods.backends.modes import children, own_weights, transformed, unmodified
from memmods.memory.controllers import Controller, GatedController
from memmods.memory.convolution import ShortConvolution
from memmods.memory.heads import Feedback, Heads
from memmods.memory.state import MemoryState
from memmods.ops import PriorityAddressing


def quick_step(
    layer: Any, x: Tensor, state: MemoryState | None, mask: Tensor | None, reset: Tensor | None
) -> tuple[Tensor, MemoryState] | None:
    """What ``layer.step`` returns for a checked input, or ``None`` to take the general path."""
    if transformed() or not x.is_cpu or layer.chunk_size or not may_fuse_step():
        return None
    if reset is not None and reset.any():
        return None
    parts = children(layer)
    weights = _weights(parts)
    if weights is None:
        return None
    batch, entities, controller = x.shape[0], x.shape[1] if x.dim() == 3 else 1, parts["controller"]
    state = layer.initial_state(batch, entities) if state is None else state
    if not _has_shapes(state, layer.state_shapes(batch, entities)):
        return None
    if mask is not None:
        mask = mask.expand(entities, -1).T if mask.dim() == 1 else mask
    sizes = Sizes(
        parts["addressing"].key_strength,
        layer.conflict_normalisation,
        layer.input_size,
        layer.hidden_size,
        layer.output_size,
        layer.slots,
        layer.slot_size,
        layer.read_heads,
        controller.hidden_size,
        controller.cell_size,
    )
    groups = (batch, entities) if layer.shared else (batch * entities, 1)
    result = fused_step(sizes, groups, weights, x, state, mask)
    return result and (result[0], MemoryState._make(result[1]))


def _has_shapes(state: Any, shapes: list[tuple[int, ...]]) -> bool:
    return type(state) is MemoryState and [getattr(x, "shape", None) for x in state] == shapes


def _weights(parts: dict[str, Any]) -> list[Tensor | None] | None:
    """The weights in the kernel's order, if they are all that these modules compute with."""
    rule, controller, merge = parts["addressing"], parts["controller"], parts["merge"]
    if not (
        unmodified(rule, PriorityAddressing)
        and unmodified(parts["convolution"], ShortConvolution)
        and unmodified(controller, Controller, GatedController)
        and unmodified(merge, nn.Sequential)
        and len(merge) == 3
    ):
        return None
    first, activation, second = children(merge).values()
    linear = [parts["heads"], first, second]
    if controller.hidden_size:
        cell = children(controller)
        linear += cell["input"], cell["read"], cell["recurrent"], parts["feedback"]
    if not (unmodified(activation, nn.ELU) and activation.alpha == 1):
        return None
    found = [own_weights(rule).get("lag_scores")]
    for module in linear:
        if not unmodified(module, Linear, Heads, Feedback, nn.Linear):
            return None
        own = own_weights(module)
        found += own.get("weight"), own.get("bias")
    found.insert(3, own_weights(parts["convolution"]).get("taps"))
    if not controller.hidden_size:
        return found + [None] * 6
    unused = found.pop(), found.pop(11)  # the biases that the feedback and the read do not have
    return found if unused[0] is unused[1] is None else None
