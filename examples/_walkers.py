"""Augmentation for tracks of people, whose ranges no test scene has a say in."""

import torch

from memmods.data import Trajectories

# The widest ranges tried on the validation data of Stanford Drone. They cost nothing there.
PACE, NOISIEST = 2, 0.95


def neighbourhood(x, crowd):
    """Keep the ``crowd`` nearest to a random one: the edges of all would cost far more."""
    place = x[..., :2].nanmean(1)
    chosen = torch.multinomial(place[..., 0].isfinite().float(), 1)
    distance = (place - place.take_along_dim(chosen[..., None], 1)).norm(dim=-1)
    return x.take_along_dim(distance.argsort()[:, None, :crowd, None], 2)


def varied(train: Trajectories, crowd: int):
    """An ``augment`` that draws a pace, a direction in time, a mirror and noise for each scene.

    The noise goes up to that of the noisier training tracks.
    """
    tracks = train.x[..., :2].transpose(1, 2)[train.mask.all(1)]
    noisiest = (tracks.diff(2, dim=1).square().mean((1, 2)) / 6).sqrt().quantile(NOISIEST)

    def vary(x):
        x = neighbourhood(x, crowd)
        backwards, pace, noisy, noise = torch.rand(4, len(x), 1, 1, 1)
        position, velocity = x.chunk(2, -1)
        x = torch.where(backwards < 0.5, torch.cat([position - velocity, -velocity], -1).flip(1), x)
        x = x * (2 * torch.randint(2, (len(x), 1, 1, 2)).repeat(1, 1, 1, 2) - 1)
        error = (
            torch.randn(len(x), x.shape[1] + 1, x.shape[2], 2) * noisiest * noise * (noisy < 0.5)
        )
        return x * PACE ** (2 * pace - 1) + torch.cat([error[:, 1:], error.diff(dim=1)], -1)

    return vary
