"""How each recipe trains: its default schedule, its optimisers and its validation error."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.optim import AdamW, Optimizer

from memmods.data import Trajectories
from memmods.models import RelationalModel
from memmods.training.batches import pieces
from memmods.training.calibration import linear_outlook
from memmods.training.evaluation import evaluate, to_model
from memmods.training.muon import Muon
from memmods.training.windows import LONGEST_WINDOW, forecast_tasks, like_training


class Defaults(NamedTuple):
    """Values for the arguments of :func:`fit` that the caller leaves out."""

    steps: int
    """Optimiser steps."""
    learning_rate: float
    """The highest rate."""
    weight_decay: float
    """Decoupled decay."""
    validations: int | None
    """How many times to validate, or ``None`` for after every epoch."""


@dataclass(frozen=True)
class Schedule:
    """The arguments of :func:`fit`, with nothing left out."""

    steps: int
    batch_size: int
    learning_rate: float
    weight_decay: float
    window: int
    seen: int | None
    validate_every: int
    seed: int


class Policy(ABC):
    """How :func:`fit` trains a model. Pass one as ``policy=`` in place of the recipe's.

    Attributes:
        max_gradient_norm: Gradients are clipped to this.
    """

    max_gradient_norm = math.inf

    def window(self, model: RelationalModel, train: Trajectories, seen: int | None) -> int:
        """Frames per window, unless the caller says."""
        first, end = train.spans()
        return min(int((end - first).max()), LONGEST_WINDOW * model.frame.stride)

    def batch_size(self, model: RelationalModel, train: Trajectories, window: int) -> int:
        """Windows per step, unless the caller says."""
        return 16

    @abstractmethod
    def defaults(self, steps_per_epoch: int) -> Defaults:
        """The rest of the schedule, unless the caller says."""

    @abstractmethod
    def optimisers(self, model: RelationalModel, schedule: Schedule) -> list[Optimizer]:
        """Optimisers that share the model's parameters between them."""

    @abstractmethod
    def rate(self, step: int, schedule: Schedule) -> float:
        """The learning rate of a step, counted from 0."""

    @abstractmethod
    def validation(
        self, model: RelationalModel, valid: Trajectories, schedule: Schedule
    ) -> Callable[[], float]:
        """A function that gives the model's present error, by which its weights are chosen."""


class PaperPolicy(Policy):
    """Adam for 400 epochs, at a rate that is halved midway. The likelihood chooses the weights."""

    def defaults(self, steps_per_epoch: int) -> Defaults:
        return Defaults(400 * steps_per_epoch, 5e-4, weight_decay=0.0, validations=None)

    def optimisers(self, model: RelationalModel, schedule: Schedule) -> list[Optimizer]:
        return [_adamw(model.parameters(), schedule, beta2=0.999)]

    def rate(self, step: int, schedule: Schedule) -> float:
        return schedule.learning_rate * (1 if step / schedule.steps < 0.5 else 0.5)

    def validation(
        self, model: RelationalModel, valid: Trajectories, schedule: Schedule
    ) -> Callable[[], float]:
        windows = like_training(valid, schedule.window, overlap=False)

        def negative_log_likelihood() -> float:
            total = sum(
                float(model(*to_model(model, piece.joined, piece.mask)).nll) * len(piece)
                for piece in pieces(windows)
            )
            return total / len(windows)

        return negative_log_likelihood


