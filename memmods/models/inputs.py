"""Checks on what callers pass to a model."""

import functools
from typing import Any

import numpy as np
import torch
from torch import Tensor

from memmods.backends.modes import readable
from memmods.checks import check_finite, check_tensor, context_by_frame, entity_mask
from memmods.data.trajectories import as_tensor, not_nan, spans, take_frames
from memmods.graph import Frame

Array = Tensor | np.ndarray

FAR = 100
"""An origin this many times the data's size away may leave float32 too coarse for its moves."""


def frames_for(
    model: Any,
    x: Array,
    mask: Array | None,
    context: Array | None = None,
    device: torch.device | None = None,
) -> tuple[Tensor, Tensor | None]:
    """The frames, with any context as their last features, and their mask."""
    size = model.frame.context
    if size and context is None and getattr(x, "shape", ())[-1:] == (model.features,):
        raise ValueError(f"expected context of size {size}, got none; pass context=")
    features = model.features + size * (context is None)
    x, mask = as_frames(x, mask, features, device or model.device)
    x = x if context is None else with_context(x, mask, context, size)
    if model.fixed_entities not in (0, x.shape[2]):
        raise ValueError(
            f"expected the {model.fixed_entities} entities that this model was built for, got "
            f"{x.shape[2]}; keep every entity in its place, and mask those that are absent"
        )
    if readable(x) and (model.frame.centre.abs() > FAR * model.frame.scale).any():
        check_resolution(model.frame.layout.positions(x), mask, torch.float64)
    return x, mask


def normalised(frame: Frame, x: Tensor, mask: Tensor | None) -> Tensor:
    """Frames and their context in the model's units, and 0 where absent."""
    x, context = frame.split(x)
    x = frame.normalise(x)
    x = torch.cat([x, frame.normalise_context(context)], -1) if frame.context else x
    return x if mask is None else x.masked_fill(~mask.unsqueeze(-1), 0)


def restored(frame: Frame, x: Tensor, mask: Tensor, like: Tensor) -> Tensor:
    """Normalised frames in the units, dtype and place of ``like``, and 0 where absent."""
    return frame.restore(x.to(like.device), like.dtype).where(mask.to(like.device)[..., None], 0)


def future_for(
    frame: Frame,
    x: Tensor,
    steps: int,
    arrivals: Array | None,
    stays: Array | None,
    context: Tensor | None,
) -> tuple[Tensor | None, Tensor | None, Tensor | None]:
    """What the caller knows of the frames after ``x``, checked and normalised."""
    expected = len(x), x.shape[2], frame.context
    arrivals, stays = as_future(
        arrivals, stays, frame.split(x)[0], steps, frame.stride, frame.centre.device
    )
    if context is not None:
        if (len(context), *context.shape[2:]) != expected:
            raise ValueError(
                f"expected context for (batch, entities, size) = {expected}, got shape "
                f"{tuple(context.shape)}; give it as the model was trained with"
            )
        context = frame.normalise_context(context.to(x.device, x.dtype))
    elif frame.context and arrivals is not None:
        raise ValueError("expected the arrivals' context, got none; cover the frames to come")
    return None if arrivals is None else frame.normalise(arrivals), stays, context


def as_frames(
    x: Array, mask: Array | None, features: int, device: torch.device
) -> tuple[Tensor, Tensor | None]:
    """Check frames and their mask, which by default is false where a feature is NaN.

    The mask comes back on ``device``, or as ``None`` if nothing is absent.
    """
    if not isinstance(x, Array):
        raise TypeError(
            f"expected x as a tensor or array, got {type(x).__name__}; "
            "for Trajectories, pass data.x and mask=data.mask"
        )
    x = _tensor(x, device, "x")
    if x.ndim != 4 or x.shape[-1] != features or 0 in x.shape:
        raise ValueError(
            f"expected x of shape (batch, time, entities, {features}), got {tuple(x.shape)}; "
            "give all four axes, none empty, with the features last"
        )
    if not x.is_floating_point():
        raise TypeError(f"expected floating-point x, got {x.dtype}; pass x.float()")
    mask = not_nan(x) if mask is None else entity_mask("mask", as_tensor(mask).to(x.device), x)
    if not readable(x):
        return x, mask.to(device)
    check_finite(x, mask)
    return x, None if mask.all() else mask.to(device)


def with_context(x: Tensor, mask: Tensor | None, context: Array, size: int) -> Tensor:
    """Checked frames with their ``context`` as further features."""
    context, mask = as_tensor(context), presence(x, mask).to(x.device)
    if context.shape[-1:] != (size,):
        raise ValueError(
            f"expected context of size {size}, got shape {tuple(context.shape)}; put the facts on "
            "the last axis, and build the model with context= their number"
        )
    context = context_by_frame(context, mask).to(x.dtype)
    if readable(x):
        check_finite(context, mask, "context")
    return torch.cat([x, context], -1)


