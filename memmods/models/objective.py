"""What a training objective is given, and what it returns."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from memmods.graph import Frame, Scene
from memmods.models.decoder import Prediction
from memmods.models.step import Output

TEMPERATURE = 0.5
"""Of the concrete distribution in Eq 2."""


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


class Objective(nn.Module, ABC):
    """The training loss, a form of Eq 1. Pass one to a model as ``objective=``.

    Attributes:
        horizon: How many frames ahead of each step the target covers.
        has_posterior: Whether :meth:`posterior` does better than the encoder.
        spread: The default recipe's head that draws a forecast's errors, or ``None``.
        modes: Its head of distinct futures, or ``None``.
    """

    horizon = 1
    has_posterior = False

    def __init__(self) -> None:
        super().__init__()
        self.spread: Any = None
        self.modes: Any = None

    @abstractmethod
    def forward(self, frame: Frame, output: Output, target: Target) -> Loss:
        """The loss of a model's ``output`` over true frames."""

    def relation_weights(self, posterior: Tensor) -> Tensor:
        """The decoder's weight for each type, from the posterior's logits.

        By default it is Eq 2, a Gumbel-softmax sample, which is one-hot in evaluation mode.
        """
        return nn.functional.gumbel_softmax(posterior, TEMPERATURE, hard=not self.training)

    def posterior(self, output: Output, target: Target) -> Tensor:
        """The probability of each type on each edge, given what followed each step."""
        return output.posterior.softmax(-1)

    def sample(self, prediction: Prediction, direct: bool) -> Tensor:
        """``prediction.last(direct)`` for a sampled forecast. By default no noise is added."""
        return prediction.last(direct)

    def muon_weights(self) -> list[Tensor]:
        """The matrices that the default training policy may step with Muon in place of AdamW."""
        return []


def target_of(frame: Frame, scene: Scene, x: Tensor, mask: Tensor | None, ahead: int) -> Target:
    """What follows each step of ``scene`` in ``x``, for as long as the entity stays present."""
    if mask is None:
        mask = torch.ones_like(x[..., 0], dtype=torch.bool)
    steps, before = scene.origin.shape[1], frame.lead_in - 1
    future = nn.functional.pad(frame.split(x)[0][:, 1:], (0, 0, 0, 0, 0, ahead)).unfold(
        1, ahead, frame.stride
    )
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