class DefaultPolicy(Policy):
    """Muon and AdamW, with a warm-up and a cosine decay. The forecast error chooses the weights."""

    max_gradient_norm = 1.0

    EPOCHS, FEWEST_STEPS, MOST_STEPS = 20, 800, 20_000
    LUCK = 4  # over the number of horizons in the validation tracks, the gain that luck can give
    BATCH_EDGES = 2**16  # over all the steps of a batch

    def window(self, model: RelationalModel, train: Trajectories, seen: int | None) -> int:
        """A short recording is cut finer, or every batch would be the same."""
        frames, least = int(train.mask.any(-1).sum()), 2 * max(model.frame.horizon, seen or 0)
        return min(super().window(model, train, seen), max(frames // 4, least))

    def batch_size(self, model: RelationalModel, train: Trajectories, window: int) -> int:
        entities = float(train.mask.sum(-1).amax(1).float().mean())
        senders = min(entities, (model.frame.neighbours or math.inf) + 1)
        edges = entities * senders * window / model.frame.stride
        return max(min(int(self.BATCH_EDGES / edges), super().batch_size(model, train, window)), 1)

    def defaults(self, steps_per_epoch: int) -> Defaults:
        steps = min(max(self.EPOCHS * steps_per_epoch, self.FEWEST_STEPS), self.MOST_STEPS)
        # Weights fade over about 100 epochs, so small data is regularised the most.
        return Defaults(steps, 5e-3, min(max(2 / steps_per_epoch, 0.03), 0.3), validations=5)

    def optimisers(self, model: RelationalModel, schedule: Schedule) -> list[Optimizer]:
        offered = {
            *model.source.parameters(),
            *model.decoder.muon_weights(),
            *model.elbo.muon_weights(),
        }
        muon = {weight for weight in offered if weight.ndim == 2 and min(weight.shape) >= 8}
        return [
            _adamw((p for p in model.parameters() if p not in muon), schedule, beta2=0.98),
            Muon(
                (p for p in model.parameters() if p in muon),
                schedule.learning_rate,
                schedule.weight_decay,
            ),
        ]

    def rate(self, step: int, schedule: Schedule) -> float:
        done = step / schedule.steps
        warm, decay = min(0.04 + done / 0.1, 1), math.cos(math.pi * max(done - 0.1, 0) / 0.9)
        return schedule.learning_rate * warm * (1 + decay) / 2

    def validation(
        self, model: RelationalModel, valid: Trajectories, schedule: Schedule
    ) -> Callable[[], float]:
        """The function also sets ``model.direct``, and the trust in the outlook's network.

        A network must beat the linear fallback by more than luck would on so much validation data.
        """
        tasks = forecast_tasks(model, valid, schedule.window, schedule.seen)
        outlook, stretches = linear_outlook(model), float(valid.mask.sum()) / model.elbo.horizon
        luck = 0 if outlook is None else self.LUCK / stretches

        def error(direct: bool, trust: float = 1) -> float:
            model.direct = direct
            if outlook is not None:
                outlook.trust.fill_(trust)
            mean = torch.cat([evaluate(model, *task).squared for task in tasks]).nanmean()
            return float(mean.nan_to_num(math.inf, math.inf))

        fallback_error = cache(partial(error, True, 0))  # which no training changes

        def forecast_error() -> float:
            steps = error(direct=False)
            if not model.decoder.has_outlook:
                return steps
            trust, direct = 1.0, error(direct=True)
            if outlook is not None:
                trust, direct = _trust(fallback_error(), error(True, 0.5), direct, luck)
                outlook.trust.fill_(trust)
            model.direct = direct < steps * (1 + luck)
            return direct if model.direct else steps

        return forecast_error


def _trust(none: float, half: float, full: float, luck: float) -> tuple[float, float]:
    """The network's share of a forecast, and its error, from the errors of three shares.

    The error is a parabola in the share. The best share is shrunk as James and Stein's estimator
    is: to nothing, if it saves no more than ``luck`` times the error.
    """
    curve, slope = 2 * (full - 2 * half + none), 4 * half - 3 * none - full
    best = min(max(-slope / (2 * curve), 0), 1) if curve > 0 else 1
    gain = -best * (slope + best * curve)
    if not gain > luck * none:
        return 0, none
    trust = best * (1 - luck * none / gain)
    return trust, none + trust * (slope + trust * curve)


POLICIES: dict[str, Policy] = {"default": DefaultPolicy(), "paper": PaperPolicy()}
"""By the name of their recipe."""


def _adamw(parameters: Iterable[Tensor], schedule: Schedule, beta2: float) -> AdamW:
    """With decay on weight matrices alone."""
    parameters = list(parameters)
    groups: list[dict[str, Any]] = [
        {"params": [p for p in parameters if p.ndim == 2]},
        {"params": [p for p in parameters if p.ndim != 2], "weight_decay": 0.0},
    ]
    return AdamW(groups, betas=(0.9, beta2), weight_decay=schedule.weight_decay, fused=True)
