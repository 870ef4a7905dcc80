"""Which writes hold the slots as each chunk begins: the one part that goes chunk by chunk."""

from typing import NamedTuple

import torch
from torch import Tensor

from memmods.ops.priority import ABSENT, allocate, erasure, retention


class Entries(NamedTuple):
    """Slots or buffered writes. Each field is (..., entries)."""

    row: Tensor  # where its vector lies in a table of all vectors
    priority: Tensor
    written: Tensor  # when, in present steps from the start of the call


class Chunks(NamedTuple):
    """What the contest needs to know of each chunk. Every field starts with (pools, chunks)."""

    keys: Tensor  # (rows, writers, key size)
    overwrite: Tensor  # (rows, writers, 2)
    bias: Tensor  # (rows, entries), ``-SAME_KEY``, plus ``ABSENT`` for a write still to come
    reset: Tensor  # whether it begins with a reset
    full: Tensor  # whether it ends with a contest
    end: Tensor  # the time after its last step


def erasure_by_row(
    keys: Tensor, overwrite: Tensor, targets: Tensor, bias: Tensor, normalise: bool
) -> Tensor:
    """What each step takes from each of the keys in ``targets``: (..., rows, entries)."""
    cosines = torch.bmm(keys.flatten(-3, -2).flatten(0, -3), targets.flatten(0, -3).mT)
    cosines = cosines.view(*keys.shape[:-1], targets.shape[-2])
    return erasure(cosines + bias.unsqueeze(-2), overwrite, normalise).squeeze(-2)


def hold_contests(
    keys: Tensor,
    held: Entries,
    restarted: Entries | None,
    buffers: Entries,
    chunks: Chunks,
    normalise: bool,
) -> Entries:
    """The slots at the start of each chunk and after the last, with no gradient.

    Shapes:
        keys: (rows, key size), the table
        held: (pools, slots), before the first chunk
        restarted: (pools, chunks, slots), after a reset
        buffers: (pools, chunks, buffer)
        result: (pools, chunks + 1, slots)
    """
    keys, held, slots = keys.detach(), Entries(*(x.detach() for x in held)), held.row.shape[1]
    history = []
    buffers = buffers._replace(  # an unfinished chunk claims nothing
        priority=buffers.priority.where(chunks.full.unsqueeze(-1), ABSENT),
        written=buffers.written.minimum(chunks.end.unsqueeze(-1) - 1),
    )
    place = torch.arange(slots, device=keys.device).expand_as(held.row)
    is_slot = torch.arange(chunks.bias.shape[-1], device=keys.device) < slots
    for number in range(chunks.end.shape[1]):
        chunk = Chunks(*(part.detach()[:, number] for part in chunks))
        if restarted is not None:
            pairs = zip(restarted, held, strict=True)
            held = Entries(
                *(a.detach()[:, number].where(chunk.reset[:, None], b) for a, b in pairs)
            )
        history.append(held)
        pairs = zip(held, buffers, strict=True)
        row, priority, written = (torch.cat([a, b.detach()[:, number]], 1) for a, b in pairs)
        targets = keys.index_select(0, row.flatten()).unflatten(0, row.shape)
        erased = erasure_by_row(chunk.keys, chunk.overwrite, targets, chunk.bias, normalise)
        priority = priority - erased.sum(1)
        claims = retention(priority, chunk.end[:, None] - written)
        source = allocate(place, claims[:, :slots], claims.masked_fill(is_slot, -torch.inf))
        held = Entries(*(part.gather(1, source) for part in (row, priority, written)))
    return Entries(*(torch.stack(parts, 1) for parts in zip(*history, held, strict=True)))
