"""Checks of a caller's arguments. Each error says what was expected, what came and the fix."""

import operator
from collections.abc import Collection
from typing import Any

import torch
from torch import Tensor


def check_count(name: str, value: Any, least: int = 1) -> int:
    """The value as an ``int``, if it is an integer of at least ``least``."""
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"expected {name} to be an integer, got {value!r}; pass an int")
    if value < least:
        raise ValueError(f"expected {name} of at least {least}, got {value}; pass a larger number")
    return operator.index(value)


def check_choice(name: str, value: object, choices: Collection[object]) -> None:
    """The value is one of the choices."""
    if value not in list(choices):
        raise ValueError(f"expected {name} to be one of {list(choices)}, got {value!r}")


def check_tensor(name: str, value: Tensor, device: torch.device) -> None:
    """The value is a tensor on the device."""
    if not isinstance(value, Tensor):
        raise TypeError(
            f"expected {name} to be a tensor, got {type(value).__name__}; use torch.as_tensor"
        )
    if value.device != device:
        raise ValueError(
            f"expected {name} on the device {device}, got {value.device}; "
            f'use {name.split(".")[0]}.to("{device}")'
        )


def check_mask(name: str, mask: Tensor, x: Tensor, leading: int = 2) -> None:
    """The mask is boolean, with a flag for each entity of ``x``, or one for all of a row's.

    ``leading`` counts the axes that come before the entities.
    """
    check_tensor(name, mask, x.device)
    if mask.dtype != torch.bool:
        raise TypeError(f"expected {name} of dtype bool, got {mask.dtype}; use {name}.bool()")
    if mask.dim() not in (leading, x.dim() - 1) or mask.shape != x.shape[: mask.dim()]:
        shapes = dict.fromkeys([str(tuple(x.shape[:-1])), str(tuple(x.shape[:leading]))])
        raise ValueError(
            f"expected {name} of shape {' or '.join(shapes)}, got {tuple(mask.shape)}; "
            "give it the leading axes of x"
        )


def entity_mask(name: str, mask: Tensor, x: Tensor) -> Tensor:
    """The checked mask of ``x``, ``(batch, time, entities, features)``, with a flag per entity."""
    check_mask(name, mask, x)
    return mask if mask.dim() == 3 else mask.unsqueeze(2).expand(x.shape[:3])


def check_finite(x: Tensor, mask: Tensor, name: str = "x") -> None:
    """No present entity has a NaN or an infinity, which would spread to its whole scene."""
    bad = ~x.isfinite() & mask.unsqueeze(-1)
    if bad.any():
        where = bad.nonzero()[0].tolist()
        raise ValueError(
            f"expected finite values where an entity is present, got {x[*where].item()} at "
            f"{name}{where}; correct the value, or pass mask= with False there"
        )


def context_by_frame(context: Tensor, mask: Tensor) -> Tensor:
    """Checked context for each flag of ``mask``, ``(batch, time, entities)``; 0 where absent."""
    given = tuple(context.shape)
    context = context.unsqueeze(1).expand(-1, mask.shape[1], -1, -1) if len(given) == 3 else context
    if context.dim() != 4 or context.shape[:3] != mask.shape:
        batch, time, entities = mask.shape
        raise ValueError(
            f"expected context of shape ({batch}, {entities}, size) or ({batch}, {time}, "
            f"{entities}, size), got {given}; give it for each entity, or each entity and frame"
        )
    return context.to(mask.device).where(mask.unsqueeze(-1), 0)