def split_context(
    context: Array | None, x: Array | None, steps: int
) -> tuple[Tensor | None, Tensor | None]:
    """A forecast's context for the frames ``x``, and for those to come if that is known."""
    if context is None:
        return None, None
    context, seen = as_tensor(context), x.shape[1] if isinstance(x, Array) and x.ndim > 1 else 0
    if context.dim() != 4:
        return context, context.unsqueeze(1) if context.dim() == 3 else None
    if context.shape[1] not in (seen, seen + steps):
        raise ValueError(
            f"expected context for the {seen} frames seen, or for all {seen + steps}, got "
            f"{context.shape[1]}; cut it to either"
        )
    return context[:, :seen], context[:, seen:] if context.shape[1] > seen else None


def as_future(
    arrivals: Array | None,
    stays: Array | None,
    seen: Tensor,
    steps: int,
    stride: int,
    device: torch.device,
) -> tuple[Tensor | None, Tensor | None]:
    """Check what a caller knows of the ``steps`` frames after ``seen``."""
    if stride > 1 and not (arrivals is None and stays is None):
        raise ValueError("arrivals and stays need a step at every frame; build with stride=1")

    def checked(name: str, values: Array | None, *shape: int) -> Tensor | None:
        if values is not None and tuple(values.shape) != shape:
            raise ValueError(
                f"expected {name} of shape {shape}, got {tuple(values.shape)}; "
                "cover every forecast step and every entity"
            )
        return None if values is None else _tensor(values, device, name)

    shape = (len(seen), steps, *seen.shape[2:])
    stays = checked("stays", stays, *shape[:3])
    return checked("arrivals", arrivals, *shape), None if stays is None else stays.bool()


def frames_of(x: Tensor, mask: Tensor | None, count: int) -> tuple[Tensor, Tensor | None]:
    """The first ``count`` frames of ``x`` and of its mask."""
    return x[:, :count], None if mask is None else mask[:, :count]


def from_first_frame(x: Tensor, mask: Tensor | None) -> tuple[Tensor, Tensor | None, Tensor]:
    """Move the padding at the start of each scene to its end. Also returns how much there was."""
    if mask is None:
        return x, None, torch.zeros(len(x), dtype=torch.long, device=x.device)
    first, _ = spans(mask)
    frames = (first[:, None] + torch.arange(x.shape[1], device=x.device)) % x.shape[1]
    return take_frames(x, frames), take_frames(mask, frames), first


def presence(x: Tensor, mask: Tensor | None) -> Tensor:
    """The mask of ``x``, spelt out if it is ``None``."""
    return torch.ones_like(x[..., 0], dtype=torch.bool) if mask is None else mask


def check_resolution(x: Tensor, mask: Tensor | None, dtype: torch.dtype) -> None:
    """Refuse positions whose moves drown in rounding, as given or in the weights' ``dtype``."""
    mask = presence(x, mask).to(x.device)
    moves = x.diff(dim=1)[mask[:, 1:] & mask[:, :-1]]
    if not moves.any():
        return
    rows, move = x[mask][:, moves.any(0)], float(moves.float().square().sum(-1).mean().sqrt())
    low, high = rows.aminmax(dim=0)
    for kind, size, fix in (
        (x.dtype, rows.abs().max(), "read them as float64, or subtract an origin first"),
        (dtype, (high - low).max() / 2, "give the model a wider dtype, or centre each scene"),
    ):
        spacing = torch.finfo(kind).eps * float(size) / 2
        if spacing > move / 10:
            raise ValueError(
                f"expected moves well above rounding, got about {move:.2g} a frame at coordinates "
                f"of {float(size):.2g}, where {kind} has steps of about {spacing:.2g}; {fix}"
            )


def for_device(values: Tensor, device: torch.device) -> Tensor:
    """The values on the device, unless they are float64 and it has none, as Apple's GPUs have not.

    A model centres such values on the CPU before it rounds them.
    """
    return values.to(device) if values.dtype != torch.float64 or _has_float64(device) else values


@functools.cache
def _has_float64(device: torch.device) -> bool:
    try:
        torch.empty(1, dtype=torch.float64, device=device)
    except TypeError:
        return False
    return True


def _tensor(values: Array, device: torch.device, name: str) -> Tensor:
    if not isinstance(values, Tensor):
        return for_device(as_tensor(values), device)
    if values.dtype != torch.float64 or values.device == device or _has_float64(device):
        check_tensor(name, values, device)
    return values
