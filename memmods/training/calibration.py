"""What is fitted without gradients: a forecast's linear fallback, and the width of its samples."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from memmods.data import Trajectories
from memmods.graph.motion import LAGS, follow_motion
from memmods.models import RelationalModel
from memmods.models.base import evaluating
from memmods.models.inputs import normalised
from memmods.models.recipes.default.fallback import Examples
from memmods.models.recipes.default.outlook import Outlook
from memmods.training.batches import pieces
from memmods.training.evaluation import check_context, staying, to_model
from memmods.training.windows import LONGEST_WINDOW, forecast_tasks

MOST_EXAMPLES = 2**14
EFFORT = 4  # a quantile needs more windows than a mean


def linear_outlook(model: RelationalModel) -> Outlook | None:
    """The model's outlook, if it has one that falls back on a regression."""
    outlooks = (part for part in model.modules() if isinstance(part, Outlook))
    return next((outlook for outlook in outlooks if outlook.fallback is not None), None)


@torch.no_grad()
def fit_fallback(model: RelationalModel, train: Trajectories, valid: Trajectories) -> None:
    """Fit that regression to ``train``, with the penalties that ``valid`` favours.

    One that has been fitted stays.
    """
    if (
        (outlook := linear_outlook(model))
        and outlook.fallback
        and not outlook.fallback.weight.any()
    ):
        outlook.fallback.fit(
            *(_examples(model.frame, part, outlook.horizon) for part in (train, valid))
        )


def _examples(frame: Any, data: Trajectories, horizon: int) -> Examples:
    """An even sample of the moments at which an entity is present, and stays for the next frame."""
    moments = (data.mask[:, :-1] & data.mask[:, 1:]).nonzero()
    # A golden-ratio sequence, as a fixed step could keep hitting one entity or one frame.
    places = torch.arange(min(len(moments), MOST_EXAMPLES), device="cpu")
    if len(places) < len(moments):
        places = (places.double() * (5**0.5 - 1) / 2 % 1 * len(moments)).long()
    scene, now, entity = moments[places].unsqueeze(-1).unbind(1)
    time = now + torch.arange(-LAGS, horizon + 1, device=now.device)
    index = scene, time.clamp(0, data.x.shape[1] - 1), entity
    mask = (data.mask[index] & (time == index[1])).to(frame.centre.device)
    x = frame.normalise(data.x[index]).masked_fill(~mask.unsqueeze(-1), 0)
    past = x[:, : LAGS + 1, None], mask[:, : LAGS + 1, None]
    origin, _, age, recent = (t[:, -1, 0] for t in follow_motion(*past, None, frame)[0])
    known = staying(mask, LAGS + 1)
    change = frame.change(origin, x[:, LAGS + 1 :]) * known.unsqueeze(-1)
    return Examples(*(part.cpu() for part in (recent, age, change, known.sum(1))))


@torch.no_grad()
def calibrate_samples(
    model: RelationalModel,
    valid: Trajectories,
    seen: int | None = None,
    window: int = LONGEST_WINDOW,
) -> None:
    """Make a model's samples spread as its errors on ``valid`` do.

    :func:`fit` does this last. Call it after a loop of your own, after setting ``model.direct``, or
    with held-out scenes of a new place.

    Args:
        model: A model of the default recipe.
        valid: Scenes that it was not trained on.
        seen: Frames seen before each forecast. Default: a fifth and a half of the window.
        window: The most frames that a window has.
    """
    spread, frame = model.elbo.spread, model.frame
    if spread is None:
        raise TypeError(
            "expected a model that predicts its own spread, got one without; build it with the "
            "default recipe's decoder and objective, and spread=True"
        )
    check_context(model, valid)
    paths: list[Tensor] = []
    for windows, start, steps in forecast_tasks(model, valid, window, seen, EFFORT):
        steps = min(steps, spread.paths.shape[1])
        for piece in pieces(windows):
            x, mask = to_model(model, piece.joined, piece.mask)
            x, mask = x[:, : start + steps], mask[:, : start + steps]
            x = normalised(frame, x, mask)
            with evaluating(model):
                rollout = model.begin(x[:, :start], mask[:, :start], model.direct)
                scales = spread.scales(frame, rollout.output.prediction)
                errors = frame.split(x[:, start:])[0] - rollout.run(steps).trajectory
            scored = staying(mask, start)
            errors = errors.where(scored.unsqueeze(-1), torch.nan)
            found = spread.standardise(errors, *scales)[scored[:, 0]]
            paths.append(
                pad(found, (0, 0, 0, 0, 0, spread.paths.shape[1] - steps), value=torch.nan)
            )
    spread.keep(torch.cat(paths))
