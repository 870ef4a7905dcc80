"""How each recipe trains: its schedule, its optimiser and its validation error."""

import math
from dataclasses import dataclass
from typing import Any

import torch

from memmods.data import Trajectories
from memmods.models import RelationalModel
from memmods.training.batches import from_first_frame, pieces, spans
from memmods.training.evaluation import evaluate, to_model
from memmods.training.muon import Muon

STEPS = 800, 20_000  # the fewest and the most that the default recipe takes unasked
EPOCHS = 20
PAPER_EPOCHS = 400
WINDOW = 200  # model steps, beyond which scenes are cut
BATCH_EDGES = 2**16  # over all the steps of a batch whose size is not given
VALIDATIONS = 5
VALID_SCENES, VALID_EDGES = 256, 2**18


@dataclass(frozen=True)
class Schedule:
    """Everything that decides a run, beside its model and data."""

    paper: bool
    steps: int
    batch_size: int
    learning_rate: float
    weight_decay: float
    window: int
    seen: int | None
    validate_every: int
    seed: int

    def rate(self, step: int) -> float:
        """The paper halves its rate midway. The default warms up, then follows a cosine to 0."""
        done = step / self.steps
        if self.paper:
            return self.learning_rate * (1 if done < 0.5 else 0.5)
        warm = min(0.04 + done / 0.1, 1)
        return self.learning_rate * warm * (1 + math.cos(math.pi * max(done - 0.1, 0) / 0.9)) / 2

    def optimisers(self, model: RelationalModel) -> list[torch.optim.Optimizer]:
        """Muon where it suits and AdamW for the rest, with decay on weight matrices alone."""
        muon = {} if self.paper else _muon_weights(model)
        rest = [p for name, p in model.named_parameters() if name not in muon]
        groups: list[dict[str, Any]] = [
            {"params": [p for p in rest if p.ndim == 2]},
            {"params": [p for p in rest if p.ndim != 2], "weight_decay": 0.0},
        ]
        betas = (0.9, 0.999 if self.paper else 0.98)
        return [
            torch.optim.AdamW(groups, betas=betas, weight_decay=self.weight_decay, fused=True),
            Muon(muon.values(), self.learning_rate, self.weight_decay),
        ]


def _muon_weights(model: RelationalModel) -> dict[str, torch.Tensor]:
    """The hidden layers of the relations and the outlook. Elsewhere, Muon overfits small data."""
    return {
        name: weight
        for name, weight in model.named_parameters()
        if name.startswith(("source.", "decoder.outlook."))
        and "weight" in name
        and "curves" not in name
        if weight.ndim == 2 and min(weight.shape) >= 8
    }


def default_steps(model: RelationalModel, per_epoch: int) -> int:
    """The paper's epochs, or enough steps for small data and not too many for large."""
    if model.settings.paper:
        return PAPER_EPOCHS * per_epoch
    return min(max(EPOCHS * per_epoch, STEPS[0]), STEPS[1])


def default_decay(model: RelationalModel, per_epoch: int) -> float:
    """Weights fade over about 100 epochs, so small data is regularised the most."""
    return 0.0 if model.settings.paper else min(max(2 / per_epoch, 0.03), 0.3)


def validation_interval(paper: bool, steps: int, per_epoch: int, validations: int | None) -> int:
    """Steps between validations: unless their number is given, an epoch under the paper recipe."""
    return per_epoch if paper and validations is None else -(-steps // (validations or VALIDATIONS))


def default_window(model: RelationalModel, train: Trajectories) -> int:
    """Whole scenes, unless they are very long."""
    first, end = spans(train)
    return min(int((end - first).max()), WINDOW * model.frame.stride)


def default_batch_size(model: RelationalModel, train: Trajectories, window: int) -> int:
    """16 windows, or fewer of a crowded scene."""
    entities = float(train.mask.sum(-1).amax(1).float().mean())
    edges = entities**2 * window / model.frame.stride
    return 16 if model.settings.paper else max(min(int(BATCH_EDGES / edges), 16), 1)


def validation_windows(valid: Trajectories, window: int, model: RelationalModel) -> Trajectories:
    """Windows like those of training. The default recipe takes a bounded, even sample of them."""
    first, end = spans(valid)
    length = min(window, int((end - first).max()))
    if valid.x.shape[1] > length:
        stride = length if model.settings.paper else max(length // 2, 1)
        valid = from_first_frame(valid).windows(length, stride)
    edges = int(valid.mask.sum(-1).square().sum()) // model.frame.stride
    every = max(math.ceil(len(valid) / VALID_SCENES), math.ceil(edges / VALID_EDGES))
    return valid if model.settings.paper else valid[:: min(every, max(len(valid) // 8, 1))]


def forecast_starts(valid: Trajectories, seen: int | None) -> set[int]:
    """How many frames the default recipe's validation forecasts see."""
    frames = valid.x.shape[1]
    wanted = {frames // 5, frames // 2} if seen is None else {seen}
    starts = {min(max(start, 2), frames - 1) for start in wanted}
    if not any((valid.mask[:, start - 1] & valid.mask[:, start]).any() for start in starts):
        raise ValueError(
            f"expected an entity to forecast after {' or '.join(map(str, sorted(starts)))} frames "
            "of some validation window, got none; pass another seen, or more validation data"
        )
    return starts


@torch.no_grad()
def validation_error(model: RelationalModel, valid: Trajectories, schedule: Schedule) -> float:
    """The paper's negative log likelihood, or the default recipe's forecast error.

    The latter also leaves ``model.direct`` at whichever setting forecasts better.
    """
    if schedule.paper:
        total = sum(
            float(model(*to_model(model, piece.x, piece.mask)).nll) * len(piece)
            for piece in pieces(valid)
        )
        return total / len(valid)
    frames, starts, errors = valid.x.shape[1], forecast_starts(valid, schedule.seen), {}
    for model.direct in (False, True):
        curves = [
            evaluate(model, valid, seen, min(frames - seen, model.settings.horizon)).squared
            for seen in starts
        ]
        errors[model.direct] = float(torch.cat(curves).nanmean().nan_to_num(math.inf, math.inf))
    model.direct = errors[True] < errors[False]
    return errors[model.direct]
