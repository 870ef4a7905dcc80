"""What ``fit`` settles from whole datasets, settled from the batches of a user's own loop."""

from typing import Any

import torch
from torch import Tensor

from memmods.data.trajectories import spans

SETTLING_UPDATES = 3
"""Changes of the weights after which the normalisation stays. Until then nothing has been learned,
and a batch may be no more than a check of shapes."""

COMPARISON_INTERVAL = 64
"""Batches between comparisons of the two ways to forecast. Early ones come more often."""


class OwnLoop:
    """Watches the batches that a model is trained on."""

    def __init__(self) -> None:
        self.fingerprints: list[float] = []
        self.batches = 0
        self.errors = torch.zeros(2, device="cpu")

    @torch.no_grad()
    def normalise(self, model: Any, x: Tensor, mask: Tensor | None) -> None:
        """Set the normalisation from this batch, for good once the optimiser is at work."""
        fingerprint = float(sum(weight.float().abs().sum() for weight in model.parameters()))
        if fingerprint not in self.fingerprints:
            self.fingerprints.append(fingerprint)
        if model.training or len(self.fingerprints) > 1:  # it may be trained in evaluation mode
            model.calibrate(x, mask)
            model.calibrated &= len(self.fingerprints) > SETTLING_UPDATES

    def prefers_outlook(self, model: Any, x: Tensor, mask: Tensor) -> bool:
        """Whether the outlook has lately forecast better than single steps, on unseen batches.

        ``x`` is normalised, with any padding last.
        """
        self.batches += 1
        interval = min(COMPARISON_INTERVAL, 2 ** (self.batches.bit_length() - 1))
        if self.batches % interval == 0:
            seen = max(int(spans(mask)[1].max()) // 2, 1)
            steps = min(x.shape[1] - seen, model.elbo.horizon)
            truth, _ = model.frame.split(x[:, seen : seen + steps].detach())
            scored = mask[:, seen - 1 : seen + steps].cummin(1).values[:, 1:]
            self.errors /= 2
            for direct in False, True:
                forecast = model.roll_out(x[:, :seen], steps, mask[:, :seen], direct).trajectory
                error = (forecast - truth)[scored].square().sum()
                self.errors[int(direct)] += float(error.nan_to_num(1e30, 1e30))
        return bool(self.errors[1] < self.errors[0])
