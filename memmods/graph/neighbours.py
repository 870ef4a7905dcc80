"""Each entity's nearest neighbours, in places that they keep from step to step."""

import torch
from torch import Tensor

EMPTY = -1
COMPARED_PAIRS = 2**22  # at once


def nearest(position: Tensor, mask: Tensor | None, count: int) -> Tensor:
    """The ``count`` present entities nearest to each present one, or ``EMPTY`` for lack of any.

    Shapes: ``(batch, time, entity, dimension)`` to ``(batch, time, receiver, count)``.
    """
    shape, position = position.shape[:3], position.detach().flatten(0, 1).float()
    present = torch.ones_like(position[..., 0]).bool() if mask is None else mask.flatten(0, 1)
    entities, found = torch.arange(shape[2], device=position.device), []
    for rows in entities.split(max(COMPARED_PAIRS // present.numel(), 1)):
        near = torch.cdist(position[:, rows], position, compute_mode="donot_use_mm_for_euclid_dist")
        pairs = present[:, rows, None] & present[:, None] & (rows[:, None] != entities)
        distance, senders = near.where(pairs, torch.inf).topk(count, largest=False)
        found.append(senders.where(distance.isfinite(), EMPTY))
    return torch.cat(found, 1).unflatten(0, shape[:2])


def keep_places(senders: Tensor, before: Tensor | None) -> tuple[Tensor, Tensor]:
    """Reorder each step's senders, so that one who stays a neighbour keeps its edge and its state.

    Also returns where an edge has another sender than at the step before.
    """
    before = torch.full_like(senders[:, 0], EMPTY) if before is None else before
    placed = [before]
    for now in senders.unbind(1):
        same = (placed[-1].unsqueeze(-1) == now.unsqueeze(-2)) & (now != EMPTY).unsqueeze(-2)
        kept, known = same.any(-1), same.any(-2)
        free, new = kept.argsort(dim=-1, stable=True), known.argsort(dim=-1, stable=True)
        placed.append(placed[-1].where(kept, now.scatter(-1, free, now.gather(-1, new))))
    steps = torch.stack(placed, 1)
    return steps[:, 1:], steps[:, 1:] != steps[:, :-1]
