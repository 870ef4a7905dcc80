"""What each entity's own track says: its velocity, its last moves, and its heading."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

BANDS = 6  # running means of velocity, over 1, 2, 4, ... frames
LAGS = 28  # moves that are kept as they were


class MotionState(NamedTuple):
    """What a frame remembers of each entity."""

    position: Tensor
    means: Tensor
    age: Tensor
    recent: Tensor
    senders: Tensor | None = None


class Motion(NamedTuple):
    """Every field starts ``(batch, time, entity)``."""

    states: Tensor  # position and velocity
    bands: Tensor  # (..., band, dimension): the velocity, split into time scales
    age: Tensor  # frames for which the entity has been present
    recent: Tensor  # (..., 2 * dimensions, lag): moves and uncentred velocities, newest last


def follow_motion(
    x: Tensor, mask: Tensor | None, state: MotionState | None, frame: Any
) -> tuple[Motion, MotionState]:
    """From normalised positions, with or without velocities. Lags beyond an age mean nothing."""
    dimensions, kinematics = frame.dimensions, frame.kinematics
    position, measured = frame.layout.positions(x), frame.layout.velocities
    if state is None:
        first = position[:, 0]
        state = MotionState(
            first,
            first.new_zeros(*first.shape[:2], BANDS, dimensions),
            torch.zeros_like(first[..., 0], dtype=torch.long),
            first.new_zeros(len(x), LAGS - 1, x.shape[2], 2 * dimensions),
        )
    present = torch.ones_like(x[..., 0], dtype=torch.bool) if mask is None else mask
    clock = torch.arange(1, x.shape[1] + 1, device=x.device)[:, None]
    ages = clock - torch.where(present, -state.age.unsqueeze(1), clock).cummax(1).values
    move, moved = position.diff(dim=1, prepend=state.position.unsqueeze(1)), ages.unsqueeze(-1) > 1
    velocity = x[..., dimensions:] if measured else move * moved / kinematics.dt
    move = torch.where(moved, move, kinematics.dt * velocity + kinematics.drift)
    uncentred = velocity + (frame.centre / frame.scale)[dimensions:] if measured else velocity
    recent = torch.cat([state.recent, torch.cat([move, uncentred], -1)], 1)
    rates = 0.5 ** torch.arange(BANDS, device=x.device, dtype=x.dtype).unsqueeze(-1)
    means, history = state.means, []
    fresh = (ages <= frame.lead_in)[..., None, None]
    for now, new in zip(velocity.unsqueeze(-2).unbind(1), fresh.unbind(1), strict=True):
        means = torch.where(new, now, means)
        history.append(means)
        means = means.lerp(now, rates)
    bands = -torch.stack(history, 1).diff(dim=-2, prepend=velocity.unsqueeze(-2))
    motion = Motion(torch.cat([position, velocity], -1), bands, ages, recent.unfold(1, LAGS, 1))
    return motion, MotionState(position[:, -1], means, ages[:, -1], recent[:, 1 - LAGS :])


def last_moves(recent: Tensor, known: Tensor, count: int) -> Tensor:
    """``(..., count, dimension)``, newest first. The oldest of those ``known`` fills up."""
    moves = recent[..., : recent.shape[-2] // 2, -count:].flip(-1).mT
    lags = torch.arange(count, device=known.device).minimum((known - 1).clamp(min=0).unsqueeze(-1))
    return moves.gather(-2, lags.unsqueeze(-1).expand_as(moves))


def fixed_axes(moves: Tensor) -> Tensor:
    """The coordinate axes, in the shape of a :func:`heading`."""
    axes = torch.eye(moves.shape[-1], device=moves.device, dtype=moves.dtype)
    return axes.expand(*moves.shape[:-2], -1, -1)


def heading(moves: Tensor) -> Tensor:
    """Orthonormal axes ``(..., axis, dimension)`` that turn and mirror as the last moves do.

    The first points ahead, and the next to the side that the entity came from. Where the moves
    leave an axis open, as on a straight line, the coordinate axes settle it.
    """
    count, dimensions = moves.shape[-2:]
    recency = 0.5 ** torch.arange(count, device=moves.device, dtype=moves.dtype).unsqueeze(-1)
    hints = torch.stack([(moves * recency).sum(-2), moves.sum(-2), moves[..., 0, :]], -2)
    hints = hints / (hints.norm(dim=-1, keepdim=True) + 1e-12) * recency[:3] ** 2
    left, axes = torch.cat([hints, 1e-4 * fixed_axes(moves)], -2), []
    for _ in range(dimensions):  # Gram-Schmidt, from the longest that is left
        length, longest = left.norm(dim=-1, keepdim=True).max(-2, keepdim=True)
        axes.append(left.gather(-2, longest.expand_as(left[..., :1, :])) / length)
        left = left - (left * axes[-1]).sum(-1, keepdim=True) * axes[-1]
    return torch.cat(axes, -2)


def along(axes: Tensor, vectors: Tensor) -> Tensor:
    """The coordinates of ``(..., vector, dimension)`` along ``(..., axis, dimension)``."""
    return vectors @ axes.mT.to(vectors.dtype)


def from_axes(axes: Tensor, coordinates: Tensor) -> Tensor:
    """The inverse of :func:`along`, for ``(..., any, any, axis)``."""
    return (coordinates.unsqueeze(-1) * axes[..., None, None, :, :]).sum(-2)
