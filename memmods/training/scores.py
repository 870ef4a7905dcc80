"""Scores of several futures: how near the best comes, and whether their spread is honest."""

from typing import NamedTuple

import torch
from torch import Tensor

TAIL = 0.05  # on each side of a 90% range


class Scores(NamedTuple):
    """What :func:`~memmods.evaluate` reports of ``samples`` futures, in the data's units."""

    squared: Tensor
    """As in :class:`Errors`, of the single forecast."""
    distance: Tensor
    """Likewise."""
    coverage: Tensor
    """By step, the share of true coordinates within the draws' 90% range. NaN under 19 draws."""
    energy: Tensor
    """By step, the draws' energy score (Gneiting and Raftery 2007). It is proper, lower is better,
    and for a single forecast it is the distance."""
    best_mean: float
    """Each entity's least mean distance over the futures, averaged: the best-of-k ADE. The futures
    are the most probable modes if the model has any, and otherwise the draws."""
    best_final: float
    """Likewise the least final distance, chosen on its own: the best-of-k FDE."""


torch.serialization.add_safe_globals([Scores])


def covered(errors: Tensor) -> Tensor:
    """Whether 0 lies in the 90% range of the draws along the first axis.

    The i-th of k draws stands for the quantile i / (k + 1), so that a calibrated forecast holds 90%
    at any k. With 19 draws, the range runs from the least to the greatest.
    """
    place = TAIL * (len(errors) + 1) - 1
    if place < -1e-9:
        return torch.full_like(errors[0], torch.nan)
    ranked, rank, share = errors.sort(0).values, int(place), place % 1
    low, high = (side[rank].lerp(side[rank + 1], share) for side in (ranked, ranked.flip(0)))
    return ((low <= 0) & (high >= 0)).to(errors.dtype)


def energy(errors: Tensor) -> Tensor:
    """An unbiased estimate from ``(draws, ..., dimension)``, at a cost linear in the draws."""
    return (errors.norm(dim=-1) - (errors - errors.roll(1, 0)).norm(dim=-1) / 2).mean(0)


class FutureSums:
    """Sums of those scores."""

    def __init__(self, steps: int) -> None:
        self.by_step = torch.zeros(3, steps, dtype=torch.float64, device="cpu")
        self.best = torch.zeros(3, dtype=torch.float64, device="cpu")

    def add(self, draws: Tensor, futures: Tensor, scored: Tensor) -> None:
        """From errors of position, ``(k, batch, steps, entities, dimension)``."""
        draws, futures, scored = draws.cpu().double(), futures.cpu().double(), scored.cpu()
        values = torch.stack([covered(draws).mean(-1), energy(draws), scored.double()])
        self.by_step += values.where(scored, 0).sum((1, 3))
        distance, whole = futures.norm(dim=-1), scored.all(1)
        least = distance.mean(2).amin(0), distance[:, :, -1].amin(0), whole.double()
        self.best += torch.stack(least)[:, whole].sum(1)

    def scores(self, squared: Tensor, distance: Tensor) -> Scores:
        coverage, energy = self.by_step[:2] / self.by_step[2]
        return Scores(squared, distance, coverage, energy, *(self.best[:2] / self.best[2]).tolist())
