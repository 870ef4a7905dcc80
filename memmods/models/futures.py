"""Several futures from one past: draws around a forecast, and distinct modes."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from memmods.models.rollout import Forecast, Rollout

Known = tuple[Tensor | None, Tensor | None, Tensor | None]  # arrivals, stays and context


class Modes(NamedTuple):
    """Distinct futures of each entity, the most probable first."""

    trajectory: Tensor
    """``(modes, batch, steps, entities, features)`` in the caller's units; 0 for the absent."""
    probability: Tensor
    """``(modes, batch, entities)``: that a mode lies nearest to the truth; 0 for the absent."""


torch.serialization.add_safe_globals([Modes])


def modes_from(rollout: Rollout, head: Any, steps: int) -> Modes:
    """The normalised modes that follow what ``rollout`` has observed."""
    scene, prediction, _, _ = rollout.output
    changes, logits = head.changes(rollout.frame, prediction)
    probability, order = logits.to(changes.dtype).softmax(-1).sort(descending=True, stable=True)
    changes = changes[..., :steps, :].take_along_dim(order[..., None, None], 2)
    frames = rollout.frame.advance(scene.origin[:, -1, :, None], changes)
    return Modes(frames.permute(2, 0, 3, 1, 4), probability.permute(2, 0, 1))


def samples_from(rollout: Rollout, spread: Any, samples: int, steps: int, known: Known) -> Forecast:
    """One normalised forecast with ``samples`` draws of its error, along the batch axis.

    An entity's error starts again after each frame of it that is known.
    """

    def draw(steps: int) -> Tensor:
        scales = spread.scales(rollout.frame, rollout.output.prediction)
        return spread.draw(*scales, samples, steps)

    def restart(done: int, who: Tensor) -> None:
        later = torch.nn.functional.pad(draw(steps - done - 1), (0, 0, 0, 0, 1, 0))
        errors[:, :, done:] = later.where(who.unsqueeze(-1), errors[:, :, done:])

    errors = draw(steps)
    x, relations, mask = rollout.run(steps, *known, restart)
    return Forecast(
        (x + errors).flatten(0, 1), *(torch.cat([t] * samples) for t in (relations, mask))
    )
