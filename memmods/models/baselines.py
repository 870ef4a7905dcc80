"""The learned baselines of the dNRI supplement."""

from typing import Any, Unpack

import torch
from torch import nn

from memmods.checks import check_count
from memmods.graph import Scene
from memmods.graph.blocks import EntityLSTM, mlp
from memmods.models.base import RelationalModel
from memmods.models.decoder import Decoder, Edges, Prediction
from memmods.models.options import Options, lists_options
from memmods.models.relations import FixedRelations


@lists_options
class FCGraph(RelationalModel):
    """The decoder of :class:`~memmods.DNRI` with every edge switched on."""

    def __init__(self, features: int, **options: Unpack[Options]) -> None:
        super().__init__(lambda *_: FixedRelations(1), features=features, edge_types=2, **options)

    def keywords(self) -> dict[str, object]:
        return {name: value for name, value in super().keywords().items() if name != "edge_types"}


class LSTMDecoder(Decoder):
    """An LSTM over each group of ``together`` entities, which ignores relations."""

    def __init__(self, features: int, size: int, together: int) -> None:
        super().__init__()
        self.together = together
        self.embed = nn.Sequential(
            mlp(together * features, size, size, activation=nn.ReLU), nn.ReLU()
        )
        self.lstm = EntityLSTM(size, size)
        self.output = mlp(size, size, together * features, activation=nn.ReLU)

    def forward(self, scene: Scene, edges: Edges, state: Any) -> tuple[Prediction, Any]:
        batch, time, entities, _ = scene.nodes.shape
        groups = (batch, time, entities // self.together, -1)
        mask = None if scene.mask is None else scene.mask.reshape(groups).any(-1)
        nodes = (
            scene.nodes
            if scene.mask is None
            else torch.where(scene.mask[..., None], scene.nodes, 0)
        )
        hidden, state = self.lstm(self.embed(nodes.reshape(groups)), state, mask)
        return Prediction(self.output(hidden).reshape(batch, time, entities, 1, -1)), state


class SingleLSTM(RelationalModel):
    """One LSTM per entity, with shared weights, in the paper's coordinates and with its loss."""

    entities = 0

    def __init__(
        self,
        features: int,
        *,
        hidden_size: int = 256,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        sizes = check_count("features", features), check_count("hidden_size", hidden_size)
        super().__init__(
            lambda *_: FixedRelations(0),
            features=features,
            edge_types=2,
            recipe="paper",
            hidden_size=hidden_size,
            decoder=LSTMDecoder(*sizes, together=self.entities or 1),
            device=device,
            dtype=dtype,
        )
        self.fixed_entities, self.own_parts = self.entities, {}

    def keywords(self) -> dict[str, object]:
        return {"features": self.features, "hidden_size": self.recipe.hidden_size}


class JointLSTM(SingleLSTM):
    """One LSTM over the joined features of a fixed number of ``entities``."""

    def __init__(
        self,
        features: int,
        entities: int,
        *,
        hidden_size: int = 256,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        self.entities = check_count("entities", entities)
        super().__init__(features, hidden_size=hidden_size, device=device, dtype=dtype)

    def keywords(self) -> dict[str, object]:
        return super().keywords() | {"entities": self.entities}
