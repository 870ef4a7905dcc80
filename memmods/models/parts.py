"""Builds the parts of a model from its settings."""

import torch
from torch import Tensor, nn

from memmods.graph import AbsoluteFrame, Frame, RelativeFrame
from memmods.graph.blocks import mlp
from memmods.graph.encoder import EdgeEncoder
from memmods.memory import PerEntityMemory, SharedAddressedMemory
from memmods.models.calibrated import CalibratedELBO
from memmods.models.decoders import MLPDecoder, RecurrentDecoder
from memmods.models.elbo import PaperELBO
from memmods.models.forces import ForceDecoder
from memmods.models.options import Settings
from memmods.models.outlook import Outlook
from memmods.models.recurrent import EntityLSTM
from memmods.models.relations import DynamicRelations, MeanSummary, StaticRelations, WindowSummary


def frame_for(s: Settings, own: Frame | None = None) -> Frame:
    """The recipe's coordinate frame, or the caller's ``own``."""
    if own is not None:
        if not isinstance(own, Frame if s.paper else RelativeFrame):
            raise TypeError(
                "expected a Frame under recipe='paper', or a RelativeFrame under the default "
                f"recipe, got {type(own).__name__} under recipe={s.recipe!r}"
            )
        return own
    if s.paper:
        return AbsoluteFrame(s.features)
    return RelativeFrame(s.features, s.velocities, s.symmetries, s.identities, s.stride, s.horizon)


def dynamic_relations(s: Settings, frame: Frame, memory: bool) -> DynamicRelations:
    """A recurrent prior: the relation memory, or an LSTM."""
    size = s.relation_size
    recurrence: nn.Module
    if memory:
        slots, slot_size = s.relation_pool
        recurrence = SharedAddressedMemory(
            s.edge_size,
            size,
            slots=slots,
            slot_size=slot_size,
            addressing="paper" if s.paper else "allocating",
        )
    else:
        recurrence = EntityLSTM(s.edge_size, size)
    return DynamicRelations(
        _encoder(s, frame.node_size, frame.edge_size),
        recurrence,
        EntityLSTM(s.edge_size, size, reverse=True),
        _head(s, size, 2 * size if s.paper else size),
        _head(s, 2 * size, 2 * size if s.paper else size),
    )


def static_relations(s: Settings, frame: Frame, window: int) -> StaticRelations:
    """One relation per edge and window."""
    summary: nn.Module
    if s.paper:
        summary = WindowSummary(_encoder(s, window * frame.node_size, 0), window)
    else:
        summary = MeanSummary(_encoder(s, frame.node_size, frame.edge_size))
    return StaticRelations(summary, _head(s, s.edge_size, s.edge_size), _fixed_prior(s))


def decoder_for(s: Settings, frame: Frame, memory: bool, context_size: int) -> nn.Module:
    """The recipe's decoder, with or without the entity memory."""
    size = s.hidden_size
    if s.decoder == "mlp":
        if memory:
            raise ValueError(
                "the entity memory needs a recurrent decoder; "
                "pass decoder='recurrent' or entity_memory=False"
            )
        return MLPDecoder(frame, size, s.edge_types)
    if s.decoder == "recurrent":
        pool = s.entity_pool if memory else None
        return RecurrentDecoder(frame, size, s.edge_types, s.rounds, pool)
    assert isinstance(frame, RelativeFrame)
    recurrence: nn.Module
    if memory:
        slots, slot_size = s.entity_pool
        recurrence = PerEntityMemory(
            size, size, slots=slots, slot_size=slot_size, controller="lstm"
        )
    else:
        recurrence = EntityLSTM(size, size)
    outlook = Outlook(frame, size, context_size, s.horizon)
    return ForceDecoder(frame, recurrence, outlook, size, s.edge_size, s.edge_types, s.long_range)


def elbo_for(s: Settings, frame: Frame, learned_prior: bool) -> nn.Module:
    """The recipe's loss."""
    if s.paper:
        sparse = learned_prior and s.no_relation_prior is not None
        return PaperELBO(_fixed_prior(s) if sparse else None)
    assert isinstance(frame, RelativeFrame)
    return CalibratedELBO(frame, s.horizon, s.outlook_loss)


def _fixed_prior(s: Settings) -> Tensor:
    none = 1 / s.edge_types if s.no_relation_prior is None else s.no_relation_prior
    return torch.tensor([none] + [(1 - none) / (s.edge_types - 1)] * (s.edge_types - 1))


def _encoder(s: Settings, node_size: int, edge_size: int) -> EdgeEncoder:
    encoder = EdgeEncoder(node_size, edge_size, s.edge_size, batch_norm=s.paper)
    if s.paper:
        _start_as_published(encoder)
    return encoder


def _head(s: Settings, input_size: int, size: int) -> nn.Module:
    if s.long_range:  # "no relation" is ruled out
        related = mlp(input_size, size, s.edge_types - 1, activation=nn.SiLU)
        return nn.Sequential(related, nn.ConstantPad1d((1, 0), -1e4))
    if not s.paper:
        return mlp(input_size, size, s.edge_types, activation=nn.SiLU)
    head = mlp(input_size, size, size, s.edge_types, activation=lambda: nn.ELU(inplace=True))
    _start_as_published(head)
    return head


def _start_as_published(module: nn.Module) -> None:
    for layer in module.modules():
        if isinstance(layer, nn.Linear):
            nn.init.xavier_normal_(layer.weight)
            nn.init.constant_(layer.bias, 0.1)
