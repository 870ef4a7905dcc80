"""Cutting scenes into the batches that a model trains and is scored on."""

from collections.abc import Iterator

import torch
from torch import Tensor

from memmods.data import Trajectories

SCORED_EDGES = 2**13  # per frame, in one batch of an evaluation


def trim(x: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
    """Drop entities that never appear, as far as the fullest row allows."""
    appears = mask.any(1)
    width = max(int(appears.sum(1).max()), 1)
    if width == x.shape[2]:
        return x, mask
    order = appears.argsort(dim=1, descending=True, stable=True)[:, None, :width]
    return x.take_along_dim(order.unsqueeze(-1), 2), mask.take_along_dim(order, 2)


def pieces(data: Trajectories) -> Iterator[Trajectories]:
    """Every scene, in batches of bounded size whose scenes are about equally crowded."""
    widths = data.mask.any(1).sum(1)
    order = widths.argsort(descending=True, stable=True)
    while len(order):
        size = max(SCORED_EDGES // max(int(widths[order[0]]), 1) ** 2, 1)
        yield data[order[:size]]
        order = order[size:]


class Batches:
    """Training batches, each a pure function of the seed and its number, so that a run can resume.

    An epoch takes one window, at a random start, from every ``window``-long stretch of every scene.
    """

    def __init__(self, data: Trajectories, window: int, size: int, seed: int) -> None:
        self.data, self.window, self.seed = data, window, seed
        self.joined = data.joined
        first, end = (bound.cpu() for bound in data.spans())
        stretches = (end - first + window - 1) // window
        self.scene = torch.repeat_interleave(stretches)
        number = torch.arange(len(self.scene)) - (stretches.cumsum(0) - stretches)[self.scene]
        # Starts are shared out evenly, so that every possible window is as likely as any other.
        self.room = ((end - first - window).clamp(min=0) + 1)[self.scene] / stretches[self.scene]
        self.earliest = first.clamp(max=data.x.shape[1] - window)[self.scene] + number * self.room
        self.size = min(size, len(self.scene))
        self.per_epoch = len(self.scene) // self.size
        self._epoch: tuple[int, Tensor, Tensor] | None = None

    def __getitem__(self, step: int) -> tuple[Tensor, Tensor]:
        epoch, number = divmod(step, self.per_epoch)
        if self._epoch is None or self._epoch[0] != epoch:
            generator = torch.Generator().manual_seed(hash((self.seed, epoch)))
            jitter = torch.rand(len(self.scene), generator=generator) * self.room
            order = torch.randperm(len(self.scene), generator=generator)
            self._epoch = epoch, order, (self.earliest + jitter).long()
        _, order, starts = self._epoch
        rows = order[number * self.size : (number + 1) * self.size]
        start = starts[rows, None].clamp(max=self.data.x.shape[1] - self.window)
        index = self.scene[rows, None], start + torch.arange(self.window)
        return self.joined[index], self.data.mask[index]
