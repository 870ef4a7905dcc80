"""The step that both layers share, controller included, and the loop over it.

A shared memory has one pool per batch row, with every entity as a writer. A per-entity memory has
one pool per entity, with one writer. The controller sees ``rows = pools * writers``.
"""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from memmods.ops.access import access, interface_width
from memmods.ops.addressing import Addressing
from memmods.ops.pool import PoolState

Access = Callable[
    [PoolState, Tensor, Tensor | None, Addressing, bool], tuple[PoolState, Tensor | None]
]


class Carry(NamedTuple):
    """A state inside the loop. ``hidden`` and ``cell`` are (rows, width); width may be 0."""

    memory: PoolState
    hidden: Tensor
    cell: Tensor


class Inputs(NamedTuple):
    """The inputs of a run, time first.

    Shapes:
        x: (time, rows, width) by the time it reaches :func:`unroll`
        present, reset: (time, pools, writers, 1), or None
        reset_pool: (time, pools, 1, 1), or None
    """

    x: Tensor
    present: Tensor | None = None
    reset: Tensor | None = None
    reset_pool: Tensor | None = None


class Step(NamedTuple):
    """The parts of a step.

    ``controller`` maps a frame, the last read, hidden and cell to the query and the next cell.
    ``heads`` maps the query to the interface vector. A backend may replace ``access``.
    """

    controller: Callable[[Tensor, Tensor, Tensor, Tensor], tuple[Tensor, Tensor]]
    heads: Callable[[Tensor], Tensor]
    addressing: Addressing
    conflict_normalisation: bool
    access: Access = access


def autocasting(x: Tensor) -> bool:
    """Whether autocast is on for the device of ``x``."""
    return not x.is_meta and torch.is_autocast_enabled(x.device.type)


def advance(
    step: Step, carry: Carry, frame: Tensor, present: Tensor | None
) -> tuple[Carry, Tensor, Tensor | None]:
    """One step. Returns the next carry, the query and the applied write weights."""
    memory, hidden, cell = carry
    query, new_cell = step.controller(frame, memory.readout.flatten(0, 1), hidden, cell)
    interface = step.heads(query).unflatten(0, memory.readout.shape[:2])
    if interface.shape[2:] != (width := interface_width(step.addressing, memory),):
        raise ValueError(
            f"expected the heads to give {width} numbers for each entity, got "
            f"{tuple(interface.shape[2:])}; replace them only by a module of the same width"
        )
    rule = step.addressing, step.conflict_normalisation
    if autocasting(interface):  # rounding in a pool would add up over a long sequence
        query, new_cell, interface = (x.to(hidden.dtype) for x in (query, new_cell, interface))
        with torch.autocast(interface.device.type, enabled=False):
            memory, applied = step.access(memory, interface, present, *rule)
    else:
        memory, applied = step.access(memory, interface, present, *rule)
    rows = None if present is None else present.flatten(0, 1)
    if hidden.shape[1]:
        hidden = query if rows is None else torch.where(rows, query, hidden)
    if cell.shape[1]:
        cell = new_cell if rows is None else torch.where(rows, new_cell, cell)
    return Carry(memory, hidden, cell), query, applied


def restart(carry: Carry, initial: Carry, writers: Tensor, pools: Tensor | None) -> Carry:
    """Take the flagged writers' own state, and the flagged pools, from ``initial``."""
    rows = writers.flatten(0, 1)
    flags = pools, pools, writers, writers.unsqueeze(-1), writers, rows, rows
    parts = zip(flags, (*initial.memory, *initial[1:]), (*carry.memory, *carry[1:]), strict=True)
    *memory, hidden, cell = (old if at is None else new.where(at, old) for at, new, old in parts)
    return Carry(PoolState(*memory), hidden, cell)


def unroll(
    step: Step,
    carry: Carry,
    inputs: Inputs,
    initial: Callable[[], Carry] | None = None,
    trace: bool = False,
) -> tuple[Carry, Tensor, Tensor]:
    """Run every frame. Returns the last carry, the reads and the queries.

    ``initial`` supplies the state after a reset. With ``trace``, the read and write weights take
    the place of the reads and queries. All of these are arbitrary where a writer is absent.

    Shapes:
        reads: (time, pools, writers, heads * size)
        queries: (time, rows, width)
        read weights: (time, pools, writers, heads, slots)
        write weights: (time, pools, writers, slots)
    """
    steps = inputs.x.shape[0]
    columns: list[Any] = [[None] * steps if part is None else part.unbind() for part in inputs]
    first, second = [], []
    for frame, present, writers, pools in zip(*columns, strict=True):
        if initial is not None and writers is not None:
            carry = restart(carry, initial(), writers, pools)
        carry, query, applied = advance(step, carry, frame, present)
        first.append(carry.memory.read_weights if trace else carry.memory.readout)
        second.append(applied if trace and applied is not None else query)
    return carry, torch.stack(first), torch.stack(second)


def split_time(tensors: Iterable[Tensor | None], length: int, dim: int) -> list[tuple[Any, ...]]:
    """Cut tensors along their time axis into pieces of ``length``. Only the first may be shorter.

    >>> split_time([torch.arange(3), None], 2, dim=0)
    [(tensor([0]), None), (tensor([1, 2]), None)]
    """
    first: Any
    first, *rest = tensors
    whole, over = divmod(first.shape[dim] - 1, length)
    sizes = [over + 1] + [length] * whole
    columns = [[None] * len(sizes) if x is None else x.split(sizes, dim) for x in (first, *rest)]
    return list(zip(*columns, strict=True))
