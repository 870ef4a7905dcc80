"""The default recipe's loss, whose variances are learned."""

import math

import torch
from torch import Tensor, nn

from memmods.graph.relative import RelativeFrame
from memmods.models.decoders import Prediction
from memmods.models.elbo import Loss, Target, divergence, masked_mean
from memmods.models.passes import Pass

PRICE = 0.1  # of a relation, so that one whose force changes nothing is switched off
DOUBT = 0.003  # keeps the posterior short of certainty, where a wrong type would get no gradient
WARM_UP = 200  # training steps; against a wide likelihood, any KL switches relations off for good
PACE = 10  # log variances move this many times faster than other parameters
FLOOR, HEAVY_FLOOR = -7.0, -12.0  # of a log variance, in units of constant velocity's error
FREEDOM = 3  # degrees of freedom of the heavy-tailed likelihood
# The outlook's loss is quadratic up to this squared error, in variances, and linear beyond.
KNEES = {"squared": 4.0, "distance": 0.01}


def _above(floor: float, value: Tensor) -> Tensor:
    return floor + nn.functional.softplus(value - floor)


def expected_error(prediction: Prediction, change: Tensor, weights: Tensor) -> Tensor:
    """The mean squared error over all graphs whose edges have the probabilities ``weights``.

    Forces add and edges are independent, so it is the error of the mean plus each edge's variance.
    """
    assert prediction.forces is not None
    mean = (weights.unsqueeze(-1) * prediction.forces).sum(-2, keepdim=True)
    variance = (weights * (prediction.forces - mean).square().sum(-1)).sum((3, 4))
    return (prediction.change - change).square().sum(-1) + variance.unsqueeze(-1)


class CalibratedELBO(nn.Module):
    """The ELBO with learned variances, a price on relations, and the outlook's error.

    A step's likelihood is Gaussian because one with heavy tails takes rare forces for outliers.
    A decoder of long-range forces gives each step its own noise, and gets Student's t, because
    there close encounters would drown all other forces. The module counts its own training steps,
    so the warm-up needs nothing from a training loop.
    """

    updates: Tensor

    def __init__(self, frame: RelativeFrame, horizon: int, outlook_loss: str) -> None:
        super().__init__()
        self.dimensions, self.knee = frame.dimensions, KNEES[outlook_loss]
        self.step_noise = nn.Parameter(torch.zeros(frame.stride))
        self.outlook_noise = nn.Parameter(torch.zeros(horizon))
        self.register_buffer("updates", torch.tensor(0))

    def forward(self, frame: RelativeFrame, run: Pass, target: Target) -> Loss:
        scene, prediction, prior, posterior = run
        prior, posterior = prior.log_softmax(-1), posterior.log_softmax(-1)
        weights = posterior.exp()
        if scene.edge_mask is not None:
            weights = weights * scene.edge_mask.unsqueeze(-1)
        nll = self._step_loss(prediction, target, weights)
        kl = masked_mean(divergence(posterior, prior), scene.edge_mask)
        related = masked_mean(weights[..., 1:].sum(-1), scene.edge_mask)
        # The bound spares types that are ruled out, whose logits are a constant.
        certainty = masked_mean(-posterior.clamp(min=-30).mean(-1), scene.edge_mask)
        if self.training:
            self.updates += 1
        warm = (self.updates / WARM_UP).clamp(max=1).square()
        relations = warm * (kl + PRICE * related) + DOUBT * certainty
        return Loss(nll + relations + self._outlook_loss(frame, prediction, target), nll, kl)

    def disturb(self, prediction: Prediction, direct: bool) -> Tensor:
        """The last step's change, or its outlook, with a smooth error like those of training."""
        if direct:
            # The squared error, in variances, at which the outlook's variance has no gradient.
            half = self.dimensions**2 / (1 + self.knee) / 2
            usual = half + math.sqrt(half**2 + 2 * half * self.knee)
            variance = self._outlook_log_variance().exp() * usual / (2 * self.dimensions)
        else:
            variance = self._step_log_variance(prediction).exp()
            variance = variance.expand(prediction.change.shape[:-1])[:, -1]
        change = prediction.last(direct)
        turn = torch.randn_like(change[..., :1, : self.dimensions]) * variance.sqrt().unsqueeze(-1)
        return change + nn.functional.pad(turn, (self.dimensions, 0))

    def _step_log_variance(self, prediction: Prediction) -> Tensor:
        if prediction.noise is None:
            return _above(FLOOR, PACE * self.step_noise)
        return _above(HEAVY_FLOOR, PACE * self.step_noise + prediction.noise)

    def _outlook_log_variance(self) -> Tensor:
        return _above(FLOOR, PACE * self.outlook_noise)

    def _step_loss(self, prediction: Prediction, target: Target, weights: Tensor) -> Tensor:
        stride, log_variance = len(self.step_noise), self._step_log_variance(prediction)
        error = expected_error(prediction, target.change[..., :stride, :], weights)
        error = error / log_variance.exp()
        if prediction.noise is not None:  # concave in the error, so the ELBO stays a lower bound
            error = (FREEDOM + self.dimensions) * (error / FREEDOM).log1p()
        return masked_mean(error + self.dimensions * log_variance, target.known[..., :stride]) / 2

    def _outlook_loss(self, frame: RelativeFrame, prediction: Prediction, target: Target) -> Tensor:
        assert prediction.outlook is not None
        error = frame.kinematics.displacement(prediction.outlook - target.change).square().sum(-1)
        log_variance = self._outlook_log_variance()
        distance = ((1 + self.knee) * (error / log_variance.exp() + self.knee)).sqrt()
        return masked_mean(2 * distance + self.dimensions * log_variance, target.known)
