"""The edges of a fully connected graph.

Edge tensors are ``(batch, time, receiver, other, channel)``. The ``other`` axis lists a receiver's
``entities - 1`` senders in order, so no work is spent on the diagonal.
"""

import torch
from einops import rearrange
from torch import Tensor


def sender_index(entities: int, device: torch.device) -> Tensor:
    """The sender of each edge, ``(receiver, other)``."""
    other = torch.arange(entities - 1, device=device)
    return other + (other >= torch.arange(entities, device=device)[:, None])


def at_senders(nodes: Tensor) -> Tensor:
    """Copy ``(batch, time, entity, ...)`` to the edges that each entity sends."""
    index = sender_index(nodes.shape[2], nodes.device)
    return nodes.index_select(2, index.flatten()).unflatten(2, index.shape)


def at_receivers(nodes: Tensor) -> Tensor:
    """Shape ``(batch, time, entity, ...)`` to broadcast over the edges that each receives."""
    return nodes.unsqueeze(3)


def edge_mask(mask: Tensor | None) -> Tensor | None:
    """An edge is present where both of its ends are."""
    return None if mask is None else at_senders(mask) & at_receivers(mask)


def incoming_count(edges: Tensor, present: Tensor | None) -> Tensor:
    """How many edges each receiver has, and 1 where it has none."""
    if present is None:
        return edges.new_full((), max(edges.shape[3], 1), dtype=torch.long)
    return present.sum(3, keepdim=True).clamp(min=1)


def incoming_mean(edges: Tensor, present: Tensor | None) -> Tensor:
    """Eq 6: the mean over each receiver's present edges."""
    if present is not None:
        edges = edges * present.unsqueeze(-1)
    return edges.sum(3) / incoming_count(edges, present)


def to_square(relations: Tensor, present: Tensor | None) -> Tensor:
    """Lay probabilities out as ``(batch, time, sender, receiver, type)``.

    The diagonal and absent edges are certain to have type 0, "no relation".
    """
    batch, time, entities, _, types = relations.shape
    none = torch.eye(types, device=relations.device, dtype=relations.dtype)[0]
    if present is not None:
        relations = torch.where(present.unsqueeze(-1), relations, none)
    index = sender_index(entities, relations.device).unsqueeze(-1).expand_as(relations)
    square = none.expand(batch, time, entities, entities, types).scatter(3, index, relations)
    return rearrange(square, "batch time receiver sender type -> batch time sender receiver type")
