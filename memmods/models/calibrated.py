"""The default recipe's loss, whose variances are learned."""

import math

import torch
from torch import Tensor, nn

from memmods.graph.relative import RelativeFrame
from memmods.models.decoders import Prediction
from memmods.models.elbo import Loss, Target, divergence, masked_mean
from memmods.models.passes import Pass

KL_WEIGHT = 2.0
PRICE = 0.1  # of a relation, so that one whose force changes nothing is switched off
WARM_UP = 200  # training steps; against a wide likelihood, any KL switches relations off for good
PACE = 10  # log variances move this many times faster than other parameters
FLOOR = -7.0  # of a log variance, in units of constant velocity's error


def _log_variance(noise: Tensor) -> Tensor:
    return FLOOR + nn.functional.softplus(PACE * noise - FLOOR)


def expected_error(prediction: Prediction, change: Tensor, weights: Tensor) -> Tensor:
    """The mean squared error over all graphs whose edges have the probabilities ``weights``.

    Forces add and edges are independent, so it is the error of the mean plus each edge's variance.
    """
    assert prediction.forces is not None
    mean = (weights.unsqueeze(-1) * prediction.forces).sum(-2, keepdim=True)
    variance = (weights * (prediction.forces - mean).square().sum(-1)).sum((3, 4))
    return (prediction.change - change).square().sum(-1) + variance.unsqueeze(-1)


class CalibratedELBO(nn.Module):
    """The ELBO with a Gaussian of learned variance, a price on relations, and the outlook's error.

    A step's likelihood is Gaussian because one with heavy tails takes rare forces for outliers. The
    outlook's is Laplacian, which scores the distance itself. The module counts its own training
    steps, so the warm-up needs nothing from a training loop.
    """

    updates: Tensor

    def __init__(self, frame: RelativeFrame, horizon: int) -> None:
        super().__init__()
        self.dimensions = frame.dimensions
        self.step_noise = nn.Parameter(torch.zeros(frame.stride))
        self.outlook_noise = nn.Parameter(torch.zeros(horizon))
        self.register_buffer("updates", torch.tensor(0))

    def forward(self, frame: RelativeFrame, run: Pass, target: Target) -> Loss:
        scene, prediction, prior, posterior = run
        assert prediction.outlook is not None
        prior, posterior = prior.log_softmax(-1), posterior.log_softmax(-1)
        weights = posterior.exp()
        if scene.edge_mask is not None:
            weights = weights * scene.edge_mask.unsqueeze(-1)
        change, known = target.change[..., : frame.stride, :], target.known[..., : frame.stride]
        log_variance = _log_variance(self.step_noise)
        error = expected_error(prediction, change, weights) / log_variance.exp()
        nll = masked_mean(error + self.dimensions * log_variance, known) / 2

        kl = masked_mean(divergence(posterior, prior), scene.edge_mask)
        related = masked_mean(weights[..., 1:].sum(-1), scene.edge_mask)
        if self.training:
            self.updates += 1
        warm = (self.updates / WARM_UP).clamp(max=1).square()

        error = frame.kinematics.displacement(prediction.outlook - target.change).square().sum(-1)
        log_variance = _log_variance(self.outlook_noise)
        distance = (error / log_variance.exp() + 0.01).sqrt()
        outlook = masked_mean(2 * distance + self.dimensions * log_variance, target.known)
        return Loss(nll + warm * (KL_WEIGHT * kl + PRICE * related) + outlook, nll, kl)

    def disturb(self, change: Tensor) -> Tensor:
        """A draw from the likelihood around a step's ``change``."""
        return self._jolt(change, (_log_variance(self.step_noise) / 2).exp())

    def disturb_outlook(self, outlook: Tensor) -> Tensor:
        """An outlook with a smooth error of about the size that training has seen."""
        spread = (_log_variance(self.outlook_noise) / 2).exp()
        return self._jolt(outlook, spread * math.sqrt(self.dimensions / 2))

    def _jolt(self, change: Tensor, spread: Tensor) -> Tensor:
        turn = torch.randn_like(change[..., :1, : self.dimensions]) * spread.unsqueeze(-1)
        return change + nn.functional.pad(turn, (self.dimensions, 0))
