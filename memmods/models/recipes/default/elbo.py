"""The default recipe's losses, whose variances are learned."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from memmods.graph import RelativeFrame
from memmods.models.decoder import Prediction
from memmods.models.objective import Loss, Objective, Target, divergence, masked_mean
from memmods.models.recipes.default.posterior import weigh_graphs
from memmods.models.recipes.default.reach import Reach
from memmods.models.step import Output

SPARSITY_PENALTY = 0.1  # per relation, so that one whose force changes nothing is switched off
SPREAD_WEIGHT, MODES_WEIGHT = 0.1, 8.0  # of their heads' losses
CONFIDENCE_PENALTY = 0.003  # at a certain posterior, a wrong type would get no gradient
KL_WARM_UP = 200  # training steps; against a wide likelihood, any KL turns relations off for good
LOG_VARIANCE_SCALE = 10  # so that log variances move this much faster than other parameters
LOG_VARIANCE_FLOOR = -7.0  # in units of constant velocity's error
HEAVY_TAILED_FLOOR = -12.0  # the same under Student's t
DEGREES_OF_FREEDOM = 3
# The outlook's loss is quadratic up to this squared error, in variances, and linear beyond.
HUBER_THRESHOLDS = {"squared": 4.0, "distance": 0.01}


class LearnedVarianceELBO(Objective):
    """Eq 1 with a learned variance and a sparsity penalty. It suits any decoder.

    The likelihood is Gaussian because one with heavy tails takes rare forces for outliers. The
    module counts its own training steps, so the warm-up needs nothing from a training loop.
    """

    updates: Tensor

    def __init__(self, frame: RelativeFrame) -> None:
        super().__init__()
        self.dimensions, self.horizon = frame.dimensions, frame.stride
        self.step_noise = nn.Parameter(torch.zeros(frame.stride))
        self.register_buffer("updates", torch.tensor(0))

    def reset_running_stats(self) -> None:
        """Start the warm-up again."""
        self.updates.zero_()

    def unexplained(self) -> Tensor:
        """The share of constant velocity's squared error that a step leaves, with no gradient."""
        return self._gaussian_log_variance().detach().exp().mean().clamp(max=1)

    def forward(self, frame: Any, output: Output, target: Target) -> Loss:
        scene, prediction, prior, posterior = output
        prior, posterior = prior.log_softmax(-1), posterior.log_softmax(-1)
        weights = posterior.exp()
        if scene.edge_mask is not None:
            weights = weights * scene.edge_mask.unsqueeze(-1)
        nll = self._step_loss(prediction, target, weights)
        kl = masked_mean(divergence(posterior, prior), scene.edge_mask)
        related = masked_mean(weights[..., 1:].sum(-1), scene.edge_mask)
        # The bound spares types that are ruled out, whose logits are a constant.
        confidence = masked_mean(-posterior.clamp(min=-30).mean(-1), scene.edge_mask)
        if self.training:
            self.updates += 1
        warm = (self.updates / KL_WARM_UP).clamp(max=1).square()
        relations = warm * (kl + SPARSITY_PENALTY * related) + CONFIDENCE_PENALTY * confidence
        return Loss(nll + relations, nll, kl)

    def sample(self, prediction: Prediction, direct: bool) -> Tensor:
        """The last changes, with a smooth error like those of training."""
        change, deviation = prediction.last(direct), self._variance(prediction, direct).sqrt()
        noise = torch.randn_like(change[..., :1, : self.dimensions]) * deviation.unsqueeze(-1)
        return change + nn.functional.pad(noise, (self.dimensions, 0))

    def _step_loss(self, prediction: Prediction, target: Target, weights: Tensor) -> Tensor:
        stride, log_variance = len(self.step_noise), self._step_log_variance(prediction)
        error = prediction.squared_error(target.change[..., :stride, :], weights)
        error = self._energy(error / log_variance.exp())
        return masked_mean(error + self.dimensions * log_variance, target.known[..., :stride]) / 2

    def _energy(self, standardised_error: Tensor) -> Tensor:
        return standardised_error

    def _step_log_variance(self, prediction: Any) -> Tensor:
        return self._gaussian_log_variance()

    def _gaussian_log_variance(self) -> Tensor:
        return _soft_floor(LOG_VARIANCE_FLOOR, LOG_VARIANCE_SCALE * self.step_noise)

    def _variance(self, prediction: Prediction, direct: bool) -> Tensor:
        variance = self._step_log_variance(prediction).exp()
        return variance.expand(prediction.change.shape[:-1])[:, -1]


