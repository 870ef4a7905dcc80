"""Ways of testing a forecaster, each with its ridge regression."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from einops import rearrange
from torch import Tensor

from memmods.data import Trajectories
from memmods.models import RelationalModel, Ridge
from memmods.training import Errors, evaluate, evaluate_arrivals

Forecaster = RelationalModel | Callable[..., Tensor]


@dataclass
class Protocol:
    """See the first frames of each test scene, and forecast the next.

    Attributes:
        name: The title of its table.
        test: The scenes.
        seen: Frames given.
        steps: Frames forecast.
        columns: The steps whose error the table shows.
        centred: Whether ridge regression measures positions from the scene's centroid.
        whole_tracks: Score only entities present throughout.
    """

    name: str
    test: Trajectories
    seen: int
    steps: int
    columns: tuple[int, ...]
    centred: bool = False
    whole_tracks: bool = False

    def score(self, model: Forecaster, train: Trajectories) -> Errors:
        """Errors in the units that ``train`` sets."""
        return evaluate(
            model, self.test, self.seen, self.steps, units=train, whole_tracks=self.whole_tracks
        )

    def ridge(self, train: Trajectories, valid: Trajectories) -> Forecaster:
        """Ridge regression over all entities, or over each alone where they come and go."""
        windows = [part.windows(self.seen + self.steps, 2) for part in (train, valid)]
        if all(part.mask.all() for part in windows):
            return Ridge(windows[0].x, windows[1].x, self.seen, self.centred, train.layout)
        lone = [part.x.transpose(1, 2)[part.mask.all(1)].unsqueeze(2) for part in windows]
        ridge = Ridge(lone[0], lone[1], self.seen, centred=True, layout=train.layout)

        def each(x: Tensor, steps: int, mask: Tensor) -> Tensor:
            forecast = ridge(rearrange(x, "scene time entity f -> (scene entity) time 1 f"), steps)
            return rearrange(
                forecast, "(scene entity) time 1 f -> scene time entity f", scene=len(x)
            )

        return each


class ArrivalProtocol(Protocol):
    """Forecast every entity after its own first frames, while others come and go."""

    def score(self, model: Forecaster, train: Trajectories) -> Errors:
        if isinstance(model, RelationalModel):
            return evaluate_arrivals(model, self.test, self.seen, self.steps, units=train)
        return evaluate(model, self._from_arrival(), self.seen, self.steps, units=train)

    def _from_arrival(self) -> Trajectories:
        """Each entity as a scene of its own, which starts as it arrives."""
        length, appears = self.seen + self.steps, self.test.mask.any(1)
        x = torch.nn.functional.pad(self.test.x.transpose(1, 2)[appears], (0, 0, 0, length))
        mask = torch.nn.functional.pad(self.test.mask.mT[appears], (0, length))
        frames = mask.to(torch.uint8).argmax(1, keepdim=True) + torch.arange(length)
        rows = torch.arange(len(x)).unsqueeze(1)
        return self.test.like(x[rows, frames].unsqueeze(2), mask[rows, frames].unsqueeze(2))
