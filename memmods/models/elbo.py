"""Eq 1, the evidence lower bound, as a loss."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn

from memmods.graph.edges import incoming_mean
from memmods.graph.frames import Frame, Scene
from memmods.models.passes import Pass


class Loss(NamedTuple):
    """What a model returns while training. Each field is a scalar."""

    loss: Tensor
    """The sum to minimise."""
    nll: Tensor
    """Negative log likelihood of the next frame, per entity and step."""
    kl: Tensor
    """Divergence of the posterior from the prior, per edge and step."""


class Target(NamedTuple):
    """True changes ``(batch, time, entity, ahead, change_size)``, and which of them are known."""

    change: Tensor
    known: Tensor


def target_of(frame: Frame, scene: Scene, x: Tensor, mask: Tensor | None, ahead: int) -> Target:
    """What follows each step of ``scene`` in ``x``, for as long as the entity stays present."""
    if mask is None:
        mask = torch.ones_like(x[..., 0], dtype=torch.bool)
    steps, before = scene.origin.shape[1], frame.lead_in - 1
    future = nn.functional.pad(x[:, 1:], (0, 0, 0, 0, 0, ahead)).unfold(1, ahead, frame.stride)
    span = nn.functional.pad(mask, (0, 0, before, ahead)).unfold(
        1, frame.lead_in + ahead, frame.stride
    )
    known = span[:, :steps].cummin(-1).values[..., frame.lead_in :]
    change = frame.change(scene.origin, future[:, :steps].mT)
    return Target(change * known.unsqueeze(-1), known)


def masked_mean(values: Tensor, mask: Tensor | None) -> Tensor:
    """The mean where ``mask`` is true, and 0 over nothing."""
    if mask is None:
        return values.sum() / max(values.numel(), 1)
    return (values * mask).sum() / mask.sum().clamp(min=1)


def divergence(log_posterior: Tensor, log_prior: Tensor) -> Tensor:
    """The KL divergence between distributions over the last axis."""
    return (log_posterior.exp() * (log_posterior - log_prior)).sum(-1)


class PaperELBO(nn.Module):
    """A Gaussian of fixed variance (Eq 17), with the public dNRI code's constant and averages.

    With ``marginal``, half of the KL term holds each frame's mean posterior to that distribution.
    """

    VARIANCE = 5e-5
    marginal: Tensor | None

    def __init__(self, marginal: Tensor | None = None) -> None:
        super().__init__()
        self.register_buffer("marginal", marginal, persistent=False)

    def forward(self, frame: Frame, run: Pass, target: Target) -> Loss:
        scene, prediction, prior, posterior = run
        error = (prediction.change - target.change).square().sum(-1)
        constant = 0.5 * math.log(2 * math.pi * self.VARIANCE)
        nll = masked_mean(error / (2 * self.VARIANCE) + constant, target.known)
        posterior = posterior.log_softmax(-1)
        kl = masked_mean(divergence(posterior, prior.log_softmax(-1)), scene.edge_mask)
        if self.marginal is not None:
            present = None if scene.edge_mask is None else scene.edge_mask.flatten(2)[:, :, None]
            mean = incoming_mean(posterior.exp().flatten(2, 3).unsqueeze(2), present)
            drift = divergence((mean + 1e-16).log(), self.marginal.log())
            kl = (kl + masked_mean(drift, None if present is None else present.any(-1))) / 2
        return Loss(nll + kl, nll, kl)
