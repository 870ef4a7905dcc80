"""The step that both layers share, and the loop over it.

Here a state is laid out by pool and writer, as :mod:`memmods.ops` wants it. A shared memory has one
pool per batch row, with every entity as a writer; a per-entity memory has one pool per entity, with
one writer. The controller sees ``rows = pools * writers``.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from memmods.memory.checks import autocasting
from memmods.memory.controllers import Controller
from memmods.memory.heads import Heads
from memmods.ops import Bank, access


class Carry(NamedTuple):
    """A state inside the loop: ``hidden`` and ``cell`` are (rows, width)."""

    bank: Bank
    hidden: Tensor
    cell: Tensor


class Frames(NamedTuple):
    """The inputs of a run, time first.

    Shapes:
        x: (time, rows, input_size)
        present, restart: (time, pools, writers, 1), or None
        restart_pool: (time, pools, 1, 1), or None
    """

    x: Tensor
    present: Tensor | None
    restart: Tensor | None
    restart_pool: Tensor | None


def advance(
    controller: Controller, heads: Heads, carry: Carry, projected: Tensor, present: Tensor | None
) -> tuple[Carry, Tensor, Tensor]:
    """One step. Returns the next carry, the query and the applied write weights."""
    bank, hidden, cell = carry
    query, new_cell = controller(projected, bank.read.flatten(0, 1), hidden, cell)
    commands = heads(query).unflatten(0, bank.read.shape[:2])
    if autocasting(commands):  # rounding in a pool would add up over a long sequence
        query, new_cell = query.to(hidden.dtype), new_cell.to(hidden.dtype)
        with torch.autocast(commands.device.type, enabled=False):
            bank, applied = access(bank, commands.to(hidden.dtype), present, heads.rules)
    else:
        bank, applied = access(bank, commands, present, heads.rules)
    rows = None if present is None else present.flatten(0, 1)
    if controller.hidden_size:
        hidden = query if rows is None else torch.where(rows, query, hidden)
    if controller.cell_size:
        cell = new_cell if rows is None else torch.where(rows, new_cell, cell)
    return Carry(bank, hidden, cell), query, applied


def restarted(carry: Carry, fresh: Carry, writers: Tensor, pools: Tensor | None) -> Carry:
    """Take the flagged writers' own state, and the flagged pools, from ``fresh``."""
    flags = (pools, pools, writers, writers.unsqueeze(-1), writers)
    parts = zip(flags, fresh.bank, carry.bank, strict=True)
    bank = Bank(*(old if flag is None else torch.where(flag, new, old) for flag, new, old in parts))
    rows = writers.flatten(0, 1)
    return Carry(bank, carry.hidden.masked_fill(rows, 0), carry.cell.masked_fill(rows, 0))


def unroll(
    controller: Controller,
    heads: Heads,
    fresh: Callable[[], Carry],
    carry: Carry,
    frames: Frames,
    trace: bool,
) -> tuple[Carry, Tensor, Tensor]:
    """Run every frame. Returns the last carry and two tensors, time first.

    They are the reads and the queries; or with ``trace``, the read and the write weights.
    """
    projected = controller.project(frames.x).unbind()
    present, restart, restart_pool = (
        [None] * len(projected) if flags is None else flags.unbind() for flags in frames[1:]
    )
    kept = []
    for frame, here, writers, pools in zip(projected, present, restart, restart_pool, strict=True):
        if writers is not None:
            carry = restarted(carry, fresh(), writers, pools)
        carry, query, applied = advance(controller, heads, carry, frame, here)
        kept.append((carry.bank.read_weights, applied) if trace else (carry.bank.read, query))
    return carry, torch.stack([pair[0] for pair in kept]), torch.stack([pair[1] for pair in kept])
