"""The two baselines that every table has: constant velocity, and ridge regression on top of it."""

import torch
from einops import rearrange
from torch import Tensor

from memmods.data import FeatureLayout

LAGS = (1, 2, 4, 8, 16, 29)
PENALTIES = [10.0**power for power in range(-6, 5)]


def constant_velocity(
    x: Tensor, steps: int, mask: Tensor | None = None, layout: FeatureLayout | None = None
) -> Tensor:
    """Repeat each entity's last move. One seen in the last frame alone stays where it is.

    Velocities, if ``layout`` has any, are held. :func:`memmods.evaluate` passes the data's layout.

    Shapes: ``(batch, time, entities, features)`` to ``(batch, steps, entities, features)``.

    >>> constant_velocity(torch.tensor([0.0, 2.0]).view(1, 2, 1, 1), steps=3).flatten()
    tensor([4., 6., 8.])
    """
    last_two = x[:, -2:]
    move = last_two[:, -1:] - last_two[:, :1]
    move[..., (layout or FeatureLayout.of(x.shape[-1])).dimensions :] = 0
    if mask is not None:
        move = move.masked_fill(~mask[:, -2:].all(1)[:, None, :, None], 0)
    return x[:, -1:] + move * torch.arange(1, steps + 1).to(x)[:, None, None]


class Ridge:
    """Ridge regression from a few past frames to each future frame's error of constant velocity.

    Args:
        train: Windows ``(batch, seen + steps, entities, features)`` with no entity absent.
        valid: Windows alike, which choose the penalty.
        seen: Frames given before each forecast.
        centred: Measure positions from the centroid of the last frame seen.
        layout: Which features are positions, as ``Trajectories.layout`` gives it.
    """

    def __init__(
        self,
        train: Tensor,
        valid: Tensor,
        seen: int,
        centred: bool = False,
        layout: FeatureLayout | None = None,
    ) -> None:
        self.lags = [seen - lag for lag in LAGS if lag <= seen]
        self.seen, self.steps, self.centred = seen, train.shape[1] - seen, centred
        self.layout = layout or FeatureLayout.of(train.shape[-1])
        self.centre, self.scale = self.layout.range(train.double().flatten(0, 2))
        (inputs, targets), (check, truth) = (self._problem(part) for part in (train, valid))
        self.input_mean, self.bias = inputs.mean(0), targets.mean(0)
        inputs, check = inputs - self.input_mean, check - self.input_mean
        strengths, basis = torch.linalg.eigh(inputs.T @ inputs)
        projected = basis.T @ (inputs.T @ (targets - self.bias))

        def shrunk(penalty: float) -> Tensor:
            return projected / (strengths.clamp(min=0) + penalty)[:, None]

        self.penalty = min(
            PENALTIES, key=lambda p: float((check @ basis @ shrunk(p) + self.bias - truth).norm())
        )
        self.weight = basis @ shrunk(self.penalty)

    def _inputs(self, x: Tensor) -> Tensor:
        past = (x[:, self.lags].double() - self.centre) / self.scale
        if self.centred:
            positions = self.layout.positions(past)
            positions -= positions[:, :1].mean(2, keepdim=True)
        return past.flatten(1)

    def _problem(self, x: Tensor) -> tuple[Tensor, Tensor]:
        error = x[:, self.seen :] - constant_velocity(
            x[:, : self.seen], self.steps, None, self.layout
        )
        return self._inputs(x), (error.double() / self.scale).flatten(1)

    def __call__(self, x: Tensor, steps: int, mask: Tensor | None = None) -> Tensor:
        """Forecast as :func:`constant_velocity` does, from exactly ``seen`` frames."""
        if x.shape[1] != self.seen or steps > self.steps:
            raise ValueError(
                f"expected {self.seen} frames and at most {self.steps} steps, got {x.shape[1]} and "
                f"{steps}; fit a Ridge for each protocol"
            )
        error = (self._inputs(x) - self.input_mean) @ self.weight + self.bias
        error = rearrange(error, "b (t e f) -> b t e f", t=self.steps, f=x.shape[-1])
        return constant_velocity(x, steps, mask, self.layout) + (error[:, :steps] * self.scale).to(
            x.dtype
        )
