"""How far off a forecast is likely to be, and draws of its error."""

from typing import Any

import torch
from torch import Tensor, nn

from memmods.backends.linear import Linear
from memmods.graph import RelativeFrame
from memmods.graph.motion import along, fixed_axes, from_axes, heading
from memmods.models.objective import Target, masked_mean

LEVEL, GAUSSIAN_QUANTILE = 0.9, 1.645  # a scale is the size that this share of errors stay within
WIDTH, KEPT_PATHS = 32, 512
CALM = 0.03  # moves that vary less than this, in constant velocity's errors, count as steady
LEAST_ERROR = 1e-4  # in the same units


class Spread(nn.Module):
    """Predicts the scale of each entity's error, and keeps whole paths of errors in such scales.

    A draw is a kept path times the scale, so it has the tails and the smoothness of real errors.
    The paths are Gaussian until those of held-out forecasts replace them. Nothing here changes the
    forecast, as its inputs are detached.

    Errors and scales are ``(..., ahead, position and velocity, axis)``.
    """

    paths: Tensor

    def __init__(self, frame: RelativeFrame, size: int, horizon: int) -> None:
        super().__init__()
        self.halves = frame.layout.features // frame.dimensions
        self.from_code, self.from_moves = Linear(size, WIDTH), Linear(6, WIDTH)
        self.of_axis = nn.Parameter(torch.zeros(frame.dimensions, WIDTH))
        self.log_scale = Linear(WIDTH + 6, horizon * self.halves)
        nn.init.zeros_(self.log_scale.weight)
        nn.init.zeros_(self.log_scale.bias)
        paths = torch.randn(KEPT_PATHS, 1, 1, frame.dimensions) / GAUSSIAN_QUANTILE
        self.register_buffer("paths", paths.repeat(1, horizon, self.halves, 1))

    def forward(
        self, frame: RelativeFrame, code: Tensor, moves: Tensor, known_moves: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Log scales, in constant velocity's errors, and the axes that they lie along."""
        moves = moves.detach() / frame.kinematics.unit[0, 0]
        axes = heading(moves) if frame.isotropic else fixed_axes(moves)
        moves = along(axes, moves)
        turns, count = moves.diff(dim=-2).square(), known_moves.unsqueeze(-1) - 1
        lately = turns[..., 0, :], turns.sum(-2) / count.clamp(min=1)
        # An entity that has only just come is taken to be as restless as most.
        squares = torch.stack(
            [moves[..., 0, :].square(), *(t.where(count > 0, 1) for t in lately)], -1
        )
        squares = torch.cat([squares, squares.mean(-2, keepdim=True).expand_as(squares)], -1)
        sizes = (squares + CALM**2).log() / 4
        code = self.from_code(code.detach()).unsqueeze(-2)
        hidden = (code + self.from_moves(sizes) + self.of_axis).tanh()
        log_scale = self.log_scale(torch.cat([hidden, sizes], -1))
        return log_scale.mT.unflatten(-2, (-1, self.halves)), axes

    def loss(self, frame: RelativeFrame, prediction: Any, target: Target) -> Tensor:
        """The pinball loss of the outlook's log error, which no outlier can dominate."""
        log_scale, axes = self(frame, *_inputs(prediction))
        error = frame.kinematics.displacement(target.change - prediction.trusted).detach()
        error = self._along(axes, error[..., : frame.layout.features])
        over = (error.abs() + LEAST_ERROR).log() - log_scale
        return masked_mean((LEVEL * over - over.clamp(max=0)).mean((-2, -1)), target.known)

    def scales(self, frame: RelativeFrame, prediction: Any) -> tuple[Tensor, Tensor]:
        """Those of each entity's forecast from the last step, in normalised units, and the axes."""
        log_scale, axes = self(frame, *(part[:, -1] for part in _inputs(prediction)))
        unit = frame.kinematics.unit[: log_scale.shape[-3], : self.halves, None]
        return log_scale.to(unit.dtype).exp() * unit, axes

    def draw(self, scale: Tensor, axes: Tensor, samples: int, steps: int) -> Tensor:
        """Errors ``(samples, batch, steps, entity, features)``.

        Beyond the horizon they go on growing by the power of time that they grew by within it.
        """
        shape, horizon = (samples, *scale.shape[:2]), self.paths.shape[1]
        paths = self.paths[torch.randint(KEPT_PATHS, shape, device=scale.device)]
        sign = 2 * torch.randint(2, (*shape, 1, 1, 1), device=scale.device) - 1
        ahead = torch.arange(steps, device=scale.device)
        errors = (sign * paths * scale)[..., ahead.clamp(max=horizon - 1), :, :]
        usual = (self.paths.abs().mean(0) * scale).mean(-1, keepdim=True) + 1e-30
        power = (usual[..., -1:, :, :] / usual[..., (horizon - 1) // 2, None, :, :]).log2()
        errors = errors * ((ahead[:, None, None] + 1) / horizon).clamp(min=1) ** power.clamp(0.5, 2)
        return from_axes(axes, errors).flatten(-2).transpose(2, 3)

    def standardise(self, errors: Tensor, scale: Tensor, axes: Tensor) -> Tensor:
        """Errors ``(batch, steps, entity, features)`` as paths ``(batch, entity, steps, ...)``."""
        return self._along(axes, errors.transpose(1, 2)) / scale[:, :, : errors.shape[1]]

    def keep(self, paths: Tensor) -> None:
        """Keep an even sample of ``paths``, which span the horizon and end in NaN where unknown.

        An unknown step repeats the one before. Each step is then scaled so that the sample has the
        quantile of all that were known there.
        """
        known = paths.isfinite().flatten(2).all(-1).cumprod(1).sum(1)
        paths, known = paths[known > 0], known[known > 0]
        if not len(paths):
            return
        ahead = torch.arange(paths.shape[1], device=paths.device)
        filled = paths.take_along_dim(ahead.minimum(known[:, None] - 1)[..., None, None], 1)
        places = (torch.arange(KEPT_PATHS, device=paths.device) + 0.5) * len(paths) / KEPT_PATHS
        kept = filled[filled.abs().mean((1, 2, 3)).argsort()[places.long()]]
        # PyTorch ranks in float64, which not every device has.
        wanted, found = (part.abs().cpu().nanquantile(LEVEL, 0) for part in (paths, kept))
        factor = (wanted / found).nan_to_num(1, 1).to(kept)[ahead.clamp(max=known.max() - 1)]
        self.paths.copy_(kept * factor)

    def _along(self, axes: Tensor, errors: Tensor) -> Tensor:
        return along(axes, errors.unflatten(-1, (self.halves, -1)).flatten(-3, -2)).unflatten(
            -2, (-1, self.halves)
        )


def _inputs(prediction: Any) -> tuple[Tensor, Tensor, Tensor]:
    return prediction.trusted_code, prediction.moves, prediction.known_moves
