"""The step that both layers share, controller included, and the loop over it.

A shared memory has one pool per batch row, with every entity as a writer. A per-entity memory has
one pool per entity, with one writer. The controller sees ``rows = pools * writers``.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from memmods.ops.access import Bank, access
from memmods.ops.heads import Rules
from memmods.ops.modes import autocasting


class Carry(NamedTuple):
    """A state inside the loop. ``hidden`` and ``cell`` are (rows, width); width may be 0."""

    bank: Bank
    hidden: Tensor
    cell: Tensor


class Frames(NamedTuple):
    """The inputs of a run, time first.

    Shapes:
        x: (time, rows, width) by the time it reaches :func:`unroll`
        present, restart: (time, pools, writers, 1), or None
        restart_pool: (time, pools, 1, 1), or None
    """

    x: Tensor
    present: Tensor | None = None
    restart: Tensor | None = None
    restart_pool: Tensor | None = None


class Machine(NamedTuple):
    """The parts of a step.

    ``controller`` maps a frame, the last read, hidden and cell to the query and the next cell.
    ``heads`` maps the query to the commands of ``access``.
    """

    controller: Callable[[Tensor, Tensor, Tensor, Tensor], tuple[Tensor, Tensor]]
    heads: Callable[[Tensor], Tensor]
    rules: Rules
    access: Callable[[Bank, Tensor, Tensor | None, Rules], tuple[Bank, Tensor | None]] = access


def advance(
    machine: Machine, carry: Carry, frame: Tensor, present: Tensor | None
) -> tuple[Carry, Tensor, Tensor | None]:
    """One step. Returns the next carry, the query and the applied write weights."""
    bank, hidden, cell = carry
    query, new_cell = machine.controller(frame, bank.read.flatten(0, 1), hidden, cell)
    commands = machine.heads(query).unflatten(0, bank.read.shape[:2])
    if autocasting(commands):  # rounding in a pool would add up over a long sequence
        query, new_cell, commands = (part.to(hidden.dtype) for part in (query, new_cell, commands))
        with torch.autocast(commands.device.type, enabled=False):
            bank, applied = machine.access(bank, commands, present, machine.rules)
    else:
        bank, applied = machine.access(bank, commands, present, machine.rules)
    rows = None if present is None else present.flatten(0, 1)
    if hidden.shape[1]:
        hidden = query if rows is None else torch.where(rows, query, hidden)
    if cell.shape[1]:
        cell = new_cell if rows is None else torch.where(rows, new_cell, cell)
    return Carry(bank, hidden, cell), query, applied


def restarted(carry: Carry, fresh: Bank, writers: Tensor, pools: Tensor | None) -> Carry:
    """Take the flagged writers' own state, and the flagged pools, from ``fresh``."""
    flags = (pools, pools, writers, writers.unsqueeze(-1), writers)
    parts = zip(flags, fresh, carry.bank, strict=True)
    bank = Bank(*(old if flag is None else torch.where(flag, new, old) for flag, new, old in parts))
    rows = writers.flatten(0, 1)
    return Carry(bank, carry.hidden.masked_fill(rows, 0), carry.cell.masked_fill(rows, 0))


def unroll(
    machine: Machine,
    carry: Carry,
    frames: Frames,
    fresh: Callable[[], Bank] | None = None,
    trace: bool = False,
) -> tuple[Carry, Tensor, Tensor]:
    """Run every frame. Returns the last carry, the reads and the queries.

    ``fresh`` supplies the bank to restart from. With ``trace``, the read and write weights take the
    place of the reads and queries. All of these are arbitrary where a writer is absent.

    Shapes:
        reads: (time, pools, writers, heads * size)
        queries: (time, rows, width)
        read weights: (time, pools, writers, heads, slots)
        write weights: (time, pools, writers, slots)
    """
    steps = frames.x.shape[0]
    columns: list[Any] = [[None] * steps if part is None else part.unbind() for part in frames]
    first, second = [], []
    for frame, present, writers, pools in zip(*columns, strict=True):
        if fresh is not None and writers is not None:
            carry = restarted(carry, fresh(), writers, pools)
        carry, query, applied = advance(machine, carry, frame, present)
        first.append(carry.bank.read_weights if trace else carry.bank.read)
        second.append(applied if trace and applied is not None else query)
    return carry, torch.stack(first), torch.stack(second)
