"""Integration of velocity changes, with constants measured from the data."""

import torch
from torch import Tensor, nn


def rms(x: Tensor, floor: Tensor | float = 1e-3) -> Tensor:
    """Root mean square, kept above ``floor`` so that it can divide.

    The default suits normalised data: a smaller change may be rounding, or a lull in a first batch.
    """
    return (x.square().sum() / max(x.numel(), 1)).sqrt().clamp(min=floor)


class Kinematics(nn.Module):
    """The rule ``p' = p + dt * v + lead * (v' - v) + drift + residual``.

    ``dt``, ``lead`` and ``drift`` are a least-squares fit, so the time step, the integrator and
    the units can be anything. A decoder predicts ``dv = v' - v`` and the residual, both in units of
    their usual size. The residual is zero in a simulator, and the whole move where ``v`` is no
    velocity at all.

    A state is ``(..., 2 * dimensions)`` and a change is ``(..., ahead, 2 * dimensions)``.
    """

    dt: Tensor
    lead: Tensor
    drift: Tensor
    unit: Tensor
    gain: Tensor

    def __init__(self, dimensions: int, horizon: int) -> None:
        super().__init__()
        self.register_buffer("dt", torch.tensor(1.0))
        self.register_buffer("lead", torch.tensor(1.0))
        self.register_buffer("drift", torch.zeros(dimensions))
        # Per frame ahead: constant velocity's error in position and in velocity, and the share of
        # the first that is residual.
        self.register_buffer("unit", torch.ones(horizon, 2))
        self.register_buffer("gain", torch.ones(horizon, 1))

    def calibrate(self, states: Tensor, known: Tensor, isotropic: bool) -> None:
        """Fit to ``states``, ``(batch, time, entity, 2 * dimensions)``, where ``known``."""
        pairs = known[:, :-1] & known[:, 1:]
        if not pairs.any():
            return
        before, after = states[:, :-1][pairs].double(), states[:, 1:][pairs].double()
        dp, dv = (after - before).chunk(2, -1)
        terms = torch.stack([before.chunk(2, -1)[1], dv, dp], -1)
        mean = torch.zeros_like(terms[0]) if isotropic else terms.mean(0)
        rows = (terms - mean).flatten(0, 1)
        fitted = torch.linalg.pinv(rows[:, :2].T @ rows[:, :2]) @ (rows[:, :2].T @ rows[:, 2])
        self.dt.copy_(fitted[0])
        self.lead.copy_(fitted[1])
        self.drift.copy_(mean[:, 2] - mean[:, :2] @ fitted)
        self._measure_units(states, known)

    def _measure_units(self, states: Tensor, known: Tensor) -> None:
        position, velocity = states.chunk(2, -1)
        integral, least = torch.zeros_like(velocity), (1e-3 * self.dt.abs()).clamp(min=1e-6)
        for ahead in range(1, len(self.unit) + 1):
            known = known[:, :-1] & known[:, 1:]
            if not known.any():
                break
            start = velocity[:, :-ahead]
            dv = velocity[:, ahead:] - start
            error = position[:, ahead:] - position[:, :-ahead] - ahead * self._free_move(start)
            integral = integral[:, :-1]
            residual = error - integral - self.lead * dv
            integral = integral + self.dt * dv
            # Later rows keep these values if no scene is long enough to measure their own.
            self.unit[ahead - 1 :] = torch.stack([rms(error[known], least), rms(dv[known])])
            self.gain[ahead - 1 :] = (rms(residual[known], 0) / self.unit[ahead - 1, 0]).clamp(
                max=1
            )

    def _free_move(self, velocity: Tensor) -> Tensor:
        return self.dt * velocity + self.drift

    def _baseline(self, origin: Tensor, dv: Tensor) -> Tensor:
        """Positions without a residual, where ``dv`` is each velocity less the origin's."""
        position, velocity = origin.unsqueeze(-2).chunk(2, -1)
        dp = (self._free_move(velocity) + self.dt * dv).cumsum(-2)
        return position + (dp + (self.lead - self.dt) * dv)

    def advance(self, origin: Tensor, change: Tensor) -> Tensor:
        """The states that ``change`` leads to."""
        unit = self.unit[: change.shape[-2]]
        residual, dv = change.chunk(2, -1)
        dv = dv * unit[:, 1:]
        position = self._baseline(origin, dv) + residual * unit[:, :1]
        return torch.cat([position, origin.unsqueeze(-2).chunk(2, -1)[1] + dv], -1)

    def change(self, origin: Tensor, future: Tensor) -> Tensor:
        """The inverse of :meth:`advance`."""
        unit = self.unit[: future.shape[-2]]
        position, velocity = future.chunk(2, -1)
        dv = velocity - origin.unsqueeze(-2).chunk(2, -1)[1]
        residual = position - self._baseline(origin, dv)
        return torch.cat([residual / unit[:, :1], dv / unit[:, 1:]], -1)

    def change_for(self, offset: Tensor) -> Tensor:
        """The change that puts positions at ``offset`` from constant velocity's.

        Velocities follow the moves, as far as they explain moves in the data.
        """
        unit, gain = self.unit[: offset.shape[-2]], self.gain[: offset.shape[-2]]
        moves = offset.diff(dim=-2, prepend=torch.zeros_like(offset[..., :1, :]))
        dv = moves * (1 - gain.square()) * self.dt / (self.dt.square() + 1e-20) / unit[:, 1:]
        moved = self.displacement(torch.cat([torch.zeros_like(dv), dv], -1)).chunk(2, -1)[0]
        return torch.cat([offset / unit[:, :1] - moved, dv], -1)

    def displacement(self, change: Tensor) -> Tensor:
        """What a change does to position and velocity, in units of constant velocity's error."""
        unit = self.unit[: change.shape[-2]]
        residual, dv = change.chunk(2, -1)
        velocity = dv * unit[:, 1:]
        dp = self.dt * velocity.cumsum(-2) + (self.lead - self.dt) * velocity
        return torch.cat([residual + dp / unit[:, :1], dv], -1)
