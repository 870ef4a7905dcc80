"""Checks on what callers pass to a model."""

import numpy as np
import torch
from torch import Tensor

from memmods.checks import check_tensor, entity_mask

Array = Tensor | np.ndarray


def as_frames(
    x: Array, mask: Array | None, features: int, device: torch.device
) -> tuple[Tensor, Tensor | None]:
    """Check frames and their mask. The mask comes back as ``None`` if nothing is absent."""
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
    if mask is None:
        return x, None
    mask = entity_mask("mask", _tensor(mask, device, "mask"), x)
    return x, None if mask.is_cpu and mask.all() else mask


def as_future(
    arrivals: Array | None, stays: Array | None, seen: Tensor, steps: int, stride: int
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
        return None if values is None else _tensor(values, seen.device, name)

    shape = (len(seen), steps, *seen.shape[2:])
    stays = checked("stays", stays, *shape[:3])
    return checked("arrivals", arrivals, *shape), None if stays is None else stays.bool()


def frames_of(x: Tensor, mask: Tensor | None, count: int) -> tuple[Tensor, Tensor | None]:
    """The first ``count`` frames of ``x`` and of its mask."""
    return x[:, :count], None if mask is None else mask[:, :count]


def check_finite(x: Tensor, mask: Tensor | None) -> None:
    """Refuse a NaN or infinity in a present entity, which would spread to its whole scene."""
    bad = ~x.isfinite().all(-1) if mask is None else ~x.isfinite().all(-1) & mask
    if bad.any():
        raise ValueError(
            f"expected finite values, got NaN or infinity at x{bad.nonzero()[0].tolist()}; "
            "for entities that are absent, pass mask=x.isfinite().all(-1)"
        )


def _tensor(values: Array, device: torch.device, name: str) -> Tensor:
    if not isinstance(values, Tensor):
        return torch.from_numpy(np.array(values)).to(device)
    check_tensor(name, values, device)
    return values
