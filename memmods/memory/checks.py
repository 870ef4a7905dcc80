"""Checks of a caller's arguments. Each error says what was expected, what came and the fix."""

from collections.abc import Sequence

import torch
from torch import Tensor

from memmods.memory.state import MemoryState
from memmods.ops.modes import autocasting


def check_sizes(**sizes: int) -> None:
    """Every size is a positive integer."""
    for name, size in sizes.items():
        if isinstance(size, bool) or not hasattr(size, "__index__"):
            raise TypeError(f"expected {name} to be an integer, got {size!r}; pass an int")
        if size < 1:
            raise ValueError(f"expected {name} of at least 1, got {size}; pass a positive size")


def check_choice(name: str, value: object, choices: Sequence[object]) -> None:
    """The value is one of the choices."""
    if value not in choices:
        raise ValueError(f"expected {name} to be one of {list(choices)}, got {value!r}")


def check_input(x: Tensor, leading: tuple[str, ...], features: int, like: Tensor) -> None:
    """``x`` has the ``leading`` axes, perhaps entities, then features, and suits the layer."""
    _check_tensor("x", x, like)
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
    if len(leading) > 1 and x.shape[1] == 0:
        raise ValueError(
            f"expected at least one step, got x of shape {tuple(x.shape)}; skip the call"
        )
    if x.dtype != like.dtype and not (x.is_floating_point() and autocasting(x)):
        raise TypeError(f"expected x of dtype {like.dtype}, got {x.dtype}; use x.to({like.dtype})")


def check_flags(name: str, flags: Tensor | None, x: Tensor, leading: int) -> None:
    """A mask or reset is boolean, with one value per entity or one per batch row."""
    if flags is None:
        return
    _check_tensor(name, flags, x)
    if flags.dtype != torch.bool:
        raise TypeError(f"expected {name} of dtype bool, got {flags.dtype}; use {name}.bool()")
    if flags.dim() not in (leading, x.dim() - 1) or flags.shape != x.shape[: flags.dim()]:
        shapes = dict.fromkeys([str(tuple(x.shape[:-1])), str(tuple(x.shape[:leading]))])
        raise ValueError(
            f"expected {name} of shape {' or '.join(shapes)}, got {tuple(flags.shape)}; "
            "give it the leading axes of x"
        )


def check_state(state: MemoryState, shapes: Sequence[tuple[int, ...]], like: Tensor) -> None:
    """The state has the given shapes, and the layer's dtype and device."""
    if not isinstance(state, MemoryState):
        raise TypeError(
            f"expected state to be a MemoryState, got {type(state).__name__}; pass None, the state "
            "that this layer returned, or its initial_state(batch, entities)"
        )
    for name, part, shape in zip(state._fields, state, shapes, strict=True):
        _check_tensor(f"state.{name}", part, like)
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


def _check_tensor(name: str, value: Tensor, like: Tensor) -> None:
    if not isinstance(value, Tensor):
        raise TypeError(
            f"expected {name} to be a tensor, got {type(value).__name__}; use torch.as_tensor"
        )
    if value.device != like.device:
        raise ValueError(
            f"expected {name} on {like.device}, got {value.device}; "
            f'use {name.split(".")[0]}.to("{like.device}")'
        )
