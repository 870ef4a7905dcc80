"""Ways of testing a forecaster, each with its ridge regression."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import pad

from memmods.data import Trajectories
from memmods.data.trajectories import spans, take_frames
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
        entities: Score only these, and give the baselines only these.
    """

    name: str
    test: Trajectories
    seen: int
    steps: int
    columns: tuple[int, ...]
    centred: bool = False
    whole_tracks: bool = False
    entities: slice | None = None

    def score(self, model: Forecaster, train: Trajectories) -> Errors:
        """Errors in the units that ``train`` sets."""
        if isinstance(model, RelationalModel):
            return self._evaluate(model, self.test, train, entities=self.entities)
        return self._evaluate(model, self._scored(self.test), train)

    def samples(self, model: RelationalModel, train: Trajectories) -> dict[str, float]:
        """The least and greatest coverage of a 90% range over the steps, and the energy score."""
        scores = self._evaluate(model, self.test, train, entities=self.entities, samples=19)
        least, most = scores.coverage.aminmax()
        return {"least coverage": least, "most coverage": most, "energy": scores.energy.mean()}

    def ridge(self, train: Trajectories, valid: Trajectories) -> Forecaster:
        """Ridge regression, fitted to sliding windows."""
        windows = [self._scored(part).windows(self.seen + self.steps, 2) for part in (train, valid)]
        return Ridge(*windows, self.seen, self.centred)

    def _evaluate(self, model: Forecaster, test: Trajectories, train: Trajectories, **options):
        options |= {"units": self._scored(train), "whole_tracks": self.whole_tracks}
        return evaluate(model, test, self.seen, self.steps, **options)

    def _scored(self, data: Trajectories) -> Trajectories:
        if self.entities is None:
            return data
        return data.like(data.x[:, :, self.entities], data.mask[:, :, self.entities])


@dataclass
class ArrivalProtocol(Protocol):
    """Forecast every entity after its own first frames, while others come and go.

    Attributes:
        range_per_feature: Scale each feature to [-1, 1] on its own, as dNRI does for inD.
    """

    range_per_feature: bool = False

    def score(self, model: Forecaster, train: Trajectories) -> Errors:
        low, high = train.x[train.mask].aminmax(dim=0)
        units = (high - low).where(high > low, 2) / 2 if self.range_per_feature else train
        if isinstance(model, RelationalModel):
            return evaluate_arrivals(model, self.test, self.seen, self.steps, units=units)
        return evaluate(model, self._from_arrival(), self.seen, self.steps, units=units)

    def _from_arrival(self) -> Trajectories:
        """Each entity as a scene of its own, which starts as it arrives."""
        length, appears = self.seen + self.steps, self.test.mask.any(1)
        x = pad(self.test.x.transpose(1, 2)[appears].unsqueeze(2), (0, 0, 0, 0, 0, length))
        mask = pad(self.test.mask.mT[appears].unsqueeze(2), (0, 0, 0, length))
        frames = spans(mask)[0].unsqueeze(1) + torch.arange(length, device=x.device)
        return self.test.like(take_frames(x, frames), take_frames(mask, frames))
