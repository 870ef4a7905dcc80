"""Several distinct futures for each entity, of which only the nearest learns from the truth."""

from typing import Any

import torch
from torch import Tensor, nn

from memmods.backends.linear import Linear
from memmods.graph import RelativeFrame
from memmods.graph.blocks import residual_branch
from memmods.graph.motion import along, fixed_axes, from_axes, heading
from memmods.models.objective import Target, masked_mean
from memmods.models.recipes.default.outlook import Outlook

FAN = 0.5  # how far apart the modes start, in constant velocity's errors
RESTING = 0.3  # the reach of an entity at rest, beside 1 + RESTING at the usual speed
PROBABILITY_WEIGHT = 0.02


class ModeHead(nn.Module):
    """Predicts ``count`` paths in each entity's own heading, and which will be nearest the truth.

    The loss is the least mean distance plus the least final distance, as best-of-k scores are.
    """

    def __init__(self, frame: RelativeFrame, outlook: Outlook, count: int) -> None:
        super().__init__()
        size, dimensions = outlook.size, frame.dimensions
        self.shape = count, outlook.horizon, dimensions
        seen = (
            outlook.MOVES + outlook.vectors + 2 * dimensions * (not frame.isotropic)
        ) * dimensions
        self.embed = Linear(size + seen + outlook.MOVES, size)
        self.blocks = nn.ModuleList([residual_branch(size), residual_branch(size)])
        self.logits = Linear(size, 2 * count)  # the second half is for what a mirror reverses
        self.paths = Linear(size, count * outlook.horizon * dimensions)
        nn.init.normal_(self.paths.weight, std=0.01)
        with torch.no_grad():
            self.paths.bias.view(self.shape).copy_(FAN * torch.randn(count, 1, dimensions))

    def hidden_weights(self) -> list[Tensor]:
        """The weights of the residual blocks."""
        return [part.weight for part in self.blocks.modules() if isinstance(part, Linear)]

    def forward(
        self, frame: RelativeFrame, code: Tensor, moves: Tensor, vectors: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Offsets from constant velocity ``(..., mode, ahead, axis)``, their axes, and logits."""
        kinematics = frame.kinematics
        error = kinematics.unit[0, 0]
        usual = (kinematics.dt.square() + kinematics.drift.square().mean() + error**2).sqrt()
        axes = heading(moves) if frame.isotropic or frame.dimensions == 2 else fixed_axes(moves)
        last = moves[..., :1, :]
        own = torch.cat([last / usual, (moves[..., 1:, :] - last) / (2 * error)], -2)
        seen = along(axes, torch.cat([own, vectors], -2)).asinh()
        hand = _handedness(axes) * (not frame.isotropic)
        seen = seen if frame.isotropic else torch.cat([seen, axes, hand.unsqueeze(-1) * axes], -2)
        sizes = (own.norm(dim=-1) + 0.05).log() / 2
        hidden = self.embed(torch.cat([code, seen.flatten(-2), sizes], -1))
        for block in self.blocks:
            hidden = hidden + block(hidden)
        speed = moves[..., :2, :].mean(-2).norm(dim=-1, keepdim=True) / usual
        reach = (speed / frame.dimensions**0.5 + RESTING) / (1 + RESTING)
        offsets = self.paths(hidden).unflatten(-1, self.shape)
        unit = reach[..., None, None] * kinematics.unit[: self.shape[1], :1]
        even, odd = self.logits(hidden.detach()).chunk(2, -1)
        return offsets * unit, axes, even + hand * odd

    def loss(self, frame: RelativeFrame, prediction: Any, target: Target) -> Tensor:
        offsets, axes, logits = self(frame, prediction.code, prediction.moves, prediction.vectors)
        unit, known = frame.kinematics.unit[: self.shape[1], :1], target.known
        truth = frame.kinematics.displacement(target.change)[..., : frame.dimensions] * unit
        truth = along(axes, truth)
        with torch.no_grad():  # the gradient is needed for the winners alone
            distances = _length(offsets - truth.unsqueeze(-3)) * known.unsqueeze(-2)
            nearest, ends = distances.sum(-1).argmin(-1), distances[..., -1].argmin(-1)
        winners = torch.stack([nearest, ends], -1)[..., None, None]
        errors = offsets.gather(-3, winners.expand(*winners.shape[:-2], *self.shape[1:]))
        distances = _length(errors - truth.unsqueeze(-3)) * known.unsqueeze(-2) / unit[-1]
        surprise = -logits.log_softmax(-1).gather(-1, nearest.unsqueeze(-1)) * known
        losses = (distances[..., 0, :] + PROBABILITY_WEIGHT * surprise).mean(-1)
        return masked_mean(losses + distances[..., 1, -1], known[..., 0])

    def changes(self, frame: RelativeFrame, prediction: Any) -> tuple[Tensor, Tensor]:
        """From the last step: ``(batch, entity, mode, ahead, change_size)``, and the logits."""
        inputs = prediction.code, prediction.moves, prediction.vectors
        offsets, axes, logits = self(frame, *(part[:, -1] for part in inputs))
        return frame.kinematics.change_for(from_axes(axes, offsets)), logits


def _handedness(axes: Tensor) -> Tensor:
    """``(..., 1)``: -1 for axes in the plane that are mirrored, and otherwise 1."""
    if axes.shape[-1] != 2:
        return torch.ones_like(axes[..., 0, :1])
    return axes[..., 0, :1] * axes[..., 1, 1:] - axes[..., 0, 1:] * axes[..., 1, :1]


def _length(vectors: Tensor) -> Tensor:
    first, *others = vectors.square().unbind(-1)  # a sum over so short an axis is far slower
    return sum(others, first + 1e-12).sqrt()
