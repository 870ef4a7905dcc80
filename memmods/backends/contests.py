"""The loop over chunks as one operator, so that ``torch.compile`` does not unroll it."""

import torch
from torch import Tensor

from memmods.ops.contest import Chunks, Entries, hold_contests


def contests_as_operator(
    keys: Tensor,
    held: Entries,
    restarted: Entries | None,
    buffers: Entries,
    chunks: Chunks,
    normalise: bool,
) -> Entries:
    """What ``hold_contests`` returns."""
    tensors = [x.detach() for x in (keys, *held, *buffers, *chunks, *(restarted or ()))]
    return Entries(*torch.ops.memmods.contests(tensors, normalise))


@torch.library.custom_op("memmods::contests", mutates_args=())
def _contests(tensors: list[Tensor], normalise: bool) -> list[Tensor]:
    held, buffers, chunks = Entries(*tensors[1:4]), Entries(*tensors[4:7]), Chunks(*tensors[7:13])
    restarted = Entries(*tensors[13:]) if tensors[13:] else None
    found = hold_contests(tensors[0], held, restarted, buffers, chunks, normalise)
    return [x.contiguous() for x in found]


@_contests.register_fake
def _shapes(tensors: list[Tensor], normalise: bool) -> list[Tensor]:
    chunks = tensors[4].shape[1]
    return [x.new_empty(x.shape[0], chunks + 1, x.shape[1]) for x in tensors[1:4]]