class ForceELBO(LearnedVarianceELBO):
    """For a ``ForceDecoder``: the exact expectation over relations, plus the outlook's error."""

    has_posterior = True

    def __init__(self, frame: RelativeFrame, horizon: int, outlook_loss: str) -> None:
        super().__init__(frame)
        self.horizon, self.threshold = horizon, HUBER_THRESHOLDS[outlook_loss]
        self.outlook_noise = nn.Parameter(torch.zeros(horizon))

    def relation_weights(self, posterior: Tensor) -> Tensor:
        return posterior.softmax(-1)

    def forward(self, frame: Any, output: Output, target: Target) -> Loss:
        loss, nll, kl = super().forward(frame, output, target)
        loss = loss + self._outlook_loss(frame, output.prediction, target)
        for head, weight in (self.spread, SPREAD_WEIGHT), (self.modes, MODES_WEIGHT):
            if head is not None:
                loss = loss + weight * head.loss(frame, output.prediction, target)
        return Loss(loss, nll, kl)

    def muon_weights(self) -> list[Tensor]:
        return [] if self.modes is None else self.modes.hidden_weights()

    def posterior(self, output: Output, target: Target) -> Tensor:
        prediction: Any = output.prediction
        stride, present = len(self.step_noise), output.scene.edge_mask
        position, velocity = (target.change[..., :stride, :] - prediction.change).chunk(2, -1)
        precision = (-self._step_log_variance(prediction)).exp().expand(position.shape[:-1])

        def energy(added: Tensor) -> Tensor:
            error = (velocity - added.movedim(-2, 0).unsqueeze(-2)).square() + position.square()
            energies = self._energy(error.sum(-1) * precision) * target.known[..., :stride]
            return energies.sum(-1).movedim(0, -1) / 2

        weights = self.relation_weights(output.posterior)
        weights = weights if present is None else weights * present.unsqueeze(-1)
        return weigh_graphs(output.prior, weights, prediction.forces, energy)

    def _outlook_loss(self, frame: RelativeFrame, prediction: Any, target: Target) -> Tensor:
        error = frame.kinematics.displacement(prediction.outlook - target.change).square().sum(-1)
        log_variance = self._outlook_log_variance()
        distance = ((1 + self.threshold) * (error / log_variance.exp() + self.threshold)).sqrt()
        return masked_mean(2 * distance + self.dimensions * log_variance, target.known)

    def _outlook_log_variance(self) -> Tensor:
        return _soft_floor(LOG_VARIANCE_FLOOR, LOG_VARIANCE_SCALE * self.outlook_noise)

    def _variance(self, prediction: Prediction, direct: bool) -> Tensor:
        if not direct:
            return super()._variance(prediction, direct)
        # The squared error, in variances, at which the outlook's variance has no gradient.
        half = self.dimensions**2 / (1 + self.threshold) / 2
        usual = half + math.sqrt(half**2 + 2 * half * self.threshold)
        return self._outlook_log_variance().exp() * usual / (2 * self.dimensions)


class LongRangeELBO(ForceELBO):
    """Student's t, with a scale for each entity and step, as close encounters would dominate."""

    def __init__(self, frame: RelativeFrame, horizon: int, outlook_loss: str, stated: bool) -> None:
        super().__init__(frame, horizon, outlook_loss)
        self.reach = Reach(stated)

    def _energy(self, standardised_error: Tensor) -> Tensor:
        # It is concave in the error, so the ELBO stays a lower bound.
        freedom = DEGREES_OF_FREEDOM
        energy = (freedom + self.dimensions) * (standardised_error / freedom).log1p()
        return self.reach(energy, standardised_error)

    def _step_log_variance(self, prediction: Any) -> Tensor:
        learned = LOG_VARIANCE_SCALE * self.step_noise + prediction.noise
        return self.reach(_soft_floor(HEAVY_TAILED_FLOOR, learned), self._gaussian_log_variance())


def _soft_floor(floor: float, value: Tensor) -> Tensor:
    return floor + nn.functional.softplus(value - floor)
