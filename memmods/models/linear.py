"""The two baselines that every table has: constant velocity, and ridge regression on top of it."""

from typing import NamedTuple

import torch
from einops import rearrange
from torch import Tensor

from memmods.data import FeatureLayout, Trajectories

LAGS = (1, 2, 4, 8, 16, 29)
"""The past frames that a regression over all entities reads. Alone, an entity reads each to 29."""

PENALTIES = [10.0**power for power in range(-6, 5)]


def constant_velocity(
    x: Tensor, steps: int, mask: Tensor | None = None, layout: FeatureLayout | None = None
) -> Tensor:
    """Go on with each entity's last move, or with its measured velocity where that does better.

    Each scene takes whichever forecast its seen frames better, and finds the time step from them.
    ``layout`` says whether there are velocities. :func:`memmods.evaluate` passes the data's.

    Shapes: ``(batch, time, entities, features)`` to ``(batch, steps, entities, features)``.

    >>> constant_velocity(torch.tensor([0.0, 2.0]).view(1, 2, 1, 1), steps=3).flatten()
    tensor([4., 6., 8.])
    """
    seen = Trajectories(x, mask, velocities=layout)
    move = _last_move(seen)
    if seen.layout.velocities and x.shape[1] > 2:
        measured, better = _measured_move(seen, lag=min(steps, (x.shape[1] - 1) // 2))
        move = measured.where(better, move)
    return _extrapolate(seen, move, steps)


def _last_move(seen: Trajectories) -> Tensor:
    """It is zero for an entity that was seen in the last frame alone."""
    last_two = seen.layout.positions(seen.x[:, -2:])
    return (last_two[:, -1:] - last_two[:, :1]) * seen.mask[:, -2:].all(1)[:, None, :, None]


def _measured_move(seen: Trajectories, lag: int) -> tuple[Tensor, Tensor]:
    """The last velocity times the time step, and the scenes where that beats the last move.

    The two are compared by their forecasts of ``lag`` frames within those seen.
    """

    def total(values: Tensor) -> Tensor:
        return values.sum((1, 2, 3), keepdim=True)

    position, velocity = seen.x.chunk(2, -1)
    pairs = (seen.mask[:, 1:] & seen.mask[:, :-1]).unsqueeze(-1)
    moves, midway = position.diff(dim=1) * pairs, (velocity[:, 1:] + velocity[:, :-1]) / 2 * pairs
    dt = (total(moves * midway) / total(midway * midway)).nan_to_num()
    scored, ahead = pairs.unfold(1, lag + 1, 1).all(-1), moves[:, 1:].unfold(1, lag, 1).mean(-1)
    by_velocity, by_move = (
        total((ahead - guess).square() * scored)
        for guess in (dt * velocity[:, 1:-lag], moves[:, :-lag])
    )
    # Velocities that are the last moves themselves must not win by a luckily fitted time step.
    last = velocity[:, 1:] * pairs
    distinct = total(moves * last).square() < (1 - 1e-4) * total(moves**2) * total(last**2)
    return dt * velocity[:, -1:], distinct & (by_velocity < by_move)


def _extrapolate(seen: Trajectories, move: Tensor, steps: int) -> Tensor:
    move = torch.nn.functional.pad(move, (0, seen.layout.features - move.shape[-1]))
    return seen.x[:, -1:] + move * torch.arange(1, steps + 1).to(move)[:, None, None]


class _View(NamedTuple):
    """One way to cut scenes into the rows of a regression."""

    rows: str
    columns: str
    joint: bool = False
    bias: bool = True


class _Fit(NamedTuple):
    view: _View
    weight: Tensor
    bias: Tensor
    errors: Tensor  # on the validation windows, by step


_VIEWS = (
    _View("scene", "time entity half coordinate", joint=True),
    _View("scene entity", "time half coordinate"),
    _View("scene entity coordinate", "time half", bias=False),  # so it prefers no direction
)
_AXES = "scene time entity (half coordinate)"


class Ridge:
    """Ridge regression from past frames to each future frame's error of constant velocity.

    It fits three: over all entities at once, over each entity, and over each coordinate of each.
    The last two share their weights, so entities may come and go. Each forecast step takes the
    regression and the penalty that did best on ``valid``. Where the last two come within 5% of each
    other it averages them, as a new place may not share the directions of the old.

    Args:
        train: Windows ``(batch, seen + steps, entities, features)``, as ``Trajectories`` or with
            NaN for the absent.
        valid: Windows alike, which choose the penalty and the regression.
        seen: Frames given before each forecast.
        centred: In the regression over all entities, measure positions from the centroid of the
            last frame seen. The others measure them from the entity's own last position.
    """

    def __init__(
        self,
        train: Trajectories | Tensor,
        valid: Trajectories | Tensor,
        seen: int,
        centred: bool = False,
    ) -> None:
        train, valid = (
            x if isinstance(x, Trajectories) else Trajectories(x) for x in (train, valid)
        )
        self.seen, self.steps, self.centred = seen, train.x.shape[1] - seen, centred
        self.layout, self.entities = train.layout, train.x.shape[2]
        if not (0 < seen < train.x.shape[1] == valid.x.shape[1]):
            raise ValueError(
                f"expected windows of one length over seen={seen}, got {train.x.shape[1]} and "
                f"{valid.x.shape[1]} frames; cut both with windows(seen + steps)"
            )
        self.centre, self.scale = self.layout.range(train.x[train.mask].cpu().double())
        views = [view for view in _VIEWS if self._suits(view, train) and self._suits(view, valid)]
        self.fits = [self._fit(view, train, valid) for view in views]

    def __call__(self, x: Tensor, steps: int, mask: Tensor | None = None) -> Tensor:
        """Forecast as :func:`constant_velocity` does, from exactly ``seen`` frames."""
        if x.shape[1] != self.seen or steps > self.steps:
            raise ValueError(
                f"expected {self.seen} frames and at most {self.steps} steps, got {x.shape[1]} and "
                f"{steps}; fit a Ridge for each protocol"
            )
        seen = Trajectories(x, mask, velocities=self.layout)
        fits = [fit for fit in self.fits if self._suits(fit.view, seen)]
        errors = torch.stack([fit.errors for fit in fits])
        joint = torch.tensor([[fit.view.joint] for fit in fits], device="cpu")
        least, best = errors.min(0)
        chosen = ((errors <= 1.05 * least) & (joint == joint[best, 0])).double()
        predictions = torch.stack([self._predict(fit, seen) for fit in fits])
        error = torch.einsum("rt,rstef->stef", chosen / chosen.sum(0), predictions)
        error = error[:, :steps] * self.scale
        return _extrapolate(seen, _last_move(seen), steps) + error.to(x)

    def _predict(self, fit: _Fit, seen: Trajectories) -> Tensor:
        return rearrange(
            self._inputs(fit.view, seen) @ fit.weight + fit.bias,
            f"({fit.view.rows}) ({fit.view.columns}) -> {_AXES}",
            scene=len(seen),
            time=self.steps,
            entity=seen.x.shape[2],
            coordinate=self.layout.dimensions,
        )

    def _suits(self, view: _View, data: Trajectories) -> bool:
        return not view.joint or (data.x.shape[2] == self.entities and bool(data.mask.all()))

    def _fit(self, view: _View, train: Trajectories, valid: Trajectories) -> _Fit:
        """The regression at the penalties that do best on ``valid``."""
        (inputs, targets), (check, truth) = (self._problem(view, part) for part in (train, valid))
        input_mean, target_mean = inputs.mean(0) * view.bias, targets.mean(0) * view.bias
        inputs = inputs - input_mean
        strengths, basis = torch.linalg.eigh(inputs.T @ inputs)
        projected = basis.T @ (inputs.T @ (targets - target_mean))

        def fitted(penalty: Tensor | float) -> _Fit:
            weight = basis @ (projected / (strengths.clamp(min=0)[:, None] + penalty))
            bias = target_mean - input_mean @ weight
            squared = (check @ weight + bias - truth).square().sum(0)
            return _Fit(view, weight, bias, squared.view(self.steps, -1).sum(1).sqrt())

        best = torch.stack([fitted(penalty).errors for penalty in PENALTIES]).argmin(0)
        return fitted(
            inputs.new_tensor(PENALTIES)[best].repeat_interleave(len(truth.T) // self.steps)
        )

    def _problem(self, view: _View, data: Trajectories) -> tuple[Tensor, Tensor]:
        """The inputs and targets of those who are present from the last frame seen to the end."""
        seen = data.like(data.x[:, : self.seen], data.mask[:, : self.seen])
        error = data.x[:, self.seen :] - _extrapolate(seen, _last_move(seen), self.steps)
        stays = data.mask[:, self.seen - 1 :].all(1)[:, None, :, None].expand_as(data.x[:, :1])
        kept = self._rows(view, stays.cpu()).all(1)
        if not kept.any():
            raise ValueError(
                f"expected an entity that stays for {self.steps} steps after {self.seen} frames, "
                "got none; use shorter windows, or more of them"
            )
        targets = self._rows(view, error.cpu().double() / self.scale)
        return self._inputs(view, seen)[kept], targets[kept]

    def _inputs(self, view: _View, seen: Trajectories) -> Tensor:
        lags = LAGS if view.joint else range(1, LAGS[-1] + 1)
        frames = [self.seen - lag for lag in lags if lag <= self.seen]
        # Where an entity was absent, it is taken to have moved as it last did.
        backwards = _extrapolate(seen, -_last_move(seen), self.seen - 1).flip(1)
        x = seen.x.where(seen.mask.unsqueeze(-1), torch.cat([backwards, seen.x[:, -1:]], 1))
        past = x.cpu()[:, frames].double()
        positions = self.layout.positions(past)
        if not view.joint:
            positions -= positions[:, :1].clone()
        elif self.centred:
            positions -= positions[:, :1].mean(2, keepdim=True)
        else:
            positions -= self.layout.positions(self.centre)
        return self._rows(view, past / self.scale)

    def _rows(self, view: _View, x: Tensor) -> Tensor:
        pattern = f"{_AXES} -> ({view.rows}) ({view.columns})"
        return rearrange(x, pattern, coordinate=self.layout.dimensions)
