"""The ridge regression that an outlook falls back on."""

from typing import NamedTuple

import torch
from einops import rearrange
from torch import Tensor, nn
from torch.nn.functional import pad

from memmods.graph.motion import LAGS

SPANS = 0, 1, 2, 3, 5, 7, 9, 11, 15, 21, LAGS  # moves that each regression reads
PENALTIES = [10.0**power for power in range(-9, 3)]  # relative to the inputs' mean square
DECISIVE_GAIN = 0.3  # coordinates get wholly their own weights if that saves this share of error


class Examples(NamedTuple):
    """Moments of single entities, with what followed."""

    recent: Tensor  # (example, 2 * dimensions, lag), as in ``Motion``
    age: Tensor  # (example,)
    change: Tensor  # (example, ahead, 2 * dimensions)
    known: Tensor  # (example,): how many frames of it


class LinearFallback(nn.Module):
    """Predicts each coordinate's changes from its own last moves, as far back as they were seen.

    Attributes:
        weight: ``(dimension, span, ahead, input, residual and dv)``. It is 0 until fitted.
    """

    weight: Tensor

    def __init__(self, horizon: int, dimensions: int, isotropic: bool) -> None:
        super().__init__()
        self.isotropic = isotropic
        shape = dimensions, len(SPANS), horizon, 2 * LAGS + 1, 2
        self.register_buffer("weight", torch.zeros(shape))

    def forward(self, recent: Tensor, age: Tensor) -> Tensor:
        """The changes, ``(..., ahead, 2 * dimensions)``."""
        with torch.autocast(self.weight.device.type, enabled=False):  # large weights cancel
            every = torch.einsum("...di,dsaio->...dsao", _inputs(recent), self.weight)
        span = torch.stack([age > span for span in SPANS[1:]]).sum(0)[..., None, None, None, None]
        chosen = every.gather(-3, span.expand_as(every[..., :1, :, :]))
        return rearrange(chosen, "... d 1 ahead half -> ... ahead (half d)")

    def fit(self, train: Examples, valid: Examples) -> None:
        """For each span and frame ahead, keep the penalty or shorter span that ``valid`` favours.

        Coordinates share their weights, and have no bias, unless their own do clearly better.
        """
        size = _inputs(train.recent)[..., :-1].double().unflatten(-1, (-1, 2)).square()
        size = size.mean((0, 1, 2)).sqrt()
        size = pad(size.where(size > 0, 1).repeat(LAGS), (0, 1), value=1)
        shared, own, weight = torch.zeros(3, *self.weight.shape, dtype=size.dtype, device="cpu")
        for number, span in enumerate(SPANS[1:], 1):
            used = slice(-2 * span - 1, None)
            known, held = (_moments(part, span, size[used]) for part in (train, valid))
            errors = []
            for found, sums in (shared, (_pooled(known), _pooled(held))), (own, (known, held)):
                found[:, number, :, used], error = _regress(*sums, found[:, number - 1, :, used])
                errors.append(error)
            gain = (1 - errors[1] / errors[0]).nan_to_num(0, 0, 0) * (not self.isotropic)
            share = (gain / DECISIVE_GAIN).clamp(0, 1)
            weight[:, number] = shared[:, number].lerp(own[:, number], share)
        reached = max(int(min(train.known.max(), valid.known.max())), 1)
        ahead = torch.arange(weight.shape[2], device="cpu").clamp(max=reached - 1)
        self.weight.copy_(weight[:, :, ahead] / size.unsqueeze(-1))


class _Moments(NamedTuple):
    """Sums over examples. Each starts ``(dimension, ahead)``."""

    gram: Tensor  # of inputs times inputs
    cross: Tensor  # of inputs times changes
    total: Tensor  # of squared changes


def _inputs(recent: Tensor) -> Tensor:
    return pad(rearrange(recent, "... (half d) lag -> ... d (lag half)", half=2), (0, 1), value=1)


def _moments(examples: Examples, span: int, size: Tensor) -> _Moments:
    recent, _, change, known = examples
    known = known * (examples.age > span)
    x = (_inputs(recent[..., -span:]) / size).transpose(0, 1) * (known > 0).unsqueeze(-1)
    y = rearrange(
        change * (known > 0)[:, None, None], "n a (half d) -> d n a half", half=2
    ).double()
    groups = (x[:, known == frames] for frames in range(change.shape[1], 0, -1))
    gram = torch.stack([rows.mT @ rows for rows in groups], 1).cumsum(1).flip(1)
    cross = rearrange(x.mT @ y.flatten(2), "d i (a half) -> d a i half", half=2)
    return _Moments(gram, cross, y.square().sum((1, 3)))


def _pooled(moments: _Moments) -> _Moments:
    """Those of all coordinates together, with the bias left out."""
    gram, cross, total = (part.sum(0, keepdim=True) for part in moments)
    gram[..., -1, :] = gram[..., -1] = cross[..., -1, :] = 0
    return _Moments(gram, cross, total)


def _regress(train: _Moments, valid: _Moments, shorter: Tensor) -> tuple[Tensor, Tensor]:
    """The weights that do best on ``valid``, and their error. In a tie they are ``shorter``."""
    strengths, basis = torch.linalg.eigh(train.gram)
    penalties = basis.new_tensor(PENALTIES)[:, None, None, None] * strengths.mean(-1, keepdim=True)
    shrink = 1 / (strengths.clamp(min=0) + penalties + 1e-30)
    fits = basis @ (shrink.unsqueeze(-1) * (basis.mT @ train.cross))
    fits = torch.cat([shorter[None, : len(basis)], fits])
    least, best = (fits * (valid.gram @ fits - 2 * valid.cross)).sum((1, 3, 4)).min(0)
    chosen = fits.take_along_dim(best[None, None, :, None, None], 0)[0]
    return chosen, least.sum() + valid.total.sum()
