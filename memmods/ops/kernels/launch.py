"""Allocating the outputs of the kernels, and launching them."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from memmods.ops.access import Bank
from memmods.ops.heads import Rules
from memmods.ops.kernels.form import Form, form_of, tile_rows

JOINED_TILES, JOINED_SLOTS = 16, 8
"""The block of sums that one program of ``join_tiles`` loads at a time."""


def forward_outputs(bank: Bank) -> tuple[Bank, Tensor]:
    """Room for the next bank, and for each pool's sums over writers if it has several tiles."""
    pools, slots, size = bank.pool.shape
    writers = bank.write_weights.shape[1]
    kept = pools if writers > tile_rows(writers) else 0
    sums = bank.pool.new_empty(kept, 2 * size + 2, slots)
    return Bank(*(part.new_empty(part.shape) for part in bank)), sums


def forward(
    bank: Bank, commands: Tensor, present: Tensor | None, rules: Rules
) -> tuple[Bank, Tensor]:
    """One launch, or two if a pool has several tiles."""
    from memmods.ops.kernels.device.forward import join_tiles, step_forward

    form, pools, tiles = _plan(bank.pool, commands, rules)
    bank = Bank(*_dense(bank))
    new, sums = forward_outputs(bank)
    tile_sums = sums.new_empty(pools, tiles, *sums.shape[1:]) if form.tiled else None
    with torch.cuda.device_of(commands):
        step_forward[(pools * tiles,)](
            *bank, *new, commands.contiguous(), tile_sums, *_writers(commands, present), form,
            **_options(form),
        )  # fmt: skip
        if form.tiled:
            join_tiles[pools, -(-form.slots // JOINED_SLOTS)](
                *bank[:2], *new[:2], tile_sums, sums, tiles, JOINED_TILES, JOINED_SLOTS, form
            )
    return new, sums


def backward_outputs(
    d_new: Bank, commands: Tensor, present: Tensor | None
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
    """Room for the gradients.

    The first holds those of ``pool`` and ``free`` end to end, so that one sum over tiles serves
    both. Those of ``read``, the two weights and the commands follow. Only an absent writer's old
    read has a gradient, so without ``present`` that one is empty.
    """
    pool, free, read, reading, writing = d_new
    return (
        pool.new_empty(pool.numel() + free.numel()),
        read.new_empty(0 if present is None else read.shape),
        reading.new_empty(reading.shape),
        writing.new_empty(writing.shape),
        commands.new_empty(commands.shape),
    )


def backward(
    d_new: Bank, saved: Sequence[Tensor], present: Tensor | None, rules: Rules
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
    """One launch, and a sum if a pool has several tiles.

    ``saved`` is the bank before the step, its commands and its sums.
    """
    from memmods.ops.kernels.device.backward import step_backward

    pool, commands = saved[0], saved[5]
    form, pools, tiles = _plan(pool, commands, rules)
    d_pools, *d_own = outputs = backward_outputs(d_new, commands, present)
    terms = d_pools.new_empty(tiles, len(d_pools)) if form.tiled else d_pools
    with torch.cuda.device_of(commands):
        step_backward[(pools * tiles,)](
            *_dense(saved), *_dense(d_new), terms, terms[..., pool.numel() :], *d_own,
            len(d_pools), *_writers(commands, present), form, **_options(form),
        )  # fmt: skip
    if form.tiled:
        torch.sum(terms, 0, out=d_pools)
    return outputs


def _plan(pool: Tensor, commands: Tensor, rules: Rules) -> tuple[Form, int, int]:
    (pools, slots, size), writers = pool.shape, commands.shape[1]
    rows = tile_rows(writers)
    return form_of(rules, slots, size, rows, writers > rows), pools, -(-writers // rows)


def _writers(commands: Tensor, present: Tensor | None) -> tuple[Any, ...]:
    """The arguments of ``locate``. A frame of a mask is strided, and is read where it lies."""
    return commands.shape[1], present, *((0, 0) if present is None else present.stride()[:2])


def _options(form: Form) -> dict[str, int]:
    return {"num_warps": form.warps, "num_stages": 1}  # prefetching heads would only cost memory


def _dense(tensors: Sequence[Tensor]) -> list[Tensor]:
    return [tensor.contiguous() for tensor in tensors]
