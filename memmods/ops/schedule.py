"""Which steps count, once masks and resets are taken into account, and how they form chunks."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad


class Counts(NamedTuple):
    """Each is (time + 1, rows), and describes the moment just before a step, or after the last."""

    total: Tensor  # present steps so far
    since_reset: Tensor  # present steps since the last reset, or since the start
    was_reset: Tensor


def count_steps(present: Tensor, reset: Tensor) -> Counts:
    """From flags of shape (time, rows)."""
    total = pad(present.long().cumsum(0), (0, 0, 1, 0))
    reset = pad(reset.long(), (0, 0, 0, 1))
    episode = reset.cumsum(0)
    starts = torch.zeros_like(total).scatter_add(0, episode, total * reset)
    return Counts(total, total - starts.gather(0, episode), episode > 0)


class Schedule(NamedTuple):
    """The steps of each pool, regrouped into chunks. A chunk's new steps come first, as its rows.

    Chunks count present steps since the last reset, so that neither padding nor the way a sequence
    is cut into calls moves them.
    """

    row: Tensor  # (pools, time): where each step went, counting the rows of all chunks
    step: Tensor  # (pools, chunks, rows): the step in each row, or ``time`` for none
    waiting: Tensor  # (pools, chunks): how many of its steps came in earlier calls
    new: Tensor  # (pools, chunks): how many come in this one
    reset: Tensor  # (pools, chunks): whether it begins with a reset
    last: Tensor  # (pools,): the chunk in which the call ends


def schedule(
    present: Tensor, reset: Tensor, waiting: Tensor, size: int, chunks: int | None
) -> Schedule:
    """Regroup flags of shape (time, pools), after ``waiting`` steps of an unfinished chunk.

    ``chunks`` must be enough. With ``None`` it is read from the flags, which stalls a GPU.
    """
    (time, pools), counts = present.shape, count_steps(present, reset)
    place = (counts.since_reset + waiting * ~counts.was_reset)[:-1]
    opens = reset | (present & (place % size == 0) & (place > 0))
    chunk = pad(opens[1:].long().cumsum(0), (0, 0, 1, 0))
    chunks = int(chunk.max()) + 1 if chunks is None else chunks
    empty = chunk.new_zeros(chunks, pools)
    count, resets = (empty.scatter_add(0, chunk, flags.long()) for flags in (present, reset))
    waiting = pad((waiting * ~reset[0])[None], (0, 0, 0, chunks - 1))
    rows = min(size, time)
    row = (chunk * rows + place % size - waiting.gather(0, chunk)).where(present, chunks * rows)
    steps = torch.arange(time, device=row.device)[:, None].expand_as(row)
    step = row.new_full((chunks * rows + 1, pools), time).scatter(0, row, steps)[:-1]
    row = row.clamp(max=chunks * rows - 1)
    return Schedule(
        row.T, step.T.unflatten(1, (chunks, rows)), waiting.T, count.T, resets.T > 0, chunk[-1]
    )
