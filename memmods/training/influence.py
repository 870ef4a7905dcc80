"""Who influences whom, from how much held-out forecasts need each entity's past."""

from typing import NamedTuple

import torch
from torch import Tensor

from memmods.data import Tracks, Trajectories
from memmods.models.inputs import Array
from memmods.training.batches import SCORED_EDGES
from memmods.training.evaluation import (
    Forecaster,
    check_context,
    check_span,
    forecast_by,
    layout_for,
    staying,
)

SHIFTS = 4
"""Pasts that a sender is given in each scene: its own, and those from three other scenes."""

BLOCKS = 8
"""Runs of consecutive scenes. Each is shifted as a whole, so neighbouring scenes may be alike."""


class Influence(NamedTuple):
    """What :func:`influence` found. Both are NaN where nothing could be measured."""

    strength: Tensor
    """``(scenes, sender, receiver)``: how much the receiver's mean displacement error grows, in the
    data's units, when the sender's past comes from another scene. Without influence its mean is
    0."""
    p_value: Tensor
    """``(sender, receiver)``: the chance of such growth over all scenes, were the sender
    independent of the other entities. It is not corrected for the number of pairs."""


torch.serialization.add_safe_globals([Influence])


def influence(model: Forecaster, data: Trajectories | Array, seen: int, steps: int) -> Influence:
    """Replace each sender's past by its past in other scenes, and see whose forecasts get worse.

    This is an exact permutation test, whatever the model. It takes three forecasts of every scene
    for each entity. The least p-value is ``4 ** -(scenes // 4)``, and ``4 ** -8`` from 32 scenes.

    Args:
        model: A model or a function, as for :func:`memmods.evaluate`.
        data: Scenes that the model was not trained on, in order of time if they are cut from one
            recording. A p-value needs each entity to keep its place on the entity axis. Given
            :class:`~memmods.data.Tracks`, it is NaN for a place whose id changes.
        seen: Frames given.
        steps: Frames forecast.
    """
    data = data if isinstance(data, Trajectories) else Trajectories(data)
    check_span(data, seen, steps)
    check_context(model, data)
    scenes, _, entities, _ = data.x.shape
    if scenes < SHIFTS:
        raise ValueError(
            f"expected at least {SHIFTS} scenes to swap pasts between, got {scenes}; cut a long "
            f"recording with data.windows({seen + steps})"
        )
    donors, blocks = _donors(scenes)
    own = _errors(model, data, seen, steps, 0, donors[0])
    strengths, p_values = [], []
    for sender in range(entities):
        swapped = [_errors(model, data, seen, steps, sender, donor) for donor in donors[1:]]
        errors = torch.stack([own, *swapped])
        errors[..., sender] = torch.nan
        present = data.mask[:, :seen, sender].any(1, keepdim=True).cpu()
        strengths.append((errors[1:] - own).mean(0).where(present, torch.nan))
        p_values.append(_p_values(errors, blocks))
    strength, steady = torch.stack(strengths, 1), _keeps_its_place(data)
    tested = steady[:, None] & steady & ~strength.isnan().all(0)
    return Influence(strength, torch.stack(p_values).where(tested, torch.nan))


def _donors(scenes: int) -> tuple[Tensor, list[Tensor]]:
    """The scene whose past each scene gets, ``(SHIFTS, scenes)``, and the scenes of each block.

    A block turns by a quarter at each shift. The last few scenes may be in none, and go untested.
    """
    order, shifts = torch.arange(scenes, device="cpu"), torch.arange(SHIFTS, device="cpu")
    donors = (order - shifts[:, None] * (scenes // SHIFTS)) % scenes
    quartets = order[: scenes - scenes % SHIFTS].view(-1, SHIFTS)
    blocks = [part.flatten() for part in quartets.tensor_split(min(BLOCKS, len(quartets)))]
    for block in blocks:
        donors[:, block] = torch.stack(
            [block.roll(n * len(block) // SHIFTS) for n in range(SHIFTS)]
        )
    return donors, blocks


def _errors(
    model: Forecaster, data: Trajectories, seen: int, steps: int, sender: int, donors: Tensor
) -> Tensor:
    """Mean displacement errors ``(scenes, entities)``, with the sender's past from ``donors``."""
    errors, layout, joined = [], layout_for(model, data), data.joined
    size = max(SCORED_EDGES // data.x.shape[2] ** 2, 1)
    for rows in torch.arange(len(data), device="cpu").split(size):
        x, mask = joined[rows, : seen + steps], data.mask[rows, : seen + steps]
        for part, whole in (x, joined), (mask, data.mask):
            part[:, :seen, sender] = whole[donors[rows], :seen, sender]
        forecast = forecast_by(model, x[:, :seen], steps, mask[:, :seen], data.layout)
        distance = (
            (layout.positions(forecast).cpu() - layout.positions(x[:, seen:]).cpu())
            .double()
            .norm(dim=-1)
        )
        scored = staying(mask, seen).cpu()
        if not distance[scored].isfinite().all():
            raise FloatingPointError(
                "expected finite forecasts, got NaN or infinity; forecast fewer steps, or check "
                "the model with memmods.evaluate"
            )
        errors.append(distance.where(scored, torch.nan).nanmean(1))
    return torch.cat(errors)


def _p_values(errors: Tensor, blocks: list[Tensor]) -> Tensor:
    """The share of all ways to shift the blocks that forecast as well as no shift does.

    ``errors`` is ``(SHIFTS, scenes, receivers)``. Each counts relative to its scene's mean, so that
    a few hard scenes do not decide.
    """
    relative = (errors / errors.mean(0)).nan_to_num(1)
    totals = relative.new_zeros(1, errors.shape[2])
    for block in blocks:
        totals = (totals[:, None] + relative[:, block].sum(1)).flatten(0, 1)
    return (totals <= totals[0] + 1e-6).double().mean(0)  # a rounding error is a tie


def _keeps_its_place(data: Trajectories) -> Tensor:
    """For each place on the entity axis, whether it holds one id throughout, as far as is known."""
    ids = data.ids if isinstance(data, Tracks) else []
    held = [{scene[n] for scene in ids if n < len(scene)} for n in range(data.x.shape[2])]
    return torch.tensor([len(names) <= 1 for names in held], device="cpu")
