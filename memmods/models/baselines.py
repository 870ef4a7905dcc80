"""The learned baselines of the dNRI supplement, on the same skeleton as the models."""

from typing import Any, Unpack

import torch
from torch import nn

from memmods.graph import AbsoluteFrame, Scene
from memmods.graph.blocks import mlp
from memmods.models import parts
from memmods.models.decoders import Edges, Prediction
from memmods.models.elbo import PaperELBO
from memmods.models.inputs import require_count
from memmods.models.options import Options, settle
from memmods.models.recurrent import EntityLSTM
from memmods.models.relations import FixedRelations
from memmods.models.skeleton import RelationalModel


class FCGraph(RelationalModel):
    """The decoder of :class:`~memmods.DNRI` with every edge switched on."""

    def __init__(self, features: int, **options: Unpack[Options]) -> None:
        s = settle(features, 2, options)
        frame = parts.frame_for(s)
        decoder = parts.decoder_for(s, frame, memory=False, context_size=0)
        elbo = parts.elbo_for(s, frame, learned_prior=False)
        super().__init__(s, frame, FixedRelations(1), decoder, elbo)

    def keywords(self) -> dict[str, object]:
        return {name: value for name, value in super().keywords().items() if name != "edge_types"}


class LSTMDecoder(nn.Module):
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

    def __init__(self, features: int, *, hidden_size: int = 256) -> None:
        s = settle(features, 2, {"recipe": "paper", "hidden_size": hidden_size})
        decoder = LSTMDecoder(features, hidden_size, self.entities or 1)
        super().__init__(s, AbsoluteFrame(features), FixedRelations(0), decoder, PaperELBO())
        self.fixed_entities = self.entities

    def keywords(self) -> dict[str, object]:
        return {"features": self.features, "hidden_size": self.settings.hidden_size}


class JointLSTM(SingleLSTM):
    """One LSTM over the joined features of a fixed number of ``entities``."""

    def __init__(self, features: int, entities: int, *, hidden_size: int = 256) -> None:
        require_count("entities", entities)
        self.entities = entities
        super().__init__(features, hidden_size=hidden_size)

    def keywords(self) -> dict[str, object]:
        return super().keywords() | {"entities": self.entities}
