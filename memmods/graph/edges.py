"""The edges of a graph.

Edge tensors are ``(batch, time, receiver, other, channel)``. The ``other`` axis lists a receiver's
``entities - 1`` senders in order, so no work is spent on the diagonal. In a scene with ``senders``,
it holds only the receiver's nearest neighbours, which that tensor names.
"""

import torch
from einops import rearrange
from torch import Tensor

from memmods.graph.neighbours import EMPTY


def sender_index(entities: int, device: torch.device) -> Tensor:
    """The sender of each edge, ``(receiver, other)``."""
    other = torch.arange(entities - 1, device=device)
    return other + (other >= torch.arange(entities, device=device)[:, None])


def at_senders(nodes: Tensor, senders: Tensor | None = None) -> Tensor:
    """Copy ``(batch, time, entity, ...)`` to the edges that each entity sends."""
    if senders is not None:
        rows = nodes.flatten(0, 2)
        first = torch.arange(0, len(rows), nodes.shape[2], device=nodes.device)
        index = first.view(*nodes.shape[:2], 1, 1) + senders.clamp(min=0)
        return rows.index_select(0, index.flatten()).unflatten(0, index.shape)
    index = sender_index(nodes.shape[2], nodes.device)
    return nodes.index_select(2, index.flatten()).unflatten(2, index.shape)


def at_receivers(nodes: Tensor) -> Tensor:
    """Shape ``(batch, time, entity, ...)`` to broadcast over the edges that each receives."""
    return nodes.unsqueeze(3)


def edge_mask(mask: Tensor | None, senders: Tensor | None = None) -> Tensor | None:
    """An edge is present where both of its ends are."""
    if senders is not None:
        return senders != EMPTY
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


def edge_count(entities: int, neighbours: int | None) -> int:
    """The edges of one frame."""
    return entities * min(entities - 1, neighbours or entities)


def to_sparse_square(relations: Tensor, senders: Tensor) -> Tensor:
    """As :func:`to_square`, but a sparse tensor that lists only the edges to neighbours."""
    present = senders != EMPTY
    batch, time, receiver, _ = present.nonzero().T
    index = torch.stack([batch, time, senders[present], receiver])
    shape = (*senders.shape[:3], senders.shape[2], relations.shape[-1])
    square = torch.sparse_coo_tensor(index, relations[present], shape, check_invariants=False)
    return square.coalesce()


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
