"""Our recipe: relative coordinates, forces that add, an outlook, and learned variances."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from numbers import Real
from typing import Any

import torch
from torch import Tensor, nn

from memmods.checks import check_choice, check_count
from memmods.data import FeatureLayout
from memmods.graph import RelativeFrame, Scene
from memmods.graph.blocks import EntityLSTM, mlp
from memmods.graph.encoder import EdgeEncoder, Tail
from memmods.graph.relative import SYMMETRIES
from memmods.memory import PerEntityMemory, SharedAddressedMemory
from memmods.models.decoder import Decoder
from memmods.models.objective import Objective
from memmods.models.recipes.base import Recipe
from memmods.models.recipes.default.elbo import (
    HUBER_THRESHOLDS,
    ForceELBO,
    LearnedVarianceELBO,
    LongRangeELBO,
)
from memmods.models.recipes.default.forces import ForceDecoder
from memmods.models.recipes.default.modes import ModeHead
from memmods.models.recipes.default.outlook import Outlook
from memmods.models.recipes.default.reach import Reach, RuleOutTypeZero, shows_long_range
from memmods.models.recipes.default.spread import Spread
from memmods.models.relations import (
    DynamicRelations,
    MemoryRelations,
    RelationSource,
    StaticRelations,
)


@dataclass
class DefaultRecipe(Recipe):
    """The most accurate architecture and loss that we know."""

    name = "default"
    frame_type = RelativeFrame
    frame_options = "velocities", "symmetries", "identities", "stride", "neighbours"

    hidden_size: int = 64
    edge_size: int = 32
    relation_size: int = 32
    relation_pool: tuple[int, int] = (16, 8)
    entity_pool: tuple[int, int] = (16, 8)
    velocities: bool | None = None
    symmetries: Sequence[str] = ()
    identities: int = 0
    stride: int = 1
    neighbours: int | None = None
    horizon: int = 25
    outlook_loss: str = "squared"
    outlook_gradient: float | None = None
    long_range: bool | None = None
    addressing: str = "priority"
    fallback: bool = True
    spread: bool = True
    modes: int = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        self.identities = check_count("identities", self.identities, least=0)
        self.stride = check_count("stride", self.stride)
        self.horizon = check_count("horizon", self.horizon, least=self.stride)
        if self.neighbours is not None:
            self.neighbours = check_count("neighbours", self.neighbours)
        check_choice("outlook_loss", self.outlook_loss, HUBER_THRESHOLDS)
        check_choice("long_range", self.long_range, [None, False, True])
        self.long_range = None if self.long_range is None else bool(self.long_range)
        check_choice("addressing", self.addressing, ["priority", "allocating"])
        self.modes = check_count("modes", self.modes, least=0)
        for name in "fallback", "spread":
            check_choice(name, getattr(self, name), [False, True])
            setattr(self, name, bool(getattr(self, name)))
        if (share := self.outlook_gradient) is not None:
            if not isinstance(share, Real) or not 0 <= float(share) <= 1:
                raise ValueError(
                    f"expected outlook_gradient to be a share from 0 to 1, got {share!r}"
                )
            self.outlook_gradient = float(share)
        stated = self.symmetries
        self.symmetries = (stated,) if isinstance(stated, str) else tuple(stated)
        for symmetry in self.symmetries:
            check_choice("each symmetry", symmetry, SYMMETRIES)

    def keywords(self) -> dict[str, Any]:
        velocities = FeatureLayout.of(self.features, self.velocities).velocities
        return super().keywords() | {"velocities": velocities}

    def check_frame(self, frame: Any) -> None:
        super().check_frame(frame)
        for name in self.frame_options:
            value = getattr(self, name)
            if value not in (getattr(DefaultRecipe, name), frame.keywords()[name]):
                raise ValueError(
                    f"{name}={value!r} is not what the frame was built with; pass it to the frame"
                )
        if 1 < frame.horizon < self.horizon:
            raise ValueError(
                f"expected a frame that covers the horizon of {self.horizon}, got {frame.horizon}; "
                "give both the same horizon"
            )

    def build_frame(self) -> RelativeFrame:
        facts = self.symmetries, self.identities, self.stride, self.horizon, self.neighbours
        return RelativeFrame(self.features, self.velocities, *facts, self.context)

    def build_dynamic_relations(self, frame: RelativeFrame, memory: bool) -> RelationSource:
        size, (slots, slot_size) = self.relation_size, self.relation_pool
        recurrence = (
            SharedAddressedMemory(
                self.edge_size, size, slots=slots, slot_size=slot_size, addressing=self.addressing
            )
            if memory
            else EntityLSTM(self.edge_size, size)
        )
        return (MemoryRelations if memory else DynamicRelations)(
            encoder=self._encoder(frame),
            recurrence=recurrence,
            reverse=EntityLSTM(self.edge_size, size, reverse=True),
            prior_head=self._head(size, size),
            posterior_head=self._head(2 * size, size),
            context_size=size,
        )

    def build_static_relations(self, frame: RelativeFrame, window: int) -> StaticRelations:
        if frame.neighbours is not None:
            raise ValueError("NRI keeps one relation for a pair, and neighbours change; use DNRI")
        summary = MeanSummary(self._encoder(frame))
        uniform = torch.full((self.edge_types,), 1 / self.edge_types)
        return StaticRelations(summary, self._head(self.edge_size, self.edge_size), uniform)

    def build_decoder(self, frame: RelativeFrame, source: RelationSource, memory: bool) -> Decoder:
        size, (slots, slot_size) = self.hidden_size, self.entity_pool
        recurrence = (
            PerEntityMemory(
                size,
                size,
                slots=slots,
                slot_size=slot_size,
                controller="lstm",
                addressing=self.addressing,
            )
            if memory
            else EntityLSTM(size, size)
        )
        outlook = Outlook(frame, size, source.context_size, self.horizon, self.fallback)
        sizes = size, self.edge_size, self.edge_types
        decoder = ForceDecoder(frame, recurrence, outlook, *sizes, self.long_range)
        if self.outlook_gradient is not None:
            decoder.outlook_gradient = self.outlook_gradient
        return decoder

    def build_objective(
        self, frame: RelativeFrame, source: RelationSource, decoder: Decoder
    ) -> Objective:
        if not isinstance(decoder, ForceDecoder):  # the user's own
            return LearnedVarianceELBO(frame)
        ranged = partial(LongRangeELBO, stated=bool(self.long_range))
        kind = ForceELBO if self.long_range is False else ranged
        elbo = kind(frame, self.horizon, self.outlook_loss)
        if self.outlook_gradient is None:  # where steps are exact, it would drown their gradient
            decoder.outlook_gradient = elbo.unexplained
        if self.spread:
            elbo.spread = Spread(frame, decoder.outlook.size, self.horizon)
        if self.modes:
            elbo.modes = ModeHead(frame, decoder.outlook, self.modes)
        return elbo

    def adapt(self, model: Any, positions: Tensor, mask: Tensor) -> None:
        undecided = self.long_range is None and model.frame.neighbours is None
        if undecided and isinstance(model.elbo, LongRangeELBO):
            found = shows_long_range(positions, mask)
            for part in model.modules():
                if isinstance(part, Reach):
                    part.long.fill_(found)

    def has_long_range(self, model: Any) -> bool:
        return any(part.long for part in model.modules() if isinstance(part, Reach))

    def _encoder(self, frame: RelativeFrame) -> EdgeEncoder:
        def tail(size: int) -> Tail:  # unlike batch norm, it lets no row or frame leak
            return Tail(nn.LayerNorm(size), nn.SiLU())

        return EdgeEncoder(frame.node_size, frame.edge_size, self.edge_size, tail)

    def _head(self, input_size: int, size: int) -> nn.Module:
        stated = bool(self.long_range)
        logits = mlp(input_size, size, self.edge_types - stated, activation=nn.SiLU)
        if stated or (self.long_range is None and self.edge_types > 2):
            return nn.Sequential(logits, RuleOutTypeZero(stated))
        return logits


class MeanSummary(nn.Module):
    """The static encoder: the mean of each edge's embeddings so far, at any length."""

    def __init__(self, encoder: EdgeEncoder) -> None:
        super().__init__()
        self.encoder = encoder

    def forward(self, scene: Scene, state: Any, last_only: bool) -> tuple[Tensor, Any]:
        edges = self.encoder(scene.nodes, scene.edges, scene.mask)
        edges = nn.functional.pad(edges, (0, 1), value=1)
        if scene.edge_mask is not None:
            edges = edges * scene.edge_mask.unsqueeze(-1)
        totals = edges.cumsum(1) + (0 if state is None else state)
        totals = totals[:, -1 if last_only else 0 :]
        return totals[..., :-1] / totals[..., -1:].clamp(min=1), totals[:, -1:]
