"""How each recipe trains: its default schedule, its optimisers and its validation error."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.optim import AdamW, Optimizer

from memmods.data import Trajectories
from memmods.models import RelationalModel
from memmods.training.batches import pieces
from memmods.training.evaluation import evaluate, to_model
from memmods.training.muon import Muon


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
        windows = _windows(valid, schedule.window, overlap=False)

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
    BATCH_EDGES = 2**16  # over all the steps of a batch
    VALID_SCENES, VALID_EDGES = 256, 2**18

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
        offered = {*model.source.parameters(), *model.decoder.muon_weights()}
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
        """The function also leaves ``model.direct`` at whichever setting forecasts better."""
        windows = self._sample(_windows(valid, schedule.window, overlap=True), model.frame.stride)
        frames, starts = windows.x.shape[1], _forecast_starts(windows, schedule.seen)
        horizon = max(model.frame.horizon, model.elbo.horizon)
        settings = (False, True) if model.decoder.has_outlook else (False,)

        def forecast_error() -> float:
            errors = {}
            for model.direct in settings:
                curves = [
                    evaluate(model, windows, seen, min(frames - seen, horizon)).squared
                    for seen in starts
                ]
                mean = torch.cat(curves).nanmean()
                errors[model.direct] = float(mean.nan_to_num(math.inf, math.inf))
            model.direct = min(errors, key=errors.__getitem__)
            return errors[model.direct]

        return forecast_error

    def _sample(self, windows: Trajectories, stride: int) -> Trajectories:
        """An even sample of bounded size."""
        edges = int(windows.mask.sum(-1).square().sum()) // stride
        every = math.ceil(max(len(windows) / self.VALID_SCENES, edges / self.VALID_EDGES))
        return windows[:: min(every, max(len(windows) // 8, 1))]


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


def _windows(valid: Trajectories, window: int, overlap: bool) -> Trajectories:
    """Windows like those of training."""
    first, end = valid.spans()
    length = min(window, int((end - first).max()))
    if valid.x.shape[1] == length:
        return valid
    return valid.windows(length, max(length // 2, 1) if overlap else length)


def _forecast_starts(valid: Trajectories, seen: int | None) -> set[int]:
    """How many frames the validation forecasts see."""
    frames = valid.x.shape[1]
    wanted = {frames // 5, frames // 2} if seen is None else {seen}
    starts = {min(max(start, 2), frames - 1) for start in wanted}
    if not any((valid.mask[:, start - 1] & valid.mask[:, start]).any() for start in starts):
        raise ValueError(
            f"expected an entity to forecast after {' or '.join(map(str, sorted(starts)))} frames "
            "of some validation window, got none; pass another seen, or more validation data"
        )
    return starts
